//! Reads the files that `optrace roofs` writes.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::formats::input::cannot_read;
use crate::support::files::listing;
use crate::support::text;
use crate::trace::{ROOFS_ENDING, Roofs};

pub fn parse(bytes: &[u8]) -> Result<Roofs> {
    let roofs: Roofs = serde_json::from_str(&text::decode(bytes))?;
    ensure!(roofs.are_positive(), "each of its roofs must be above 0");
    Ok(roofs)
}

pub fn read(file: &Path) -> Result<Roofs> {
    let bytes = fs::read(file).with_context(|| cannot_read(file))?;
    parse(&bytes).with_context(|| cannot_read(file))
}

/// Those in the folders of these traces.
pub(super) fn beside(traces: &[PathBuf]) -> Result<Vec<Roofs>> {
    let folders: BTreeSet<_> = traces.iter().map(|it| it.with_file_name(".")).collect();
    let files = folders.iter().flat_map(listing).map(|entry| entry.path());
    let files: BTreeSet<_> = files
        .filter(|it| it.to_string_lossy().ends_with(ROOFS_ENDING))
        .collect();
    files.iter().map(|file| read(file)).collect()
}
