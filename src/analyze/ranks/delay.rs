//! Says what takes longer on one rank than on another.

use std::collections::BTreeMap;

use foldhash::HashMap;

use super::calls::operators;
use super::names::Names;
use crate::analyze::places::{Home, Places};
use crate::analyze::steps::{Cause, Phase, Split, Steps, Track, Use};
use crate::trace::{Id, Trace};

#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key {
    /// `None` for operators and kernels.
    pub cause: Option<Cause>,
    pub what: String,
    pub layer: Option<String>,
    pub location: Option<String>,
}

pub struct Delay {
    pub key: Key,
    pub phase: Phase,
    /// In one step.
    pub ns: u64,
}

/// The layers that say nothing: DDP calls the model `module`.
const WHOLE_MODEL: [&str; 2] = ["", "module"];

/// Nanoseconds in one steady step.
type Times = BTreeMap<(Key, Phase), u64>;

/// What fills the steady steps of one process.
pub struct Workload {
    split: Split,
    stalls: Times,
    on_host: Times,
    on_gpu: Times,
}

impl Workload {
    /// `None` unless the process has steps, and the trace has collectives.
    pub fn of(trace: &Trace, steps: &Steps, process: usize) -> Option<Self> {
        let (track, names) = (steps.track(process)?, Names::of(&trace.tables)?);
        let [on_host, on_gpu] = [false, true].map(|it| work(trace, steps, &names, track, it));
        Some(Self {
            split: Split::of(track.steady())?,
            stalls: stalls(track),
            on_host,
            on_gpu,
        })
    }
}

/// The first is `gain_ns` later than the second.
pub fn between(pair: [&Workload; 2], gain_ns: u64) -> Delay {
    let splits = pair.map(|it| it.split);
    let [late, typical] = splits.map(|split| {
        let gpu = split.gpu.unwrap_or_default();
        gpu[Use::Compute as usize] + gpu[Use::Copy as usize]
    });
    let on_gpu = late.saturating_sub(typical) >= gain_ns / 2;
    let work = excess(pair.map(|it| if on_gpu { &it.on_gpu } else { &it.on_host }));
    let work = sum_up(&work, if on_gpu { "kernels" } else { "operators" });
    let stalls = excess(pair.map(|it| &it.stalls))
        .into_iter()
        .filter(|_| !on_gpu);
    let stalls = stalls.map(|((key, phase), ns)| Delay { key, phase, ns });
    // A stall can hold operators, and then it is the better name for them.
    let weight = |delay: &Delay| delay.ns / if delay.key.cause.is_some() { 2 } else { 3 };
    let delay = stalls.chain(work).max_by_key(weight);
    delay
        .filter(|delay| delay.ns >= gain_ns / 4)
        .unwrap_or_else(|| {
            let more = |&phase: &Phase| {
                splits[0].phases[phase as usize].saturating_sub(splits[1].phases[phase as usize])
            };
            Delay {
                key: Key::default(),
                phase: Phase::ALL
                    .into_iter()
                    .max_by_key(more)
                    .unwrap_or(Phase::Other),
                ns: 0,
            }
        })
}

/// What the first has more of.
fn excess([late, typical]: [&Times; 2]) -> Times {
    let mut late = late.clone();
    late.retain(|key, ns| {
        *ns = ns.saturating_sub(typical.get(key).copied().unwrap_or(0));
        *ns > 0
    });
    late
}

/// Where the host does not dispatch operators, for a reason of its own.
fn stalls(track: &Track) -> Times {
    let mut sums: HashMap<(u32, Phase), u64> = HashMap::default();
    for step in track.steady() {
        for (time, phase) in track.phase_spans(step) {
            for stretch in track.stretches_in(time) {
                let ns = stretch.time.within(time).ns().unwrap_or(0);
                *sums.entry((stretch.site, phase)).or_default() += ns;
            }
        }
    }
    let (count, mut times) = (track.steady().count() as u64, Times::new());
    for ((site, phase), ns) in sums {
        let site = track.sites[site as usize].clone();
        let what = match site.cause {
            None => continue,
            Some(Cause::Input) => "input".to_owned(),
            Some(Cause::Compile) => format!("compiling {}", site.what),
            Some(_) => site.what,
        };
        let key = Key {
            cause: site.cause,
            what,
            layer: site.layer,
            location: site.location,
        };
        *times.entry((key, phase)).or_default() += ns / count;
    }
    times
}

