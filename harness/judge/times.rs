//! Checks one case's times against what no profiler measured: the workload's clock, the GPU's timer,
//! and cause and effect. `docs/verdict.md` has the measurements behind the tolerances.

use std::collections::HashMap;
use std::iter;

use super::profiled::{Placed, Profiled};
use crate::evidence::{Activity, Range};
use crate::model::{CaseLog, Checks, Failure, Launch, Markers, Subject, Timed};

/// How far the profiler's clock may be from the workload's.
const HOST_SLACK_NS: u64 = 10_000;
/// How far a GPU's time, converted to the host's, may be off.
pub const GPU_SLACK_NS: u64 = 250_000;
/// A kernel of known length may be off by so many hundredths of it, and so many nanoseconds more.
const KERNEL_SLACK: (u64, u64) = (2, 5_000);
/// Readings that lie further apart, in hundredths of a range, would let a wrong clock through.
const LOOSEST_READINGS: u64 = 8;
const SPIN_RANGE: &str = "optrace.spin";
const SPIN: &str = "the kernel of known length";

/// Nothing takes no time, work runs after its launch, and the case ends by waiting for the GPU.
pub fn check_causes(profiled: &Profiled, has_gpu_times: bool) -> Result<(), Failure> {
    let ranges = profiled.scopes.iter().chain(&profiled.asynchronous);
    if let Some(scope) = ranges.into_iter().find(|it| it.range.start == it.range.end) {
        let what = scope.name().to_owned();
        return Err(Failure::NoLength { what });
    }
    for placed in profiled.placed.iter().filter(|_| has_gpu_times) {
        let (activity, launcher) = (placed.activity, placed.launcher);
        if activity.start == activity.end {
            let what = format!("a {} of {}", activity.work, launcher.name());
            return Err(Failure::NoLength { what });
        }
        if activity.start + GPU_SLACK_NS < launcher.start
            || activity.end > profiled.end + GPU_SLACK_NS
        {
            return Err(Failure::WorkTime {
                range: launcher.name().to_owned(),
                expected: (launcher.start, profiled.end),
                got: (activity.start, activity.end),
            });
        }
    }
    Ok(())
}

/// A range's ends must lie between the readings on both sides of them, however busy the machine is.
pub fn check_ranges(profiled: &Profiled, logged: &CaseLog) -> Result<(), Failure> {
    check_readings(profiled, &logged.timed)
}

/// The same for a clock with another origin. One shift must fit all of a case's readings.
pub fn check_ranges_on_any_clock(
    profiled: &Profiled,
    logged: &CaseLog,
    markers: Markers,
) -> Result<(), Failure> {
    let mut all = logged.timed.clone();
    all.retain(|timed| !timed.name.starts_with("nn.Module.") || markers.include(&timed.name));
    let (mut least, mut most, mut turns) = (i128::MIN, i128::MAX, HashMap::new());
    for timed in &all {
        let ranges = profiled.scopes.iter().map(|scope| scope.range);
        let turn = turns.entry(&timed.name).and_modify(|it| *it += 1);
        let mut named = ranges.filter(|range| range.name() == timed.name);
        if let Some(range) = named.nth(*turn.or_insert(0)) {
            let gap = |own: u64, reading: u64| i128::from(own) - i128::from(reading);
            let (began, ended) = timed.inner.unwrap_or((timed.outer.1, timed.outer.0));
            least = least.max(gap(range.start, began).max(gap(range.end, timed.outer.1)));
            most = most.min(gap(range.start, timed.outer.0).min(gap(range.end, ended)));
        }
    }
    let shift = least.midpoint(most);
    let moved = |(start, end): (u64, u64)| {
        let moved = |time: u64| u64::try_from(i128::from(time) + shift).unwrap_or(0);
        (moved(start), moved(end))
    };
    for timed in &mut all {
        (timed.outer, timed.inner) = (moved(timed.outer), timed.inner.map(moved));
    }
    check_readings(profiled, &all)
}

fn check_readings(profiled: &Profiled, all: &[Timed]) -> Result<(), Failure> {
    let mut by_name = HashMap::<&str, Vec<&Timed>>::new();
    for timed in all {
        by_name.entry(&timed.name).or_default().push(timed);
    }
    for first in all {
        let Some(readings) = by_name.remove(&*first.name) else {
            continue;
        };
        let ranges = profiled.scopes.iter().map(|scope| scope.range);
        let ranges: Vec<_> = ranges.filter(|range| range.name() == first.name).collect();
        if ranges.len() != readings.len() {
            return Err(Failure::field(
                &first.name,
                "count",
                readings.len(),
                ranges.len(),
            ));
        }
        iter::zip(&ranges, &readings).try_for_each(|(range, timed)| check_range(range, timed))?;
        // Without a reading inside it, a range must fill the outer two when nothing interrupts.
        let fills = |(range, timed): (&&Range, &&Timed)| {
            timed.inner.is_some() || 10 * (range.end - range.start) >= 9 * length(timed.outer)
        };
        if !iter::zip(&ranges, &readings).any(fills) {
            return Err(wrong_time(ranges[0], first));
        }
    }
    Ok(())
}

