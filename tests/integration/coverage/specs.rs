//! `--profiler-spec` and `--profiler torch-profiler`.

use std::fs;

use serde_json::{Value, json};

use crate::coverage::damage::LINEAR;
use crate::coverage::harness::judge;
use crate::coverage::recording::{Judged, Recording, edit_json};
use crate::support::{COVERAGE, Out, assert_has, project, run};
use crate::tests;

pub fn all() -> Vec<libtest_mimic::Trial> {
    tests![Nothing:
        a_chrome_trace_of_a_gpu_passes_and_a_lost_kernel_fails,
        few_promises_ship_as_few_and_stay_with_their_files,
        a_wrong_spec_is_named,
        a_described_profiler_runs_and_tests_itself,
        torch_profiler_passes_and_a_wrong_export_or_row_fails,
    ]
}

fn describe(recording: &Recording, format: &str, markers: &str, promises: &[&str]) {
    recording.edit_plan(|plan| {
        plan["profiler_name"] = json!("other");
        plan["profiler_spec"] = json!({"name": "other", "format": format, "markers": markers,
            "ranges": "record_function", "promises": promises});
    });
}

/// The reference's raw events as Kineto exports them, with the cases an hour apart.
fn export(recording: &Recording) -> Vec<Value> {
    let log = fs::read_to_string(recording.profile().with_file_name("reference.jsonl")).unwrap();
    let mut exported = Vec::new();
    for (line, hour) in log.lines().zip(1_i64..) {
        let logged: Value = serde_json::from_str(line).unwrap();
        for event in logged["events"].as_array().into_iter().flatten() {
            let [start, end, id] = ["start", "end", "id"].map(|key| event[key].as_i64().unwrap());
            let (id, name) = (id + (hour << 32), event["name"].as_str().unwrap());
            let (category, key) = match event["kind"].as_str().unwrap() {
                "operator" => ("cpu_op", "External id"),
                "runtime" if name.contains(' ') => continue,
                "runtime" => ("cuda_runtime", "correlation"),
                "gpu" if name.starts_with("Memcpy") => ("gpu_memcpy", "correlation"),
                "gpu" if name.starts_with("Memset") => ("gpu_memset", "correlation"),
                "gpu" => ("kernel", "correlation"),
                _ => continue,
            };
            let micros = |ns: i64| format!("{}.{:03}", ns / 1000, ns % 1000);
            exported.push(json!({"ph": "X", "cat": category, "name": name, "pid": 1, "args": {key: id},
                "tid": event["os_thread"], "ts": micros(start + hour * 3_600_000_000_000), "dur": micros(end - start)}));
        }
    }
    exported
}

fn a_chrome_trace_of_a_gpu_passes_and_a_lost_kernel_fails() {
    let case = "torch.jit.trace";
    let recording = Recording::in_full(case);
    let promises = [
        "kernels",
        "copies",
        "operators",
        "user-ranges",
        "first-calls",
    ];
    describe(&recording, "kineto-json", "plain", &promises);
    let judge = |events: &[Value], flags: &[&str]| {
        let text = json!({"traceEvents": events}).to_string();
        fs::write(recording.profile().join("trace.json"), text).unwrap();
        recording.judge(flags)
    };
    let mut events = export(&recording);
    let judged = judge(&events, &[]);
    assert_eq!(judged.status, 0, "{}", judged.text);
    assert_eq!(judged.case(case)["status"], "PASS");

    // The probes have kernels too.
    let own = events
        .iter()
        .find(|it| it["name"] == format!("optrace.case {case}"));
    let hour = |event: &Value| {
        event["ts"].as_str().unwrap().parse::<f64>().unwrap() as u64 / 3_600_000_000
    };
    let own = hour(own.unwrap());
    let kernel = events
        .iter()
        .rposition(|it| it["cat"] == "kernel" && hour(it) == own);
    events.remove(kernel.unwrap());
    let judged = judge(&events, &[]);
    assert_eq!((judged.status, judged.names("FAIL").len()), (1, 1));
    assert_has(&judged.text, "the GPU work differs");
}

