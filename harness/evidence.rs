//! Everything that a run leaves in its folder and the verdict rests on.

use std::collections::HashMap;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::judge::Event;
use super::plan::{self, Plan};
use super::process::Failure;
use super::recorded;

pub const PLAN: &str = "plan.json";
pub const FAILURES: &str = "failures.json";
pub const REFERENCE_LOG: &str = "reference.jsonl";
pub const PROFILED_LOG: &str = "profiled.jsonl";
pub const PROFILE_FOLDER: &str = "profile";

pub struct Evidence {
    pub plan: Plan,
    pub failures: Failures,
    pub reference: Log,
    pub profiled: Log,
    /// The profiler's files, or why they cannot be read.
    pub trace: Result<Vec<recorded::Process>, String>,
}

/// How the two observed runs went wrong, if they did.
#[derive(Default, Serialize, Deserialize)]
pub struct Failures {
    pub reference: Failure,
    pub profiler: Failure,
}

/// The last word of the workload on each case that it started.
pub type Log = HashMap<String, Entry>;

#[derive(Debug, Clone, Default, Deserialize)]
pub struct Entry {
    pub case: String,
    /// False if the process ended inside the case.
    pub done: bool,
    pub error: Option<String>,
    pub marker: Option<ExpectedMarker>,
    /// torch.profiler's, in the reference's log.
    #[serde(default)]
    pub events: Vec<Event>,
}

/// The Python-tier marker that a structural case must get.
#[derive(Debug, Clone, Deserialize)]
pub struct ExpectedMarker {
    pub name: String,
    pub location: String,
}

impl Evidence {
    pub fn load(folder: &Path) -> Result<Self> {
        #[derive(Deserialize)]
        struct Version {
            schema: u32,
        }
        let Version { schema } = read_json(&folder.join(PLAN))?;
        ensure!(
            schema == plan::SCHEMA,
            "{} is in format {schema}; upgrade optrace to read it",
            folder.display()
        );
        Ok(Self {
            plan: read_json(&folder.join(PLAN))?,
            failures: read_json(&folder.join(FAILURES))?,
            reference: read_log(&folder.join(REFERENCE_LOG))?,
            profiled: read_log(&folder.join(PROFILED_LOG))?,
            trace: recorded::read(&folder.join(PROFILE_FOLDER))
                .map_err(|error| format!("{error:#}")),
        })
    }
}

fn read_text(path: &Path) -> Result<String> {
    let text =
        fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

pub fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T> {
    serde_json::from_str(&read_text(path)?)
        .with_context(|| format!("{} is damaged", path.display()))
}

/// Reads a JSON value per line. A process that was killed may leave its last line unfinished.
pub fn read_lines<T: DeserializeOwned>(path: &Path) -> Result<Vec<T>> {
    let mut values = Vec::new();
    for (index, line) in read_text(path)?
        .split_inclusive('\n')
        .enumerate()
        .filter(|(_, line)| !line.trim().is_empty())
    {
        match serde_json::from_str(line) {
            Ok(value) => values.push(value),
            Err(error) if error.is_eof() && !line.ends_with('\n') => {}
            Err(error) => {
                return Err(error).with_context(|| {
                    format!("line {} of {} is damaged", index + 1, path.display())
                });
            }
        }
    }
    Ok(values)
}

pub fn read_log(path: &Path) -> Result<Log> {
    Ok(read_lines::<Entry>(path)?
        .into_iter()
        .map(|entry| (entry.case.clone(), entry))
        .collect())
}

/// The case that the process ended in, if any.
pub fn interrupted(log: &Log) -> Option<&str> {
    log.values()
        .find(|entry| !entry.done)
        .map(|entry| &*entry.case)
}
