//! Reads JSON traces as a stream: rocprofv3's, and torch.profiler's.

use std::path::Path;

use anyhow::{Result, bail};

use crate::formats::input::NotATrace;
use crate::formats::json::stream::{self, Fault, Stream};
use crate::formats::source::Source;
use crate::formats::{chrome, rocprofv3_json};
use crate::trace::{Draft, Tables};

/// A damaged file that starts with one of these keys was a trace.
const TELLING_KEYS: [&str; 4] = [
    "\"rocprofiler-sdk-tool\"",
    "\"traceEvents\"",
    "\"schemaVersion\"",
    "\"ph\"",
];

pub fn read(path: &Path, source: Source, tables: &mut Tables) -> Result<Vec<Draft>> {
    let mut root = Root {
        path,
        tables,
        drafts: Vec::new(),
        events: chrome::Events::default(),
        is_trace: false,
    };
    let result = stream::document(source.bytes, |stream| {
        if source.head.trim_start().starts_with('[') {
            stream.each(|event| root.events.add(event, root.tables))
        } else {
            stream.fields(|key, stream| root.field(key, stream))
        }
    })?;
    let is_trace = root.is_trace || !root.events.is_empty();
    match result {
        Err(Fault { error, is_cut_short: true }) if (is_trace || is_telling(&source.head)) => bail!("it is cut short: {error}"),
        Err(Fault { error, .. }) if is_trace || is_telling(&source.head) => bail!(error),
        Err(Fault { error, .. }) => bail!(NotATrace::Other(format!("it is not valid JSON: {error}"))),
        Ok(()) if !is_trace => bail!(NotATrace::Other(
            "it is JSON without `rocprofiler-sdk-tool` (rocprofv3) or `traceEvents` (torch.profiler)".to_owned()
        )),
        Ok(()) if !root.events.is_empty() => root.drafts.push(root.events.finish(path, root.tables)?),
        Ok(()) if root.drafts.is_empty() => {
            bail!(NotATrace::LookAlike("it has no process of rocprofv3, and no operator or kernel of torch.profiler".to_owned()))
        }
        Ok(()) => {}
    }
    Ok(root.drafts)
}

fn is_telling(head: &str) -> bool {
    TELLING_KEYS.iter().any(|key| head.contains(key))
}

struct Root<'a> {
    path: &'a Path,
    tables: &'a mut Tables,
    drafts: Vec<Draft>,
    events: chrome::Events,
    is_trace: bool,
}

impl Root<'_> {
    fn field(&mut self, key: &str, stream: &mut Stream) -> Result<()> {
        match key {
            "rocprofiler-sdk-tool" => {
                self.is_trace = true;
                stream.elements(|stream| {
                    self.drafts.push(rocprofv3_json::read::read_process(
                        stream,
                        self.path,
                        self.tables,
                    )?);
                    Ok(())
                })
            }
            "traceEvents" => {
                self.is_trace = true;
                stream.each(|event| self.events.add(event, self.tables))
            }
            "distributedInfo" | "baseTimeNanoseconds" | "host_name" => {
                self.events.describe(key, &stream.value()?)
            }
            _ => stream.skip(),
        }
    }
}
