//! Reads tables of records: the CSV files of rocprofv3 and rocprof-compute, and their like in SQLite.

mod columns;
mod numbers;
mod process;
pub mod rows;
mod run;
pub mod sqlite;
mod work;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

pub use run::{PLACEHOLDER_COUNTER, Run};

use crate::formats::input::NotATrace;
use crate::formats::source::Source;
use columns::{Columns, Kind};
use rows::Rows;

/// How AMD's tools end the names of one run's files, and our own file beside them.
const ENDINGS: [&str; 15] = [
    "regions_trace",
    "region_trace",
    "marker_api_trace",
    "hip_api_trace",
    "hsa_api_trace",
    "rccl_api_trace",
    "rocdecode_api_trace",
    "rocjpeg_api_trace",
    "other_api_trace",
    "kernel_trace",
    "counter_collection",
    "memory_copy_trace",
    "memory_allocation_trace",
    "scratch_memory_trace",
    "optrace_notes",
];

/// A file's name in lower case, without `.gz`.
pub fn plain_name(path: &Path) -> String {
    let name = path.file_name().unwrap_or_default();
    let name = name.to_string_lossy().to_lowercase();
    name.strip_suffix(".gz").unwrap_or(&name).to_owned()
}

/// What one run's files share: their folder, and the start of their names if they end as AMD's do.
pub fn family(path: &Path) -> (PathBuf, Option<String>) {
    let name = plain_name(path);
    let prefix = name
        .strip_suffix(".csv")
        .and_then(|stem| ENDINGS.iter().find_map(|ending| stem.strip_suffix(ending)));
    let folder = path.with_file_name(".");
    (
        folder.canonicalize().unwrap_or(folder),
        prefix.map(str::to_owned),
    )
}

/// Splits a family into runs, each in the order in which to read it.
pub fn runs(mut files: Vec<CsvFile>) -> Vec<Vec<CsvFile>> {
    files.sort_by_key(|file| file.columns.kind);
    let is_named = files.iter().all(|file| family(&file.path).1.is_some());
    let mut runs: Vec<Vec<CsvFile>> = Vec::new();
    if is_named {
        // Two files of one name are a file and its gzipped copy.
        for file in files {
            let lacks_it = |run: &&mut Vec<CsvFile>| {
                run.iter()
                    .all(|other| plain_name(&other.path) != plain_name(&file.path))
            };
            match runs.iter_mut().find(lacks_it) {
                Some(run) => run.push(file),
                None => runs.push(vec![file]),
            }
        }
    } else if files.windows(2).any(|pair| {
        pair[0].columns.kind == pair[1].columns.kind && pair[0].columns.kind != Kind::Regions
    }) {
        // Nothing tells which belong together.
        runs.extend(files.into_iter().map(|file| vec![file]));
    } else {
        runs.push(files);
    }
    runs
}

/// A CSV file that has been read up to its header.
pub struct CsvFile {
    pub path: PathBuf,
    columns: Columns,
    rows: Rows,
}

impl CsvFile {
    pub(in crate::formats) fn open(path: &Path, source: Source) -> Result<Self> {
        let (head, look_alike) = (&source.head, NotATrace::look_alike);
        if (head.lines()).any(|line| line.starts_with("==PROF== Connected")) {
            bail!(look_alike("the log of Nsight Compute"));
        }
        let other = if head.contains("ROCPROFV3") && head.contains("SUMMARY:") {
            look_alike("rocprofv3's summary tables")
        } else {
            let why = "it is not a database, JSON, or CSV with the columns of rocprofv3 or rocprof-compute";
            NotATrace::Other(why.to_owned())
        };
        let mut rows =
            Rows::open(source, |names| Columns::count_known(names) >= 3)?.ok_or(other)?;
        let columns = Columns::new(&rows.names, rows.delimiter);
        let columns = columns.with_context(|| format!("line {}", rows.line))?;
        rows.free_text = columns.free_text();
        Ok(Self {
            path: path.to_owned(),
            columns,
            rows,
        })
    }
}
