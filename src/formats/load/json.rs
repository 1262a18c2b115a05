//! Reads JSON traces as a stream: rocprofv3's, and torch.profiler's.

use std::path::Path;

use anyhow::{Result, bail};

use crate::formats::input::NotATrace;
use crate::formats::json::{self, Fault};
use crate::formats::source::Source;
use crate::formats::{chrome, rocprofv3_json::read::read_process};
use crate::trace::{Draft, Tables};

/// A damaged file that starts with one of these keys was a trace.
const TELLING_KEYS: [&str; 4] = [
    "\"rocprofiler-sdk-tool\"",
    "\"traceEvents\"",
    "\"schemaVersion\"",
    "\"ph\"",
];

pub fn read(path: &Path, source: Source, tables: &mut Tables) -> Result<Vec<Draft>> {
    let (mut drafts, mut events, mut is_trace) = (Vec::new(), chrome::Events::default(), false);
    let result = json::document(source.bytes, |stream| {
        if source.head.trim_start().starts_with('[') {
            return stream.each(|event| events.add(event, tables));
        }
        stream.fields(|key, stream| {
            is_trace |= ["rocprofiler-sdk-tool", "traceEvents"].contains(&key);
            match key {
                "rocprofiler-sdk-tool" => stream.elements(|stream| {
                    read_process(stream, path, tables).map(|draft| drafts.push(draft))
                }),
                "traceEvents" => stream.each(|event| events.add(event, tables)),
                "distributedInfo" | "baseTimeNanoseconds" | "host_name" => {
                    events.describe(key, &stream.value()?)
                }
                _ => stream.skip(),
            }
        })
    })?;
    is_trace |= !events.is_empty();
    let was_trace = is_trace || TELLING_KEYS.iter().any(|key| source.head.contains(key));
    match result {
        Err(Fault { error, .. }) if !was_trace => bail!(NotATrace::Other(format!("it is not valid JSON: {error}"))),
        Err(Fault { error, is_cut_short: true }) => bail!("it is cut short: {error}"),
        Err(Fault { error, .. }) => bail!(error),
        Ok(()) if !is_trace => bail!(NotATrace::Other(
            "it is JSON without `rocprofiler-sdk-tool` (rocprofv3) or `traceEvents` (torch.profiler)".to_owned()
        )),
        Ok(()) if !events.is_empty() => drafts.push(events.finish(path, tables)?),
        Ok(()) if drafts.is_empty() => {
            bail!(NotATrace::LookAlike("it has no process of rocprofv3, and no operator or kernel of torch.profiler".to_owned()))
        }
        Ok(()) => {}
    }
    Ok(drafts)
}
