//! One process's database. It is created at the first row worth keeping, as importing torch is not
//! enough, and it can be closed between batches, as a job may have more processes than we have files.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::now;
use super::run::Description;
use super::store::{Mark, Place, Store, Writer};
use crate::formats::parquet::live;
use crate::formats::rocpd::writer::{self as rocpd, Identity, Row, Totals};
use crate::protocol::note::Topic;
use crate::protocol::records::Fact;

/// Holds the name of the process's database, from before that file exists.
const NOTE: &str = "database";

/// The database that a collector began for the process with this spool.
pub fn database_of(spool_folder: &Path) -> Option<PathBuf> {
    let name = fs::read(spool_folder.join(NOTE)).ok()?;
    let output = spool_folder.parent()?.parent()?;
    Some(output.join(OsStr::from_bytes(&name))).filter(|file| file.exists())
}

/// Writes a database that only says why a process was not recorded.
pub fn write_problem(
    folder: &Path,
    run: &Description,
    pid: u32,
    problem: String,
) -> Result<Totals> {
    let identity = Identity {
        pid: pid.into(),
        parent_pid: 0,
        start: now(),
        run: run.id.clone(),
        sheds: false,
    };
    let mut writer = Writer::create(run.store, folder, &identity, |_| Ok(()))?;
    writer.write(Row::Note(Topic::Problem, problem))?;
    writer.finish(identity.start, 0)
}

#[derive(Default)]
pub struct Database {
    store: Store,
    folder: PathBuf,
    /// The spool folder in which to note the file's name.
    announced_in: Option<PathBuf>,
    identity: Identity,
    file: Option<PathBuf>,
    writer: Option<Writer>,
    /// Where to go on, while the file is closed.
    closed_at: Option<rocpd::Mark>,
    waiting: Vec<Row>,
    has_uncommitted_rows: bool,
}

impl Database {
    pub fn new(
        store: Store,
        folder: &Path,
        identity: Identity,
        announced_in: Option<&Path>,
    ) -> Self {
        Self {
            store,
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
        self.writer = Some(writer);
        Ok(())
    }

    /// `None` until it has been created.
    pub fn file(&self) -> Option<&Path> {
        self.file.as_deref()
    }

    /// Parquet keeps no file open.
    pub fn is_open(&self) -> bool {
        matches!(self.writer, Some(Writer::Rocpd(_)))
    }

    /// About how many bytes wait in memory for the end of their part.
    pub fn unwritten(&self) -> u64 {
        match &self.writer {
            Some(Writer::Parquet(writer)) => writer.unwritten(),
            _ => 0,
        }
    }

    /// `None` for a database, whose rows never wait in memory for long.
    pub fn parquet(&mut self) -> Option<&mut live::Writer> {
        match &mut self.writer {
            Some(Writer::Parquet(writer)) => Some(writer),
            _ => None,
        }
    }

    pub fn is_committed(&self) -> bool {
        !self.has_uncommitted_rows
    }

    /// Whether writing this row would create the file.
    pub fn begins_with(&self, row: &Row) -> bool {
        self.file.is_none()
            && match row {
                Row::Note(topic, _) => matches!(topic, Topic::Problem | Topic::Step),
                Row::Range(range) => !range.details.capture_only,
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
        // A part ends after some time, with or without new rows.
        if self.has_uncommitted_rows || self.parquet().is_some() {
            self.has_uncommitted_rows = !self.writer()?.commit()?;
        }
        Ok(())
    }

    /// `None` unless the file is open, and all its rows are committed. It ends a part.
    pub fn mark(&mut self) -> Result<Option<Mark>> {
        let writer = self.writer.as_mut().filter(|_| !self.has_uncommitted_rows);
        writer.map(Writer::mark).transpose()
    }

    /// Like [`Self::mark`], for the end of a slice.
    pub fn place(&mut self) -> Result<Option<Place>> {
        let writer = self.writer.as_mut().filter(|_| !self.has_uncommitted_rows);
        writer.map(Writer::place).transpose()
    }

    /// As [`Writer::give_up`]. `time` is that of the last record before `place`.
    pub fn give_up(&mut self, time: u64, place: &Place) -> Result<()> {
        self.write_if_kept(Row::Note(Topic::DetailFrom, time.to_string()))?;
        self.writer()?.give_up(place);
        self.commit()
    }

    pub fn shed(&mut self, place: &Place) -> Result<()> {
        self.has_uncommitted_rows = true;
        self.writer()?.shed(place)?;
        self.commit()
    }

    /// Frees its file descriptors and SQLite's memory until the next row, if all is committed.
    pub fn close(&mut self) -> Result<()> {
        if let Some(Writer::Rocpd(writer)) = &self.writer
            && self.is_committed()
        {
            (self.closed_at, self.writer) = (Some(writer.mark()?), None);
        }
        Ok(())
    }

    pub fn finish(&mut self, end: u64, dropped: u64) -> Result<Totals> {
        self.has_uncommitted_rows = false;
        self.writer()?.finish(end, dropped)
    }

    fn writer(&mut self) -> Result<&mut Writer> {
        let writer = match (self.writer.take(), self.closed_at.take()) {
            (Some(writer), _) => writer,
            (None, Some(mark)) => Writer::Rocpd(rocpd::Writer::reopen(mark)?.into()),
            (None, None) => self.create()?,
        };
        Ok(self.writer.insert(writer))
    }

    fn create(&mut self) -> Result<Writer> {
        let mut writer = Writer::create(self.store, &self.folder, &self.identity, |name| {
            let spool = self.announced_in.as_ref();
            spool.map_or(Ok(()), |spool| fs::write(spool.join(NOTE), name))
        })?;
        self.file = Some(writer.file().to_owned());
        (self.waiting.drain(..)).try_for_each(|row| writer.write(row))?;
        Ok(writer)
    }
}
