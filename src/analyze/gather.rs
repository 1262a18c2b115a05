//! One pass over a process's records, which sums them by place.

use std::ops::Range;
use std::rc::Rc;

use foldhash::HashMap;

use super::cost::{Own, Tally};
use super::counters::{Counters, Readings};
use super::filter::Filter;
use super::ledger::{Ledger, busy_ns};
use super::multiplexed;
use super::places::{Home, Place, Places};
use super::ranges::{self, RangeSums};
use crate::support::terminal::count;
use crate::trace::counter::without_instance;
use crate::trace::parts::{self, Task};
use crate::trace::{Id, Process, Tables, Text, WorkKind};

#[derive(Default)]
struct PlaceSums {
    own: Own,
    ranges: RangeSums,
    is_selected: bool,
}

pub struct Gatherer<'a> {
    tables: &'a Tables,
    filter: &'a Filter,
    pub places: Places,
    /// By place.
    sums: Vec<PlaceSums>,
    /// For work outside any range, and for work with no launch record.
    strays: [Own; 2],
    kernels: HashMap<(Home, Text), Tally>,
    /// By kernel name and counter name too.
    counters: HashMap<(Home, Text, Text), Readings>,
    taken_kernels: HashMap<Text, bool>,
}

/// What the views are made of.
pub struct Gathered {
    pub places: Places,
    /// By place: the sums, and whether they pass the filter.
    pub sums: Vec<(Own, bool)>,
    pub strays: [Own; 2],
    /// By kernel name.
    pub kernel_counters: HashMap<Rc<str>, Counters>,
}

impl<'a> Gatherer<'a> {
    pub fn new(tables: &'a Tables, filter: &'a Filter) -> Self {
        Self {
            tables,
            filter,
            places: Places::default(),
            sums: Vec::new(),
            strays: Default::default(),
            kernels: HashMap::default(),
            counters: HashMap::default(),
            taken_kernels: HashMap::default(),
        }
    }

    /// Takes the records that start within `window`, and gives their account.
    pub fn add(&mut self, process: &Process, window: &Range<u64>) -> Ledger {
        let tables = self.tables;
        let named = |notes: &[String]| {
            notes
                .iter()
                .map(|note| format!("{}: {note}", process.file_name()))
                .collect()
        };
        let mut ledger = Ledger {
            processes: 1,
            dropped: process.about.dropped,
            unread: process.about.unread.clone(),
            problems: named(&process.about.problems),
            warnings: named(&process.about.warnings),
            ..Ledger::default()
        };
        let place_of = &self.places.of(process, tables);
        self.select_new_places();
        let (labels, activities, places) = (&tables.labels, &tables.activities, self.sums.len());
        let of_part = |part| ranges::sum(process, labels, (part, window), (places, place_of));
        let of_kernels = || {
            let work = process
                .work
                .iter()
                .map(|work| (&activities[work.activity], work.time));
            let running = work.filter(|(activity, time)| {
                activity.kind == WorkKind::Kernel && window.contains(&time.start)
            });
            busy_ns(
                running
                    .map(|(activity, time)| (activity.agent, time))
                    .collect(),
            )
        };
        std::thread::scope(|scope| {
            let regions = process.regions.len();
            let of_parts = Task::over(regions, scope, move || parts::map(regions, of_part));
            let busy = Task::over(process.work.len(), scope, of_kernels);
            self.add_work(process, window, place_of, &mut ledger);
            ledger.busy_ns = busy.join();
            for (account, sums) in of_parts.join() {
                ledger += &account;
                for (all, part) in self.sums.iter_mut().zip(sums) {
                    all.ranges += part;
                }
            }
        });
        ledger
    }

    fn add_work(
        &mut self,
        process: &Process,
        window: &Range<u64>,
        place_of: impl Fn(usize) -> Option<Id<Place>>,
        ledger: &mut Ledger,
    ) {
        let tables = self.tables;
        // Of each piece of work, if it is a kernel that the views show.
        let mut homes = vec![
            None;
            if process.counters.is_empty() {
                0
            } else {
                process.work.len()
            }
        ];
        for (index, work) in process
            .work
            .iter()
            .enumerate()
            .filter(|(_, work)| window.contains(&work.time.start))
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
                starts.iter().filter(|start| window.contains(start)).count() as u64;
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
        let mut kernel_counters: HashMap<Rc<str>, Counters> = HashMap::default();
        for ((home, kernel, counter), value) in counters {
            let counter: Rc<str> = without_instance(&texts[counter]).into();
            *self.own(home).counters.entry(counter.clone()).or_default() += value;
            *kernel_counters
                .entry(texts[kernel].clone())
                .or_default()
                .entry(counter)
                .or_default() += value;
        }
        let sums = self.sums.into_iter().map(
            |PlaceSums {
                 mut own,
                 ranges,
                 is_selected,
             }| {
                (own.calls, own.unfinished) = (ranges.calls, ranges.unfinished);
                own.cost.host_ns = own.calls.ns.saturating_sub(ranges.inner_ns);
                let has_work = own.cost.kernels.count > 0;
                let has_any =
                    has_work || own.calls.count + own.cost.copies.count + own.cost.fills.count > 0;
                let is_selected = is_selected
                    && if self.filter.kernels.is_set() {
                        has_work
                    } else {
                        has_any
                    };
                (own, is_selected)
            },
        );
        Gathered {
            sums: sums.collect(),
            places: self.places,
            strays: self.strays,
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
            Home::OutsideAnyRange => &mut self.strays[0],
            Home::NoLaunchRecord => &mut self.strays[1],
        }
    }
}
