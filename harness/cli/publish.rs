//! Applies the gate to an outcome, and tells the result in every form that was asked for.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, ensure};
use libtest_mimic::FormatSetting;
use optrace::support::terminal::{count, print, print_coloured, say};

use super::options::Options;
use crate::gate;
use crate::gate::Baseline;
use crate::model::{Exit, Gate, OrStop, Outcome, Stop};
use crate::report::series::Series;
use crate::report::{Report, html, json, junit, libtest, markdown, text};

/// Empties the reports of an earlier run, so that one which stops early leaves no old verdict.
pub fn clear_reports(options: &Options) -> anyhow::Result<()> {
    let reports = [&options.report_json, &options.junit, &options.report_html];
    for report in reports.into_iter().flatten().filter(|file| file.is_file()) {
        let is_it = |input: &PathBuf| input.canonicalize().ok() == report.canonicalize().ok();
        ensure!(
            !options
                .baseline
                .iter()
                .chain(&options.recipes)
                .chain(&options.profiler_spec)
                .chain(&options.check)
                .chain(&options.compare)
                .any(is_it),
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

pub fn write(file: &Path, text: &str) -> anyhow::Result<()> {
    let folder = file.parent().map_or(Ok(()), fs::create_dir_all);
    let written = folder.and_then(|()| fs::write(file, text));
    written.with_context(|| format!("cannot write {}", file.display()))
}

/// Adds to the summary of the step, under GitHub Actions. The verdict does not depend on it.
fn summarise(markdown: &str) {
    let Some(path) = env::var_os("GITHUB_STEP_SUMMARY").filter(|it| !it.is_empty()) else {
        return;
    };
    let file = fs::File::options().create(true).append(true).open(&path);
    let text = optrace::support::secrets::mask(markdown);
    if let Err(error) = file.and_then(|mut file| file.write_all(text.as_bytes())) {
        say(&format!(
            "optrace-coverage: cannot write the step summary {}: {error}",
            path.display()
        ));
    }
}

pub fn compare(options: &Options, reports: &[PathBuf]) -> Result<Exit, Stop> {
    let read = |file: &PathBuf| anyhow::Ok((file.display().to_string(), json::read(file)?.0));
    let runs: anyhow::Result<_> = reports.iter().map(read).collect();
    let series = Series::of(runs.or_stop(Exit::Usage)?);
    if let Some(file) = &options.report_json {
        write(file, &series.json()).or_stop(Exit::Environment)?;
    }
    let (mut text, mut page) = (
        Vec::new(),
        "\n## optrace coverage over several runs\n".to_owned(),
    );
    for (heading, lines) in series.sections() {
        text.push(format!("{heading}:\n{}", textwrap::indent(&lines, "  ")));
        page += &markdown::section(heading, &lines);
    }
    summarise(&page);
    print(&text.join("\n")).or_stop(Exit::Environment)?;
    Ok(Exit::Passed)
}

/// Each case is told once: by the report, unless a flag of libtest's asks for that runner's lines.
fn tell(options: &Options, report: &Report, filtered_out: usize) -> anyhow::Result<()> {
    let (format, logfile) = (options.libtest.format, &options.libtest.logfile);
    let is_json = format == Some(FormatSetting::Json);
    let each = format == Some(FormatSetting::Pretty) || logfile.is_some();
    let lines = match is_json {
        true => libtest::json(report, filtered_out),
        false => libtest::text(report, filtered_out, each),
    };
    match logfile {
        Some(file) => write(file.as_ref(), &lines)?,
        None => print(&lines)?,
    }
    let passes = format.is_none() && !options.libtest.quiet;
    let text = text::render(
        report,
        passes,
        options.is_verbose(),
        options.is_coloured() && !is_json,
    );
    match is_json {
        true => say(&text),
        false => print_coloured(&text)?,
    }
    Ok(())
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
    summarise(&markdown::render_stop(&breach));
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
    summarise(&markdown::render(&report));
    let told = tell(options, &report, filtered_out.len());
    problems.extend(told.err().map(|error| (Exit::Environment, error)));

    let mut exit = report.exit();
    for (status, error) in problems {
        say(&format!("optrace-coverage: error: {error:#}"));
        exit = if exit == Exit::Passed { status } else { exit };
    }
    exit
}
