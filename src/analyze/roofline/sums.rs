//! The runs, summed by operator, by layer and by step.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::effort::Effort;
use super::runs::{Basis, Runs};
use crate::analyze::cost::merge;
use crate::analyze::places::{Operator, Place};
use crate::analyze::steps::Track;
use crate::trace::{Roofs, Trace};

#[derive(Default)]
pub struct Roofline {
    pub total: Effort,
    pub operators: BTreeMap<Operator, Effort>,
    /// By path, each with its sublayers.
    pub layers: BTreeMap<String, Effort>,
    /// Those that some process was held against.
    pub roofs: Vec<Roofs>,
    /// What keeps it from being complete, in words.
    pub notes: Vec<String>,
}

impl Roofline {
    pub fn add(&mut self, place: &Place, effort: Effort) {
        self.total += effort;
        *self.operators.entry(place.operator.clone()).or_default() += effort;
        let layer = place.layer_name();
        for end in layer.match_indices('.').map(|it| it.0).chain([layer.len()]) {
            *self.layers.entry(layer[..end].to_owned()).or_default() += effort;
        }
    }

    pub fn absorb(&mut self, other: &Self) {
        self.total += other.total;
        merge(&mut self.operators, &other.operators);
        merge(&mut self.layers, &other.layers);
        other.roofs.iter().for_each(|it| self.use_roofs(it));
    }

    pub fn find_roofs(&mut self, trace: &Trace, basis: Basis) {
        let timed =
            (trace.processes.iter()).filter(|it| basis.is_on_the_host() || !it.work.is_empty());
        let used = timed.filter_map(|it| Roofs::of(&trace.roofs, it));
        used.for_each(|it| self.use_roofs(it));
    }

    fn use_roofs(&mut self, roofs: &Roofs) {
        if !self.roofs.contains(roofs) {
            self.roofs.push(roofs.clone());
        }
    }

    pub fn note_missing_roofs(&mut self, trace: &Trace) {
        self.notes.extend(match (self.roofs.is_empty(), trace.roofs.first()) {
            (true, Some(other)) => Some(format!("The roofs of {} do not fit this trace's device.", other.device)),
            (true, None) => Some("For the roofs, run `optrace roofs -o FOLDER` on the traced machine, with the trace's folder.".to_owned()),
            (false, _) => None,
        });
    }

    /// Largest first.
    pub fn rows(&self) -> Vec<(&Operator, Effort)> {
        let mut rows: Vec<_> = self
            .operators
            .iter()
            .map(|(it, effort)| (it, *effort))
            .collect();
        rows.sort_by_key(|(_, effort)| Reverse(effort.all_ns()));
        rows
    }
}

/// One for each of the track's steps, with what the host launched in it.
pub fn of_steps(trace: &Trace, track: &Track, runs: &Runs) -> Vec<Effort> {
    let (process, steps) = (&trace.processes[track.process], &track.steps);
    let mut efforts = vec![Effort::default(); steps.len()];
    for run in runs.in_process(track.process) {
        let start = run.start(process);
        let index = steps.partition_point(|it| it.host.end <= start);
        if steps.get(index).is_some_and(|it| it.host.start <= start) {
            efforts[index] += run.effort;
        }
    }
    efforts
}
