//! Ties a process's records together: regions to their parents, and work to its launch.

use std::cmp::Reverse;
use std::num::NonZeroU16;

use anyhow::{Result, anyhow, ensure};
use foldhash::{HashMap, HashMapExt};
use rayon::prelude::*;

use super::marker::is_engine_step;
use super::order::{search_near, sort_nearly_sorted};
use super::workers::hang_workers;
use super::{Agent, Domain, Id, Label, Process, Region, RegionKind, Tables, WorkKind};
use crate::support::threads;

/// The deepest nesting that is read. Python's own stack ends sooner.
pub const MOST_DEPTH: usize = 1024;

/// A process whose records are still coming, in any order.
pub struct Draft {
    pub process: Process,
    pub nesting: Nesting,
}

pub enum Nesting {
    /// The input names no parents.
    ByTime,
    /// Each region's parent id, or 0.
    ById(Vec<u64>),
    /// The reader has set the parents.
    Done,
}

impl Draft {
    pub fn finish(mut self, tables: &mut Tables) -> Result<Process> {
        ensure!(
            tables.messages.most_frames <= MOST_DEPTH,
            "a marker in it is nested more than {MOST_DEPTH} deep"
        );
        if matches!(self.nesting, Nesting::ByTime) {
            nest_by_time(&mut self.process.regions, tables);
        }
        let mut process = self.process;
        let order = by_id(&process.regions);
        if let Nesting::ById(parents) = self.nesting {
            find_parents(&mut process, &parents, &order);
        }
        find_launches(&mut process, &order);
        order_memory(&mut process, &order);
        drop(order);
        hang_workers(&mut process, tables);
        check_depth(&process.regions)?;
        name_engine_steps(&mut process, tables);
        list_agents(&mut process, tables);
        let is_launch = |label: &Label| {
            label.kind == RegionKind::Call(Domain::Hip)
                && tables.messages.text(label.pattern).contains("Launch")
        };
        process.has_launch_calls = process.has_label(tables, is_launch);
        Ok(process)
    }
}

/// `parents` holds each region's parent id, or 0.
fn find_parents(process: &mut Process, parents: &[u64], order: &[Id<Region>]) {
    const MOST_GUESSES: usize = 16;
    let (regions, mut ids) = (&mut process.regions, Ids::new(order));
    let are_unique = order.is_sorted_by(|a, b| regions[a.index()].id < regions[b.index()].id);
    for (index, &id) in parents.iter().enumerate().rev().filter(|(_, id)| **id != 0) {
        // Ranges are stored as they close, so the parent is mostly the next one or an ancestor of it.
        let next = (are_unique && index + 1 < regions.len()).then(|| Id::new(index + 1));
        let guesses = std::iter::successors(next, |it: &Id<Region>| regions[it.index()].parent);
        let parent = (guesses.take(MOST_GUESSES))
            .find(|guess| regions[guess.index()].id == id)
            .or_else(|| ids.find(regions, id, regions[index].time.start));
        regions[index].parent = parent;
        if parent.is_none() {
            process.lost_parents.insert(index, id);
        }
    }
}

fn find_launches(process: &mut Process, order: &[Id<Region>]) {
    threads::prepare();
    let launched = process.work.par_iter_mut().filter(|work| work.id != 0);
    launched.for_each_init(
        || Ids::new(order),
        |ids, work| {
            work.launch = ids.find(&process.regions, work.id, work.time.start);
            if let (0, Some(launch)) = (work.thread, work.launch) {
                work.thread = process.regions[launch.index()].thread;
            }
        },
    );
    let mut ids = Ids::new(order);
    for (stretch, id) in std::mem::take(&mut process.replays) {
        for work in &mut process.work[stretch] {
            work.replayed_in = ids.find(&process.regions, id, work.time.start);
        }
    }
}

fn order_memory(process: &mut Process, order: &[Id<Region>]) {
    let (mut ids, ranges) = (Ids::new(order), std::mem::take(&mut process.memory_ranges));
    for (event, id) in process.memory.iter_mut().zip(ranges).filter(|it| it.1 != 0) {
        event.range = ids.find(&process.regions, id, event.time);
    }
    process.memory.sort_by_key(|event| event.number);
}

