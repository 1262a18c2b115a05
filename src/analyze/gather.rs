//! One pass over a process's records, which sums them by place.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;

use super::busy;
use super::cost::{Own, Part, Parts, Tally};
use super::counters::{Counters, Figure, Readings};
use super::filter::{Filter, Selector};
use super::ledger::Ledger;
use super::metrics::{self, Metric};
use super::multiplexed;
use super::places::{Home, Homes, Place, Places};
use super::roofline::{Effort, Run};
use super::steps::{Phase, Window};
use crate::support::terminal::count;
use crate::trace::counter::without_instance;
use crate::trace::{Id, Process, Region, Tables, Text, Trace, Work, WorkKind};

/// Of the ranges at one place.
pub struct PlaceSums {
    pub place: Place,
    pub own: Own,
    /// The parts of its cost, by phase.
    pub phases: Parts,
    /// By phase, the time in the ranges directly inside them, on their threads.
    inner_ns: [u64; 5],
    pub is_background: bool,
    /// They pass the filter.
    pub is_selected: bool,
}

/// By place. Each is boxed, so that the views can take its room as they are filled.
type Sums = Vec<Box<PlaceSums>>;

pub struct Gatherer<'a> {
    tables: &'a Tables,
    filter: &'a Filter,
    selector: Selector<'a>,
    places: Places,
    sums: Sums,
    /// For work outside any range, and for work with no launch record.
    unattributed: [Own; 2],
    kernels: HashMap<(Home, Text), Tally>,
    /// By kernel name and counter name too.
    counters: HashMap<(Home, Text, Text), Readings>,
    metrics: HashMap<(Home, Text, Metric), Readings>,
    taken_kernels: HashMap<Text, bool>,
    efforts: BTreeMap<usize, Effort>,
}

/// What the views are made of.
pub struct Gathered {
    /// It only tells the path of a place.
    pub places: Places,
    pub sums: Sums,
    pub unattributed: [Own; 2],
    /// By kernel name.
    pub kernel_counters: HashMap<Arc<str>, Counters>,
    /// By the index of a place that passes the filter.
    pub efforts: BTreeMap<usize, Effort>,
}

impl<'a> Gatherer<'a> {
    pub fn new(trace: &'a Trace, filter: &'a Filter) -> Self {
        let selector = Selector::new(trace, filter);
        Self {
            tables: &trace.tables,
            filter,
            places: selector.places(trace),
            selector,
            sums: Vec::new(),
            unattributed: Default::default(),
            kernels: HashMap::default(),
            counters: HashMap::default(),
            metrics: HashMap::default(),
            taken_kernels: HashMap::default(),
            efforts: BTreeMap::new(),
        }
    }

    /// Gives the account of the records in the first window, and takes those in the second, which is a
    /// part of it. `phases` are those of the regions.
    pub fn add(
        &mut self,
        process: &Process,
        phases: &[Phase],
        runs: &[Run],
        windows: [&Window; 2],
    ) -> Ledger {
        let (tables, window) = (self.tables, windows[0]);
        let named = |notes: &[String]| {
            notes
                .iter()
                .map(|note| format!("{}: {note}", process.file_name()))
                .collect()
        };
        let mut ledger = Ledger {
            processes: 1,
            busy_ns: busy::ns(&[(process, window)], tables),
            dropped: process.about.dropped,
            unread: process.about.unread.clone(),
            problems: named(&process.about.problems),
            warnings: named(&process.about.warnings),
            ..Ledger::default()
        };
        let place_of = &self.places.of(process, tables);
        self.select_new_places();
        self.add_regions(process, phases, windows, place_of, &mut ledger);
        // The time of some of an operator's kernels says nothing of its speed.
        let is_whole = |it: &&Run| !self.filter.kernels.is_set() && it.is_in(windows[1], process);
        for run in runs.iter().filter(is_whole) {
            let place = place_of(run.region.index()).map(Id::index);
            if let Some(place) = place.filter(|&it| self.sums[it].is_selected) {
                *self.efforts.entry(place).or_default() += run.effort;
            }
        }
        let homes = self.places.homes(process, tables, place_of);
        let kernels = self.add_work(process, phases, windows, homes, &mut ledger);
        self.add_counters(process, &kernels, &mut ledger);
        // Without any kernel, they were not traced.
        if ledger.kernels.count > 0 {
            let starts = super::launches::without_kernels(process, tables);
            ledger.missing_kernels = starts.iter().filter(|&&it| window.has(it)).count() as u64;
        }
        ledger
    }

