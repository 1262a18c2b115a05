//! Reads the attempt of a scenario that is a program of its own.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use optrace::support::files::files_under;

use super::{ProgramEvidence, Tally};
use crate::model::{Case, CaseLog, Details, Family, Setup, Skip, SkipCategory, Statement, files};
use crate::run::folder::{self, Attempt};
use crate::run::program::{ALONE, OUTPUT, PROFILED, REFERENCES};
use crate::run::scenario::{RESULT, STATEMENT};

/// The lines of a program's output that are compared start so.
const SAID: &str = "result: ";

pub struct Scenario {
    pub case: Case,
    pub details: Details,
    pub ran: Ran,
}

pub enum Ran {
    /// It never came under the profiler.
    Skipped(Skip),
    Fault(Box<Told>),
    /// With its results alone, under torch.profiler, and under the profiler.
    Model(Box<(ProgramEvidence, [CaseLog; 3])>),
}

/// What a scenario of [`Family::Fault`] states, and what came of it.
pub struct Told {
    /// From the run without a profiler.
    pub statement: Statement,
    pub output_alone: Vec<String>,
    pub output: Vec<String>,
    /// How the run under the profiler went wrong, if it did.
    pub failure: Option<String>,
    /// Of that run, if the program came to its end.
    pub pid: Option<u64>,
    /// The error says why the trace cannot be read.
    pub tally: Result<Tally, String>,
    pub has_the_secret: bool,
}

impl Scenario {
    /// `None` for an attempt of the workload.
    pub fn attempt_of(attempt: &Path) -> Result<Option<Attempt>> {
        let attempt: Attempt = files::read_json(&attempt.join(folder::ATTEMPT))?;
        let is_one = matches!(&attempt.cases[..], [case] if Family::of(&case.name).is_some());
        Ok(is_one.then_some(attempt))
    }

    pub fn read(attempt: &Path, setup: &Setup) -> Result<Option<Self>> {
        let Some(Attempt {
            mut cases,
            details,
            failures,
        }) = Self::attempt_of(attempt)?
        else {
            return Ok(None);
        };
        let case = cases.remove(0);
        let raised = |why| {
            SkipCategory::WorkloadRuntimeError.because(format!("with no profiler running, {why}"))
        };
        let ran = match case.skip.clone().or(failures.alone.map(raised)) {
            Some(skip) => Ran::Skipped(skip),
            None if Family::of(&case.name) == Some(Family::Fault) => {
                Ran::Fault(Box::new(Told::read(attempt, failures.profiler)?))
            }
            None => {
                let result = |run| attempt.join(run).join(RESULT);
                let [reference, profiled] = [REFERENCES[0], PROFILED]
                    .map(|run| files::read_json(&result(run)).unwrap_or_default());
                let results = [files::read_json(&result(ALONE))?, reference, profiled];
                Ran::Model(Box::new((ProgramEvidence::read(attempt, setup)?, results)))
            }
        };
        Ok(Some(Self { case, details, ran }))
    }
}

impl Told {
    fn read(attempt: &Path, failure: Option<String>) -> Result<Self> {
        let stated = |run| files::read_json::<Statement>(&attempt.join(run).join(STATEMENT));
        let (statement, profile) = (stated(ALONE)?, attempt.join(folder::PROFILE));
        let mut has_the_secret = false;
        if let Some(secret) = &statement.secret {
            for file in files_under(&profile).unwrap_or_default() {
                has_the_secret |= super::secret::is_in(&file, secret)?;
            }
        }
        Ok(Self {
            statement,
            output_alone: said(&attempt.join(ALONE).join(OUTPUT))?,
            output: said(&attempt.join(PROFILED).join(OUTPUT))?,
            failure,
            pid: stated(PROFILED).ok().map(|it| it.pid),
            tally: Tally::read(&profile).map_err(|error| format!("{error:#}")),
            has_the_secret,
        })
    }
}

fn said(output: &Path) -> Result<Vec<String>> {
    let bytes = fs::read(output).with_context(|| format!("cannot read {}", output.display()))?;
    let text = String::from_utf8_lossy(&bytes);
    let lines = text.lines().filter_map(|line| line.strip_prefix(SAID));
    Ok(lines.map(str::to_owned).collect())
}
