//! `optrace analyze`: the ledger of a trace, and its views.

mod busy;
mod change;
mod cost;
mod counters;
pub mod diff;
mod filter;
pub mod findings;
mod gather;
mod history;
pub mod html;
pub mod json;
pub mod launches;
mod ledger;
pub mod memory;
mod metrics;
mod multiplexed;
pub mod owners;
pub mod parts;
mod places;
pub mod ranks;
pub mod roofline;
pub mod steps;
pub mod summary;
pub mod text;
mod tree;
pub mod views;
mod windows;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::HashMap;

pub use cost::{Clock, Cost, Kernels, Own, Tally};
pub use filter::{Filter, Operators};
pub use ledger::Ledger;
pub use places::{BACKWARD_CALLS, NO_LAYER};
pub use tree::Node;
pub use windows::{cut_to_steps, windows};

use crate::protocol::note::Topic;
use crate::trace::{Process, Trace};
use cost::merge;
use counters::Counters;
use findings::Finding;
use gather::{Gathered, Gatherer};
use history::History;
use memory::Memory;
use places::{Operator, Step};
use ranks::{Evidence, Exchange, Straggler, Workload};
use roofline::{Basis, Effort, Roofline, Runs};
use steps::{HostSyncs, Steps, Track, Weight, Window};
use tree::{Share, Tree};

/// Of the two entries of [`Analysis::unattributed`].
pub const REASONS: [&str; 2] = ["outside any range", "no launch record"];

/// All processes of one rank, or one process without a rank.
#[derive(Default)]
pub struct Rank {
    pub rank: Option<u64>,
    pub host: Option<String>,
    pub pids: Vec<u64>,
    /// Their indices in the trace.
    pub processes: Vec<usize>,
    pub ledger: Ledger,
}

impl Rank {
    /// Joins the pieces of each rank. Those without a rank come last, each by itself.
    fn gather(pieces: Vec<Self>) -> Vec<Self> {
        let mut ranks = BTreeMap::<_, Self>::new();
        for piece in pieces {
            let key = piece.rank.ok_or(piece.processes[0]);
            match ranks.get_mut(&key) {
                Some(rank) => {
                    rank.pids.extend(piece.pids);
                    rank.processes.extend(piece.processes);
                    rank.ledger += &piece.ledger;
                }
                None => _ = ranks.insert(key, piece),
            }
        }
        ranks.into_values().collect()
    }
}

#[derive(Default)]
pub struct Analysis {
    pub ledger: Ledger,
    /// Files that were passed over, each with the reason.
    pub skipped: Vec<String>,
    /// The views show only a part of what the ledger counts.
    pub is_narrowed: bool,
    pub paths: Tree,
    /// The same paths, under the source line of their outermost frame.
    pub sources: Tree,
    /// By the pieces of the layer path.
    pub layers: Tree,
    pub operators: BTreeMap<Operator, Own>,
    pub kernels: Kernels,
    /// By kernel name.
    pub kernel_counters: HashMap<Arc<str>, Counters>,
    /// By counter name, where the trace has one.
    pub units: HashMap<Arc<str>, Arc<str>>,
    /// By [`REASONS`].
    pub unattributed: [Own; 2],
    pub ranks: Vec<Rank>,
    pub exchange: Exchange,
    pub steps: Steps,
    /// Largest first.
    pub findings: Vec<Finding>,
    pub host_syncs: HostSyncs,
    /// Whether some process had a GPU, and a tracer that would have reported its work.
    pub is_gpu_traced: bool,
    pub roofline: Roofline,
    pub memory: Memory,
    history: History,
    /// By process, and then by step.
    step_efforts: Vec<Vec<Effort>>,
    runs: Runs,
}

/// What holds for a whole trace, though one part of it may not show that.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
struct Traits {
    weight: Weight,
    basis: Basis,
}

/// An analysis before its processes are compared.
#[derive(Default)]
struct Reduced {
    analysis: Analysis,
    traits: Traits,
    /// By process.
    findings: Vec<Vec<Finding>>,
    evidence: Evidence,
}

impl Reduced {
    /// `others` are the traits of the trace's other parts.
    fn of(trace: &Trace, filter: &Filter, steady: bool, others: Traits) -> Self {
        let times = windows::times(trace, filter);
        let steps = Steps::of_part(trace, &filter.steps, &times, others.weight);
        let basis = Basis::of(trace).or(others.basis);
        let runs = Runs::of(trace, &filter.formulas, basis);
        let tracks = || (0..trace.processes.len()).map(|process| steps.track(process));
        let explain = || {
            let evidence = Evidence::of(trace, &steps);
            let findings = tracks().map(|track| {
                track.map_or(Vec::new(), |it| {
                    findings::of_track(trace, &steps, it, &runs)
                })
            });
            let findings = findings.collect();
            let windows = windows(trace, filter, &steps, false);
            let memory = Memory::of(trace, &steps, &windows);
            (
                findings,
                evidence,
                steps.host_syncs(trace, &windows),
                memory,
            )
        };
        let is_traced =
            |it: &Process| !it.work.is_empty() || it.about.note(Topic::Tracer).is_some();
        let views = || Analysis::views(trace, filter, (&steps, &runs), steady);
        let (mut views, (findings, evidence, host_syncs, memory)) = rayon::join(views, explain);
        views.roofline.find_roofs(trace, basis);
        let efforts = tracks()
            .map(|track| track.map_or(Vec::new(), |it| roofline::of_steps(trace, it, &runs)));
        Self {
            traits: Traits {
                weight: steps.weight(),
                basis,
            },
            analysis: Analysis {
                step_efforts: efforts.collect(),
                history: History::of(trace, filter, &steps, &times),
                runs,
                steps,
                host_syncs,
                memory,
                is_gpu_traced: trace.processes.iter().any(is_traced),
                ..views
            },
            findings,
            evidence,
        }
    }