/// Gives each region the innermost one around it on its thread.
pub fn nest_by_time(regions: &mut [Region], tables: &Tables) {
    let is_call = |region: &Region| matches!(tables.label(region).kind, RegionKind::Call(_));
    let mut order: Vec<Id<Region>> = (0..regions.len()).map(Id::new).collect();
    order.sort_by_key(|id| regions[id.index()].thread);
    sort_nearly_sorted(&mut order, |id| {
        let region = &regions[id.index()];
        let (start, end) = (region.time.start, Reverse(region.time.end));
        (region.thread, start, is_call(region), end, region.id)
    });
    let mut open: Vec<Id<Region>> = Vec::new();
    for id in order {
        let region = regions[id.index()];
        // Calls are timed by another library, and may seem to outlast their operator.
        let reach = if is_call(&region) && region.time.ns() > Some(0) {
            region.time.start + 1
        } else {
            region.time.end.max(region.time.start)
        };
        while let Some(outer) = open.last().map(|outer| &regions[outer.index()])
            && (outer.thread != region.thread || outer.time.end < reach)
        {
            open.pop();
        }
        regions[id.index()].parent = open.last().copied();
        if tables.label(&region).kind != RegionKind::Mark {
            open.push(id);
        }
    }
}

/// Regions in order of id, then of start.
fn by_id(regions: &[Region]) -> Vec<Id<Region>> {
    let mut order: Vec<Id<Region>> = (0..regions.len()).map(Id::new).collect();
    let key = |id: &Id<Region>| (regions[id.index()].id, regions[id.index()].time.start);
    sort_nearly_sorted(&mut order, key);
    order
}

/// Finds regions by id.
struct Ids<'a> {
    /// From [`by_id`].
    order: &'a [Id<Region>],
    /// Where the last search ended. The next mostly ends near it.
    cursor: usize,
}

impl<'a> Ids<'a> {
    fn new(order: &'a [Id<Region>]) -> Self {
        Self { order, cursor: 0 }
    }

    /// Runs that were joined into one file repeat their ids. Then the one that began last before
    /// `time` is meant.
    fn find(&mut self, regions: &[Region], id: u64, time: u64) -> Option<Id<Region>> {
        let is_before = |found: &Id<Region>| {
            let region = &regions[found.index()];
            (region.id, region.time.start) <= (id, time)
        };
        self.cursor = search_near(self.order, self.cursor, is_before);
        let near = [self.cursor.wrapping_sub(1), self.cursor].into_iter();
        near.filter_map(|place| self.order.get(place).copied())
            .find(|found| regions[found.index()].id == id)
    }
}

/// Gives each region a value that follows from its parent's, whatever their order.
///
/// The error is a region on a chain of parents longer than [`MOST_DEPTH`], which a finished process
/// does not have.
pub fn descend<T: Copy>(
    regions: &[Region],
    mut value: impl FnMut(Option<T>, usize) -> T,
) -> Result<Vec<Option<T>>, usize> {
    let (mut values, mut chain) = (vec![None; regions.len()], Vec::new());
    for innermost in 0..regions.len() {
        let mut next = Some(innermost);
        while let Some(index) = next.filter(|&index| values[index].is_none()) {
            if chain.len() == MOST_DEPTH {
                return Err(innermost);
            }
            chain.push(index);
            next = regions[index].parent.map(Id::index);
        }
        let mut outer = next.and_then(|index| values[index]);
        while let Some(index) = chain.pop() {
            outer = Some(value(outer, index));
            values[index] = outer;
        }
    }
    Ok(values)
}

fn check_depth(regions: &[Region]) -> Result<()> {
    let deeper = |outer: Option<NonZeroU16>, _| {
        outer.map_or(NonZeroU16::MIN, |depth| depth.saturating_add(1))
    };
    let too_deep = |depth: &Option<NonZeroU16>| {
        depth.is_some_and(|depth| usize::from(depth.get()) > MOST_DEPTH)
    };
    match descend(regions, deeper).map_or_else(Some, |depths| depths.iter().position(too_deep)) {
        None => Ok(()),
        Some(index) => Err(anyhow!(
            "the range with id {} is its own ancestor, or nested more than {MOST_DEPTH} deep",
            regions[index].id
        )),
    }
}