    fn add_regions(
        &mut self,
        process: &Process,
        phases: &[Phase],
        [window, shown]: [&Window; 2],
        place_of: impl Fn(usize) -> Option<Id<Place>>,
        ledger: &mut Ledger,
    ) {
        let regions = process.regions.iter().enumerate();
        for (index, region) in regions.filter(|(_, region)| window.has(region.time.start)) {
            let label = self.tables.label(region);
            ledger.add_region(label.kind, region.time);
            let is_shown = label.kind.is_range()
                && !label.details.capture_only
                && shown.has(region.time.start);
            let Some(place) = place_of(index).filter(|_| is_shown) else {
                continue;
            };
            let (sums, call) = (&mut self.sums[place.index()], Tally::of(region.time));
            sums.own.calls += call;
            sums.own.unfinished += u64::from(label.details.unfinished);
            if sums.is_background {
                continue;
            }
            let sum = &mut sums.phases[phases[index] as usize].host_ns;
            *sum = sum.saturating_add(call.ns);
            let outer = region.parent.filter(|&outer| {
                let outer = process.region(outer);
                // An asynchronous range outlasts the one that started it.
                let holds_it = outer.thread == region.thread && region.time.end <= outer.time.end;
                holds_it && shown.has(outer.time.start)
            });
            let outer = outer.and_then(|id| Some((place_of(id.index())?, phases[id.index()])));
            let sum = match outer.map(|(place, phase)| (&mut self.sums[place.index()], phase)) {
                Some((sums, phase)) if !sums.is_background => &mut sums.inner_ns[phase as usize],
                _ => &mut ledger.host_ns,
            };
            *sum = sum.saturating_add(call.ns);
        }
    }

    /// If there are counters, it gives each piece of work's home and name, for the kernels that the
    /// views show.
    fn add_work(
        &mut self,
        process: &Process,
        phases: &[Phase],
        [window, shown]: [&Window; 2],
        mut homes: Homes<impl Fn(usize) -> Option<Id<Place>>>,
        ledger: &mut Ledger,
    ) -> Vec<Option<(Home, Text)>> {
        let has_counters = !process.counters.is_empty();
        let mut kernels = vec![None; if has_counters { process.work.len() } else { 0 }];
        let all = process.work.iter().enumerate();
        for (index, work) in all.filter(|&(index, work)| window.has_work(index, work)) {
            let (activity, tally) = (self.tables.activity(work), Tally::of(work.time));
            let home = homes.of(&mut self.places, work);
            if self.sums.len() < self.places.all.len() {
                self.select_new_places();
            }
            ledger.add_work(activity.kind, work.time, home);
            let is_kernel = activity.kind == WorkKind::Kernel;
            if is_kernel && matches!(home, Home::Place(place) if self.places.all[place].autotuning)
            {
                ledger.autotuning += tally;
            }
            if !self.takes(home, is_kernel.then_some(activity.name)) {
                continue;
            }
            if is_kernel {
                ledger.selected += tally;
            }
            if !shown.has_work(index, work) {
                continue;
            }
            let cost = &mut self.own(home).cost;
            match activity.kind {
                WorkKind::Kernel => {
                    cost.kernels += tally;
                    *self.kernels.entry((home, activity.name)).or_default() += tally;
                    if let Some(slot) = kernels.get_mut(index) {
                        *slot = Some((home, activity.name));
                    }
                }
                WorkKind::Copy => cost.copies += tally.total(),
                WorkKind::Fill => cost.fills += tally.total(),
                WorkKind::Allocation | WorkKind::Scratch => continue,
            }
            if let Home::Place(place) = home {
                self.sums[place.index()].phases[phase(work, phases) as usize] += Part {
                    kernels: is_kernel.into(),
                    kernel_ns: if is_kernel { tally.ns } else { 0 },
                    device_ns: tally.ns,
                    host_ns: 0,
                };
            }
        }
        kernels
    }

