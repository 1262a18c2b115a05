//! Reads the CSV tables of rocprofv3, of `rocpd convert` and of `rocprof-compute profile --torch-trace`.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use optrace::support::files::files_under;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::recording::{Listing, is_annotation};
use super::{Activity, Agent, Marker, Range, Recording, packed};
use crate::model::{Work, files};

/// rocprof-compute's. Its folder also has the same counters in other tables, which must not count twice.
const TAGS: [&str; 3] = ["ml_api_trace_", "api_trace_", "torch_trace_"];
/// Files are of one run if their names are the same up to one of these.
const ENDINGS: [(&str, Table); 6] = [
    ("marker_api_trace.csv", Table::Regions),
    ("regions_trace.csv", Table::Regions),
    ("hip_api_trace.csv", Table::Regions),
    ("kernel_trace.csv", Table::Kernels),
    ("counter_collection.csv", Table::Counters),
    ("memory_copy_trace.csv", Table::Copies),
];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Table {
    Regions,
    Kernels,
    Counters,
    Copies,
}

/// The fields are the columns' names in lower case. Only what comes from rocpd has a guid.
#[derive(Deserialize)]
struct RegionRow {
    guid: Option<String>,
    domain: String,
    function: String,
    thread_id: u64,
    correlation_id: u64,
    start_timestamp: u64,
    end_timestamp: u64,
}

/// In a table of counters, a kernel has one for each.
#[derive(Deserialize, Clone, PartialEq, Eq, Hash)]
struct WorkRow {
    guid: Option<String>,
    #[serde(alias = "tid")]
    thread_id: Option<u64>,
    correlation_id: u64,
    dispatch_id: Option<u64>,
    /// A copy has its direction here.
    #[serde(alias = "direction")]
    kernel_name: String,
    #[serde(alias = "gpu_id")]
    agent_id: Option<String>,
    queue_id: Option<u64>,
    stream_id: Option<u64>,
    start_timestamp: u64,
    end_timestamp: u64,
}

impl Table {
    /// By the names of its columns.
    pub fn with_header(line: &str) -> Option<Self> {
        let line = line.to_lowercase().replace('"', "");
        let has = |name: &str| line.split(',').any(|column| column.trim() == name);
        let kinds = [
            ("function", Self::Regions),
            ("counter_name", Self::Counters),
            ("kernel_name", Self::Kernels),
            ("direction", Self::Copies),
        ];
        let found = kinds.into_iter().find(|(column, _)| has(column))?;
        (has("correlation_id") && has("start_timestamp")).then_some(found.1)
    }
}

/// What the files of one run have in common, and the kind of table that this one's name promises.
pub fn run_of(file: &Path) -> Option<(PathBuf, Table)> {
    let name = file.file_name()?.to_str()?.trim_end_matches(".gz");
    let split = |&(ending, table): &(&str, Table)| Some((name.strip_suffix(ending)?, table));
    // The counters of rocprof-compute's native tool have no times.
    let (start, table) = ENDINGS
        .iter()
        .find_map(split)
        .filter(|it| !it.0.ends_with("native_"))?;
    Some((file.with_file_name(format!("{start}*.csv")), table))
}

pub fn read(folder: &Path) -> Result<Recording> {
    let mut files =
        files_under(folder).with_context(|| format!("cannot read {}", folder.display()))?;
    let is_tagged = |file: &PathBuf| {
        let name = file.file_name().unwrap_or_default().to_string_lossy();
        TAGS.iter().any(|tag| name.starts_with(tag))
    };
    if files.iter().any(is_tagged) {
        files.retain(is_tagged);
    }
    let mut runs = BTreeMap::<_, Vec<_>>::new();
    for file in files {
        if let Some((run, table)) = run_of(&file) {
            runs.entry(run).or_default().push((file, table));
        }
    }
    ensure!(
        runs.values().flatten().any(|it| it.1 == Table::Regions),
        "{} holds no marker table (*{})",
        folder.display(),
        ENDINGS[0].0
    );
    let mut recording = Recording::default();
    for (run, tables) in runs {
        for mut listing in listings(&tables, true)? {
            listing.place_calls();
            let joined = listing.join();
            let cannot_read = || format!("cannot read {}", run.display());
            recording.processes.push(joined.with_context(cannot_read)?);
        }
    }
    Ok(recording)
}

