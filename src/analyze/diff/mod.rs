//! `optrace diff`: what changed from one trace to another.

mod gate;
pub mod json;
pub mod page;
mod tables;
pub mod text;
mod totals;

use anyhow::Result;

pub use gate::{Threshold, Verdict};

use super::change::names;
use super::change::step::StepChange;
use super::change::usage::{Measure, Usage};
use super::views::memory::size;
use super::{Analysis, Clock, Filter, Rank};
use crate::support::terminal::{count, duration};
use crate::trace::Trace;
use totals::Totals;

const SIDES: [&str; 2] = ["A", "B"];
/// A slower host that can add a smaller share to the step is not worth a word.
const NOTABLE_SLOWNESS: f64 = 0.05;
/// Steps with a smaller percentage of the work may be the wrong thing to compare.
const LEAST_SHARE: f64 = 33.0;

/// All that a comparison needs of one trace, so that only one is in memory at a time.
pub struct Run {
    analysis: Analysis,
    /// `None` without steps.
    usage: Option<Usage>,
}

impl Run {
    pub fn of(trace: &Trace, filter: &Filter) -> Result<Self> {
        let analysis = Analysis::of(trace, filter);
        let steps = &analysis.steps;
        steps.check(&filter.steps)?;
        Ok(Self {
            usage: steps.are_found().then(|| Usage::of(trace, filter, steps)),
            analysis,
        })
    }
}

/// Of the GPUs, unless a side has none.
fn peaks_of_memory(analyses: [&Analysis; 2]) -> Option<String> {
    let of = |on_a_gpu, place| {
        let [a, b] = analyses.map(|it| it.memory.highest(on_a_gpu));
        let (change, [a, b]) = (names::relative([a?, b?]), [a?, b?].map(size));
        Some(format!(
            "Peak memory on {place}: {a} in A, {b} in B ({change})."
        ))
    };
    of(true, "a GPU").or_else(|| of(false, "the host"))
}

pub struct Diff<'a> {
    analyses: [&'a Analysis; 2],
    clock: Clock,
    is_narrowed: bool,
    totals: Totals,
    /// `None` unless both traces have steps.
    step: Option<StepChange<'a>>,
    /// Why the two cannot be fairly compared.
    doubts: Vec<String>,
    warnings: Vec<String>,
    /// How they were compared.
    notes: Vec<String>,
}

impl<'a> Diff<'a> {
    pub fn of(runs: &'a [Run; 2]) -> Self {
        let analyses = runs.each_ref().map(|run| &run.analysis);
        let has_gpu = analyses.iter().all(|it| it.clock() == Clock::Gpu);
        let clock = if has_gpu { Clock::Gpu } else { Clock::Host };
        let usages = runs[0].usage.as_ref().zip(runs[1].usage.as_ref());
        let steps = analyses.map(|analysis| &analysis.steps);
        let mut diff = Self {
            analyses,
            clock,
            is_narrowed: analyses[0].is_narrowed,
            totals: Totals::of(analyses, clock),
            step: usages.map(|(a, b)| StepChange::of([a, b], clock).with_ranks(steps)),
            doubts: doubts(analyses, clock),
            warnings: Vec::new(),
            notes: Vec::new(),
        };
        for (analysis, name) in analyses.iter().zip(SIDES) {
            let ledger = &analysis.ledger;
            let notes = ledger
                .problems
                .iter()
                .chain(&ledger.warnings)
                .chain(&analysis.skipped);
            diff.warnings
                .extend(notes.map(|note| format!("{name}: {note}")));
        }
        diff.explain();
        diff.notes.extend(peaks_of_memory(analyses));
        diff
    }

    fn explain(&mut self) {
        let Some(step) = &self.step else {
            let note = "No steps were found, so whole traces are compared, and their noise is not known. --step names a step's range.";
            match self.analyses.iter().position(|it| it.steps.are_found()) {
                Some(side) => self.doubts.push(format!(
                    "only {} has steps, so whole traces are compared",
                    SIDES[side]
                )),
                None => self.notes.push(note.to_owned()),
            }
            if let [Some(a), Some(b)] = self.analyses.map(|it| it.steps.median_ns())
                && self.analyses.iter().all(|it| !it.steps.are_found())
            {
                let ([a, b], change) = ([a, b].map(duration), names::change([a, b]));
                self.notes
                    .push(format!("Wall time: {a} in A, {b} in B, {change}."));
            }
            return;
        };
        let [a, b] = step.runs.usages.map(Usage::rounds);
        if a != b {
            let a = count(a, "steady step");
            self.notes.push(format!(
                "A has {a} and B has {b}. All figures are for one step."
            ));
        }
        for ((usage, analysis), name) in step.runs.usages.iter().zip(self.analyses).zip(SIDES) {
            let steps = analysis.steps.steady().count() as f64;
            let inside = usage.mean(&usage.total, Measure::of(self.clock)) * steps;
            let share = 100.0 * inside / analysis.total_ns(self.clock) as f64;
            if share == 0.0 {
                self.doubts.push(format!(
                    "{name} has no {} time in its steady steps",
                    self.clock.name()
                ));
            } else if share < LEAST_SHARE && self.clock == Clock::Gpu {
                self.warnings.push(format!(
                    "the steady steps hold only {share:.0}% of {name}'s GPU time"
                ));
            }
        }
        let [a, b] = self.found_by();
        if a != b {
            self.warnings.push(format!(
                "A's steps were found by {a}, and B's by {b}; --step names one range for both"
            ));
        }
        if !step.ranks.is_empty() {
            self.notes.push(format!(
                "Figures are means over {} ranks.",
                step.ranks.len()
            ));
        }
        let noise = &step.runs.noise;
        for (side, name) in SIDES.into_iter().enumerate() {
            let (slowness, other) = (noise.slowness[side], 1 - side);
            if slowness * noise.on_host[other] > NOTABLE_SLOWNESS * step.step.ns[other] as f64 {
                self.notes.push(format!(
                    "Even small operators take up to {:.0}% longer in {name}. That is taken for a slower host, and counts as noise.",
                    100.0 * slowness
                ));
            }
        }
    }

    /// How each trace's steps were found, if both have steps.
    fn found_by(&self) -> [String; 2] {
        self.analyses
            .map(|it| it.steps.tracks[0].found_by.to_string())
    }

    fn all_warnings(&self) -> impl Iterator<Item = &String> {
        self.doubts.iter().chain(&self.warnings)
    }
}

fn doubts(traces: [&Analysis; 2], clock: Clock) -> Vec<String> {
    let mut doubts = Vec::new();
    for (trace, name) in traces.iter().zip(SIDES) {
        if trace.clock() != clock {
            doubts.push(format!(
                "only {name} has GPU work, so host time is compared"
            ));
        }
        if clock == Clock::Gpu
            && trace.ledger.kernels.count == 0
            && traces.iter().any(|any| any.ledger.kernels.count > 0)
        {
            doubts.push(format!("{name} has no kernels"));
        }
        doubts.extend(trace.ledger.doubt().map(|doubt| format!("{name} {doubt}")));
        if trace.total_ns(clock) == 0 {
            doubts.push(format!("{name} has no {} time to compare", clock.name()));
        }
    }
    let at_work = |rank: &&Rank| match clock {
        Clock::Gpu => rank.ledger.kernels.count > 0,
        Clock::Host => rank.ledger.ranges > 0,
    };
    let [a, b] = traces.map(|trace| trace.ranks.iter().filter(at_work).count());
    if a != b && a.min(b) > 0 {
        doubts.push(format!(
            "A has {a} ranks or processes at work, and B has {b}"
        ));
    }
    doubts
}
