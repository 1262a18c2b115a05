//! Real crashes, hangs and signals, in replayed runs. Each costs one case.

use std::path::Path;
use std::time::{Duration, Instant};
use std::{fs, thread};

use duct::unix::HandleExt;
use serde_json::{Value, json};
use signal_hook::consts::{SIGINT, SIGTERM};

use crate::coverage::damage::LINEAR;
use crate::coverage::harness::{ADD, harness, replayed};
use crate::coverage::recording::Judged;
use crate::support::{COVERAGE, Out, assert_has, project, run};
use crate::tests;

pub fn all() -> Vec<libtest_mimic::Trial> {
    let mut all = tests![Nothing:
        a_segfault_is_a_failure_only_under_the_profiler,
        a_hang_that_passes_its_retry_stays_a_failure,
        a_reference_that_dies_once_is_retried,
        a_run_whose_only_case_kills_the_workload_is_inconclusive,
        a_device_that_is_dead_after_a_crash_is_status_3,
        an_interrupted_run_writes_its_reports_and_resumes,
        a_crash_in_the_teardown_is_a_failure_only_under_the_profiler,
        a_server_that_is_killed_ends_the_run_with_status_3,
        a_profiled_process_that_started_early_follows_the_plain_run,
    ];
    all.extend(tests![Gpu: a_gpu_assert_is_a_failure_only_under_the_profiler]);
    all
}

/// A few modules, with the linear one and `OTHER` among them.
const SOME: &str = "nn.Module.L";
const OTHER: &str = "nn.Module.LayerNorm.__call__";

/// The run is replayed, unless the flags name a device.
fn faulty(faults: &str, struck: &Path, flags: &[&str]) -> duct::Expression {
    let start = if flags.contains(&"--device") {
        harness
    } else {
        replayed
    };
    start(flags)
        .env(
            "PYTHONPATH",
            project("tests/integration/coverage/faulty_site"),
        )
        .env("FAULTS", faults)
        .env("STRUCK", struck)
}

fn judge(faults: &str, flags: &[&str]) -> Judged {
    let (struck, kept) = (Out::new(), Out::new());
    let keep = kept.path().to_str().unwrap();
    let judged = Judged::of(|report| {
        let own = ["--keep", keep, "--report-json", report.to_str().unwrap()];
        faulty(faults, struck.path(), &[flags, &own].concat())
    });
    let again = Judged::of(|report| duct::cmd!(COVERAGE, "--judge", keep, "--report-json", report));
    // The command that reruns a case names the Python and the profiler only if they were given.
    let [first, second] = [&judged, &again].map(|it| {
        let mut cases = it.report["cases"].as_array().unwrap().clone();
        cases
            .iter_mut()
            .for_each(|case| case["rerun"] = json!(case["rerun"].is_null()));
        cases
    });
    assert_eq!(first, second);
    judged
}

fn attempts(case: &Value) -> Vec<&str> {
    let attempts = case["attempts"].as_array().unwrap().iter();
    attempts
        .map(|attempt| attempt["status"].as_str().unwrap())
        .collect()
}

fn a_segfault_is_a_failure_only_under_the_profiler() {
    let judged = judge(
        &format!("profiled:{LINEAR}:segfault workload:{OTHER}:segfault"),
        &[SOME],
    );
    assert_eq!(
        (
            judged.status,
            judged.gates(),
            judged.names("FAIL"),
            judged.names("SKIP")
        ),
        (1, vec!["no_failures"], vec![LINEAR], vec![OTHER]),
        "{}",
        judged.text
    );
    assert_eq!(attempts(judged.case(LINEAR)), ["FAIL"; 2]);
    assert!(!judged.names("PASS").is_empty());
    assert_has(&judged.text, &format!("exit status: 139 in {LINEAR}"));
    assert_has(
        &judged.text,
        "workload_runtime_error: the process ended with signal: 11",
    );
}

fn a_hang_that_passes_its_retry_stays_a_failure() {
    let judged = judge(
        &format!("profiled:{LINEAR}:hang:once"),
        &["--exact", LINEAR, "--case-timeout", "2"],
    );
    let case = judged.case(LINEAR);
    assert_eq!(
        json!([judged.status, case["status"], case["flaky"], attempts(case)]),
        json!([1, "FAIL", "profiler", ["FAIL", "PASS"]])
    );
    assert_has(&judged.text, &format!("hung for 2 s in {LINEAR}"));
    assert_has(&judged.text, "flaky: it passed in a fresh process");
}

fn a_reference_that_dies_once_is_retried() {
    let judged = judge(
        &format!("reference:{LINEAR}:segfault:once"),
        &["--exact", LINEAR],
    );
    assert_eq!(
        (judged.status, attempts(judged.case(LINEAR))),
        (0, vec!["SKIP", "PASS"])
    );
}

fn a_run_whose_only_case_kills_the_workload_is_inconclusive() {
    let judged = judge(&format!("workload:{LINEAR}:segfault"), &["--exact", LINEAR]);
    assert_eq!((judged.status, judged.gates()), (4, vec!["some_pass"]));
}

fn a_device_that_is_dead_after_a_crash_is_status_3() {
    let judged = judge(
        &format!("workload:{LINEAR}:segfault workload:probe.first:segfault:later"),
        &[SOME],
    );
    assert_eq!(
        (judged.status, judged.gates()[0], judged.release()),
        (3, "environment", "inconclusive")
    );
    assert_has(&judged.text, "torch or the device does not work");
}

fn a_crash_in_the_teardown_is_a_failure_only_under_the_profiler() {
    let under_profiler = format!("profiled:{LINEAR}:teardown");
    let always = format!("{under_profiler} workload:{LINEAR}:teardown");
    for (faults, gate) in [(under_profiler, "profiler_exit"), (always, "some_pass")] {
        assert_eq!(judge(&faults, &["--exact", LINEAR]).gates(), [gate]);
    }
}

