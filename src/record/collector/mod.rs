//! The collector: runs in the launcher, and turns each process's spool into a database.

mod attribution;
mod captures;
mod checkpoint;
mod cutoff;
mod database;
mod ended;
mod ending;
mod failure_pipe;
mod owners;
mod quota;
mod recording;
mod recovery;
pub mod run;
mod size_limit;
mod slices;
mod spool;
mod store;
mod words;

use std::collections::{HashSet, VecDeque};
use std::ffi::OsString;
use std::panic::{self, AssertUnwindSafe};
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, mem, process};

use anyhow::{Error, Result, anyhow};
use rustix::process::{Resource, getrlimit};
use rustix::time::{ClockId, clock_gettime};

use crate::formats::rocpd::writer::Totals;
use crate::protocol::records::control;
use crate::support::files::listing;
use database::write_problem;
use ended::AllEnded;
use failure_pipe::FailurePipe;
use recording::Recording;
pub use recovery::{Recovered, has_abandoned_spools, has_spools};
use run::Description;
pub use size_limit::SizeLimit;
pub use store::Store;

/// Far more than the agent's clocks can lag behind the real one, in nanoseconds.
const CLOCK_MARGIN: u64 = 1_000_000;
/// No more databases than this stay open between batches. Each takes up to 3 MB of memory.
const MOST_OPEN: u64 = 32;
/// The processes share so many bytes for their waiting rows of Parquet, and as many for the packed ones.
const PARQUET_MEMORY: usize = 96 << 20;
/// File descriptors for all else: one more database, listings, checkpoints and relaying signals.
const SPARE_FILES: u64 = 24;
/// A database that has had no row for this long makes way for others.
const IDLE: Duration = Duration::from_secs(2);

/// What became of a run's records.
#[derive(Default)]
pub struct Outcome {
    pub databases: Vec<Totals>,
    /// A process that failed keeps its spool as it was.
    pub failures: Vec<Error>,
    pub has_reached_the_limit: bool,
}

impl Outcome {
    pub fn is_empty(&self) -> bool {
        self.databases.is_empty() && self.failures.is_empty()
    }

    pub fn files(&self) -> impl Iterator<Item = &Path> {
        self.databases.iter().map(|totals| &*totals.file)
    }

    pub fn fail(&mut self, whose: &str, error: Error) {
        let what = format!("the trace of {whose} is incomplete");
        self.failures.push(error.context(what));
    }

    fn add(&mut self, pid: u32, result: Result<Totals>) {
        match result {
            Ok(totals) => self.databases.push(totals),
            Err(error) => self.fail(&format!("process {pid}"), error),
        }
    }
}

pub struct Collector {
    spool: PathBuf,
    output: PathBuf,
    run: Description,
    seen: HashSet<OsString>,
    recordings: VecDeque<Recording>,
    ended: AllEnded,
    outcome: Outcome,
    lost_spool: bool,
    failure_pipe: FailurePipe,
    most_open: usize,
    pub limit: SizeLimit,
    /// Whether some database has been told of the size limit.
    has_noted: bool,
    /// The database that tells of the limit, if no process's does.
    limit_note: Option<Result<Totals>>,
}

impl Collector {
    pub fn new(spool: &Path, output: &Path, run: &Description, limit: SizeLimit) -> Self {
        Self {
            spool: spool.to_owned(),
            output: output.to_owned(),
            run: run.clone(),
            seen: HashSet::new(),
            recordings: VecDeque::new(),
            ended: AllEnded::default(),
            outcome: Outcome::default(),
            lost_spool: false,
            failure_pipe: FailurePipe::open(spool),
            most_open: most_open_databases(),
            limit,
            has_noted: false,
            limit_note: None,
        }
    }

