//! Finishes the work of an `optrace profile` that was killed, could not write its databases, or was
//! outlived by a process. Other runs may be at work in the same folder, so any file may vanish.

use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::database::{database_of, write_problem};
use super::now;
use super::quota::Quota;
use super::recording::Recording;
use super::run::{self, has_records, process_folders};
use crate::protocol::settings::allowance;
use crate::support::files::search;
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
    let mut quota = Quota::new(
        word(allowance::LIMIT).unwrap_or(0),
        word(allowance::STOPPED),
    );
    let mut recovered = Vec::new();
    let processes =
        process_folders(spool).with_context(|| format!("cannot read {}", spool.display()))?;
    for process in &processes {
        // Its unfinished database is then read as it is, and shows as partial.
        match recover_process(process, into, run, &mut quota) {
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
    if quota.stopped.is_some() && recovered.is_empty() {
        recovered.push(Recovered {
            superseded: None,
            database: write_problem(into, run, 0, quota.problem())?.file,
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
    quota: &mut Quota,
) -> Result<Option<Recovered>> {
    let records = search(process, 1, |entry| segment_number(entry.path()).is_some())?;
    let totals = Recording::reopen(process, into, run).and_then(|it| it.finish(now(), quota));
    let superseded = database_of(process);
    if !has_records(process) || records.iter().any(|file| !file.exists()) {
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

fn spools(folder: &Path) -> io::Result<Vec<PathBuf>> {
    search(folder, usize::MAX, |entry| {
        entry.file_type().is_dir() && run::is_spool(entry.path())
    })
}

#[cfg(test)]
mod tests {
    use std::{fs, thread};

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
