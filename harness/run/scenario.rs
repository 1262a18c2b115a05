//! Takes a scenario that is a program of its own through one attempt.

use std::ffi::OsString;
use std::fs;
use std::path::Path;

use anyhow::Result;
use optrace::support::cache;

use super::Runner;
use super::folder::{self, Attempt, ProcessFailures};
use super::process::{self, Job};
use super::program::{ALONE, OUTPUT, PROFILED, Program};
use crate::model::{Case, Details, Family, Setup, SkipCategory, Statement, files};

const SCRIPT: &str = "coverage_scenario.py";
/// In the folder of each run that came to its end.
pub const STATEMENT: &str = "statement.json";
pub const RESULT: &str = "result.json";
/// A scenario's flags come after this word of the profiler's command, and other commands in its place.
const PROFILE: &str = "profile";

/// Leaves the evidence in `folder`. An error means that the run cannot go on.
pub fn run(
    runner: &Runner,
    setup: &Setup,
    folder: &Path,
    case: &Case,
    details: Details,
) -> Result<()> {
    fs::create_dir_all(folder)?;
    let (session, _slot) = (runner.session, runner.slots.take());
    let files = [session.python.clone(), session.path(SCRIPT)];
    let mut words = files.map(|it| it.to_string_lossy().into_owned()).to_vec();
    words.extend([&case.name, setup.device.torch_name()].map(str::to_owned));
    let program = Program {
        session,
        profiler: runner.profiler,
        setup,
        words: &words,
        is_a_scenario: true,
        folder,
        bar: runner.bar,
    };
    let mut attempt = Attempt {
        cases: vec![case.clone()],
        details,
        failures: ProcessFailures::default(),
    };
    if Family::of(&case.name) == Some(Family::Fault) {
        run_fault(&program, &mut attempt)?;
    } else if let Some(failure) = program.alone()? {
        attempt.failures.alone = Some(failure);
    } else {
        attempt.failures = program.observe()?.failures;
    }
    runner.bar.inc(Runner::lines(1) as u64);
    let text = serde_json::to_string_pretty(&attempt)?;
    files::write_text(&folder.join(folder::ATTEMPT), &text)
}

/// The run without a profiler gives the statement.
fn run_fault(program: &Program, attempt: &mut Attempt) -> Result<()> {
    let own = || program.words.iter().map(OsString::from);
    attempt.failures.alone = start(program, ALONE, own().collect(), "")?;
    if attempt.failures.alone.is_some() {
        return Ok(());
    }
    let statement: Statement = files::read_json(&program.folder.join(ALONE).join(STATEMENT))?;
    let out = program.folder.join(folder::PROFILE);
    cache::create_private(&out)?;
    let mut words = program.profiler.command(&out, attempt.details);
    let verb = words.iter().position(|word| word == PROFILE);
    if verb.is_none() && !statement.flags.is_empty() {
        attempt.cases[0].skip = Some(SkipCategory::NothingPromised.because(format!(
            "it needs {}, and the profiler's command has no word `{PROFILE}` to put that after",
            statement.flags.join(" ")
        )));
        return Ok(());
    }
    let executable = words[..verb.unwrap_or(0)].iter().map(|it| &**it);
    let told = executable
        .chain([out.as_os_str()])
        .map(|it| it.to_string_lossy());
    let told = serde_json::to_string(&told.collect::<Vec<_>>())?;
    let place = verb.map_or(0, |verb| verb + 1);
    words.splice(place..place, statement.flags.iter().map(Into::into));
    words.extend(own().chain(statement.arguments.iter().map(Into::into)));
    let failure = start(program, PROFILED, words, &told)?;
    attempt.failures.profiler = failure.or(program.profiler.complete(&out));
    Ok(())
}

/// `profiler` tells the program of the profiler's executable and folder. Returns how it went wrong.
fn start(
    program: &Program,
    name: &str,
    words: Vec<OsString>,
    profiler: &str,
) -> Result<Option<String>> {
    let logs = program.folder.join(name);
    fs::create_dir(&logs)?;
    let command = (program.session.command(&words))
        .env("OPTRACE_PROGRAM_LOGS", &logs)
        .env("OPTRACE_SCENARIO_PROFILER", profiler);
    let job = Job {
        output: logs.join(OUTPUT),
        results: logs.join("results"),
        limit: program.session.limit(0),
        case_limit: None,
    };
    let failure = process::run(&command, &job, program.bar)?;
    Ok(failure.map(|failure| format!("it {failure}{}", process::tail(&job.output))))
}
