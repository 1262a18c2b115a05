//! `export --format csv --flat`: the pair that today's rocprof-compute reads.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::export::inputs;
use super::fixtures::{Recorder, document, training};
use super::roofline::job;
use super::support::{Folder, assert_same, essence, pick};
use crate::coverage::recording::gunzip;
use crate::tests;

pub fn all() -> Vec<libtest_mimic::Trial> {
    tests![Nothing:
        it_is_read_back_with_the_same_sums,
        backward_names_the_thread_that_called_it,
        ranges_that_overlap_keep_their_own_parents,
        shapes_become_arguments,
    ]
}

const PAIR: &str = "out/ml_api_trace_optrace_marker_api_trace.csv.gz out/ml_api_trace_optrace_counter_collection.csv.gz";

/// The markers' rows, checked against the rules by which rocprof-compute refuses a file.
fn export(folder: &Folder, input: &str) -> Vec<BTreeMap<String, String>> {
    folder.output(&format!("export {input} --format csv --flat -o out"));
    let markers = PAIR.split(' ').next().unwrap();
    folder.write("markers", gunzip(&folder.path(markers)));
    let rows = folder.rows("markers");
    let mut times = Vec::new();
    for row in &rows {
        assert!(
            !row["Function"].contains(":#") && row.values().all(|it| !it.is_empty()),
            "{row:?}"
        );
        let columns = ["Thread_Id", "Start_Timestamp", "End_Timestamp"];
        times.push(columns.map(|column| row[column].parse::<u64>().unwrap()));
    }
    times.sort_by_key(|&[thread, start, end]| (thread, start, u64::MAX - end));
    let mut open: Vec<[u64; 3]> = Vec::new();
    for range @ [thread, start, end] in times {
        open.retain(|it| it[0] == thread && it[2] > start);
        assert!(
            open.iter().all(|it| end <= it[2]),
            "{range:?} overlaps {open:?}"
        );
        open.push(range);
    }
    rows
}

/// The calls, kernels and GPU time of each operator's own ranges, and each kernel's sums.
fn sums(report: &Value) -> (BTreeMap<String, [u64; 3]>, Value) {
    let mut operators = BTreeMap::<_, [u64; 3]>::new();
    for row in report["shapes"].as_array().unwrap() {
        let sums = operators.entry(row["name"].to_string()).or_default();
        for (sum, field) in sums.iter_mut().zip(["calls", "kernels", "gpu_ns"]) {
            *sum += row[field].as_u64().unwrap();
        }
    }
    let ledger = [
        "ranges",
        "kernels",
        "kernel_ns",
        "attributed",
        "unattributed_by_reason",
    ];
    (
        operators,
        json!([report["kernels"], pick(&json!([report["ledger"]]), &ledger)]),
    )
}

fn it_is_read_back_with_the_same_sums() {
    for folder in inputs() {
        export(&folder, "in");
        assert_eq!(sums(&folder.analyze(PAIR).0), sums(&folder.analyze("in").0));
        // The files beside the pair have the rest.
        assert_same(
            &essence(folder.analyze("out")),
            &essence(folder.analyze("in")),
            "the folder",
        );
    }
}

fn backward_names_the_thread_that_called_it() {
    let mut run = Recorder::new();
    run.range("torch.Tensor.backward:#1@train.py:8|torch", |run| {
        run.wait(10);
        run.thread = 101;
        let node = "torch.Tensor.backward/aten::mm/Mm%2FBackward0:#1@train.py:8/#1@aten:0/#1@autograd.bwd:0|torch";
        run.range(node, |run| _ = run.kernel("gemm", 50));
        run.thread = 100;
    });
    // The second process has the first's thread numbers.
    let processes = [training(4000).process(7), run.process(8)];
    let folder = Folder::with("in", document(&processes));
    let rows = export(&folder, "in");
    let [call, node] = rows.last_chunk().unwrap();
    assert_eq!(
        call["Function"],
        "torch.Tensor.backward:train.py:8|seqNr=n/a|tid=n/a|ftid=n/a|ltid=n/a|scope=n/a|args=n/a|torch"
    );
    let caller = &call["Thread_Id"];
    assert_eq!(
        node["Function"],
        format!(
            "Mm%2FBackward0:n/a|seqNr=n/a|tid=n/a|ftid=n/a|ltid={caller}|scope=BACKWARD_FUNCTION|args=n/a|torch"
        )
    );
    assert_eq!(
        folder
            .analyze(PAIR)
            .at(&["torch.Tensor.backward", "Mm/Backward0"])["gpu_ns"],
        50
    );
}

/// As the ranges of two tasks on one thread do.
fn ranges_that_overlap_keep_their_own_parents() {
    let folder = Folder::new();
    let markers = "Function,Thread_Id,Correlation_Id,Start_Timestamp,End_Timestamp \
        loop,1,1,1,99 a,1,2,10,40 b,1,3,20,60 in_b,1,4,22,24 in_a,1,5,30,32 c,1,6,61,62";
    let parents = "Optrace_Tag,Correlation_Id,Optrace_Value parent,3,1 parent,4,3 parent,5,2";
    let kernels = "Kernel_Name,Correlation_Id,Start_Timestamp,End_Timestamp k,4,70,71 k,5,80,82";
    for (name, text) in [
        ("marker_api_trace", markers),
        ("optrace_notes", parents),
        ("kernel_trace", kernels),
    ] {
        folder.write(&format!("in/1_{name}.csv"), text.replace(' ', "\n"));
    }
    export(&folder, "in");
    let paths = |input| {
        pick(
            &folder.analyze(input).0["operators"],
            &["path", "calls", "gpu_ns"],
        )
    };
    assert_eq!(paths(PAIR), paths("in"));
    assert_eq!(folder.analyze(PAIR).at(&["loop", "a", "in_a"])["gpu_ns"], 2);
}

fn shapes_become_arguments() {
    let rows = export(&job(), "job.json");
    let product = rows
        .iter()
        .find(|row| row["Function"].starts_with("aten::mm"));
    let end = "|scope=FUNCTION|args=(float32[1000x1000], float32[1000x1000])|torch";
    assert!(product.unwrap()["Function"].ends_with(end), "{product:?}");
}
