//! Reads JSON traces as a stream: rocprofv3's, and torch.profiler's.

mod chrome;
mod guard;
mod rocprofv3;
mod stream;

use std::io::BufReader;
use std::path::Path;

use anyhow::{Result, anyhow, bail};
use encoding_rs_io::DecodeReaderBytesBuilder;
use serde::Deserialize;
use serde::de::{DeserializeSeed, MapAccess};

use super::NotATrace;
use super::source::Source;
use crate::trace::{Draft, Tables};
use stream::{Fields, Object, Objects, each, skip};

/// A damaged file that starts with one of these keys was a trace.
const TELLING_KEYS: [&str; 4] = [
    "\"rocprofiler-sdk-tool\"",
    "\"traceEvents\"",
    "\"schemaVersion\"",
    "\"ph\"",
];

pub fn read(path: &Path, source: Source, tables: &mut Tables) -> Result<Vec<Draft>> {
    // Profilers copy names as they are, so invalid UTF-8 is replaced.
    let text = DecodeReaderBytesBuilder::new()
        .encoding(Some(encoding_rs::UTF_8))
        .bom_override(true)
        .build(source.bytes);
    let mut input = serde_json::Deserializer::from_reader(BufReader::with_capacity(
        1 << 16,
        guard::Guard::new(text),
    ));
    let mut root = Root {
        path,
        tables,
        drafts: Vec::new(),
        events: chrome::Events::default(),
        is_trace: false,
    };
    let result = if source.head.trim_start().starts_with('[') {
        each(|event| root.events.add(event, root.tables)).deserialize(&mut input)
    } else {
        Fields(&mut root).deserialize(&mut input)
    };
    let is_trace = root.is_trace || !root.events.is_empty();
    match result.and_then(|()| input.end()) {
        Err(error) if error.is_eof() && (is_trace || is_telling(&source.head)) => bail!("it is cut short: {error}"),
        Err(error) if is_trace || is_telling(&source.head) => bail!(error),
        Err(error) => bail!(NotATrace::Other(format!("it is not valid JSON: {error}"))),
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

#[derive(Deserialize)]
struct Distributed {
    rank: Option<i64>,
}

impl Object for Root<'_> {
    fn field<'de, A: MapAccess<'de>>(&mut self, key: &str, map: &mut A) -> Result<(), A::Error> {
        match key {
            "rocprofiler-sdk-tool" => {
                self.is_trace = true;
                let mut processes =
                    rocprofv3::Processes::new(self.path, self.tables, &mut self.drafts);
                map.next_value_seed(Objects(&mut processes))
            }
            "traceEvents" => {
                self.is_trace = true;
                map.next_value_seed(each(|event| self.events.add(event, self.tables)))
            }
            "distributedInfo" => {
                let rank = map
                    .next_value::<Option<Distributed>>()?
                    .and_then(|info| info.rank);
                self.events.about.rank = rank.and_then(|rank| rank.try_into().ok());
                Ok(())
            }
            _ => skip(map),
        }
    }
}

fn too_large(what: &str) -> anyhow::Error {
    anyhow!("its {what} is too large")
}
