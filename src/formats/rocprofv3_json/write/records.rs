//! The records of rocprofv3's JSON, and the tables of the numbers in them.

use serde_json::{Value, json};

use super::layout::{Correlation, Dispatch, Record, handle};
use crate::formats::identity::{Symbols, counters_by_work};
use crate::formats::rocpd::agent::handle as agent_handle;
use crate::trace::rename::Renames;
use crate::trace::{
    Details, Domain, Extdata, Id, Process, Region, Tables, Texts, Time, Work, WorkExtdata, WorkKind,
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

/// Each kind's name and operations, by its number.
struct Kinds<'a>(Vec<(&'a str, Texts)>);

impl<'a> Kinds<'a> {
    fn new(names: impl Iterator<Item = (&'a str, &'a str)>) -> Self {
        let mut all = Vec::new();
        for (number, kind, operations) in KINDS {
            all.resize_with(number + 1, || ("NONE", Texts::default()));
            all[number].0 = kind;
            for operation in operations.split_whitespace() {
                let prefix = if operation.starts_with('_') { kind } else { "" };
                all[number].1.text(&format!("{prefix}{operation}"));
            }
        }
        for (kind, operation) in names {
            let number = all.iter().position(|it| it.0 == kind).unwrap_or(all.len());
            all.resize_with(all.len().max(number + 1), || (kind, Texts::default()));
            all[number].1.text(operation);
        }
        Self(all)
    }

    fn numbers(&self, (kind, operation): (&str, &str)) -> Option<(usize, usize)> {
        let number = self.0.iter().position(|it| it.0 == kind)?;
        Some((number, self.0[number].1.find(operation)?.index()))
    }
}

pub struct Records<'a> {
    process: &'a Process,
    tables: &'a Tables,
    pub symbols: Symbols,
    kinds: Kinds<'a>,
    renames: Renames,
    counters: Texts,
    /// 1 if the process has a queue 0, as handles are above 0.
    queue_offset: u64,
}

impl<'a> Records<'a> {
    pub fn new(process: &'a Process, tables: &'a Tables, kernel_rename: bool) -> Self {
        let regions = process.regions.iter().map(|it| region_names(it, tables));
        let work = process.work.iter().map(|work| work_names(work, tables));
        let mut counters = Texts::default();
        for counter in &process.counters {
            counters.text(&tables.texts[counter.name]);
        }
        let mut kernels = process.kernels(tables).map(|it| tables.activity(it.1));
        Self {
            process,
            tables,
            symbols: Symbols::of(process, tables),
            kinds: Kinds::new(regions.chain(work)),
            renames: Renames::new(process, tables, kernel_rename),
            counters,
            queue_offset: kernels.any(|kernel| kernel.queue == 0).into(),
        }
    }

    pub fn kinds(&self) -> Value {
        let names = |all: &Texts| Value::from_iter(all.iter().map(|(_, name)| &**name));
        let entry = |(kind, all): &(_, _)| json!({"kind": kind, "operations": names(all)});
        self.kinds.0.iter().map(entry).collect()
    }

    pub fn renames(&self) -> Value {
        json!({"external": self.renames.all().map(|(id, text)| json!({"key": id, "value": text})).collect::<Vec<_>>()})
    }

    pub fn counter_names(&self) -> Value {
        let entry =
            |(id, name): (Id<_>, _)| json!({"id": handle(id.index() as u64 + 1), "name": name});
        self.counters.iter().map(entry).collect()
    }

    /// Each dispatch that has counters.
    pub fn counted(&self) -> impl Iterator<Item = Value> {
        let counters_of = counters_by_work(self.process, self.tables);
        let id = |name: &str| {
            handle(
                self.counters
                    .find(name)
                    .map_or(0, |id| id.index() as u64 + 1),
            )
        };
        (self.process.work.iter().enumerate()).filter_map(move |(index, work)| {
            let value = |(name, value)| json!({"counter_id": id(name), "value": value});
            let values: Vec<_> = counters_of(index).into_iter().map(value).collect();
            (!values.is_empty()).then(|| json!({"dispatch_data": self.work(index), "thread_id": work.thread, "records": values}))
        })
    }

