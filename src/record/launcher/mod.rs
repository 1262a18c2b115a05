//! Runs the command with the agent injected: once, or on AMD once for each pass of counters.

mod budget;
mod environment;
pub mod late;
mod nested;
mod pass;
mod run_id;
mod supervisor;
mod uninstrumented;
mod words;

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

pub use self::environment::AGENT_FILE;
pub use self::uninstrumented::users_command;
use super::collector::Store;
use super::signals::{ignores_hangups, stop_signal};
use super::tracers::{self, Request, Vendor};
use crate::protocol::settings::Detail;
use crate::support::terminal::warn;
use budget::{Budget, PASS_PREFIX};

pub struct Settings {
    pub output: PathBuf,
    pub max_size: Option<u64>,
    pub command: Vec<OsString>,
    /// `None` leaves it to the command's torch, or else to the machine.
    pub vendor: Option<Vendor>,
    pub request: Request,
}

pub struct Recorded {
    /// Of the last run, which is the first that fails.
    pub status: u8,
    pub folder: PathBuf,
    /// Those that this command made, in all its passes.
    pub databases: Vec<PathBuf>,
    /// The command's, if its first word tells that.
    pub python: Option<PathBuf>,
}

pub fn profile(mut settings: Settings) -> Result<Recorded> {
    let (folder, mut databases) = (words::expand(&settings.output)?, Vec::new());
    let written = settings.output.clone();
    settings.command = words::with_python(settings.command)?;
    let python = tracers::find::interpreter(&settings.command[0]);
    let status = run_passes(settings, &folder, &mut databases)?;
    words::check_ranks(&written, &databases);
    Ok(Recorded {
        status,
        folder,
        databases,
        python,
    })
}

fn run_passes(settings: Settings, folder: &Path, databases: &mut Vec<PathBuf>) -> Result<u8> {
    let (command, mut request) = (&settings.command[..], settings.request);
    let tracer = &*tracers::choose(settings.vendor, &command[0], &mut request)?;
    let properties = tracer.properties(&request);
    ensure!(
        request.store == Store::Rocpd || !properties.details.contains(&Detail::OutsideTracer),
        "--store parquet needs optrace to record the GPU's work itself, which it does not on AMD, with --counters, \
         or under another profiler. Cure: leave it out, and run `optrace export --format parquet` afterwards"
    );
    request.details.extend(properties.details);
    let output = std::path::absolute(folder)
        .with_context(|| format!("cannot find the output folder {}", folder.display()))?;
    nested::announce(&output);
    let mut budget = Budget::new(&output, settings.max_size);
    let all = request.groups.len();
    if all < 2 || request.multiplexes || !properties.needs_a_run_per_pass {
        return pass::run(folder, command, &request, tracer, &mut budget, databases);
    }
    // Once we have relayed signals, a new child no longer inherits what `nohup` did.
    let ignoring = ["/bin/sh", "-c", "trap '' HUP; exec \"$@\"", "sh"].map(OsString::from);
    let command = [&ignoring[..if ignores_hangups() { 4 } else { 0 }], command].concat();
    for (counters, number) in std::mem::take(&mut request.groups).into_iter().zip(1..) {
        // A program may take the signal for a request to end well.
        if let Some(signal) = stop_signal() {
            warn(&format!(
                "stopped by signal {signal} before pass {number} of {all}"
            ));
            return Ok(128 + signal);
        }
        if budget.is_spent {
            warn(&format!(
                "the size limit was reached before pass {number} of {all}, so the rest are not run"
            ));
            return Ok(1);
        }
        request.groups = vec![counters];
        let folder = folder.join(format!("{PASS_PREFIX}{number}"));
        let status = pass::run(&folder, &command, &request, tracer, &mut budget, databases)?;
        if status != 0 {
            if number < all {
                warn(&format!(
                    "pass {number} of {all} failed, so the rest are not run"
                ));
            }
            return Ok(status);
        }
    }
    Ok(0)
}