    /// `kernels` is from [`Self::add_work`].
    fn add_counters(
        &mut self,
        process: &Process,
        kernels: &[Option<(Home, Text)>],
        ledger: &mut Ledger,
    ) {
        let estimates = multiplexed::estimate(process, self.tables);
        let ns = |work: usize| process.work[work].time.ns().unwrap_or(0);
        for (counters, is_estimated) in [(&process.counters, false), (&estimates.counters, true)] {
            for counter in counters {
                if let Some((home, kernel)) = kernels[counter.work.index()] {
                    let readings =
                        Readings::of(counter.value, ns(counter.work.index()), is_estimated);
                    *self
                        .counters
                        .entry((home, kernel, counter.name))
                        .or_default() += readings;
                }
            }
        }
        for (work, amounts) in metrics::amounts(process, self.tables, &estimates.counters) {
            for metric in Metric::ALL {
                if let Some(((home, kernel), (part, whole))) =
                    kernels[work].zip(amounts.ratio(metric, ns(work)))
                {
                    *self.metrics.entry((home, kernel, metric)).or_default() +=
                        Readings::of_ratio(part, whole);
                }
            }
        }
        let is_shown = |work: &Id<Work>| kernels[work.index()].is_some();
        let estimated = estimates.counters.chunk_by(|a, b| a.work == b.work);
        ledger.estimated_kernels = estimated.filter(|it| is_shown(&it[0].work)).count() as u64;
        for lacking in estimates.lacking.chunk_by(|a, b| a.0 == b.0) {
            if let Some((home, kernel)) = kernels[lacking[0].0.index()] {
                ledger.incomplete_kernels += 1;
                for &(_, name) in lacking {
                    *self.counters.entry((home, kernel, name)).or_default() += Readings::lacking();
                }
            }
        }
        if ledger.incomplete_kernels > 0 {
            ledger.warnings.push(format!(
                "{}: counters were collected in turn, and the totals lack some for {} that ran too seldom to have each turn",
                process.file_name(),
                count(ledger.incomplete_kernels, "kernel")
            ));
        }
    }

    pub fn finish(mut self) -> Gathered {
        let texts = &self.tables.texts;
        for ((home, name), tally) in std::mem::take(&mut self.kernels) {
            *self.own(home).kernels.entry(&texts[name]) = tally;
        }
        // In a fixed order, as sums of floats depend on it.
        let counters = self.counters.drain().map(|((home, kernel, name), value)| {
            let name = without_instance(&texts[name]);
            ((home, kernel, Figure::Counter(name.into())), value)
        });
        let metrics = self.metrics.drain();
        let metrics =
            metrics.map(|((home, kernel, it), value)| ((home, kernel, Figure::Metric(it)), value));
        let mut counters: Vec<_> = counters.chain(metrics).collect();
        counters.sort_by(|a, b| a.1.order(b.1));
        let mut kernel_counters: HashMap<Arc<str>, Counters> = HashMap::default();
        for ((home, kernel, counter), value) in counters {
            *self.own(home).counters.entry(counter.clone()).or_default() += value;
            *kernel_counters
                .entry(texts[kernel].clone())
                .or_default()
                .entry(counter)
                .or_default() += value;
        }
        for sums in &mut self.sums {
            let Own { calls, cost, .. } = &mut sums.own;
            for (phase, inner_ns) in sums.inner_ns.into_iter().enumerate() {
                if sums.phases[phase].host_ns > 0 {
                    let own_ns = &mut sums.phases[phase].host_ns;
                    *own_ns = own_ns.saturating_sub(inner_ns);
                    cost.host_ns = cost.host_ns.saturating_add(*own_ns);
                }
            }
            let has_others = calls.count + cost.copies.count + cost.fills.count > 0;
            sums.is_selected &=
                cost.kernels.count > 0 || (has_others && !self.filter.kernels.is_set());
        }
        self.places.keep_only_paths();
        Gathered {
            sums: self.sums,
            places: self.places,
            unattributed: self.unattributed,
            kernel_counters,
            efforts: self.efforts,
        }
    }

    fn select_new_places(&mut self) {
        for index in self.sums.len()..self.places.all.len() {
            let place = &self.places.all[Id::new(index)];
            self.sums.push(Box::new(PlaceSums {
                is_selected: self.selector.takes(&self.places, place),
                is_background: place.is_background(),
                place: place.clone(),
                own: Own::default(),
                phases: Parts::default(),
                inner_ns: [0; 5],
            }));
        }
    }

    /// `kernel` is the name of the work, if it is one.
    fn takes(&mut self, home: Home, kernel: Option<Text>) -> bool {
        let takes_home = match home {
            Home::Place(place) => self.sums[place.index()].is_selected,
            _ => !self.filter.needs_range(),
        };
        let mut takes_kernel = |name| {
            *self
                .taken_kernels
                .entry(name)
                .or_insert_with(|| self.filter.takes_kernel(&self.tables.texts[name]))
        };
        takes_home && (!self.filter.kernels.is_set() || kernel.is_some_and(&mut takes_kernel))
    }

    fn own(&mut self, home: Home) -> &mut Own {
        match home {
            Home::Place(place) => &mut self.sums[place.index()].own,
            Home::OutsideAnyRange => &mut self.unattributed[0],
            Home::NoLaunchRecord => &mut self.unattributed[1],
        }
    }
}

/// That of its launch. A graph that was captured in no phase has that of its replay.
fn phase(work: &Work, phases: &[Phase]) -> Phase {
    let of = |region: Option<Id<Region>>| region.map_or(Phase::Other, |id| phases[id.index()]);
    match of(work.launch) {
        Phase::Other => of(work.replayed_in),
        phase => phase,
    }
}
