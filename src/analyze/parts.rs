//! Analyses a large job a few processes at a time, and keeps only their sums, steps and collectives.
//!
//! The result is that of the whole trace. Where the parts depend on each other, there is none.

use std::ops::ControlFlow;

use anyhow::Result;
use foldhash::HashSet;
use rayon::prelude::*;

use super::cost::merge;
use super::places::Families;
use super::ranks::Workload;
use super::steps::Steps;
use super::{Analysis, Filter, Rank, Reduced, Traits, busy, windows};
use crate::support::threads;
use crate::trace::Trace;

/// Reads the part with that number.
pub trait Read: Fn(usize) -> Result<Trace> + Sync {}

impl<F: Fn(usize) -> Result<Trace> + Sync> Read for F {}

/// Also gives the trace's [outline](Trace::outline). The analysis has nothing that needs records, so it
/// is not fit for a page. With `steady`, its views have only the steady steps.
pub fn analyze(
    count: usize,
    read: impl Read,
    filter: &Filter,
    steady: bool,
) -> Result<Option<(Trace, Analysis)>> {
    if needs_whole(filter) {
        return Ok(None);
    }
    threads::prepare();
    let job = Job {
        count,
        read,
        filter,
        steady,
    };
    // The first parts may be those of helpers. Traits only rise, and have few values.
    let mut traits = Traits::default();
    loop {
        match job.sum(traits)? {
            ControlFlow::Continue(sum) => return Ok(job.compare(sum)),
            ControlFlow::Break(Stop::Rose(higher)) => traits = higher,
            ControlFlow::Break(Stop::Dependent) => return Ok(None),
        }
    }
}

/// With these, what is kept of one process depends on the others.
fn needs_whole(filter: &Filter) -> bool {
    filter.from.or(filter.to).is_some()
        || filter.steps.selection.is_some()
        || filter.operators.is_set()
        || filter.kernels.is_set()
        || !filter.formulas.is_empty()
}

struct Job<'a, R> {
    count: usize,
    read: R,
    filter: &'a Filter,
    steady: bool,
}

enum Stop {
    Rose(Traits),
    Dependent,
}

/// Of one part, or of several.
#[derive(Default)]
struct Sum {
    outline: Trace,
    reduced: Reduced,
    families: Families,
    gpus: HashSet<String>,
    /// The first process of each part.
    firsts: Vec<usize>,
}

impl<R: Read> Job<'_, R> {
    fn sum(&self, traits: Traits) -> Result<ControlFlow<Stop, Sum>> {
        let (mut sum, numbers) = (Sum::default(), Vec::from_iter(0..self.count));
        sum.reduced.traits = traits;
        // No more parts are in memory than there are threads, and they are added in order.
        for wave in numbers.chunks(rayon::current_num_threads()) {
            let parts: Vec<_> = wave.par_iter().map(|&it| self.part(it, traits)).collect();
            for part in parts {
                let Some(part) = part? else {
                    return Ok(ControlFlow::Break(Stop::Dependent));
                };
                if part.reduced.traits != traits {
                    return Ok(ControlFlow::Break(Stop::Rose(part.reduced.traits)));
                }
                if !sum.absorb(part) {
                    return Ok(ControlFlow::Break(Stop::Dependent));
                }
            }
        }
        Ok(ControlFlow::Continue(sum))
    }

    fn part(&self, number: usize, others: Traits) -> Result<Option<Sum>> {
        let trace = (self.read)(number)?;
        // The passes of a collection are matched up kernel by kernel, and devices are ranked by their memory.
        if (trace.processes.iter()).any(|it| !it.counters.is_empty() || !it.memory.is_empty()) {
            return Ok(None);
        }
        let mut reduced = Reduced::of(&trace, self.filter, self.steady, others);
        reduced.analysis.steps.shed();
        let gpus = trace.processes.iter();
        Ok(Some(Sum {
            reduced,
            families: Families::of(&trace),
            gpus: gpus.flat_map(|it| busy::names(it, &trace.tables)).collect(),
            firsts: Vec::new(),
            outline: trace.outline(),
        }))
    }

    /// Only a straggler's part and its peer's are read again.
    fn compare(&self, mut sum: Sum) -> Option<(Trace, Analysis)> {
        let (analysis, weight) = (&mut sum.reduced.analysis, sum.reduced.traits.weight);
        analysis.steps.sort();
        analysis.ranks = Rank::gather(std::mem::take(&mut analysis.ranks));
        analysis.paths = analysis.sources.without_first_steps();
        analysis.is_narrowed = self.filter.narrows();
        let workload = |_: &Steps, process| {
            let part = sum.firsts.partition_point(|&first| first <= process) - 1;
            let trace = (self.read)(part).ok()?;
            let times = windows::times(&trace, self.filter);
            let steps = Steps::of_part(&trace, &self.filter.steps, &times, weight);
            Workload::of(&trace, &steps, process - sum.firsts[part])
        };
        let analysis = sum.reduced.compare(&sum.outline, self.filter, workload)?;
        Some((sum.outline, analysis))
    }
}

impl Sum {
    /// False if the two depend on each other.
    fn absorb(&mut self, part: Self) -> bool {
        let (first, reduced) = (self.outline.processes.len(), &mut self.reduced);
        self.firsts.push(first);
        reduced.analysis.absorb(part.reduced.analysis, first);
        reduced.findings.extend(part.reduced.findings);
        reduced.evidence.absorb(part.reduced.evidence);
        self.outline.append(part.outline)
            && self.families.absorb(part.families)
            && part.gpus.into_iter().all(|gpu| self.gpus.insert(gpu))
    }
}

impl Analysis {
    /// `first` is the index that the other's first process gets. Neither has counters or memory.
    fn absorb(&mut self, other: Self, first: usize) {
        // All fields are named, so that a new one is not forgotten.
        let Self {
            ledger,
            skipped,
            is_narrowed: _,
            paths: _,
            sources,
            layers,
            operators,
            kernels,
            kernel_counters: _,
            units: _,
            unattributed,
            ranks,
            exchange: _,
            steps,
            findings: _,
            host_syncs,
            is_gpu_traced,
            roofline,
            memory: _,
            history,
            step_efforts,
            runs: _,
        } = other;
        self.ledger += &ledger;
        self.skipped.extend(skipped);
        self.sources.absorb(&sources);
        self.layers.absorb(&layers);
        for (operator, own) in operators {
            *self.operators.entry(operator).or_default() += &own;
        }
        self.kernels += &kernels;
        (self.unattributed.iter_mut().zip(&unattributed)).for_each(|(sum, own)| *sum += own);
        for mut rank in ranks {
            rank.processes.iter_mut().for_each(|index| *index += first);
            self.ranks.push(rank);
        }
        self.steps.absorb(steps, first);
        merge(&mut self.host_syncs, &host_syncs);
        self.is_gpu_traced |= is_gpu_traced;
        self.roofline.absorb(&roofline);
        self.history.absorb(history);
        self.step_efforts.extend(step_efforts);
    }
}
