//! Finds programs as a shell does.

use std::ffi::OsStr;
use std::path::PathBuf;

/// Every executable file of that name on `PATH`, in order. A name with a slash is a path.
pub fn all(name: impl AsRef<OsStr>) -> impl Iterator<Item = PathBuf> {
    which::which_all(name).into_iter().flatten()
}

pub fn find(name: impl AsRef<OsStr>) -> Option<PathBuf> {
    all(name).next()
}
