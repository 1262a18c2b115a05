//! rocpd, the SQLite format of AMD's profilers: its schema 3, a reader and a writer.

pub mod agent;
pub mod export;
pub mod file;
pub mod read;
pub mod schema;
mod shelf;
pub mod writer;

use std::io;
use std::path::{Path, PathBuf};

/// Our own facts are rows of `rocpd_metadata` whose tags start with this.
pub const TAG_PREFIX: &str = "optrace.";
/// The version of those rows and of our `extdata` keys.
pub const FORMAT_VERSION: u32 = 1;

/// Refuses a database or an export whose `version` of our own facts is not one that we read.
pub fn check_format(version: &str) -> anyhow::Result<()> {
    anyhow::ensure!(
        version.parse() == Ok(FORMAT_VERSION),
        "it is in optrace's format {version}; upgrade optrace to read it"
    );
    Ok(())
}

/// Every `*.db` under `folder`, in order of name.
pub fn find(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut found = crate::support::files::files_under(folder)?;
    found.retain(|path| path.extension().is_some_and(|ending| ending == "db"));
    Ok(found)
}