fn a_server_that_is_killed_ends_the_run_with_status_3() {
    let judged = judge(&format!("reference:{LINEAR}:orphan"), &["--exact", LINEAR]);
    assert_eq!((judged.status, judged.gates()[0]), (3, "environment"));
    assert_has(&judged.text, "the process that forks the others ended");
}

/// It leaves out the case that raised there, and ends if that run dies.
fn a_profiled_process_that_started_early_follows_the_plain_run() {
    const RECIPES: &str = r#"schema = 1
[overloads]
"sinh" = { call = "x", inputs = [
    "log = str(__import__('sys').argv)",
    "_ = 'workload.jsonl' in log and 1 / 0",
    "_ = 'profiled.jsonl' in log and __import__('os').abort()",
    "x = make.uniform([4])",
] }"#;
    let folder = Out::new();
    let recipes = folder.path().join("own.toml");
    fs::write(&recipes, RECIPES).unwrap();
    let flags =
        "--device cpu --jobs 2 --variants none --coverage-all torch.ops.aten.sinh --recipes";
    let flags: Vec<_> = flags.split(' ').chain(recipes.to_str()).collect();
    let judged = judge("workload:torch.ops.aten.sinh.out:segfault:once", &flags);
    assert_eq!(
        (judged.status, judged.names("SKIP")),
        (0, vec!["torch.ops.aten.sinh"]),
        "{}",
        judged.text
    );
    assert_has(&judged.text, "ZeroDivisionError");
    let crashed = judged.case("torch.ops.aten.sinh.out");
    assert_eq!(attempts(crashed), ["SKIP", "PASS"]);
}

fn wait_for(file: &Path, text: &str) {
    let began = Instant::now();
    while !fs::read_to_string(file).is_ok_and(|found| found.contains(text)) {
        assert!(
            began.elapsed() < Duration::from_secs(600),
            "{} never had `{text}`",
            file.display()
        );
        thread::sleep(Duration::from_millis(50));
    }
}

/// The 32 modules' cases make two attempts, and the one that has `Bilinear` hangs.
fn an_interrupted_run_writes_its_reports_and_resumes() {
    const STUCK: &str = "nn.Module.Bilinear.__call__";
    let (struck, kept, reports) = (Out::new(), Out::new(), Out::new());
    let keep = kept.path().to_str().unwrap();
    let file = |name: &str| reports.path().join(name).to_str().unwrap().to_owned();
    let (json, junit, baseline) = (file("r.json"), file("r.xml"), file("baseline.toml"));
    let results = kept.path().join("results.jsonl");
    let interrupt = |signal, flags: &[&str]| {
        let _ = fs::remove_file(struck.path().join(STUCK));
        let flags = [flags, &["--report-json", &json, "--junit", &junit]].concat();
        let command = faulty(&format!("profiled:{STUCK}:hang"), struck.path(), &flags);
        let running = command
            .stdout_null()
            .stderr_capture()
            .unchecked()
            .start()
            .unwrap();
        wait_for(&results, "PASS");
        wait_for(&struck.path().join(STUCK), "");
        assert_has(
            &run(&replayed(&["--resume", keep])).stderr,
            "another optrace-coverage is working",
        );
        running.send_signal(signal).unwrap();
        let ended = running.wait().unwrap();
        let report: Value = serde_json::from_slice(&fs::read(&json).unwrap()).unwrap();
        assert_eq!(
            json!([
                ended.status.code(),
                report["totals"],
                report["failed_gates"][0]["gate"]
            ]),
            json!([4, {"pass": 7, "fail": 0, "skip": 25}, "complete"])
        );
        assert_has(&fs::read_to_string(&junit).unwrap(), "not_run: ");
        String::from_utf8_lossy(&ended.stderr).into_owned()
    };
    assert_has(
        &interrupt(SIGTERM, &["--keep", keep, "--jobs", "2", "nn.Module."]),
        "--resume",
    );
    let said = interrupt(
        SIGINT,
        &["--resume", keep, "--baseline", &baseline, "--bless"],
    );
    assert_has(&said, "was not blessed: the gate complete does not hold");
    assert!(!Path::new(&baseline).exists());

    let other = "sh {out}";
    let refused = run(&replayed(&["--resume", keep, "--profiler-cmd", other]));
    assert_eq!(refused.status, 2);
    assert_has(&refused.stderr, "different environments:\n    profiler: ");

    let resumed = Judged::of(|report| {
        replayed(&["--resume", keep, "--report-json", report.to_str().unwrap()])
    });
    assert_eq!(
        (resumed.status, resumed.names("PASS").len()),
        (0, 32),
        "{}",
        resumed.text
    );
    assert_eq!(
        fs::read_to_string(results).unwrap().lines().count(),
        32,
        "a case ran twice"
    );
}

fn a_gpu_assert_is_a_failure_only_under_the_profiler() {
    const LAST: &str = "torch.ops.aten.add.out";
    let judged = judge(
        &format!("profiled:{ADD}:assert workload:{LAST}:assert"),
        &["--coverage-all", "torch.ops.aten.add.", "--device", "cuda"],
    );
    assert_eq!(
        (judged.gates(), judged.names("FAIL"), judged.names("SKIP")),
        (vec!["no_failures"], vec![ADD], vec![LAST]),
        "{}",
        judged.text
    );
    let kernels = judged
        .cases("PASS")
        .into_iter()
        .map(|case| &case["kernels"]);
    assert_eq!(kernels.collect::<Vec<_>>(), [1, 1]);
    assert_has(&judged.text, "device-side assert");
}
