//! Step time over a whole run, and what changed in it. `docs/continuous.md` gives the rules.

mod comparison;
pub mod json;
mod series;
pub mod words;

use std::ops::Range;

pub use comparison::Comparison;
pub use series::{Period, Series};

use super::Filter;
use super::steps::{Step, Steps, Track};
use crate::trace::Trace;
use series::median;

/// It is empty for a trace without step times, unless the user asks for it.
#[derive(Default)]
pub struct History {
    /// Of the process with the most steps, then the lowest rank, and then the latest start.
    pub series: Option<Series>,
    /// From early steps to late ones. Of all ranks, it is the one whose own work changed the most.
    pub drift: Option<Comparison>,
    /// From usual steps to slow ones, likewise.
    pub slowness: Option<Comparison>,
}

impl History {
    /// `times` has, for each process, the time that the filter keeps.
    pub fn of(trace: &Trace, filter: &Filter, steps: &Steps, times: &[Option<Range<u64>>]) -> Self {
        let mut all = Self::default();
        for (index, (process, time)) in trace.processes.iter().zip(times).enumerate() {
            let Some(time) = time
                .as_ref()
                .filter(|_| filter.wants_history || !process.about.steps.is_empty())
            else {
                continue;
            };
            let track = steps.track(index).filter(|_| steps.are_found());
            let Some(series) = Series::of(process, track, filter.steps.selection, time) else {
                continue;
            };
            let compare = |sides| Comparison::of(trace, filter, track?, sides);
            all.absorb(Self {
                drift: track.map(early_and_late).and_then(compare),
                slowness: track
                    .map(|it| usual_and_slow(it, &series))
                    .and_then(compare),
                series: Some(series),
            });
        }
        all
    }

    pub fn absorb(&mut self, other: Self) {
        fn keep<T, K: Ord>(own: &mut Option<T>, other: Option<T>, key: fn(&T) -> K) {
            if other.as_ref().map(key) > own.as_ref().map(key) {
                *own = other;
            }
        }
        let is_first = |it: &Series| {
            (
                it.steps.len(),
                std::cmp::Reverse(it.rank.unwrap_or(u64::MAX)),
                it.steps[0].start,
            )
        };
        keep(&mut self.series, other.series, is_first);
        keep(&mut self.drift, other.drift, |it| it.own_change.abs());
        keep(&mut self.slowness, other.slowness, |it| it.own_change);
    }
}

/// The first quarter of the steady steps, and the last.
fn early_and_late(track: &Track) -> [Vec<&Step>; 2] {
    let all: Vec<_> = track.steady().collect();
    let count = (all.len() / 4).max(all.len().min(4) / 2);
    [all[..count].to_vec(), all[all.len() - count..].to_vec()]
}

/// The usual ones are from parts of the run that had about the pace of the slow ones' parts.
fn usual_and_slow<'a>(track: &'a Track, series: &Series) -> [Vec<&'a Step>; 2] {
    let timed = |step: &Step| series.at(step.host.end);
    let is_slow = |step: &&Step| timed(step).is_some_and(|it| series.is_slow(it));
    let pace = |step: &Step| timed(step).map_or(0, |it| series.usual_near(it));
    let (slow, mut usual): (Vec<_>, Vec<_>) = track.steps.iter().partition(is_slow);
    let theirs = median(slow.iter().map(|it| pace(it))).unwrap_or(0);
    let is_alike = |step: &&Step| !step.warmup && pace(step).abs_diff(theirs) <= theirs / 4;
    if usual.iter().any(is_alike) {
        usual.retain(is_alike);
    }
    [usual, slow]
}
