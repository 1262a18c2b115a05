//! What each operator, layer and kernel used in each steady step of one trace.
//!
//! The ranks' steps of one number make a round, whose figures are the means over those ranks.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;

use super::names::{NOT_SELECTED, OUTSIDE, UNATTRIBUTED, layer_name};
use super::noise::Sample;
use super::sweep::{Spans, claim, innermost};
use crate::analyze::filter::Selector;
use crate::analyze::places::{Home, Places};
use crate::analyze::steps::{Step, Steps, Track, is_collective_kernel};
use crate::analyze::{Clock, Filter};
use crate::trace::{Text, Texts, Time, Trace, WorkKind, kernel_name};

pub const COLLECTIVE_WAIT: &str = "Waiting for a collective";

#[derive(Debug, Clone, Copy)]
pub enum Measure {
    /// Its part of the step's wall time. Each moment goes to the owner of what the GPU runs then, and
    /// if that is idle, to the innermost range on the host.
    Wall,
    /// That part of `Wall` in which the GPU ran its work.
    Exposed,
    /// Its own time on the host.
    Host,
    /// The summed time of the GPU's work that it launched.
    Gpu,
    Calls,
}

impl Measure {
    /// The own time that a threshold checks.
    pub fn of(clock: Clock) -> Self {
        match clock {
            Clock::Gpu => Self::Gpu,
            Clock::Host => Self::Host,
        }
    }
}

/// The rounds in which something was used, each with its sums over the ranks, by [`Measure`].
#[derive(Default)]
pub struct Series(HashMap<u32, [u64; 5]>);

impl Series {
    pub fn add(&mut self, round: u32, measure: Measure, amount: u64) {
        let sum = &mut self.0.entry(round).or_default()[measure as usize];
        *sum = sum.saturating_add(amount);
    }

    pub fn rounds(&self) -> usize {
        self.0.len()
    }

    fn merge(&mut self, other: &Self) {
        for (&round, amounts) in &other.0 {
            let sums = self.0.entry(round).or_default().iter_mut();
            sums.zip(amounts)
                .for_each(|(sum, &it)| *sum = sum.saturating_add(it));
        }
    }
}

pub type Table = BTreeMap<String, Series>;

#[derive(Default)]
pub struct Usage {
    /// The number of ranks in each round.
    ranks: Vec<u32>,
    /// Each round's weight in the typical step.
    weights: Vec<f64>,
    pub step: Series,
    /// All operators that pass the filters.
    pub total: Series,
    pub phases: [Series; 5],
    pub gpu: [Series; 4],
    pub operators: Table,
    pub layers: Table,
    pub kernels: Table,
    /// The host's stalls, by cause and line.
    pub waits: Table,
    /// The GPU's time for what a rank launched after its last step, such as an evaluation. It is 0 if
    /// steps are selected, or only some were recorded.
    pub gpu_ns_after: u64,
}

impl Usage {
    pub fn of(trace: &Trace, filter: &Filter, steps: &Steps) -> Self {
        let steady = steps.tracks.iter().map(|it| (it, it.steady().collect()));
        Self::of_steps(trace, filter, &Vec::from_iter(steady))
    }

    /// Each track has some of its steps, in order.
    pub fn of_steps(trace: &Trace, filter: &Filter, tracks: &[(&Track, Vec<&Step>)]) -> Self {
        let all = tracks.iter().flat_map(|(_, steps)| steps);
        let numbers: BTreeSet<_> = all.map(|step| step.index).collect();
        let rounds: HashMap<usize, u32> = numbers.into_iter().zip(0..).collect();
        let mut usage = Self {
            ranks: vec![0; rounds.len()],
            ..Self::default()
        };
        let mut accounts = Accounts::new(trace, filter);
        for (track, steps) in tracks {
            let steady: Vec<_> = steps.iter().map(|&it| (it, rounds[&it.index])).collect();
            usage.add_steps(track, &steady);
            accounts.add(track, &steady);
        }
        if filter.to.is_none() && filter.steps.selection.is_none() {
            usage.gpu_ns_after = accounts.gpu_ns_after / tracks.len() as u64;
        }
        accounts.finish(&mut usage);
        usage.weights = usage.sample(&usage.step, Measure::Wall).weights();
        usage
    }

    pub fn rounds(&self) -> usize {
        self.ranks.len()
    }

    pub fn sample(&self, series: &Series, measure: Measure) -> Sample {
        let mut values = vec![0.0; self.rounds()];
        self.values(series, measure)
            .for_each(|(round, value)| values[round] = value);
        Sample::new(values)
    }

    /// In a typical step. The figures of a table's rows add up to the median step.
    pub fn typical(&self, series: &Series, measure: Measure) -> f64 {
        let mut parts: Vec<_> = self.values(series, measure).collect();
        // In a fixed order, as sums of floats depend on it.
        parts.sort_unstable_by_key(|part| part.0);
        parts
            .iter()
            .map(|&(round, value)| self.weights[round] * value)
            .sum()
    }

