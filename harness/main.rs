//! The harness: discover, sample, generate, run, judge, report.
//!
//! It knows the profiler only as a command that leaves files.

mod baseline;
mod discovery;
mod evidence;
mod exit;
mod files;
mod findings;
mod gates;
mod generate;
mod history;
mod judge;
mod live;
mod merge;
mod method;
mod nextest;
mod options;
mod outcome;
mod plan;
mod profiler;
mod publish;
mod python;
mod recipes;
mod recorded;
mod release;
mod report;
mod rocm;
mod run;
mod sample;
mod self_test;
mod shard;
mod signature;
mod spelling;
mod trials;

use std::path::Path;
use std::process::ExitCode;

use anyhow::{anyhow, ensure};
use clap::Parser;

use baseline::Baseline;
use exit::{Exit, OrStop, Stop};
use live::Live;
use method::Method;
use nextest::SharedRun;
use options::Options;
use optrace::support::terminal::{print, say};
use outcome::Outcome;
use publish::publish;
use report::Report;

/// The name under which `cargo_test.rs` starts this program.
const CARGO_TEST: &str = "cargo test --";

fn main() -> ExitCode {
    let exit = run(Options::parse()).unwrap_or_else(|Stop { exit, error }| {
        say(&format!("optrace-coverage: error: {error:#}"));
        exit
    });
    ExitCode::from(exit as u8)
}

fn run(mut options: Options) -> Result<Exit, Stop> {
    // Only the test target: other tests may start the installed program under nextest.
    let (program, shared) = match std::env::args_os().next() {
        Some(name) if name == CARGO_TEST => (CARGO_TEST, SharedRun::from_environment()),
        _ => ("optrace-coverage", None),
    };
    options.coverage_seed = options
        .coverage_seed
        .or(shared.as_ref().map(SharedRun::seed));
    if let Some(folder) = &options.resume {
        let kept = live::plan_to_resume(folder).or_stop(Exit::Usage)?;
        options.check_against(&kept.setup).or_stop(Exit::Usage)?;
        options.check_rule(&kept.setup).or_stop(Exit::Usage)?;
        options.prefer(&kept.setup);
    }
    options.check_self_test().or_stop(Exit::Usage)?;
    let options = &options;
    if !options.libtest.list {
        publish::clear_reports(options).or_stop(Exit::Usage)?;
    }
    let read = if options.bless {
        Baseline::read_or_new
    } else {
        Baseline::read
    };
    let baseline = options
        .baseline
        .as_deref()
        .map(read)
        .transpose()
        .or_stop(Exit::Usage)?;

    if !options.merge.is_empty() {
        let outcome = merged(options).or_stop(Exit::Usage)?;
        check_method(baseline.as_ref(), outcome.setup.method)?;
        return Ok(publish(options, outcome, baseline, &[]));
    }
    if let Some(folder) = &options.judge {
        return judge(options, program, folder, baseline);
    }
    if options.print_python {
        let python = python::find(options.python.as_deref(), !options.no_download)
            .or_stop(Exit::Environment)?;
        print(&format!("{}\n", python.display())).or_stop(Exit::Environment)?;
        return Ok(Exit::Passed);
    }
    if let Some(shared) = shared
        .as_ref()
        .filter(|_| options.libtest.exact && !options.libtest.list)
    {
        return shared.conclude(options, |whole| {
            let mut live = Live::start(whole, program)?;
            live.select();
            let outcome = live.run()?;
            live.close(Report::of(outcome.clone(), None, false).exit() == Exit::Passed);
            Ok(outcome)
        });
    }

    check_method(baseline.as_ref(), options.method())?;
    let mut live = Live::start(options, program)?;
    if options.libtest.list {
        // nextest cannot skip a test once it has begun, so it is told of the skips known by now.
        return Ok(list(options, &live.plan, shared.is_some()));
    }
    live.select();
    let exit = match &options.write_recipes {
        Some(file) => live.write_recipes(file),
        None => live
            .run()
            .map(|outcome| publish(options, outcome, baseline, &live.filtered_out)),
    };
    live.close(matches!(exit, Ok(Exit::Passed)));
    exit
}

fn check_method(baseline: Option<&Baseline>, method: Method) -> Result<(), Stop> {
    let checked = baseline.map_or(Ok(()), |baseline| baseline.check_method(method));
    checked.or_stop(Exit::Usage)
}

fn list(options: &Options, plan: &plan::Plan, ignore_skips: bool) -> Exit {
    let cases = plan
        .cases
        .iter()
        .filter(|case| options.shard.is_none_or(|shard| shard.holds(&case.name)));
    trials::list(
        &options.libtest,
        cases.map(|case| (&*case.name, ignore_skips && case.skip.is_some())),
    )
}

fn judge(
    options: &Options,
    program: &str,
    folder: &Path,
    baseline: Option<Baseline>,
) -> Result<Exit, Stop> {
    let mut plan = evidence::read_plan(folder).or_stop(Exit::Usage)?;
    options.check_against(&plan.setup).or_stop(Exit::Usage)?;
    // The evidence is the same under either rule.
    plan.setup.method.rule = options.verdict.unwrap_or(plan.setup.method.rule);
    check_method(baseline.as_ref(), plan.setup.method)?;
    if let Some((kept, _)) = plan
        .setup
        .shard
        .zip(options.shard)
        .filter(|(kept, asked)| kept != asked)
    {
        return Err(anyhow!("{} holds only shard {kept}", folder.display())).or_stop(Exit::Usage);
    }
    if options.libtest.list {
        return Ok(list(options, &plan, false));
    }
    let filtered_out = trials::select(&options.libtest, options.shard, &mut plan);
    let rerun = |case: &str| options.command(program, &plan.setup, Some(case));
    let outcome = live::history(folder, &plan)?.outcome(&plan, rerun);
    Ok(publish(options, outcome, baseline, &filtered_out))
}

fn merged(options: &Options) -> anyhow::Result<Outcome> {
    let mut parts = Vec::new();
    for file in &options.merge {
        let (outcome, baseline) = report::json::read(file)?;
        // Without it, a case that is no longer tested would be forgotten.
        ensure!(
            baseline.is_none() || options.baseline.is_some(),
            "{} was compared with the baseline {}; pass --baseline here too",
            file.display(),
            baseline.unwrap_or_default()
        );
        parts.push((file.clone(), outcome));
    }
    let whole = merge::merge(parts)?;
    options.check_against(&whole.setup)?;
    options.check_rule(&whole.setup)?;
    Ok(whole)
}
