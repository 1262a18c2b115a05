//! The collector: runs in the launcher, and turns each process's spool into a database.

mod attribution;
mod checkpoint;
mod owners;
mod recording;
mod recovery;
pub mod run;
mod spool;
mod unrecorded;

use std::collections::HashSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::{fs, mem};

use anyhow::Result;
use rustix::time::{ClockId, clock_gettime};

use crate::layout::control;
use crate::rocpd::writer::{Identity, Row, Totals, Writer};
use recording::Recording;
pub use recovery::{has_spools, recover};
use unrecorded::Unrecorded;

/// Far more than the agent's clocks can lag behind the real one, in nanoseconds.
const CLOCK_MARGIN: u64 = 1_000_000;

/// What became of one process's records.
pub enum Outcome {
    Written(Totals),
    /// Its spool is left as it was.
    Failed {
        what: String,
        error: anyhow::Error,
    },
}

pub struct Collector {
    spool: PathBuf,
    output: PathBuf,
    run: String,
    seen: HashSet<OsString>,
    recordings: Vec<(PathBuf, Recording)>,
    outcomes: Vec<Outcome>,
    lost_spool: bool,
    unrecorded: Unrecorded,
}

impl Collector {
    pub fn new(spool: &Path, output: &Path, run: String) -> Self {
        Self {
            spool: spool.to_owned(),
            output: output.to_owned(),
            run,
            seen: HashSet::new(),
            recordings: Vec::new(),
            outcomes: Vec::new(),
            lost_spool: false,
            unrecorded: Unrecorded::open(spool),
        }
    }

    /// Collects a batch from every process. Returns whether more is waiting. A failure costs only
    /// the process concerned, and never disturbs the program.
    pub fn poll(&mut self) -> bool {
        self.find_new_processes();
        let mut more = false;
        for (folder, mut recording) in mem::take(&mut self.recordings) {
            let ended = recording.has_ended();
            match recording.advance(now() - CLOCK_MARGIN) {
                Ok(false) if ended => self.complete(&folder, recording),
                Ok(waiting) => {
                    more |= waiting;
                    self.recordings.push((folder, recording));
                }
                Err(error) => self.conclude(&folder, Err(error)),
            }
        }
        more
    }

    /// Gives a process that could not be recorded a database that says so.
    pub fn add_lost_process(&mut self, pid: u32, problem: String) {
        let identity = Identity {
            pid: pid.into(),
            parent_pid: 0,
            start: now(),
            run: self.run.clone(),
        };
        let written = Writer::create(&self.output, &identity).and_then(|mut writer| {
            let (key, value) = ("problem".to_owned(), problem);
            writer.write(Row::Note { key, value })?;
            writer.finish(identity.start, 0)
        });
        self.outcomes.push(written.map_or_else(
            |error| Outcome::Failed {
                what: format!("process {pid}"),
                error,
            },
            Outcome::Written,
        ));
    }

    pub fn has_live_processes(&mut self) -> bool {
        self.find_new_processes();
        self.recordings
            .iter()
            .any(|(_, recording)| recording.is_live())
    }

    pub fn finish(mut self) -> Vec<Outcome> {
        self.find_new_processes();
        for (folder, recording) in mem::take(&mut self.recordings) {
            self.complete(&folder, recording);
        }
        self.outcomes
    }

    fn find_new_processes(&mut self) {
        for (pid, problem) in self.unrecorded.take() {
            self.add_lost_process(pid, problem);
        }
        let entries = match fs::read_dir(&self.spool) {
            Ok(entries) => entries,
            Err(error) => {
                if !mem::replace(&mut self.lost_spool, true) {
                    let error = anyhow::Error::new(error)
                        .context(format!("cannot read {}", self.spool.display()));
                    self.outcomes.push(Outcome::Failed {
                        what: "the command".to_owned(),
                        error,
                    });
                }
                return;
            }
        };
        for entry in entries.flatten() {
            let folder = entry.path();
            if !self.seen.contains(&entry.file_name()) && folder.join(control::FILE).exists() {
                self.seen.insert(entry.file_name());
                match Recording::open(&folder, &self.output, &self.run) {
                    Ok(recording) => self.recordings.push((folder, recording)),
                    Err(error) => self.conclude(&folder, Err(error)),
                }
            }
        }
    }

    fn complete(&mut self, folder: &Path, recording: Recording) {
        self.conclude(folder, recording.finish(now()));
    }

    fn conclude(&mut self, folder: &Path, result: Result<Option<Totals>>) {
        match result {
            Ok(totals) => {
                self.outcomes.extend(totals.map(Outcome::Written));
                // This file goes first, so that half a spool is never recovered.
                let _ = fs::remove_file(folder.join(control::FILE));
                let _ = fs::remove_dir_all(folder);
            }
            Err(error) => {
                let name = folder.file_name().unwrap_or_default().to_string_lossy();
                let what = format!("process {}", name.split('-').next().unwrap_or_default());
                self.outcomes.push(Outcome::Failed { what, error });
            }
        }
    }
}

/// The agent's clock.
pub fn now() -> u64 {
    let time = clock_gettime(ClockId::Boottime);
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}
