//! One process of an export, and how its records are tied together.

use std::path::Path;

use anyhow::Result;
use foldhash::HashMap;

use super::nccl::Communicators;
use crate::formats::operators::{Operators, Order, emitted};
use crate::trace::{Draft, Found, Id, Nesting, Process, Region, Tables, Text, Work, nest_by_time};

/// Nodes that are copied from each other in a longer chain than this are in a ring.
const MOST_CLONES: usize = 64;

/// Where a node of a graph comes from.
#[derive(Clone, Copy)]
pub enum Origin {
    /// A thread made it at that moment.
    Captured(u32, u64),
    CloneOf(u64),
}

#[derive(Default)]
pub struct Traced {
    pub process: Process,
    pub operators: Operators,
    /// Some of its ranges come from `emit_nvtx`.
    pub has_operators: bool,
    /// By correlation id.
    pub calls: HashMap<u64, Id<Region>>,
    /// With the correlation id of its launch, and its node if it is part of a graph.
    pub work: Vec<(Work, u64, u64)>,
    pub nodes: HashMap<u64, Origin>,
    pub communicators: Communicators,
}

impl Traced {
    /// `found` gets its id here.
    pub fn add(
        &mut self,
        found: Found,
        name: Text,
        sequence: Option<u64>,
        tables: &mut Tables,
    ) -> Id<Region> {
        let place = Id::new(self.process.regions.len());
        let id = place.index() as u64 + 1;
        self.process
            .regions
            .push(tables.region(Found { id, ..found }));
        self.operators.note(name, sequence);
        place
    }

    pub fn finish(mut self, path: &Path, tables: &mut Tables) -> Result<Draft> {
        let process = &mut self.process;
        process.file = path.to_owned();
        let work = self.work.iter().map(|(work, ..)| work.time);
        let last = process.times().chain(work).map(|time| time.end).max();
        for region in &mut process.regions {
            if tables.label(region).details.unfinished {
                region.time.end = last.unwrap_or(region.time.start);
            }
        }
        self.communicators.describe(process, tables);
        nest_by_time(&mut process.regions, tables);
        // The markers of `optrace profile --emit nvtx` spell out their paths, on every thread.
        if emitted::has_only_plain_ranges(process, tables) {
            match self.has_operators {
                true => self.operators.finish_emitted(process, tables)?,
                false => self.operators.hang_backward(process, &[], tables),
            }
        }
        self.add_work(tables);
        Ok(Draft {
            process: self.process,
            nesting: Nesting::Done,
        })
    }

    /// A graph's work belongs to the range that captured it, if the export has that and the replay's.
    fn add_work(&mut self, tables: &Tables) {
        let order = (!self.nodes.is_empty()).then(|| Order::of(&self.process));
        let mut all = std::mem::take(&mut self.work);
        all.sort_by_key(|(work, ..)| work.time.start);
        let mut kernels = 0;
        for (mut work, correlation, node) in all {
            let process = &self.process;
            let call = self.calls.get(&correlation).copied();
            let graphs = self.capture(node).and_then(|moment| {
                let is_range = |&id: &Id<Region>| tables.label(process.region(id)).kind.is_range();
                let captor = order.as_ref()?.around(process, tables, moment).next()?;
                Some((captor, process.outwards(call).find(is_range)?))
            });
            let owner = graphs.map(|(captor, _)| captor).or(call);
            work.id = owner.map_or(0, |id| process.region(id).id);
            work.replayed_in = graphs.map(|(_, replay)| replay);
            if tables.is_kernel(&work) {
                kernels += 1;
                work.number = kernels;
            }
            self.process.work.push(work);
        }
    }

    /// The thread that captured a node, and the moment.
    fn capture(&self, mut node: u64) -> Option<(u32, u64)> {
        for _ in 0..MOST_CLONES {
            match *self.nodes.get(&node)? {
                Origin::Captured(thread, time) => return Some((thread, time)),
                Origin::CloneOf(original) => node = original,
            }
        }
        None
    }
}