    /// It needs no records of `trace`. `None` if `workload` gives none for a process that is compared.
    fn compare(
        self,
        trace: &Trace,
        filter: &Filter,
        workload: impl Fn(&Steps, usize) -> Option<Workload>,
    ) -> Option<Analysis> {
        let (mut analysis, evidence) = (self.analysis, self.evidence);
        let steps = &analysis.steps;
        analysis.exchange = Exchange::of(trace, steps, evidence, |it| workload(steps, it))?;
        let stragglers = analysis.exchange.stragglers.iter().map(Straggler::finding);
        analysis.findings = findings::join(steps, &self.findings, stragglers.collect());
        analysis.roofline.note_missing_roofs(trace);
        analysis.warn(trace, filter);
        Some(analysis)
    }
}

impl Analysis {
    pub fn of(trace: &Trace, filter: &Filter) -> Self {
        Self::new(trace, filter, false)
    }

    /// The same, but its views have only the steady steps.
    pub fn of_steady(trace: &Trace, filter: &Filter) -> Self {
        Self::new(trace, filter, true)
    }

    fn new(trace: &Trace, filter: &Filter, steady: bool) -> Self {
        let reduced = Reduced::of(trace, filter, steady, Traits::default());
        let workload = |steps: &Steps, process| Workload::of(trace, steps, process);
        let analysis = reduced.compare(trace, filter, workload);
        analysis.expect("the processes that are compared have steps and collectives")
    }

    /// Only the ledger and the views' costs, which need no steps.
    pub fn of_costs(trace: &Trace) -> Self {
        let filter = &Filter::default();
        let steps = Steps::of(trace, &filter.steps, &vec![None; trace.processes.len()]);
        Self::views(trace, filter, (&steps, &Runs::default()), false)
    }

    /// The views of the steady steps alone.
    pub fn steady(&self, trace: &Trace, filter: &Filter) -> Self {
        Self::views(trace, filter, (&self.steps, &self.runs), true)
    }

    fn views(trace: &Trace, filter: &Filter, (steps, runs): (&Steps, &Runs), steady: bool) -> Self {
        let mut analysis = Self {
            skipped: trace.skipped.clone(),
            is_narrowed: filter.narrows(),
            ..Self::default()
        };
        let texts = &trace.tables.texts;
        let units = trace.tables.units.iter();
        analysis.units = units
            .map(|(&name, &unit)| (texts[name].clone(), texts[unit].clone()))
            .collect();
        let mut gatherer = Gatherer::new(trace, filter);
        let [windows, shown] = [false, steady].map(|steady| windows(trace, filter, steps, steady));
        let nothing = Window::new(0..0);
        let mut ranks = Vec::new();
        for (index, (process, window)) in trace.processes.iter().zip(&windows).enumerate() {
            let (Some(window), about) = (window, &process.about) else {
                continue;
            };
            let both = [window, shown[index].as_ref().unwrap_or(&nothing)];
            let ledger = gatherer.add(process, steps.phases(index), runs.in_process(index), both);
            analysis.ledger += &ledger;
            ranks.push(Rank {
                rank: about.rank,
                host: about.host.clone(),
                pids: Vec::from_iter(about.pid),
                processes: vec![index],
                ledger,
            });
        }
        analysis.ranks = Rank::gather(ranks);
        analysis.count_shared_gpus(trace, &windows);
        analysis.fill_views(gatherer.finish());
        analysis
    }

    /// Refuses a choice that leaves no step to show.
    pub fn check(&self, filter: &Filter) -> anyhow::Result<()> {
        let are_timed = self.history.series.is_some() && !filter.steps.marker.is_set();
        match self.steps.check(&filter.steps) {
            Err(_) if are_timed && filter.wants_history => Ok(()),
            Err(_) if are_timed => {
                anyhow::bail!("the selected steps have only their times, which --by history shows")
            }
            result => result,
        }
    }

    /// GPU time, unless the trace has none.
    pub fn clock(&self) -> Clock {
        let Ledger {
            kernels,
            copies,
            fills,
            ..
        } = &self.ledger;
        if kernels.count + copies.count + fills.count > 0 {
            Clock::Gpu
        } else {
            Clock::Host
        }
    }

