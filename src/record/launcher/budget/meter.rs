//! Measures a run's own files in its output folder, those of its other ranks included. Other runs may
//! use the folder too, and any file may vanish at any time.

use std::collections::{HashMap, HashSet};
use std::fs::{self, DirEntry, File};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::formats::parquet;
use crate::record::collector::run::{self, Description};
use crate::record::launcher::run_id;
use crate::support::files::{listing, size_below};

/// The start of the name of a pass's folder.
pub const PASS_PREFIX: &str = "pass_";
/// In a rank's spool: its size and its backlog, as two words. Ranks may be on several machines.
const USAGE_FILE: &str = "usage";

#[derive(Default)]
pub struct Usage {
    pub on_disk: u64,
    /// The part of that which is this launcher's spool.
    pub own_spool: u64,
    /// What other ranks' backlogs and the outside tools' records will add to the databases.
    pub promised: u64,
    pub launchers: u64,
}

/// A database that we did not write.
enum Neighbour {
    OfRun(Option<String>),
    /// Its writer has kept us out so far. Only what it has gained on this size counts.
    Unread(u64),
}

#[derive(Default)]
pub struct Meter {
    spool: PathBuf,
    job: Option<String>,
    /// The ids of the runs that share the limit.
    runs: HashSet<String>,
    /// The databases that this launcher has written.
    pub own: HashSet<PathBuf>,
    /// Whether each other spool shares the limit.
    spools: HashMap<PathBuf, bool>,
    neighbours: HashMap<PathBuf, Neighbour>,
    has_measured: bool,
}

impl Meter {
    pub fn begin(&mut self, run: &Description, spool: &Path) {
        (self.spool, self.job) = (spool.to_owned(), run.job.clone());
        self.runs.insert(run.id.clone());
    }

    /// Tells the other ranks. If the disk refuses, they go on with the last figures.
    pub fn publish(&self, spool: u64, backlog: u64) {
        if self.job.is_some() {
            let mut options = File::options();
            let file = options.write(true).create(true).truncate(false);
            let words = [spool, backlog].map(u64::to_le_bytes);
            let _ = (file.open(self.spool.join(USAGE_FILE)))
                .and_then(|file| file.write_all_at(words.as_flattened(), 0));
        }
    }

    /// `output` is the folder that the user named.
    pub fn measure(&mut self, output: &Path) -> Usage {
        let own_spool = size_below(&self.spool);
        let mut usage = Usage {
            on_disk: own_spool,
            own_spool,
            promised: 0,
            launchers: 1,
        };
        self.add_folder(output, true, &mut usage);
        self.has_measured = true;
        usage
    }

    fn add_folder(&mut self, folder: &Path, has_passes: bool, usage: &mut Usage) {
        for entry in listing(folder) {
            let (path, name) = (entry.path(), entry.file_name());
            let name = name.to_string_lossy();
            if run::is_spool(&path) {
                if path != self.spool && self.is_a_ranks(&path) {
                    let [spool, backlog] = published(&path).unwrap_or_default();
                    usage.on_disk = usage.on_disk.saturating_add(spool);
                    usage.promised = usage.promised.saturating_add(backlog);
                    usage.launchers += 1;
                }
            } else if name.starts_with('.') && self.runs.iter().any(|run| name.contains(run)) {
                // An outside tool's records are copied into the databases at the end.
                let bytes = size_below(&path);
                usage.on_disk += bytes;
                usage.promised += bytes;
            } else if name.ends_with(".db") || parquet::names::is_process_folder(&path) {
                usage.on_disk += self.counted_size(&path, &entry);
            } else if name.ends_with(".db-journal") && self.is_ours(&path.with_extension("db")) {
                usage.on_disk += size(&entry);
            } else if name.starts_with(PASS_PREFIX) && has_passes {
                self.add_folder(&path, false, usage);
            }
        }
    }

    fn is_a_ranks(&mut self, spool: &Path) -> bool {
        if self.job.is_some()
            && !self.spools.contains_key(spool)
            && let Ok(theirs) = run::describe(spool)
        {
            let is_live = matches!(run::abandoned(spool), Ok(None));
            let shares = self.runs.contains(&theirs.id) || is_live && theirs.job == self.job;
            self.runs.extend(shares.then_some(theirs.id));
            self.spools.insert(spool.to_owned(), shares);
        }
        self.spools.get(spool) == Some(&true)
    }

    fn is_ours(&self, database: &Path) -> bool {
        self.own.contains(database)
            || matches!(self.neighbours.get(database), Some(Neighbour::OfRun(Some(run))) if self.runs.contains(run))
    }

    fn counted_size(&mut self, database: &Path, entry: &DirEntry) -> u64 {
        if self.job.is_some() && !self.own.contains(database) {
            let at_first = || Neighbour::Unread(if self.has_measured { 0 } else { size(entry) });
            let neighbour = (self.neighbours.entry(database.to_owned())).or_insert_with(at_first);
            if let Neighbour::Unread(before) = *neighbour {
                match run_id::origin(database, Duration::ZERO) {
                    Ok((run, _)) => *neighbour = Neighbour::OfRun(run),
                    Err(_) => return size(entry).saturating_sub(before),
                }
            }
        }
        let counts = self.is_ours(database);
        if counts { size(entry) } else { 0 }
    }
}

fn published(spool: &Path) -> Option<[u64; 2]> {
    let bytes = fs::read(spool.join(USAGE_FILE)).ok()?;
    let words: [_; 2] = bytes.as_chunks().0.try_into().ok()?;
    Some(words.map(u64::from_le_bytes))
}

fn size(entry: &DirEntry) -> u64 {
    match entry.metadata() {
        Ok(facts) if facts.is_dir() => size_below(&entry.path()),
        facts => facts.map_or(0, |facts| facts.len()),
    }
}
