//! Unpacks the agent and the Python tier, and names them in the command's environment.

use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::protocol::records::SPOOL_VARIABLE;
use crate::protocol::settings::{DETAILS_VARIABLE, WINDOW_VARIABLE, Window};
use crate::record::tracers::{Launch, Request};
use crate::record::{collector, torch_layout};
use crate::support::cache::{self, Files};
use crate::support::terminal::warn;

pub const AGENT_FILE: &str = "liboptrace_agent.so";
const AGENT: &Files = &[(
    AGENT_FILE,
    include_bytes!(concat!(env!("OUT_DIR"), "/liboptrace_agent.so")),
)];
const PYTHON: &Files = include!(concat!(env!("OUT_DIR"), "/injected_files.rs"));

/// Without a usable cache, the runtime lives beside the spool for this run.
pub fn prepare(command: &[OsString], spool: &Path, request: &Request) -> Result<Launch> {
    let now = collector::now();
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
    let names: Vec<_> = request.details.iter().map(|it| it.name()).collect();
    let window = request.window.map(|window| match window {
        Window::Time { from, to } => {
            let [from, to] = [from, to].map(|time| time.saturating_add(now));
            Window::Time { from, to }.to_string()
        }
        other => other.to_string(),
    });
    let variables = vec![
        (DETAILS_VARIABLE, names.join(",").into()),
        (WINDOW_VARIABLE, window.unwrap_or_default().into()),
        (SPOOL_VARIABLE, spool.into()),
        (torch_layout::FOLDER_VARIABLE, cache.into()),
        ("OPTRACE_EXECUTABLE", env::current_exe()?.into()),
        ("PYTHONPATH", python_path),
    ];
    Ok(Launch {
        command: command.to_vec(),
        variables,
        agent: runtime.join(AGENT_FILE),
    })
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
