//! Takes some cases through three fresh processes: alone, under torch.profiler, and under the
//! profiler.

use std::ffi::OsString;
use std::path::Path;
use std::time::Duration;
use std::{env, fs};

use anyhow::{Result, bail};
use indicatif::ProgressBar;
use optrace::support::cache;

use super::folder::{self, Attempt, ProcessFailures};
use super::process::{self, Job};
use super::profiler::PYTHON;
use super::{Profiler, Session, WORKLOAD, with_strict_heap};
use crate::model::{
    Case, Details, FIRST_PROBE, Log, PROBE, PROBES, Promise, Ranges, Setup, SkipCategory,
    TIMING_PROBE, Tool, files, interrupted,
};

const REFERENCE: &str = "coverage_reference.py";
const UNDER_TORCH_PROFILER: &str = "coverage_torch_profiler.py";

pub struct Runner<'a> {
    pub session: &'a Session,
    pub setup: &'a Setup,
    pub profiler: &'a Profiler,
    /// The self-test's crash, which happens only under the profiler.
    pub crash_in: Option<&'a str>,
    pub bar: &'a ProgressBar,
}

impl Runner<'_> {
    /// How many lines the three processes write between them.
    pub fn lines(cases: usize) -> usize {
        3 * 2 * (cases + 3)
    }

    /// Leaves the evidence in `folder`. An error means that this machine cannot run anything, or
    /// that the run was interrupted.
    pub fn run(&self, folder: &Path, mut cases: Vec<Case>, details: Details) -> Result<()> {
        let out = folder.join(folder::PROFILE);
        fs::create_dir_all(folder)?;
        // AMD's tools store the whole environment.
        cache::create_private(&out)?;
        (self.session).choose_variants(self.setup, folder, &mut cases)?;
        let mut failures = ProcessFailures {
            alone: self.rehearse(folder, &mut cases)?,
            ..ProcessFailures::default()
        };
        if failures.alone.is_none() {
            let observe = |job: Job| -> Result<_> {
                let failure = process::run(&job, self.bar)?;
                let log = || folder::read_log(&job.results).unwrap_or_default();
                Ok(failure.map(|failure| format!("it {}", describe(&failure, &log(), &job))))
            };
            let log = folder.join(folder::REFERENCE_LOG);
            let has_shapes = details != Details::Off
                && matches!(self.profiler.tool, Tool::Optrace | Tool::TorchProfiler);
            let script = if has_shapes {
                &[REFERENCE, "--shapes"][..]
            } else {
                &[REFERENCE]
            };
            failures.reference = observe(self.job(None, script, &log, &cases)?)?;
            let crash = self.crash_in.iter().flat_map(|&case| ["--crash-in", case]);
            let script: Vec<_> = self
                .profiled_script()
                .iter()
                .copied()
                .chain(crash)
                .collect();
            let log = folder.join(folder::PROFILED_LOG);
            failures.profiler = observe(self.job(Some((&out, details)), &script, &log, &cases)?)?;
        }
        let attempt = serde_json::to_string_pretty(&Attempt {
            cases,
            details,
            failures,
        })?;
        files::write_text(&folder.join(folder::ATTEMPT), &attempt)
    }

    /// The script, and the flags that tell it what it must do by itself for this profiler.
    fn profiled_script(&self) -> &'static [&'static str] {
        match self.profiler.tool {
            Tool::TorchProfiler => &[UNDER_TORCH_PROFILER],
            Tool::EmitNvtx => &[WORKLOAD, "--profiler", "emit-nvtx"],
            tool if tool.spec().ranges == Ranges::Roctx => {
                &[WORKLOAD, "--profiler", "rocprof-compute"]
            }
            _ => &[WORKLOAD],
        }
    }

    fn under_profiler(
        &self,
        (out, details): (&Path, Details),
        workload: Vec<OsString>,
    ) -> Result<duct::Expression> {
        let (session, mut words) = (self.session, self.profiler.command(out, details));
        for word in words.iter_mut().filter(|word| *word == PYTHON) {
            *word = session.python.clone().into();
        }
        words.extend(workload);
        // Where a launcher runs the script, the script's folder is not on Python's path.
        let launched = || {
            let users = env::var_os("PYTHONPATH").filter(|path| !path.is_empty());
            let folders = users.iter().flat_map(env::split_paths);
            let path = env::join_paths(folders.chain([session.folder.clone()]));
            path.map(|path| session.command(&words).env("PYTHONPATH", path))
        };
        Ok(match self.profiler.tool {
            Tool::Optrace | Tool::TorchProfiler => session.command(&words),
            Tool::Described(_) => launched()?,
            Tool::RocprofCompute => launched()?.env("ROCPROF", "rocprofiler-sdk"),
            // Every ncu on a machine must find the same lock there, or one of them fails.
            Tool::EmitNvtx => session.command_with(&words, env::temp_dir()),
        })
    }

    /// What fails here is no profiler's fault. This also fills the compilers' caches, so that both
    /// observed runs get the same code.
    fn rehearse(&self, folder: &Path, cases: &mut [Case]) -> Result<Option<String>> {
        let job = self.job(
            None,
            &[WORKLOAD, "--scribble"],
            &folder.join(folder::ALONE_LOG),
            cases,
        )?;
        let job = with_strict_heap(job);
        let failure = process::run(&job, self.bar)?;
        let log = folder::read_log(&job.results)?;
        let error_of = |case: &str| log.get(case).and_then(|entry| entry.error.as_ref());
        let probe_error = PROBES.into_iter().chain([TIMING_PROBE]).find_map(error_of);
        let failure = failure
            .map(|failure| format!("the process {}", describe(&failure, &log, &job)))
            .or(probe_error.map(|error| format!("a probe raised {error}")));

        let began_well = log
            .get(FIRST_PROBE)
            .is_some_and(|entry| entry.done && entry.error.is_none())
            && error_of(TIMING_PROBE).is_none();
        if !began_well || (cases.is_empty() && failure.is_some()) {
            let why = failure.as_deref().unwrap_or("it wrote no results");
            bail!("torch or the device does not work, even with no profiler running: {why}");
        }
        for case in cases.iter_mut().filter(|case| case.skip.is_none()) {
            case.skip =
                error_of(&case.name).map(|error| SkipCategory::WorkloadRuntimeError.because(error));
        }
        Ok(failure)
    }

    /// With `out`, the profiler runs the script and leaves its files there.
    fn job(
        &self,
        out: Option<(&Path, Details)>,
        script: &[&str],
        log: &Path,
        cases: &[Case],
    ) -> Result<Job> {
        let session = self.session;
        fs::write(log, "")?;
        let mut words = Vec::<OsString>::from(
            [
                session.python.clone(),
                session.path(script[0]),
                "--log".into(),
                log.into(),
            ]
            .map(Into::into),
        );
        if cases.iter().any(|case| !case.variants.is_empty()) {
            words.extend([
                "--variants".into(),
                log.with_file_name(folder::VARIANTS).into(),
            ]);
        }
        let runnable = cases
            .iter()
            .filter(|case| case.skip.is_none())
            .map(|case| &*case.name);
        let timing = (self.profiler.tool.spec().has(Promise::Times)).then_some(TIMING_PROBE);
        let names = [FIRST_PROBE]
            .into_iter()
            .chain(timing)
            .chain(runnable)
            .chain([PROBE]);
        words.extend(script[1..].iter().copied().chain(names).map(Into::into));
        Ok(Job {
            command: match out {
                Some(out) => self.under_profiler(out, words)?,
                None => session.command(&words),
            },
            output: log.with_extension("log"),
            results: log.to_owned(),
            limit: session.limit(cases.len()),
            case_limit: Some(Duration::from_secs(session.limits.case_timeout.into())),
        })
    }
}

fn describe(failure: &str, log: &Log, job: &Job) -> String {
    let place = interrupted(log)
        .map(|case| format!(" in {case}"))
        .unwrap_or_default();
    format!("{failure}{place}{}", process::tail(&job.output))
}
