//! The working folder of a run, and the processes that fill it.

mod attempt;
pub mod folder;
pub mod interrupt;
pub mod process;
mod profiler;
pub mod program;
pub mod python;
pub mod scenario;
mod search;
mod variants;

use std::env;
use std::ffi::OsString;
use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use indicatif::ProgressBar;
use optrace::support::cache::{self, Files};
use tempfile::TempDir;

use crate::model::{Details, Exit, Library, OrStop, Plan, Stop, files};
use crate::plan::Discovery;
use crate::plan::recipes::Table;
pub use attempt::Runner;
use process::Job;
pub use profiler::Profiler;

const SCRIPTS: &Files = include!(concat!(env!("OUT_DIR"), "/workload_files.rs"));
const WORKLOAD: &str = "coverage_workload.py";
/// Makes glibc overwrite freed memory at once. An operator that uses it (`cudnn_batch_norm.out` in
/// torch 2.11) then crashes by itself, instead of passing by luck and killing a later case.
const STRICT_HEAP: &str = "glibc.malloc.tcache_count=0:glibc.malloc.perturb=165";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Place<'a> {
    Temporary,
    /// A new or empty folder, which stays.
    Kept(&'a Path),
    /// The folder of a run that was cut short.
    Resumed(&'a Path),
}

#[derive(Clone, Copy)]
pub struct Limits {
    /// Seconds for each process; `None` to go by the number of its cases.
    pub timeout: Option<u32>,
    pub case_timeout: u32,
    /// How many processes run side by side.
    pub jobs: usize,
    pub hide_gpus: bool,
    /// For all attempts; `None` for every other one.
    pub details: Option<Details>,
}

pub struct Session {
    pub python: PathBuf,
    pub folder: PathBuf,
    /// Removes the folder, unless the user chose it.
    cleanup: Option<TempDir>,
    /// Keeps a second harness out of the folder.
    _lock: File,
    pub limits: Limits,
}

/// Tells whether two runs had the same scripts, recipes and imported modules.
pub fn workload_hash(recipes: &Table, imports_hash: Option<&str>) -> String {
    let scripts = SCRIPTS.iter().map(|(_, contents)| *contents);
    cache::key(scripts.chain(recipes.texts().chain(imports_hash).map(str::as_bytes)))
}

impl Session {
    pub fn start(python: PathBuf, place: Place, limits: Limits) -> Result<Self, Stop> {
        let (folder, cleanup) = match place {
            Place::Resumed(folder) => (std::path::absolute(folder).or_stop(Exit::Usage)?, None),
            Place::Kept(folder) => (empty_folder(folder).or_stop(Exit::Usage)?, None),
            Place::Temporary => {
                let temporary = TempDir::with_prefix("optrace-coverage-")
                    .context("cannot make a working folder")
                    .or_stop(Exit::Environment)?;
                (temporary.path().to_owned(), Some(temporary))
            }
        };
        let lock = lock(&folder).or_stop(Exit::Usage)?;
        if !matches!(place, Place::Resumed(_)) {
            cache::unpack(SCRIPTS, &folder).or_stop(Exit::Environment)?;
        }
        fs::create_dir_all(folder.join("tmp")).or_stop(Exit::Environment)?;
        Ok(Self {
            python,
            folder,
            cleanup,
            _lock: lock,
            limits,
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

    pub fn discover(&self, library: Option<&Library>) -> Result<Discovery, Stop> {
        let request = self.path("tmp/library.json");
        let arguments = library.map(|_| &*request);
        let job = self.module_job("discover", "discovery.json", arguments.as_slice(), 0);
        let imports = library.iter().flat_map(|it| &it.imports);
        let modules: String = imports.flat_map(|it| [" and ", it]).collect();
        let discover = || {
            if library.is_some() {
                fs::write(&request, library_request(library)?.to_string())?;
            }
            run_to_success(&job, &process::progress_bar("Asking torch", 1)).with_context(|| {
                format!("{} cannot import torch{modules}", self.python.display())
            })?;
            files::read_json(&job.results)
        };
        let discovery = discover();
        interrupt::check().or_stop(Exit::Inconclusive)?;
        discovery.or_stop(Exit::Environment)
    }

    pub fn save(&self, plan: &Plan) -> Result<()> {
        files::write_text(
            &self.path(folder::PLAN),
            &serde_json::to_string_pretty(plan)?,
        )
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.join(name)
    }

    fn limit(&self, cases: usize) -> Duration {
        Duration::from_secs(self.limits.timeout.map_or(600 + cases as u64, u64::from))
    }

    /// The module's last argument is the file for its results.
    fn module_job(
        &self,
        module: &str,
        results: impl AsRef<Path>,
        arguments: &[&Path],
        cases: usize,
    ) -> Job {
        let results = self.folder.join(results);
        let mut words: Vec<OsString> = vec![
            self.python.clone().into(),
            "-m".into(),
            format!("optrace_coverage.{module}").into(),
        ];
        words.extend(arguments.iter().copied().chain([&*results]).map(Into::into));
        let mut command = self.command(&words).dir(&self.folder);
        // The cases run in the user's folder, and must find the same modules.
        if let Some(Ok(path)) = env::var_os("PYTHONPATH")
            .map(|path| env::join_paths(env::split_paths(&path).flat_map(std::path::absolute)))
        {
            command = command.env("PYTHONPATH", path);
        }
        Job {
            command,
            output: results.with_extension("log"),
            results,
            limit: self.limit(cases),
            case_limit: None,
        }
    }

    fn command(&self, words: &[OsString]) -> duct::Expression {
        self.command_with(words, self.path("tmp"))
    }

    fn command_with(&self, words: &[OsString], temporary: PathBuf) -> duct::Expression {
        let mut command = duct::cmd(&words[0], &words[1..])
            .env_remove("PYTHONSAFEPATH")
            .env("PYTHONHASHSEED", "0")
            .env("TMPDIR", temporary);
        if self.limits.hide_gpus {
            command = command.env("CUDA_VISIBLE_DEVICES", "");
        }
        // Inductor's cache would follow TMPDIR, and be cold in every run.
        if let (None, Ok(cache)) = (env::var_os("TORCHINDUCTOR_CACHE_DIR"), cache::folder()) {
            command = command.env("TORCHINDUCTOR_CACHE_DIR", cache.join("inductor"));
        }
        command
    }
}

/// Where the user's own modules are looked for.
fn users_folder() -> Result<String> {
    let folder = env::current_dir().context("cannot tell the current folder")?;
    Ok(folder.to_string_lossy().into_owned())
}

/// What a script needs to import the library.
fn library_request(library: Option<&Library>) -> Result<serde_json::Value> {
    let mut request = serde_json::json!(library.cloned().unwrap_or_default());
    request["folder"] = users_folder()?.into();
    Ok(request)
}

fn run_to_success(job: &Job, bar: &ProgressBar) -> Result<()> {
    match process::run(job, bar)? {
        Some(failure) => bail!("it {failure}{}", process::tail(&job.output)),
        None => Ok(()),
    }
}

fn with_strict_heap(job: Job) -> Job {
    with_tunables(job, STRICT_HEAP)
}

fn with_tunables(job: Job, tunables: &str) -> Job {
    let users = env::var("GLIBC_TUNABLES")
        .map(|value| value + ":")
        .unwrap_or_default();
    Job {
        command: job.command.env("GLIBC_TUNABLES", users + tunables),
        ..job
    }
}

fn empty_folder(folder: &Path) -> Result<PathBuf> {
    fs::create_dir_all(folder).with_context(|| format!("cannot create {}", folder.display()))?;
    ensure!(
        fs::read_dir(folder)?.next().is_none(),
        "--keep needs a new or empty folder, and {} has files. --resume goes on with a run there",
        folder.display()
    );
    Ok(std::path::absolute(folder)?)
}

fn lock(folder: &Path) -> Result<File> {
    let file = File::create(folder.join("lock"))
        .with_context(|| format!("cannot write to {}", folder.display()))?;
    // Some network file systems have no locks, which is no reason to stop.
    let is_taken = matches!(file.try_lock(), Err(TryLockError::WouldBlock));
    ensure!(
        !is_taken,
        "another optrace-coverage is working in {}",
        folder.display()
    );
    Ok(file)
}
