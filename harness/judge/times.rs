//! Checks one case's times against what no profiler measured: the workload's clock, the GPU's timer,
//! and cause and effect. `docs/verdict.md` has the measurements behind the tolerances.

use std::collections::HashMap;
use std::iter;

use super::profiled::{Placed, Profiled};
use crate::evidence::Range;
use crate::model::{CaseLog, Checks, Failure, Launch, Subject, Timed};

/// How far the profiler's clock may be from the workload's.
const HOST_SLACK_NS: u64 = 10_000;
/// How far a GPU's time, converted to the host's, may be off.
pub const GPU_SLACK_NS: u64 = 250_000;
/// A kernel of known length may be off by so many hundredths of it, and so many nanoseconds more.
const KERNEL_SLACK: (u64, u64) = (2, 5_000);
/// Readings that lie further apart, in hundredths of a range, would let a wrong clock through.
const LOOSEST_READINGS: u64 = 8;
const SPIN_RANGE: &str = "optrace.spin";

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
    let mut by_name = HashMap::<&str, Vec<&Timed>>::new();
    for timed in &logged.timed {
        by_name.entry(&timed.name).or_default().push(timed);
    }
    for first in &logged.timed {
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

/// A kernel lasts at least as long as it timed itself. It lasts longer only if the GPU turned to
/// another process at its very start or end, which cannot happen to most.
pub fn check_kernels(
    profiled: &Profiled,
    logged: &CaseLog,
    checks: &mut Checks,
) -> Result<(), Failure> {
    let Some(kernel) = &logged.spin_kernel else {
        return Ok(());
    };
    let is_a_spin = |placed: &&Placed| placed.launcher.name() == SPIN_RANGE;
    let spins: Vec<_> = profiled
        .placed
        .iter()
        .filter(is_a_spin)
        .map(|it| it.activity)
        .collect();
    let what = "the kernel of known length";
    if spins.len() != logged.spins.len() {
        return Err(Failure::field(
            what,
            "count",
            logged.spins.len(),
            spins.len(),
        ));
    }
    let mut too_long = Vec::new();
    for (spin, &readings) in iter::zip(&spins, &logged.spins) {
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
            return Err(Failure::field(what, "launch", expected, got));
        }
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
