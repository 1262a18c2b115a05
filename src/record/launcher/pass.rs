//! One run of the command, with the collector beside it.

use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};
use std::{fs, panic, process};

use anyhow::{Context, Result};

use super::budget::Budget;
use super::supervisor::supervise;
use super::uninstrumented::CAUSES;
use super::{environment, nested, run_id};
use crate::protocol::settings::Window;
use crate::record::collector::run::{Description, Run};
use crate::record::collector::{Collector, Outcome, SizeLimit};
use crate::record::tracers::{Request, Session, Tracer};
use crate::support::terminal::{count, say, warn};

/// Returns the command's exit status, or 128+N after signal N. It fails only before the command starts.
/// It adds the databases that it made to `databases`.
pub fn run(
    folder: &Path,
    command: &[OsString],
    request: &Request,
    tracer: &dyn Tracer,
    budget: &mut Budget,
    databases: &mut Vec<PathBuf>,
) -> Result<u8> {
    let cannot_write = || format!("cannot write to the output folder {}", folder.display());
    fs::create_dir_all(folder).with_context(cannot_write)?;
    let description = Description {
        id: run_id::choose(folder),
        standby: request.window == Some(Window::Standby),
        sheds: matches!(request.window, Some(Window::Every(_))),
        is_late: false,
        job: run_id::job_key(),
        store: request.store,
    };
    // The program may change folder, and SQLite would take a relative `file:x` for a URI.
    let absolute = std::path::absolute(folder)?;
    let mut run = Run::create(&absolute, &description).with_context(cannot_write)?;
    let spool = &run.spool().to_owned();

    let session = Session::start(tracer, request, &absolute, &description.id)?;
    let mut launch = environment::prepare(command, spool, request)?;
    let place = session.as_ref().map_or(&**spool, Session::folder);
    tracer.prepare(&mut launch, request, place)?;
    let mut program = duct::cmd(&launch.command[0], &launch.command[1..]).unchecked();
    for (name, value) in launch.variables {
        program = program.env(name, value);
    }
    let bytes = budget.begin(&description, spool);
    let way_to_stop = tracer.properties(request).way_to_stop;
    let limit =
        SizeLimit::create(spool, bytes, way_to_stop, request.store).with_context(cannot_write)?;
    let mut collector = Collector::new(spool, &absolute, &description, limit);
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
    let outcome = collector.finish(session.map(|session| {
        |outcome: &mut _| {
            lacks_counters = without_unwinding(exit.status, || session.finish(outcome, exit));
        }
    }));
    budget.count_databases(outcome.files());
    budget.is_spent = outcome.has_reached_the_limit;
    databases.extend(outcome.files().map(Path::to_owned));
    let is_elsewhere = nested::report(spool) || exit.lingers;
    if !(is_elsewhere && outcome.is_empty()) {
        let why_bare = format!("that process did not use PyTorch, or {CAUSES}");
        report(&outcome, folder, &why_empty(request.window), &why_bare);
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

fn why_empty(window: Option<Window>) -> String {
    match window {
        Some(Window::Steps { .. }) => "no optimizer's steps reached the window".into(),
        Some(Window::Every(_)) => {
            "no process made an optimizer's step, or called optrace.step()".into()
        }
        Some(Window::Time { .. }) => "no operator or kernel ran in the window".into(),
        Some(Window::Standby) => {
            "no operator or kernel ran during an `optrace attach`, or in a `with optrace.profile()`"
                .into()
        }
        None => format!("no process ran a PyTorch operator or a GPU kernel, or {CAUSES}"),
    }
}

/// `why_bare` explains kernels without operators. Warnings always show. The totals show only on a terminal, to leave redirected streams alone.
pub fn report(outcome: &Outcome, folder: &Path, why_empty: &str, why_bare: &str) {
    let (mut ranges, mut kernels) = (0, 0);
    for totals in &outcome.databases {
        let file = totals.file.display();
        (ranges, kernels) = (ranges + totals.ranges, kernels + totals.kernels);
        if totals.kernels > 0 && totals.ranges == 0 && !outcome.has_reached_the_limit {
            warn(&format!("{file} has kernels but no operators: {why_bare}"));
        }
        for problem in &totals.problems {
            warn(&format!("{file} is partial: {problem}"));
        }
    }
    for error in &outcome.failures {
        say(&format!("optrace: error: {error:#}"));
    }
    if outcome.is_empty() {
        warn(&format!("nothing was recorded: {why_empty}"));
    } else if io::stderr().is_terminal() {
        say(&format!(
            "optrace: {} and {} in {}. Next: optrace analyze {}",
            count(ranges, "range"),
            count(kernels, "kernel"),
            count(outcome.databases.len(), "database"),
            shell_words::quote(&folder.to_string_lossy())
        ));
    }
}
