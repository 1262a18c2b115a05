//! `--profiler rocprof-compute`, with a stand-in: live on the CPU, and on the GPU recording.

use std::fs;
use std::io::Write;
use std::os::unix::fs::symlink;

use serde_json::json;

use crate::coverage::damage::{BACKWARD, LINEAR};
use crate::coverage::harness::harness;
use crate::coverage::recording::{Judged, Recording};
use crate::support::{OPTRACE, Out, PYTHON, assert_has, project, run};
use crate::tests;

pub fn all() -> Vec<libtest_mimic::Trial> {
    tests![Nothing:
        it_is_invoked_as_amds_test_invokes_it,
        a_missing_program_or_library_is_status_3,
        both_layouts_pass,
        flat_markers_ship_on_their_promises_and_can_fail,
        a_broken_promise_fails,
        tables_that_are_missing_or_doubled_fail,
        tables_may_be_gzipped_but_not_damaged,
    ]
}

const STAND_IN: &str = "tests/integration/coverage/fake_compute";
const LIBRARY: &str = "lib/rocprofiler-sdk/librocprofiler-sdk-tool.so";
const MARKERS: &str = "ml_api_trace_pmc_perf_0_marker_api_trace.csv";
const COUNTERS: &str = "ml_api_trace_pmc_perf_0_counter_collection.csv";

/// A folder like `/opt/rocm`.
fn rocm() -> Out {
    let root = Out::new();
    symlink(project(STAND_IN), root.path().join("bin")).unwrap();
    fs::create_dir_all(root.path().join(LIBRARY).parent().unwrap()).unwrap();
    fs::write(root.path().join(LIBRARY), "").unwrap();
    root
}

fn it_is_invoked_as_amds_test_invokes_it() {
    let root = rocm();
    let judged = Judged::of(|report| {
        let flags = "--profiler rocprof-compute -j 1 --skip compile --skip torch.ops --skip torch.cuda --report-json";
        let flags: Vec<_> = flags.split(' ').chain(report.to_str()).collect();
        harness(&flags)
            .env("ROCM_PATH", root.path())
            .env("STAND_IN_OPTRACE", OPTRACE)
            .env("STAND_IN_LAYOUT", "csv")
    });
    assert_eq!(
        (judged.status, judged.names("PASS").len()),
        (0, 59),
        "{}",
        judged.text
    );
    assert_has(&judged.text, "--device cpu --profiler rocprof-compute");
    assert_has(
        &judged.text,
        "Result: passed, for what rocprof-compute promises only",
    );
}

fn a_missing_program_or_library_is_status_3() {
    let root = rocm();
    let lacks = |what: &str| {
        let command = harness(&["--profiler", "rocprof-compute"]).env("PATH", "");
        let ran = run(&command.env("ROCM_PATH", root.path()));
        assert_eq!(ran.status, 3, "{ran:#?}");
        assert_has(&ran.stderr, "cannot run the profiler rocprof-compute");
        assert_has(&ran.stderr, what);
    };
    fs::remove_file(root.path().join(LIBRARY)).unwrap();
    lacks(LIBRARY);
    fs::remove_file(root.path().join("bin")).unwrap();
    lacks("there is no `rocprof-compute` on PATH");
}

fn recast(recording: Recording, layout: &str) -> Recording {
    let script = project(STAND_IN).join("tables.py");
    for attempt in recording.attempts() {
        let ran = run(&duct::cmd!(
            &*PYTHON,
            &script,
            attempt.file(),
            attempt.profile(),
            layout
        ));
        assert_eq!(ran.status, 0, "{ran:#?}");
    }
    recording.edit_plan(|plan| {
        (plan["device"], plan["profiler_name"]) = (json!("rocm"), json!("rocprof-compute"));
    });
    recording
}

fn both_layouts_pass() {
    let ours = Recording::whole().judge(&[]);
    for layout in ["rocpd", "csv"] {
        let judged =
            recast(Recording::whole().into_a_full_sweep(), layout).judge(&["--require-ship"]);
        assert_eq!(judged.gates(), ["ship"], "{}", judged.text);
        assert_eq!(judged.names("PASS"), ours.names("PASS"));
        assert_eq!(
            judged.case(BACKWARD)["kernels"],
            ours.case(BACKWARD)["kernels"]
        );
        assert_has(&judged.text, "the run did not check the program's results");
        assert_has(
            &judged.text,
            "unchecked record_function ranges and TorchScript functions;\n            copies and fills;",
        );
    }
}

