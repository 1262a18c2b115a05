//! The records of rocprofv3's JSON, and the tables of the numbers in them.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::handle;
use crate::formats::identity::{Symbols, counters_by_work};
use crate::formats::rocpd::agent::handle as agent_handle;
use crate::trace::rename::Renames;
use crate::trace::{
    Details, Domain, Extdata, Interner, Process, Region, Tables, Text, Texts, Time, Work, WorkKind,
};

/// The numbers of ROCm 7.1, for readers that do not look them up. Further kinds and operations follow.
const KINDS: [(usize, &str, &str); 5] = [
    (
        10,
        "MEMORY_COPY",
        "_NONE _HOST_TO_HOST _HOST_TO_DEVICE _DEVICE_TO_HOST _DEVICE_TO_DEVICE",
    ),
    (11, "KERNEL_DISPATCH", "_NONE _ENQUEUE _COMPLETE"),
    (
        16,
        "MEMORY_ALLOCATION",
        "_NONE _ALLOCATE _VMEM_ALLOCATE _FREE _VMEM_FREE",
    ),
    (21, "HIP_RUNTIME_API_EXT", ""),
    (
        32,
        "MARKER_CORE_RANGE_API",
        "roctxMarkA roctxThreadRangeA roctxProcessRangeA roctxGetThreadId",
    ),
];

#[derive(Default)]
struct Kinds(BTreeMap<usize, (String, Texts)>);

impl Kinds {
    fn new() -> Self {
        let mut kinds = Self::default();
        for (number, kind, operations) in KINDS {
            kinds.0.insert(number, (kind.to_owned(), Texts::default()));
            for operation in operations.split_whitespace() {
                kinds.numbers((
                    kind,
                    &format!(
                        "{}{operation}",
                        if operation.starts_with('_') { kind } else { "" }
                    ),
                ));
            }
        }
        kinds
    }

    fn numbers(&mut self, (kind, operation): (&str, &str)) -> (usize, usize) {
        let known = self
            .0
            .iter()
            .find(|(_, (name, _))| name == kind)
            .map(|(&number, _)| number);
        let number = known
            .or_else(|| Some(self.0.last_key_value()?.0 + 1))
            .unwrap_or(0);
        let (_, operations) = self
            .0
            .entry(number)
            .or_insert_with(|| (kind.to_owned(), Texts::default()));
        (number, operations.text(operation).index())
    }
}

pub struct Records<'a> {
    process: &'a Process,
    tables: &'a Tables,
    pub symbols: Symbols,
    kinds: Kinds,
    renames: Renames,
    counters: Interner<Text>,
    /// 1 if the process has a queue 0, as handles are above 0.
    queue_offset: u64,
}

impl<'a> Records<'a> {
    pub fn new(process: &'a Process, tables: &'a Tables, kernel_rename: bool) -> Self {
        let on_queue_0 = |work: &Work| {
            tables.activity(work).kind == WorkKind::Kernel && tables.activity(work).queue == 0
        };
        let mut records = Self {
            process,
            tables,
            symbols: Symbols::of(process, tables),
            kinds: Kinds::new(),
            renames: Renames::new(process, tables, kernel_rename),
            counters: Interner::default(),
            queue_offset: process.work.iter().any(on_queue_0).into(),
        };
        let regions = process
            .regions
            .iter()
            .map(|region| region_names(region, tables));
        for names in regions.chain(process.work.iter().map(|work| work_names(work, tables))) {
            records.kinds.numbers(names);
        }
        for counter in &process.counters {
            records.counters.add(counter.name);
        }
        records
    }

    pub fn kinds(&self) -> Value {
        let entry = |number| match self.kinds.0.get(&number) {
            Some((kind, operations)) => {
                json!({"kind": kind, "operations": operations.iter().map(|(_, name)| name).collect::<Vec<_>>()})
            }
            None => json!({"kind": "NONE", "operations": []}),
        };
        (0..=self.kinds.0.keys().copied().max().unwrap_or(0))
            .map(entry)
            .collect()
    }

    pub fn renames(&self) -> Value {
        json!({"external": self.renames.all().map(|(id, text)| json!({"key": id, "value": text})).collect::<Vec<_>>()})
    }

    pub fn counter_names(&self) -> Value {
        let entry = |(id, &name): (crate::trace::Id<Text>, _)| json!({"id": handle(id.index() as u64 + 1), "name": self.tables.texts[name]});
        self.counters.iter().map(entry).collect()
    }

