//! Everything that a run leaves in its folder and the verdict rests on.
//!
//! A run is a series of attempts. Each takes some cases through three fresh processes: alone,
//! under torch.profiler, and under the profiler.

use std::collections::HashMap;
use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use crate::files::{read_json, read_lines, read_versioned_json};
use crate::judge::Event;
use crate::method::{Method, Promises, Tool};
use crate::plan::{self, Case, Device, FIRST_PROBE, PROBE, Plan, Setup};
use crate::recorded;

pub const PLAN: &str = "plan.json";
pub const ATTEMPTS: &str = "attempts";
/// Written last, so an attempt without it was cut short.
pub const ATTEMPT: &str = "attempt.json";
pub const ALONE_LOG: &str = "workload.jsonl";
pub const REFERENCE_LOG: &str = "reference.jsonl";
pub const PROFILED_LOG: &str = "profiled.jsonl";
pub const PROFILE_FOLDER: &str = "profile";
const FORMAT_1_FAILURES: &str = "failures.json";

/// What one attempt left.
#[derive(Clone)]
pub struct Evidence {
    pub device: Device,
    pub method: Method,
    pub cases: Vec<Case>,
    pub failures: Failures,
    /// Format 1 is a single attempt, with no first probe and no retry.
    pub is_format_1: bool,
    pub alone: Log,
    pub reference: Log,
    pub profiled: Log,
    /// The profiler's files, or why they cannot be read.
    pub trace: Result<Vec<recorded::Process>, String>,
}

#[derive(Serialize, Deserialize)]
pub struct Attempt {
    /// Those that raised alone have a skip.
    pub cases: Vec<Case>,
    pub failures: Failures,
}

/// How each of the three processes went wrong, if it did.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Failures {
    /// If this one did, the others never started.
    pub alone: Option<String>,
    pub reference: Option<String>,
    pub profiler: Option<String>,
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
    /// The GPU tracing libraries in the process, with the last probe.
    pub tracer: Option<String>,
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

pub fn read_plan(run: &Path) -> Result<Plan> {
    read_versioned_json(&run.join(PLAN), plan::SCHEMA)
}

pub fn attempt_folder(run: &Path, number: u32) -> PathBuf {
    run.join(ATTEMPTS).join(format!("{number:04}"))
}

/// The numbers of all attempts that were begun, in order.
pub fn attempt_numbers(run: &Path) -> Result<Vec<u32>> {
    let folder = run.join(ATTEMPTS);
    let entries = match fs::read_dir(&folder) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries.and_then(Iterator::collect::<Result<Vec<_>, _>>),
    };
    let mut numbers: Vec<u32> = entries
        .with_context(|| format!("cannot read {}", folder.display()))?
        .iter()
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
        .collect();
    numbers.sort_unstable();
    Ok(numbers)
}

/// Reads a run's finished attempts one at a time, in order, and hands each over with its number.
pub fn read_each(run: &Path, plan: &Plan, mut take: impl FnMut(u32, Evidence)) -> Result<()> {
    if plan.schema == 1 {
        let attempt = Attempt {
            cases: plan.cases.clone(),
            failures: read_json(&run.join(FORMAT_1_FAILURES))?,
        };
        let evidence = Evidence::of(attempt, run, &plan.setup)?;
        take(
            1,
            Evidence {
                is_format_1: true,
                ..evidence
            },
        );
        return Ok(());
    }
    for number in attempt_numbers(run)? {
        let folder = attempt_folder(run, number);
        if folder.join(ATTEMPT).exists() {
            take(number, Evidence::load(&folder, &plan.setup)?);
        }
    }
    Ok(())
}

impl Evidence {
    pub fn load(attempt: &Path, setup: &Setup) -> Result<Self> {
        Self::of(read_json(&attempt.join(ATTEMPT))?, attempt, setup)
    }

    fn of(Attempt { cases, failures }: Attempt, folder: &Path, setup: &Setup) -> Result<Self> {
        let observed = failures.alone.is_none();
        let log = |name, wanted| match wanted {
            true => read_log(&folder.join(name)),
            false => Ok(Log::new()),
        };
        let mut evidence = Self {
            device: setup.device,
            method: setup.method,
            cases,
            failures,
            is_format_1: false,
            alone: log(ALONE_LOG, !observed)?,
            reference: log(REFERENCE_LOG, observed)?,
            profiled: log(PROFILED_LOG, observed)?,
            trace: recorded::read(&folder.join(PROFILE_FOLDER), setup.method.tool)
                .map_err(|error| format!("{error:#}")),
        };
        // On NVIDIA, optrace promises torch.profiler's very spelling.
        if setup.device == Device::Rocm || setup.method.tool != Tool::Optrace {
            let entries = evidence.reference.values_mut();
            entries
                .flat_map(|entry| &mut entry.events)
                .for_each(Event::respell);
            let processes = evidence.trace.iter_mut().flatten();
            processes
                .flat_map(|process| &mut process.work)
                .for_each(recorded::Work::respell);
        }
        Ok(evidence)
    }

    pub fn promises(&self) -> Promises {
        self.method.tool.promises(self.device)
    }

    pub fn probes(&self) -> &'static [&'static str] {
        if self.is_format_1 {
            &[PROBE]
        } else {
            &[FIRST_PROBE, PROBE]
        }
    }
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
