//! Finishes the work of an `optrace profile` that was killed, could not write its databases, or was
//! outlived by a process. Other runs may be at work in the same folder, so any file may vanish.

use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::database::{database_of, write_problem};
use super::now;
use super::quota::Quota;
use super::recording::Recording;
use super::run::{self, Description, has_records, process_folders};
use crate::protocol::settings::allowance::{self, LIMIT, STOPPED};
use crate::support::files::search;
use crate::support::terminal::warn;

#[derive(Default)]
pub struct Recovered {
    /// Each is one process's, made again from its spool.
    pub databases: Vec<PathBuf>,
    /// Incomplete databases of the same processes, which must not be read beside the new ones.
    pub superseded: Vec<PathBuf>,
}

impl Recovered {
    /// Writes databases under `into` from the spools that were left under `folder`, which stays as
    /// it is. A spool whose collector is still running is not touched.
    pub fn add(&mut self, folder: &Path, into: &Path) -> Result<()> {
        for spool in spools(folder).with_context(|| format!("cannot read {}", folder.display()))? {
            match run::abandoned(&spool) {
                Ok(Some(run)) => self.add_run(&spool, &std::path::absolute(into)?, &run)?,
                Ok(None) => {}
                Err(error) => pass_over(&spool, &error.into()),
            }
        }
        Ok(())
    }

    fn add_run(&mut self, spool: &Path, into: &Path, run: &Description) -> Result<()> {
        let [limit, stopped] = [LIMIT, STOPPED].map(|word| allowance::read(spool, word));
        let (mut quota, before) = (
            Quota::new(limit.unwrap_or(0), stopped, run.store),
            self.databases.len(),
        );
        let cannot_read = || format!("cannot read {}", spool.display());
        for process in &process_folders(spool).with_context(cannot_read)? {
            // Its unfinished database is then read as it is, and shows as partial.
            match self.add_process(process, into, run, &mut quota) {
                Err(error) if database_of(process).is_some() => pass_over(process, &error),
                other => other.with_context(|| {
                    format!("cannot recover the records in {}", process.display())
                })?,
            }
        }
        if quota.stopped.is_some() && self.databases.len() == before {
            let note = write_problem(into, run, 0, quota.problem())?;
            self.databases.push(note.file);
        }
        Ok(())
    }

    /// Where locks do not reach us, a live collector looks like one that has gone. It shows itself
    /// by deleting records, which are then in its own database.
    fn add_process(
        &mut self,
        process: &Path,
        into: &Path,
        run: &Description,
        quota: &mut Quota,
    ) -> Result<()> {
        let records = search(process, 1, |entry| segment_number(entry.path()).is_some())?;
        let totals =
            Recording::reopen(process, into, run).and_then(|mut it| it.finish(now(), quota));
        let superseded = database_of(process);
        if has_records(process)
            && records.iter().all(|file| file.exists())
            && let Some(totals) = totals?
        {
            self.databases.push(totals.file);
            self.superseded.extend(superseded);
        }
        Ok(())
    }
}

fn pass_over(folder: &Path, why: &anyhow::Error) {
    let folder = folder.display();
    warn(&format!("the records in {folder} are not read: {why:#}"));
}

/// A folder that cannot be searched has none here, and is reported by whatever reads it.
pub fn has_spools(folder: &Path) -> bool {
    spools(folder).is_ok_and(|found| !found.is_empty())
}

/// Whether reading this folder may need a recovery.
pub fn has_abandoned_spools(folder: &Path) -> bool {
    let is_abandoned = |spool: &PathBuf| !matches!(run::abandoned(spool), Ok(None));
    spools(folder).is_ok_and(|found| found.iter().any(is_abandoned))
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
    use crate::record::collector::run::Run;

    #[test]
    fn folders_and_runs_that_come_and_go_hide_no_spool_and_cause_no_error() {
        let output = tempfile::tempdir().unwrap();
        let output = output.path();
        fs::create_dir(output.join(format!("{}left", run::SPOOL_PREFIX))).unwrap();
        let churn = || {
            let description = Description {
                id: "run".to_owned(),
                standby: false,
                sheds: false,
                is_late: false,
                job: None,
                store: Default::default(),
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
                let mut recovered = Recovered::default();
                recovered.add(output, output).unwrap();
                assert!(recovered.databases.is_empty());
            }
        });
    }
}