    /// Collects a batch from every process, and calls `between` after each. Returns whether more is
    /// waiting. A failure costs only the process concerned, and never disturbs the program.
    pub fn poll(&mut self, mut between: impl FnMut()) -> bool {
        let written = self.limit.written();
        self.find_new_processes();
        self.ended.rest(&mut self.outcome);
        let is_open = |recording: &Recording| usize::from(recording.database.is_open());
        let mut open: usize = self.recordings.iter().map(is_open).sum();
        let (mut more, mut is_drained) = (false, true);
        for _ in 0..self.recordings.len() {
            let Some(mut recording) = self.recordings.pop_front() else {
                break;
            };
            open -= is_open(&recording);
            // Readers keep too many databases from closing, so these records wait in the spool.
            if open > self.most_open && !recording.database.is_open() {
                is_drained = false;
                self.recordings.push_back(recording);
                continue;
            }
            let ended = recording.has_ended();
            match self.advance(&mut recording, open) {
                // Finishing would wait for the database's reader.
                Ok(false) if ended && recording.database.is_committed() => {
                    let folder = recording.folder().to_owned();
                    let result = self.store_the_rest(&mut recording);
                    if let Ok(Some(totals)) = &result {
                        self.ended.add(recording.retire(totals), &mut self.outcome);
                    }
                    self.conclude(&folder, result);
                }
                Ok(waiting) => {
                    more |= waiting;
                    open += is_open(&recording);
                    self.recordings.push_back(recording);
                }
                Err(error) => self.conclude(recording.folder(), Err(error)),
            }
            between();
        }
        // Processes pay a little late, and what a failed one writes is never read.
        if is_drained && !more {
            self.limit.quota.settled = written;
            self.note_the_limit();
        }
        more
    }

    /// `open` is the number of other databases that are open.
    fn advance(&mut self, recording: &mut Recording, open: usize) -> Result<bool> {
        let horizon = now() - CLOCK_MARGIN;
        self.limit.share_the_stop();
        let processes = self.recordings.len() + 1;
        self.limit.quota.processes = processes as u64;
        let more = contain(|| recording.advance(horizon, &mut self.limit.quota))?;
        self.limit.share_the_stop();
        // `attach` has just told its user to read the window.
        let is_paused = self.run.standby && !more && !recording.is_window_open();
        if let Some(writer) = recording.database.parquet() {
            contain(|| match is_paused {
                true => writer.pause(),
                false => writer.fit(PARQUET_MEMORY / processes),
            })?;
        }
        if open >= self.most_open || recording.idle_time() > IDLE {
            recording.database.close()?;
        }
        Ok(more)
    }

    /// Has each process drop its oldest slice, if the run sheds and room is short. Returns whether any did.
    pub fn make_room(&mut self) -> bool {
        let Some(is_urgent) = self.limit.quota.shortage().filter(|_| self.run.sheds) else {
            return false;
        };
        let live = Vec::from_iter(self.recordings.iter().filter_map(Recording::slices));
        if self.ended.shed(&live, is_urgent, &mut self.outcome) {
            return true;
        }
        let mut has_shed = false;
        for mut recording in mem::take(&mut self.recordings) {
            let was_open = recording.database.is_open();
            let shed = || {
                has_shed |= recording.shed(is_urgent)?;
                if was_open {
                    Ok(())
                } else {
                    recording.database.close()
                }
            };
            match contain(shed) {
                Ok(()) => self.recordings.push_back(recording),
                Err(error) => self.conclude(recording.folder(), Err(error)),
            }
        }
        has_shed
    }

    /// The number of processes whose databases are not finished.
    pub fn processes(&self) -> usize {
        self.recordings.len()
    }

    /// Whether nobody would notice a later round: rows wait for their part anyway, no window is about
    /// to be read, and the size limit is far.
    pub fn can_wait(&self) -> bool {
        self.run.store == Store::Parquet && !self.run.standby && self.limit.quota.room > 1 << 30
    }

    /// The bytes that the databases will gain from the records so far.
    pub fn backlog(&self) -> u64 {
        let unwritten = self.recordings.iter().map(|it| it.database.unwritten());
        self.limit.backlog().saturating_add(unwritten.sum())
    }

    pub fn databases(&self) -> impl Iterator<Item = &Path> {
        let recordings = self.recordings.iter();
        let growing = recordings.filter_map(|recording| recording.database.file());
        growing.chain(self.outcome.files())
    }

    /// Processes that start after the stop have no database, so some other must tell of it.
    fn note_the_limit(&mut self) {
        let is_due = (self.recordings.iter()).any(|it| it.database.file().is_some());
        if self.limit.is_reached() && !is_due && !mem::replace(&mut self.has_noted, true) {
            let (pid, problem) = (process::id(), self.limit.quota.problem());
            self.limit_note = Some(write_problem(&self.output, &self.run, pid, problem));
        }
    }

