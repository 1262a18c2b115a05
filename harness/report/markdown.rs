//! The summary of a GitHub Actions step. All that comes from a run is in blocks of code.

use super::Report;
use crate::model::{Breach, CaseResult, Exit, Status};

/// GitHub refuses a summary of more than 1 MiB.
const MOST_FAILURES: usize = 10;
const MOST_LINES: usize = 60;
const MOST_CHARACTERS: usize = 300;

/// An indented block, which no text can end. Nothing if there are no lines.
pub fn section(heading: &str, text: &str) -> String {
    let cut = |line: &str| {
        format!(
            "    {}\n",
            line.chars().take(MOST_CHARACTERS).collect::<String>()
        )
    };
    let lines: Vec<_> = text.split_terminator(['\n', '\r']).collect();
    let shown: String = lines.iter().copied().take(MOST_LINES).map(cut).collect();
    match lines.len().saturating_sub(MOST_LINES) {
        _ if lines.is_empty() => String::new(),
        0 => format!("\n### {heading}\n\n{shown}"),
        more => format!("\n### {heading}\n\n{shown}    ... and {more} more lines\n"),
    }
}

pub fn render(report: &Report) -> String {
    let result = match report.exit() {
        Exit::Passed => "passed",
        Exit::Failed => "FAILED",
        _ => "INCONCLUSIVE",
    };
    let mut page = format!("\n## optrace coverage: {result}\n\n{}\n", report.summary());
    let release = format!(
        "Release: {} ({})",
        report.release.verdict.name(),
        report.release.reason
    );
    page += &section("Verdict", &format!("{}\n{release}", report.conclusion()));
    let breaches: Vec<_> = report.breaches.iter().map(Breach::to_string).collect();
    page += &section("Gates that do not hold", &breaches.join("\n"));
    for (heading, lines) in report.changes() {
        page += &section(heading, &lines.join("\n"));
    }
    let failed = || report.outcome.with_status(Status::Fail);
    let headline = |case: &CaseResult| format!("{}: {}\n", case.name, case.headline());
    page += &section("Failures", &failed().map(headline).collect::<String>());
    for (index, case) in failed().take(MOST_FAILURES).enumerate() {
        let rerun = case.rerun.as_deref().unwrap_or_default();
        let text = format!(
            "{}\nrerun: {rerun}\n{}",
            case.name,
            report.failure_text(case)
        );
        page += &section(&format!("Failure {}", index + 1), &text);
    }
    let facts = report.facts().into_iter().filter(|it| it.0 != "unchecked");
    let facts: String = facts
        .map(|(label, text)| format!("{label:<10}{text}\n"))
        .collect();
    page + &section("The run", &facts)
        + &section("Not checked", &report.outcome.unchecked().join("\n"))
}

/// For a run that ended before it had an outcome.
pub fn render_stop(breach: &Breach) -> String {
    format!(
        "\n## optrace coverage: INCONCLUSIVE\n{}",
        section("Nothing was judged", &breach.message)
    )
}
