//! One process's way from its spool to its database.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::attribution::Attribution;
use super::checkpoint::Checkpoint;
use super::spool::Spool;
use crate::layout::control;
use crate::output::count;
use crate::rocpd::writer::{Identity, Row, Totals, Writer};

/// Records per transaction, so that one busy process cannot starve the launcher's other duties.
const BATCH: usize = 100_000;
/// Spool files are freed once they are this large together, and twice the last checkpoint's size.
const LEAST_TO_FREE: u64 = 8 << 20;
/// Holds the name of the process's database, from before that file exists.
const DATABASE_NOTE: &str = "database";

/// The database that a collector began for the process with this spool.
pub fn database_of(spool_folder: &Path) -> Option<PathBuf> {
    let name = fs::read(spool_folder.join(DATABASE_NOTE)).ok()?;
    let output = spool_folder.parent()?.parent()?;
    Some(output.join(OsStr::from_bytes(&name))).filter(|file| file.is_file())
}

pub struct Recording {
    spool: Spool,
    attribution: Attribution,
    database: Database,
    last_time: u64,
    /// Its own collector is gone, perhaps long ago and on another machine.
    recovering: bool,
    /// The size of the spent spool files at which the next checkpoint is due.
    checkpoint_at: u64,
}

/// Created at the first row worth keeping: importing torch is not enough.
struct Database {
    folder: PathBuf,
    note: Option<PathBuf>,
    identity: Identity,
    writer: Option<Writer>,
    waiting: Vec<Row>,
}

impl Database {
    fn write(&mut self, row: Row) -> Result<()> {
        let worth_a_file = match &row {
            Row::Note { key, .. } => key == "problem",
            Row::Device { .. } => false,
            Row::Range(_) | Row::Dispatch(_) | Row::ApiCall(_) | Row::Allocation { .. } => true,
        };
        if self.writer.is_none() && !worth_a_file {
            self.waiting.push(row);
            return Ok(());
        }
        self.writer()?.write(row)
    }

    fn writer(&mut self) -> Result<&mut Writer> {
        if self.writer.is_none() {
            let writer = self.writer.insert(match &self.note {
                Some(note) => Writer::create_announced(&self.folder, &self.identity, |name| {
                    fs::write(note, name)
                })?,
                None => Writer::create(&self.folder, &self.identity)?,
            });
            self.waiting
                .drain(..)
                .try_for_each(|row| writer.write(row))?;
        }
        Ok(self.writer.as_mut().expect("just created"))
    }
}

impl Recording {
    pub fn open(spool_folder: &Path, output: &Path, run: &str) -> Result<Self> {
        let spool = Spool::open(spool_folder)?;
        let identity = Identity {
            pid: spool.fact(control::PID),
            parent_pid: spool.fact(control::PARENT_PID),
            start: spool.fact(control::STARTED),
            run: run.to_owned(),
        };
        Ok(Self {
            last_time: identity.start,
            recovering: false,
            checkpoint_at: LEAST_TO_FREE,
            spool,
            attribution: Attribution::default(),
            database: Database {
                folder: output.to_owned(),
                note: Some(spool_folder.join(DATABASE_NOTE)),
                identity,
                writer: None,
                waiting: Vec::new(),
            },
        })
    }

    /// Like [`Self::open`], for a spool that was left behind.
    pub fn reopen(spool_folder: &Path, output: &Path, run: &str) -> Result<Self> {
        let mut recording = Self::open(spool_folder, output, run)?;
        (recording.recovering, recording.database.note) = (true, None);
        if let Some((checkpoint, attribution)) = Checkpoint::load(spool_folder)? {
            recording.spool.seek(checkpoint.position)?;
            (recording.attribution, recording.last_time) = (attribution, checkpoint.last_time);
            if let Some(file) = &database_of(spool_folder) {
                let writer = Writer::resume(file, output, checkpoint.database)
                    .with_context(|| format!("cannot go on from {}", file.display()))?;
                recording.database.writer = Some(writer);
            } else {
                let problem = "the database that holds its earlier records has gone";
                recording.note("problem", problem.to_owned())?;
            }
        }
        Ok(recording)
    }