    pub fn of(&self, domain: Domain) -> impl Iterator<Item = Record> {
        let (process, tables) = (self.process, self.tables);
        let regions = (0..process.regions.len())
            .filter(move |&index| tables.label(&process.regions[index]).kind.domain() == domain);
        let work = (0..process.work.len())
            .filter(move |&index| tables.activity(&process.work[index]).kind.domain() == domain);
        (regions.map(|index| self.region(index))).chain(work.map(|index| self.work(index)))
    }

    fn common(&self, names: (&str, &str), thread_id: u32, time: Time) -> Record {
        let (kind, operation) = self.kinds.numbers(names).expect("`new` saw all names");
        Record {
            kind,
            operation,
            thread_id,
            start_timestamp: time.start,
            end_timestamp: time.end,
            ..Record::default()
        }
    }

    fn region(&self, index: usize) -> Record {
        let region = &self.process.regions[index];
        let details = &self.tables.label(region).details;
        Record {
            correlation_id: Correlation {
                ancestor: Some(self.process.parent_id(index)),
                external: 0,
                internal: region.id,
            },
            optrace: (*details != Details::default())
                .then(|| json!(Extdata::new(details, &self.tables.texts))),
            ..self.common(
                region_names(region, self.tables),
                region.thread,
                region.time,
            )
        }
    }

    fn work(&self, index: usize) -> Record {
        let work = &self.process.work[index];
        let activity = self.tables.activity(work);
        let extdata = self.process.work_extdata(work, self.tables);
        let mut record = Record {
            correlation_id: Correlation {
                ancestor: None,
                external: self.renames.of(index).map_or(0, |(id, _)| id),
                internal: work.id,
            },
            stream_id: Some(handle(activity.stream)),
            optrace: (extdata != WorkExtdata::default()).then(|| json!(extdata)),
            ..self.common(work_names(work, self.tables), work.thread, work.time)
        };
        let [agent, source] = [activity.agent, activity.source].map(|it| handle(agent_handle(it)));
        match activity.kind {
            WorkKind::Kernel => {
                record.dispatch_info = Some(Dispatch {
                    agent_id: agent,
                    dispatch_id: work.number,
                    grid_size: activity.shape.grid.into(),
                    group_segment_size: activity.shape.lds,
                    kernel_id: self.symbols.id(activity),
                    private_segment_size: activity.shape.scratch,
                    queue_id: handle(activity.queue.saturating_add(self.queue_offset)),
                    workgroup_size: activity.shape.workgroup.into(),
                });
            }
            WorkKind::Copy | WorkKind::Fill => {
                (record.dst_agent_id, record.src_agent_id) = (Some(agent), Some(source));
                record.bytes = Some(activity.bytes);
            }
            WorkKind::Allocation | WorkKind::Scratch => {
                (record.agent_id, record.address) = (Some(agent), Some(work.number));
                record.allocation_size = Some(activity.bytes);
            }
        }
        record
    }
}

/// The kind and the operation.
fn region_names<'a>(region: &Region, tables: &'a Tables) -> (&'a str, &'a str) {
    let label = tables.label(region);
    let call = tables.messages.text(label.pattern);
    (
        &tables.texts[label.category],
        label.kind.function().unwrap_or(call),
    )
}

fn work_names<'a>(work: &Work, tables: &'a Tables) -> (&'a str, &'a str) {
    let activity = tables.activity(work);
    match activity.kind {
        WorkKind::Kernel => (Domain::Kernel.name(), "KERNEL_DISPATCH_COMPLETE"),
        kind => (kind.domain().name(), &tables.texts[activity.name]),
    }
}
