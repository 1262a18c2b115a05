//! `--profiler emit-nvtx`, on what ncu recorded on a real GPU.

use std::os::unix::fs::PermissionsExt;
use std::{fs, path::Path};

use serde_json::json;

use crate::coverage::damage::LINEAR;
use crate::coverage::gates::lose_reference_events;
use crate::coverage::harness::harness;
use crate::coverage::recording::{Judged, Recording};
use crate::support::{COVERAGE, Out, PYTHON, assert_has, run};
use crate::tests;

pub fn all() -> Vec<libtest_mimic::Trial> {
    [
        tests![Nothing:
            the_recording_passes_for_what_is_promised,
            it_does_not_follow_python_threads,
            a_broken_promise_fails,
            a_hole_in_the_reference_hides_no_lost_kernel,
            an_error_of_ncus_fails_a_gate,
            without_ncu_or_its_gpu_the_status_is_3,
        ],
        tests![Gpu: it_runs_under_ncu],
    ]
    .into_iter()
    .flatten()
    .collect()
}

const LOG: &str = "ncu.csv";
const SEQUENTIAL: &str = "nn.Module.Sequential.__call__";

/// Edits go to the attempt that has the linear module.
pub fn recording() -> Recording {
    Recording::of("golden/emit-nvtx", LINEAR)
}

fn the_recording_passes_for_what_is_promised() {
    let judged = recording().judge(&[]);
    assert_eq!(
        (judged.status, judged.release()),
        (0, "inconclusive"),
        "{}",
        judged.text
    );
    for part in [
        "Summary: 100 ops — 83 PASS, 0 FAIL, 17 SKIP",
        "461 kernels matched in the measured rounds",
        "unchecked operators that launch no kernel;\n            copies and fills;",
        "Result: passed, for what emit-nvtx promises only",
    ] {
        assert_has(&judged.text, part);
    }
    assert!(judged.cases("PASS").iter().all(|case| case["kernels"] != 0));
    let (idle, report) = (judged.case("torch.cuda.Event"), &judged.report);
    assert_eq!(
        json!([
            idle["skip_category"],
            report["profiler_name"],
            report["tier"],
            report["not_checked"][1]
        ]),
        json!(["nothing_promised", "emit-nvtx", "none", "copies and fills"])
    );
}

fn it_does_not_follow_python_threads() {
    let judged = Recording::of("golden/emit-nvtx-scenarios", "scenario.triton.kernel").judge(&[]);
    judged.assert_fails_only("scenario.threads.two_models", "GPU work without an owner");
    assert_eq!(judged.names("PASS").len(), 11);
    assert_has(
        &judged.text,
        "--device cuda --profiler emit-nvtx --exact scenario.threads",
    );
}

/// Changes the rows that have all of `parts`.
fn edit(recording: &Recording, parts: &[&str], change: impl Fn(&str) -> String) {
    recording.edit_rows(LOG, |row| {
        match parts.iter().all(|part| row.contains(part)) {
            true => change(row),
            false => row.to_owned(),
        }
    });
}

fn a_broken_promise_fails() {
    let fails = |case, part, change: &dyn Fn(&str) -> String, reason| {
        let recording = recording();
        edit(&recording, &[case, part], change);
        recording.judge(&[]).assert_fails_only(case, reason);
    };
    let (lose, trees, work) = (
        |_: &str| String::new(),
        "operator trees differ",
        "GPU work differs",
    );
    fails(LINEAR, "", &lose, "the profiler has no kernel in this case");
    fails(SEQUENTIAL, "aten::relu", &lose, trees);
    fails(LINEAR, "", &|row| row.repeat(2), work);
    fails(LINEAR, "", &|row| row.replace("Li128E", "Li64E"), work);
    fails(
        LINEAR,
        "",
        &|row| row.replace("aten::linear", "aten::t"),
        trees,
    );

    let (recording, idle) = (recording(), "nn.Module.Flatten.__call__");
    edit(&recording, &[LINEAR], |row| {
        row.to_owned() + &row.replace(LINEAR, idle)
    });
    recording.judge(&[]).assert_fails_only(idle, trees);
}

fn a_hole_in_the_reference_hides_no_lost_kernel() {
    let recording = recording();
    lose_reference_events(&recording, Some(LINEAR), &["gpu"]);
    assert_eq!(
        recording.judge(&[]).case(LINEAR)["skip_category"],
        "reference_incomplete"
    );
    recording.edit_log("reference.jsonl", |entry| {
        if entry["case"] == SEQUENTIAL {
            let events = entry["events"].as_array_mut().unwrap();
            events.retain(|event| !event["name"].as_str().unwrap().contains("gemm"));
        }
    });
    edit(&recording, &[SEQUENTIAL, "aten::relu"], |_| String::new());
    recording
        .judge(&[])
        .assert_fails_only(SEQUENTIAL, "the profiler lacks a kernel ");
}

fn an_error_of_ncus_fails_a_gate() {
    let recording = recording();
    edit(&recording, &["Disconnected"], |_| {
        "==ERROR== Failed to profile\n".to_owned()
    });
    assert_eq!(recording.judge(&[]).gates(), ["trace_whole"]);
    fs::remove_file(recording.profile().join(LOG)).unwrap();
    assert_eq!(recording.judge(&[]).gates()[0], "trace_readable");
}

fn without_ncu_or_its_gpu_the_status_is_3() {
    let folder = Out::new();
    let refused = |cause: &str| {
        let command = harness(&["--profiler", "emit-nvtx"]).env("CUDA_HOME", folder.path());
        let ran = run(&command.env("PATH", folder.path()));
        assert_eq!(ran.status, 3, "{ran:#?}");
        assert_has(&ran.stderr, cause);
    };
    if !Path::new("/usr/local/cuda/bin/ncu").exists() {
        refused("cannot run the profiler emit-nvtx: ncu is not on PATH");
    }
    let ncu = folder.path().join("ncu");
    fs::write(&ncu, "#!/bin/sh\necho gpu__time_duration Counter\n").unwrap();
    fs::set_permissions(&ncu, fs::Permissions::from_mode(0o755)).unwrap();
    refused("the profiler emit-nvtx needs an NVIDIA GPU, and the device is cpu");
}

fn it_runs_under_ncu() {
    let judged = Judged::of(|report| {
        duct::cmd!(
            COVERAGE,
            "--python",
            &*PYTHON,
            "--profiler",
            "emit-nvtx",
            "torch.Tensor.backward",
            "--report-json",
            report
        )
    });
    assert_eq!(
        (judged.status, judged.names("PASS").len()),
        (0, 1),
        "{}",
        judged.text
    );
}
