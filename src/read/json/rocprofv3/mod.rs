//! rocprofv3's JSON. Records name their texts by number, and the tables may come before or after them.

mod layout;
mod resolve;

use std::path::Path;

use anyhow::{Context, Result};
use foldhash::HashMap;
use serde::de::MapAccess;

use super::stream::{Fields, Object, each, skip};
use crate::trace::{
    Details, Draft, Extdata, Id, Interner, Numbers, Pattern, Shape, Tables, Time, WorkKind,
};
use layout::{Correlation, Counted, Dispatch, Entry, Handle, Record, Renames};

/// A record's `kind` and `operation`: indices into `strings.buffer_records`.
type Operation = (u32, u32);

struct RawRegion {
    operation: Operation,
    time: Time,
    id: u64,
    parent: Option<u64>,
    thread: u32,
    details: Id<Details>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct RawActivity {
    kind: WorkKind,
    operation: Operation,
    kernel: usize,
    rename: u64,
    agents: [Handle; 2],
    queue: u64,
    stream: u64,
    bytes: u64,
    shape: Shape,
}

struct RawWork {
    activity: Id<RawActivity>,
    time: Time,
    id: u64,
    number: u64,
    thread: u32,
}

/// One process, before its numbers are looked up.
#[derive(Default)]
struct Raw {
    metadata: layout::Metadata,
    agents: Vec<layout::Agent>,
    counter_names: Vec<layout::CounterName>,
    kinds: Vec<layout::Kind>,
    symbols: Vec<layout::Symbol>,
    renames: Renames,
    messages: HashMap<u64, (Pattern, Numbers)>,
    details: Interner<Details>,
    activities: Interner<RawActivity>,
    regions: Vec<RawRegion>,
    work: Vec<RawWork>,
    /// Each dispatch that has counters, with their sums.
    counted: Vec<(RawWork, Vec<(Handle, f64)>)>,
}

pub struct Processes<'a> {
    path: &'a Path,
    tables: &'a mut Tables,
    drafts: &'a mut Vec<Draft>,
    raw: Raw,
}

impl<'a> Processes<'a> {
    pub fn new(path: &'a Path, tables: &'a mut Tables, drafts: &'a mut Vec<Draft>) -> Self {
        Self {
            path,
            tables,
            drafts,
            raw: Raw::default(),
        }
    }
}

impl Object for Processes<'_> {
    fn field<'de, A: MapAccess<'de>>(&mut self, key: &str, map: &mut A) -> Result<(), A::Error> {
        match key {
            "metadata" => self.raw.metadata = map.next_value()?,
            "agents" => self.raw.agents = map.next_value()?,
            "counters" => self.raw.counter_names = map.next_value()?,
            "kernel_symbols" => self.raw.symbols = map.next_value()?,
            "strings" | "buffer_records" | "callback_records" => {
                let (raw, tables) = (&mut self.raw, &mut *self.tables);
                map.next_value_seed(Fields(&mut Section {
                    name: key,
                    raw,
                    tables,
                }))?;
            }
            _ => skip(map)?,
        }
        Ok(())
    }

    fn end(&mut self) -> Result<()> {
        let draft = resolve::resolve(std::mem::take(&mut self.raw), self.path, self.tables);
        self.drafts
            .push(draft.context("in the process that ends here")?);
        Ok(())
    }
}

struct Section<'a> {
    name: &'a str,
    raw: &'a mut Raw,
    tables: &'a mut Tables,
}

impl Object for Section<'_> {
    fn field<'de, A: MapAccess<'de>>(&mut self, key: &str, map: &mut A) -> Result<(), A::Error> {
        let Self { raw, tables, .. } = self;
        let kind = match (self.name, key) {
            ("strings", "buffer_records") => {
                return map.next_value().map(|kinds| raw.kinds = kinds);
            }
            ("strings", "correlation_id") => {
                return map.next_value().map(|renames| raw.renames = renames);
            }
            ("strings", "marker_api") => {
                return map.next_value_seed(each(|entry: Entry| {
                    raw.messages
                        .insert(entry.key, tables.messages.add(&entry.value));
                    Ok(())
                }));
            }
            ("callback_records", "counter_collection") => {
                return map.next_value_seed(each(|counted| {
                    raw.add_counted(counted);
                    Ok(())
                }));
            }
            ("buffer_records", "kernel_dispatch") => WorkKind::Kernel,
            ("buffer_records", "memory_copy") => WorkKind::Copy,
            ("buffer_records", "memory_allocation") => WorkKind::Allocation,
            ("buffer_records", "scratch_memory") => WorkKind::Scratch,
            ("buffer_records", _) if key.ends_with("_api") => {
                return map.next_value_seed(each(|record| raw.add_region(record, tables)));
            }
            _ => return skip(map),
        };
        map.next_value_seed(each(|record| raw.add_work(kind, record)))
    }
}

