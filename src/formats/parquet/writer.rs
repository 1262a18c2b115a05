//! Turns the model's records into the rows of a process's open part.

use std::collections::hash_map::Entry;

use anyhow::Result;
use foldhash::HashMap;

use super::calls::Calls;
use super::store::Store;
use super::tables::*;
use crate::trace::{
    Activity, Counter, Id, Label, MemoryEvent, Region, Tables, Time, Work, WorkKind,
};

/// A record refers to a range by that one's id, or by 0. All of one part must have the same [`Tables`].
pub struct Writer {
    pub store: Store,
    calls: Calls,
    paths: HashMap<Id<Label>, u64>,
    /// By a kernel's activity, and the id of its new name.
    configs: HashMap<(Id<Activity>, Option<u64>), u64>,
}

impl Writer {
    pub fn new(store: Store) -> Self {
        Self {
            store,
            calls: Calls::default(),
            paths: HashMap::default(),
            configs: HashMap::default(),
        }
    }

    /// Ends the open part.
    pub fn commit(&mut self) -> Result<()> {
        (self.paths, self.configs) = Default::default();
        self.store.commit()
    }

    pub fn range(&mut self, tables: &Tables, region: &Region, parent: u64) -> Result<()> {
        let path = self.path(tables, region)?;
        let (ids, calls) = ([region.id, parent], tables.numbers(region));
        self.range_on(path, calls, ids, region.thread, region.time)
    }

    /// The id that a region's path has in the open part.
    pub fn path(&mut self, tables: &Tables, region: &Region) -> Result<u64> {
        Ok(match self.paths.entry(region.label) {
            Entry::Occupied(known) => *known.get(),
            Entry::Vacant(new) => {
                let label = tables.label(region);
                *new.insert(self.store.add_path(PathRow::new(
                    label.kind,
                    &tables.texts[label.category],
                    tables.messages.text(label.pattern),
                    label.details.map(|&text| tables.texts[text].to_string()),
                ))?)
            }
        })
    }

    /// `path` is from [`Self::path`], and `calls` are as [`Tables::numbers`] gives them.
    #[inline]
    pub fn range_on(
        &mut self,
        path: u64,
        calls: &[u8],
        [id, parent]: [u64; 2],
        thread: u32,
        time: Time,
    ) -> Result<()> {
        self.store.part.ranges.push(RangeRow {
            id,
            parent,
            path,
            calls: self.calls.text(calls),
            thread,
            start: time.start,
            duration: duration(time),
        })
    }

    pub fn work(
        &mut self,
        tables: &Tables,
        work: &Work,
        replayed_in: u64,
        rename: Option<(u64, &str)>,
    ) -> Result<()> {
        let activity = tables.activity(work);
        let (start, duration) = (work.time.start, duration(work.time));
        match activity.kind {
            WorkKind::Kernel => {
                let config = self.config(tables, work, rename)?;
                self.store.part.kernels.push(KernelRow {
                    dispatch: work.number,
                    config,
                    launch: work.id,
                    replayed_in,
                    thread: work.thread,
                    start,
                    duration,
                })
            }
            WorkKind::Copy | WorkKind::Fill => self.store.part.copies.push(CopyRow {
                name: tables.texts[activity.name].to_string(),
                bytes: activity.bytes,
                pageable: activity.pageable,
                source_agent: activity.source,
                agent: activity.agent,
                queue: activity.queue,
                stream: activity.stream,
                launch: work.id,
                replayed_in,
                thread: work.thread,
                start,
                duration,
            }),
            WorkKind::Allocation | WorkKind::Scratch => {
                self.store.part.allocations.push(AllocationRow {
                    name: tables.texts[activity.name].to_string(),
                    scratch: activity.kind == WorkKind::Scratch,
                    address: work.number,
                    bytes: activity.bytes,
                    agent: activity.agent,
                    queue: activity.queue,
                    stream: activity.stream,
                    launch: work.id,
                    replayed_in,
                    thread: work.thread,
                    start,
                    duration,
                })
            }
        }
    }

    fn config(
        &mut self,
        tables: &Tables,
        kernel: &Work,
        rename: Option<(u64, &str)>,
    ) -> Result<u64> {
        let new = match self.configs.entry((kernel.activity, rename.map(|it| it.0))) {
            Entry::Occupied(known) => return Ok(*known.get()),
            Entry::Vacant(new) => new,
        };
        let it = tables.activity(kernel);
        let names = [it.name, it.symbol].map(|text| &*tables.texts[text]);
        let row = ConfigRow {
            renamed: rename.map(|it| it.1.to_owned()),
            ..ConfigRow::new(names, it.agent, [it.queue, it.stream], &it.shape)
        };
        Ok(*new.insert(self.store.add_config(row)?))
    }

    pub fn counter(&mut self, tables: &Tables, counter: &Counter, dispatch: u64) -> Result<()> {
        let unit = tables.units.get(&counter.name);
        self.store.part.counters.push(CounterRow {
            dispatch,
            name: tables.texts[counter.name].to_string(),
            unit: unit.map(|&unit| tables.texts[unit].to_string()),
            value: counter.value,
        })
    }

    pub fn memory(&mut self, tables: &Tables, event: &MemoryEvent, range_id: u64) -> Result<()> {
        self.store.part.memory.push(MemoryRow {
            number: event.number,
            fact: event.fact.name().to_owned(),
            device: event.device,
            address: event.address,
            bytes: event.bytes,
            allocated: event.totals.map(|totals| totals[0]),
            reserved: event.totals.map(|totals| totals[1]),
            label: event.label.map(|label| tables.texts[label].to_string()),
            range_id,
            thread: event.thread,
            time: event.time,
        })
    }
}
