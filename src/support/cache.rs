//! The user's private cache: the unpacked runtime, the layouts of unknown torches, and the harness's Python.

use std::env;
use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use sha2::{Digest, Sha256};

use super::files::replace_unsynced;

/// Files carried inside the executable, as (relative path, contents).
pub type Files = [(&'static str, &'static [u8])];

/// The cache folder, created if need be. Code is loaded from it, so it must be ours alone.
pub fn folder() -> Result<PathBuf> {
    let variable = |name| {
        env::var_os(name)
            .filter(|value| !value.is_empty())
            .map(PathBuf::from)
    };
    let folder = variable("OPTRACE_CACHE_DIR")
        .or_else(|| Some(variable("XDG_CACHE_HOME")?.join("optrace")))
        .or_else(|| Some(env::home_dir()?.join(".cache/optrace")))
        .context("there is no home folder for the cache; set OPTRACE_CACHE_DIR")?;
    make_ours(&folder).with_context(|| {
        let folder = folder.display();
        format!("cannot use the cache folder {folder} (OPTRACE_CACHE_DIR moves it)")
    })?;
    Ok(std::path::absolute(folder)?)
}

fn make_ours(folder: &Path) -> Result<()> {
    create_private(folder)?;
    ensure!(
        is_private(&fs::metadata(folder)?),
        "other users can write to it"
    );
    for above in fs::canonicalize(folder)?.ancestors().skip(1) {
        let is_safe = keeps_its_entries(&fs::metadata(above)?);
        ensure!(is_safe, "other users can write to {}", above.display());
    }
    Ok(())
}

/// Whether no other user can swap what is in this folder. Our own group counts as us.
fn keeps_its_entries(folder: &fs::Metadata) -> bool {
    const STICKY: u32 = 0o1000;
    /// How root looks from inside a user namespace.
    const UNMAPPED: u32 = 65534;
    let is_our_group = folder.gid() == rustix::process::getegid().as_raw();
    let others_write = if is_our_group { 0o002 } else { 0o022 };
    [0, UNMAPPED, rustix::process::geteuid().as_raw()].contains(&folder.uid())
        && (folder.mode() & STICKY != 0 || folder.mode() & others_write == 0)
}

fn is_private(facts: &fs::Metadata) -> bool {
    facts.uid() == rustix::process::geteuid().as_raw() && facts.mode() & 0o022 == 0
}

/// Removes an entry of the cache if someone else could have written any of it.
pub fn discard_if_shared(entry: &Path) -> Result<()> {
    let removed = match fs::symlink_metadata(entry) {
        // Nobody else can reach what is in a folder that they cannot enter.
        Ok(facts) if facts.is_dir() && !(is_private(&facts) && facts.mode() & 0o011 == 0) => {
            fs::remove_dir_all(entry)
        }
        Ok(facts) if !is_private(&facts) => fs::remove_file(entry),
        _ => Ok(()),
    };
    match removed {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        other => other.with_context(|| {
            format!(
                "other users can write to {}, and it cannot be removed",
                entry.display()
            )
        }),
    }
}

pub fn create_private(folder: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)
}

/// A short name for an entry that depends on exactly these parts.
pub fn key<'a>(parts: impl IntoIterator<Item = &'a [u8]>) -> String {
    let mut hash = Sha256::new();
    for part in parts {
        hash.update((part.len() as u64).to_le_bytes());
        hash.update(part);
    }
    hash.finalize()[..10]
        .iter()
        .map(|byte| format!("{byte:02x}"))
        .collect()
}

/// Waits for the lock on the entry at `path`. It is held until the result is dropped.
pub fn lock(path: &Path) -> Result<File> {
    let mut name = path.as_os_str().to_owned();
    name.push(".lock");
    let file = File::create(&name).with_context(|| format!("cannot create {}", name.display()))?;
    // Some network file systems have no locks. Work is then repeated, which only costs time.
    let _ = file.lock();
    Ok(file)
}

/// Writes each file under `folder`, unless it is there already. Readers never see half a file.
pub fn unpack(files: &Files, folder: &Path) -> Result<()> {
    for (name, contents) in files {
        let path = folder.join(name);
        if fs::read(&path).is_ok_and(|present| present == *contents) {
            continue;
        }
        create_private(path.parent().unwrap_or(folder))
            .and_then(|()| replace_unsynced(&path, 0o600, |out| out.write_all(contents)))
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_tell_part_boundaries_apart() {
        assert_ne!(key([b"ab" as &[u8], b"c"]), key([b"a" as &[u8], b"bc"]));
    }

    #[test]
    fn a_folder_that_others_own_or_can_write_keeps_nothing_safe() {
        use std::os::unix::fs::{PermissionsExt, chown};
        let folder = tempfile::tempdir().unwrap();
        let is_safe = |mode| {
            fs::set_permissions(&folder, fs::Permissions::from_mode(mode)).unwrap();
            keeps_its_entries(&fs::metadata(&folder).unwrap())
        };
        assert_eq!([0o775, 0o777, 0o1777].map(is_safe), [true, false, true]);
        // Only root can give a folder away.
        if chown(&folder, None, Some(4321)).is_ok() {
            assert_eq!([0o755, 0o775].map(is_safe), [true, false]);
            chown(&folder, Some(4321), None).unwrap();
            assert!(!is_safe(0o755));
        }
    }

    #[test]
    fn unpacking_repairs_a_damaged_file() {
        let folder = tempfile::tempdir().unwrap();
        let files: &Files = &[("a/b.py", b"right")];
        unpack(files, folder.path()).unwrap();
        fs::write(folder.path().join("a/b.py"), "wrong").unwrap();
        unpack(files, folder.path()).unwrap();
        assert_eq!(fs::read(folder.path().join("a/b.py")).unwrap(), b"right");
    }
}
