//! `optrace diff`.

use serde_json::json;

use super::diff_steps::pair;
use super::fixtures::{GEMM, Recorder, training};
use super::support::{Folder, pick};
use crate::support::assert_has;
use crate::tests;

pub fn all() -> Vec<libtest_mimic::Trial> {
    tests![Nothing: changes_come_largest_first, two_formats_of_one_trace_do_not_differ, the_threshold_sets_the_status, doubt_fails_a_threshold]
}

/// Each operator launches one kernel.
fn operators(operators: &[(&str, &str, u64)]) -> Recorder {
    let mut run = Recorder::new();
    for &(name, kernel, ns) in operators {
        run.range(name, |run| _ = run.kernel(kernel, ns));
    }
    run
}

fn changes_come_largest_first() {
    let folder = pair(
        &operators(&[
            ("same", "_Z1kPf.kd", 900),
            ("up", "u", 100),
            ("down", "d", 500),
            ("gone", "g", 30),
            ("swap", "old", 50),
        ]),
        &operators(&[
            ("same", "k(float*)", 900),
            ("up", "u", 300),
            ("down", "d", 100),
            ("new", "n", 40),
            ("swap", "fused", 50),
        ]),
    );
    let report = folder.json("diff a b");
    assert_eq!(
        pick(&report["operators"], &["name", "status", "delta_ns"]),
        json!([
            ["down", "faster", -400],
            ["up", "slower", 200],
            ["new", "appeared", 40],
            ["gone", "vanished", -30],
            ["swap", "same time", 0]
        ])
    );
    assert_eq!(
        report["operators"][4]["kernel_changes"],
        json!([{"name": "fused", "a": 0, "b": 1}, {"name": "old", "a": 1, "b": 0}])
    );
    assert_eq!(
        (
            &report["total"]["delta_ns"],
            &report["clock"],
            &report["regressions"]
        ),
        (&json!(-190), &json!("gpu"), &json!(null))
    );
    let text = folder.output("diff a b");
    assert_has(
        &text,
        "Total GPU time: 1.6 us in A, 1.4 us in B, -0.2 us (-12.0%)",
    );
    assert_has(&text, "swap  * fused 0 -> 1, * old 1 -> 0");

    let report = pair(&training(4000), &training(5000)).json("diff a b");
    for (view, name) in [
        ("operators", "aten::mm"),
        ("layers", "blocks.0"),
        ("kernels", GEMM),
    ] {
        assert_eq!(
            pick(&report[view], &["name", "delta_ns"]),
            json!([[name, 2000]])
        );
    }
}

fn two_formats_of_one_trace_do_not_differ() {
    let folder = Folder::with("a", training(4000).json());
    folder.output("export a --format csv -o b");
    assert_has(
        &folder.output("diff a b --threshold 0"),
        "No operator, layer or kernel has changed.",
    );
}

fn the_threshold_sets_the_status() {
    // In a step, the total grows by 7.4%, the operator by 16.7%, and the layer by 9.1%.
    let folder = pair(&training(4000), &training(5000));
    for (flags, failing) in [
        ("--threshold 17", &[][..]),
        ("--threshold 10", &["operator aten::mm: +1.0 us (+16.7%)"]),
        ("--threshold 10 --min-effect 8", &[]),
        ("--threshold 10 --backend triton", &[]),
        (
            "--threshold 5",
            &[
                "the total: +1.0 us (+7.4%)",
                "operator aten::mm: +1.0 us (+16.7%)",
                "layer blocks.0: +1.0 us (+9.1%)",
            ],
        ),
    ] {
        let ran = folder.run(&format!("diff a b --format json {flags}"));
        assert_eq!(
            serde_json::from_str::<serde_json::Value>(&ran.stdout).unwrap()["regressions"],
            json!(failing),
            "{flags}"
        );
        assert_eq!(
            ran.status,
            if failing.is_empty() { 0 } else { 3 },
            "{flags}"
        );
    }
    assert_eq!(folder.run("diff b a --threshold 0").status, 0);
    assert_eq!(folder.run("diff a absent --threshold 5").status, 1);
}

/// Lost kernels must not pass for speed.
fn doubt_fails_a_threshold() {
    let mut without_kernels = Recorder::new();
    without_kernels.range("op", |_| {});
    let folder = pair(&operators(&[("op", "k", 100)]), &without_kernels);
    let mut partial = operators(&[("op", "k", 50)]).process(100);
    partial["metadata"]["optrace"] = json!({"format": 1, "process": {"dropped": 1}});
    folder.write("partial", super::fixtures::document(&[partial]));
    let mut copy_only = Recorder::new();
    copy_only.range("op", |run| run.copy(true, 10));
    folder.write("copy", copy_only.json());
    let mut reversed = Recorder::new();
    reversed.kernel("k", 50);
    reversed.kernel("k", 50)["end_timestamp"] = json!(0);
    folder.write("reversed", reversed.json());
    let mut lost = Recorder::new();
    lost.range("op", |run| {
        run.call("hipLaunchKernel", |run| _ = run.kernel("k", 50));
        for function in [
            "hipLaunchKernel",
            "hipStreamBeginCapture",
            "hipLaunchKernel",
            "hipStreamEndCapture",
        ] {
            run.call(function, |_| {});
        }
    });
    folder.write("lost", lost.json());
    assert_eq!(folder.run("analyze lost --min-attributed 50").status, 3);
    assert_eq!(folder.run("analyze reversed --min-attributed 0").status, 3);
    let ranks = [100, 101].map(|pid| operators(&[("op", "k", 100)]).process(pid));
    folder.write("two", super::fixtures::document(&ranks));
    assert_eq!(folder.run("diff a a --threshold 5 --to 1s").status, 2);
    for (words, why) in [
        ("a b", "only A has GPU work"),
        ("a partial", "B is partial"),
        ("a a --operator typo", "A has no GPU time"),
        ("a copy", "B has no kernels"),
        ("a reversed", "B has 1 kernel without a valid time"),
        ("a lost", "B lacks the kernel of 1 launch call"),
        ("two a", "A has 2 ranks or processes at work, and B has 1"),
    ] {
        assert_has(&folder.output(&format!("diff {words}")), why);
        let ran = folder.run(&format!("diff {words} --threshold 50"));
        assert_eq!(ran.status, 3);
        assert_has(&ran.stderr, why);
    }
    assert_eq!(folder.json("diff b b --threshold 0")["clock"], "host");
}
