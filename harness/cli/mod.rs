//! The command line, and what each mode does with the rest of the harness.

mod check;
mod commands;
mod nextest;
mod options;
mod publish;
mod stored;
mod trials;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{anyhow, ensure};
use clap::Parser;
use optrace::support::terminal::{print, say};

use crate::gate::Baseline;
use crate::model::{Exit, Method, OrStop, Outcome, Setup, Shard, Stop};
use crate::report::json;
use crate::run::{folder, python};
use crate::sweep::Sweep;
use crate::{gate, self_test, sweep};
use nextest::SharedRun;
use options::{Mode, Options, Words};
use publish::publish;

/// The name under which `cargo_test.rs` starts this program.
const CARGO_TEST: &str = "cargo test --";

pub fn main() -> ExitCode {
    let options = Options::parse();
    let exit =
        dispatch(options.clone()).unwrap_or_else(|stop| publish::publish_stop(&options, stop));
    ExitCode::from(exit as u8)
}

fn dispatch(mut options: Options) -> Result<Exit, Stop> {
    // Only the test target: other tests may start the installed program under nextest.
    let (program, shared) = match std::env::args_os().next() {
        Some(name) if name == CARGO_TEST => (CARGO_TEST, SharedRun::from_environment()),
        _ => ("optrace-coverage", None),
    };
    options.coverage_seed = options
        .coverage_seed
        .or(shared.as_ref().map(SharedRun::seed));
    let baseline = prepare(&mut options).or_stop(Exit::Usage)?;
    let options = &options;
    if let Some(path) = &options.check {
        return check::run(path, options.report_json.as_deref());
    }
    if let Some(Words(words)) = &options.program {
        return run_program(options, program, words);
    }
    let start = || {
        check_method(baseline.as_ref(), options.method())?;
        Sweep::start(options.request())
    };
    match (options.mode(), shared) {
        (Mode::Merge(reports), _) => {
            let outcome = merge(options, reports).or_stop(Exit::Usage)?;
            check_method(baseline.as_ref(), outcome.setup.method)?;
            Ok(publish(options, outcome, baseline, &[]))
        }
        (Mode::Compare(reports), _) => publish::compare(options, reports),
        (Mode::Judge(kept), _) => judge(options, program, kept, baseline),
        (Mode::PrintPython, _) => {
            let python = python::find(options.python.as_deref(), !options.no_download)
                .or_stop(Exit::Environment)?;
            print(&format!("{}\n", python.display())).or_stop(Exit::Environment)?;
            Ok(Exit::Passed)
        }
        (Mode::List, shared) => Ok(trials::list(
            &options.libtest,
            options.shard,
            &start()?.plan,
            shared.is_some(),
        )),
        (Mode::WriteRecipes(file), _) => {
            let mut sweep = start()?;
            trials::select(&options.libtest, options.shard, &mut sweep.plan);
            let exit = sweep.write_recipes(file);
            sweep.close(exit.is_ok());
            exit
        }
        (Mode::Run, Some(shared)) if options.libtest.exact => shared.conclude(options, |whole| {
            let mut sweep = Sweep::start(whole.request())?;
            let (outcome, _) = run(whole, program, &mut sweep)?;
            sweep.close(gate::is_clean(&outcome));
            Ok(outcome)
        }),
        (Mode::Run, _) => {
            let mut sweep = start()?;
            let exit = run(options, program, &mut sweep)
                .map(|(outcome, filtered_out)| publish(options, outcome, baseline, &filtered_out));
            sweep.close(matches!(exit, Ok(Exit::Passed)));
            exit
        }
    }
}

/// Checks the flags, empties old reports, and reads the baseline.
fn prepare(options: &mut Options) -> anyhow::Result<Option<Baseline>> {
    options.read_spec()?;
    if let Some(kept) = &options.resume {
        let stored = sweep::plan_to_resume(kept)?.setup;
        options.check_against(&stored)?;
        options.check_rule(&stored)?;
        options.prefer(&stored);
    }
    options.check_self_test(options.method())?;
    if !options.libtest.list {
        publish::clear_reports(options)?;
    }
    let read = match options.bless {
        true => Baseline::read_or_new,
        false => Baseline::read,
    };
    options.baseline.as_deref().map(read).transpose()
}

fn check_method(baseline: Option<&Baseline>, method: Method) -> Result<(), Stop> {
    let checked = baseline.map_or(Ok(()), |baseline| baseline.check_method(method));
    checked.or_stop(Exit::Usage)
}

