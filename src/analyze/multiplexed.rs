//! Estimates the counters that a launch lacks because the profiler collected them from only some.

use std::collections::BTreeMap;
use std::hash::BuildHasher;

use foldhash::quality::FixedState;
use foldhash::{HashMap, HashSet};

use crate::trace::counter::{is_summable, without_instance};
use crate::trace::{Counter, Id, Label, Owner, Process, Shape, Tables, Text, Texts, Work, descend};

/// A GPU, and a kernel's name.
type Kernel = (u32, Text);

/// Launches, with the sum of one counter over them.
#[derive(Clone, Copy, Default)]
struct Sample {
    launches: u64,
    ns: u64,
    sum: f64,
}

impl Sample {
    fn add(&mut self, ns: u64, value: f64) {
        self.launches += 1;
        self.ns = self.ns.saturating_add(ns);
        self.sum += value;
    }

    fn mean(self) -> f64 {
        self.sum / self.launches as f64
    }
}

/// Of launches that are alike, those that measured each counter.
type Class = HashMap<Text, Sample>;

/// What the ranges that do the same work share.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Likeness {
    /// The same path and inputs.
    Call(u64),
    /// The same place, in a trace that has no inputs for it.
    Place(u64),
}

#[derive(Default)]
pub struct Estimates {
    /// In the order of the launches.
    pub counters: Vec<Counter>,
    /// The same for the counters that a launch still lacks.
    pub lacking: Vec<(Id<Work>, Text)>,
}

/// A missing value is the mean of the kernel's launches with the same launch shape and a like owner.
/// Only if the owner's inputs are not known do others stand in: those with the same shape, or else
/// any of that kernel, in proportion to their time.
pub fn estimate(process: &Process, tables: &Tables) -> Estimates {
    if process.counters.is_empty() {
        return Estimates::default();
    }
    let owner = |work| match process.owner(work, tables) {
        Owner::Range(range) => Some(range),
        _ => None,
    };
    let gpu = |index: usize| tables.activity(&process.work[index]).agent;
    let is_passed_over = |range| tables.label(process.region(range)).details.passed_over;
    let mut launches: BTreeMap<usize, HashMap<Text, f64>> = (process.kernels(tables))
        .filter(|(_, work)| owner(work).is_some_and(is_passed_over))
        .map(|(id, _)| (id.index(), HashMap::default()))
        .collect();
    let mut gpus = rotated(process, tables);
    gpus.extend(launches.keys().map(|&index| gpu(index)));
    if gpus.is_empty() {
        return Estimates::default();
    }
    let mut names: HashMap<u32, BTreeMap<usize, Text>> = HashMap::default();
    for counter in (process.counters.iter()).filter(|it| gpus.contains(&gpu(it.work.index()))) {
        let values = launches.entry(counter.work.index()).or_default();
        *values.entry(counter.name).or_default() += counter.value;
        let of_gpu = names.entry(gpu(counter.work.index())).or_default();
        of_gpu.insert(counter.name.index(), counter.name);
    }

    let likenesses = likenesses(process, tables);
    let keys = |index: usize| {
        let (work, activity) = (&process.work[index], tables.activity(&process.work[index]));
        let likeness = owner(work).and_then(|range| likenesses[range.index()]);
        let ns = work.time.ns().unwrap_or(0);
        (
            (activity.agent, activity.name),
            activity.shape,
            likeness,
            ns,
        )
    };
    let mut kernels: HashMap<Kernel, Class> = HashMap::default();
    let mut shapes: HashMap<(Kernel, Shape), Class> = HashMap::default();
    let mut owners: HashMap<(Kernel, Shape, Option<Likeness>), Class> = HashMap::default();
    for (&index, values) in &launches {
        let (kernel, shape, likeness, ns) = keys(index);
        for class in [
            kernels.entry(kernel).or_default(),
            shapes.entry((kernel, shape)).or_default(),
            owners.entry((kernel, shape, likeness)).or_default(),
        ] {
            for (&name, &value) in values {
                class.entry(name).or_default().add(ns, value);
            }
        }
    }

    let mut estimates = Estimates::default();
    for (&index, values) in &launches {
        let ((kernel, shape, likeness, ns), work) = (keys(index), Id::new(index));
        let guess = |name: &Text| {
            if let Some(alike) = owners[&(kernel, shape, likeness)].get(name) {
                return Some(alike.mean());
            } else if matches!(likeness, Some(Likeness::Call(_))) {
                return None;
            }
            let any = kernels[&kernel].get(name)?;
            Some(match shapes[&(kernel, shape)].get(name) {
                Some(alike) => alike.mean(),
                None if any.ns > 0 && ns > 0 && is_summable(&tables.texts[*name]) => {
                    any.sum * ns as f64 / any.ns as f64
                }
                None => any.mean(),
            })
        };
        let all = names.get(&kernel.0).into_iter().flat_map(BTreeMap::values);
        for &name in all.filter(|name| !values.contains_key(name)) {
            match guess(&name) {
                Some(value) => estimates.counters.push(Counter { work, name, value }),
                None => estimates.lacking.push((work, name)),
            }
        }
    }
    estimates
}

/// By region.
fn likenesses(process: &Process, tables: &Tables) -> Vec<Option<Likeness>> {
    let (state, mut known) = (FixedState::default(), HashMap::default());
    let of_label = |label: &Label| {
        // `step 12` is like `step 13`.
        let (marker, details) = (tables.marker(label), &label.details);
        let plain = |name: &str| name.replace(|it: char| it.is_ascii_digit(), "");
        let path = Vec::from_iter(marker.frames.iter().map(|it| plain(&it.name)));
        let lines = Vec::from_iter(marker.frames.iter().map(|it| it.location));
        match (details.call_kind, details.inputs()) {
            (Some(kind), _) => Likeness::Call(kind.into()),
            (_, Some(inputs)) => Likeness::Call(state.hash_one((path, marker.name(), inputs))),
            _ => Likeness::Place(state.hash_one((path, lines, details.layer))),
        }
    };
    let all = descend(&process.regions, |outer, index| {
        let region = &process.regions[index];
        match *known
            .entry(region.label)
            .or_insert_with(|| of_label(tables.label(region)))
        {
            Likeness::Place(own) => Likeness::Place(state.hash_one((outer, own))),
            call => call,
        }
    });
    all.expect("reading has checked the depth")
}

/// The GPUs on which groups took turns. There, no launch has all counters.
fn rotated(process: &Process, tables: &Tables) -> HashSet<u32> {
    let (mut gpus, mut launches) = (HashMap::default(), HashMap::default());
    let mut wholes = Texts::default();
    let mut whole_of = HashMap::default();
    for counter in &process.counters {
        let gpu = tables.activity(&process.work[counter.work.index()]).agent;
        let whole = *whole_of
            .entry(counter.name)
            .or_insert_with(|| wholes.text(without_instance(&tables.texts[counter.name])));
        let (all, largest): &mut (HashSet<Text>, usize) = gpus.entry(gpu).or_default();
        let group: &mut HashSet<Text> = launches.entry(counter.work).or_default();
        all.insert(whole);
        group.insert(whole);
        *largest = group.len().max(*largest);
    }
    gpus.retain(|_, (all, largest)| all.len() > *largest);
    gpus.into_keys().collect()
}
