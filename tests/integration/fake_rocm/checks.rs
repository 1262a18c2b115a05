//! The stand-in against AMD's rules and real files, as the ROCm tests rest on it.

use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;

use rusqlite::Connection;

use super::root;
use crate::support::{Out, PYTHON, assert_has, rows, script, shared_data};
use crate::tests;

pub fn all() -> Vec<libtest_mimic::Trial> {
    let mut all = tests![Nothing:
        work_borrows_the_id_on_top_of_the_stack,
        a_pause_hides_ranges_and_kernels,
        only_an_orderly_end_leaves_a_file,
        counters_come_in_passes,
        flags_and_faults_end_as_documented,
    ];
    all.extend(tests![SharedData: the_layouts_are_those_of_real_files]);
    all
}

const TRACE: &str = "-o run --marker-trace --kernel-trace --memory-copy-trace";
const NESTED: &str = "launch=alone push=outer push=in;ner launch=_Z4gemmPf copy=1 pop fill mark=m \
                      pop start=s copy=3 stop=1 push=open";

struct Traced {
    out: Out,
    /// The exit status, or minus the signal.
    status: i32,
    said: String,
}

/// Runs `hip_calls.py`. `setting` is a release or a fault.
fn trace(setting: &str, flags: &str, steps: &str) -> Traced {
    let out = Out::new();
    let script = script("hip_calls.py");
    let words = (flags.split_whitespace())
        .chain(["--", &PYTHON, script.to_str().unwrap()])
        .chain(steps.split_whitespace());
    let is_release = setting.contains('.');
    let variable = if is_release {
        "FAKE_ROCM"
    } else {
        "FAKE_ROCM_FAULT"
    };
    let output = duct::cmd(root().join("bin/rocprofv3"), words)
        .env(variable, setting)
        .env("A_SECRET", "hush")
        .dir(out.path())
        .stderr_to_stdout()
        .stdout_capture()
        .unchecked()
        .run()
        .unwrap();
    Traced {
        out,
        status: (output.status.code()).unwrap_or_else(|| -output.status.signal().unwrap()),
        said: String::from_utf8(output.stdout).unwrap(),
    }
}

impl Traced {
    fn query(&self, file: &str, sql: &str) -> Vec<String> {
        assert!(self.out.path().join(file).exists(), "{}", self.said);
        rows(&Connection::open(self.out.path().join(file)).unwrap(), sql)
    }

    fn ids(&self, view: &str) -> Vec<String> {
        let name = match view {
            "regions" | "samples" => "coalesce(json_extract(extdata, '$.message'), name)",
            _ => "name",
        };
        let sql = format!("SELECT {name}, stack_id, parent_stack_id FROM {view} ORDER BY 2, id");
        self.query("run_results.db", &sql)
    }

    fn table(&self, kind: &str) -> String {
        fs::read_to_string(self.out.path().join(format!("run_{kind}.csv"))).unwrap()
    }

    fn results(&self) -> Vec<PathBuf> {
        self.out
            .files()
            .into_iter()
            .filter(|path| path.is_file())
            .collect()
    }
}

fn work_borrows_the_id_on_top_of_the_stack() {
    let plain = trace("7.2", TRACE, NESTED);
    assert_eq!(plain.ids("regions"), ["outer|2|0", "inner|3|2", "s|5|0"]);
    assert_eq!(plain.ids("samples"), ["m|4|2"]);
    assert_eq!(
        plain.ids("kernels"),
        [
            "alone|1|1",
            "__amd_rocclr_fillBufferAligned|2|2",
            "gemm(float*)|3|3",
            "__amd_rocclr_copyBuffer|5|5"
        ]
    );
    assert_eq!(
        plain.ids("memory_copies"),
        ["MEMORY_COPY_HOST_TO_DEVICE|3|3"]
    );
    let secret = "SELECT json_extract(environment, '$.A_SECRET') FROM rocpd_info_process";
    assert_eq!(plain.query("run_results.db", secret), ["hush"]);

    let steps = "push=outer launch=k pop";
    let with_hip = trace("7.2", "-o run --runtime-trace", steps);
    assert_eq!(
        with_hip.ids("regions"),
        ["outer|1|0", "hipLaunchKernel|2|1"]
    );
    assert_eq!(with_hip.ids("kernels"), ["k|2|2"]);

    let old = trace("6.4", TRACE, steps);
    assert_has(&old.table("kernel_trace"), "\"k\",2,");
    let markers = old.table("marker_api_trace");
    assert_eq!(markers.lines().nth(1).unwrap().split(',').nth(4), Some("1"));
}

fn a_pause_hides_ranges_and_kernels() {
    let steps = "pause push=hidden launch=a resume push=seen launch=b pop pause launch=c pop";
    let flags = format!("{TRACE} --pmc SQ_WAVES");
    let paused = trace("7.2", &flags, steps);
    assert_eq!(paused.ids("kernels"), ["b|3|3"]);
    assert_eq!(
        paused.ids("regions"),
        [
            "roctxProfilerPause|1|0",
            "roctxProfilerResume|2|0",
            "seen|3|0",
            "roctxProfilerPause|4|0"
        ]
    );
    assert_eq!(trace("7.0", &flags, steps).status, -6);
    let counted = trace("7.0", "-o run --marker-trace --pmc SQ_WAVES", steps);
    assert_eq!(counted.ids("kernels"), ["a|2|2", "b|4|4", "c|6|6"]);

    let early = trace(
        "7.2",
        TRACE,
        "push=outer pause push=inner pop resume launch=k pop",
    );
    assert_eq!(early.ids("kernels"), ["k|4|4"]);
}

