//! Takes some cases through three fresh processes: alone, under torch.profiler, and under the
//! profiler.

use std::ffi::OsString;
use std::fs;
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, bail};
use indicatif::ProgressBar;

use super::process::{self, Job};
use super::{Session, WORKLOAD, with_strict_heap};
use crate::harness::evidence::{self, Attempt, Failures, Log};
use crate::harness::files;
use crate::harness::plan::{Case, FIRST_PROBE, PROBE, SkipCategory};
use crate::harness::profiler::Profiler;

const REFERENCE: &str = "coverage_reference.py";

pub struct Runner<'a> {
    pub session: &'a Session,
    pub profiler: &'a Profiler,
    /// The self-test's crash, which happens only under the profiler.
    pub crash_in: Option<&'a str>,
    pub bar: &'a ProgressBar,
}

/// How many lines the three processes write between them.
pub fn lines(cases: usize) -> usize {
    3 * 2 * (cases + 2)
}

impl Runner<'_> {
    /// Leaves the evidence in `folder`. An error means that this machine cannot run anything, or
    /// that the run was interrupted.
    pub fn run(&self, folder: &Path, mut cases: Vec<Case>) -> Result<()> {
        let out = folder.join(evidence::PROFILE_FOLDER);
        fs::create_dir_all(&out)?;
        let mut failures = Failures {
            alone: self.rehearse(folder, &mut cases)?,
            ..Failures::default()
        };
        if failures.alone.is_none() {
            let observe = |job: Job| -> Result<_> {
                let failure = process::run(&job, self.bar)?;
                let log = || evidence::read_log(&job.results).unwrap_or_default();
                Ok(failure.map(|failure| format!("it {}", describe(&failure, &log(), &job))))
            };
            let log = folder.join(evidence::REFERENCE_LOG);
            failures.reference = observe(self.job(Vec::new(), &[REFERENCE], &log, &cases)?)?;
            let crash = self.crash_in.iter().flat_map(|&case| ["--crash-in", case]);
            let script: Vec<_> = std::iter::once(WORKLOAD).chain(crash).collect();
            let log = folder.join(evidence::PROFILED_LOG);
            failures.profiler =
                observe(self.job(self.profiler.command(&out), &script, &log, &cases)?)?;
        }
        let attempt = serde_json::to_string_pretty(&Attempt { cases, failures })?;
        files::replace(&folder.join(evidence::ATTEMPT), &attempt)
    }

    /// What fails here is no profiler's fault. This also fills the compilers' caches, so that both
    /// observed runs get the same code.
    fn rehearse(&self, folder: &Path, cases: &mut [Case]) -> Result<Option<String>> {
        let job = self.job(
            Vec::new(),
            &[WORKLOAD],
            &folder.join(evidence::ALONE_LOG),
            cases,
        )?;
        let job = with_strict_heap(job);
        let failure = process::run(&job, self.bar)?;
        let log = evidence::read_log(&job.results)?;
        let error_of = |case: &str| log.get(case).and_then(|entry| entry.error.as_ref());
        let probe_error = [FIRST_PROBE, PROBE].into_iter().find_map(error_of);
        let failure = failure
            .map(|failure| format!("the process {}", describe(&failure, &log, &job)))
            .or(probe_error.map(|error| format!("a small backward pass raised {error}")));

        let began_well = log
            .get(FIRST_PROBE)
            .is_some_and(|entry| entry.done && entry.error.is_none());
        if !began_well || (cases.is_empty() && failure.is_some()) {
            let why = failure.as_deref().unwrap_or("it wrote no results");
            bail!("torch or the device does not work, even with no profiler running: {why}");
        }
        for case in cases {
            case.skip =
                error_of(&case.name).map(|error| SkipCategory::WorkloadRuntimeError.because(error));
        }
        Ok(failure)
    }

    /// `words` is what stands before the Python in the command.
    fn job(
        &self,
        mut words: Vec<OsString>,
        script: &[&str],
        log: &Path,
        cases: &[Case],
    ) -> Result<Job> {
        let session = self.session;
        fs::write(log, "")?;
        words.extend(
            [
                session.python.clone(),
                session.path(script[0]),
                "--log".into(),
                log.into(),
            ]
            .map(Into::into),
        );
        let runnable = cases
            .iter()
            .filter(|case| case.skip.is_none())
            .map(|case| &*case.name);
        let names = [FIRST_PROBE].into_iter().chain(runnable).chain([PROBE]);
        words.extend(script[1..].iter().copied().chain(names).map(Into::into));
        Ok(Job {
            command: session.command(&words),
            output: log.with_extension("log"),
            results: log.to_owned(),
            limit: session.limit(cases.len()),
            case_limit: Some(Duration::from_secs(session.case_timeout.into())),
        })
    }
}

fn describe(failure: &str, log: &Log, job: &Job) -> String {
    let place = evidence::interrupted(log)
        .map(|case| format!(" in {case}"))
        .unwrap_or_default();
    format!("{failure}{place}{}", process::tail(&job.output))
}
