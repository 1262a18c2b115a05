//! A run of a user's own program, from finding its Python to the outcome.

use std::path::Path;

use anyhow::anyhow;
use jiff::Timestamp;
use optrace::support::secrets::mask_words;
use optrace::support::terminal::say;

use super::Request;
use crate::evidence::ProgramEvidence;
use crate::judge;
use crate::model::{Device, Exit, OrStop, Outcome, Period, Selection, Setup, Stop, files};
use crate::run::program::Program;
use crate::run::{Session, folder, interrupt, process, python};

pub fn start(request: &Request, words: &[String]) -> Result<Session, Stop> {
    // A Python that the command names by its path is the one that will run.
    let first = Path::new(&words[0]);
    let name = first.file_name().unwrap_or_default().to_string_lossy();
    let own = name.starts_with("python").then_some(first);
    let chosen = own.filter(|_| first.components().count() > 1);
    let python = python::find(chosen.or(request.python).or(own), false);
    let python = python.or_stop(Exit::Environment)?;
    interrupt::install().or_stop(Exit::Environment)?;
    Session::start(python, request.place, request.limits)
}

pub fn run(request: &Request, session: &Session, words: &[String]) -> Result<Outcome, Stop> {
    let started = Timestamp::now();
    let plan = session.discover(None)?.plan(&request.choice, &[]);
    let mut plan = plan.or_stop(Exit::Environment)?;
    let on_rocm = (plan.setup.device == Device::Rocm).then_some(&*session.python);
    let profiler = request.profiler(on_rocm)?;
    plan.cases.clear();
    plan.setup.pool = 0;
    plan.setup.profiler = profiler.identity().or_stop(Exit::Environment)?;
    plan.setup.program = Some(shell_words::join(mask_words(words)));
    let setup = &plan.setup;
    Program {
        session,
        profiler: &profiler,
        setup,
        words,
        is_a_scenario: false,
        folder: &session.folder,
        bar: &process::progress_bar("Running the program", 1),
    }
    .run()?;
    session.save(&plan).or_stop(Exit::Environment)?;
    let period = serde_json::json!(Period::since(started)).to_string();
    files::write_text(&session.path(folder::PERIOD), &period).or_stop(Exit::Environment)?;
    outcome(&session.folder, setup)
}

pub fn outcome(run: &Path, setup: &Setup) -> Result<Outcome, Stop> {
    let evidence = ProgramEvidence::read(run, setup).or_stop(Exit::Usage)?;
    let mut outcome = judge::program::outcome(&evidence, setup);
    if outcome.cases.is_empty() && outcome.faults.is_empty() {
        let error = anyhow!("the program ran no operator that could be judged");
        return Err(error).or_stop(Exit::Inconclusive);
    }
    outcome.period = folder::read_period(run).or_stop(Exit::Usage)?;
    outcome.setup.selection = Selection::of(outcome.cases.iter().map(|case| &*case.name), false);
    Ok(outcome)
}

pub fn close(session: Session, keep: bool) {
    if let Some(folder) = session.close(keep) {
        say(&format!(
            "optrace-coverage: the logs and traces are kept in {}",
            folder.display()
        ));
    }
}
