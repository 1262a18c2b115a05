//! What changed between two sets of one process's recorded steps.

use crate::analyze::change::names::delta;
use crate::analyze::change::step::StepChange;
use crate::analyze::change::tables::{self, Detail, Section};
use crate::analyze::change::usage::{COLLECTIVE_WAIT, Usage};
use crate::analyze::steps::{Step, Track, Use};
use crate::analyze::{Clock, Filter};
use crate::trace::Trace;

const DETAIL: Detail = Detail {
    lines: 6,
    is_whole: false,
};

/// The first index of some steps, the last, and how many they are.
#[derive(Clone, Copy)]
pub struct Side {
    pub first: usize,
    pub last: usize,
    pub steps: usize,
}

pub struct Comparison {
    pub rank: Option<u64>,
    pub sides: [Side; 2],
    /// The median steps.
    pub ns: [u64; 2],
    pub sections: Vec<Section>,
    /// The change, less that of the time in which the process waits for others.
    pub(super) own_change: i64,
}

impl Comparison {
    /// `None` if a side is empty.
    pub(super) fn of(
        trace: &Trace,
        filter: &Filter,
        track: &Track,
        sides: [Vec<&Step>; 2],
    ) -> Option<Self> {
        let [a, b] = sides.each_ref().map(|steps| {
            Some(Side {
                first: steps.first()?.index,
                last: steps.last()?.index,
                steps: steps.len(),
            })
        });
        let (named, has_gpu) = ([a?, b?], !track.device.jobs.is_empty());
        let usages = sides.map(|steps| Usage::of_steps(trace, filter, &[(track, steps)]));
        let clock = if has_gpu { Clock::Gpu } else { Clock::Host };
        let mut change = StepChange::of(usages.each_ref(), clock);
        // A few steps cannot show a wait's noise, but only a wait has the line.
        for wait in &mut change.waits {
            let is_most = wait.delta().unsigned_abs() > change.step.delta().unsigned_abs() / 2;
            wait.is_significant |= is_most && change.step.ns[1] / 2 >= change.step.ns[0];
        }
        let rows = change.gpu.iter().chain(&change.waits);
        let waits = rows.filter(|row| {
            row.name == Use::Communication.name() || row.name.starts_with(COLLECTIVE_WAIT)
        });
        Some(Self {
            rank: track.rank,
            sides: named,
            ns: change.step.ns,
            own_change: waits
                .map(|row| row.delta())
                .fold(delta(change.step.ns), i64::saturating_sub),
            sections: tables::of_step(&change, DETAIL),
        })
    }
}
