//! Finds each run of an operator that has a model or counters, and the time that is left.

use std::collections::BTreeMap;

use super::effort::{Counted, Effort};
use super::formulas::Formulas;
use super::models::Model;
use crate::analyze::cost::merge;
use crate::analyze::metrics::{self, Amounts};
use crate::analyze::multiplexed;
use crate::analyze::steps::Window;
use crate::trace::{Id, Process, Region, Roofs, Tables, Trace, Work, WorkKind, descend};

/// Kernels with one of these in their names round float32 to TensorFloat-32.
const TF32: [&str; 3] = ["tf32", "s1688", "xf32"];

/// A call, one replay of a captured call, or some time without a model.
pub struct Run {
    pub region: Id<Region>,
    /// The first of its GPU work.
    work: Option<Id<Work>>,
    pub effort: Effort,
}

impl Run {
    pub fn is_in(&self, window: &Window, process: &Process) -> bool {
        match self.work {
            Some(id) => window.has_work(id.index(), &process.work[id.index()]),
            None => window.has(self.start(process)),
        }
    }

    /// On the host.
    pub fn start(&self, process: &Process) -> u64 {
        let replay = self
            .work
            .and_then(|id| process.work[id.index()].replayed_in);
        process.region(replay.unwrap_or(self.region)).time.start
    }
}

/// By process. A trace without shapes or counted FLOPs has none.
#[derive(Default)]
pub struct Runs(Vec<Vec<Run>>);

/// What some process of a trace has. That decides how all are measured.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Basis {
    has_shapes: bool,
    has_work: bool,
}

impl Basis {
    pub fn of(trace: &Trace) -> Self {
        Self {
            has_shapes: (trace.tables.labels.iter()).any(|it| it.1.details.shapes.is_some()),
            has_work: trace.processes.iter().any(|it| !it.work.is_empty()),
        }
    }

    pub fn or(self, other: Self) -> Self {
        Self {
            has_shapes: self.has_shapes || other.has_shapes,
            has_work: self.has_work || other.has_work,
        }
    }

    /// A DataLoader's worker has only host time, which must not be added to the others' GPU time.
    pub fn is_on_the_host(self) -> bool {
        !self.has_work
    }
}

impl Runs {
    pub fn of(trace: &Trace, formulas: &Formulas, basis: Basis) -> Self {
        let tables = &trace.tables;
        let labels = || tables.labels.iter().map(|(_, label)| label);
        let counted = |process| {
            let estimates = multiplexed::estimate(process, tables);
            let mut amounts = metrics::amounts(process, tables, &estimates.counters);
            amounts.retain(|_, it| it.flops_and_bytes().is_some());
            amounts
        };
        let counted: Vec<_> = trace.processes.iter().map(counted).collect();
        if !basis.has_shapes && counted.iter().all(BTreeMap::is_empty) {
            return Self::default();
        }
        let models: Vec<_> = labels().map(|it| Model::of(it, tables, formulas)).collect();
        let of_process = |(process, counted)| {
            let meter = Meter::new(process, tables, &models, Roofs::of(&trace.roofs, process));
            match basis.is_on_the_host() {
                true => meter.on_the_host(),
                false => meter.on_the_gpu(counted),
            }
        };
        Self(
            trace
                .processes
                .iter()
                .zip(&counted)
                .map(of_process)
                .collect(),
        )
    }

    pub fn in_process(&self, index: usize) -> &[Run] {
        self.0.get(index).map_or(&[], |runs| runs)
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Standing {
    Outside,
    /// It is that call, or inside it. The outermost with a model counts, as it does all that the inner ones do.
    In(Id<Region>),
    Compiling,
}

struct Meter<'a> {
    process: &'a Process,
    tables: &'a Tables,
    /// By label.
    models: &'a [Model],
    roofs: Option<&'a Roofs>,
    /// By region.
    standings: Vec<Option<Standing>>,
}

impl<'a> Meter<'a> {
    fn new(
        process: &'a Process,
        tables: &'a Tables,
        models: &'a [Model],
        roofs: Option<&'a Roofs>,
    ) -> Self {
        let standings = descend(&process.regions, |outer, index| {
            match (outer, models[process.regions[index].label.index()]) {
                (Some(outer @ (Standing::In(_) | Standing::Compiling)), _) => outer,
                (_, Model::Of(_)) => Standing::In(Id::new(index)),
                (_, Model::Compiling) => Standing::Compiling,
                _ => Standing::Outside,
            }
        });
        Self {
            process,
            tables,
            models,
            roofs,
            standings: standings.expect("reading has checked the depth"),
        }
    }

