//! Unpacks the agent and the Python tier, and names them in the command's environment.

use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::protocol::records::SPOOL_VARIABLE;
use crate::protocol::settings::{DETAILS_VARIABLE, Detail, WINDOW_VARIABLE, Window};
use crate::record::cpp_tier;
use crate::support::cache::{self, Files};
use crate::support::terminal::warn;

pub const AGENT_FILE: &str = "liboptrace_agent.so";
const AGENT: &Files = &[(
    AGENT_FILE,
    include_bytes!(concat!(env!("OUT_DIR"), "/liboptrace_agent.so")),
)];
const PYTHON: &Files = include!(concat!(env!("OUT_DIR"), "/injected_files.rs"));
/// The CUDA driver loads the library named here as it initialises.
const INJECTION_VARIABLE: &str = "CUDA_INJECTION64_PATH";

/// The variables to set. Without a usable cache, the runtime lives beside the spool for this run.
pub fn prepare(
    spool: &Path,
    details: &[Detail],
    window: Option<Window>,
) -> Result<Vec<(&'static str, OsString)>> {
    let (cache, runtime) = cache::folder().and_then(unpack).or_else(|error| {
        warn(&format!("{error:#}; running without a cache"));
        unpack(spool.join("cache"))
    })?;

    let mut python_path = env::join_paths([&runtime]).with_context(|| {
        format!(
            "{} cannot go on PYTHONPATH; set OPTRACE_CACHE_DIR",
            runtime.display()
        )
    })?;
    if let Some(users) = env::var_os("PYTHONPATH").filter(|path| !path.is_empty()) {
        python_path.extend([":".as_ref(), users.as_os_str()]);
    }
    let names: Vec<_> = details.iter().map(|detail| detail.name()).collect();
    let window = window.map(|window| window.to_string()).unwrap_or_default();
    let mut variables = vec![
        (DETAILS_VARIABLE, names.join(",").into()),
        (WINDOW_VARIABLE, window.into()),
        (SPOOL_VARIABLE, spool.into()),
        (cpp_tier::FOLDER_VARIABLE, cache.into()),
        ("OPTRACE_EXECUTABLE", env::current_exe()?.into()),
        ("PYTHONPATH", python_path),
    ];
    match env::var_os(INJECTION_VARIABLE).map(PathBuf::from) {
        _ if details.contains(&Detail::OutsideTracer) => {}
        Some(other) if other.file_name().is_some_and(|name| name != AGENT_FILE) => warn(&format!(
            "GPU kernels are not recorded: {INJECTION_VARIABLE} gives CUDA to another tool, {}. Cure: unset it",
            other.display()
        )),
        _ => variables.push((INJECTION_VARIABLE, runtime.join(AGENT_FILE).into())),
    }
    Ok(variables)
}

/// Returns `cache`, and this build's runtime folder inside it.
fn unpack(cache: PathBuf) -> Result<(PathBuf, PathBuf)> {
    let parts = AGENT
        .iter()
        .chain(PYTHON)
        .flat_map(|(name, contents)| [name.as_bytes(), contents]);
    let runtime = cache.join(format!("runtime-{}", cache::key(parts)));
    cache::discard_if_shared(&runtime)?;
    cache::unpack(AGENT, &runtime)?;
    cache::unpack(PYTHON, &runtime)?;
    Ok((cache, runtime))
}