/// Also returns the names of the cases that a filter left out.
fn run(
    options: &Options,
    program: &str,
    sweep: &mut Sweep,
) -> Result<(Outcome, Vec<String>), Stop> {
    let filtered_out = trials::select(&options.libtest, options.shard, &mut sweep.plan);
    if sweep.plan.setup.selection.cases == 0 {
        let (all, seed) = (filtered_out.len(), sweep.plan.setup.seed);
        let advice = trials::advice(&options.libtest, &sweep.names);
        let error = anyhow!(
            "none of the {all} cases of seed {seed} is selected; --list names them. {advice}"
        );
        return Err(error).or_stop(Exit::Inconclusive);
    }
    let profiler = sweep.begin()?;
    if options.resume.is_none() {
        let command = options.command(program, &sweep.plan.setup, None);
        say(&format!("optrace-coverage: to repeat this run: {command}"));
    }
    let (mut outcome, is_cut_short) = sweep.run(&profiler)?;
    options.add_reruns(program, &mut outcome);
    if options.self_test {
        let attempts = sweep.attempts(&profiler);
        self_test::add_to(
            &mut outcome,
            attempts.folder,
            attempts.plan,
            Some(&attempts),
        );
    } else if is_cut_short {
        let command = options.resume_command(program, &sweep.session.folder);
        say(&format!(
            "optrace-coverage: to go on with this run: {command}"
        ));
    }
    Ok((outcome, filtered_out))
}

fn run_program(options: &Options, program: &str, words: &[String]) -> Result<Exit, Stop> {
    let request = options.request();
    let session = sweep::program::start(&request, words)?;
    let exit = sweep::program::run(&request, &session, words).map(|mut outcome| {
        options.add_reruns(program, &mut outcome);
        publish(options, outcome, None, &[])
    });
    sweep::program::close(
        session,
        exit.as_ref().is_ok_and(|exit| *exit != Exit::Passed),
    );
    exit
}

fn judge_program(
    options: &Options,
    program: &str,
    run: &Path,
    setup: &Setup,
) -> Result<Exit, Stop> {
    let libtest = &options.libtest;
    let selects = libtest.list
        || libtest.filter.is_some()
        || !libtest.skip.is_empty()
        || options.shard.is_some();
    if selects
        || options.self_test
        || options.baseline.is_some()
        || options.method() != setup.method
    {
        let error = anyhow!(
            "a program is judged whole and exactly: no filter, --list, --shard, --self-test, --baseline or --verdict applies"
        );
        return Err(error).or_stop(Exit::Usage);
    }
    let mut outcome = sweep::program::outcome(run, setup)?;
    options.add_reruns(program, &mut outcome);
    Ok(publish(options, outcome, None, &[]))
}

fn judge(
    options: &Options,
    program: &str,
    kept: &Path,
    baseline: Option<Baseline>,
) -> Result<Exit, Stop> {
    let unpacked = folder::unpack(kept).or_stop(Exit::Usage)?;
    let run = unpacked.as_ref().map_or(kept, |copy| copy.path());
    let mut plan = folder::read_plan(run).or_stop(Exit::Usage)?;
    options.check_against(&plan.setup).or_stop(Exit::Usage)?;
    if plan.setup.program.is_some() {
        return judge_program(options, program, run, &plan.setup);
    }
    // The evidence is the same under either rule.
    plan.setup.method.rule = options.verdict.unwrap_or(plan.setup.method.rule);
    check_method(baseline.as_ref(), plan.setup.method)?;
    let is_another = |own: &Shard| options.shard.is_some_and(|asked| asked != *own);
    if let Some(own) = plan.setup.shard.filter(is_another) {
        return Err(anyhow!("{} holds only shard {own}", kept.display())).or_stop(Exit::Usage);
    }
    if options.libtest.list {
        return Ok(trials::list(&options.libtest, options.shard, &plan, false));
    }
    let filtered_out = trials::select(&options.libtest, options.shard, &mut plan);
    if let Some(filter) = options
        .libtest
        .filter
        .as_ref()
        .filter(|_| plan.setup.selection.cases == 0)
    {
        let advice = crate::model::nearest(filter, &filtered_out);
        say(&format!(
            "optrace-coverage: no kept case is selected. {advice}"
        ));
    }
    let mut outcome = sweep::history(run, &plan.setup)?.outcome(&plan);
    outcome.period = folder::read_period(run).or_stop(Exit::Usage)?;
    sweep::scripts::attach(run, &mut outcome);
    options.add_reruns(program, &mut outcome);
    if options.self_test {
        options
            .check_self_test(plan.setup.method)
            .or_stop(Exit::Usage)?;
        self_test::add_to(&mut outcome, run, &plan, None);
    }
    Ok(publish(options, outcome, baseline, &filtered_out))
}

fn merge(options: &Options, reports: &[PathBuf]) -> anyhow::Result<Outcome> {
    let mut parts = Vec::new();
    for file in reports {
        let (outcome, baseline) = json::read(file)?;
        // Without it, a case that is no longer tested would be forgotten.
        ensure!(
            baseline.is_none() || options.baseline.is_some(),
            "{} was compared with the baseline {}; pass --baseline here too",
            file.display(),
            baseline.unwrap_or_default()
        );
        parts.push((file.clone(), outcome));
    }
    let whole = gate::merge(parts)?;
    options.check_against(&whole.setup)?;
    options.check_rule(&whole.setup)?;
    Ok(whole)
}
