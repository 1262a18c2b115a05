//! Adds what a tool recorded to the databases of a run, one process at a time.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rusqlite::Connection;

use super::Request;
use super::join::Ours;
use crate::formats::ncu::brings;
use crate::formats::rocpd::file;
use crate::formats::rocpd::writer::Totals;
use crate::formats::{load, rocpd};
use crate::record::collector::Outcome;
use crate::support::terminal::count;
use crate::trace::counter::without_instance;
use crate::trace::{About, Id, Process, Tables, Trace};

/// What has been stored of all processes together.
#[derive(Default)]
pub struct Stored {
    pub kernels: u64,
    pub counters: BTreeSet<String>,
    pub has_a_value_but_0: bool,
    /// Those of the selection that some range matches.
    pub matched_globs: BTreeSet<String>,
    /// The databases that were added to, with their GUIDs.
    databases: Vec<(PathBuf, String)>,
}

pub struct Appender<'a> {
    pub output: &'a Path,
    pub outcome: &'a mut Outcome,
    /// The run, and the notes and problems that every database gets.
    pub common: About,
    pub request: &'a Request,
    pub stored: Stored,
}

/// One process: its place among the outcome's databases, if it has one, and its id.
#[derive(Clone, Copy)]
pub struct Target {
    database: Option<usize>,
    pub pid: u64,
    /// A later process has its id, by `exec` or by chance, and its files.
    pub is_superseded: bool,
}

impl Appender<'_> {
    /// Those that have a database, and those that only the tool has seen.
    pub fn targets(&self, seen: impl IntoIterator<Item = u64>) -> Result<Vec<Target>> {
        let mut by_pid: BTreeMap<u64, Vec<(i64, usize)>> = BTreeMap::new();
        for (index, file) in self.outcome.files().enumerate() {
            let sql = "SELECT pid, start FROM rocpd_info_process";
            let (pid, start): (i64, i64) = Connection::open(file)
                .and_then(|database| database.query_row(sql, [], |row| row.try_into()))
                .with_context(|| format!("cannot read {}", file.display()))?;
            let databases = by_pid.entry(pid.unsigned_abs()).or_default();
            databases.push((start, index));
        }
        // A process whose database failed will be recovered, and must not have two.
        if self.outcome.failures.is_empty() {
            for pid in seen {
                by_pid.entry(pid).or_default();
            }
        }
        let mut targets = Vec::new();
        for (pid, mut databases) in by_pid {
            databases.sort_unstable();
            let target = |database, is_superseded| Target {
                database,
                pid,
                is_superseded,
            };
            let last = databases.pop().map(|(_, index)| index);
            targets.extend(databases.iter().map(|it| target(Some(it.1), true)));
            targets.push(target(last, false));
        }
        Ok(targets)
    }

    /// Stores what `join` makes of the process's ranges, and returns whether it could. A failure
    /// costs only this process.
    pub fn add(&mut self, target: Target, join: impl FnOnce(&Ours) -> (Process, Tables)) -> bool {
        let Err(error) = self.try_add(target, join) else {
            return true;
        };
        self.outcome.fail(&format!("process {}", target.pid), error);
        false
    }

    fn try_add(
        &mut self,
        target: Target,
        join: impl FnOnce(&Ours) -> (Process, Tables),
    ) -> Result<()> {
        let totals = target.database.map(|at| &mut self.outcome.databases[at]);
        let mut trace = match &totals {
            Some(totals) => load::read(std::slice::from_ref(&totals.file), &[])?,
            None => Trace::default(),
        };
        let mut recorded = trace.processes.pop().unwrap_or_default();
        recorded.about.pid = Some(target.pid);
        let ours = Ours::new(&recorded, &trace.tables, &self.request.selection)?;
        for glob in &self.request.selection {
            if ours.has_match(glob)? {
                self.stored.matched_globs.insert(glob.clone());
            }
        }
        let (mut added, tables) = join(&ours);
        if totals.is_none() && added.work.is_empty() && added.about.problems.is_empty() {
            return Ok(());
        }
        let about = &mut added.about;
        (about.pid, about.run) = (Some(target.pid), self.common.run.clone());
        about.notes.extend_from_slice(&self.common.notes);
        about.problems.extend_from_slice(&self.common.problems);
        about.warnings.extend_from_slice(&self.common.warnings);
        let problems = about.problems.clone();
        let kernels = added.kernels(&tables).count() as u64;
        // Otherwise only the estimates tell which kernels stay without a value.
        if !self.request.multiplexes {
            note_missing_values(&mut added, &tables, kernels, &self.request.counters());
        }
        self.stored.kernels += kernels;
        let names = added.counter_names().into_iter();
        (self.stored.counters).extend(names.map(|name| tables.texts[Id::new(name)].to_string()));
        self.stored.has_a_value_but_0 |= added.counters.iter().any(|counter| counter.value != 0.0);

        match (totals, recorded.about.guid) {
            (Some(totals), Some(guid)) => {
                rocpd::export::append(&totals.file, &guid, &added, &tables)
                    .with_context(|| format!("cannot write {}", totals.file.display()))?;
                totals.kernels += kernels;
                totals.problems.extend(problems);
                self.stored.databases.push((totals.file.clone(), guid));
            }
            _ => {
                let file = self.create(added, tables)?;
                self.outcome.databases.push(Totals {
                    file,
                    kernels,
                    problems,
                    ..Totals::default()
                });
            }
        }
        Ok(())
    }

    /// Tells the user and the databases something that is known only once all are stored.
    pub fn warn(&self, warning: String) -> Result<()> {
        crate::support::terminal::warn(&warning);
        let mut added = Process::default();
        added.about.warnings.push(warning);
        self.stored.databases.iter().try_for_each(|(file, guid)| {
            rocpd::export::append(file, guid, &added, &Tables::default())
                .with_context(|| format!("cannot write {}", file.display()))
        })
    }

    /// For a process that used the GPU without PyTorch.
    fn create(&self, mut process: Process, tables: Tables) -> Result<PathBuf> {
        let system = rustix::system::uname();
        let file = file::claim(self.output, process.about.pid.unwrap_or(0), |_| Ok(()))?;
        process.about.guid = Some(uuid::Uuid::now_v7().to_string());
        process.about.host = Some(system.nodename().to_string_lossy().into_owned());
        process.about.rank = crate::protocol::settings::rank();
        let trace = Trace {
            tables,
            processes: vec![process],
            ..Trace::default()
        };
        rocpd::export::write(&trace, false, &file)
            .inspect_err(|_| drop(std::fs::remove_file(&file)))
            .with_context(|| format!("cannot write {}", file.display()))?;
        Ok(file)
    }
}

/// A sum over kernels that lack a value is too low.
fn note_missing_values(added: &mut Process, tables: &Tables, kernels: u64, wanted: &[String]) {
    for wanted in wanted {
        let values = added
            .counters
            .iter()
            .filter(|counter| brings(wanted, without_instance(&tables.texts[counter.name])));
        let counted: foldhash::HashSet<_> = values.map(|counter| counter.work).collect();
        let lacking = kernels.saturating_sub(counted.len() as u64);
        if lacking > 0 {
            let kernels = count(kernels, "kernel");
            let warning = format!("{wanted} has no value for {lacking} of {kernels}");
            added.about.warnings.push(warning);
        }
    }
}
