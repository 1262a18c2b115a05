//! `--junit`: a test case per case, and one per gate that did not hold.

use std::time::Duration;

use quick_junit::{NonSuccessKind, TestCase, TestCaseStatus, TestSuite};

use super::Report;
use crate::model::{Breach, CaseResult, Exit, Gate, Status, word};

pub fn render(report: &Report) -> String {
    let mut cases = TestSuite::new("cases");
    for (label, text) in report.facts() {
        cases.add_property((label, &*text));
    }
    cases.add_property(("release", &*report.release.verdict.name()));
    cases.add_test_cases(
        report
            .outcome
            .cases
            .iter()
            .map(|case| test_case(report, case)),
    );
    let mut junit = quick_junit::Report::new("optrace-coverage");
    if let Some(period) = &report.outcome.period {
        cases.time = Some(Duration::from_nanos(period.duration_ns));
        cases.timestamp = period.started.parse().ok();
        (junit.time, junit.timestamp) = (cases.time, cases.timestamp);
    }
    junit.add_test_suite(cases);

    // A reader of this file alone must not see all green. Failed cases already show.
    let mut gates = TestSuite::new("gates");
    let breaches = report
        .breaches
        .iter()
        .filter(|breach| breach.gate != Gate::NoFailures);
    gates.add_test_cases(breaches.map(gate_case));
    if !gates.test_cases.is_empty() {
        junit.add_test_suite(gates);
    }
    junit.to_string().expect("writing to a string cannot fail")
}

/// For a run that ended before it had an outcome.
pub fn render_stop(breach: &Breach) -> String {
    let (mut junit, mut gates) = (
        quick_junit::Report::new("optrace-coverage"),
        TestSuite::new("gates"),
    );
    gates.add_test_case(gate_case(breach));
    junit.add_test_suite(gates);
    junit.to_string().expect("writing to a string cannot fail")
}

fn test_case(report: &Report, case: &CaseResult) -> TestCase {
    let waiver = report.waiver(case);
    let mut status = match (case.status(), waiver) {
        (Status::Pass, _) => TestCaseStatus::success(),
        (Status::Fail, None) => TestCaseStatus::non_success(NonSuccessKind::Failure),
        (Status::Fail, Some(_)) | (Status::Skip, _) => TestCaseStatus::skipped(),
    };
    status.set_message(xml_text(
        &waiver.map_or_else(|| case.headline(), ToString::to_string),
    ));
    if let Some(rerun) = &case.rerun {
        status.set_description(xml_text(&format!(
            "{}\nrerun: {rerun}",
            report.failure_text(case)
        )));
    }
    let mut test = TestCase::new(xml_text(&case.name), status);
    test.set_classname(word(case.kind));
    test.set_time(Duration::from_nanos(case.duration_ns.unwrap_or(0)));
    test
}

fn gate_case(Breach { gate, message }: &Breach) -> TestCase {
    let mut status = TestCaseStatus::non_success(match gate.exit() {
        Exit::Failed => NonSuccessKind::Failure,
        _ => NonSuccessKind::Error,
    });
    status.set_message(xml_text(message));
    let mut test = TestCase::new(gate.name(), status);
    test.set_classname("gate");
    test
}

/// XML has no way to write these characters, even escaped.
fn xml_text(text: &str) -> String {
    let is_forbidden =
        |c: char| (c < ' ' && !"\t\n\r".contains(c)) || "\u{fffe}\u{ffff}".contains(c);
    text.replace(is_forbidden, "\u{fffd}")
}