/// The engine's step around a backward node sums and casts that node's gradients, so it belongs to
/// the same layer.
fn name_engine_steps(process: &mut Process, tables: &mut Tables) {
    if !process.has_label(tables, |label| label.details.layer.is_some()) {
        return;
    }
    let regions = &mut process.regions;
    let mut is_step = HashMap::new();
    for index in 0..regions.len() {
        let (Some(layer), Some(parent)) = (
            tables.label(&regions[index]).details.layer,
            regions[index].parent,
        ) else {
            continue;
        };
        let step = &mut regions[parent.index()];
        let label = tables.label(step);
        if label.details.layer.is_none()
            && *is_step
                .entry(step.label)
                .or_insert_with(|| is_engine_step(tables.marker(label).name()))
        {
            tables.edit_details(step, |details| details.layer = Some(layer));
        }
    }
}

/// Adds the agents that records name, but that the input does not list.
fn list_agents(process: &mut Process, tables: &Tables) {
    let used: foldhash::HashSet<_> = process.work.iter().map(|work| work.activity).collect();
    let mut is_gpu: HashMap<u32, bool> = HashMap::new();
    for activity in used.into_iter().map(|id| &tables.activities[id]) {
        let name = &tables.texts[activity.name];
        *is_gpu.entry(activity.agent).or_default() |= match activity.kind {
            WorkKind::Copy => name.ends_with("_DEVICE") || name.ends_with("_NONE"),
            WorkKind::Allocation => false,
            _ => true,
        };
        if activity.kind.domain() == Domain::Copy {
            *is_gpu.entry(activity.source).or_default() |= name.contains("DEVICE_TO_");
        }
    }
    for (index, is_gpu) in is_gpu {
        let name = if is_gpu { "GPU" } else { "CPU" }.to_owned();
        process.agents.entry(index).or_insert(Agent {
            is_gpu,
            name,
            product: String::new(),
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::trace::Time;

    /// Each has its index as its id.
    fn regions(count: usize, parent: impl Fn(usize) -> Option<usize>) -> Vec<Region> {
        let region = |index| Region {
            time: Time::default(),
            id: index as u64,
            thread: 1,
            label: Id::new(0),
            numbers: Default::default(),
            parent: parent(index).map(Id::new),
        };
        (0..count).map(region).collect()
    }

    #[test]
    fn each_value_is_worked_out_once_from_the_parents() {
        // Parents stand before and after their children, near and far.
        let regions = regions(101, |index| {
            (index != 0).then(|| index * 30 % 101 / 2 * 64 % 101)
        });
        let mut asked = foldhash::HashSet::default();
        let outers = descend(&regions, |outer: Option<(usize, _)>, index| {
            assert!(asked.insert(index));
            (index, outer.map(|outer| Id::new(outer.0)))
        });
        for (region, found) in regions.iter().zip(outers.unwrap()) {
            assert_eq!(found.unwrap().1, region.parent);
        }
    }

    #[test]
    fn a_chain_that_is_too_long_and_a_ring_are_named() {
        const COUNT: usize = 50_000;
        let chain = |links: usize| {
            regions(COUNT, |index| {
                (index % 48 == 0 && (1..links).contains(&(index / 48))).then(|| index - 48)
            })
        };
        check_depth(&chain(MOST_DEPTH)).unwrap();
        let error = |regions: Vec<Region>| check_depth(&regions).unwrap_err().to_string();
        assert!(error(chain(MOST_DEPTH + 2)).contains(&format!("id {} is", 48 * MOST_DEPTH)));
        let ring = |index| [5, COUNT - 6].contains(&index).then(|| COUNT - 1 - index);
        assert!(error(regions(COUNT, ring)).contains("id 5 is"));
    }
}
