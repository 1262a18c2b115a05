//! Reads the JSON of rocprofv3.

use std::collections::HashMap;

use anyhow::{Context, Result};
use serde::Deserialize;

use super::{Activity, Agent, Listing, Marker, Range};
use crate::model::Work;

pub const ROOT: &str = "\"rocprofiler-sdk-tool\"";

#[derive(Deserialize)]
struct File {
    #[serde(rename = "rocprofiler-sdk-tool")]
    processes: Vec<Traced>,
}

#[derive(Deserialize)]
struct Traced {
    strings: Strings,
    #[serde(default)]
    kernel_symbols: Vec<Symbol>,
    buffer_records: Records,
}

#[derive(Deserialize, Default)]
#[serde(default)]
struct Strings {
    /// By a record's kind.
    buffer_records: Vec<Kind>,
    marker_api: Vec<Message>,
}

#[derive(Deserialize)]
struct Kind {
    operations: Vec<String>,
}

#[derive(Deserialize)]
struct Message {
    key: u64,
    value: String,
}

#[derive(Deserialize)]
struct Symbol {
    formatted_kernel_name: String,
}

#[derive(Deserialize, Default)]
#[serde(default)]
struct Records {
    kernel_dispatch: Vec<Record>,
    memory_copy: Vec<Record>,
    hip_api: Vec<Record>,
    marker_api: Vec<Record>,
}

#[derive(Deserialize)]
struct Record {
    kind: usize,
    operation: usize,
    thread_id: u64,
    correlation_id: Ids,
    start_timestamp: u64,
    end_timestamp: u64,
    stream_id: Option<Handle>,
    dispatch_info: Option<Dispatch>,
}

#[derive(Deserialize)]
struct Ids {
    internal: u64,
}

#[derive(Deserialize)]
struct Handle {
    handle: u64,
}

#[derive(Deserialize)]
struct Dispatch {
    agent_id: Handle,
    queue_id: Handle,
    kernel_id: usize,
}

pub fn listings(bytes: &[u8]) -> Result<Vec<Listing>> {
    let file: File = serde_json::from_slice(bytes).context("it is not valid JSON of rocprofv3")?;
    file.processes.iter().map(listing).collect()
}

fn listing(traced: &Traced) -> Result<Listing> {
    let (strings, records) = (&traced.strings, &traced.buffer_records);
    let messages: HashMap<_, _> = (strings.marker_api.iter())
        .map(|it| (it.key, &*it.value))
        .collect();
    let function = |record: &Record| {
        let kind = strings.buffer_records.get(record.kind);
        let name = kind.and_then(|kind| kind.operations.get(record.operation));
        name.map(String::as_str)
            .context("a record is of a kind that the file does not name")
    };
    let range = |record: &Record, text: &str| {
        let (id, time) = (record.correlation_id.internal, record.time());
        Range::new(id, record.thread_id, time, Marker::parse_any(text))
    };
    let mut listing = Listing::default();
    for record in &records.marker_api {
        let (function, id) = (function(record)?, record.correlation_id.internal);
        if function.contains("Range") && function != "roctxProcessRangeA" {
            let text = messages.get(&id).unwrap_or(&function);
            listing.ranges.push(range(record, text));
        }
    }
    for record in &records.hip_api {
        listing.calls.push(range(record, function(record)?));
    }
    for record in records.kernel_dispatch.iter().chain(&records.memory_copy) {
        let activity = record.activity(&traced.kernel_symbols)?;
        listing
            .activities
            .push((record.correlation_id.internal, activity));
        listing.has_streams |= record.stream_id.is_some();
    }
    Ok(listing)
}

impl Record {
    fn time(&self) -> (u64, u64) {
        (self.start_timestamp, self.end_timestamp)
    }

    fn activity(&self, symbols: &[Symbol]) -> Result<Activity> {
        let mut activity = Activity {
            start: self.start_timestamp,
            end: self.end_timestamp,
            stream: self.stream_id.as_ref().map_or(0, |it| it.handle),
            ..Activity::default()
        };
        if let Some(dispatch) = &self.dispatch_info {
            let symbol = symbols.get(dispatch.kernel_id);
            let symbol = symbol.context("a dispatch is of a kernel that the file does not name")?;
            activity.work = Work::Kernel(symbol.formatted_kernel_name.clone());
            activity.agents = [Agent::Gpu(dispatch.agent_id.handle); 2];
            activity.stream ^= dispatch.queue_id.handle.rotate_left(32);
        }
        Ok(activity)
    }
}
