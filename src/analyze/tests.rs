use std::rc::Rc;

use serde_json::{Value, json};

use super::*;
use crate::trace::{KernelName, Range, Work};

fn sample() -> Process {
    let range = |message: &str, end| Range {
        id: 0,
        parent: 0,
        thread: 1,
        start: 0,
        end,
        message: message.to_owned(),
        unfinished: false,
    };
    let work = |kind, owner, end| Work {
        kind,
        owner,
        start: 0,
        end,
    };
    let kernel = |name: &str| {
        WorkKind::Kernel(Rc::new(KernelName {
            symbol: String::new(),
            display: name.to_owned(),
        }))
    };
    Process {
        ranges: vec![
            range("Net:#1@a.py:1|torch", 9_000),
            range("Net/aten::mm:#1@a.py:1/#1@aten.nested:0|torch", 2_000),
            range("Net/aten::mm:#1@a.py:1/#1@aten.nested:0|torch", 3_000),
            range("Net/a%2Fb\n:#1@a.py:1/#1@aten.nested:0|torch", 1_000),
            range(
                "aten::mm/MmBackward0:#1@aten:0/#1@autograd.bwd:0|torch",
                1_000,
            ),
        ],
        work: vec![
            work(kernel("void at::gemm<4>(float*)"), Owner::Range(1), 4_000),
            work(kernel("void at::gemm<4>(float*)"), Owner::Range(2), 6_000),
            work(kernel("back"), Owner::Range(4), 20_000),
            work(kernel("stray"), Owner::OutsideAnyRange, 500),
            work(kernel("stray"), Owner::NoLaunchRecord, 500),
            work(WorkKind::Copy, Owner::Range(0), 1_000),
        ],
        ..Process::default()
    }
}

#[test]
fn json_accounts_for_every_kernel_and_counts_real_calls() {
    let report: Value = serde_json::from_str(&json::render(&Analysis::of(&[sample()]))).unwrap();
    let ledger = &report["ledger"];
    let fields = [
        "kernels",
        "kernel_ns",
        "attributed",
        "unattributed",
        "copies",
        "dropped",
        "partial",
    ];
    assert_eq!(
        json!(fields.map(|field| &ledger[field])),
        json!([5, 31_000, 3, 2, 1, 0, false])
    );
    assert_eq!(
        report["kernels"][1],
        json!({"name": "void at::gemm<4>(float*)", "calls": 2, "total_ns": 10_000})
    );
    let rows: Vec<Value> = report["operators"]
        .as_array()
        .unwrap()
        .iter()
        .map(|row| json!([row["path"], row["calls"], row["kernels"], row["gpu_ns"]]))
        .collect();
    assert_eq!(
        json!(rows),
        json!([
            [["aten::mm"], 0, 1, 20_000],
            [["aten::mm", "MmBackward0"], 1, 1, 20_000],
            [["Net"], 1, 2, 10_000],
            [["Net", "aten::mm"], 2, 2, 10_000],
            [["Net", "a/b\n"], 1, 0, 0],
        ])
    );
}

#[test]
fn text_shows_kernels_under_their_operators() {
    let analysis = Analysis::of(&[sample()]);
    assert_eq!(
        text::render(&analysis, false),
        include_str!("../../golden/analyze.txt")
    );
    assert!(text::render(&analysis, true).contains("    a/b\\n\n"));
}

#[test]
fn losses_and_mixed_runs_are_told() {
    let run = |id: &str, dropped| Process {
        run: Some(id.to_owned()),
        dropped,
        ..sample()
    };
    let ledger = Analysis::of(&[run("a", 0), run("b", 3)]).ledger;
    assert_eq!(
        (ledger.dropped, ledger.is_partial(), ledger.kernels.count),
        (3, true, 10)
    );
    assert!(ledger.warnings[0].contains("2 runs"));
}

#[test]
fn kernel_names_are_cut_to_the_function() {
    for (whole, short) in [
        (
            "void at::native::(anonymous namespace)::softmax<float, 2>(float*)",
            "softmax",
        ),
        (
            "std::enable_if<!(false), void>::type internal::gemvx::kernel<int>(int)",
            "kernel",
        ),
        ("triton_poi_fused_add_0", "triton_poi_fused_add_0"),
        ("<odd>", "<odd>"),
    ] {
        assert_eq!(text::short_kernel_name(whole), short);
    }
}
