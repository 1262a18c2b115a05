//! `--check`, on hand-made traces, on recordings, and on other people's files.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};

use crate::coverage::damage::LINEAR;
use crate::coverage::recording::{Judged, Recording};
use crate::support::{COVERAGE, OPTRACE, Out, assert_has, run, shared_data};
use crate::tests;

pub fn all() -> Vec<libtest_mimic::Trial> {
    [
        tests![Nothing:
            each_damage_breaks_its_own_rule,
            a_database_passes_until_it_is_damaged,
            parquet_is_checked_through_its_export,
            what_is_no_trace_or_an_empty_one_never_passes,
        ],
        tests![SharedData: other_peoples_traces_are_read_whole],
    ]
    .into_iter()
    .flatten()
    .collect()
}

fn check(path: &Path) -> Judged {
    Judged::of(|report| duct::cmd!(COVERAGE, "--check", path, "--report-json", report))
}

fn broken(judged: &Judged) -> String {
    let rules = judged.report["rules"].as_array().unwrap().iter();
    let broken = rules.filter(|it| it["status"] == "FAIL");
    let names: Vec<_> = broken.map(|it| it["rule"].as_str().unwrap()).collect();
    assert_eq!(
        judged.status,
        i32::from(!names.is_empty()),
        "{}",
        judged.text
    );
    names.join(" ")
}

const EPOCH: i64 = 1_700_000_000_000_000;

/// Two backward nodes launch a kernel each, and the host then waits.
fn trace() -> Vec<Value> {
    let event = |category, name: &str, start: i64, length: i64, args: Value| json!({"ph": "X", "cat": category, "name": name, "pid": 1, "tid": 1, "ts": EPOCH + start, "dur": length, "args": args});
    let node = |name, start, id: u8| {
        let args = json!({"External id": id, "Sequence number": id, "Fwd thread id": 1});
        event(
            "cpu_op",
            &format!("autograd::engine::evaluate_function: {name}"),
            start,
            90,
            args,
        )
    };
    let ids =
        |operator: u8, call: u8| json!({"External id": operator, "correlation": call, "stream": 7});
    vec![
        node("A", 0, 1),
        node("B", 100, 2),
        event("cuda_runtime", "cudaLaunchKernel", 10, 10, ids(1, 11)),
        event("cuda_runtime", "cudaLaunchKernel", 110, 10, ids(2, 12)),
        event("kernel", "a", 200, 50, ids(1, 11)),
        event("kernel", "b", 300, 50, ids(2, 12)),
        event(
            "cuda_runtime",
            "cudaDeviceSynchronize",
            195,
            200,
            ids(0, 13),
        ),
    ]
}

fn each_damage_breaks_its_own_rule() {
    type Damage = fn(&mut Vec<Value>);
    let damages: [(Damage, &str); 16] = [
        (|_| {}, ""),
        (|it| it[4]["ts"] = json!("soon"), "readable"),
        (|it| it[4]["dur"] = json!(-5), "times"),
        (|it| it[6]["ts"] = json!(0), "times"),
        (|it| it.push(it[0].clone()), "unique_ids"),
        (|it| it[0]["dur"] = json!(150), "nesting"),
        (|it| it[3]["args"]["External id"] = json!(1), "parents"),
        (
            |it| it[1]["args"]["Sequence number"] = json!(1),
            "backward_ids",
        ),
        (|it| it.push(it[5].clone()), "listed_once stream_overlap"),
        (|it| it[4]["dur"] = json!(0), "kernel_length"),
        (|it| it[4]["ts"] = json!(EPOCH + 5), "after_launch"),
        (
            |it| it[5]["ts"] = json!(EPOCH + 60_000_000),
            "one_clock before_wait",
        ),
        (|it| drop(it.remove(3)), "has_launch"),
        (|it| drop(it.remove(5)), "has_kernel"),
        (|it| it[5]["ts"] = json!(EPOCH + 130), "stream_order"),
        (|it| it[5]["dur"] = json!(500), "before_wait"),
    ];
    let folder = Out::new();
    let file = folder.path().join("trace.json");
    for (damage, rules) in damages {
        let mut events = trace();
        damage(&mut events);
        fs::write(&file, format!("\u{feff}{}", json!({"traceEvents": events}))).unwrap();
        assert_eq!(broken(&check(&file)), rules);
    }
}

fn a_database_passes_until_it_is_damaged() {
    let recording = Recording::around(LINEAR);
    assert_eq!(broken(&check(&recording.profile())), "");
    let mut range = recording.range(LINEAR, "aten::addmm");
    range.frames[0].0 += "x";
    recording.save(&range);
    recording
        .execute("INSERT INTO rocpd_metadata$ (tag, value) VALUES ('optrace.problem', 'a loss')");
    assert_eq!(broken(&check(&recording.file())), "whole paths");
    let bytes = fs::read(recording.file()).unwrap();
    fs::write(recording.file(), &bytes[..bytes.len() / 2]).unwrap();
    assert_eq!(broken(&check(&recording.profile())), "readable");
}

fn parquet_is_checked_through_its_export() {
    let (recording, out) = (Recording::around(LINEAR), Out::new());
    let mut range = recording.range(LINEAR, "aten::addmm");
    range.frames[0].0 += "x";
    recording.save(&range);
    recording
        .execute("INSERT INTO rocpd_metadata$ (tag, value) VALUES ('optrace.problem', 'a loss')");
    let export = duct::cmd!(
        OPTRACE,
        "export",
        recording.file(),
        "--format=parquet",
        "-o",
        out.path()
    );
    assert_eq!(run(&export).status, 0);
    let checked = check(out.path());
    assert_eq!(broken(&checked), "whole paths");
    assert_has(&checked.text, "_results (Parquet): ");
    fs::remove_file(out.files()[0].join("process.parquet")).unwrap();
    assert_eq!(broken(&check(out.path())), "readable");
}

fn what_is_no_trace_or_an_empty_one_never_passes() {
    let folder = Out::new();
    let file = folder.path().join("a.json");
    for (text, status, part) in [
        ("", 2, "holds no trace. --check reads rocpd"),
        ("{\"a\": 1}", 2, "holds no trace"),
        ("{\"traceEvents\": []}", 4, "the trace has no records"),
        ("{\"traceEvents\": [", 1, "not a valid Chrome trace"),
    ] {
        fs::write(&file, text).unwrap();
        let ran = run(&duct::cmd!(COVERAGE, "--check", &file));
        assert_eq!(ran.status, status, "{ran:#?}");
        assert_has(&(ran.stdout + &ran.stderr), part);
    }
}

fn other_peoples_traces_are_read_whole() {
    for (file, kernels, rules) in [
        ("rocpd/gfx1250_pytorch_results.db", 5, ""),
        ("csv/markers_and_kernels", 3, ""),
        ("csv/gemm_counter_collection.csv", 365, ""),
        ("torch_profiler/mi250_train_rocm62.json.gz", 14, ""),
        ("../traces/hta_alexnet_2023.json.gz", 79, ""),
        ("../traces/hta_mtia_inference.json.gz", 1313, ""),
        ("../traces/nsys_h100_2gpu.sqlite.gz", 3442, ""),
    ] {
        let judged = check(&shared_data().join(file));
        let found = &judged.report["traces"][0]["kernels"];
        assert_eq!(
            (found, &*broken(&judged)),
            (&json!(kernels), rules),
            "{file}"
        );
    }
}