impl Raw {
    fn add_region(&mut self, record: Record, tables: &mut Tables) -> Result<()> {
        let details = match &record.optrace {
            Some(extdata) => {
                serde_json::from_str::<Extdata>(extdata.get())?.details(&mut tables.texts)
            }
            None => Details::default(),
        };
        self.regions.push(RawRegion {
            operation: (record.kind, record.operation),
            time: Time {
                start: record.start_timestamp,
                end: record.end_timestamp,
            },
            id: record.correlation_id.internal,
            parent: record.correlation_id.ancestor,
            thread: record.thread_id,
            details: self.details.add(details),
        });
        Ok(())
    }

    fn add_work(&mut self, kind: WorkKind, record: Record) -> Result<()> {
        let time = Time {
            start: record.start_timestamp,
            end: record.end_timestamp,
        };
        let work = if kind == WorkKind::Kernel {
            let dispatch = record
                .dispatch_info
                .context("a dispatch has no `dispatch_info`")?;
            self.kernel(
                &dispatch,
                &record.correlation_id,
                record.stream_id,
                record.thread_id,
                time,
            )
        } else {
            let address = record.address.get("handle").unwrap_or(&record.address);
            let hex = || u64::from_str_radix(address.as_str()?.trim_start_matches("0x"), 16).ok();
            RawWork {
                activity: self.activities.add(RawActivity {
                    kind,
                    operation: (record.kind, record.operation),
                    kernel: 0,
                    rename: 0,
                    agents: [record.agent_id, record.src_agent_id],
                    queue: record.queue_id.handle,
                    stream: record.stream_id.handle,
                    bytes: record.bytes,
                    shape: Shape::default(),
                }),
                time,
                id: record.correlation_id.internal,
                number: address.as_u64().or_else(hex).unwrap_or(0),
                thread: record.thread_id,
            }
        };
        self.work.push(work);
        Ok(())
    }

    fn add_counted(&mut self, counted: Counted) {
        let data = counted.dispatch_data;
        let time = Time {
            start: data.start_timestamp,
            end: data.end_timestamp,
        };
        let work = self.kernel(
            &data.dispatch_info,
            &data.correlation_id,
            Handle::default(),
            counted.thread_id,
            time,
        );
        let mut sums: Vec<(Handle, f64)> = Vec::new();
        for instance in counted.records {
            match sums
                .iter_mut()
                .rfind(|(counter, _)| *counter == instance.counter_id)
            {
                Some((_, sum)) => *sum += instance.value,
                None => sums.push((instance.counter_id, instance.value)),
            }
        }
        self.counted.push((work, sums));
    }

    fn kernel(
        &mut self,
        dispatch: &Dispatch,
        ids: &Correlation,
        stream: Handle,
        thread: u32,
        time: Time,
    ) -> RawWork {
        let [grid, workgroup] =
            [&dispatch.grid_size, &dispatch.workgroup_size].map(|size| [size.x, size.y, size.z]);
        let activity = self.activities.add(RawActivity {
            kind: WorkKind::Kernel,
            operation: (0, 0),
            kernel: dispatch.kernel_id,
            rename: ids.external,
            agents: [dispatch.agent_id, Handle::default()],
            queue: dispatch.queue_id.handle,
            stream: stream.handle,
            bytes: 0,
            shape: Shape {
                grid,
                workgroup,
                lds: dispatch.group_segment_size,
                scratch: dispatch.private_segment_size,
                ..Shape::default()
            },
        });
        RawWork {
            activity,
            time,
            id: ids.internal,
            number: dispatch.dispatch_id,
            thread,
        }
    }
}