fn flat_markers_ship_on_their_promises_and_can_fail() {
    let recording = recast(Recording::in_full(LINEAR).into_a_full_sweep(), "flat");
    let judged = recording.judge(&["--require-ship"]);
    assert_eq!(
        (judged.status, judged.release()),
        (0, "ship"),
        "{}",
        judged.text
    );
    assert_has(
        &judged.text,
        "sentinels and the paths in markers, as the markers are flat",
    );
    assert_has(
        &judged.text,
        "promises only, which is kernels, operators, amd-markers, and left",
    );

    // Without the C++ tier, an operator's marker has no scope.
    recording.edit_rows(MARKERS, |row| row.replace("scope=FUNCTION", "scope=n/a"));
    let judged = recording.judge(&["--exact", LINEAR]);
    assert_eq!((judged.status, judged.names("FAIL")), (1, vec![LINEAR]));
}

fn a_broken_promise_fails() {
    let case = "nn.Module.Sequential.__call__";
    let fails = |file: &str, part: &str, change: fn(&str) -> String, reason: &str| {
        let recording = recast(Recording::around(case), "rocpd");
        let owner = format!(",{},", recording.range(case, "aten::clamp_min").id);
        let part = if part.is_empty() { &owner } else { part };
        recording.edit_rows(file, |row| match row.contains(part) {
            true if file == MARKERS || row.starts_with(&format!("a-1{owner}")) => change(row),
            _ => row.to_owned(),
        });
        recording.judge(&[]).assert_fails_only(case, reason);
    };
    let leaf = "Sequential.forward/nn.Module.Linear.forward/aten::linear/aten::t/aten::transpose/";
    fails(COUNTERS, "", |_| String::new(), "the GPU work differs");
    fails(
        COUNTERS,
        "",
        |row| row.replace("kernel<", "other<"),
        "the GPU work differs",
    );
    fails(
        MARKERS,
        leaf,
        |_| String::new(),
        "the operator trees differ",
    );
    fails(
        MARKERS,
        leaf,
        |row| row.replace("aten::linear", "aten::x"),
        "has the wrong frames around it",
    );
    fails(
        MARKERS,
        "nn.Module.Sequential.forward",
        |row| row.replace("@structural.py:", "@structural.py:1"),
        "but the call is at structural.py:",
    );
}

fn tables_that_are_missing_or_doubled_fail() {
    let recording = recast(Recording::around(LINEAR), "rocpd");
    let profile = recording.profile();
    let second = profile.join(MARKERS.replace("perf_0", "perf_1"));
    let another_pass = fs::read_to_string(profile.join(MARKERS))
        .unwrap()
        .replace(",a-1,", ",a-2,");
    fs::write(&second, another_pass).unwrap();
    recording
        .judge(&["--exact", LINEAR])
        .assert_fails_only(LINEAR, "the case's range 2 times");
    fs::remove_file(second).unwrap();

    fs::remove_file(profile.join(COUNTERS)).unwrap();
    assert_eq!(recording.judge(&[]).gates(), ["probe", "no_failures"]);
    fs::remove_file(profile.join(MARKERS)).unwrap();
    let judged = recording.judge(&[]);
    assert_eq!((judged.status, judged.gates()[0]), (1, "trace_readable"));
    assert_has(&judged.text, "holds no marker table");
}

fn tables_may_be_gzipped_but_not_damaged() {
    let recording = recast(Recording::around(LINEAR), "rocpd");
    let file = recording.profile().join(MARKERS);
    let text = fs::read_to_string(&file).unwrap();
    let last_row = text.lines().last().unwrap();
    for (damaged, cause) in [
        (text[..text.len() - 3].to_owned(), "it is cut short"),
        (
            format!("{text}{last_row}\n"),
            "2 ranges or calls share the id",
        ),
        (format!("{text}a,b\n"), "found record with 2 fields"),
        (
            text.replace("Thread_Id", "Other"),
            "missing field `thread_id`",
        ),
    ] {
        fs::write(&file, damaged).unwrap();
        let judged = recording.judge(&[]);
        assert_eq!((judged.status, judged.gates()[0]), (1, "trace_readable"));
        assert_has(&judged.text, cause);
    }
    fs::remove_file(&file).unwrap();
    let packed = fs::File::create(file.with_extension("csv.gz")).unwrap();
    let mut packed = flate2::write::GzEncoder::new(packed, flate2::Compression::fast());
    packed.write_all(text.as_bytes()).unwrap();
    packed.finish().unwrap();
    assert_eq!(recording.judge(&[]).status, 0);
}