    fn model(&self, region: Id<Region>) -> Model {
        self.models[self.process.region(region).label.index()]
    }

    fn effort(&self, region: Id<Region>, ns: u64, has_tf32: bool) -> Effort {
        match self.model(region) {
            Model::Of(need) => Effort::of_call(need, ns, self.roofs, has_tf32),
            _ => Effort::bare(ns),
        }
    }

    /// An operator without a model has only its own time, as those inside it may have one.
    fn on_the_host(&self) -> Vec<Run> {
        let (regions, ns) = (&self.process.regions, |it: &Region| {
            it.time.ns().unwrap_or(0)
        });
        let mut inner = vec![0_u64; regions.len()];
        for (outer, region) in regions.iter().filter_map(|it| Some((it.parent?, it))) {
            inner[outer.index()] = inner[outer.index()].saturating_add(ns(region));
        }
        let run = |(index, it): (usize, &Region)| {
            let (region, has_inputs) = (
                Id::new(index),
                self.tables.label(it).details.shapes.is_some(),
            );
            let ns = match self.standings[index]? {
                Standing::In(call) if call == region => ns(it),
                Standing::Outside if has_inputs => ns(it).saturating_sub(inner[index]),
                _ => return None,
            };
            Some(Run {
                region,
                work: None,
                effort: self.effort(region, ns, false),
            })
        };
        regions.iter().enumerate().filter_map(run).collect()
    }

    /// Only the calls that launched work count, with the time of that work.
    /// `counted` has the launches whose FLOPs and bytes are known, by index.
    fn on_the_gpu(&self, counted: &BTreeMap<usize, Amounts>) -> Vec<Run> {
        let (mut runs, mut calls) = (Vec::new(), BTreeMap::new());
        for (index, work) in self.process.work.iter().enumerate() {
            let (activity, ns) = (self.tables.activity(work), work.time.ns().unwrap_or(0));
            let Some(region) = work.launch.or(work.replayed_in) else {
                continue;
            };
            let stays_on_the_device = match activity.kind {
                WorkKind::Kernel | WorkKind::Fill => true,
                WorkKind::Copy => activity.source == activity.agent,
                WorkKind::Allocation | WorkKind::Scratch => continue,
            };
            let runs_once =
                (work.replayed_in).is_none_or(|it| matches!(self.model(it), Model::Replay));
            let first = Some(Id::new(index));
            let amounts = counted.get(&index);
            let (owner, has_model) = match self.standings[region.index()] {
                Some(Standing::In(call)) if stays_on_the_device && runs_once => (call, true),
                Some(Standing::In(_) | Standing::Outside) if amounts.is_some() => (region, false),
                _ => {
                    runs.push(Run {
                        region,
                        work: first,
                        effort: Effort::bare(ns),
                    });
                    continue;
                }
            };
            let key = (owner.index(), work.replayed_in.map(Id::index), has_model);
            let call = calls
                .entry(key)
                .or_insert_with(|| Call::starting_with(first));
            call.add(&self.tables.texts[activity.name], ns, amounts);
        }
        runs.extend(calls.into_iter().map(|((owner, _, has_model), call)| {
            let region = Id::new(owner);
            let model = match self.model(region) {
                Model::Of(need) if has_model => Some(need),
                _ => None,
            };
            Run {
                region,
                work: call.first,
                effort: match &call.counted {
                    Some(counted) => Effort::of_counted(counted, model, call.ns, self.roofs),
                    None => self.effort(region, call.ns, call.has_tf32),
                },
            }
        }));
        runs
    }
}

/// The GPU work of one call.
struct Call {
    first: Option<Id<Work>>,
    ns: u64,
    has_tf32: bool,
    /// `None` once some of it has no counters.
    counted: Option<Counted>,
}

impl Call {
    fn starting_with(first: Option<Id<Work>>) -> Self {
        Self {
            first,
            ns: 0,
            has_tf32: false,
            counted: Some(Counted::default()),
        }
    }

    fn add(&mut self, name: &str, ns: u64, amounts: Option<&Amounts>) {
        self.ns = self.ns.saturating_add(ns);
        self.has_tf32 |= TF32.iter().any(|it| name.contains(it));
        self.counted = self.counted.take().and_then(|mut sum| {
            let [flops, bytes] = amounts?.flops_and_bytes()?;
            merge(&mut sum.flops, &amounts?.flops);
            sum.bytes += bytes.value;
            sum.is_estimated |= flops.is_estimated || bytes.is_estimated;
            Some(sum)
        });
    }
}