    /// Each step, with its track and its effort.
    pub fn each_step(&self) -> impl Iterator<Item = (&Track, &steps::Step, Effort)> + Clone {
        self.steps.tracks.iter().flat_map(|track| {
            let steps = track.steps.iter().zip(&self.step_efforts[track.process]);
            steps.map(move |it| (track, it.0, *it.1))
        })
    }

    /// All that the views show, attributed or not.
    pub fn total_ns(&self, clock: Clock) -> u64 {
        let unattributed = self.unattributed.iter().map(|own| own.cost.ns(clock));
        unattributed.fold(self.paths.root().total.ns(clock), u64::saturating_add)
    }

    pub fn unattributed_kernels(&self) -> Kernels {
        let mut kernels = self.unattributed[0].kernels.clone();
        kernels += &self.unattributed[1].kernels;
        kernels
    }

    /// Each counter over all kernels that the views show.
    pub fn counters(&self) -> Counters {
        let mut counters = self.paths.root().counters.clone();
        self.unattributed
            .iter()
            .for_each(|own| merge(&mut counters, &own.counters));
        counters
    }

    /// By operator and shape, largest first.
    pub fn shapes(&self) -> Vec<(&Operator, &Own)> {
        let mut rows: Vec<_> = self.operators.iter().collect();
        rows.sort_by_key(|(_, own)| std::cmp::Reverse((own.cost.device_ns(), own.cost.host_ns)));
        rows
    }

    /// The busy times of processes add up only if each has its GPUs to itself.
    fn count_shared_gpus(&mut self, trace: &Trace, windows: &[Option<Window>]) {
        let recount = |ledger: &mut Ledger, processes: &[usize]| {
            let part = |&index: &usize| Some((&trace.processes[index], windows[index].as_ref()?));
            let parts: Vec<_> = processes.iter().filter_map(part).collect();
            if busy::share_a_gpu(&parts) {
                ledger.busy_ns = busy::ns(&parts, &trace.tables);
            }
        };
        recount(&mut self.ledger, &Vec::from_iter(0..windows.len()));
        for rank in &mut self.ranks {
            recount(&mut rank.ledger, &rank.processes);
        }
    }

    fn fill_views(&mut self, gathered: Gathered) {
        for (index, sums) in gathered.sums.into_iter().enumerate() {
            let (place, own) = (&sums.place, &sums.own);
            let share = Share {
                own,
                phases: &sums.phases,
                is_background: sums.is_background,
                is_selected: sums.is_selected,
            };
            let (path, source) = (
                gathered.places.path(place),
                Step::named(place.source.clone()),
            );
            self.sources.add([&source].into_iter().chain(path), share);
            if sums.is_selected {
                // A layer's ranges nest, so their durations cannot be added up.
                let uncalled = Own {
                    calls: Tally::default(),
                    ..own.clone()
                };
                let layer = place.layer_name().split('.');
                self.layers.add(
                    &Vec::from_iter(layer.map(|piece| Step::named(piece.into()))),
                    Share {
                        own: &uncalled,
                        ..share
                    },
                );
                *self.operators.entry(place.operator.clone()).or_default() += own;
                self.kernels += &own.kernels;
            }
            if let Some(&effort) = gathered.efforts.get(&index) {
                self.roofline.add(place, effort);
            }
        }
        drop(gathered.places);
        self.paths = self.sources.without_first_steps();
        self.unattributed = gathered.unattributed;
        self.kernel_counters = gathered.kernel_counters;
        let unattributed = self.unattributed_kernels();
        self.kernels += &unattributed;
    }

    fn warn(&mut self, trace: &Trace, filter: &Filter) {
        let warnings = &mut self.ledger.warnings;
        let runs: BTreeSet<_> = trace
            .processes
            .iter()
            .filter_map(|process| process.about.run.as_ref())
            .collect();
        if runs.len() > 1 {
            warnings.push(format!(
                "these databases come from {} runs of `optrace profile`, and are added together",
                runs.len()
            ));
        }
        let sets = trace.processes.iter().map(Process::counter_names);
        let sets: BTreeSet<_> = sets.filter(|names| !names.is_empty()).collect();
        if sets.len() > 1 {
            warnings.push(format!(
                "the processes have {} sets of counters, and too few kernels in common to be matched up as passes, so their kernels and times are added together",
                sets.len()
            ));
        }
        if (filter.cuts() || filter.narrows())
            && self.operators.is_empty()
            && self.kernels.is_empty()
            && !(filter.wants_history && self.history.series.is_some())
        {
            let no_ranks = !filter.ranks.is_empty()
                && trace
                    .processes
                    .iter()
                    .all(|process| process.about.rank.is_none());
            warnings.push(format!(
                "nothing matches the filters{}",
                if no_ranks {
                    ": no process has a rank"
                } else {
                    ""
                }
            ));
        }
    }
}