/// The time of its kernels and copies, or else of its operators.
fn work(trace: &Trace, steps: &Steps, names: &Names, track: &Track, on_gpu: bool) -> Times {
    let (process, tables) = (&trace.processes[track.process], &trace.tables);
    let (mut places, phases) = (Places::default(), steps.phases(track.process));
    let place_of = places.of(process, tables);
    let window = steps.window(trace, track.process, 0..u64::MAX, true);
    let window = window.expect("the process has steps");
    let mut sums: HashMap<(Option<Id<_>>, Phase), u64> = HashMap::default();
    let mut add = |place, phase, ns: Option<u64>| {
        let sum = sums.entry((place, phase)).or_default();
        *sum = sum.saturating_add(ns.unwrap_or(0));
    };
    if on_gpu {
        let mut homes = places.homes(process, tables, &place_of);
        for (index, work) in process.work.iter().enumerate() {
            if window.has_work(index, work)
                && !names.kernels.contains_key(&tables.activity(work).name)
            {
                let place = match homes.of(&mut places, work) {
                    Home::Place(place) => Some(place),
                    _ => None,
                };
                add(
                    place,
                    work.launch.map_or(Phase::Other, |id| phases[id.index()]),
                    work.time.ns(),
                );
            }
        }
    } else {
        for id in operators(process, names) {
            let time = process.region(id).time;
            if window.has(time.start) {
                add(place_of(id.index()), phases[id.index()], time.ns());
            }
        }
    }
    let (count, mut times) = (track.steady().count() as u64, Times::new());
    for ((place, phase), ns) in sums {
        let key = place.map(|id| &places.all[id]).map(|place| Key {
            cause: None,
            what: (place.operator.name.rsplit("evaluate_function: ").take(1)).collect(),
            layer: place.layer.as_deref().map(str::to_owned),
            location: place.best_line().map(|line| line.to_string()),
        });
        let sum = times.entry((key.unwrap_or_default(), phase)).or_default();
        *sum = sum.saturating_add(ns / count);
    }
    times
}

/// All of `excess` as one delay. It names an operator or a layer only if most of the time is there.
fn sum_up(excess: &Times, otherwise: &str) -> Option<Delay> {
    let all = || excess.iter().map(|((key, phase), &ns)| (key, *phase, ns));
    let total = all().fold(0_u64, |sum, it| sum.saturating_add(it.2));
    let is_most = |ns: u64| ns > total / 5 * 3;
    let layers = all().flat_map(|(key, _, ns)| {
        let layer = key.layer.as_deref().unwrap_or_default();
        let ends = layer
            .match_indices('.')
            .map(|(at, _)| at)
            .chain([layer.len()]);
        ends.map(move |end| (&layer[..end], ns))
    });
    let layers = sums(layers)
        .into_iter()
        .filter(|&(layer, ns)| !WHOLE_MODEL.contains(&layer) && is_most(ns));
    let lines = all().filter_map(|(key, _, ns)| Some((key.location.as_ref()?, ns)));
    let name = largest(all().map(|(key, _, ns)| (&*key.what, ns)));
    let name = name.filter(|&(name, ns)| !name.is_empty() && is_most(ns));
    Some(Delay {
        key: Key {
            cause: None,
            what: name.map_or(otherwise, |(name, _)| name).to_owned(),
            layer: layers
                .map(|(layer, _)| layer.to_owned())
                .max_by_key(String::len),
            location: largest(lines).map(|(line, _)| line.clone()),
        },
        phase: largest(all().map(|(_, phase, ns)| (phase, ns)))?.0,
        ns: total,
    })
}

fn sums<K: Ord>(parts: impl Iterator<Item = (K, u64)>) -> BTreeMap<K, u64> {
    let mut sums: BTreeMap<K, u64> = BTreeMap::new();
    for (key, ns) in parts {
        let sum = sums.entry(key).or_default();
        *sum = sum.saturating_add(ns);
    }
    sums
}

fn largest<K: Ord>(parts: impl Iterator<Item = (K, u64)>) -> Option<(K, u64)> {
    sums(parts).into_iter().max_by_key(|&(_, ns)| ns)
}
