//! One process's way from its spool to its database.

use std::path::{Path, PathBuf};

use anyhow::Result;

use super::Outcome;
use super::attribution::Attribution;
use super::spool::Spool;
use crate::layout::control;
use crate::output::count;
use crate::rocpd::writer::{Identity, Row, Writer};

/// Records per transaction, so that one busy process cannot starve the launcher's other duties.
const BATCH: usize = 100_000;

pub struct Recording {
    spool: Spool,
    attribution: Attribution,
    database: Database,
    last_time: u64,
}

/// Created at the first row worth keeping: importing torch is not enough.
struct Database {
    folder: PathBuf,
    identity: Identity,
    writer: Option<Writer>,
    waiting: Vec<Row>,
}

impl Database {
    fn write(&mut self, row: Row) -> Result<()> {
        let worth_a_file = match &row {
            Row::Note { key, .. } => key == "problem",
            Row::Device { .. } => false,
            Row::Range(_) | Row::Dispatch(_) => true,
        };
        if self.writer.is_none() && !worth_a_file {
            self.waiting.push(row);
            return Ok(());
        }
        self.writer()?.write(row)
    }

    fn writer(&mut self) -> Result<&mut Writer> {
        if self.writer.is_none() {
            let writer = self
                .writer
                .insert(Writer::create(&self.folder, &self.identity)?);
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
            spool,
            attribution: Attribution::default(),
            database: Database {
                folder: output.to_owned(),
                identity,
                writer: None,
                waiting: Vec::new(),
            },
        })
    }

    pub fn has_ended(&self) -> bool {
        self.spool.writer_is_gone() == Some(true)
    }

    /// Whether it is worth waiting for.
    pub fn is_live(&self) -> bool {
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
        if let Some(writer) = &mut self.database.writer {
            writer.commit()?;
            self.spool.delete_spent();
        }
        Ok(more)
    }

    /// Stores all that is left. `None` if the process recorded nothing.
    pub fn finish(mut self, now: u64) -> Result<Option<Outcome>> {
        let live = self.is_live();
        while self.advance(if live { now } else { u64::MAX })? {}
        let finished = self.spool.fact(control::FINISHED);
        let end = self.last_time.max(finished);
        for row in self.attribution.unfinished(end) {
            self.database.write(row)?;
        }
        let (unwritten, unanswered) = (
            self.spool.fact(control::DROPPED),
            self.attribution.unanswered_launches(),
        );
        if self.database.writer.is_none() && unwritten + unanswered == 0 {
            return Ok(None);
        }

        let mut problems = Vec::new();
        if live && finished == 0 {
            problems.push("the process was still running when the command ended".to_owned());
        } else if finished == 0 {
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
        let writer = self.database.writer()?;
        for problem in problems {
            writer.write(Row::Note {
                key: "problem".to_owned(),
                value: problem,
            })?;
        }
        let totals = writer.finish(end, unwritten + unanswered)?;
        self.spool.delete_spent();
        Ok(Some(Outcome::Written(totals)))
    }
}
