//! `optrace profile`: runs the command with the agent injected, and collects beside it.

mod attach;
mod command;
mod environment;
mod job;
mod options;
mod passes;
mod signals;
mod strays;

use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Context, Result};

pub use self::command::Command;
pub use self::environment::AGENT_FILE;
use crate::collector::run::{Description, Run};
use crate::collector::{Collector, Outcome};
use crate::layout::settings::{Detail, Window};
use crate::output::{count, say, warn};
use crate::outside::{Ending, Request, Session, Tool};
use crate::rocpd;
use strays::{CAUSES, Strays};

const POLL_PERIOD: Duration = Duration::from_millis(50);
/// How long processes that outlive the command get to end by themselves.
const GRACE: Duration = Duration::from_secs(2);

/// Returns the command's exit status, or 128+N after signal N.
fn profile(
    folder: &Path,
    command: &[OsString],
    details: &[Detail],
    window: Option<Window>,
    outside: Option<(&Tool, &Request)>,
) -> Result<u8> {
    let cannot_write = || format!("cannot write to the output folder {}", folder.display());
    fs::create_dir_all(folder).with_context(cannot_write)?;
    let description = Description {
        id: job::run_id(folder),
        standby: window == Some(Window::Standby),
    };
    // The program may change folder, and SQLite would take a relative `file:x` for a URI.
    let absolute = std::path::absolute(folder)?;
    let mut run = Run::create(&absolute, &description).with_context(cannot_write)?;
    let spool = &mut run.folder;

    let session = outside
        .map(|(tool, request)| Session::start(tool, request, &absolute, &description.id))
        .transpose()?;
    let mut variables = environment::prepare(spool.path(), details, window)?;
    let command = match &session {
        Some(session) => &session.wrap(command, &mut variables),
        None => command,
    };
    let mut program = duct::cmd(&command[0], &command[1..]).unchecked();
    for (name, value) in variables {
        program = program.env(name, value);
    }
    let mut collector = Collector::new(spool.path(), &absolute, description.id);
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
    let mut relay = signals::Relay::install().context("cannot handle signals")?;

    let mut strays = Strays::new();
    let status = loop {
        for (pid, problem) in strays.look() {
            warn(&problem);
            collector.add_lost_process(pid, problem);
        }
        let pause = if collector.poll() {
            Duration::ZERO
        } else {
            POLL_PERIOD
        };
        if let Some(result) = running.wait_timeout(pause)? {
            break result.status;
        }
        relay.forward_to(&running);
    };

    let ended = Instant::now();
    while collector.has_live_processes() && ended.elapsed() < GRACE {
        if !collector.poll() {
            thread::sleep(POLL_PERIOD / 10);
        }
    }
    let ending = Ending {
        status: status
            .code()
            .or(status.signal().map(|signal| 128 + signal))
            .unwrap_or(1) as u8,
        lingers: collector.has_live_processes(),
    };
    let mut outcomes = collector.finish();
    let has_spools = outcomes
        .iter()
        .any(|outcome| matches!(outcome, Outcome::Failed { .. }));
    let lacks_counters = session.is_some_and(|session| session.finish(&mut outcomes, ending));
    report(&outcomes, folder, window);
    if has_spools {
        spool.disable_cleanup(true);
        warn(&format!(
            "the records that were not collected are kept in {}, where `optrace analyze` finds them",
            spool.path().display()
        ));
    }
    Ok(ending.status.max(lacks_counters.into()))
}

/// Warnings always show. The totals show only on a terminal, to leave redirected streams alone.
fn report(outcomes: &[Outcome], folder: &Path, window: Option<Window>) {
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
                if *kernels > 0 && *ranges == 0 {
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
