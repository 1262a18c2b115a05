//! The harness: discover, sample, generate, run, judge, report.
//!
//! It knows the profiler only as a command that leaves rocpd files.

mod discovery;
mod evidence;
mod exit;
mod gates;
mod generate;
mod judge;
mod options;
mod plan;
mod process;
mod python;
mod recorded;
mod report;
mod sample;
mod session;
mod trials;

use std::path::Path;
use std::process::ExitCode;

use anyhow::Context;
use clap::Parser;

use crate::output::{print, say};
use evidence::Evidence;
use exit::{Exit, OrStop, Stop};
use options::Options;
use report::Report;
use session::Session;

pub fn main(built_profiler: Option<&Path>) -> ExitCode {
    let exit = run(&Options::parse(), built_profiler).unwrap_or_else(|Stop { exit, error }| {
        say(&format!("optrace-coverage: error: {error:#}"));
        exit
    });
    ExitCode::from(exit as u8)
}

fn run(options: &Options, built_profiler: Option<&Path>) -> Result<Exit, Stop> {
    let program = if built_profiler.is_some() {
        "cargo test --"
    } else {
        "optrace-coverage"
    };
    if let Some(folder) = &options.judge {
        let mut evidence = Evidence::load(folder).or_stop(Exit::Usage)?;
        if options.libtest.list {
            return Ok(trials::list(
                &options.libtest,
                evidence.plan.cases.iter().map(|case| &*case.name),
            ));
        }
        let filtered_out = trials::select(&options.libtest, &mut evidence.plan.cases);
        return conclude(options, program, &evidence, &filtered_out);
    }

    let python =
        python::find(options.python.as_deref(), !options.no_download).or_stop(Exit::Environment)?;
    if options.print_python {
        print(&format!("{}\n", python.display())).or_stop(Exit::Environment)?;
        return Ok(Exit::Passed);
    }
    let mut session = Session::start(python, options)?;
    let mut plan = session.discover()?.plan(options)?;
    if options.libtest.list {
        return Ok(trials::list(
            &options.libtest,
            plan.cases.iter().map(|case| &*case.name),
        ));
    }
    let filtered_out = trials::select(&options.libtest, &mut plan.cases);
    if plan.cases.is_empty() {
        let error = anyhow::anyhow!(
            "none of the {} cases of seed {} is selected; --list names them",
            filtered_out.len(),
            plan.seed
        );
        return Err(Stop {
            exit: Exit::Inconclusive,
            error,
        });
    }
    say(&format!(
        "optrace-coverage: to repeat this run: {}",
        options.command(program, &plan, None)
    ));

    let profiler = options.profiler(built_profiler)?;
    let exit = session
        .execute(plan, &profiler)
        .and_then(|evidence| conclude(options, program, &evidence, &filtered_out));
    if let Some(folder) = session.close(!matches!(exit, Ok(Exit::Passed))) {
        say(&format!(
            "optrace-coverage: the scripts, logs and traces are kept in {}",
            folder.display()
        ));
    }
    exit
}

/// Judges the evidence, and tells the result in every form that was asked for.
fn conclude(
    options: &Options,
    program: &str,
    evidence: &Evidence,
    filtered_out: &[String],
) -> Result<Exit, Stop> {
    let report = Report::of(evidence, |case| {
        options.command(program, &evidence.plan, Some(case))
    });
    // First the file, which must not depend on anyone still reading our output.
    let written = options.report_json.as_ref().map_or(Ok(()), |file| {
        std::fs::write(file, report::json::render(&report))
            .with_context(|| format!("cannot write {}", file.display()))
    });
    trials::replay(&options.libtest, &report.results, filtered_out);
    let text = report::text::render(&report, options.is_verbose(), options.is_coloured());
    if options.libtest.format == Some(libtest_mimic::FormatSetting::Json) {
        say(&text);
    } else {
        print(&text).or_stop(Exit::Environment)?;
    }
    match (report.exit(), written) {
        (Exit::Passed, Err(error)) => Err(Stop {
            exit: Exit::Environment,
            error,
        }),
        (exit, Err(error)) => Err(Stop { exit, error }),
        (exit, Ok(())) => Ok(exit),
    }
}