fn only_an_orderly_end_leaves_a_file() {
    for (flags, steps, status, files) in [
        ("-o %pid%", "", 0, 0),
        ("-o %pid%", "fork launch=k", 0, 2),
        ("-o same", "fork launch=k", 0, 1),
        ("-o %pid%", "launch=k kill=15", -15, 1),
        (
            "-o %pid% --disable-signal-handlers",
            "launch=k kill=15",
            -15,
            0,
        ),
        ("-o %pid%", "launch=k kill=9", -9, 0),
        ("-o %pid%", "launch=k kill=11", -11, 0),
        ("-o %pid%", "launch=k _exit", 0, 0),
    ] {
        let ran = trace("7.2", &format!("--kernel-trace {flags}"), steps);
        assert_eq!(
            (ran.status, ran.results().len()),
            (status, files),
            "{steps}: {}",
            ran.said
        );
    }
}

fn counters_come_in_passes() {
    let sql = "SELECT counter_name, value FROM counters_collection ORDER BY 1";
    let one = trace(
        "7.2",
        "-o run --pmc FETCH_SIZE --pmc SQ_WAVES,VALUBusy NOPE",
        "launch=k",
    );
    assert_has(&one.said, "Missing: [NOPE]");
    assert_eq!(
        one.query("run_results.db", sql),
        ["SQ_WAVES|100.000000", "VALUBusy|10.000000"]
    );
    let two = trace(
        "7.13",
        "-o run --pmc FETCH_SIZE --pmc WRITE_SIZE",
        "launch=k",
    );
    assert_eq!(
        two.query("pass_1/run_results.db", sql),
        ["FETCH_SIZE|250.000000"]
    );
    assert_eq!(
        two.query("pass_2/run_results.db", sql),
        ["WRITE_SIZE|125.000000"]
    );

    let folder = tempfile::tempdir().unwrap();
    let input = folder.path().join("in.txt");
    fs::write(&input, "pmc: FETCH_SIZE\npmc: WRITE_SIZE\n").unwrap();
    let listed = trace("7.0", &format!("-o run -i {}", input.display()), "launch=k");
    assert_eq!(
        listed.query("pmc_2/run_results.db", sql),
        ["WRITE_SIZE|125.000000"]
    );
}

fn flags_and_faults_end_as_documented() {
    for (setting, flags, status, said, files) in [
        ("7.2", "--version", 0, "rocm_version: 7.2.0", 0),
        ("6.4", "--version", 2, "unrecognized arguments", 0),
        ("6.4", "--output-format rocpd", 2, "invalid choice", 0),
        ("7.2", "--kernel", 2, "unrecognized arguments", 0),
        ("7.2", "-L", 0, "Counter_Name        :\tSQ_WAVES", 0),
        ("7.2", "--pmc FETCH_SIZE WRITE_SIZE", -6, "error code 38", 0),
        (
            "no-permission",
            "-o run --pmc SQ_WAVES",
            0,
            "SYS_PERFMON",
            1,
        ),
        ("no-output", TRACE, 0, "", 0),
        ("no-gpu", TRACE, 0, "", 0),
        ("exit", TRACE, 1, "Fatal error", 0),
        ("exit-late", TRACE, 7, "Opened result file", 1),
        ("clash", TRACE, -6, "already loaded", 0),
    ] {
        let ran = trace(setting, flags, "launch=k");
        assert_has(&ran.said, said);
        assert_eq!(
            (ran.status, ran.results().len()),
            (status, files),
            "{setting} {flags}"
        );
    }
    let cut = trace("partial-file", TRACE, "launch=k");
    let database = Connection::open(&cut.results()[0]).unwrap();
    assert!(database.prepare("SELECT * FROM kernels").is_err());
}

fn the_layouts_are_those_of_real_files() {
    let columns =
        "SELECT substr(t.name, 1, length(t.name) - 37), c.name, c.\"notnull\", c.type = 'TEXT'
        FROM sqlite_master t, pragma_table_info(t.name) c
        WHERE t.type = 'table' AND t.name LIKE 'rocpd%' ORDER BY 1, c.cid";
    let flags = rusqlite::OpenFlags::SQLITE_OPEN_READ_ONLY;
    let real = shared_data().join("rocpd/gfx1250_pytorch_results.db");
    let real = Connection::open_with_flags(real, flags).unwrap();
    let new = trace("7.2", "-o run -r -f rocpd csv --pmc SQ_WAVES", NESTED);
    assert_eq!(new.query("run_results.db", columns), rows(&real, columns));

    let old = trace("6.4", TRACE, NESTED);
    for (ours, kind, real) in [
        (
            &new,
            "kernel_trace",
            "csv/markers_and_kernels/run_kernel_trace.csv",
        ),
        (&new, "marker_api_trace", "docs/marker_api_trace.csv"),
        (&new, "hip_api_trace", "docs/hip_trace.csv"),
        (&new, "memory_copy_trace", "docs/memory_copy_trace.csv"),
        (
            &new,
            "counter_collection",
            "csv/gemm_counter_collection.csv",
        ),
        (
            &old,
            "kernel_trace",
            "csv/old_layout_pytorch_kernel_trace.csv",
        ),
    ] {
        let real = fs::read_to_string(shared_data().join(real)).unwrap();
        assert_eq!(ours.table(kind).lines().next(), real.lines().next());
    }
}
