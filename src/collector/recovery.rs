//! Finishes the work of an `optrace profile` that was killed, or could not write its databases.

use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::{Context, Result};

use super::recording::{Recording, database_of};
use super::{now, run};
use crate::layout::control;
use crate::output::warn;

/// One process's database, made again from its spool.
pub struct Recovered {
    /// An incomplete database of the same process, which must not be read beside the new one.
    pub superseded: Option<PathBuf>,
    pub database: PathBuf,
}

/// Writes databases under `into` from the spools that were left under `folder`, which stays as it
/// is. A spool whose collector is still running is not touched.
pub fn recover(folder: &Path, into: &Path) -> Result<Vec<Recovered>> {
    let mut recovered = Vec::new();
    for spool in spools(folder).with_context(|| format!("cannot read {}", folder.display()))? {
        let run = match run::abandoned(&spool) {
            Ok(Some(run)) => run,
            Ok(None) => continue,
            Err(error) => {
                warn(&format!(
                    "the records in {} are not read: {error}",
                    spool.display()
                ));
                continue;
            }
        };
        for process in folders(&spool)? {
            if process.join(control::FILE).exists() {
                // Its unfinished database is then read as it is, and shows as partial.
                match recover_process(&process, into, &run) {
                    Ok(one) => recovered.extend(one),
                    Err(error) if database_of(&process).is_some() => warn(&format!(
                        "the records in {} are not read: {error:#}",
                        process.display()
                    )),
                    Err(error) => {
                        let what = format!("cannot recover the records in {}", process.display());
                        return Err(error.context(what));
                    }
                }
            }
        }
    }
    Ok(recovered)
}

/// A folder that cannot be searched has none here, and is reported by whatever reads it.
pub fn has_spools(folder: &Path) -> bool {
    spools(folder).is_ok_and(|found| !found.is_empty())
}

fn recover_process(process: &Path, into: &Path, run: &str) -> Result<Option<Recovered>> {
    let recording = Recording::reopen(process, &std::path::absolute(into)?, run)?;
    Ok(recording.finish(now())?.map(|totals| Recovered {
        superseded: database_of(process),
        database: totals.file,
    }))
}

/// Hidden folders are not entered, and links are not followed.
fn spools(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    if folder.is_dir() {
        for inner in folders(folder)? {
            let name = inner.file_name().unwrap_or_default().as_encoded_bytes();
            if name.starts_with(run::SPOOL_PREFIX.as_bytes()) {
                found.push(inner);
            } else if !name.starts_with(b".") {
                found.extend(spools(&inner)?);
            }
        }
    }
    Ok(found)
}

fn folders(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        if entry.file_type()?.is_dir() {
            found.push(entry.path());
        }
    }
    found.sort();
    Ok(found)
}
