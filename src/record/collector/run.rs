//! The spool of one `optrace profile`: a hidden folder among its databases.

use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use tempfile::TempDir;

use super::spool::Spool;
use super::store::Store;
use crate::protocol::records::control;
use crate::protocol::settings::RUN_FILE;
use crate::support::files::{is_gone, listing, private_folder, search};

pub(super) const SPOOL_PREFIX: &str = ".optrace-spool-";

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Description {
    pub id: String,
    pub standby: bool,
    /// At the size limit, old records make way for new ones.
    #[serde(default)]
    pub sheds: bool,
    /// It has no command: processes that were started without us join it.
    #[serde(default)]
    pub is_late: bool,
    /// The same for all ranks of a job that each have their own launcher.
    pub job: Option<String>,
    #[serde(default)]
    pub store: Store,
}

/// Dropping it removes the folder, until [`Run::keep`].
pub struct Run {
    folder: TempDir,
    _lock: File,
}

impl Run {
    pub fn create(output: &Path, description: &Description) -> io::Result<Self> {
        let folder = private_folder(output, SPOOL_PREFIX)?;
        let mut file = File::create_new(folder.path().join(RUN_FILE))?;
        // Without locks, `analyze` takes a live run for an abandoned one, and reads it all the same.
        let _ = file.lock();
        file.write_all(&serde_json::to_vec(description)?)?;
        Ok(Self {
            folder,
            _lock: file,
        })
    }

    pub fn spool(&self) -> &Path {
        self.folder.path()
    }

    /// From now on the folder may hold records, and only [`Self::remove_if_stored`] removes it.
    pub fn keep(&mut self) {
        self.folder.disable_cleanup(true);
    }

    /// Returns false, and removes nothing, if any process's records may be left.
    pub fn remove_if_stored(mut self) -> bool {
        let is_stored = process_folders(self.spool()).is_ok_and(|left| left.is_empty());
        self.folder.disable_cleanup(!is_stored);
        is_stored
    }
}

pub fn is_spool(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default();
    name.as_encoded_bytes().starts_with(SPOOL_PREFIX.as_bytes())
}

pub(super) fn process_folders(spool: &Path) -> io::Result<Vec<PathBuf>> {
    search(spool, 1, |entry| has_records(entry.path()))
}

/// Whether this entry of a run's spool is, or may be, the folder of a process.
pub(super) fn has_records(entry: &Path) -> bool {
    fs::metadata(entry.join(control::FILE)).map_or_else(|error| !is_gone(&error), |_| true)
}

pub fn describe(spool: &Path) -> io::Result<Description> {
    Ok(serde_json::from_slice(&fs::read(spool.join(RUN_FILE))?)?)
}

/// The run, if it got as far as starting its command, and its collector is gone.
pub fn abandoned(spool: &Path) -> io::Result<Option<Description>> {
    let run = File::open(spool.join(RUN_FILE)).and_then(|file| {
        let is_live = matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock));
        if is_live || file.metadata()?.len() == 0 {
            return Ok(None);
        }
        Ok(Some(describe(spool)?))
    });
    match run {
        Err(error) if is_gone(&error) => Ok(None),
        other => other,
    }
}

/// How many live processes of the run have their window open.
pub fn open_windows(spool: &Path) -> usize {
    listing(spool)
        .filter_map(|entry| Spool::open(&entry.path()).ok())
        .filter(|process| process.fact(control::WINDOW_OPEN) != 0)
        .filter(|process| process.writer_is_gone() != Some(true))
        .count()
}
