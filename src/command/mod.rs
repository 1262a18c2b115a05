//! The commands that read traces: their flags, and what they print.

mod analyze;
mod diff;
mod export;
mod summary;

use std::path::PathBuf;

use anyhow::{Result, anyhow};

use crate::collector;
use crate::trace::Trace;

/// The exit status when a threshold that the user set is not met. Bad input is 1, and usage 2.
const THRESHOLD_MISSED: u8 = 3;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show where the kernels of a trace came from: the ledger, call trees and tables
    Analyze(analyze::Arguments),
    /// Print rocprofv3's summary tables for a trace
    Summary(summary::Arguments),
    /// Write a trace in another format
    Export(export::Arguments),
    /// Show the operators, layers and kernels that changed from trace A to trace B
    Diff(diff::Arguments),
}

impl Command {
    /// Gives the exit status.
    pub fn run(self) -> Result<u8> {
        match self {
            Self::Analyze(arguments) => arguments.run(),
            Self::Summary(arguments) => arguments.run().map(|()| 0),
            Self::Export(arguments) => arguments.run().map(|()| 0),
            Self::Diff(arguments) => arguments.run(),
        }
    }
}

#[derive(clap::Args)]
struct Inputs {
    /// Files or folders: rocpd, the CSV or JSON of AMD's profilers, or torch.profiler's JSON
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
}

/// Reads the traces at `paths`, and the spools that a killed `optrace profile` left there.
fn load(paths: &[PathBuf]) -> Result<Trace> {
    let (mut inputs, mut superseded) = (paths.to_vec(), Vec::new());
    let scratch = std::cell::LazyCell::new(|| tempfile::TempDir::with_prefix("optrace-"));
    for folder in paths.iter().filter(|path| collector::has_spools(path)) {
        let scratch = scratch
            .as_ref()
            .map_err(|error| anyhow!("cannot make a temporary folder: {error}"))?;
        for recovered in collector::recover(folder, scratch.path())? {
            inputs.push(recovered.database);
            superseded.extend(recovered.superseded);
        }
    }
    let mut trace = crate::read::read(&inputs, &superseded)?;
    let files = trace.files.iter().chain(&superseded);
    let folders = files
        .map(|file| file.with_file_name("."))
        .chain(paths.iter().cloned());
    let folders = folders.collect();
    crate::outside::flag_unjoined(&mut trace, folders);
    Ok(trace)
}

/// For commands whose output has no ledger.
fn warn_of_gaps(trace: &Trace) {
    for note in &trace.skipped {
        crate::output::warn(&crate::output::printable(&format!("skipped {note}")));
    }
    for process in &trace.processes {
        let about = &process.about;
        let dropped = (about.dropped > 0)
            .then(|| format!("{} dropped", crate::output::count(about.dropped, "record")));
        for note in about.problems.iter().chain(&dropped).chain(&about.warnings) {
            crate::output::warn(&crate::output::printable(&format!(
                "{}: {note}",
                process.file_name()
            )));
        }
    }
}

fn percent(text: &str) -> Result<f64, String> {
    match text.trim_end_matches('%').parse::<f64>() {
        Ok(percent) if percent >= 0.0 && percent.is_finite() => Ok(percent),
        _ => Err("expected a percentage, such as 99.5".to_owned()),
    }
}
