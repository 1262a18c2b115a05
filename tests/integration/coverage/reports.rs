//! The JSON, JUnit and HTML reports.

use std::fs;

use serde_json::{Value, json};

use crate::coverage::damage::LINEAR;
use crate::coverage::recording::Recording;
use crate::support::{Out, PYTHON, assert_has, project, run};
use crate::tests;

pub fn all() -> Vec<libtest_mimic::Trial> {
    let mut all = tests![Nothing:
        every_overload_is_counted_once,
        junit_has_a_test_per_case_and_names_stay_text,
        a_failed_gate_shows_in_junit,
        one_report_that_cannot_be_written_costs_no_other,
    ];
    all.extend(tests![Program("chromium"): the_page_searches_filters_and_keeps_names_as_text]);
    all
}

const HOSTILE: &str = "</script><img src=x onerror=injected=1>&amp;\"']]><b>é";

/// One case fails, and another with a hostile name fails with that name in its reason.
fn failing() -> Recording {
    let recording = Recording::whole();
    recording.remove(LINEAR, "aten::transpose");
    let logged = json!({"case": HOSTILE, "done": true, "error": format!("{HOSTILE}\u{1}\u{ffff}")});
    recording.add_case("aten", &logged);
    recording
}

/// How many of the undamaged recording's cases have this status.
fn count(status: &str) -> usize {
    let lines = fs::read_to_string(project("golden/measured-rounds/verdicts.txt")).unwrap();
    lines
        .lines()
        .filter(|line| line.starts_with(status))
        .count()
}

fn junit(recording: &Recording) -> Vec<Value> {
    let file = recording.path("new/folder/r.xml");
    recording.judge(&["--junit", &file]);
    let reader = duct::cmd!(
        &*PYTHON,
        project("tests/integration/coverage/read_junit.py"),
        file
    );
    serde_json::from_str(&reader.read().unwrap()).unwrap()
}

fn every_overload_is_counted_once() {
    let judged = Recording::whole().judge(&[]);
    let lines = fs::read_to_string(project("golden/measured-rounds/verdicts.txt")).unwrap();
    let passes: Vec<_> = lines
        .lines()
        .filter(|line| line.starts_with("PASS torch.ops"))
        .collect();
    let without = passes.iter().filter(|line| line.ends_with(" 0")).count();
    let with = passes.len() - without;
    let account = &judged.report["coverage"]["overloads"];
    let skipped: u64 = account["skipped"]
        .as_object()
        .unwrap()
        .values()
        .filter_map(Value::as_u64)
        .sum();
    assert_eq!(
        json!([
            account["verified_with_kernels"],
            account["verified_without_kernels"],
            skipped,
            account["not_selected"]
        ]),
        json!([with, without, count("SKIP"), 3065 - 230])
    );
    assert_has(
        &judged.text,
        &format!(
            "ATen overloads: 3065 = {with} verified with kernels + {without} verified without kernels + {skipped} skipped + 2835 not selected"
        ),
    );
}

fn junit_has_a_test_per_case_and_names_stay_text() {
    let recording = failing();
    assert_eq!(recording.judge(&[]).names("FAIL"), [HOSTILE, LINEAR]);
    let cases = junit(&recording);
    let with = |result: &str| {
        cases
            .iter()
            .filter(|case| case[2] == result)
            .collect::<Vec<_>>()
    };
    assert_eq!(
        ["pass", "failure", "skipped"].map(|result| with(result).len()),
        [count("PASS") - 1, 2, count("SKIP")]
    );
    let failures = with("failure");
    assert_eq!(
        json!([failures[0][1], failures[1][0], failures[1][1]]),
        json!([HOSTILE, "structural", LINEAR])
    );
    assert_has(failures[0][3].as_str().unwrap(), HOSTILE);
    assert_has(
        failures[1][4].as_str().unwrap(),
        "-          aten::transpose",
    );
}

fn a_failed_gate_shows_in_junit() {
    let recording = Recording::whole();
    recording.end_the_profiler_badly();
    assert_eq!(
        junit(&recording)[300..],
        [json!([
            "gate",
            "profiler_exit",
            "failure",
            "the profiler failed: it ended with 9",
            null
        ])]
    );
}

fn one_report_that_cannot_be_written_costs_no_other() {
    let recording = Recording::whole();
    let (junit, html) = (recording.path("plan.json/r.xml"), recording.path("r.html"));
    let judged = recording.judge(&["--junit", &junit, "--report-html", &html]);
    assert_eq!(
        (judged.status, judged.names("PASS").len()),
        (3, count("PASS"))
    );
    assert_has(&judged.text, &format!("cannot write {junit}"));
    assert_has(
        &fs::read_to_string(html).unwrap(),
        &format!("{} PASS", count("PASS")),
    );
}

fn the_page_searches_filters_and_keeps_names_as_text() {
    let (recording, profile) = (failing(), Out::new());
    let page = recording.path("r.html");
    let judged = recording.judge(&["--report-html", &page]);
    let driver = include_str!("drive_page.js");
    fs::write(
        &page,
        format!(
            "{}<script>{driver}</script>",
            fs::read_to_string(&page).unwrap()
        ),
    )
    .unwrap();

    let quiet = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking \
        --disable-component-update --disable-sync --dump-dom";
    let mut flags: Vec<_> = quiet.split_whitespace().map(str::to_owned).collect();
    flags.extend(
        rustix::process::geteuid()
            .is_root()
            .then(|| "--no-sandbox".to_owned()),
    );
    flags.extend([
        format!("--user-data-dir={}", profile.path().display()),
        page,
    ]);
    let dom = run(&duct::cmd("chromium", flags)).stdout;
    let title = dom
        .split_once("<title>")
        .unwrap()
        .1
        .split_once("</title>")
        .unwrap()
        .0;
    let bytes: Vec<u8> = title
        .split(' ')
        .map(|byte| byte.parse().expect(title))
        .collect();
    let seen: Value = serde_json::from_slice(&bytes).unwrap();

    let others = &judged.report["coverage"]["others"];
    let gaps = &judged.report["coverage"]["overloads"]["skipped"]["argument_builder_gap"];
    let bar = [
        format!("{} verified with kernels", others["verified_with_kernels"]),
        format!(
            "{} verified without kernels",
            others["verified_without_kernels"]
        ),
        "1 failed".to_owned(),
    ];
    let expected = json!({
        "verdict": "Release: block",
        "all": 301,
        "failed": [HOSTILE, LINEAR],
        "searched": ["nn.Module.Conv2d.__call__"],
        "combined": [],
        "gaps": gaps,
        "clicked": 70,
        "bar": bar,
        "lacking": ["--- torch.profiler", "-          aten::transpose", "-            aten::as_strided"],
        "injected": 0,
        "requests": 0,
    });
    assert_eq!(seen, expected);
}
