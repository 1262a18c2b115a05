//! Runs the command once, or on AMD once for each pass of counters.

use std::ffi::OsString;
use std::path::Path;

use anyhow::{Context, Result};

use super::budget::{Budget, PASS_PREFIX};
use super::options::{GpuFlags, WindowFlags};
use super::signals::{ignores_hangups, stop_signal};
use crate::protocol::settings::Detail;
use crate::record::collector::now;
use crate::record::tracers::{self, Request, Tool};
use crate::support::terminal::warn;

/// Returns the exit status of the last run, which is the first that fails.
pub fn profile(
    folder: &Path,
    max_size: Option<u64>,
    command: &[OsString],
    mut details: Vec<Detail>,
    when: &WindowFlags,
    gpu: &GpuFlags,
) -> Result<u8> {
    let window = when.window(now());
    let request = gpu.request(&details, window.is_some());
    let tool = tracers::choose(gpu.gpu, &command[0], &request, &details, window)?;
    details.extend(tool.iter().flat_map(Tool::details));
    let output = std::path::absolute(folder)
        .with_context(|| format!("cannot find the output folder {}", folder.display()))?;
    let mut budget = Budget::new(&output, max_size);
    let run = |folder: &Path, command: &[OsString], request: &Request, budget: &mut Budget| {
        let outside = tool.as_ref().map(|tool| (tool, request));
        super::profile(
            folder,
            command,
            &details,
            when.window(now()),
            outside,
            budget,
        )
    };
    // ncu replays each kernel as often as its counters need.
    let passes = gpu.passes();
    if passes.len() < 2 || !matches!(tool, Some(Tool::Rocprofv3 { .. })) {
        return run(folder, command, &request, &mut budget);
    }
    // Once we have relayed signals, a new child no longer inherits what `nohup` did.
    let ignoring = ["/bin/sh", "-c", "trap '' HUP; exec \"$@\"", "sh"].map(OsString::from);
    let command = [&ignoring[..if ignores_hangups() { 4 } else { 0 }], command].concat();
    let all = passes.len();
    for (counters, number) in passes.into_iter().zip(1..) {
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
        let request = Request {
            counters,
            ..request.clone()
        };
        let folder = folder.join(format!("{PASS_PREFIX}{number}"));
        let status = run(&folder, &command, &request, &mut budget)?;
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
