//! rocprofv3's JSON. Records name their texts by number, and the tables may come before or after them.

mod layout;
mod resolve;

use std::path::Path;

use anyhow::{Context, Result};

use crate::formats::json::stream::Stream;
use crate::trace::{Details, Draft, Extdata, Id, Interner, Message, Shape, Tables, Time, WorkKind};
use layout::{Correlation, Counted, Dispatch, Handle, NumberedText, Record, Renames};

/// A record's `kind` and `operation`: indices into `strings.buffer_records`.
type Operation = (u32, u32);

/// As large as a region, so that its list is reused for them.
struct RawRegion {
    operation: Operation,
    time: Time,
    id: u64,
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
    /// With the ids of their regions.
    messages: Vec<(u64, Message)>,
    details: Interner<Details>,
    activities: Interner<RawActivity>,
    regions: Vec<RawRegion>,
    /// Of those regions that name one.
    parents: Vec<u64>,
    work: Vec<RawWork>,
    /// Each dispatch that has counters, with their values.
    counted: Vec<(RawWork, Sums)>,
    /// The lists that we cannot read, and their lengths.
    unread: Vec<(String, u64)>,
}

/// Each counter, with the sum and the number of its instances.
type Sums = Vec<(Handle, f64, u32)>;

pub fn read_process(stream: &mut Stream, path: &Path, tables: &mut Tables) -> Result<Draft> {
    let mut raw = Raw::default();
    stream.fields(|key, stream| {
        match key {
            "metadata" => raw.metadata = stream.value()?,
            "agents" => raw.agents = stream.value()?,
            "counters" => raw.counter_names = stream.value()?,
            "kernel_symbols" => raw.symbols = stream.value()?,
            "strings" | "buffer_records" | "callback_records" => {
                stream.fields(|inner, stream| raw.section([key, inner], stream, tables))?;
            }
            _ => stream.skip()?,
        }
        Ok(())
    })?;
    resolve::resolve(raw, path, tables).context("in the process that ends here")
}

impl Raw {
    fn section(&mut self, keys: [&str; 2], stream: &mut Stream, tables: &mut Tables) -> Result<()> {
        let kind = match keys {
            ["strings", "buffer_records"] => return stream.value().map(|kinds| self.kinds = kinds),
            ["strings", "correlation_id"] => {
                return stream.value().map(|renames| self.renames = renames);
            }
            ["strings", "marker_api"] => {
                return stream.each(|entry: NumberedText| {
                    self.messages
                        .push((entry.key, tables.messages.add(&entry.value)));
                    Ok(())
                });
            }
            ["callback_records", "counter_collection"] => {
                return stream.each(|counted| {
                    self.add_counted(counted);
                    Ok(())
                });
            }
            ["buffer_records", "kernel_dispatch"] => WorkKind::Kernel,
            ["buffer_records", "memory_copy"] => WorkKind::Copy,
            ["buffer_records", "memory_allocation"] => WorkKind::Allocation,
            ["buffer_records", "scratch_memory"] => WorkKind::Scratch,
            ["buffer_records", key] if key.ends_with("_api") => {
                return stream.each(|record| self.add_region(record, tables));
            }
            ["strings", _] => return stream.skip(),
            [_, key] => {
                let records = stream.count()?;
                self.unread
                    .extend((records > 0).then(|| (key.to_owned(), records)));
                return Ok(());
            }
        };
        stream.each(|record| self.add_work(kind, record))
    }

    fn add_region(&mut self, record: Record, tables: &mut Tables) -> Result<()> {
        let details = match &record.optrace {
            Some(extdata) => {
                serde_json::from_str::<Extdata>(extdata.get())?.details(&mut tables.texts)
            }
            None => Details::default(),
        };
        self.parents.extend(record.correlation_id.ancestor);
        self.regions.push(RawRegion {
            operation: (record.kind, record.operation),
            time: Time {
                start: record.start_timestamp,
                end: record.end_timestamp,
            },
            id: record.correlation_id.internal,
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
        let mut sums: Sums = Vec::new();
        for instance in counted.records {
            match sums
                .iter_mut()
                .rfind(|(counter, ..)| *counter == instance.counter_id)
            {
                Some((_, sum, count)) => (*sum, *count) = (*sum + instance.value, *count + 1),
                None => sums.push((instance.counter_id, instance.value, 1)),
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
