//! One pass over a process's records, which sums them by place.

use std::sync::Arc;

use foldhash::HashMap;

use super::cost::{Own, Tally};
use super::counters::{Counters, Readings};
use super::filter::Filter;
use super::ledger::{Ledger, busy_ns};
use super::multiplexed;
use super::places::{Home, Place, Places};
use super::steps::Window;
use crate::support::terminal::count;
use crate::trace::counter::without_instance;
use crate::trace::{Id, Process, Tables, Text, WorkKind};

/// Of the ranges at one place.
#[derive(Default)]
pub struct PlaceSums {
    pub own: Own,
    /// The time in the ranges directly inside them, on their threads.
    inner_ns: u64,
    /// They pass the filter.
    pub is_selected: bool,
}

pub struct Gatherer<'a> {
    tables: &'a Tables,
    filter: &'a Filter,
    pub places: Places,
    /// By place.
    sums: Vec<PlaceSums>,
    /// For work outside any range, and for work with no launch record.
    unattributed: [Own; 2],
    kernels: HashMap<(Home, Text), Tally>,
    /// By kernel name and counter name too.
    counters: HashMap<(Home, Text, Text), Readings>,
    taken_kernels: HashMap<Text, bool>,
}

/// What the views are made of.
pub struct Gathered {
    pub places: Places,
    /// By place.
    pub sums: Vec<PlaceSums>,
    pub unattributed: [Own; 2],
    /// By kernel name.
    pub kernel_counters: HashMap<Arc<str>, Counters>,
}

impl<'a> Gatherer<'a> {
    pub fn new(tables: &'a Tables, filter: &'a Filter) -> Self {
        Self {
            tables,
            filter,
            places: Places::default(),
            sums: Vec::new(),
            unattributed: Default::default(),
            kernels: HashMap::default(),
            counters: HashMap::default(),
            taken_kernels: HashMap::default(),
        }
    }

    /// Takes the records that start within `window`, and gives their account.
    pub fn add(&mut self, process: &Process, window: &Window) -> Ledger {
        let tables = self.tables;
        let named = |notes: &[String]| {
            notes
                .iter()
                .map(|note| format!("{}: {note}", process.file_name()))
                .collect()
        };
        let mut ledger = Ledger {
            processes: 1,
            busy_ns: busy_ns(process, tables, window),
            dropped: process.about.dropped,
            unread: process.about.unread.clone(),
            problems: named(&process.about.problems),
            warnings: named(&process.about.warnings),
            ..Ledger::default()
        };
        let place_of = &self.places.of(process, tables);
        self.select_new_places();
        self.add_regions(process, window, place_of, &mut ledger);
        self.add_work(process, window, place_of, &mut ledger);
        ledger
    }

    fn add_regions(
        &mut self,
        process: &Process,
        window: &Window,
        place_of: impl Fn(usize) -> Option<Id<Place>>,
        ledger: &mut Ledger,
    ) {
        let regions = process.regions.iter().enumerate();
        for (index, region) in regions.filter(|(_, region)| window.has(region.time.start)) {
            let label = self.tables.label(region);
            ledger.add_region(label.kind, region.time);
            let Some(place) = place_of(index).filter(|_| label.kind.is_range()) else {
                continue;
            };
            let (own, call) = (&mut self.sums[place.index()].own, Tally::of(region.time));
            own.calls += call;
            own.unfinished += u64::from(label.details.unfinished);
            let outer = region.parent.filter(|&outer| {
                let outer = process.region(outer);
                // An asynchronous range outlasts the one that started it.
                let holds_it = outer.thread == region.thread && region.time.end <= outer.time.end;
                holds_it && window.has(outer.time.start)
            });
            let sum = match outer.and_then(|outer| place_of(outer.index())) {
                Some(outer) => &mut self.sums[outer.index()].inner_ns,
                None => &mut ledger.host_ns,
            };
            *sum = sum.saturating_add(call.ns);
        }
    }

