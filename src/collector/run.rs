//! The spool of one `optrace profile`: a hidden folder among its databases.

use std::fs::{self, File, Permissions, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use serde::{Deserialize, Serialize};
use tempfile::TempDir;

use super::spool::Spool;
use crate::layout::control;

pub const SPOOL_PREFIX: &str = ".optrace-spool-";
/// Holds the [`Description`], and is locked for as long as the collector lives.
const FILE: &str = "run";

#[derive(Serialize, Deserialize)]
pub struct Description {
    pub id: String,
    pub standby: bool,
}

/// Dropping it removes the folder.
pub struct Run {
    pub folder: TempDir,
    _lock: File,
}

impl Run {
    pub fn create(output: &Path, description: &Description) -> io::Result<Self> {
        let folder = tempfile::Builder::new()
            .prefix(SPOOL_PREFIX)
            .permissions(Permissions::from_mode(0o700))
            .tempdir_in(output)?;
        let mut file = File::create_new(folder.path().join(FILE))?;
        // Without locks, `analyze` takes a live run for an abandoned one, and reads it all the same.
        let _ = file.lock();
        file.write_all(&serde_json::to_vec(description)?)?;
        Ok(Self {
            folder,
            _lock: file,
        })
    }
}

pub fn describe(spool: &Path) -> io::Result<Description> {
    Ok(serde_json::from_slice(&fs::read(spool.join(FILE))?)?)
}

/// The run's id, if it got as far as starting its command, and its collector is gone.
pub(super) fn abandoned(spool: &Path) -> io::Result<Option<String>> {
    let file = match File::open(spool.join(FILE)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        other => other?,
    };
    if matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock))
        || file.metadata()?.len() == 0
    {
        return Ok(None);
    }
    Ok(Some(describe(spool)?.id))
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
