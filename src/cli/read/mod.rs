//! The commands that read traces: their flags, and what they print.

mod analyze;
mod diff;
mod export;
mod summary;

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;

use anyhow::{Result, anyhow};

use crate::record::collector::{self, run};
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
    let mut unended = unended_runs(paths);
    let mut trace = crate::formats::load::read_live(&inputs, &superseded, collector::has_spools)?;
    let files = trace.files.iter().chain(&superseded);
    let folders = files
        .map(|file| file.with_file_name("."))
        .chain(paths.iter().cloned());
    let folders: BTreeSet<_> = folders.collect();
    let is_searched = |folder: &&PathBuf| paths.iter().any(|path| folder.starts_with(path));
    unended.extend(unended_runs(folders.iter().filter(is_searched)));
    // A recovered run has told its own end.
    if inputs.len() == paths.len() {
        unended.iter().for_each(|run| flag_unended(&mut trace, run));
    }
    crate::record::tracers::flag_unjoined(&mut trace, folders);
    Ok(trace)
}

/// The runs whose spools lie directly in these folders.
fn unended_runs<'a>(folders: impl IntoIterator<Item = &'a PathBuf>) -> BTreeSet<String> {
    let entries = folders
        .into_iter()
        .flat_map(fs::read_dir)
        .flatten()
        .flatten();
    entries
        .filter(|entry| {
            entry
                .file_name()
                .to_string_lossy()
                .starts_with(run::SPOOL_PREFIX)
        })
        .filter_map(|spool| Some(run::describe(&spool.path()).ok()?.id))
        .collect()
}

/// All databases of a run can be whole while its next process has none yet.
fn flag_unended(trace: &mut Trace, run: &str) {
    let all = trace.processes.iter_mut().map(|process| &mut process.about);
    let mut own: Vec<_> = all
        .filter(|about| about.run.as_deref() == Some(run))
        .collect();
    if own.iter().all(|about| about.problems.is_empty())
        && let Some(last) = own.pop()
    {
        let problem = "its run may have more processes: optrace is still running, or was stopped";
        last.problems.push(problem.to_owned());
    }
}

/// For commands whose output has no ledger.
fn warn_of_gaps(trace: &Trace) {
    for note in &trace.skipped {
        crate::support::terminal::warn(&crate::support::terminal::printable(&format!(
            "skipped {note}"
        )));
    }
    for process in &trace.processes {
        let about = &process.about;
        let dropped = (about.dropped > 0).then(|| {
            format!(
                "{} dropped",
                crate::support::terminal::count(about.dropped, "record")
            )
        });
        for note in about.problems.iter().chain(&dropped).chain(&about.warnings) {
            crate::support::terminal::warn(&crate::support::terminal::printable(&format!(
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
