//! The operator that each piece of work belongs to, for exports that list both.

use std::sync::Arc;

use foldhash::HashMap;

use super::cost::Tally;
use super::places::{Home, Places};
use super::roofline::{Basis, Effort, Formulas, Runs};
use crate::protocol::marker::encode;
use crate::trace::{Id, Process, Tables, Text, Trace};

/// The ranges that share their path, their line, their layer and their inputs.
pub struct Owner {
    /// Its frames' names, joined as in a marker.
    pub path: String,
    pub name: Arc<str>,
    pub overload: Option<Arc<str>>,
    pub shapes: Option<Arc<str>>,
    pub dtypes: Option<Arc<str>>,
    pub layer: Option<Arc<str>>,
    pub line: Option<Arc<str>>,
    pub is_backward: bool,
    pub calls: Tally,
    pub effort: Effort,
}

pub struct Owners {
    pub all: Vec<Owner>,
    /// By process, and then by piece of work.
    pub of_work: Vec<Vec<Option<Id<Owner>>>>,
    /// By kernel name, the calls with a model that launched that kernel once and no other.
    pub lone_kernels: HashMap<Text, Effort>,
}

impl Owners {
    pub fn of(trace: &Trace) -> Self {
        let (tables, runs) = (
            &trace.tables,
            Runs::of(trace, &Formulas::default(), Basis::of(trace)),
        );
        let mut places = Places::new(trace, true);
        let mut sums = HashMap::<usize, (Tally, Effort)>::default();
        let (mut of_work, mut lone_kernels) = (Vec::new(), HashMap::default());
        for (index, process) in trace.processes.iter().enumerate() {
            let place_of = &places.of(process, tables);
            for (index, region) in process.regions.iter().enumerate() {
                if let Some(place) =
                    place_of(index).filter(|_| tables.label(region).kind.is_range())
                {
                    sums.entry(place.index()).or_default().0 += Tally::of(region.time);
                }
            }
            for run in runs.in_process(index) {
                if let Some(place) = place_of(run.region.index()) {
                    sums.entry(place.index()).or_default().1 += run.effort;
                }
            }
            for (kernel, effort) in alone(&runs, index, process, tables) {
                *lone_kernels.entry(kernel).or_default() += effort;
            }
            let mut homes = places.homes(process, tables, place_of);
            let owners = process
                .work
                .iter()
                .map(|work| match homes.of(&mut places, work) {
                    Home::Place(place) => Some(Id::new(place.index())),
                    Home::OutsideAnyRange | Home::NoLaunchRecord => None,
                });
            of_work.push(owners.collect());
        }
        let all = places.all.iter().map(|(id, place)| {
            let names = places.path(place).into_iter().map(|it| encode(&it.name));
            let (calls, effort) = sums.get(&id.index()).copied().unwrap_or_default();
            let operator = place.operator.clone();
            Owner {
                path: Vec::from_iter(names).join("/"),
                name: operator.name,
                overload: operator.overload,
                shapes: operator.shapes,
                dtypes: operator.dtypes,
                layer: place.layer.clone().filter(|layer| !layer.is_empty()),
                line: place.best_line().cloned(),
                is_backward: place.backward,
                calls,
                effort,
            }
        });
        Self {
            all: all.collect(),
            of_work,
            lone_kernels,
        }
    }
}

/// A formula is for a whole call, and does not say how several kernels share the work. Each effort has
/// its kernel's time.
fn alone(runs: &Runs, index: usize, process: &Process, tables: &Tables) -> Vec<(Text, Effort)> {
    let modelled = runs
        .in_process(index)
        .iter()
        .filter(|it| it.effort.calls > 0);
    let mut kernels: HashMap<_, _> = (modelled.clone())
        .map(|run| ((run.region, run.start(process)), (0, None)))
        .collect();
    if kernels.is_empty() {
        return Vec::new();
    }
    for (_, work) in process.kernels(tables) {
        let key = |call| {
            (
                call,
                process.region(work.replayed_in.unwrap_or(call)).time.start,
            )
        };
        let mut keys = process.outwards(work.launch).map(key);
        if let Some(key) = keys.find(|key| kernels.contains_key(key)) {
            kernels
                .entry(key)
                .and_modify(|it| *it = (it.0 + 1, Some(work)));
        }
    }
    let lone = modelled.filter_map(|run| {
        let (1, Some(work)) = kernels[&(run.region, run.start(process))] else {
            return None;
        };
        let mut effort = run.effort;
        effort.ns = work.time.ns()?;
        Some((tables.activity(work).name, effort))
    });
    lone.collect()
}
