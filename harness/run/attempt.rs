//! Takes some cases through three processes: alone, under torch.profiler, and under the profiler.
//!
//! The first two are forked from servers. The third is started as a user would start it.

use std::ffi::OsString;
use std::io::{self, PipeWriter, Write};
use std::path::Path;
use std::time::Duration;
use std::{env, fs, thread};

use anyhow::{Result, bail};
use indicatif::ProgressBar;
use optrace::support::cache;

use super::folder::{self, Attempt, ProcessFailures};
use super::process::{self, Job, Spawned};
use super::profiler::PYTHON;
use super::{Child, Heap, Leaving, Profiler, Session, Slots, WORKLOAD};
use crate::model::{
    Case, Details, FIRST_PROBE, Kind, Log, PROBE, PROBES, Promise, Ranges, Setup, SkipCategory,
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
    pub slots: &'a Slots,
}

/// The profiled process, started ahead of its turn so that its imports pass beside the plain run.
/// It runs its first probe, and then reads which cases to leave out.
struct Waiting {
    process: Spawned,
    input: PipeWriter,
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
        let profiled = self.job(&folder.join(folder::PROFILED_LOG), &cases)?;
        let waiting = self.start_early((&out, details), &profiled, &cases)?;
        let slot = self.slots.take();
        (self.session).choose_variants(self.setup, folder, &mut cases)?;
        let mut failures = ProcessFailures {
            alone: self.rehearse(folder, &mut cases, Leaving::AtOnce)?,
            ..ProcessFailures::default()
        };
        if failures.alone.is_none() {
            (failures.reference, failures.profiler) = thread::scope(|scope| {
                let other =
                    scope.spawn(|| self.profile((&out, details), &profiled, &cases, waiting));
                let reference = self.observe(folder, details, &cases);
                drop(slot);
                let profiler = other.join().expect("the profiler's thread panicked");
                anyhow::Ok((reference?, profiler?))
            })?;
            // Python's teardown is slow, so only now is it asked whether that fails by itself.
            if failures.profiler.is_some() && has_ended_its_cases(&profiled) {
                failures.alone = self.rehearse(folder, &mut cases, Leaving::AsUsual)?;
            }
        } else {
            drop(waiting);
            fs::remove_file(&profiled.results)?;
            fs::remove_dir_all(&out)?;
            cache::create_private(&out)?;
        }
        let attempt = serde_json::to_string_pretty(&Attempt {
            cases,
            details,
            failures,
        })?;
        files::write_text(&folder.join(folder::ATTEMPT), &attempt)
    }

    /// Returns how the reference went wrong.
    fn observe(&self, folder: &Path, details: Details, cases: &[Case]) -> Result<Option<String>> {
        let has_shapes = details != Details::Off
            && matches!(self.profiler.tool, Tool::Optrace | Tool::TorchProfiler);
        let script = if has_shapes {
            &[REFERENCE, "--shapes"][..]
        } else {
            &[REFERENCE]
        };
        let job = self.job(&folder.join(folder::REFERENCE_LOG), cases)?;
        let words = self.words(script, &job, cases);
        let child = Child::new(&words, Leaving::AtOnce);
        let failure = self.session.fork(Heap::Usual, &child, &job, self.bar)?;
        Ok(observed(failure, &job))
    }

    /// Another's command may take a lock, or not pass its input on. And with one job, the GPU may
    /// admit only one process.
    fn start_early(
        &self,
        out: (&Path, Details),
        job: &Job,
        cases: &[Case],
    ) -> Result<Option<Waiting>> {
        if !self.profiler.takes_details || self.session.limits.jobs == 1 {
            return Ok(None);
        }
        let script = [self.profiled_script(), vec!["--wait"]].concat();
        let command = self.under_profiler(out, self.words(&script, job, cases))?;
        let (its_input, input) = io::pipe()?;
        let process = process::start(&command.stdin_file(its_input), job)?;
        Ok(Some(Waiting { process, input }))
    }

    /// Returns how the run under the profiler went wrong.
    fn profile(
        &self,
        out: (&Path, Details),
        job: &Job,
        cases: &[Case],
        waiting: Option<Waiting>,
    ) -> Result<Option<String>> {
        let _slot = self.slots.take();
        let failure = match waiting {
            Some(Waiting { process, mut input }) => {
                let skipped = cases.iter().filter(|case| case.skip.is_some());
                let names: String = skipped.flat_map(|case| [&case.name, "\n"]).collect();
                // A process that has hung reads nothing, and its time limit must still count.
                thread::spawn(move || input.write_all(names.as_bytes()));
                process::watch(process, job, self.bar)?
            }
            None => {
                let words = self.words(&self.profiled_script(), job, cases);
                process::run(&self.under_profiler(out, words)?, job, self.bar)?
            }
        };
        Ok(observed(failure, job).or(self.profiler.complete(out.0)))
    }

    /// The script, and the flags that tell it what it must do by itself for this profiler.
    fn profiled_script(&self) -> Vec<&str> {
        let script: &[&str] = match self.profiler.tool {
            Tool::TorchProfiler => &[UNDER_TORCH_PROFILER],
            Tool::EmitNvtx => &[WORKLOAD, "--profiler", "emit-nvtx"],
            tool if tool.spec().ranges == Ranges::Roctx => {
                &[WORKLOAD, "--profiler", "rocprof-compute"]
            }
            _ => &[WORKLOAD],
        };
        let crash = self.crash_in.iter().flat_map(|&case| ["--crash-in", case]);
        script.iter().copied().chain(crash).collect()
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
        words.push(session.python.clone().into());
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
    ///
    /// Overloads need a strict heap, and the other cases the imports of the references' server. So
    /// an attempt with both runs in two parts, which leave one log.
    fn rehearse(
        &self,
        folder: &Path,
        cases: &mut [Case],
        leaving: Leaving,
    ) -> Result<Option<String>> {
        let (log, mut lines) = (folder.join(folder::ALONE_LOG), Vec::new());
        if cases.is_empty() {
            return self.rehearse_part(&log, cases, leaving);
        }
        let mut failure = None;
        for part in cases.chunk_by_mut(|a, b| (a.kind == Kind::Aten) == (b.kind == Kind::Aten)) {
            failure = self.rehearse_part(&log, part, leaving)?;
            lines.extend(fs::read(&log)?);
            if failure.is_some() {
                break;
            }
        }
        fs::write(&log, lines)?;
        Ok(failure)
    }

    fn rehearse_part(
        &self,
        log: &Path,
        cases: &mut [Case],
        leaving: Leaving,
    ) -> Result<Option<String>> {
        let heap = match cases.first().map(|case| case.kind) {
            Some(Kind::Aten) => Heap::of_overloads(self.setup.device),
            _ => Heap::Usual,
        };
        let job = self.job(log, cases)?;
        let words = self.words(&[WORKLOAD, "--scribble"], &job, cases);
        let child = Child::new(&words, leaving);
        let failure = self.session.fork(heap, &child, &job, self.bar)?;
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

    fn job(&self, log: &Path, cases: &[Case]) -> Result<Job> {
        fs::write(log, "")?;
        Ok(Job {
            output: log.with_extension("log"),
            results: log.to_owned(),
            limit: self.session.limit(cases.len()),
            case_limit: Some(Duration::from_secs(self.session.limits.case_timeout.into())),
        })
    }

    /// Those that follow `python`.
    fn words(&self, script: &[&str], job: &Job, cases: &[Case]) -> Vec<OsString> {
        let log = &job.results;
        let mut words = vec![
            self.session.path(script[0]).into(),
            "--log".into(),
            log.into(),
        ];
        if cases.iter().any(|case| case.all_variants_of().is_some()) {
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
        words
    }
}

fn has_ended_its_cases(job: &Job) -> bool {
    let log = folder::read_log(&job.results).unwrap_or_default();
    log.get(PROBE).is_some_and(|probe| probe.done)
}

fn observed(failure: Option<String>, job: &Job) -> Option<String> {
    let log = || folder::read_log(&job.results).unwrap_or_default();
    failure.map(|failure| format!("it {}", describe(&failure, &log(), job)))
}

fn describe(failure: &str, log: &Log, job: &Job) -> String {
    let place = interrupted(log)
        .map(|case| format!(" in {case}"))
        .unwrap_or_default();
    format!("{failure}{place}{}", process::tail(&job.output))
}