fn few_promises_ship_as_few_and_stay_with_their_files() {
    let recording = Recording::in_full(LINEAR).into_a_full_sweep();
    describe(&recording, "rocpd", "stacked", &["kernels"]);
    let baseline = recording.path("baseline.toml");
    let judged = recording.judge(&["--baseline", &baseline, "--bless"]);
    assert_eq!(
        (judged.status, judged.release()),
        (0, "ship"),
        "{}",
        judged.text
    );
    for part in [
        "Result: passed, for what other promises only (kernels)",
        "nothing under `unchecked` is proved",
        "unchecked operators that launch no kernel;",
    ] {
        assert_has(&judged.text, part);
    }
    assert!(judged.cases("PASS").iter().all(|case| case["kernels"] != 0));
    assert_eq!(
        judged.report["profiler_spec"]["promises"],
        json!(["kernels"])
    );
    assert_has(&fs::read_to_string(&baseline).unwrap(), "[spec]");

    describe(&recording, "rocpd", "stacked", &["kernels", "copies"]);
    let ran = run(&duct::cmd!(
        COVERAGE,
        "--judge",
        recording.path(""),
        "--baseline",
        &baseline
    ));
    assert_eq!(ran.status, 2, "{ran:#?}");
    assert_has(&ran.stderr, "each needs a file of its own");
}

fn a_wrong_spec_is_named() {
    let folder = Out::new();
    let file = folder.path().join("spec.toml");
    let text = fs::read_to_string(project("examples/profilers/kineto.toml")).unwrap();
    for (old, new, status, cause) in [
        ("kineto-launcher", "optrace", 2, "is the name of a built-in"),
        (
            "\"times\"",
            "\"time\"",
            2,
            "spec.toml: line 7: unknown variant `time`",
        ),
        (
            "{python}",
            "no-such-tool",
            3,
            "there is no program no-such-tool",
        ),
    ] {
        fs::write(&file, text.replace(old, new)).unwrap();
        let ran = run(&duct::cmd!(COVERAGE, "--profiler-spec", &file));
        assert_eq!(ran.status, status, "{ran:#?}");
        assert_has(&ran.stderr, cause);
    }
}

const STEP: &str = "Optimizer.SGD.step";

fn a_described_profiler_runs_and_tests_itself() {
    let folder = Out::new();
    let spec = folder.path().join("spec.toml");
    let launcher = project("examples/profilers");
    let text = fs::read_to_string(launcher.join("kineto.toml")).unwrap();
    let text = text.replace("{here}", launcher.to_str().unwrap());
    fs::write(&spec, text.replace(", \"times\"", "")).unwrap();
    let (spec, kept) = (spec.to_str().unwrap(), folder.path().join("kept"));
    let run = kept.to_str().unwrap();
    let flags = [
        "--profiler-spec",
        spec,
        "--keep",
        run,
        "--exact",
        "Optimizer.Adam.step",
    ];
    let judged = judge(folder.path(), &flags);
    assert_eq!(judged.status, 0, "{}", judged.text);
    let judged = Judged::of(|report| {
        duct::cmd!(
            COVERAGE,
            "--judge",
            run,
            "--self-test",
            "--report-json",
            report
        )
    });
    let plantings = judged.report["self_test"].as_array().unwrap();
    assert_eq!((judged.status, plantings.len()), (0, 6), "{}", judged.text);
}

fn torch_profiler_passes_and_a_wrong_export_or_row_fails() {
    let kept = Out::new();
    let run = kept.path().to_str().unwrap();
    let judged = judge(
        Out::new().path(),
        &[
            "--profiler",
            "torch-profiler",
            "--keep",
            run,
            "--exact",
            STEP,
        ],
    );
    assert_eq!(judged.names("PASS"), [STEP], "{}", judged.text);
    let fails = |reason: &str| {
        let judged =
            Judged::of(|report| duct::cmd!(COVERAGE, "--judge", run, "--report-json", report));
        assert_eq!((judged.status, judged.names("FAIL")), (1, vec![STEP]));
        assert_has(judged.case(STEP)["reason"].as_str().unwrap(), reason);
    };
    let log = kept.path().join("attempts/0001/profiled.jsonl");
    let row = r#"{"name":"Optimizer.step#SGD.step","on_gpu":false,"count":"#;
    let text = fs::read_to_string(&log).unwrap();
    fs::write(&log, text.replace(row, &format!("{row}1"))).unwrap();
    fails("of key_averages() the count `14` in place of `4`");

    let trace = kept.path().join("attempts/0001/profile/0002.json");
    edit_json(&trace, |trace| {
        let mut events = trace["traceEvents"].as_array_mut().unwrap().iter_mut();
        let event = events.find(|it| it["name"] == "aten::add_").unwrap();
        event["dur"] = json!(event["dur"].as_f64().unwrap() - 0.002);
    });
    fails("aten::add_ the exported time");
    fs::write(&trace, "{\"traceEvents\": [{\"name\": \"a \"b\"\"}]}").unwrap();
    fails("it is not a valid Chrome trace");
}
