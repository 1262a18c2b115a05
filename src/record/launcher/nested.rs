//! An `optrace profile` below another takes its own command's processes away from it. Both say so.

use std::env;
use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use crate::protocol::records::SPOOL_VARIABLE;
use crate::support::terminal::warn;
use crate::support::text::decode;

/// In the outer run's spool: the folder of each run inside it, and a 0.
const FILE: &str = "nested";

/// `folder` is absolute.
pub fn announce(folder: &Path) {
    let spool = env::var_os(SPOOL_VARIABLE).map(PathBuf::from);
    let Some(spool) = spool.filter(|spool| spool.is_dir()) else {
        return;
    };
    warn(&format!(
        "this `optrace profile` runs inside another. Its command is recorded in {}, and not in {}",
        folder.display(),
        spool.parent().unwrap_or(&spool).display()
    ));
    let entry = [folder.as_os_str().as_encoded_bytes(), b"\0"].concat();
    let file = File::options()
        .append(true)
        .create(true)
        .open(spool.join(FILE));
    let _ = file.and_then(|mut file| file.write_all(&entry));
}

/// Returns whether any run was inside this one.
pub fn report(spool: &Path) -> bool {
    let entries = fs::read(spool.join(FILE)).unwrap_or_default();
    let entries = decode(&entries);
    let folders = std::collections::BTreeSet::from_iter(entries.split_terminator('\0'));
    for folder in &folders {
        warn(&format!(
            "the command ran an `optrace profile` of its own. The processes below that are recorded in {folder}, and not here"
        ));
    }
    !folders.is_empty()
}
