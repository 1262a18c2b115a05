//! cargo-nextest starts a process per case. The first makes the whole run, and the others read it.

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fs};

use anyhow::{Context, anyhow};
use optrace::support::cache;
use optrace::support::terminal::print;
use serde::{Deserialize, Serialize};

use super::options::Options;
use crate::gate;
use crate::model::files::stable_hash;
use crate::model::{Breach, Exit, Gate, OrStop, Outcome, Status, Stop, files};
use crate::report::{Report, json, text};

const KEPT_FOR: Duration = Duration::from_secs(24 * 60 * 60);

pub struct SharedRun {
    id: String,
}

/// Stored, so that a broken machine is found broken once and not by every case.
#[derive(Serialize, Deserialize)]
struct SharedError {
    exit: Exit,
    message: String,
}

impl SharedRun {
    pub fn from_environment() -> Option<Self> {
        env::var("NEXTEST_RUN_ID").ok().map(|id| Self { id })
    }

    /// Random from run to run, and the same in every process of one.
    pub fn seed(&self) -> u64 {
        stable_hash(&self.id) >> 32
    }

    /// Tells the verdict on the one case that `options` names. `run` runs all cases.
    pub fn conclude(
        &self,
        options: &Options,
        run: impl FnOnce(&Options) -> Result<Outcome, Stop>,
    ) -> Result<Exit, Stop> {
        let report = Report::of(self.outcome(options, run)?, None, Default::default());
        let name = options.libtest.filter.as_deref().unwrap_or_default();
        let case = report.outcome.cases.iter().find(|case| case.name == name);
        let case = case
            .with_context(|| {
                format!("this run has no case {name}; an older nextest needs COVERAGE_SEED")
            })
            .or_stop(Exit::Inconclusive)?;
        let mut lines = text::case_lines(&report, case, false, str::to_owned);

        // What is wrong with the run as a whole fails each case, but another case's failure does not.
        let mut breaches = report.breaches.clone();
        breaches.retain(|breach| breach.gate != Gate::NoFailures || case.status() == Status::Fail);
        lines.extend(breaches.iter().map(Breach::to_string));
        print(&(lines.join("\n") + "\n")).or_stop(Exit::Environment)?;
        Ok(gate::exit(&breaches))
    }

    fn outcome(
        &self,
        options: &Options,
        run: impl FnOnce(&Options) -> Result<Outcome, Stop>,
    ) -> Result<Outcome, Stop> {
        let place = self.place().or_stop(Exit::Environment)?;
        let (report, error) = (place.with_extension("json"), place.with_extension("error"));
        let _lock = cache::lock(&place).or_stop(Exit::Environment)?;
        if !report.exists() && !error.exists() {
            let mut whole = options.clone();
            (
                whole.libtest.filter,
                whole.libtest.exact,
                whole.libtest.ignored,
            ) = (None, false, false);
            let (file, text) = match run(&whole) {
                Ok(outcome) => (
                    &report,
                    json::render(&Report::of(outcome, None, Default::default())),
                ),
                Err(Stop { exit, error: cause }) => {
                    let message = format!("{cause:#}");
                    (
                        &error,
                        serde_json::json!(SharedError { exit, message }).to_string(),
                    )
                }
            };
            files::write_text(file, &text).or_stop(Exit::Environment)?;
        }
        if error.exists() {
            let SharedError { exit, message } =
                files::read_json(&error).or_stop(Exit::Environment)?;
            return Err(anyhow!(message)).or_stop(exit);
        }
        Ok(json::read(&report).or_stop(Exit::Environment)?.0)
    }

    fn place(&self) -> anyhow::Result<PathBuf> {
        let folder = cache::folder()?.join("nextest");
        cache::create_private(&folder)?;
        remove_old_files(&folder);
        Ok(folder.join(cache::key([self.id.as_bytes()])))
    }
}

fn remove_old_files(folder: &Path) {
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        let age = entry.metadata().and_then(|facts| facts.modified()).ok();
        if age
            .and_then(|time| time.elapsed().ok())
            .is_some_and(|age| age > KEPT_FOR)
        {
            let _ = fs::remove_file(entry.path());
        }
    }
}
