//! Compares durations with torch.profiler's. Single ones vary twofold, so only medians count.
//! `docs/verdict.md` has the measurements behind the tolerances.

use crate::model::{Breach, Checks, Durations, Gate, Subject};

/// A median of fewer says nothing.
const FEWEST: usize = 20;
/// By which factor a median may be off: of a run's kernels, and of a part of its GPU work.
const ALL_KERNELS: f64 = 1.07;
const SOME_WORK: f64 = 1.4;
/// The bus is shared with other processes, and may be twice as slow for one run as for the next.
const TRANSFERS: f64 = 3.0;
/// Each profiler's own cost is a large part of a short operator, and a slow one truly makes it longer.
const LEAVES: (f64, f64) = (0.2, f64::INFINITY);
/// Unless the machine is too busy, half of all kernels repeat their durations within this factor.
const STEADY: f64 = 1.1;
/// If half of all kernels wait longer to start, another process loads the GPU, and slows them by turns.
const LONGEST_DELAY_NS: u64 = 500_000;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Of {
    Attempt,
    Run,
}

fn median<T>(values: &[T], measure: impl Fn(&T) -> f64) -> Option<f64> {
    let mut all: Vec<_> = values.iter().map(measure).collect();
    all.sort_by(f64::total_cmp);
    (all.len() >= FEWEST).then(|| all[all.len() / 2])
}

fn ratio(&(expected, got): &(u64, u64)) -> f64 {
    got as f64 / expected.max(1) as f64
}

pub fn check(durations: &Durations, of: Of, checks: &mut Checks) -> Option<Breach> {
    let is_loaded = median(&durations.delays, |&ns| ns as f64) > Some(LONGEST_DELAY_NS as f64);
    let all = if of == Of::Run && !is_loaded {
        ALL_KERNELS
    } else {
        SOME_WORK
    };
    let within = |factor: f64| (factor.recip(), factor);
    let mut kernels = durations.kernels.clone();
    kernels.sort_by_key(|pair| pair.0);
    let fifth = kernels.len() / 5;
    let mut groups = vec![
        ("kernels", &kernels[..], within(all)),
        ("shortest kernels", &kernels[..fifth], within(SOME_WORK)),
        (
            "longest kernels",
            &kernels[kernels.len() - fifth..],
            within(SOME_WORK),
        ),
        ("copies and fills", &durations.copies, within(SOME_WORK)),
        ("transfers", &durations.transfers, within(TRANSFERS)),
    ];
    match median(&durations.repeats, |pair| {
        ratio(pair).max(ratio(pair).recip())
    }) {
        Some(spread) if spread > STEADY => {
            let percent = 100.0 * (spread - 1.0);
            let why = format!("torch.profiler's durations of one kernel varied by {percent:.0}%");
            checks.too_busy.insert(Subject::Durations, why);
            groups.clear();
        }
        _ => checks.note(Subject::Durations, kernels.len() >= FEWEST),
    }
    if of == Of::Run && !checks.too_busy.contains_key(&Subject::HostTimes) {
        groups.push(("operators that call no other", &durations.leaves, LEAVES));
    }
    groups.into_iter().find_map(|(what, pairs, (least, most))| {
        let ratio = median(pairs, ratio).filter(|it| !(least..=most).contains(it))?;
        Some(Gate::Times.breach(format!(
            "the {} {what} last {ratio:.2} times as long as under torch.profiler, in the median",
            pairs.len()
        )))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// 100 kernels of 1 to 5 µs, which the profiler sees through `clock`.
    fn kernels(clock: fn(u64) -> u64) -> Durations {
        let lengths = || (0..100).map(|it| 1000 + 40 * it);
        Durations {
            kernels: lengths().map(|it| (it, clock(it))).collect(),
            repeats: lengths().map(|it| (it, it + 30)).collect(),
            delays: vec![20_000; 100],
            ..Durations::default()
        }
    }

    fn verdict(durations: &Durations, of: Of) -> &'static str {
        let mut checks = Checks::default();
        match (
            check(durations, of, &mut checks),
            checks.compared.contains(&Subject::Durations),
        ) {
            (Some(_), _) => "fail",
            (None, true) => "pass",
            (None, false) if checks.too_busy.is_empty() => "unchecked",
            (None, false) => "busy",
        }
    }

    #[test]
    fn a_run_is_held_to_more_than_an_attempt() {
        type Clock = fn(u64) -> u64;
        let table: [(Clock, [&str; 2]); 7] = [
            (|it| it, ["pass"; 2]),
            (|it| it * 106 / 100, ["pass"; 2]),
            (|it| if it % 400 == 0 { 50 * it } else { it }, ["pass"; 2]),
            (|it| it * 110 / 100, ["pass", "fail"]),
            (|it| it * 90 / 100, ["pass", "fail"]),
            (|it| it * 2, ["fail"; 2]),
            (|_| 3000, ["fail"; 2]),
        ];
        for (index, (clock, expected)) in table.into_iter().enumerate() {
            let got = [Of::Attempt, Of::Run].map(|of| verdict(&kernels(clock), of));
            assert_eq!(got, expected, "{index}");
        }
    }

    #[test]
    fn only_transfers_may_take_twice_as_long() {
        let mut durations = kernels(|it| it);
        durations.transfers = vec![(800, 1664); FEWEST];
        assert_eq!(verdict(&durations, Of::Attempt), "pass");
        durations.copies.clone_from(&durations.transfers);
        assert_eq!(verdict(&durations, Of::Attempt), "fail");
        durations.copies.clear();
        durations.transfers.fill((800, 3200));
        assert_eq!(verdict(&durations, Of::Attempt), "fail");
    }

    #[test]
    fn only_the_reference_can_excuse_a_difference() {
        let mut slower = kernels(|it| it * 120 / 100);
        slower.delays.fill(2_000_000);
        assert_eq!(verdict(&slower, Of::Run), "pass");
        let mut doubled = kernels(|it| it * 2);
        doubled.delays.fill(2_000_000);
        assert_eq!(verdict(&doubled, Of::Run), "fail");
        doubled.repeats.fill((1000, 1200));
        assert_eq!(verdict(&doubled, Of::Run), "busy");
        assert_eq!(verdict(&Durations::default(), Of::Run), "unchecked");
        doubled.leaves = vec![(1000, 0); FEWEST];
        assert_eq!(verdict(&doubled, Of::Run), "fail");
    }
}
