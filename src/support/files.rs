//! Finds files, and replaces them safely.

use std::fs::{self, Permissions};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

/// Every file under `folder`, in order of name. Links to folders are not followed, and what vanishes
/// meanwhile is left out.
pub fn files_under(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let path = entry.path();
        if unless_gone(entry.file_type())?.is_some_and(|kind| kind.is_dir()) {
            // Spools and other hidden folders hold no results, and may be another user's.
            if !entry.file_name().as_encoded_bytes().starts_with(b".") {
                found.extend(unless_gone(files_under(&path))?.unwrap_or_default());
            }
        // A broken link is kept, so that it is reported.
        } else if fs::metadata(&path).map_or_else(
            |error| !is_gone(&error) || path.is_symlink(),
            |target| target.is_file(),
        ) {
            found.push(path);
        }
    }
    found.sort();
    Ok(found)
}

/// NFS calls a file stale that another host has deleted.
pub fn is_gone(error: &io::Error) -> bool {
    use io::ErrorKind::{NotFound, StaleNetworkFileHandle};
    matches!(error.kind(), NotFound | StaleNetworkFileHandle)
}

fn unless_gone<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if is_gone(&error) => Ok(None),
        result => result.map(Some),
    }
}
/// Writes a file so that a reader, or a crash, finds all of the old contents or all of the new. A link
/// is followed, and the old file's permissions stay. A new file gets `mode`, less the umask.
pub fn replace(
    path: &Path,
    mode: u32,
    write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> io::Result<()> {
    let target = fs::canonicalize(path).or_else(|_| std::path::absolute(path))?;
    let draft = tempfile::Builder::new()
        .permissions(Permissions::from_mode(mode))
        .tempfile_in(target.parent().unwrap_or(&target))?;
    if let Ok(old) = fs::metadata(&target) {
        draft.as_file().set_permissions(old.permissions())?;
    }
    let mut out = BufWriter::new(draft);
    write(&mut out)?;
    let draft = out.into_inner()?;
    draft.as_file().sync_data()?;
    draft.persist(target)?;
    Ok(())
}