    /// Each dispatch that has counters.
    pub fn counted(&mut self) -> impl Iterator<Item = Value> {
        let counters_of = counters_by_work(self.process);
        (0..self.process.work.len()).filter_map(move |index| {
            let value = |(name, value)| json!({"counter_id": handle(self.counters.add(name).index() as u64 + 1), "value": value});
            let values: Vec<_> = counters_of(index).into_iter().map(value).collect();
            let thread = self.process.work[index].thread;
            (!values.is_empty()).then(|| json!({"dispatch_data": self.work(index), "thread_id": thread, "records": values}))
        })
    }

    pub fn of(&mut self, domain: Domain) -> impl Iterator<Item = Value> {
        let (process, tables) = (self.process, self.tables);
        let regions = (0..process.regions.len())
            .filter(move |&index| tables.label(&process.regions[index]).kind.domain() == domain);
        let work = (0..process.work.len())
            .filter(move |&index| tables.activity(&process.work[index]).kind.domain() == domain);
        regions
            .map(Ok)
            .chain(work.map(Err))
            .map(|index| match index {
                Ok(region) => self.region(region),
                Err(work) => self.work(work),
            })
    }

    fn common(&mut self, names: (&str, &str), thread: u32, time: Time, ids: Value) -> Value {
        let (kind, operation) = self.kinds.numbers(names);
        json!({
            // In rocprofv3, that of a C structure.
            "size": 0,
            "kind": kind,
            "operation": operation,
            "thread_id": thread,
            "correlation_id": ids,
            "start_timestamp": time.start,
            "end_timestamp": time.end,
        })
    }

    fn region(&mut self, index: usize) -> Value {
        let region = &self.process.regions[index];
        let ids = json!({"internal": region.id, "external": 0, "ancestor": self.process.parent_id(index)});
        let mut record = self.common(
            region_names(region, self.tables),
            region.thread,
            region.time,
            ids,
        );
        let details = &self.tables.label(region).details;
        if *details != Details::default() {
            record["optrace"] = json!(Extdata::new(details, &self.tables.texts));
        }
        record
    }

    fn work(&mut self, index: usize) -> Value {
        let work = &self.process.work[index];
        let activity = self.tables.activity(work);
        let ids = json!({"internal": work.id, "external": self.renames.of(index).map_or(0, |(id, _)| id)});
        let mut record = self.common(work_names(work, self.tables), work.thread, work.time, ids);
        record["stream_id"] = handle(activity.stream);
        let (agent, size) = (
            agent_handle(activity.agent),
            |[x, y, z]: [u64; 3]| json!({"x": x, "y": y, "z": z}),
        );
        match activity.kind {
            WorkKind::Kernel => {
                record["dispatch_info"] = json!({
                    "agent_id": agent,
                    "queue_id": handle(activity.queue.saturating_add(self.queue_offset)),
                    "kernel_id": self.symbols.id(activity),
                    "dispatch_id": work.number,
                    "private_segment_size": activity.shape.scratch,
                    "group_segment_size": activity.shape.lds,
                    "workgroup_size": size(activity.shape.workgroup),
                    "grid_size": size(activity.shape.grid),
                });
            }
            WorkKind::Copy | WorkKind::Fill => {
                (record["dst_agent_id"], record["src_agent_id"]) =
                    (agent, agent_handle(activity.source));
                record["bytes"] = activity.bytes.into();
            }
            WorkKind::Allocation | WorkKind::Scratch => {
                (record["agent_id"], record["address"]) = (agent, work.number.into());
                record["allocation_size"] = activity.bytes.into();
            }
        }
        record
    }
}

/// The kind and the operation.
fn region_names<'a>(region: &Region, tables: &'a Tables) -> (&'a str, &'a str) {
    let label = tables.label(region);
    (
        &tables.texts[label.category],
        label
            .kind
            .function()
            .unwrap_or(tables.messages.text(label.pattern)),
    )
}

fn work_names<'a>(work: &Work, tables: &'a Tables) -> (&'a str, &'a str) {
    let activity = tables.activity(work);
    let is_kernel = activity.kind == WorkKind::Kernel;
    (
        activity.kind.domain().name(),
        if is_kernel {
            "KERNEL_DISPATCH_COMPLETE"
        } else {
            &tables.texts[activity.name]
        },
    )
}
