//! `--verdict overlap`, and that nothing mixes two profilers or two rules.

use std::fs;

use serde_json::json;

use crate::coverage::damage::{LINEAR, kernel_events};
use crate::coverage::nvtx;
use crate::coverage::recording::{Recording, edit_json};
use crate::support::{COVERAGE, assert_has, project, run};
use crate::tests;

pub fn all() -> Vec<libtest_mimic::Trial> {
    tests![Nothing:
        overlap_is_labelled_and_never_ships,
        overlap_misses_what_exact_catches_but_can_fail,
        a_stored_run_keeps_its_profiler_and_rule,
        shards_of_two_methods_do_not_merge,
        a_baseline_is_of_one_method,
        a_folder_of_another_format_or_none_is_refused,
    ]
}

#[track_caller]
fn assert_refused(flags: &[&str], cause: &str) {
    let ran = run(&duct::cmd(COVERAGE, flags));
    assert_eq!(ran.status, 2, "{ran:#?}");
    assert_has(&ran.stderr, cause);
}

fn overlap_is_labelled_and_never_ships() {
    let recording = Recording::in_full(LINEAR).into_a_full_sweep();
    assert_eq!(recording.judge(&[]).release(), "ship");
    let (html, junit) = (recording.path("r.html"), recording.path("r.xml"));
    let judged = recording.judge(&[
        "--verdict",
        "overlap",
        "--report-html",
        &html,
        "--junit",
        &junit,
    ]);
    assert_eq!(
        (judged.status, judged.release()),
        (0, "inconclusive"),
        "{}",
        judged.text
    );
    assert_eq!(judged.report["verdict_rule"], "overlap");
    assert_has(&judged.text, " SKIP (by the overlap rule)");
    assert_has(&judged.text, "Result: passed, by the overlap rule only");
    assert!(!judged.text.contains("matched in the measured rounds"));
    for file in [html, junit] {
        assert_has(
            &fs::read_to_string(file).unwrap(),
            "one kernel name in common is enough",
        );
    }
    assert_eq!(
        recording
            .judge(&["--verdict", "overlap", "--require-ship"])
            .status,
        4
    );
}

fn overlap_misses_what_exact_catches_but_can_fail() {
    let recording = Recording::whole();
    let overlap = || recording.judge(&["--verdict", "overlap"]);
    let owner = kernel_events(&recording.range(LINEAR, "aten::addmm"));
    recording.execute(&format!(
        "DELETE FROM rocpd_kernel_dispatch$ WHERE event_id IN {owner}"
    ));
    assert_eq!(recording.judge(&[]).names("FAIL"), [LINEAR]);
    let before = overlap();
    assert_eq!(
        (before.status, &before.case(LINEAR)["status"]),
        (0, &json!("PASS"))
    );

    for attempt in recording.attempts() {
        attempt
            .execute("UPDATE rocpd_info_kernel_symbol$ SET kernel_name = 'k', display_name = 'k'");
    }
    let mut with_kernels = before.cases("PASS");
    with_kernels.retain(|case| case["kind"] == "aten" && case["kernels"] != 0);
    let after = overlap();
    assert!(with_kernels.len() > 100);
    assert_eq!(
        (after.status, after.cases("FAIL").len()),
        (1, with_kernels.len())
    );
    assert_has(&after.text, "--device cuda --verdict overlap --exact ");
}

fn a_stored_run_keeps_its_profiler_and_rule() {
    let recording = nvtx::recording();
    let folder = recording.path("");
    for mode in ["--judge", "--resume"] {
        assert_refused(
            &[mode, &folder, "--profiler", "optrace"],
            "the stored run's, which is emit-nvtx",
        );
    }
    assert_refused(
        &["--resume", &folder, "--verdict", "overlap"],
        "the stored run's, which is exact",
    );
    let resumed = run(&duct::cmd!(COVERAGE, "--resume", &folder).env("CUDA_VISIBLE_DEVICES", ""));
    assert_eq!(resumed.status, 3);
    assert_has(&resumed.stderr, "cannot run the profiler emit-nvtx");

    recording.edit_plan(|plan| plan["verdict_rule"] = json!("overlap"));
    assert_eq!(recording.judge(&[]).report["verdict_rule"], "overlap");
    assert_refused(
        &["--self-test", "--verdict", "overlap"],
        "--self-test plants faults for",
    );
}

fn shards_of_two_methods_do_not_merge() {
    let recording = Recording::around(LINEAR);
    let shard = |index: u8, rule: &str| {
        let file = recording.path(&format!("{index}-{rule}.json"));
        let judged = recording.judge(&["--shard", &format!("{index}/2"), "--verdict", rule]);
        fs::write(&file, judged.report.to_string()).unwrap();
        file
    };
    let (first, exact, second) = (shard(1, "overlap"), shard(2, "exact"), shard(2, "overlap"));
    assert_refused(
        &["--merge", &first, &exact],
        r#"verdict_rule: "overlap" and "exact""#,
    );
    assert_refused(
        &["--verdict", "exact", "--merge", &first, &second],
        "which is overlap",
    );
    let merged = run(&duct::cmd!(COVERAGE, "--merge", &first, &second));
    assert_has(&merged.stdout, "Result: passed, by the overlap rule only");
    edit_json(second.as_ref(), |report| {
        report["profiler_name"] = json!("emit-nvtx")
    });
    assert_refused(
        &["--merge", &first, &second],
        r#"profiler_name: "optrace" and "emit-nvtx""#,
    );
}

fn a_baseline_is_of_one_method() {
    let (ours, theirs) = (Recording::around(LINEAR), nvtx::recording());
    let (shipped, new) = (ours.path("shipped.toml"), ours.path("new.toml"));
    let text = fs::read_to_string(project("golden/baseline-cuda.toml")).unwrap();
    fs::write(&shipped, &text).unwrap();
    let of_optrace = "is a baseline for --profiler optrace --verdict exact";
    assert_refused(
        &[
            "--judge",
            &theirs.path(""),
            "--baseline",
            &shipped,
            "--bless",
        ],
        of_optrace,
    );
    assert_refused(
        &[
            "--judge",
            &ours.path(""),
            "--baseline",
            &shipped,
            "--verdict",
            "overlap",
        ],
        of_optrace,
    );
    assert_refused(
        &["--baseline", &shipped, "--profiler", "rocprof-compute"],
        of_optrace,
    );
    assert_eq!(fs::read_to_string(&shipped).unwrap(), text);

    assert_eq!(theirs.judge(&["--baseline", &new, "--bless"]).status, 0);
    assert_eq!(theirs.judge(&["--baseline", &new]).status, 0);
    assert_refused(
        &["--judge", &ours.path(""), "--baseline", &new],
        "is a baseline for --profiler emit-nvtx",
    );
}

fn a_folder_of_another_format_or_none_is_refused() {
    let recording = Recording::around(LINEAR);
    assert_refused(
        &["--resume", &recording.path("attempts")],
        "there is no run to resume",
    );
    for (schema, cause) in [
        (1, "format 1; optrace no longer reads"),
        (3, "format 3; upgrade"),
    ] {
        recording.edit_plan(|plan| plan["schema"] = json!(schema));
        for mode in ["--judge", "--resume"] {
            assert_refused(&[mode, &recording.path("")], cause);
        }
    }
}