    /// Gives a process that could not be recorded a database that says so.
    pub fn add_lost_process(&mut self, pid: u32, problem: String) {
        let written = write_problem(&self.output, &self.run, pid, problem);
        self.outcome.add(pid, written);
    }

    pub fn has_live_processes(&mut self) -> bool {
        self.find_new_processes();
        self.recordings.iter().any(Recording::is_live)
    }

    /// Finishes every database, and lets `add_gpu_work` add an outside tool's records to them.
    ///
    /// A process that is still running keeps its spool, from which a recovery makes its database
    /// anew. That would lose what was added, so then it keeps its spool only if it has no database.
    pub fn finish(mut self, add_gpu_work: Option<impl FnOnce(&mut Outcome)>) -> Outcome {
        let is_added_to = add_gpu_work.is_some();
        self.find_new_processes();
        for mut recording in mem::take(&mut self.recordings) {
            let (folder, is_live) = (recording.folder().to_owned(), recording.is_live());
            match self.store_the_rest(&mut recording) {
                Ok(totals) if is_live && !(is_added_to && totals.is_some()) => {
                    self.outcome.databases.extend(totals);
                }
                result => self.conclude(&folder, result),
            }
        }
        self.note_the_limit();
        if let Some(add) = add_gpu_work {
            add(&mut self.outcome);
        }
        if let Some(written) = self.limit_note {
            self.outcome.add(process::id(), written);
        }
        self.outcome.has_reached_the_limit = self.limit.is_reached();
        self.outcome
    }

    fn find_new_processes(&mut self) {
        for (pid, problem) in self.failure_pipe.take() {
            self.add_lost_process(pid, problem);
        }
        let entries = match fs::read_dir(&self.spool) {
            Ok(entries) => entries,
            Err(_) if mem::replace(&mut self.lost_spool, true) => return,
            Err(error) => {
                let error = anyhow!(error).context(format!("cannot read {}", self.spool.display()));
                return self.outcome.fail("the command", error);
            }
        };
        for entry in entries.flatten() {
            let folder = entry.path();
            if !self.seen.contains(&entry.file_name()) && folder.join(control::FILE).exists() {
                self.seen.insert(entry.file_name());
                match Recording::open(&folder, &self.output, &self.run) {
                    Ok(recording) => self.recordings.push_back(recording),
                    Err(error) => self.conclude(&folder, Err(error)),
                }
            }
        }
    }

    fn store_the_rest(&mut self, recording: &mut Recording) -> Result<Option<Totals>> {
        self.limit.share_the_stop();
        let totals = contain(|| recording.finish(now(), &mut self.limit.quota))?;
        self.has_noted |= self.limit.is_reached() && totals.is_some();
        self.limit.share_the_stop();
        Ok(totals)
    }

    fn conclude(&mut self, folder: &Path, result: Result<Option<Totals>>) {
        match result {
            Ok(totals) => {
                self.outcome.databases.extend(totals);
                // This file goes first, so that half a spool is never recovered.
                let _ = fs::remove_file(folder.join(control::FILE));
                let _ = fs::remove_dir_all(folder);
            }
            Err(error) => {
                let name = folder.file_name().unwrap_or_default().to_string_lossy();
                let pid = name.split('-').next().unwrap_or_default();
                self.outcome.fail(&format!("process {pid}"), error);
            }
        }
    }
}

/// An open database takes a second descriptor for its journal. We never raise our limit, so the
/// command has the limits that it would have alone.
fn most_open_databases() -> usize {
    let in_use = listing("/proc/self/fd").count() as u64;
    let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    (limit.saturating_sub(in_use + SPARE_FILES) / 2).min(MOST_OPEN) as usize
}

/// Turns a panic into an error, as a bug of ours must not end us before the command.
pub fn contain<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    panic::catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| {
        Err(anyhow!(
            "optrace met a bug of its own, which is named above"
        ))
    })
}

/// The agent's clock.
pub fn now() -> u64 {
    let time = clock_gettime(ClockId::Boottime);
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}
