//! Unpacks the agent and the Python tier, and names them in the command's environment.

use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::protocol::records::SPOOL_VARIABLE;
use crate::protocol::settings::{DETAILS_VARIABLE, Detail, WINDOW_VARIABLE, Window};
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
/// The wheel has it too, for the Pythons that cannot be made to run it from outside.
pub const LISTENER_FILE: &str = "attach/_optrace_listener.py";
const LISTENER: &Files = &[(
    LISTENER_FILE,
    include_bytes!("../../../python/_optrace_listener.py"),
)];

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
    let window = request.window.map(|window| match window {
        Window::Time { from, to } => {
            let [from, to] = [from, to].map(|time| time.saturating_add(now));
            Window::Time { from, to }.to_string()
        }
        other => other.to_string(),
    });
    let mut variables = for_the_tiers(spool, &request.details, cache)?;
    variables.extend([
        (WINDOW_VARIABLE, window.unwrap_or_default().into()),
        ("PYTHONPATH", python_path),
    ]);
    Ok(Launch {
        command: command.to_vec(),
        variables,
        agent: runtime.join(AGENT_FILE),
    })
}

/// What the tiers need to know, whether they start with their process or late.
pub fn for_the_tiers(
    spool: &Path,
    details: &[Detail],
    cache: PathBuf,
) -> Result<Vec<(&'static str, OsString)>> {
    let names: Vec<_> = details.iter().map(|it| it.name()).collect();
    Ok(vec![
        (DETAILS_VARIABLE, names.join(",").into()),
        (SPOOL_VARIABLE, spool.into()),
        (torch_layout::FOLDER_VARIABLE, cache.into()),
        ("OPTRACE_EXECUTABLE", env::current_exe()?.into()),
    ])
}

/// Returns `cache`, and this build's runtime folder inside it.
pub fn unpack(cache: PathBuf) -> Result<(PathBuf, PathBuf)> {
    let parts = AGENT
        .iter()
        .chain(PYTHON)
        .chain(LISTENER)
        .flat_map(|(name, contents)| [name.as_bytes(), contents]);
    let runtime = cache.join(format!("runtime-{}", cache::key(parts)));
    cache::discard_if_shared(&runtime)?;
    cache::unpack(AGENT, &runtime)?;
    cache::unpack(PYTHON, &runtime)?;
    cache::unpack(LISTENER, &runtime)?;
    Ok((cache, runtime))
}
