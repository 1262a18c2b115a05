//! `optrace profile`: runs the command with the agent injected, and collects beside it.

mod attach;
mod budget;
mod command;
mod environment;
mod escaped;
mod job;
mod options;
mod passes;
mod processes;
mod signals;
mod survivors;
mod watch;

use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::path::Path;
use std::{fs, panic, process};

use anyhow::{Context, Result};

pub use self::command::Command;
pub use self::environment::AGENT_FILE;
use super::collector::run::{Description, Run};
use super::collector::{Allowance, Collector, Finished, Outcome};
use super::tracers::{Request, Session, Tool};
use crate::formats::rocpd;
use crate::protocol::settings::{Detail, Window, allowance};
use crate::support::terminal::{count, say, warn};
use budget::Budget;
use escaped::CAUSES;
use watch::Watch;

/// Returns the command's exit status, or 128+N after signal N. It fails only before the command starts.
fn profile(
    folder: &Path,
    command: &[OsString],
    details: &[Detail],
    window: Option<Window>,
    outside: Option<(&Tool, &Request)>,
    budget: &mut Budget,
) -> Result<u8> {
    let cannot_write = || format!("cannot write to the output folder {}", folder.display());
    fs::create_dir_all(folder).with_context(cannot_write)?;
    let description = Description {
        id: job::run_id(folder),
        standby: window == Some(Window::Standby),
        job: job::key(),
    };
    // The program may change folder, and SQLite would take a relative `file:x` for a URI.
    let absolute = std::path::absolute(folder)?;
    let mut run = Run::create(&absolute, &description).with_context(cannot_write)?;
    let spool = &run.spool().to_owned();

    let session = outside
        .map(|(tool, request)| Session::start(tool, request, &absolute, &description.id))
        .transpose()?;
    let mut variables = environment::prepare(spool, details, window)?;
    let command = match &session {
        Some(session) => &session.wrap(command, &mut variables),
        None => command,
    };
    let mut program = duct::cmd(&command[0], &command[1..]).unchecked();
    for (name, value) in variables {
        program = program.env(name, value);
    }
    let limit = budget.begin(&description, spool);
    let allowance =
        Allowance::create(spool, limit, way_to_stop(outside)).with_context(cannot_write)?;
    let mut collector = Collector::new(spool, &absolute, description.id, allowance);
    budget.review(&mut collector);
    let running = match program.start() {
        Ok(running) => running,
        Err(error) => {
            say(&format!(
                "optrace: error: cannot run {}: {error}",
                command[0].display()
            ));
            return Ok(if error.kind() == io::ErrorKind::NotFound {
                127
            } else {
                126
            });
        }
    };
    run.keep();
    let ending = Watch::new(&running, &mut collector, budget).until_the_end(spool);

    let mut lacks_counters = false;
    let finished = collector.finish(session.map(|session| {
        |outcomes: &mut _| {
            lacks_counters = without_unwinding(ending.status, || session.finish(outcomes, ending));
        }
    }));
    budget.count_databases(finished.outcomes.iter().filter_map(Outcome::file));
    budget.is_spent = finished.has_reached_the_limit;
    if !(ending.lingers && finished.outcomes.is_empty()) {
        report(&finished, folder, window);
    }
    let place = format!("in {}, where `optrace analyze` finds them", spool.display());
    if ending.lingers {
        warn(&format!(
            "some process has outlived the command. Its later records are kept {place}"
        ));
    } else if !run.remove_if_stored() {
        warn(&format!(
            "the records that were not collected are kept {place}"
        ));
    }
    Ok(ending.status.max(lacks_counters.into()))
}

/// What the processes do for the tool once the run has reached its size limit.
fn way_to_stop(outside: Option<(&Tool, &Request)>) -> u64 {
    match outside {
        // ROCm 7.0 aborts after a pause that stops its trace of kernels but not their counters.
        Some((Tool::Rocprofv3 { .. }, request)) if request.counters.is_empty() => {
            allowance::PAUSE_ROCPROFV3
        }
        Some((Tool::Ncu(_), _)) => allowance::MARK_FOR_NCU,
        _ => 0,
    }
}

/// A panic in `work` ends us at once, so that no destructor deletes files that were not yet stored.
fn without_unwinding<T>(status: u8, work: impl FnOnce() -> T) -> T {
    let usual = panic::take_hook();
    panic::set_hook(Box::new(move |bug| {
        say(&format!("optrace: error: {bug}"));
        process::exit(status.max(1).into());
    }));
    let result = work();
    panic::set_hook(usual);
    result
}

/// Warnings always show. The totals show only on a terminal, to leave redirected streams alone.
fn report(finished: &Finished, folder: &Path, window: Option<Window>) {
    let outcomes = &finished.outcomes;
    let (mut databases, mut all_ranges, mut all_kernels) = (0_u64, 0, 0);
    for outcome in outcomes {
        match outcome {
            Outcome::Written(rocpd::writer::Totals {
                file,
                ranges,
                kernels,
                problems,
            }) => {
                (databases, all_ranges, all_kernels) =
                    (databases + 1, all_ranges + ranges, all_kernels + kernels);
                if *kernels > 0 && *ranges == 0 && !finished.has_reached_the_limit {
                    warn(&format!(
                        "{} has kernels but no operators: that process did not use PyTorch, or {CAUSES}",
                        file.display()
                    ));
                }
                for problem in problems {
                    warn(&format!("{} is partial: {problem}", file.display()));
                }
            }
            Outcome::Failed { what, error } => say(&format!(
                "optrace: error: the trace of {what} is incomplete: {error:#}"
            )),
        }
    }
    if let Some(window) = window.filter(|_| outcomes.is_empty()) {
        warn(match window {
            Window::Steps { .. } => "nothing was recorded: no optimizer's steps reached the window",
            Window::Time { .. } => "nothing was recorded: no operator or kernel ran in the window",
            Window::Standby => {
                "nothing was recorded: no operator or kernel ran during an `optrace attach`"
            }
        });
    } else if outcomes.is_empty() {
        warn(&format!(
            "nothing was recorded: no process ran a PyTorch operator or a GPU kernel, or {CAUSES}"
        ));
    } else if io::stderr().is_terminal() {
        say(&format!(
            "optrace: {} and {} in {}. Next: optrace analyze {}",
            count(all_ranges, "range"),
            count(all_kernels, "kernel"),
            count(databases, "database"),
            shell_words::quote(&folder.to_string_lossy())
        ));
    }
}
