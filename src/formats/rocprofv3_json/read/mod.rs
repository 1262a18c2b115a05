//! rocprofv3's JSON. Records name their texts by number, and the tables may come before or after them.

mod layout;
mod resolve;

use std::path::Path;

use anyhow::{Context, Result, ensure};
use foldhash::HashMap;

use crate::formats::json::Stream;
use crate::trace::{
    Details, Draft, Extdata, Id, Interner, Message, Tables, Time, Work, WorkExtdata, WorkKind,
};
use layout::{Counted, Dispatch, Handle, NumberedText, Record};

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
    /// Without its id.
    dispatch: Dispatch,
    rename: u64,
    agents: [Handle; 2],
    queue: u64,
    stream: u64,
    bytes: u64,
    pageable: bool,
}

/// One process, before its numbers are looked up.
#[derive(Default)]
struct Raw {
    metadata: layout::Metadata,
    agents: Vec<layout::Agent>,
    counter_names: Vec<layout::CounterName>,
    kinds: Vec<layout::Kind>,
    symbols: Vec<layout::Symbol>,
    renames: Vec<NumberedText>,
    /// With the ids of their regions.
    messages: Vec<(u64, Message)>,
    details: Interner<Details>,
    activities: Interner<RawActivity>,
    regions: Vec<RawRegion>,
    /// Of those regions that name one.
    parents: Vec<u64>,
    /// Its activities are still places in `activities`.
    work: Vec<Work>,
    /// The id of the range that replayed a piece of work, by its place.
    replays: HashMap<usize, u64>,
    /// Each dispatch that has counters, with their values.
    counted: Vec<(Work, Sums)>,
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
            "agents" => raw.agents = stream.all()?,
            "counters" => raw.counter_names = stream.all()?,
            "kernel_symbols" => raw.symbols = stream.all()?,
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
            ["strings", "buffer_records"] => return stream.all().map(|kinds| self.kinds = kinds),
            ["strings", "correlation_id"] => {
                return stream.fields(|key, stream| match key {
                    "external" => stream.all().map(|renames| self.renames = renames),
                    _ => stream.skip(),
                });
            }
            ["strings", "marker_api"] => {
                return stream.each(|entry: NumberedText| {
                    self.messages
                        .push((entry.key, tables.messages.add(&entry.value)));
                    Ok(())
                });
            }
            ["callback_records", "counter_collection"] => {
                return stream.each(|counted| self.add_counted(counted));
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
        stream.each(|record| self.piece(kind, record).map(|work| self.work.push(work)))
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
            time: record.time(),
            id: record.correlation_id.internal,
            thread: record.thread_id,
            details: self.details.add(details),
        });
        Ok(())
    }

    fn piece(&mut self, kind: WorkKind, record: Record) -> Result<Work> {
        let is_kernel = kind == WorkKind::Kernel;
        let stored = record.dispatch_info.filter(|_| is_kernel);
        ensure!(
            stored.is_some() == is_kernel,
            "a dispatch has no `dispatch_info`"
        );
        let extdata = record
            .optrace
            .as_ref()
            .map(|it| serde_json::from_str(it.get()));
        let extdata: WorkExtdata = extdata.transpose()?.unwrap_or_default();
        (self.replays).extend(extdata.replayed_in.map(|range| (self.work.len(), range)));
        let mut dispatch = stored.unwrap_or_default();
        let address = record.address.get("handle").unwrap_or(&record.address);
        let hex = || u64::from_str_radix(address.as_str()?.trim_start_matches("0x"), 16).ok();
        let number =
            (address.as_u64().or_else(hex)).unwrap_or(std::mem::take(&mut dispatch.dispatch_id));
        let activity = self.activities.add(RawActivity {
            kind,
            operation: (record.kind, record.operation),
            dispatch,
            rename: stored.map_or(0, |_| record.correlation_id.external),
            agents: [
                stored.map_or(record.agent_id, |it| it.agent_id),
                record.src_agent_id,
            ],
            queue: stored.map_or(record.queue_id, |it| it.queue_id).handle,
            stream: record.stream_id.handle,
            bytes: record.bytes,
            pageable: extdata.pageable,
        });
        Ok(Work {
            id: record.correlation_id.internal,
            number,
            thread: record.thread_id,
            ..Work::new(Id::new(activity.index()), record.time())
        })
    }

    fn add_counted(&mut self, counted: Counted) -> Result<()> {
        let data = counted.dispatch_data;
        let record = Record {
            dispatch_info: Some(data.dispatch_info),
            correlation_id: data.correlation_id,
            start_timestamp: data.start_timestamp,
            end_timestamp: data.end_timestamp,
            thread_id: counted.thread_id,
            ..Record::default()
        };
        let work = self.piece(WorkKind::Kernel, record)?;
        let mut sums: Sums = Vec::new();
        for instance in counted.records {
            match sums.iter_mut().rfind(|it| it.0 == instance.counter_id) {
                Some((_, sum, count)) => (*sum, *count) = (*sum + instance.value, *count + 1),
                None => sums.push((instance.counter_id, instance.value, 1)),
            }
        }
        self.counted.push((work, sums));
        Ok(())
    }
}
