//! The spool of one `optrace profile`: a hidden folder among its databases.

use std::fs::{self, File, Permissions, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use serde::{Deserialize, Serialize};
use tempfile::TempDir;

use super::spool::Spool;
use crate::protocol::records::control;
use crate::protocol::settings::RUN_FILE;

pub const SPOOL_PREFIX: &str = ".optrace-spool-";

#[derive(Serialize, Deserialize)]
pub struct Description {
    pub id: String,
    pub standby: bool,
    /// The same for all ranks of a job that each have their own launcher.
    pub job: Option<String>,
}

/// Dropping it removes the folder, until [`Run::keep`].
pub struct Run {
    folder: TempDir,
    _lock: File,
}

impl Run {
    pub fn create(output: &Path, description: &Description) -> io::Result<Self> {
        let folder = tempfile::Builder::new()
            .prefix(SPOOL_PREFIX)
            .permissions(Permissions::from_mode(0o700))
            .tempdir_in(output)?;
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
        let is_stored = match fs::read_dir(self.spool()) {
            Ok(mut entries) => {
                entries.all(|entry| entry.is_ok_and(|entry| !has_records(&entry.path())))
            }
            Err(error) => has_vanished(&error),
        };
        self.folder.disable_cleanup(!is_stored);
        is_stored
    }
}

/// Whether this entry of a run's spool is, or may be, the folder of a process.
pub(super) fn has_records(entry: &Path) -> bool {
    fs::metadata(entry.join(control::FILE)).map_or_else(|error| !has_vanished(&error), |_| true)
}

pub(super) fn has_vanished(error: &io::Error) -> bool {
    use io::ErrorKind::{NotADirectory, NotFound, StaleNetworkFileHandle};
    matches!(
        error.kind(),
        NotFound | NotADirectory | StaleNetworkFileHandle
    )
}

pub fn describe(spool: &Path) -> io::Result<Description> {
    Ok(serde_json::from_slice(&fs::read(spool.join(RUN_FILE))?)?)
}

/// The run's id, if it got as far as starting its command, and its collector is gone.
pub fn abandoned(spool: &Path) -> io::Result<Option<String>> {
    let id = File::open(spool.join(RUN_FILE)).and_then(|file| {
        let is_live = matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock));
        if is_live || file.metadata()?.len() == 0 {
            return Ok(None);
        }
        Ok(Some(describe(spool)?.id))
    });
    match id {
        Err(error) if has_vanished(&error) => Ok(None),
        other => other,
    }
}

/// For each live process of the run, whether its window is open.
pub fn open_windows(spool: &Path) -> Vec<bool> {
    let entries = fs::read_dir(spool).into_iter().flatten().flatten();
    entries
        .filter_map(|entry| Spool::open(&entry.path()).ok())
        .filter(|process| process.writer_is_gone() != Some(true))
        .map(|process| process.fact(control::WINDOW_OPEN) != 0)
        .collect()
}
