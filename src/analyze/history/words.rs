//! The sentences that the text and the page both show.

use super::{Comparison, History, Series};
use crate::analyze::change::names::{change, delta, is_layer, signed};
use crate::analyze::change::tables::Line;
use crate::protocol::step_time::Recorded;
use crate::support::terminal::{count, duration, share};

/// Early and late steps that differ by less than one part in so many are called alike.
const ALIKE: u64 = 20;

/// `Run: ...`, and then lines with a label.
pub fn lines(history: &History) -> Vec<(&'static str, String)> {
    let Some(series) = &history.series else {
        return Vec::new();
    };
    let mut lines = vec![("", heading(series))];
    // A comparison explains a change only if it shows at least half of it.
    let because = |comparison: &Option<Comparison>, change: i64| {
        let shows_it = |it: &&Comparison| delta(it.ns) * change.signum() > change.abs() / 2;
        cause(comparison.as_ref().filter(shows_it)?, series)
    };
    match series.early_and_late() {
        Some(ns @ [early, late]) if early.abs_diff(late) > early / ALIKE => {
            let [early, late] = ns.map(duration);
            let text = format!(
                "{early} in the first quarter, {late} in the last: {}",
                change(ns)
            );
            lines.push(("drift", text));
            let unknown = "the steps from before it have no records left that could tell why";
            let first_quarter = series.steps[series.steps.len() / 4].index;
            let unknown = (series.detail_from > Some(first_quarter)).then(|| unknown.to_owned());
            let why = because(&history.drift, delta(ns)).or(unknown);
            lines.extend(why.map(|text| ("", text)));
        }
        Some(_) => lines.push((
            "drift",
            "none: the last quarter is within 5% of the first".to_owned(),
        )),
        None => {}
    }
    if let Some(slowest) = series.slow().max_by_key(|it| it.wall_ns()) {
        let text = format!(
            "{} over twice as long, for {} of the run; the slowest is step {}, with {}",
            count(series.slow().count(), "step"),
            share(series.lost_ns(), series.total_ns()),
            slowest.index,
            duration(slowest.wall_ns())
        );
        lines.push(("slow", text));
        let unknown = "no slow step has records that could tell why".to_owned();
        lines.push(("", because(&history.slowness, 1).unwrap_or(unknown)));
    }
    lines.extend(limit(series).map(|text| ("limit", text)));
    lines
}

fn heading(series: &Series) -> String {
    let whole = humantime::Duration::from(std::time::Duration::from_secs(
        series.total_ns() / 1_000_000_000,
    ));
    format!(
        "Run: {}{} in {}, {} recorded; {} median{}",
        count(series.steps.len(), "step"),
        series
            .rank
            .map_or(String::new(), |rank| format!(" of rank {rank}")),
        if whole.as_secs() < 120 {
            duration(series.total_ns())
        } else {
            whole.to_string()
        },
        series.count(Recorded::is_so),
        duration(series.usual_ns),
        if series.is_undisturbed {
            " without recording"
        } else {
            ""
        }
    )
}

fn limit(series: &Series) -> Option<String> {
    let dropped = series
        .detail_from
        .map(|step| format!("steps before {step} have only their times left"));
    let unrecorded = Some(series.count(|it| it == Recorded::NoRoom)).filter(|&steps| steps > 0);
    let unrecorded =
        unrecorded.map(|steps| format!("{} had no room to be recorded", count(steps, "step")));
    let parts = Vec::from_iter(dropped.into_iter().chain(unrecorded));
    (!parts.is_empty()).then(|| format!("for --max-size, {}", parts.join(", and ")))
}

/// The phase that changed the most, and what makes up at least a third of the change.
fn cause(comparison: &Comparison, series: &Series) -> Option<String> {
    let whole = delta(comparison.ns);
    let largest = |id: &str| {
        let lines = &comparison.sections.iter().find(|it| it.id == id)?.lines;
        let line = lines
            .iter()
            .filter(|it| !it.is_rest)
            .max_by_key(|it| delta(it.ns) * whole.signum())?;
        Some(line).filter(|it| delta(it.ns) * whole.signum() >= whole.abs() / 3)
    };
    let wait = largest("waits");
    let is_wait = |line: &Line| wait.is_some_and(|wait| std::ptr::eq(wait, line));
    let what = wait.or_else(|| largest("operators"));
    let layer = largest("layers").filter(|it| is_layer(&it.name));
    let parts = [(largest("phases"), ""), (layer, "layer "), (what, "")];
    let parts = parts.into_iter().filter_map(|(line, noun)| {
        let (name, ns) = line.map(|it| (&it.name, delta(it.ns)))?;
        // A stall goes whole to the line that takes most of it, so a line can gain more than the step.
        Some(
            match line.is_some_and(is_wait) && ns.abs() > whole.abs() + whole.abs() / 20 {
                true => name.clone(),
                false => format!("{noun}{name} {}", signed(ns)),
            },
        )
    });
    let rank = comparison.rank.filter(|_| comparison.rank != series.rank);
    let rank = rank.map_or(String::new(), |rank| format!("on rank {rank}: "));
    Some(Vec::from_iter(parts).join("; "))
        .filter(|it| !it.is_empty())
        .map(|parts| rank + &parts)
}

