//! Estimates the counters that a launch lacks because the profiler collected groups of them in turn.

use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};

use super::counters::Readings;
use super::places::Home;
use crate::trace::counter::{is_summable, without_instance};
use crate::trace::{Process, Shape, Tables, Text, Texts};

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

/// Launches that are alike.
#[derive(Default)]
struct Class {
    all: Sample,
    /// Those that measured each counter.
    measured: HashMap<Text, Sample>,
}

#[derive(Default)]
pub struct Estimates {
    /// With their home, their kernel's name and their counter's.
    pub readings: Vec<((Home, Text, Text), Readings)>,
    /// The launches that lack a counter which no launch of their kernel measured.
    pub incomplete: u64,
}

/// `home` gives the home of each piece of work that the views show, by its index.
///
/// A missing value is the mean of the most alike launches that have one: those with the same owner
/// and shape, or else the same shape, or else any of that kernel, in proportion to their time.
pub fn estimate(
    process: &Process,
    tables: &Tables,
    home: impl Fn(usize) -> Option<Home>,
) -> Estimates {
    let activity = |index: usize| tables.activity(&process.work[index]);
    let rotated = rotated(process, tables);
    let mut launches: BTreeMap<usize, HashMap<Text, f64>> = BTreeMap::new();
    for counter in &process.counters {
        if rotated.contains_key(&activity(counter.work.index()).agent) {
            let values = launches.entry(counter.work.index()).or_default();
            *values.entry(counter.name).or_default() += counter.value;
        }
    }

    let mut kernels: HashMap<Kernel, Class> = HashMap::default();
    let mut shapes: HashMap<(Kernel, Shape), Class> = HashMap::default();
    let mut homes: HashMap<(Kernel, Shape, Home), Class> = HashMap::default();
    for (&index, values) in &launches {
        let (activity, ns) = (activity(index), process.work[index].time.ns().unwrap_or(0));
        let (kernel, shape) = ((activity.agent, activity.name), activity.shape);
        let shown = home(index).map(|home| homes.entry((kernel, shape, home)).or_default());
        let wider = [
            kernels.entry(kernel).or_default(),
            shapes.entry((kernel, shape)).or_default(),
        ];
        for class in wider.into_iter().chain(shown) {
            class.all.add(ns, 0.0);
            for (&name, &value) in values {
                class.measured.entry(name).or_default().add(ns, value);
            }
        }
    }

    let mut estimates = Estimates::default();
    for (&(kernel, shape, home), class) in &homes {
        let of_kernel = &kernels[&kernel].measured;
        if of_kernel.len() < rotated[&kernel.0] {
            estimates.incomplete += class.all.launches;
        }
        for (counter, &any) in of_kernel {
            let own = class.measured.get(counter);
            let has = own.copied().unwrap_or_default();
            let (lacking, ns) = (class.all.launches - has.launches, class.all.ns - has.ns);
            if lacking == 0 {
                continue;
            }
            let mean = match own.or(shapes[&(kernel, shape)].measured.get(counter)) {
                Some(alike) => alike.mean(),
                None if any.ns > 0 && ns > 0 && is_summable(&tables.texts[*counter]) => {
                    any.sum * ns as f64 / any.ns as f64 / lacking as f64
                }
                None => any.mean(),
            };
            let readings = Readings::estimated(mean, lacking, ns);
            estimates
                .readings
                .push(((home, kernel.1, *counter), readings));
        }
    }
    estimates.readings.sort_by(|a, b| a.1.order(b.1));
    estimates
}

/// The GPUs on which groups took turns, each with its number of counters, instances apart. There, no
/// launch has all counters.
fn rotated(process: &Process, tables: &Tables) -> HashMap<u32, usize> {
    let (mut gpus, mut launches) = (HashMap::default(), HashMap::default());
    let mut wholes = Texts::default();
    let mut whole_of = HashMap::default();
    for counter in &process.counters {
        let gpu = tables.activity(&process.work[counter.work.index()]).agent;
        let whole = *whole_of
            .entry(counter.name)
            .or_insert_with(|| wholes.text(without_instance(&tables.texts[counter.name])));
        let (names, all, largest): &mut (HashSet<Text>, HashSet<Text>, usize) =
            gpus.entry(gpu).or_default();
        let group: &mut HashSet<Text> = launches.entry(counter.work).or_default();
        names.insert(counter.name);
        all.insert(whole);
        group.insert(whole);
        *largest = group.len().max(*largest);
    }
    gpus.retain(|_, (_, all, largest)| all.len() > *largest);
    gpus.into_iter()
        .map(|(gpu, (names, ..))| (gpu, names.len()))
        .collect()
}
