//! One run of the command, with the collector beside it.

use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::path::Path;
use std::{fs, panic, process};

use anyhow::{Context, Result};

use super::budget::Budget;
use super::supervisor::supervise;
use super::uninstrumented::CAUSES;
use super::{environment, run_id};
use crate::protocol::settings::Window;
use crate::record::collector::run::{Description, Run};
use crate::record::collector::{Collector, Finished, Outcome, SizeLimit};
use crate::record::tracers::{Request, Session, Tracer};
use crate::support::terminal::{count, say, warn};

/// Returns the command's exit status, or 128+N after signal N. It fails only before the command starts.
pub fn run(
    folder: &Path,
    command: &[OsString],
    request: &Request,
    tracer: &dyn Tracer,
    budget: &mut Budget,
) -> Result<u8> {
    let cannot_write = || format!("cannot write to the output folder {}", folder.display());
    fs::create_dir_all(folder).with_context(cannot_write)?;
    let description = Description {
        id: run_id::choose(folder),
        standby: request.window == Some(Window::Standby),
        job: run_id::job_key(),
    };
    // The program may change folder, and SQLite would take a relative `file:x` for a URI.
    let absolute = std::path::absolute(folder)?;
    let mut run = Run::create(&absolute, &description).with_context(cannot_write)?;
    let spool = &run.spool().to_owned();

    let session = Session::start(tracer, request, &absolute, &description.id)?;
    let mut launch = environment::prepare(command, spool, request)?;
    let place = session.as_ref().map_or(&**spool, Session::folder);
    tracer.prepare(&mut launch, request, place);
    let mut program = duct::cmd(&launch.command[0], &launch.command[1..]).unchecked();
    for (name, value) in launch.variables {
        program = program.env(name, value);
    }
    let bytes = budget.begin(&description, spool);
    let way_to_stop = tracer.properties(request).way_to_stop;
    let limit = SizeLimit::create(spool, bytes, way_to_stop).with_context(cannot_write)?;
    let mut collector = Collector::new(spool, &absolute, &description.id, limit);
    budget.review(&mut collector);
    let running = match program.start() {
        Ok(running) => running,
        Err(error) => {
            let name = launch.command[0].display();
            say(&format!("optrace: error: cannot run {name}: {error}"));
            let is_missing = error.kind() == io::ErrorKind::NotFound;
            return Ok(if is_missing { 127 } else { 126 });
        }
    };
    run.keep();
    let exit = supervise(&running, &mut collector, budget, spool);

    let mut lacks_counters = false;
    let finished = collector.finish(session.map(|session| {
        |outcomes: &mut _| {
            lacks_counters = without_unwinding(exit.status, || session.finish(outcomes, exit));
        }
    }));
    budget.count_databases(finished.outcomes.iter().filter_map(Outcome::file));
    budget.is_spent = finished.has_reached_the_limit;
    if !(exit.lingers && finished.outcomes.is_empty()) {
        report(&finished, folder, request.window);
    }
    let place = format!("in {}, where `optrace analyze` finds them", spool.display());
    if exit.lingers {
        warn(&format!(
            "some process has outlived the command. Its later records are kept {place}"
        ));
    } else if !run.remove_if_stored() {
        warn(&format!(
            "the records that were not collected are kept {place}"
        ));
    }
    Ok(exit.status.max(lacks_counters.into()))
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
    let (mut databases, mut ranges, mut kernels) = (0_u64, 0, 0);
    for outcome in outcomes {
        match outcome {
            Outcome::Written(totals) => {
                let file = totals.file.display();
                databases += 1;
                (ranges, kernels) = (ranges + totals.ranges, kernels + totals.kernels);
                if totals.kernels > 0 && totals.ranges == 0 && !finished.has_reached_the_limit {
                    warn(&format!(
                        "{file} has kernels but no operators: that process did not use PyTorch, or {CAUSES}"
                    ));
                }
                for problem in &totals.problems {
                    warn(&format!("{file} is partial: {problem}"));
                }
            }
            Outcome::Failed(what, error) => say(&format!(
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
            count(ranges, "range"),
            count(kernels, "kernel"),
            count(databases, "database"),
            shell_words::quote(&folder.to_string_lossy())
        ));
    }
}
