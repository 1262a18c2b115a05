//! The database of a process that has ended, in a run whose old rows make way for new ones.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};

use super::captures::Captures;
use super::database::Database;
use super::slices::Slices;
use super::store::Place;

pub struct Ended {
    /// It is finished, and the last slice ends with it.
    pub database: Database,
    pub slices: Slices<Place>,
    pub captures: Captures,
    /// It tells of no step and no problem, so nothing is left of it without its rows.
    pub is_only_detail: bool,
}

impl Ended {
    /// Drops the oldest slice of rows, unless a reader holds up the one before. Returns whether it did.
    pub fn shed(&mut self) -> Result<bool> {
        let is_free = self.database.is_committed();
        let Some((time, place)) = is_free.then(|| self.slices.take_oldest(true)).flatten() else {
            return Ok(false);
        };
        if self.slices.oldest().is_some() {
            // No slice holds these rows, so they are never due again.
            for row in self.captures.rescue(time, u64::MAX) {
                self.database.write_if_kept(row)?;
            }
        } else if let Some(file) = self.database.file().filter(|_| self.is_only_detail) {
            delete(file).with_context(|| format!("cannot delete {}", file.display()))?;
            return Ok(true);
        }
        self.database.give_up(time, &place)?;
        // That ends Parquet's open part, which has the rows that were stored again.
        self.database.mark()?;
        self.database.shed(&place)?;
        Ok(true)
    }

    /// Commits what a reader has held up, and closes the file. Returns whether anything is left to do.
    pub fn rest(&mut self) -> Result<bool> {
        if !self.database.is_committed() {
            self.database.commit()?;
        }
        self.database.close()?;
        Ok(self.slices.oldest().is_some() || !self.database.is_committed())
    }

    pub fn is_deleted(&self) -> bool {
        self.is_only_detail && self.slices.oldest().is_none()
    }
}

/// A folder is hidden first, so that no reader finds half of it.
fn delete(file: &Path) -> std::io::Result<()> {
    if !file.is_dir() {
        return fs::remove_file(file);
    }
    let hidden = tempfile::tempdir_in(file.with_file_name("."))?;
    fs::rename(file, hidden.path())?;
    hidden.close()
}
