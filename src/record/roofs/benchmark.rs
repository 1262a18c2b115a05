//! Runs the benchmark, and finds its earlier results in the cache.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;

use crate::formats::load::roofs::parse;
use crate::record::signals::stop_signal;
use crate::support::{cache, files, text};
use crate::trace::ROOFS_ENDING;

/// How long a benchmark may take that nobody has asked for.
const PATIENCE: Duration = Duration::from_secs(60);

pub struct Benchmark<'a> {
    pub python: &'a Path,
    /// As torch names it; or `auto`; or `only-gpu`, which fails if torch sees several.
    pub device: &'a str,
    /// For `CUDA_VISIBLE_DEVICES`.
    pub visible: Option<String>,
    /// Leave the cache aside.
    pub again: bool,
    /// Give up if something else uses the device, or if it takes long.
    pub is_unasked: bool,
}

impl Benchmark<'_> {
    /// Returns the roofs as JSON.
    pub fn run(&self) -> Result<String> {
        let (python, answer) = (self.python, tempfile::NamedTempFile::new()?);
        let order = serde_json::json!({
            "wanted": self.device,
            "again": self.again,
            "if_idle": self.is_unasked,
            "cores": cores(),
        });
        let script = include_str!("measure.py");
        let (order, cache) = (order.to_string(), cache_folder()?);
        let mut command = duct::cmd!(python, "-c", script, order, cache, answer.path());
        if let Some(visible) = &self.visible {
            command = command.env("CUDA_VISIBLE_DEVICES", visible);
        }
        let command = command.stdin_null().stdout_null().stderr_capture();
        let running = (command.unchecked().start())
            .with_context(|| format!("cannot run {}", python.display()))?;
        let began = Instant::now();
        while running.wait_timeout(Duration::from_millis(50))?.is_none() {
            let is_late = self.is_unasked && began.elapsed() > PATIENCE;
            if is_late || stop_signal().is_some() {
                running.kill()?;
                ensure!(!is_late, "the benchmark took over {PATIENCE:?}");
            }
        }
        let ended = running.wait()?;
        if !ended.status.success() {
            ensure!(stop_signal().is_none(), "the benchmark was interrupted");
            let (said, status) = (text::decode(&ended.stderr), ended.status);
            match said.trim().lines().next_back() {
                Some(why) if status.code().is_some() => bail!("{why}"),
                _ => bail!("{} ended with {status}", python.display()),
            }
        }
        let roofs = text::decode(&fs::read(answer.path())?).into_owned();
        parse(roofs.as_bytes()).context("the benchmark gave no roofs")?;
        Ok(roofs)
    }
}

/// This host's.
fn cache_folder() -> Result<PathBuf> {
    let host = cache::key([rustix::system::uname().nodename().to_bytes()]);
    Ok(cache::folder()?.join("roofs").join(host))
}

/// All that decides how many threads torch starts with, and so what a CPU can do for it.
fn cores() -> String {
    let cores = thread::available_parallelism().map_or(1, usize::from);
    let [omp, mkl] = ["OMP_NUM_THREADS", "MKL_NUM_THREADS"].map(env::var);
    let words = [Ok(cores.to_string()), omp, mkl];
    words.map(Result::unwrap_or_default).join(",")
}

/// Roofs that were measured on this host.
#[derive(Deserialize)]
pub(super) struct Cached {
    device: String,
    torch: String,
    /// Only a CPU's have it.
    cores: Option<String>,
    #[serde(skip)]
    pub text: String,
}

impl Cached {
    /// A damaged entry is left out.
    pub fn all() -> Result<Vec<Self>> {
        let read = |file: PathBuf| {
            let text = fs::read_to_string(file).ok()?;
            parse(text.as_bytes()).ok()?;
            let entry: Self = serde_json::from_str(&text).ok()?;
            Some(Self { text, ..entry })
        };
        let entries = files::listing(cache_folder()?).map(|entry| entry.path());
        let entries = entries.filter(|it| it.extension() == Some("json".as_ref()));
        Ok(entries.filter_map(read).collect())
    }

    /// `gpu` is a GPU's name, or `None` for the CPU.
    pub fn are_of(&self, gpu: Option<&str>, torch: &str) -> bool {
        let is_device = match &self.cores {
            Some(theirs) => gpu.is_none() && *theirs == cores(),
            None => gpu == Some(&self.device),
        };
        is_device && self.torch == torch
    }
}

/// Writes `roofs` into a trace's folder, under their device's name.
pub fn store(roofs: &str, folder: &Path) -> Result<PathBuf> {
    let device = parse(roofs.as_bytes())?.device;
    let name = device.replace(|it: char| !it.is_ascii_alphanumeric(), "_");
    let file = folder.join(name + ROOFS_ENDING);
    if !fs::read(&file).is_ok_and(|old| old == roofs.as_bytes()) {
        files::replace(&file, 0o666, |out| out.write_all(roofs.as_bytes()))
            .with_context(|| format!("cannot write {}", file.display()))?;
    }
    Ok(file)
}
