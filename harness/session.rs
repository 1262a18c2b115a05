//! The working folder of a run, and the processes that fill it.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fs, thread};

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use tempfile::TempDir;

use super::discovery::Discovery;
use super::evidence::{self, Evidence, Failures};
use super::exit::{Exit, OrStop, Stop};
use super::generate::{self, Recipe};
use super::options::{DeviceChoice, Options, Profiler};
use super::plan::{Kind, PROBE, Plan, Skip, SkipCategory};
use super::process::{self, Job};
use crate::cache::{self, Files};

const SCRIPTS: &Files = include!(concat!(env!("OUT_DIR"), "/workload_files.rs"));
const WORKLOAD: &str = "coverage_workload.py";
const REFERENCE: &str = "coverage_reference.py";
/// Makes glibc overwrite freed memory at once. An operator that uses it (`cudnn_batch_norm.out` in
/// torch 2.11) then crashes by itself, instead of passing by luck and killing a later case.
const STRICT_HEAP: &str = "glibc.malloc.tcache_count=0:glibc.malloc.perturb=165";
const MOST_CRASHES: usize = 3;
const MOST_SEARCHERS: usize = 8;
/// Importing torch costs about as much as searching for this many overloads' arguments.
const OVERLOADS_PER_SEARCHER: usize = 15;

pub struct Session {
    python: PathBuf,
    folder: PathBuf,
    /// Removes the folder, unless the user chose it.
    cleanup: Option<TempDir>,
    timeout: Option<u32>,
    cases: usize,
    hide_gpus: bool,
}

impl Session {
    pub fn start(python: PathBuf, options: &Options) -> Result<Self, Stop> {
        let (folder, cleanup) = match &options.keep {
            Some(folder) => (empty_folder(folder).or_stop(Exit::Usage)?, None),
            None => {
                let temporary = TempDir::with_prefix("optrace-coverage-")
                    .context("cannot make a working folder")
                    .or_stop(Exit::Environment)?;
                (temporary.path().to_owned(), Some(temporary))
            }
        };
        cache::unpack(SCRIPTS, &folder).or_stop(Exit::Environment)?;
        fs::create_dir(folder.join("tmp")).or_stop(Exit::Environment)?;
        Ok(Self {
            python,
            folder,
            cleanup,
            timeout: options.timeout,
            cases: 0,
            hide_gpus: options.device == DeviceChoice::Cpu,
        })
    }

    /// Returns the folder if it stays.
    pub fn close(mut self, keep: bool) -> Option<PathBuf> {
        let _ = fs::remove_dir_all(self.path("tmp"));
        if let Some(cleanup) = &mut self.cleanup {
            cleanup.disable_cleanup(keep);
        }
        (keep || self.cleanup.is_none()).then_some(self.folder)
    }

    pub fn discover(&self) -> Result<Discovery, Stop> {
        let results = self.path("discovery.json");
        let job = self.module_job(
            "discover",
            "discover",
            &[results.as_os_str()],
            (results.clone(), 1),
        );
        let discover = || {
            self.run_to_success("Asking torch for its operators", &[job])
                .with_context(|| format!("{} cannot import torch", self.python.display()))?;
            evidence::read_json(&results)
        };
        discover().or_stop(Exit::Environment)
    }

    /// Runs the plan three times: alone, under torch.profiler, and under the profiler.
    pub fn execute(&mut self, mut plan: Plan, profiler: &Profiler) -> Result<Evidence, Stop> {
        self.cases = plan.cases.len();
        let recipes = self
            .find_arguments(&mut plan)
            .context("the search for arguments failed")
            .or_stop(Exit::Inconclusive)?;
        self.rehearse(&mut plan, &recipes)
            .context("the workload fails with no profiler running")
            .or_stop(Exit::Inconclusive)?;
        self.observe(&plan, profiler).or_stop(Exit::Environment)?;
        Evidence::load(&self.folder).or_stop(Exit::Inconclusive)
    }

