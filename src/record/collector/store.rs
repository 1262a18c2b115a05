//! The two formats in which a process's rows can be kept, behind one writer.

use std::io;
use std::path::Path;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::formats::parquet::live;
use crate::formats::rocpd::writer::{self as rocpd, Identity, Row, Totals};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Store {
    #[default]
    Rocpd,
    Parquet,
}

/// A commit from which a writer can go on. It has no tag, as the spools of release 0.1.0 have none.
#[derive(Serialize)]
#[serde(untagged)]
pub enum Mark {
    Rocpd(Box<rocpd::Mark>),
    Parquet(Box<live::Mark>),
}

impl Mark {
    /// serde cannot read the numbers in a map's keys while it tries one variant after another.
    pub fn read<'a, D: serde::Deserializer<'a>>(saved: D) -> Result<Self, D::Error> {
        let value = serde_json::Value::deserialize(saved)?;
        let mark = match value.get("process") {
            Some(_) => serde_json::from_value(value).map(Self::Parquet),
            None => serde_json::from_value(value).map(Self::Rocpd),
        };
        mark.map_err(serde::de::Error::custom)
    }
}

/// Where a slice of rows ends.
pub enum Place {
    Rocpd(rocpd::Lengths),
    /// After so many parts.
    Parquet(u64),
}

pub enum Writer {
    Rocpd(Box<rocpd::Writer>),
    Parquet(Box<live::Writer>),
}

impl Writer {
    /// `announce` learns the name of the file or folder before that exists.
    pub fn create(
        store: Store,
        folder: &Path,
        identity: &Identity,
        announce: impl Fn(&str) -> io::Result<()>,
    ) -> Result<Self> {
        Ok(match store {
            Store::Rocpd => Self::Rocpd(rocpd::Writer::create(folder, identity, announce)?.into()),
            Store::Parquet => {
                Self::Parquet(live::Writer::create(folder, identity, announce)?.into())
            }
        })
    }

    /// Goes on in a copy, under `folder`, of what was left unfinished.
    pub fn resume(original: &Path, folder: &Path, mark: Mark) -> Result<Self> {
        Ok(match mark {
            Mark::Rocpd(mark) => {
                Self::Rocpd(rocpd::Writer::resume(original, folder, *mark)?.into())
            }
            Mark::Parquet(mark) => {
                Self::Parquet(live::Writer::resume(original, folder, *mark)?.into())
            }
        })
    }

    pub fn file(&self) -> &Path {
        match self {
            Self::Rocpd(writer) => writer.file(),
            Self::Parquet(writer) => writer.folder(),
        }
    }

    pub fn write(&mut self, row: Row) -> Result<()> {
        match self {
            Self::Rocpd(writer) => writer.write(row),
            Self::Parquet(writer) => writer.write(row),
        }
    }

    /// Returns false if a reader keeps it from writing.
    pub fn commit(&mut self) -> Result<bool> {
        match self {
            Self::Rocpd(writer) => writer.commit(),
            Self::Parquet(writer) => writer.commit().map(|()| true),
        }
    }

    /// Only right after a commit.
    pub fn mark(&mut self) -> Result<Mark> {
        Ok(match self {
            Self::Rocpd(writer) => Mark::Rocpd(writer.mark()?.into()),
            Self::Parquet(writer) => Mark::Parquet(writer.mark()?.into()),
        })
    }

    /// Only right after a commit.
    pub fn place(&mut self) -> Result<Place> {
        Ok(match self {
            Self::Rocpd(writer) => Place::Rocpd(writer.lengths()?),
            Self::Parquet(writer) => Place::Parquet(writer.parts()?),
        })
    }

    /// Tells the readers of the next mark that the rows before `place` are about to go.
    pub fn give_up(&mut self, place: &Place) {
        if let (Self::Parquet(writer), &Place::Parquet(parts)) = (self, place) {
            writer.give_up(parts);
        }
    }

    /// Deletes the rows before `place`, but for the steps' times.
    pub fn shed(&mut self, place: &Place) -> Result<()> {
        match (self, place) {
            (Self::Rocpd(writer), Place::Rocpd(lengths)) => writer.shed(lengths),
            (Self::Parquet(writer), &Place::Parquet(parts)) => writer.shed(parts),
            _ => unreachable!("a writer gets only its own places"),
        }
    }

    pub fn finish(&mut self, end: u64, dropped: u64) -> Result<Totals> {
        match self {
            Self::Rocpd(writer) => writer.finish(end, dropped),
            Self::Parquet(writer) => writer.finish(end, dropped),
        }
    }
}
