//! What a job that runs every night reads: the log, the step summary, and `--compare`.

use std::fs;

use serde_json::{Value, json};

use crate::coverage::damage::LINEAR;
use crate::coverage::harness::replayed;
use crate::coverage::recording::{Judged, Recording, gunzip};
use crate::support::{COVERAGE, Out, assert_has, project, run};
use crate::tests;

pub fn all() -> Vec<libtest_mimic::Trial> {
    tests![Nothing:
        the_program_tells_its_name_and_version,
        a_log_has_progress_each_case_once_and_times,
        a_mistyped_name_gets_the_nearest,
        a_comparison_tells_a_regression_from_a_flaky_case,
    ]
}

fn the_program_tells_its_name_and_version() {
    let says = |flag| run(&duct::cmd!(COVERAGE, flag)).stdout;
    assert_eq!(
        says("--version"),
        format!("optrace-coverage {}\n", env!("CARGO_PKG_VERSION"))
    );
    assert_has(&says("--help"), "Usage: optrace-coverage [OPTIONS]");
}

fn a_log_has_progress_each_case_once_and_times() {
    let folder = Out::new();
    let [junit, summary, kept] =
        ["r.xml", "summary.md", "kept"].map(|it| folder.path().join(it).display().to_string());
    fs::write(&summary, "earlier\n").unwrap();
    let judged = Judged::of(|report| {
        let report = report.to_str().unwrap();
        replayed(&[
            "--exact",
            LINEAR,
            "--junit",
            &junit,
            "--keep",
            &kept,
            "--report-json",
            report,
        ])
        .env("GITHUB_STEP_SUMMARY", &summary)
    });
    assert_has(
        &judged.text,
        "attempt 1 judged 1 case, and 0 failed; 0 to go",
    );
    let lines = judged.text.lines().filter(|it| !it.contains("to repeat"));
    assert_eq!(
        lines
            .filter(|it| it.contains(LINEAR) && !it.starts_with(' '))
            .count(),
        1
    );
    let seconds = |of: &Value| of["duration_ns"].as_f64().unwrap() / 1e9;
    assert!(seconds(&judged.report) > 0.01 && seconds(judged.case(LINEAR)) > 0.0);
    assert_has(
        &judged.text,
        &format!("finished in {:.2}s", seconds(&judged.report)),
    );
    let (junit, started) = (
        fs::read_to_string(junit).unwrap(),
        &judged.report["started"],
    );
    assert_has(
        &junit,
        &format!(
            "timestamp=\"{}",
            started.as_str().unwrap().trim_end_matches('Z')
        ),
    );
    assert_has(
        &junit,
        &format!(
            "\"structural\" time=\"{:.3}\"",
            seconds(judged.case(LINEAR))
        ),
    );
    assert_has(
        &fs::read_to_string(summary).unwrap(),
        "earlier\n\n## optrace coverage: passed",
    );
    let again =
        Judged::of(|report| duct::cmd!(COVERAGE, "--judge", &kept, "--report-json", report));
    assert_eq!(&again.report["started"], started);
}

fn a_mistyped_name_gets_the_nearest() {
    let ran = run(&replayed(&["nn.Module.Lniear"]));
    assert_eq!(ran.status, 4);
    assert_has(&ran.stderr, &format!("The nearest names are {LINEAR},"));
}

fn a_comparison_tells_a_regression_from_a_flaky_case() {
    let recording = Recording::around(LINEAR);
    let good = recording.judge(&[]).report;
    recording.remove(LINEAR, "aten::transpose");
    let bad = recording.judge(&[]).report;
    let night = |day: u8, report: &Value, build: &str| {
        let (mut report, file) = (report.clone(), recording.path(&format!("{day}.json")));
        report["started"] = json!(format!("2030-01-0{day}T00:00:00Z"));
        report["duration_ns"] = json!(1);
        report["profiler"] = json!({"command": "optrace", "sha256": build});
        fs::write(&file, report.to_string()).unwrap();
        file
    };
    let compare = |files: &[&str]| run(&duct::cmd(COVERAGE, [&["--compare"], files].concat()));
    let (first, broken, mended) = (
        night(1, &good, "a"),
        night(2, &bad, "b"),
        night(3, &good, "c"),
    );
    let regression = compare(&[&broken, &first]).stdout;
    assert_has(
        &regression,
        &format!("Newly failing:\n  PASS FAIL  {LINEAR}\n"),
    );
    assert_has(&regression, "changed profiler");
    assert_has(
        &compare(&[&first, &broken, &mended]).stdout,
        &format!("Flaky:\n  PASS FAIL PASS  {LINEAR}"),
    );
    assert_has(
        &compare(&[&first, &night(4, &bad, "a")]).stdout,
        "with the same seed",
    );

    let old = recording.path("old.json");
    fs::write(&old, gunzip(&project("golden/report-0.1.0.json.gz"))).unwrap();
    assert_has(
        &compare(&[&first, &old]).stdout,
        &format!("first:\n  {old} (no date)"),
    );
    assert_eq!(compare(&[&first, &old, "--report-json", &first]).status, 2);
}
