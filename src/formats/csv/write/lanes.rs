//! Gives each range the thread under which flat markers list it.
//!
//! Their readers nest ranges by thread and time, and rocprof-compute refuses two that partly overlap.
//! So a range that would get another parent than its own goes on a lane with a number that no thread has.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use foldhash::{HashMap, HashSet};

use crate::analyze::BACKWARD_CALLS;
use crate::trace::{Id, Label, Process, Region, Tables, Trace};

#[derive(Clone, Copy)]
pub struct Lane {
    pub thread: u32,
    /// For an outermost range of a lane: the lane of the range that it works for.
    pub caller: Option<u32>,
}

/// Of all processes, as rocprof-compute tells them apart only by their threads.
pub struct Lanes {
    threads: HashSet<u32>,
    given: HashSet<u32>,
    last_spare: u32,
    /// By lane, the ranges that are open, with their ends.
    open: HashMap<u32, Vec<(Id<Region>, u64)>>,
}

/// The lanes of one thread.
struct Thread {
    first: u32,
    /// The others, each with the time from which it is free.
    further: BinaryHeap<Reverse<(u64, u32)>>,
}

impl Lanes {
    pub fn new(trace: &Trace) -> Self {
        let regions = trace.processes.iter().flat_map(|it| &it.regions);
        Self {
            threads: regions.map(|region| region.thread).collect(),
            given: HashSet::default(),
            last_spare: 0,
            open: HashMap::default(),
        }
    }

    /// The process's ranges in order of start.
    pub fn of<'a>(&mut self, process: &'a Process, tables: &Tables) -> Vec<(&'a Region, Lane)> {
        let is_range = |id: &Id<Region>| tables.label(process.region(*id)).kind.is_range();
        let ids = (0..process.regions.len()).map(Id::new);
        let mut order: Vec<_> = ids.filter(is_range).collect();
        order.sort_by_key(|&id| {
            let range = process.region(id);
            (range.time.start, Reverse(range.time.end), range.id)
        });
        let (mut threads, mut backward) = (HashMap::default(), Backward::default());
        let mut lane_of = vec![None; process.regions.len()];
        let mut place = |id: Id<Region>| {
            let range = process.region(id);
            let (start, end) = (range.time.start, range.time.end.max(range.time.start));
            let parent = process.outwards(range.parent).find(is_range);
            let around = parent.and_then(|parent| lane_of[parent.index()]);
            let nests = |lane: &u32| {
                let innermost = self.innermost(*lane, start, parent);
                innermost.is_some_and(|(open, until)| Some(open) == parent && end <= until)
            };
            let is_beside = parent.is_some_and(|it| process.region(it).thread == range.thread);
            let lane = match around.filter(|_| is_beside).filter(nests) {
                Some(thread) => Lane {
                    thread,
                    caller: None,
                },
                None => Lane {
                    thread: self.free_lane(&mut threads, range.thread, (start, end)),
                    caller: around.or_else(|| backward.caller(range, tables)),
                },
            };
            self.open.entry(lane.thread).or_default().push((id, end));
            lane_of[id.index()] = Some(lane.thread);
            backward.see(range, lane.thread, tables);
            (range, lane)
        };
        let placed = order.into_iter().map(&mut place).collect();
        self.open.clear();
        placed
    }

    /// Closes the lane's ranges that have ended by `time`. `spared` stays open at its very end.
    fn innermost(
        &mut self,
        lane: u32,
        time: u64,
        spared: Option<Id<Region>>,
    ) -> Option<(Id<Region>, u64)> {
        let open = self.open.get_mut(&lane)?;
        let has_ended = |it: &mut (_, u64)| it.1 < time || (it.1 == time && Some(it.0) != spared);
        while open.pop_if(has_ended).is_some() {}
        open.last().copied()
    }

    fn free_lane(
        &mut self,
        threads: &mut HashMap<u32, Thread>,
        thread: u32,
        (start, end): (u64, u64),
    ) -> u32 {
        let own = threads.entry(thread).or_insert_with(|| Thread {
            first: match thread != 0 && self.given.insert(thread) {
                true => thread,
                false => self.spare(),
            },
            further: BinaryHeap::new(),
        });
        if self.innermost(own.first, start, None).is_none() {
            return own.first;
        }
        let is_free = own.further.peek().is_some_and(|it| it.0.0 <= start);
        let lane = match is_free.then(|| own.further.pop()).flatten() {
            Some(Reverse((_, lane))) => lane,
            None => self.spare(),
        };
        self.open.remove(&lane);
        own.further.push(Reverse((end, lane)));
        lane
    }

    fn spare(&mut self) -> u32 {
        self.last_spare += 1;
        while self.threads.contains(&self.last_spare) {
            self.last_spare += 1;
        }
        self.last_spare
    }
}

/// Finds the call of backward that a range on one of autograd's threads works for. A stacked marker
/// has that call among its frames.
#[derive(Default)]
struct Backward {
    /// By label: whether its own frame is such a call, and whether an outer one is.
    known: HashMap<Id<Label>, (bool, bool)>,
    /// The thread, the end and the lane of each call that may be under way.
    calls: Vec<(u32, u64, u32)>,
}

impl Backward {
    fn kind(&mut self, range: &Region, tables: &Tables) -> (bool, bool) {
        *self.known.entry(range.label).or_insert_with(|| {
            let frames = tables.marker(tables.label(range)).frames;
            let mut are_calls = (frames.iter().rev()).map(|it| BACKWARD_CALLS.contains(&&*it.name));
            (are_calls.next() == Some(true), are_calls.any(|is| is))
        })
    }

    fn see(&mut self, range: &Region, lane: u32, tables: &Tables) {
        if self.kind(range, tables).0 {
            self.calls.retain(|call| call.1 > range.time.start);
            self.calls.push((range.thread, range.time.end, lane));
        }
    }

    fn caller(&mut self, range: &Region, tables: &Tables) -> Option<u32> {
        let is_inside = self.kind(range, tables).1;
        let mut calls = self.calls.iter().filter(|_| is_inside);
        let found = calls.rfind(|call| call.0 != range.thread && range.time.start < call.1);
        found.map(|call| call.2)
    }
}