    pub fn mean(&self, series: &Series, measure: Measure) -> f64 {
        let sum: u128 = series
            .0
            .values()
            .map(|sums| u128::from(sums[measure as usize]))
            .sum();
        sum as f64 / f64::from(self.ranks.iter().sum::<u32>())
    }

    fn values(&self, series: &Series, measure: Measure) -> impl Iterator<Item = (usize, f64)> {
        series.0.iter().map(move |(&round, sums)| {
            let ranks = f64::from(self.ranks[round as usize]);
            (round as usize, sums[measure as usize] as f64 / ranks)
        })
    }

    fn add_steps(&mut self, track: &Track, steady: &[(&Step, u32)]) {
        for &(step, round) in steady {
            self.ranks[round as usize] += 1;
            self.step.add(round, Measure::Wall, step.wall_ns());
            // A process without a GPU leaves it idle.
            let gpu = step.gpu.unwrap_or([0, 0, 0, step.wall_ns()]);
            let parts = self.phases.iter_mut().zip(step.phases);
            for (series, ns) in parts.chain(self.gpu.iter_mut().zip(gpu)) {
                series.add(round, Measure::Wall, ns);
            }
        }
        let windows: Spans<_> = steady
            .iter()
            .map(|(step, round)| (step.host, *round))
            .collect();
        let stretches: Spans<_> = track
            .stretches
            .iter()
            .map(|it| (it.time, it.site))
            .collect();
        let mut sites: Vec<Series> = track.sites.iter().map(|_| Series::default()).collect();
        claim(&windows, &stretches, |round, site, ns| {
            sites[site as usize].add(round, Measure::Wall, ns);
        });
        for (site, series) in track.sites.iter().zip(sites).filter(|it| it.1.rounds() > 0) {
            let cause = site.cause.map_or(COLLECTIVE_WAIT, |it| it.title());
            let name = match &site.location {
                Some(line) => format!("{cause}, at {line}"),
                None => cause.to_owned(),
            };
            self.waits.entry(name).or_default().merge(&series);
        }
    }
}

/// The names of the operator's row and of the layer's.
type Owner = [Text; 2];

/// Sums by owner, while the processes are read.
struct Accounts<'a> {
    trace: &'a Trace,
    filter: &'a Filter,
    selector: Selector<'a>,
    places: Places,
    names: Texts,
    owners: HashMap<Home, Owner>,
    /// By the index of a name: the operators, and the layers.
    sums: [Vec<Series>; 2],
    /// For each kernel's name: whether it passes the filter, and whether it is a collective's.
    kinds: HashMap<Text, (bool, bool)>,
    kernels: HashMap<Text, Series>,
    gpu_ns_after: u64,
}

impl<'a> Accounts<'a> {
    fn new(trace: &'a Trace, filter: &'a Filter) -> Self {
        let selector = Selector::new(trace, filter);
        Self {
            trace,
            filter,
            places: selector.places(trace),
            selector,
            names: Texts::default(),
            owners: HashMap::default(),
            sums: Default::default(),
            kinds: HashMap::default(),
            kernels: HashMap::default(),
            gpu_ns_after: 0,
        }
    }

    fn add(&mut self, track: &Track, steady: &[(&Step, u32)]) {
        let windows = |time: fn(&Step) -> Time| -> Spans<u32> {
            steady
                .iter()
                .map(|&(step, round)| (time(step), round))
                .collect()
        };
        let (on_host, mut unclaimed) = (windows(|step| step.host), windows(|step| step.time));
        let (work, mut threads) = self.read(track, &on_host);
        for spans in work {
            unclaimed = claim(&unclaimed, &innermost(spans), |round, owner, ns| {
                self.credit(owner, round, Measure::Wall, ns);
                self.credit(owner, round, Measure::Exposed, ns);
            });
        }
        let stepping = innermost(threads.remove(&track.thread).unwrap_or_default());
        let outside = self.stand_in(if self.filter.narrows() {
            NOT_SELECTED
        } else {
            OUTSIDE
        });
        for (windows, measure) in [(&unclaimed, Measure::Wall), (&on_host, Measure::Host)] {
            for (time, round) in self.claim(windows, &stepping, measure) {
                self.credit(outside, round, measure, time.end - time.start);
            }
        }
        for spans in threads.into_values() {
            self.claim(&on_host, &innermost(spans), Measure::Host);
        }
    }