fn length((start, end): (u64, u64)) -> u64 {
    end.saturating_sub(start)
}

fn check_range(range: &Range, timed: &Timed) -> Result<(), Failure> {
    if range.thread != timed.thread {
        return Err(Failure::field(
            &timed.name,
            "thread",
            timed.thread,
            range.thread,
        ));
    }
    let holds = |outer: (u64, u64), inner: (u64, u64)| {
        outer.0 <= inner.0 + HOST_SLACK_NS && inner.1 <= outer.1 + HOST_SLACK_NS
    };
    let own = (range.start, range.end);
    match holds(timed.outer, own) && timed.inner.is_none_or(|inner| holds(own, inner)) {
        true => Ok(()),
        false => Err(wrong_time(range, timed)),
    }
}

fn wrong_time(range: &Range, timed: &Timed) -> Failure {
    Failure::RangeTime {
        range: timed.name.clone(),
        expected: timed.inner.unwrap_or(timed.outer),
        got: (range.start, range.end),
    }
}

/// Whether the plain run's readings lay close enough around the timing probe's ranges.
pub fn note_precision(plain: &CaseLog, has_passed: bool, checks: &mut Checks) {
    let gap = |timed: &Timed| Some(100 * length(timed.outer) / length(timed.inner?).max(1) - 100);
    let mut gaps: Vec<_> = plain.timed.iter().filter_map(gap).collect();
    gaps.sort_unstable();
    match gaps.get(gaps.len() / 4) {
        Some(&gap) if gap > LOOSEST_READINGS => {
            let why = format!("with no profiler, the clock's readings were {gap}% apart");
            checks.too_busy.insert(Subject::HostTimes, why);
        }
        gap => checks.note(Subject::HostTimes, has_passed && gap.is_some()),
    }
}

fn spins<'a>(profiled: &Profiled<'a>, logged: &CaseLog) -> Result<Vec<&'a Activity>, Failure> {
    let is_a_spin = |placed: &&Placed| placed.launcher.name() == SPIN_RANGE;
    let spins = profiled.placed.iter().filter(is_a_spin);
    let spins: Vec<_> = spins.map(|it| it.activity).collect();
    match (logged.spins.len(), spins.len()) {
        (expected, got) if expected != got => Err(Failure::field(SPIN, "count", expected, got)),
        _ => Ok(spins),
    }
}

/// The kernels of known length have their launch data, and their lengths.
pub fn check_kernels(
    profiled: &Profiled,
    logged: &CaseLog,
    checks: &mut Checks,
) -> Result<(), Failure> {
    let Some(kernel) = &logged.spin_kernel else {
        return Ok(());
    };
    for spin in spins(profiled, logged)? {
        let said =
            |symbol, launch, scratch| format!("{symbol}, {launch}, {scratch} of local memory");
        // The driver counts the registers that the code uses, and CUPTI those that a thread gets.
        let launch = Launch {
            registers: spin.launch.registers,
            ..kernel.launch
        };
        let expected = said(&kernel.symbol, launch, kernel.scratch);
        let got = said(&spin.symbol, spin.launch, spin.scratch);
        if expected != got {
            return Err(Failure::field(SPIN, "launch", expected, got));
        }
    }
    check_lengths(profiled, logged, checks)
}

/// A kernel lasts at least as long as it timed itself. It lasts longer only if the GPU turned to
/// another process at its very start or end, which cannot happen to most.
pub fn check_lengths(
    profiled: &Profiled,
    logged: &CaseLog,
    checks: &mut Checks,
) -> Result<(), Failure> {
    if logged.spin_kernel.is_none() {
        return Ok(());
    }
    let (spins, mut too_long) = (spins(profiled, logged)?, Vec::new());
    for (spin, &readings) in iter::zip(&spins, &logged.spins) {
        let (expected, got) = (length(readings), spin.end - spin.start);
        let slack = expected * KERNEL_SLACK.0 / 100 + KERNEL_SLACK.1;
        if got + slack < expected {
            return Err(Failure::KernelLength { expected, got });
        }
        too_long
            .extend((got > expected + slack).then_some(Failure::KernelLength { expected, got }));
    }
    if 2 * too_long.len() > spins.len() {
        return Err(too_long.remove(0));
    }
    checks.note(Subject::KernelTimes, !spins.is_empty());
    Ok(())
}
