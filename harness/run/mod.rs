//! The working folder of a run, and the processes that fill it.

mod attempt;
pub mod folder;
pub mod interrupt;
pub mod parquet;
pub mod process;
mod profiler;
pub mod program;
pub mod python;
pub mod scenario;
mod search;
mod server;
mod slots;
mod variants;

use std::env;
use std::ffi::OsString;
use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use indicatif::ProgressBar;
use optrace::support::cache::{self, Files};
use tempfile::TempDir;

use crate::model::{Details, Device, Exit, Family, Kind, Library, OrStop, Plan, Stop, files};
use crate::plan::Discovery;
use crate::plan::recipes::Table;
pub use attempt::Runner;
use process::Job;
pub use profiler::{Profiler, Store};
use server::{Child, Heap, Leaving, Server, Servers};
pub use slots::Slots;

const SCRIPTS: &Files = include!(concat!(env!("OUT_DIR"), "/workload_files.rs"));
const WORKLOAD: &str = "coverage_workload.py";
const SERVER: &str = "coverage_server.py";
/// A machine with a GPU has one of these.
const GPU_FILES: [&str; 3] = ["/dev/nvidiactl", "/dev/kfd", "/dev/dxg"];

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
    /// How many processes run cases side by side.
    pub jobs: usize,
    /// By the user. If not, a small GPU gets fewer.
    pub are_jobs_chosen: bool,
    pub hide_gpus: bool,
    /// For all attempts; `None` for every other one.
    pub details: Option<Details>,
}

pub struct Session {
    servers: Servers,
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
        if !folder.join(SERVER).exists() {
            let error = anyhow!(
                "the run in {} has the scripts of another release, so this one cannot go on with it",
                folder.display()
            );
            return Err(error).or_stop(Exit::Usage);
        }
        fs::create_dir_all(folder.join("tmp")).or_stop(Exit::Environment)?;
        Ok(Self {
            servers: Servers::default(),
            python,
            folder,
            cleanup,
            _lock: lock,
            limits,
        })
    }

    /// Returns the folder if it stays.
    pub fn close(mut self, keep: bool) -> Option<PathBuf> {
        self.servers = Servers::default();
        let _ = fs::remove_dir_all(self.path("tmp"));
        if let Some(cleanup) = &mut self.cleanup {
            cleanup.disable_cleanup(keep);
        }
        (keep || self.cleanup.is_none()).then_some(self.folder)
    }

    pub fn discover(&self, library: Option<&Library>) -> Result<Discovery, Stop> {
        let request = self.path("tmp/library.json");
        let arguments = library.map(|_| &*request);
        let (words, job) = self.module_job("discover", "discovery.json", arguments.as_slice(), 0);
        let imports = library.iter().flat_map(|it| &it.imports);
        let modules: String = imports.flat_map(|it| [" and ", it]).collect();
        let discover = || {
            if library.is_some() {
                fs::write(&request, library_request(library)?.to_string())?;
            }
            let bar = process::progress_bar("Asking torch", 1);
            let failure = self.fork(
                Heap::Usual,
                &Child::new(&words, Leaving::AtOnce),
                &job,
                &bar,
            );
            succeeded(failure, &job).with_context(|| {
                format!("{} cannot import torch{modules}", self.python.display())
            })?;
            files::read_json(&job.results)
        };
        let discovery = discover();
        interrupt::check().or_stop(Exit::Inconclusive)?;
        discovery.or_stop(Exit::Environment)
    }

    /// Has the server for overloads import torch while the other does. The device is not known yet,
    /// and a wrong guess costs only time.
    pub fn expect_overloads(&self) -> Result<()> {
        let has_gpu = !self.limits.hide_gpus && GPU_FILES.iter().any(|it| Path::new(it).exists());
        let device = if has_gpu { Device::Cuda } else { Device::Cpu };
        self.server(Heap::of_overloads(device)).map(drop)
    }

    /// Has the references' server import what the plan's cases would.
    pub fn expect_attempts(&self, plan: &Plan) -> Result<()> {
        let cases = plan.cases.iter().filter(|case| case.skip.is_none());
        let mut cases = cases
            .filter(|it| Family::of(&it.name) != Some(Family::Fault))
            .peekable();
        if cases.peek().is_none() {
            return Ok(());
        }
        let compiles = cases.any(|it| it.kind != Kind::Aten && it.name.contains("compile"));
        let server = self.server(Heap::Usual)?;
        server.load(plan.setup.device != Device::Cpu, compiles);
        Ok(())
    }

    fn server(&self, heap: Heap) -> Result<Arc<Server>> {
        self.servers.get(heap, || {
            let command = self.python_with(&[self.path(SERVER).into()]);
            let output = self.path(&format!("tmp/server-{heap:?}.log"));
            Server::start(&heap.apply(command), output)
        })
    }

    /// As [`process::run`], without importing torch again.
    fn fork(
        &self,
        heap: Heap,
        child: &Child,
        job: &Job,
        bar: &ProgressBar,
    ) -> Result<Option<String>> {
        interrupt::check()?;
        let server = self.server(heap)?;
        process::watch(server.fork(child, &job.output), job, bar)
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

    /// Python's words for a module, which must start in the run's folder. Its last argument is the
    /// file for its results.
    fn module_job(
        &self,
        module: &str,
        results: impl AsRef<Path>,
        arguments: &[&Path],
        cases: usize,
    ) -> (Vec<OsString>, Job) {
        let results = self.folder.join(results);
        let mut words = vec!["-m".into(), format!("optrace_coverage.{module}").into()];
        words.extend(arguments.iter().copied().chain([&*results]).map(Into::into));
        let job = Job {
            output: results.with_extension("log"),
            results,
            limit: self.limit(cases),
            case_limit: None,
        };
        (words, job)
    }

    /// For a process that may leave the user's folder, and must still find the same modules.
    fn python_with(&self, words: &[OsString]) -> duct::Expression {
        let command = self.command(&[&[self.python.clone().into()], words].concat());
        let absolute =
            |path| env::join_paths(env::split_paths(&path).flat_map(std::path::absolute));
        match env::var_os("PYTHONPATH").map(absolute) {
            Some(Ok(path)) => command.env("PYTHONPATH", path),
            _ => command,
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

fn succeeded(failure: Result<Option<String>>, job: &Job) -> Result<()> {
    match failure? {
        Some(failure) => bail!("it {failure}{}", process::tail(&job.output)),
        None => Ok(()),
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