    /// Counts calls and launches. Gives the GPU's computation, communication and copies, and each
    /// thread's ranges. Autograd's count as those of the stepping thread, which waits for them.
    fn read(
        &mut self,
        track: &Track,
        on_host: &[(Time, u32)],
    ) -> ([Spans<Owner>; 3], HashMap<u32, Spans<Owner>>) {
        let (process, tables) = (&self.trace.processes[track.process], &self.trace.tables);
        let round_at = |moment: u64| {
            let next = on_host.get(on_host.partition_point(|it| it.0.end <= moment));
            next.filter(|it| it.0.start <= moment).map(|it| it.1)
        };
        let place_of = self.places.of(process, tables);
        let mut threads: HashMap<u32, Spans<Owner>> = HashMap::default();
        for (index, region) in process.regions.iter().enumerate().rev() {
            let is_range = tables.label(region).kind.is_range();
            let Some(place) =
                place_of(index).filter(|&it| is_range && !self.places.all[it].is_background())
            else {
                continue;
            };
            let owner = match self.filter.kernels.is_set() {
                true => self.stand_in(NOT_SELECTED),
                false => self.owner(Home::Place(place)),
            };
            let is_backward = self.places.all[place].backward;
            let thread = if is_backward {
                track.thread
            } else {
                region.thread
            };
            threads
                .entry(thread)
                .or_default()
                .push((region.time, owner));
            if let Some(round) = round_at(region.time.start) {
                self.credit(owner, round, Measure::Calls, 1);
            }
        }
        let mut homes = self.places.homes(process, tables, &place_of);
        let end = track.steady_time().end;
        let mut on_gpu: [Spans<Owner>; 3] = Default::default();
        for (work, &launched) in process.work.iter().zip(&track.device.launches) {
            let activity = tables.activity(work);
            let (is_taken, class) = match activity.kind {
                WorkKind::Kernel => {
                    let (is_taken, is_collective) = self.kind(activity.name);
                    (is_taken, usize::from(is_collective))
                }
                WorkKind::Copy | WorkKind::Fill => (!self.filter.kernels.is_set(), 2),
                WorkKind::Allocation | WorkKind::Scratch => continue,
            };
            let home = homes.of(&mut self.places, work);
            let owner = if is_taken {
                self.owner(home)
            } else {
                self.stand_in(NOT_SELECTED)
            };
            on_gpu[class].push((work.time, owner));
            let is_selected = &*self.names[owner[0]] != NOT_SELECTED;
            if is_selected && launched >= end && !track.is_sampled {
                self.gpu_ns_after = self
                    .gpu_ns_after
                    .saturating_add(work.time.ns().unwrap_or(0));
            }
            if let (Some(round), Some(ns)) = (round_at(launched), work.time.ns()) {
                self.credit(owner, round, Measure::Gpu, ns);
                if activity.kind == WorkKind::Kernel && is_selected {
                    let series = self.kernels.entry(activity.name).or_default();
                    series.add(round, Measure::Gpu, ns);
                    series.add(round, Measure::Calls, 1);
                }
            }
        }
        (on_gpu, threads)
    }

    fn kind(&mut self, kernel: Text) -> (bool, bool) {
        *self.kinds.entry(kernel).or_insert_with(|| {
            let name = &self.trace.tables.texts[kernel];
            (
                !self.filter.kernels.is_set() || self.filter.takes_kernel(name),
                is_collective_kernel(name),
            )
        })
    }

    fn stand_in(&mut self, name: &str) -> Owner {
        [self.names.text(name); 2]
    }

    fn owner(&mut self, home: Home) -> Owner {
        if let Some(&owner) = self.owners.get(&home) {
            return owner;
        }
        let owner = match home {
            Home::Place(id) if self.selector.takes(&self.places, &self.places.all[id]) => {
                let place = &self.places.all[id];
                let layer = layer_name(place.layer_name());
                match &*place.operator.name {
                    // torch.profiler's own range is no part of the program.
                    name if name.starts_with("ProfilerStep#") => self.stand_in(OUTSIDE),
                    name => [name, &layer].map(|name| self.names.text(name)),
                }
            }
            _ if self.filter.needs_range() => self.stand_in(NOT_SELECTED),
            _ => self.stand_in(UNATTRIBUTED),
        };
        self.owners.insert(home, owner);
        owner
    }

    fn claim(
        &mut self,
        windows: &[(Time, u32)],
        pieces: &[(Time, Owner)],
        measure: Measure,
    ) -> Spans<u32> {
        claim(windows, pieces, |round, owner, ns| {
            self.credit(owner, round, measure, ns)
        })
    }

    fn credit(&mut self, owner: Owner, round: u32, measure: Measure, amount: u64) {
        for (sums, name) in self.sums.iter_mut().zip(owner) {
            if sums.len() <= name.index() {
                sums.resize_with(name.index() + 1, Series::default);
            }
            sums[name.index()].add(round, measure, amount);
        }
    }

    fn finish(self, usage: &mut Usage) {
        [usage.operators, usage.layers] = self.sums.map(|sums| {
            let named = self
                .names
                .iter()
                .map(|(_, name)| name.to_string())
                .zip(sums);
            named.filter(|(_, series)| series.rounds() > 0).collect()
        });
        for (_, series) in usage.operators.iter().filter(|it| it.0 != NOT_SELECTED) {
            usage.total.merge(series);
        }
        for (name, series) in self.kernels {
            let name = kernel_name::readable(&self.trace.tables.texts[name]);
            usage
                .kernels
                .entry(name.into_owned())
                .or_default()
                .merge(&series);
        }
    }
}