    fn add_work(
        &mut self,
        process: &Process,
        window: &Window,
        place_of: impl Fn(usize) -> Option<Id<Place>>,
        ledger: &mut Ledger,
    ) {
        let tables = self.tables;
        // Of each piece of work, if it is a kernel that the views show and there are counters.
        let has_counters = !process.counters.is_empty();
        let mut homes = vec![None; if has_counters { process.work.len() } else { 0 }];
        for (index, work) in process
            .work
            .iter()
            .enumerate()
            .filter(|&(index, work)| window.has_work(index, work))
        {
            let (activity, tally) = (tables.activity(work), Tally::of(work.time));
            // A launch has the place of the work's owner, which spares a look at the regions.
            let home = match work.launch.and_then(|launch| place_of(launch.index())) {
                Some(place) => Home::Place(place),
                None if process.lacks_launch_record(work) => Home::NoLaunchRecord,
                None => Home::OutsideAnyRange,
            };
            ledger.add_work(activity.kind, work.time, home);
            let is_kernel = activity.kind == WorkKind::Kernel;
            if is_kernel && matches!(home, Home::Place(place) if self.places.all[place].autotuning)
            {
                ledger.autotuning += tally;
            }
            if !self.takes(home, is_kernel.then_some(activity.name)) {
                continue;
            }
            let cost = &mut self.own(home).cost;
            match activity.kind {
                WorkKind::Kernel => {
                    cost.kernels += tally;
                    ledger.selected += tally;
                    *self.kernels.entry((home, activity.name)).or_default() += tally;
                    if let Some(slot) = homes.get_mut(index) {
                        *slot = Some((home, activity.name));
                    }
                }
                WorkKind::Copy => cost.copies += tally,
                WorkKind::Fill => cost.fills += tally,
                WorkKind::Allocation | WorkKind::Scratch => {}
            }
        }
        // Without any kernel, they were not traced.
        if ledger.kernels.count > 0 {
            let starts = super::launches::without_kernels(process, tables);
            ledger.missing_kernels =
                starts.iter().filter(|&&start| window.has(start)).count() as u64;
        }
        for counter in &process.counters {
            if let Some((home, kernel)) = homes[counter.work.index()] {
                let ns = process.work[counter.work.index()].time.ns().unwrap_or(0);
                *self
                    .counters
                    .entry((home, kernel, counter.name))
                    .or_default() += Readings::of(counter.value, ns);
            }
        }
        let estimates = multiplexed::estimate(process, tables, |index| Some(homes[index]?.0));
        for (key, readings) in estimates.readings {
            *self.counters.entry(key).or_default() += readings;
        }
        if estimates.incomplete > 0 {
            ledger.warnings.push(format!(
                "{}: counters were collected in turn, and the totals lack some for {} that ran too seldom to have each turn",
                process.file_name(),
                count(estimates.incomplete, "kernel")
            ));
        }
    }

    pub fn finish(mut self) -> Gathered {
        let texts = &self.tables.texts;
        for ((home, name), tally) in std::mem::take(&mut self.kernels) {
            self.own(home).kernels.insert(texts[name].clone(), tally);
        }
        // In a fixed order, as sums of floats depend on it.
        let mut counters: Vec<_> = std::mem::take(&mut self.counters).into_iter().collect();
        counters.sort_by(|a, b| a.1.order(b.1));
        let mut kernel_counters: HashMap<Arc<str>, Counters> = HashMap::default();
        for ((home, kernel, counter), value) in counters {
            let counter: Arc<str> = without_instance(&texts[counter]).into();
            *self.own(home).counters.entry(counter.clone()).or_default() += value;
            *kernel_counters
                .entry(texts[kernel].clone())
                .or_default()
                .entry(counter)
                .or_default() += value;
        }
        for sums in &mut self.sums {
            let Own { calls, cost, .. } = &mut sums.own;
            cost.host_ns = calls.ns.saturating_sub(sums.inner_ns);
            let has_others = calls.count + cost.copies.count + cost.fills.count > 0;
            sums.is_selected &=
                cost.kernels.count > 0 || (has_others && !self.filter.kernels.is_set());
        }
        Gathered {
            sums: self.sums,
            places: self.places,
            unattributed: self.unattributed,
            kernel_counters,
        }
    }

    /// An operator that matches brings all that lies below it.
    fn select_new_places(&mut self) {
        for (_, place) in self.places.all.iter().skip(self.sums.len()) {
            let matches = || {
                let names: Vec<&str> = self
                    .places
                    .path(place)
                    .into_iter()
                    .map(|step| &*step.name)
                    .collect();
                (1..=names.len()).any(|depth| self.filter.takes_path(&names[..depth]))
            };
            let is_selected = self.filter.takes_backend(&place.backend)
                && (!self.filter.operators.is_set() || matches());
            self.sums.push(PlaceSums {
                is_selected,
                ..PlaceSums::default()
            });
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
