//! Makes our stacked markers of the operators that torch reports to other tools, by their names alone.
//!
//! torch.profiler stores them, and `emit_nvtx` hands them to Nsight Systems and to rocprofv3.

mod backward;
pub mod emitted;
mod paths;

use std::cmp::Reverse;

use foldhash::HashSet;

use crate::trace::marker::is_engine_step;
use crate::trace::{Id, Process, Region, Tables, Text};
pub use backward::Link;
pub use paths::{BackwardPath, MODULE_PREFIX};

/// What a reader knows of a process's regions, besides what they hold themselves.
#[derive(Default)]
pub struct Operators {
    /// Of each region.
    names: Vec<Text>,
    /// The regions that show autograd's sequence number, with that number.
    sequences: Vec<(Id<Region>, u64)>,
    /// The threads that the trace names as autograd's own.
    pub workers: HashSet<u32>,
}

impl Operators {
    /// Each region must be noted, in their order.
    pub fn note(&mut self, name: Text, sequence: Option<u64>) {
        let id = Id::new(self.names.len());
        self.sequences.extend(sequence.map(|number| (id, number)));
        self.names.push(name);
    }

    pub fn name<'a>(&self, id: Id<Region>, tables: &'a Tables) -> &'a str {
        &tables.texts[self.names[id.index()]]
    }

    fn is_step(&self, id: Id<Region>, tables: &Tables) -> bool {
        is_engine_step(self.name(id, tables))
    }

    /// Whether it is the node that the engine's step around it runs.
    pub fn is_node(&self, id: Id<Region>, process: &Process, tables: &Tables) -> bool {
        process.region(id).parent.is_some_and(|outer| {
            self.is_step(outer, tables) && self.name(outer, tables).ends_with(self.name(id, tables))
        })
    }
}

/// A process's regions by thread and start, and the outer of two that start together first.
pub struct Order(pub Vec<Id<Region>>);

impl Order {
    pub fn of(process: &Process) -> Self {
        let mut order: Vec<_> = (0..process.regions.len()).map(Id::new).collect();
        order.sort_by_key(|&id| {
            let region = process.region(id);
            (region.thread, region.time.start, Reverse(region.time.end))
        });
        Self(order)
    }

    /// The ranges that hold that moment of that thread, from the innermost outwards.
    pub fn around(
        &self,
        process: &Process,
        tables: &Tables,
        (thread, time): (u32, u64),
    ) -> impl Iterator<Item = Id<Region>> {
        let key = |id| (process.region(id).thread, process.region(id).time.start);
        let begun = &self.0[..self.0.partition_point(|&id| key(id) <= (thread, time))];
        let last = begun.last().copied().filter(|&id| key(id).0 == thread);
        process.outwards(last).filter(move |&id| {
            let region = process.region(id);
            region.time.end >= time && tables.label(region).kind.is_range()
        })
    }
}
