//! Finds a Python that has torch, or makes one.

use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use optrace::support::terminal::say;
use optrace::support::{cache, programs};

const TORCH: &str = "2.11.0";
/// PyPI's Linux build, with its CUDA libraries.
const SIZE: &str = "about 2.8 GB to download and 4.8 GB on disk";
const HAS_TORCH: &str = include_str!("../../workloads/has_torch.py");

pub fn find(chosen: Option<&Path>, may_download: bool) -> Result<PathBuf> {
    if let Some(chosen) = chosen {
        // Links stay unresolved: a virtual environment's Python is one.
        let python = if chosen.components().count() > 1 {
            std::path::absolute(chosen)?
        } else {
            chosen.to_owned()
        };
        let found = has_torch(&python)
            .with_context(|| format!("cannot run the Python {}", python.display()))?;
        ensure!(
            found,
            "{} has no torch. Install it there, or leave out --python and OPTRACE_PYTHON",
            python.display()
        );
        return Ok(python);
    }
    // An earlier folder wins, whichever of the two names it has.
    let folders: Vec<_> = env::split_paths(&env::var_os("PATH").unwrap_or_default()).collect();
    let mut on_path: Vec<_> = programs::all("python3")
        .chain(programs::all("python"))
        .collect();
    on_path.sort_by_key(|python| {
        folders
            .iter()
            .position(|folder| python.parent().is_some_and(|own| own.ends_with(folder)))
    });
    match on_path
        .iter()
        .find(|python| has_torch(python).unwrap_or(false))
    {
        Some(python) => Ok(python.clone()),
        None => cached_environment(on_path.first().map(|python| &**python), may_download),
    }
}

fn has_torch(python: &Path) -> Result<bool> {
    // duct looks for a name on PATH only if it is not typed as a path.
    Ok(duct::cmd!(python.as_os_str(), "-c", HAS_TORCH)
        .stdin_null()
        .stdout_null()
        .stderr_null()
        .unchecked()
        .run()?
        .status
        .success())
}

fn cached_environment(base: Option<&Path>, may_download: bool) -> Result<PathBuf> {
    let folder = cache::folder()?.join(format!("venv-torch-{TORCH}"));
    let (python, complete) = (folder.join("bin/python"), folder.join("complete"));
    let _lock = cache::lock(&folder)?;
    if complete.exists() && has_torch(&python).unwrap_or(false) {
        return Ok(python);
    }
    let base = base
        .context("there is no python3 on PATH. Install Python 3.10 or later, or pass --python")?;
    ensure!(
        may_download,
        "no Python on PATH has torch, and --no-download forbids fetching it ({SIZE}). Pass --python"
    );
    say(&format!(
        "optrace-coverage: no Python on PATH has torch. Installing torch {TORCH} into {}: {SIZE}. \
         --python names another Python, and --no-download forbids this.",
        folder.display()
    ));
    let run = |command: duct::Expression| command.stdin_null().stdout_to_stderr().run();
    run(duct::cmd!(base, "-m", "venv", "--clear", &folder)).context(
        "cannot make a virtual environment (Debian and Ubuntu need the package python3-venv)",
    )?;
    run(duct::cmd!(
        &python,
        "-m",
        "pip",
        "install",
        "--quiet",
        "--no-cache-dir",
        format!("torch=={TORCH}"),
        "numpy"
    ))
    .with_context(|| format!("cannot install torch {TORCH}, which needs Python 3.10 to 3.14"))?;
    fs::write(complete, "")?;
    Ok(python)
}
