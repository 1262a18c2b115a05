//! Finishes the work of an `optrace profile` that was killed, could not write its databases, or was
//! outlived by a process. Other runs may be at work in the same folder, so any file may vanish.

use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::{Context, Result};

use super::database::{database_of, write_problem};
use super::now;
use super::recording::Recording;
use super::run::{self, has_records, has_vanished};
use super::space::Space;
use crate::protocol::settings::allowance;
use crate::support::terminal::warn;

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
        recovered.extend(recover_run(&spool, &std::path::absolute(into)?, &run)?);
    }
    Ok(recovered)
}

fn recover_run(spool: &Path, into: &Path, run: &str) -> Result<Vec<Recovered>> {
    let word = |word| allowance::read(spool, word);
    let mut space = Space::new(
        word(allowance::LIMIT).unwrap_or(0),
        word(allowance::STOPPED),
    );
    let mut recovered = Vec::new();
    let processes = folders(spool).with_context(|| format!("cannot read {}", spool.display()))?;
    for process in processes.iter().filter(|process| has_records(process)) {
        // Its unfinished database is then read as it is, and shows as partial.
        match recover_process(process, into, run, &mut space) {
            Ok(one) => recovered.extend(one),
            Err(error) if database_of(process).is_some() => warn(&format!(
                "the records in {} are not read: {error:#}",
                process.display()
            )),
            Err(error) => {
                let what = format!("cannot recover the records in {}", process.display());
                return Err(error.context(what));
            }
        }
    }
    if space.stopped.is_some() && recovered.is_empty() {
        recovered.push(Recovered {
            superseded: None,
            database: write_problem(into, run, 0, space.problem())?.file,
        });
    }
    Ok(recovered)
}

/// A folder that cannot be searched has none here, and is reported by whatever reads it.
pub fn has_spools(folder: &Path) -> bool {
    spools(folder).is_ok_and(|found| !found.is_empty())
}

/// Where locks do not reach us, a live collector looks like one that has gone. It shows itself by
/// deleting records, which are then in its own database.
fn recover_process(
    process: &Path,
    into: &Path,
    run: &str,
    space: &mut Space,
) -> Result<Option<Recovered>> {
    let mut records = entries(process)?;
    records.retain(|entry| segment_number(&entry.path()).is_some());
    let totals = Recording::reopen(process, into, run).and_then(|it| it.finish(now(), space));
    let superseded = database_of(process);
    if !has_records(process) || records.iter().any(|entry| !entry.path().exists()) {
        return Ok(None);
    }
    Ok(totals?.map(|totals| Recovered {
        superseded,
        database: totals.file,
    }))
}

fn segment_number(file: &Path) -> Option<u32> {
    file.extension()?.to_str()?.parse().ok()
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
    for entry in entries(folder)? {
        match entry.file_type() {
            Ok(kind) if kind.is_dir() => found.push(entry.path()),
            Err(error) if !has_vanished(&error) => return Err(error),
            _ => {}
        }
    }
    found.sort();
    Ok(found)
}

/// A folder that has vanished has none.
fn entries(folder: &Path) -> io::Result<Vec<fs::DirEntry>> {
    match fs::read_dir(folder).and_then(Iterator::collect) {
        Err(error) if has_vanished(&error) => Ok(Vec::new()),
        other => other,
    }
}

#[cfg(test)]
mod tests {
    use std::thread;

    use super::*;
    use crate::record::collector::run::{Description, Run};

    #[test]
    fn folders_and_runs_that_come_and_go_hide_no_spool_and_cause_no_error() {
        let output = tempfile::tempdir().unwrap();
        let output = output.path();
        fs::create_dir(output.join(format!("{}left", run::SPOOL_PREFIX))).unwrap();
        let churn = || {
            let description = Description {
                id: "run".to_owned(),
                standby: false,
                job: None,
            };
            for _ in 0..500 {
                let step = output.join("checkpoint/step");
                fs::create_dir_all(&step).unwrap();
                drop(Run::create(&step, &description).unwrap());
                fs::remove_dir_all(output.join("checkpoint")).unwrap();
            }
        };
        thread::scope(|scope| {
            let churn = scope.spawn(churn);
            while !churn.is_finished() {
                assert!(has_spools(output));
                for spool in spools(output).unwrap() {
                    assert_eq!(run::abandoned(&spool).unwrap(), None);
                }
                assert!(recover(output, output).unwrap().is_empty());
            }
        });
    }
}