    fn find_arguments(&self, plan: &mut Plan) -> Result<HashMap<String, Recipe>> {
        #[derive(Deserialize)]
        struct Found {
            case: String,
            recipe: Option<Recipe>,
            skip: Option<Skip>,
        }
        let names: Vec<_> = plan
            .cases
            .iter()
            .filter(|case| case.kind == Kind::Aten)
            .map(|case| &case.name)
            .collect();
        let cores = thread::available_parallelism().map_or(1, usize::from);
        let searchers = names
            .len()
            .div_ceil(OVERLOADS_PER_SEARCHER)
            .min(cores)
            .min(MOST_SEARCHERS);
        let mut jobs = Vec::new();
        for index in 0..searchers {
            let share: Vec<_> = names.iter().skip(index).step_by(searchers).collect();
            let [request, results] = ["json", "jsonl"]
                .map(|ending| self.path(&format!("tmp/arguments-{index}.{ending}")));
            fs::write(
                &request,
                serde_json::json!({"seed": plan.seed, "device": plan.device, "cases": share})
                    .to_string(),
            )?;
            let arguments = [request.as_os_str(), results.as_os_str()];
            jobs.push(with_strict_heap(self.module_job(
                "find_arguments",
                &format!("arguments-{index}"),
                &arguments,
                (results.clone(), share.len()),
            )));
        }
        self.run_to_success("Finding arguments", &jobs)?;

        let mut recipes = HashMap::new();
        let mut skips = HashMap::new();
        for job in &jobs {
            for Found { case, recipe, skip } in evidence::read_lines(&job.results.0)? {
                skips.extend(skip.map(|skip| (case.clone(), skip)));
                recipes.extend(recipe.map(|recipe| (case, recipe)));
            }
        }
        for case in plan
            .cases
            .iter_mut()
            .filter(|case| case.kind == Kind::Aten && !recipes.contains_key(&case.name))
        {
            case.skip = Some(
                skips
                    .remove(&case.name)
                    .with_context(|| format!("it gave no answer for {}", case.name))?,
            );
        }
        Ok(recipes)
    }

    /// Runs the workload alone. What fails here is no profiler's fault, and is left out of the
    /// script. This also fills the compilers' caches, so that both observed runs get the same code.
    fn rehearse(&self, plan: &mut Plan, recipes: &HashMap<String, Recipe>) -> Result<()> {
        let mut crashes = 0;
        let log = loop {
            fs::write(self.path(WORKLOAD), generate::workload(plan, recipes))?;
            let job =
                with_strict_heap(self.script_job(Vec::new(), WORKLOAD, "workload.jsonl", plan)?);
            let failure = process::run(
                "Running the workload alone",
                std::slice::from_ref(&job),
                self.limit(),
            )?
            .remove(0);
            let log = evidence::read_log(&job.results.0)?;
            let Some(failure) = failure else { break log };
            // Arguments that an overload accepts can still be wrong enough to kill the process.
            let culprit = plan.cases.iter_mut().find(|case| {
                case.kind == Kind::Aten && evidence::interrupted(&log) == Some(&case.name)
            });
            crashes += 1;
            match culprit.filter(|_| crashes <= MOST_CRASHES) {
                Some(case) => {
                    case.skip = Some(
                        SkipCategory::WorkloadRuntimeError
                            .because(format!("the process {failure}")),
                    )
                }
                None => bail!(describe(&failure, &log, &job)),
            }
        };
        if let Some(error) = log.get(PROBE).and_then(|entry| entry.error.as_ref()) {
            bail!("even a small backward pass raised {error}");
        }
        for case in &mut plan.cases {
            if let Some(error) = log.get(&case.name).and_then(|entry| entry.error.as_ref()) {
                case.skip = Some(SkipCategory::WorkloadRuntimeError.because(error));
            }
        }
        fs::write(self.path(WORKLOAD), generate::workload(plan, recipes))?;
        Ok(fs::write(
            self.path(evidence::PLAN),
            serde_json::to_string_pretty(plan)?,
        )?)
    }

