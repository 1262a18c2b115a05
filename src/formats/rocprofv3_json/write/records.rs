//! The records of rocprofv3's JSON, and the tables of the numbers in them.

use std::borrow::Cow;

use foldhash::{HashMap, HashSet};
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};

use super::layout::{Correlation, Dispatch, Record, handle};
use crate::formats::identity::{Symbols, counters_by_work};
use crate::formats::rocpd::agent::handle as agent_handle;
use crate::trace::rename::Renames;
use crate::trace::{
    Details, Domain, Extdata, Id, Interner, Label, Process, Tables, Texts, Time, Work, WorkExtdata,
    WorkKind,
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

    fn numbers(&self, (kind, operation): (&str, &str)) -> (usize, usize) {
        let number = self.0.iter().position(|it| it.0 == kind);
        let both = number.and_then(|it| Some((it, self.0[it].1.find(operation)?.index())));
        both.expect("`new` saw all names")
    }
}

/// Of the regions with one label: their kind and their operation, and their details.
type Shared = ((usize, usize), Option<Box<RawValue>>);

pub struct Records<'a> {
    process: &'a Process,
    tables: &'a Tables,
    pub symbols: Symbols,
    kinds: Kinds<'a>,
    /// Those that the process has.
    labels: HashMap<Id<Label>, Shared>,
    /// Those that have records.
    domains: HashSet<Domain>,
    renames: Renames,
    counters: Texts,
    /// 1 if the process has a queue 0, as handles are above 0.
    queue_offset: u64,
}

impl<'a> Records<'a> {
    pub fn new(process: &'a Process, tables: &'a Tables, kernel_rename: bool) -> Self {
        let labels = Interner::from_iter(process.regions.iter().map(|it| it.label));
        let labels = || labels.iter().map(|(_, &id)| (id, &tables.labels[id]));
        let regions = labels().map(|(_, label)| region_names(label, tables));
        let work = process.work.iter().map(|work| work_names(work, tables));
        let kinds = Kinds::new(regions.chain(work));
        let shared = |(id, label): (_, &Label)| {
            let details = (label.details != Details::default())
                .then(|| raw(json!(Extdata::new(&label.details, &tables.texts))));
            (id, (kinds.numbers(region_names(label, tables)), details))
        };
        let of_work = (process.work.iter()).map(|it| tables.activity(it).kind.domain());
        let mut counters = Texts::default();
        for counter in &process.counters {
            counters.text(&tables.texts[counter.name]);
        }
        let mut kernels = process.kernels(tables).map(|it| tables.activity(it.1));
        Self {
            process,
            tables,
            symbols: Symbols::of(process, tables),
            labels: labels().map(shared).collect(),
            domains: (labels().map(|it| it.1.kind.domain()).chain(of_work)).collect(),
            kinds,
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

    /// Gives the record of the work with an index, if that has counters.
    pub fn counted(&self) -> impl Fn(usize) -> Option<Value> {
        let counters_of = counters_by_work(self.process, self.tables);
        let id = |name: &str| {
            handle(
                self.counters
                    .find(name)
                    .map_or(0, |id| id.index() as u64 + 1),
            )
        };
        move |index| {
            let value = |(name, value)| json!({"counter_id": id(name), "value": value});
            let values: Vec<_> = counters_of(index).into_iter().map(value).collect();
            let thread = self.process.work[index].thread;
            (!values.is_empty()).then(|| json!({"dispatch_data": self.work(index), "thread_id": thread, "records": values}))
        }
    }

    /// How many indices [`Self::of`] must be asked for.
    pub fn searched(&self, domain: Domain) -> usize {
        let all = self.process.regions.len() + self.process.work.len();
        if self.domains.contains(&domain) {
            all
        } else {
            0
        }
    }

    /// The record with that index, if it is of the domain. The work follows the regions.
    pub fn of(&self, domain: Domain, index: usize) -> Option<Record<'_>> {
        let (process, tables) = (self.process, self.tables);
        match index.checked_sub(process.regions.len()) {
            None => (tables.label(&process.regions[index]).kind.domain() == domain)
                .then(|| self.region(index)),
            Some(index) => (tables.activity(&process.work[index]).kind.domain() == domain)
                .then(|| self.work(index)),
        }
    }

    fn region(&self, index: usize) -> Record<'_> {
        let region = &self.process.regions[index];
        let (numbers, details) = &self.labels[&region.label];
        Record {
            correlation_id: Correlation {
                ancestor: Some(self.process.parent_id(index)),
                external: 0,
                internal: region.id,
            },
            optrace: details.as_deref().map(Cow::Borrowed),
            ..common(*numbers, region.thread, region.time)
        }
    }

    fn work(&self, index: usize) -> Record<'_> {
        let work = &self.process.work[index];
        let activity = self.tables.activity(work);
        let extdata = self.process.work_extdata(work, self.tables);
        let numbers = self.kinds.numbers(work_names(work, self.tables));
        let mut record = Record {
            correlation_id: Correlation {
                ancestor: None,
                external: self.renames.of(index).map_or(0, |(id, _)| id),
                internal: work.id,
            },
            stream_id: Some(handle(activity.stream)),
            optrace: (extdata != WorkExtdata::default()).then(|| Cow::Owned(raw(json!(extdata)))),
            ..common(numbers, work.thread, work.time)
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

fn common((kind, operation): (usize, usize), thread_id: u32, time: Time) -> Record<'static> {
    Record {
        kind,
        operation,
        thread_id,
        start_timestamp: time.start,
        end_timestamp: time.end,
        ..Record::default()
    }
}

fn raw(value: Value) -> Box<RawValue> {
    to_raw_value(&value).expect("a value's keys are texts")
}

/// The kind and the operation.
fn region_names<'a>(label: &Label, tables: &'a Tables) -> (&'a str, &'a str) {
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