/// The processes in one run's tables. With `is_strict`, a file must end in a line break, as its tool's do.
pub fn listings(tables: &[(PathBuf, Table)], is_strict: bool) -> Result<Vec<Listing>> {
    let mut listings = BTreeMap::<_, Listing>::new();
    let mut threads = HashMap::new();
    for (file, _) in tables.iter().filter(|it| it.1 == Table::Regions) {
        for row in rows::<RegionRow>(file, is_strict)? {
            let guid = row.guid.as_deref().map(str::to_lowercase);
            threads.insert((guid.clone(), row.correlation_id), row.thread_id);
            add_region(row, listings.entry(guid).or_default());
        }
    }
    let has_kernels = tables.iter().any(|it| it.1 == Table::Kernels);
    for (file, table) in tables {
        if *table == Table::Regions || *table == Table::Counters && has_kernels {
            continue;
        }
        let mut seen = HashSet::new();
        let all = rows::<WorkRow>(file, is_strict)?.into_iter();
        for row in all.filter(|row| *table != Table::Counters || seen.insert(row.clone())) {
            let guid = row.guid.as_deref().map(str::to_lowercase);
            // Work borrows its id from a range or a call of its own thread.
            let thread = threads.get(&(guid.clone(), row.correlation_id));
            let is_joined = row.thread_id.zip(thread).is_none_or(|(a, &b)| a == b);
            let id = if is_joined { row.correlation_id } else { 0 };
            let listing = listings.entry(guid).or_default();
            listing.has_streams |= *table == Table::Kernels && row.stream_id.is_some();
            listing.activities.push((id, activity(row, *table)));
        }
    }
    Ok(listings.into_values().collect())
}

fn add_region(row: RegionRow, listing: &mut Listing) {
    let time = (row.start_timestamp, row.end_timestamp);
    let marker = Marker::parse_any(&row.function);
    let is_mark = marker.is_plain() && time.0 == time.1;
    let range = Range::new(row.correlation_id, row.thread_id, time, marker);
    if row.domain.starts_with("HIP_") || row.domain.starts_with("CUDA_") {
        listing.calls.push(range);
    } else if is_annotation(&row.domain) && !is_mark {
        listing.ranges.push(range);
    }
}

fn activity(row: WorkRow, table: Table) -> Activity {
    let agent = row.agent_id.as_deref().map_or(0, files::stable_hash);
    let (stream, queue) = (row.stream_id.unwrap_or(0), row.queue_id.unwrap_or(0));
    Activity {
        work: match table {
            Table::Copies if row.kernel_name == "MEMORY_FILL" => Work::Fill,
            Table::Copies => Work::Copy,
            _ => Work::Kernel(row.kernel_name.clone()),
        },
        symbol: row.kernel_name,
        start: row.start_timestamp,
        end: row.end_timestamp,
        // Each thread's default stream has the number 0, and a queue of its own.
        stream: stream ^ queue.rotate_left(32),
        agents: [Agent::Gpu(agent); 2],
        ..Activity::default()
    }
}

fn rows<T: DeserializeOwned>(file: &Path, is_strict: bool) -> Result<Vec<T>> {
    let read = || {
        let bytes = packed::read(file)?;
        ensure!(!is_strict || bytes.ends_with(b"\n"), "it is cut short");
        let mut reader = csv::Reader::from_reader(&bytes[..]);
        let headers = reader.headers()?.iter();
        let headers = headers.map(|name| name.trim().to_lowercase()).collect();
        reader.set_headers(headers);
        Ok(reader.deserialize().collect::<Result<_, _>>()?)
    };
    read().with_context(|| format!("cannot read {}", file.display()))
}