    pub fn note(&mut self, key: &str, value: String) -> Result<()> {
        let key = key.to_owned();
        self.database.write(Row::Note { key, value })
    }

    pub fn has_ended(&self) -> bool {
        self.spool.writer_is_gone() == Some(true)
    }

    /// Whether it is worth waiting for.
    pub fn is_live(&self) -> bool {
        if self.recovering {
            return self.spool.is_locked() == Some(true);
        }
        !self
            .spool
            .writer_is_gone()
            .unwrap_or(self.spool.fact(control::FINISHED) != 0)
    }

    /// Stores a batch of the records from before `horizon`. Returns whether more are waiting.
    pub fn advance(&mut self, horizon: u64) -> Result<bool> {
        let more = self.spool.drain(horizon, BATCH, |entry| {
            self.last_time = self.last_time.max(entry.time);
            self.attribution
                .apply(&entry)
                .map_or(Ok(()), |row| self.database.write(row))
        })?;
        for stream in self.spool.take_ended() {
            self.attribution.forget(stream);
        }
        if let Some(writer) = &mut self.database.writer
            && writer.commit()?
            && !self.recovering
            && self.spool.spent_bytes() >= self.checkpoint_at
        {
            let checkpoint = Checkpoint {
                position: self.spool.position(),
                database: writer.mark()?,
                last_time: self.last_time,
            };
            // Without one the files just stay, as they do on a full disk.
            self.checkpoint_at = match checkpoint.save(&mut self.attribution, self.spool.folder()) {
                Ok(size) => {
                    self.spool.free_spent();
                    LEAST_TO_FREE.max(2 * size)
                }
                Err(_) => 2 * self.checkpoint_at,
            };
        }
        Ok(more)
    }

    /// Stores all that is left. `None` if the process recorded nothing.
    pub fn finish(mut self, now: u64) -> Result<Option<Totals>> {
        let live = self.is_live();
        self.checkpoint_at = u64::MAX;
        loop {
            match self.advance(if live { now } else { u64::MAX }) {
                Ok(true) => {}
                Ok(false) => break,
                Err(error) if self.recovering => {
                    break self.note("problem", format!("not all was recovered: {error:#}"))?;
                }
                Err(error) => return Err(error),
            }
        }
        let finished = self.spool.fact(control::FINISHED);
        let end = self.last_time.max(finished);
        let unfinished = self.attribution.unfinished(end);
        let was_dismissed = unfinished.is_empty() && self.attribution.may_be_dismissed();
        for row in unfinished {
            self.database.write(row)?;
        }
        for (key, text) in self.attribution.cuts() {
            self.note(key, text)?;
        }
        let (unwritten, unanswered) = (
            self.spool.fact(control::DROPPED),
            self.attribution.unanswered_launches(),
        );
        let faults = self.spool.fact(control::FAULTS);
        if self.database.writer.is_none() && unwritten + unanswered + faults == 0 {
            return Ok(None);
        }

        let mut problems = Vec::new();
        if live && finished == 0 && self.recovering {
            problems.push("optrace was stopped, and the process is still running".to_owned());
        } else if live && finished == 0 {
            problems.push("the process was still running when the command ended".to_owned());
        } else if finished == 0 && !was_dismissed {
            problems.push(
                "the process ended abruptly (a signal, a crash, exec or os._exit)".to_owned(),
            );
        }
        if unwritten > 0 {
            problems.push(format!(
                "{} dropped inside the process",
                count(unwritten, "record")
            ));
        }
        if faults > 0 {
            problems.push(format!(
                "{} in optrace's hooks cost markers or details",
                count(faults, "fault")
            ));
        }
        if unanswered > 0 {
            let cause = if finished == 0 {
                ""
            } else {
                " (another user of CUPTI in the process can take their records)"
            };
            problems.push(format!(
                "{} launched but never reported{cause}",
                count(unanswered, "kernel")
            ));
        }
        for problem in problems {
            self.note("problem", problem)?;
        }
        let writer = self.database.writer()?;
        writer.finish(end, unwritten + unanswered).map(Some)
    }
}
