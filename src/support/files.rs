//! Finds files, and replaces them safely.

use std::fs::{self, File, Permissions};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use walkdir::{DirEntry, WalkDir};

/// What is wanted of all that lies at most `depth` levels under `folder`, in order of name. Links are
/// not followed, and what vanishes meanwhile is left out.
pub fn search(
    folder: &Path,
    depth: usize,
    is_wanted: impl Fn(&DirEntry) -> bool,
) -> io::Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    let mut walk = WalkDir::new(folder).max_depth(depth).into_iter();
    while let Some(entry) = walk.next() {
        match entry.map_err(walkdir::Error::into_io_error) {
            Ok(entry) if entry.depth() > 0 => {
                // Spools and other hidden folders hold no results, and may be another user's.
                if entry.is_hidden() && entry.file_type().is_dir() {
                    walk.skip_current_dir();
                }
                found.extend(is_wanted(&entry).then(|| entry.into_path()));
            }
            Err(Some(error)) if !is_gone(&error) => return Err(error),
            _ => {}
        }
    }
    found.sort();
    Ok(found)
}

/// Every file that [`search`] finds. `folder` itself must be there.
pub fn files_under(folder: &Path) -> io::Result<Vec<PathBuf>> {
    files_and_links_under(folder).map(|(files, _)| files)
}

/// As [`files_under`], and the links to folders that were not followed.
pub fn files_and_links_under(folder: &Path) -> io::Result<(Vec<PathBuf>, Vec<PathBuf>)> {
    fs::read_dir(folder)?;
    let is_wanted = |entry: &DirEntry| match fs::metadata(entry.path()) {
        Ok(target) => target.is_file() || target.is_dir() && entry.path_is_symlink(),
        // A broken link is kept, so that it is reported.
        Err(error) => !is_gone(&error) || entry.path().is_symlink(),
    };
    let found = search(folder, usize::MAX, is_wanted)?;
    Ok(found.into_iter().partition(|path| !path.is_dir()))
}

/// As much of the folder's listing as can be read, in any order.
pub fn listing(folder: impl AsRef<Path>) -> impl Iterator<Item = fs::DirEntry> {
    fs::read_dir(folder).into_iter().flatten().flatten()
}

/// The bytes of all files below a folder, or those of a file.
pub fn size_below(folder: &Path) -> u64 {
    let all = WalkDir::new(folder).into_iter().flatten();
    let files = all.filter(|entry| !entry.file_type().is_dir());
    files
        .flat_map(|file| file.metadata())
        .map(|it| it.len())
        .sum()
}

/// A new folder for this user alone, where the file system has permissions.
pub fn private_folder(parent: &Path, prefix: &str) -> io::Result<tempfile::TempDir> {
    tempfile::Builder::new()
        .prefix(prefix)
        .permissions(Permissions::from_mode(0o700))
        .tempdir_in(parent)
}

/// NFS calls a file stale that another host has deleted.
pub fn is_gone(error: &io::Error) -> bool {
    use io::ErrorKind::{NotADirectory, NotFound, StaleNetworkFileHandle};
    [NotFound, NotADirectory, StaleNetworkFileHandle].contains(&error.kind())
}

/// Writes a file so that a reader, or a crash, finds all of the old contents or all of the new. A link
/// is followed, and the old file's permissions stay. A new file gets `mode`, less the umask.
pub fn replace(
    path: &Path,
    mode: u32,
    write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> io::Result<()> {
    let target = fs::canonicalize(path).or_else(|_| std::path::absolute(path))?;
    replace_unsynced(&target, mode, |out| {
        if let Ok(old) = fs::metadata(&target) {
            out.get_ref().set_permissions(old.permissions())?;
        }
        write(out)?;
        out.flush()?;
        out.get_ref().sync_data()
    })
}

/// As [`replace`], for optrace's own files: it does not wait for the disk, and keeps nothing of the
/// old file.
pub fn replace_unsynced(
    path: &Path,
    mode: u32,
    write: impl FnOnce(&mut BufWriter<&File>) -> io::Result<()>,
) -> io::Result<()> {
    let draft = tempfile::Builder::new()
        .permissions(Permissions::from_mode(mode))
        .tempfile_in(path.parent().unwrap_or(path))?;
    let mut out = BufWriter::new(draft.as_file());
    write(&mut out)?;
    out.into_inner().map_err(|failed| failed.into_error())?;
    draft.persist(path)?;
    Ok(())
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_hidden_folder_is_found_but_not_entered_and_hides_no_neighbour() {
        let root = tempfile::tempdir().unwrap();
        let names = [".a", ".b", "c"].map(|name| root.path().join(name));
        (names.iter()).for_each(|it| std::fs::create_dir_all(it.join("inner")).unwrap());
        let found = |depth| super::search(root.path(), depth, |_| true).unwrap();
        assert_eq!(found(1), names);
        assert_eq!(found(2), [&names[..], &[names[2].join("inner")]].concat());
    }
}
