//! Reads the roofs that are stored with a trace.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::formats::input::cannot_read;
use crate::protocol::note::Topic;
use crate::support::files::listing;
use crate::support::text;
use crate::trace::{ROOFS_ENDING, Roofs, Trace};

pub fn parse(bytes: &[u8]) -> Result<Roofs> {
    let roofs: Roofs = serde_json::from_str(&text::decode(bytes))?;
    ensure!(roofs.are_positive(), "each of its roofs must be above 0");
    Ok(roofs)
}

pub fn read(file: &Path) -> Result<Roofs> {
    let bytes = fs::read(file).with_context(|| cannot_read(file))?;
    parse(&bytes).with_context(|| cannot_read(file))
}

/// Those in the folders among `paths` and in those of the trace's files, and then those that it carries.
pub(super) fn of(trace: &Trace, paths: &[PathBuf]) -> Result<Vec<Roofs>> {
    with_carried(stored(trace.files.iter(), paths)?, trace)
}

pub(super) fn stored<'a>(
    files: impl Iterator<Item = &'a PathBuf>,
    paths: &[PathBuf],
) -> Result<Vec<Roofs>> {
    let folders = files.map(|it| it.with_file_name("."));
    let folders: BTreeSet<_> = folders.chain(paths.iter().cloned()).collect();
    let files = folders.iter().flat_map(listing).map(|entry| entry.path());
    let files: BTreeSet<_> = files
        .filter(|it| it.to_string_lossy().ends_with(ROOFS_ENDING))
        .collect();
    files.iter().map(|file| read(file)).collect()
}

pub(super) fn with_carried(stored: Vec<Roofs>, trace: &Trace) -> Result<Vec<Roofs>> {
    let carried = trace.processes.iter().filter_map(|process| {
        let roofs = parse(process.about.note(Topic::Roofs)?.as_bytes());
        let file = process.file.display();
        Some(roofs.with_context(|| format!("cannot read the roofs in {file}")))
    });
    let mut all = Vec::new();
    for roofs in stored.into_iter().map(Ok).chain(carried) {
        all.extend(Some(roofs?).filter(|it| !all.contains(it)));
    }
    Ok(all)
}