    fn observe(&self, plan: &Plan, profiler: &Profiler) -> Result<()> {
        let out = self.path(evidence::PROFILE_FOLDER);
        fs::create_dir(&out)?;
        let jobs = [
            self.script_job(Vec::new(), REFERENCE, evidence::REFERENCE_LOG, plan)?,
            self.script_job(
                profiler.command(&out),
                WORKLOAD,
                evidence::PROFILED_LOG,
                plan,
            )?,
        ];
        let failures = process::run("Running both profilers", &jobs, self.limit())?;
        let [reference, profiler] = [0, 1].map(|index| {
            let log = || evidence::read_log(&jobs[index].results.0).unwrap_or_default();
            failures[index]
                .as_ref()
                .map(|failure| describe(failure, &log(), &jobs[index]))
        });
        Ok(fs::write(
            self.path(evidence::FAILURES),
            serde_json::to_string_pretty(&Failures {
                reference,
                profiler,
            })?,
        )?)
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.join(name)
    }

    fn limit(&self) -> Duration {
        Duration::from_secs(self.timeout.map_or(600 + self.cases as u64, u64::from))
    }

    fn run_to_success(&self, stage: &'static str, jobs: &[Job]) -> Result<()> {
        for (job, failure) in jobs.iter().zip(process::run(stage, jobs, self.limit())?) {
            if let Some(failure) = failure {
                bail!("it {failure}{}", process::tail(&job.output));
            }
        }
        Ok(())
    }

    fn module_job(
        &self,
        module: &str,
        name: &str,
        arguments: &[&OsStr],
        results: (PathBuf, usize),
    ) -> Job {
        let mut words: Vec<OsString> = vec![
            self.python.clone().into(),
            "-m".into(),
            format!("optrace_coverage.{module}").into(),
        ];
        words.extend(arguments.iter().map(Into::into));
        Job {
            command: self.command(&words).dir(&self.folder),
            output: self.path(&format!("{name}.log")),
            results,
        }
    }

    /// `words` is what stands before the Python in the command.
    fn script_job(
        &self,
        mut words: Vec<OsString>,
        script: &str,
        log: &str,
        plan: &Plan,
    ) -> Result<Job> {
        let log = self.path(log);
        fs::write(&log, "")?;
        words.extend(
            [
                self.python.clone(),
                self.path(script),
                "--log".into(),
                log.clone(),
            ]
            .map(Into::into),
        );
        let lines = 2 * (plan.cases.iter().filter(|case| case.skip.is_none()).count() + 1);
        Ok(Job {
            command: self.command(&words),
            output: log.with_extension("log"),
            results: (log, lines),
        })
    }

    fn command(&self, words: &[OsString]) -> duct::Expression {
        let mut command = duct::cmd(&words[0], &words[1..])
            .env_remove("PYTHONSAFEPATH")
            .env("PYTHONHASHSEED", "0")
            .env("TMPDIR", self.path("tmp"));
        if self.hide_gpus {
            command = command.env("CUDA_VISIBLE_DEVICES", "");
        }
        // Inductor's cache would follow TMPDIR, and be cold in every run.
        if let (None, Ok(cache)) = (env::var_os("TORCHINDUCTOR_CACHE_DIR"), cache::folder()) {
            command = command.env("TORCHINDUCTOR_CACHE_DIR", cache.join("inductor"));
        }
        command
    }
}

fn with_strict_heap(job: Job) -> Job {
    let users = env::var("GLIBC_TUNABLES")
        .map(|value| value + ":")
        .unwrap_or_default();
    Job {
        command: job.command.env("GLIBC_TUNABLES", users + STRICT_HEAP),
        ..job
    }
}

fn describe(failure: &str, log: &evidence::Log, job: &Job) -> String {
    let place = evidence::interrupted(log)
        .map(|case| format!(" in {case}"))
        .unwrap_or_default();
    format!("it {failure}{place}{}", process::tail(&job.output))
}

fn empty_folder(folder: &Path) -> Result<PathBuf> {
    fs::create_dir_all(folder).with_context(|| format!("cannot create {}", folder.display()))?;
    ensure!(
        fs::read_dir(folder)?.next().is_none(),
        "--keep needs a new or empty folder, and {} has files",
        folder.display()
    );
    Ok(std::path::absolute(folder)?)
}
