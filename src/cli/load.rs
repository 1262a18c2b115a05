//! Loads the paths that the user names: recovers the spools there, and then reads.

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::{Result, anyhow};

use crate::formats::load::read_live;
use crate::record::collector::{Recovered, has_spools, run};
use crate::record::tracers;
use crate::support::files::listing;
use crate::support::memory;
use crate::support::terminal::{count, printable, warn};
use crate::trace::Trace;

#[derive(clap::Args)]
pub struct Inputs {
    /// Files or folders: rocpd, optrace's Parquet, the CSV or JSON of AMD's profilers, or torch.profiler's JSON
    #[arg(required = true, value_name = "PATH")]
    pub paths: Vec<PathBuf>,
}

/// Reads the traces at `paths`, and the spools that a killed `optrace profile` left there.
pub fn load(paths: &[PathBuf]) -> Result<Trace> {
    let mut recovered = Recovered::default();
    let scratch = std::cell::LazyCell::new(|| tempfile::TempDir::with_prefix("optrace-"));
    for folder in paths.iter().filter(|path| has_spools(path)) {
        let scratch = scratch
            .as_ref()
            .map_err(|error| anyhow!("cannot make a temporary folder: {error}"))?;
        recovered.add(folder, scratch.path())?;
    }
    let inputs = [paths, &recovered.databases].concat();
    let mut unended = unended_runs(paths);
    let mut trace = read_live(&inputs, &recovered.superseded, has_spools)?;
    let files = trace.files.iter().chain(&recovered.superseded);
    let folders = files
        .map(|file| file.with_file_name("."))
        .chain(paths.iter().cloned());
    let folders: BTreeSet<_> = folders.collect();
    let is_searched = |folder: &&PathBuf| paths.iter().any(|path| folder.starts_with(path));
    unended.extend(unended_runs(folders.iter().filter(is_searched)));
    // A recovered run has told its own end.
    if recovered.databases.is_empty() {
        unended.iter().for_each(|run| flag_unended(&mut trace, run));
    }
    tracers::flag_unjoined(&mut trace, folders);
    // Reading reuses its blocks, and what follows does not.
    memory::return_large_blocks();
    Ok(trace)
}

/// The runs whose spools lie directly in these folders.
fn unended_runs<'a>(folders: impl IntoIterator<Item = &'a PathBuf>) -> BTreeSet<String> {
    let paths = folders.into_iter().flat_map(listing).map(|it| it.path());
    let spools = paths.filter(|path| run::is_spool(path));
    let runs = spools.flat_map(|spool| run::describe(&spool));
    runs.map(|run| run.id).collect()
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
pub fn warn_of_gaps(trace: &Trace) {
    for note in &trace.skipped {
        warn(&printable(&format!("skipped {note}")));
    }
    for process in &trace.processes {
        let about = &process.about;
        let dropped = format!("{} dropped", count(about.dropped, "record"));
        let dropped = (about.dropped > 0).then_some(&dropped);
        for note in about.problems.iter().chain(dropped).chain(&about.warnings) {
            warn(&printable(&format!("{}: {note}", process.file_name())));
        }
    }
}