/// Says which steps are A and B.
pub fn title(comparison: &Comparison, [a, b]: [&str; 2]) -> String {
    let [first, second] = comparison.sides.map(|side| match side.steps {
        1 => format!("step {}", side.first),
        steps => format!("{steps} from {} to {}", side.first, side.last),
    });
    let [before, after] = comparison.ns.map(duration);
    format!(
        "Recorded steps{}: {before} in {a} ones (A, {first}), {after} in {b} ones (B, {second}): {}",
        comparison
            .rank
            .map_or(String::new(), |rank| format!(" of rank {rank}")),
        change(comparison.ns)
    )
}

impl History {
    /// Each with its title.
    pub fn comparisons(&self) -> impl Iterator<Item = (String, &Comparison)> {
        let named = [
            (&self.drift, ["early", "late"]),
            (&self.slowness, ["usual", "slow"]),
        ];
        (named.into_iter()).filter_map(|(it, names)| it.as_ref().map(|it| (title(it, names), it)))
    }
}

#[cfg(test)]
mod tests {
    use super::super::comparison::Side;
    use super::*;
    use crate::analyze::change::tables::Section;
    use crate::trace::{Process, StepTime};

    const MS: u64 = 1_000_000;

    /// Forty steps, whose second half takes 60 ms more.
    fn drifting(pid: u64, mut now: u64) -> Series {
        let mut process = Process::default();
        process.about.pid = Some(pid);
        process.about.steps.extend((0..40).map(|index| {
            let start = now;
            now += if index < 20 { 100 * MS } else { 160 * MS };
            StepTime {
                index,
                start,
                end: now,
                recorded: Recorded::No,
            }
        }));
        Series::of(&process, None, None, &(0..u64::MAX)).unwrap()
    }

    /// Takes the ms that the recorded steps, their input and a wait for it have gained.
    fn explanation(gains: [u64; 3], detail_from: Option<u64>) -> Option<String> {
        let [step, phase, wait] = gains.map(|ms| [100 * MS, (100 + ms) * MS]);
        let section = |id, name: &str, ns| Section {
            id,
            title: "",
            lines: vec![Line {
                name: name.to_owned(),
                ns,
                ..Line::default()
            }],
        };
        let mut series = drifting(1, 0);
        series.detail_from = detail_from;
        let side = Side {
            first: 0,
            last: 0,
            steps: 1,
        };
        let history = History {
            series: Some(series),
            drift: Some(Comparison {
                rank: None,
                sides: [side; 2],
                ns: step,
                sections: vec![
                    section("phases", "input", phase),
                    section("waits", "a.py:3", wait),
                ],
                own_change: 0,
            }),
            slowness: None,
        };
        let lines = lines(&history);
        assert_eq!(lines[1].0, "drift");
        let below = lines.get(2).filter(|line| line.0.is_empty());
        below.map(|line| line.1.clone())
    }

    #[test]
    fn a_drift_has_only_the_causes_that_the_records_show() {
        let both = "input +60.00 ms; a.py:3 +50.00 ms";
        assert_eq!(explanation([60, 60, 50], None).unwrap(), both);
        assert_eq!(explanation([60, 60, 19], None).unwrap(), "input +60.00 ms");
        assert_eq!(explanation([60, 0, 90], None).unwrap(), "a.py:3");
        assert_eq!(explanation([29, 29, 29], None), None);
        assert_eq!(explanation([29, 29, 29], Some(5)), None);
        let lost = explanation([0, 0, 0], Some(30)).unwrap();
        assert!(lost.contains("no records left"), "{lost}");
    }

    #[test]
    fn of_equal_runs_the_latest_is_shown() {
        for order in [[1, 2], [2, 1]] {
            let mut all = History::default();
            for pid in order {
                all.absorb(History {
                    series: Some(drifting(pid, pid * MS)),
                    ..History::default()
                });
            }
            assert_eq!(all.series.unwrap().pid, Some(2));
        }
    }
}
