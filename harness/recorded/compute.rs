//! The marker and counter tables of `rocprof-compute profile --torch-trace`, in either layout.

use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::Process;
use optrace::formats::csv::read;
use optrace::formats::load;
use optrace::support::files::files_under;
use optrace::trace::marker;

const TAGS: [&str; 3] = ["ml_api_trace_", "api_trace_", "torch_trace_"];
const MARKERS: &str = "_marker_api_trace.csv";
const COUNTERS: &str = "_counter_collection.csv";

pub fn read(folder: &Path) -> Result<Vec<Process>> {
    let mut files =
        files_under(folder).with_context(|| format!("cannot read {}", folder.display()))?;
    // The folder also has the same counters in other tables, which must not count twice.
    files.retain(|file| is_a(file, MARKERS) || is_a(file, COUNTERS));
    ensure!(
        files.iter().any(|file| is_a(file, MARKERS)),
        "{} holds no marker table ({}*{MARKERS})",
        folder.display(),
        TAGS[0]
    );
    let mut processes = super::convert_all(&load::read(&files, &[])?)?;
    for range in processes.iter_mut().flat_map(|process| &mut process.ranges) {
        range.message = without_arguments(&range.message);
    }
    Ok(processes)
}

fn is_a(file: &Path, ending: &str) -> bool {
    let name = read::plain_name(file);
    name.ends_with(ending) && TAGS.iter().any(|tag| name.starts_with(tag))
}

/// Some releases describe the innermost frame's arguments before the suffix.
fn without_arguments(message: &str) -> String {
    let (body, backend) = marker::split_backend(message);
    let body = body.split_once("|args=").map_or(body, |(body, _)| body);
    backend.map_or(body.to_owned(), |backend| format!("{body}|{backend}"))
}
