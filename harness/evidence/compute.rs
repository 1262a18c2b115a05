//! Reads the marker and counter tables of `rocprof-compute profile --torch-trace`, in either layout.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fs;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use optrace::support::files::files_under;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::recording::{Listing, is_annotation};
use super::{Activity, Marker, Range, Recording};
use crate::model::Work;

const TAGS: [&str; 3] = ["ml_api_trace_", "api_trace_", "torch_trace_"];
const MARKERS: &str = "_marker_api_trace.csv";
const COUNTERS: &str = "_counter_collection.csv";

/// The fields are the columns' names in lower case. Only the rocpd layout has a guid.
#[derive(Deserialize)]
struct MarkerRow {
    guid: Option<String>,
    domain: String,
    function: String,
    thread_id: u64,
    correlation_id: u64,
    start_timestamp: u64,
    end_timestamp: u64,
}

/// A kernel has one for each of its counters.
#[derive(Deserialize, Clone, PartialEq, Eq, Hash)]
struct CounterRow {
    guid: Option<String>,
    #[serde(alias = "tid")]
    thread_id: Option<u64>,
    correlation_id: u64,
    dispatch_id: u64,
    kernel_name: String,
    start_timestamp: u64,
    end_timestamp: u64,
}

pub fn read(folder: &Path) -> Result<Recording> {
    let files = files_under(folder).with_context(|| format!("cannot read {}", folder.display()))?;
    // The folder also has the same counters in other tables, which must not count twice.
    let tables = |ending| {
        files.iter().filter_map(move |file| {
            let name = file.file_name()?.to_str()?.trim_end_matches(".gz");
            let is_tagged = TAGS.iter().any(|tag| name.starts_with(tag));
            let pair = name.strip_suffix(ending).filter(|_| is_tagged)?;
            Some((file, file.with_file_name(pair)))
        })
    };
    ensure!(
        tables(MARKERS).next().is_some(),
        "{} holds no marker table ({}*{MARKERS})",
        folder.display(),
        TAGS[0]
    );
    // A process is known by its pair of files and its guid.
    let mut listings = BTreeMap::<_, Listing>::new();
    let mut threads = HashMap::new();
    for (file, pair) in tables(MARKERS) {
        for row in rows::<MarkerRow>(file)? {
            let process = (pair.clone(), row.guid.as_deref().map(str::to_lowercase));
            threads.insert((process.clone(), row.correlation_id), row.thread_id);
            listings
                .entry(process)
                .or_default()
                .ranges
                .extend(range(row));
        }
    }
    for (file, pair) in tables(COUNTERS) {
        let mut seen = HashSet::new();
        let kernels = rows::<CounterRow>(file)?.into_iter();
        for row in kernels.filter(|row| seen.insert(row.clone())) {
            let process = (pair.clone(), row.guid.as_deref().map(str::to_lowercase));
            // A kernel borrows its id from a range of its own thread.
            let thread = threads.get(&(process.clone(), row.correlation_id));
            let is_joined = row.thread_id.is_none_or(|own| Some(&own) == thread);
            let activity = Activity {
                work: Work::Kernel(row.kernel_name.clone()),
                symbol: row.kernel_name,
                start: row.start_timestamp,
                end: row.end_timestamp,
                ..Activity::default()
            };
            let id = if is_joined { row.correlation_id } else { 0 };
            let listing = listings.entry(process).or_default();
            listing.activities.push((id, activity));
        }
    }
    let processes = listings.into_iter().map(|((pair, _), listing)| {
        let joined = listing.join();
        joined.with_context(|| format!("cannot read {}_*.csv", pair.display()))
    });
    Ok(Recording {
        processes: processes.collect::<Result<_>>()?,
        ..Recording::default()
    })
}

/// `None` for a mark, or a call that controls the tracer.
fn range(row: MarkerRow) -> Option<Range> {
    // Some releases describe the innermost frame's arguments after the path.
    let marker = Marker::parse(row.function.split("|args=").next()?);
    let is_mark = marker.is_plain() && row.start_timestamp == row.end_timestamp;
    (is_annotation(&row.domain) && !is_mark).then_some(Range {
        row: 0,
        id: row.correlation_id,
        parent: 0,
        thread: row.thread_id,
        start: row.start_timestamp,
        end: row.end_timestamp,
        marker,
        extdata: Default::default(),
    })
}

fn rows<T: DeserializeOwned>(file: &Path) -> Result<Vec<T>> {
    let read = || {
        let mut bytes = fs::read(file)?;
        if file.extension().is_some_and(|ending| ending == "gz") {
            let packed = std::mem::take(&mut bytes);
            flate2::read::MultiGzDecoder::new(&packed[..]).read_to_end(&mut bytes)?;
        }
        ensure!(bytes.ends_with(b"\n"), "it is cut short");
        let mut reader = csv::Reader::from_reader(&bytes[..]);
        let headers = reader.headers()?.iter().map(str::to_lowercase).collect();
        reader.set_headers(headers);
        Ok(reader.deserialize().collect::<Result<_, _>>()?)
    };
    read().with_context(|| format!("cannot read {}", file.display()))
}
