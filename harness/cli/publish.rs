//! Applies the gate to an outcome, and tells the result in every form that was asked for.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use optrace::support::terminal::{count, print_coloured, say};

use super::options::Options;
use super::trials;
use crate::gate;
use crate::gate::Baseline;
use crate::model::{Exit, Gate, Outcome, Stop};
use crate::report::{Report, html, json, junit, text};

/// Empties the reports of an earlier run, so that one which stops early leaves no old verdict.
pub fn clear_reports(options: &Options) -> anyhow::Result<()> {
    let reports = [&options.report_json, &options.junit, &options.report_html];
    for report in reports.into_iter().flatten().filter(|file| file.is_file()) {
        let is_it = |input: &PathBuf| input.canonicalize().ok() == report.canonicalize().ok();
        ensure!(
            !options.baseline.iter().chain(&options.recipes).any(is_it),
            "{} is an input of this run, and a report would overwrite it",
            report.display()
        );
        // If it cannot be written, `publish` says so.
        if !options.merge.iter().any(is_it) {
            let _ = fs::write(report, "");
        }
    }
    Ok(())
}

fn write(file: &Path, text: &str) -> anyhow::Result<()> {
    let folder = file.parent().map_or(Ok(()), fs::create_dir_all);
    let written = folder.and_then(|()| fs::write(file, text));
    written.with_context(|| format!("cannot write {}", file.display()))
}

/// Tells why a run has no outcome. Unless its flags were wrong, whoever reads only the reports
/// learns it too.
pub fn publish_stop(options: &Options, Stop { exit, error }: Stop) -> Exit {
    say(&format!("optrace-coverage: error: {error:#}"));
    if exit == Exit::Usage || options.libtest.list {
        return exit;
    }
    let gate = if exit == Exit::Environment {
        Gate::Environment
    } else {
        Gate::Complete
    };
    let breach = gate.breach(format!("{error:#}"));
    let texts = [
        json::render_stop(&breach, exit),
        junit::render_stop(&breach),
    ];
    for (file, text) in [&options.report_json, &options.junit]
        .into_iter()
        .zip(texts)
    {
        if let Some(Err(error)) = file.as_ref().map(|file| write(file, &text)) {
            say(&format!("optrace-coverage: error: {error:#}"));
        }
    }
    exit
}

pub fn publish(
    options: &Options,
    outcome: Outcome,
    baseline: Option<Baseline>,
    filtered_out: &[String],
) -> Exit {
    let mut report = Report::of(outcome, baseline.as_ref(), options.demands());
    // Each problem, with the status that it earns if the run itself passed.
    let mut problems = Vec::new();
    if let Some(path) = options.baseline.as_ref().filter(|_| options.bless) {
        match gate::bless(path, &report.outcome, &report.breaches) {
            Ok(new) => {
                say(&format!(
                    "optrace-coverage: blessed {} into {}: {} newly passing, {} no longer tested",
                    count(report.outcome.cases.len(), "case"),
                    path.display(),
                    report.comparison.newly_passing.len(),
                    report.comparison.no_longer_tested.len()
                ));
                report = Report::of(report.outcome, Some(&new), options.demands());
            }
            Err(error) => problems.push((
                Exit::Inconclusive,
                error.context(format!("{} was not blessed", path.display())),
            )),
        }
    }

    // First the files, which must not depend on each other, or on anyone still reading our output.
    let renderers: [fn(&Report) -> String; 3] = [json::render, junit::render, html::render];
    for (file, render) in [&options.report_json, &options.junit, &options.report_html]
        .into_iter()
        .zip(renderers)
    {
        let written = file
            .as_ref()
            .map_or(Ok(()), |file| write(file, &render(&report)));
        problems.extend(written.err().map(|error| (Exit::Environment, error)));
    }
    trials::replay(&options.libtest, &report, filtered_out);
    let is_json = options.libtest.format == Some(libtest_mimic::FormatSetting::Json);
    let coloured = options.is_coloured() && !is_json;
    let text = text::render(&report, options.is_verbose(), coloured);
    if is_json {
        say(&text);
    } else if let Err(error) = print_coloured(&text) {
        problems.push((Exit::Environment, error.into()));
    }

    let mut exit = report.exit();
    for (status, error) in problems {
        say(&format!("optrace-coverage: error: {error:#}"));
        exit = if exit == Exit::Passed { status } else { exit };
    }
    exit
}
