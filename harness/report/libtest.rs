//! What Rust's test runner would print. All cases share their processes, so no runner times them.

use serde_json::json;

use super::Report;
use crate::model::{CaseResult, Exit, Period, Status};

const WORDS: [&str; 3] = ["ok", "failed", "ignored"];

fn word(report: &Report, case: &CaseResult) -> &'static str {
    match (case.status(), report.waiver(case)) {
        (Status::Pass, _) => "ok",
        (Status::Fail, None) => "failed",
        _ => "ignored",
    }
}

/// The run's word, how many cases have each of [`WORDS`], and its seconds.
fn totals(report: &Report) -> (&'static str, [usize; 3], Option<f64>) {
    let cases = || report.outcome.cases.iter();
    (
        if report.exit() == Exit::Passed {
            "ok"
        } else {
            "failed"
        },
        WORDS.map(|it| cases().filter(|case| word(report, case) == it).count()),
        report.outcome.period.as_ref().map(Period::seconds),
    )
}

/// The runner's last line, after one for each case if `each` is set.
pub fn text(report: &Report, filtered_out: usize, each: bool) -> String {
    let loud = |word: &str| word.replace("failed", "FAILED");
    let line = |case: &CaseResult| format!("test {} ... {}\n", case.name, loud(word(report, case)));
    let lines: String = report
        .outcome
        .cases
        .iter()
        .filter(|_| each)
        .map(line)
        .collect();
    let (result, [passed, failed, ignored], seconds) = totals(report);
    let time = seconds.map(|it| format!("; finished in {it:.2}s"));
    format!(
        "\nrunning {}\n{lines}test result: {}. {passed} passed; {failed} failed; {ignored} ignored; \
         0 measured; {filtered_out} filtered out{}\n\n",
        super::count(report.outcome.cases.len(), "test"),
        loud(result),
        time.unwrap_or_default()
    )
}

pub fn json(report: &Report, filtered_out: usize) -> String {
    let cases = &report.outcome.cases;
    let mut events = vec![json!({"type": "suite", "event": "started", "test_count": cases.len()})];
    for case in cases {
        let mut end = json!({"type": "test", "event": word(report, case), "name": case.name});
        if let Some(rerun) = &case.rerun {
            end["stdout"] = format!("{}\nrerun: {rerun}\n", report.failure_text(case)).into();
        }
        events.extend([
            json!({"type": "test", "event": "started", "name": case.name}),
            end,
        ]);
    }
    let (result, [passed, failed, ignored], seconds) = totals(report);
    events.push(json!({
        "type": "suite", "event": result, "passed": passed, "failed": failed, "ignored": ignored,
        "measured": 0, "filtered_out": filtered_out, "exec_time": seconds.unwrap_or(0.0),
    }));
    events.iter().map(|event| format!("{event}\n")).collect()
}
