//! One process's database. It is created at the first row worth keeping, as importing torch is not
//! enough, and it can be closed between batches, as a job may have more processes than we have files.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::now;
use crate::formats::rocpd::writer::{Identity, Mark, Row, Totals, Writer};
use crate::protocol::note::Topic;
use crate::protocol::records::Fact;

/// Holds the name of the process's database, from before that file exists.
const NOTE: &str = "database";

/// The database that a collector began for the process with this spool.
pub fn database_of(spool_folder: &Path) -> Option<PathBuf> {
    let name = fs::read(spool_folder.join(NOTE)).ok()?;
    let output = spool_folder.parent()?.parent()?;
    Some(output.join(OsStr::from_bytes(&name))).filter(|file| file.is_file())
}

/// Writes a database that only says why a process was not recorded.
pub fn write_problem(folder: &Path, run: &str, pid: u32, problem: String) -> Result<Totals> {
    let identity = Identity {
        pid: pid.into(),
        parent_pid: 0,
        start: now(),
        run: run.to_owned(),
    };
    let mut writer = Writer::create(folder, &identity)?;
    writer.write(Row::Note(Topic::Problem, problem))?;
    writer.finish(identity.start, 0)
}

#[derive(Default)]
pub struct Database {
    folder: PathBuf,
    /// The spool folder in which to note the file's name.
    announced_in: Option<PathBuf>,
    identity: Identity,
    file: Option<PathBuf>,
    writer: Option<Box<Writer>>,
    /// Where to go on, while the file is closed.
    closed_at: Option<Mark>,
    waiting: Vec<Row>,
    has_uncommitted_rows: bool,
}

impl Database {
    pub fn new(folder: &Path, identity: Identity, announced_in: Option<&Path>) -> Self {
        Self {
            folder: folder.to_owned(),
            announced_in: announced_in.map(Path::to_owned),
            identity,
            ..Self::default()
        }
    }

    /// Goes on in a copy of a database that was left unfinished.
    pub fn resume(&mut self, original: &Path, mark: Mark) -> Result<()> {
        let writer = Writer::resume(original, &self.folder, mark)
            .with_context(|| format!("cannot go on from {}", original.display()))?;
        self.file = Some(writer.file().to_owned());
        self.writer = Some(Box::new(writer));
        Ok(())
    }

    /// `None` until it has been created.
    pub fn file(&self) -> Option<&Path> {
        self.file.as_deref()
    }

    pub fn is_open(&self) -> bool {
        self.writer.is_some()
    }

    pub fn is_committed(&self) -> bool {
        !self.has_uncommitted_rows
    }

    /// Whether writing this row would create the file.
    pub fn begins_with(&self, row: &Row) -> bool {
        self.file.is_none()
            && match row {
                Row::Note(topic, _) => *topic == Topic::Problem,
                Row::Device { .. } => false,
                // A forked child frees its parent's blocks, and has its models.
                Row::Memory(block) => block.fact != Fact::Freed && !block.fact.is_a_use(),
                _ => true,
            }
    }

    pub fn write(&mut self, row: Row) -> Result<()> {
        if self.begins_with(&row) {
            self.writer()?;
        }
        self.write_if_kept(row)
    }

    /// Writes a row that is no reason to create the file.
    pub fn write_if_kept(&mut self, row: Row) -> Result<()> {
        if self.file.is_none() {
            self.waiting.push(row);
            return Ok(());
        }
        self.has_uncommitted_rows = true;
        self.writer()?.write(row)
    }

    /// While someone reads the database, the rows wait for a later commit.
    pub fn commit(&mut self) -> Result<()> {
        if self.has_uncommitted_rows {
            self.has_uncommitted_rows = !self.writer()?.commit()?;
        }
        Ok(())
    }

    /// `None` unless the file is open, and all its rows are committed.
    pub fn mark(&self) -> Result<Option<Mark>> {
        let writer = self.writer.as_ref().filter(|_| self.is_committed());
        writer.map(|writer| writer.mark()).transpose()
    }

    /// Frees its file descriptors and SQLite's memory until the next row, if all is committed.
    pub fn close(&mut self) -> Result<()> {
        if let Some(mark) = self.mark()? {
            (self.closed_at, self.writer) = (Some(mark), None);
        }
        Ok(())
    }

    pub fn finish(mut self, end: u64, dropped: u64) -> Result<Totals> {
        self.writer()?.finish(end, dropped)
    }

    fn writer(&mut self) -> Result<&mut Writer> {
        let writer = match (self.writer.take(), self.closed_at.take()) {
            (Some(writer), _) => writer,
            (None, Some(mark)) => Box::new(Writer::reopen(mark)?),
            (None, None) => Box::new(self.create()?),
        };
        Ok(self.writer.insert(writer))
    }

    fn create(&mut self) -> Result<Writer> {
        let mut writer = Writer::create_announced(&self.folder, &self.identity, |name| {
            let spool = self.announced_in.as_ref();
            spool.map_or(Ok(()), |spool| fs::write(spool.join(NOTE), name))
        })?;
        self.file = Some(writer.file().to_owned());
        (self.waiting.drain(..)).try_for_each(|row| writer.write(row))?;
        Ok(writer)
    }
}
