//! The files of a run's folder.
//!
//! A run is a series of attempts. Each takes some cases through three processes: alone,
//! under torch.profiler, and under the profiler.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use flate2::read::MultiGzDecoder;
use optrace::support::files::files_under;
use serde::{Deserialize, Serialize};
use tempfile::TempDir;

use crate::model::{Case, CaseLog, Details, Log, Period, Plan, files};

pub const PLAN: &str = "plan.json";
pub const PERIOD: &str = "period.json";
const ATTEMPTS: &str = "attempts";
/// Written last, so an attempt without it was cut short.
pub const ATTEMPT: &str = "attempt.json";
pub const ALONE_LOG: &str = "workload.jsonl";
pub const REFERENCE_LOG: &str = "reference.jsonl";
pub const PROFILED_LOG: &str = "profiled.jsonl";
/// Which variants of an attempt's overloads are valid, and why the others are not.
pub const VARIANTS: &str = "variants.jsonl";
/// The scripts that repeat failed calls.
pub const SCRIPTS: &str = "scripts";
pub const PROFILE: &str = "profile";
/// In [`PROFILE`], the databases that the harness has had made from Parquet.
pub const EXPORTED: &str = "exported";
/// What ncu leaves in [`PROFILE`].
pub const NCU_LOG: &str = "ncu.csv";

#[derive(Serialize, Deserialize)]
pub struct Attempt {
    /// Those that raised alone have a skip.
    pub cases: Vec<Case>,
    #[serde(default)]
    pub details: Details,
    pub failures: ProcessFailures,
}

/// How each of the three processes went wrong, if it did.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct ProcessFailures {
    /// If this one did, the others do not count.
    pub alone: Option<String>,
    pub reference: Option<String>,
    pub profiler: Option<String>,
}

/// Unpacks a run whose files are each gzipped, as those in `golden/` are. `None` for any other.
pub fn unpack(run: &Path) -> Result<Option<TempDir>> {
    if run.join(PLAN).exists() || !run.join(PLAN).with_extension("json.gz").exists() {
        return Ok(None);
    }
    let copy = TempDir::new()?;
    for file in files_under(run)? {
        if file.extension().is_some_and(|ending| ending == "gz") {
            let target = copy.path().join(file.strip_prefix(run)?).with_extension("");
            fs::create_dir_all(target.parent().unwrap_or(copy.path()))?;
            let mut packed = MultiGzDecoder::new(File::open(&file)?);
            io::copy(&mut packed, &mut File::create(target)?)
                .with_context(|| format!("cannot unpack {}", file.display()))?;
        }
    }
    Ok(Some(copy))
}

pub fn read_plan(run: &Path) -> Result<Plan> {
    files::read_versioned_json(&run.join(PLAN), Plan::SCHEMA)
}

/// `None` if the run was killed, or is of release 0.1.0.
pub fn read_period(run: &Path) -> Result<Option<Period>> {
    let file = run.join(PERIOD);
    file.exists().then(|| files::read_json(&file)).transpose()
}

pub fn read_log(path: &Path) -> Result<Log> {
    let lines = files::read_lines::<CaseLog>(path)?.into_iter();
    Ok(lines.map(|line| (line.case.clone(), line)).collect())
}

pub fn of_attempt(run: &Path, number: u32) -> PathBuf {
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
