//! The views, filters and threshold of `optrace analyze`.

use serde_json::{Value, json};

use super::fixtures::{GEMM, ODD_NAME, Recorder, document, training};
use super::support::{Folder, pick};
use crate::coverage::recording::Recording;
use crate::support::{assert_has, project};
use crate::tests;

pub fn all() -> Vec<libtest_mimic::Trial> {
    tests![Nothing:
        text_shows_every_view,
        the_ledger_and_every_view_add_up,
        busy_time_counts_an_overlap_once,
        the_trees_fit_two_screens,
        filters_narrow_the_views,
        ranks_and_times_cut_the_trace,
        losses_and_mixed_runs_are_told,
        min_attributed_fails_a_job,
    ]
}

fn trained() -> Folder {
    Folder::with("in", training(4000).json())
}

/// Two ranks, each with the given facts of ours.
fn ranks(facts: [Value; 2]) -> Folder {
    let mut processes = [training(4000).process(100), training(9000).process(100)];
    for (process, facts) in processes.iter_mut().zip(facts) {
        process["metadata"]["optrace"] = json!({"format": 1, "process": facts});
    }
    Folder::with("in", document(&processes))
}

fn text_shows_every_view() {
    let expected = std::fs::read_to_string(project("golden/analyze.txt")).unwrap();
    let text = trained().output("analyze in --by source,operator,layer,shape,kernel,rank");
    assert!(text == expected, "golden/analyze.txt differs from:\n{text}");
}

fn the_ledger_and_every_view_add_up() {
    let analysis = trained().analyze("in");
    let fields = [
        "kernels",
        "kernel_ns",
        "attributed",
        "attributed_ns",
        "unattributed",
        "copies",
        "marks",
        "dropped",
        "partial",
    ];
    assert_eq!(
        analysis.ledger(&fields),
        json!([13, 28_000, 11, 27_100, 2, 1, 1, 0, false])
    );
    assert_eq!(
        analysis.0["kernels"][0],
        json!({"name": GEMM, "calls": 6, "total_ns": 24_000})
    );
    assert_eq!(
        analysis.0["unattributed_kernels"],
        json!([{"name": "stray", "calls": 2, "total_ns": 900}])
    );
    // AMD would count one call for each of the two steps.
    let operator = analysis.at(&[
        "nn.Module.Net.forward",
        "nn.Module.Linear.forward",
        "aten::mm",
    ]);
    assert_eq!(
        pick(
            &json!([operator]),
            &["calls", "kernels", "gpu_ns", "mean_ns", "min_ns", "max_ns"]
        ),
        json!([[4, 4, 12_000, 3000, 2000, 4000]])
    );
    assert_eq!(analysis.at(&[ODD_NAME])["copies"], 1);
    assert_eq!(
        pick(&analysis.0["sources"], &["location", "gpu_ns"]),
        json!([
            ["train.py:8", 14_000],
            ["train.py:7", 12_000],
            ["train.py:9", 1000],
            ["unknown:0", 100]
        ])
    );
    // The engine's own kernel, beside the backward node, belongs to that node's layer.
    assert_eq!(
        pick(
            &analysis.0["layers"],
            &["layer", "forward/gpu_ns", "backward/gpu_ns", "other/gpu_ns"]
        ),
        json!([
            ["blocks", 12_000, 14_000, 0],
            ["blocks.0", 8000, 14_000, 0],
            ["blocks.1", 4000, 0, 0],
            ["(no layer)", 0, 0, 1100],
            ["Net", 0, 0, 0]
        ])
    );
    let shapes = pick(
        &analysis.0["shapes"],
        &["name", "shapes", "calls", "gpu_ns"],
    );
    assert_eq!(
        [&shapes[1], &shapes[2]],
        [
            &json!(["aten::mm", "[[8,4]]", 2, 8000]),
            &json!(["aten::mm", "[[8,2]]", 2, 4000])
        ]
    );
    let sum = |field| {
        analysis.0["shapes"]
            .as_array()
            .unwrap()
            .iter()
            .map(|row| row[field].as_u64().unwrap())
            .sum::<u64>()
    };
    assert_eq!(
        json!([sum("gpu_ns"), sum("host_ns")]),
        analysis.ledger(&["attributed_ns", "host_ns"])
    );
}

fn busy_time_counts_an_overlap_once() {
    let mut run = Recorder::new();
    for (agent, start, end) in [
        (77, 10, 50),
        (77, 20, 30),
        (77, 40, 70),
        (77, 90, 100),
        (55, 10, 15),
    ] {
        let kernel = run.kernel("k", 0);
        (kernel["start_timestamp"], kernel["end_timestamp"]) = (json!(start), json!(end));
        kernel["dispatch_info"]["agent_id"]["handle"] = json!(agent);
    }
    assert_eq!(
        Folder::with("in", run.json())
            .analyze("in")
            .ledger(&["kernel_ns", "busy_ns"]),
        json!([95, 75])
    );
}

fn the_trees_fit_two_screens() {
    let folder = Folder::new();
    folder.take("in", &Recording::unpack().file());
    let text = folder.output("analyze in --by source");
    assert!((50..=90).contains(&text.lines().count()), "{text}");
    assert_has(&text, "more lines not shown; --all shows them");
    assert!(
        folder
            .output("analyze in --by source --all")
            .lines()
            .count()
            > 2000
    );
}

fn filters_narrow_the_views() {
    let folder = trained();
    for (filters, selected, roots) in [
        ("--operator '*/aten::mm'", 12_000, &["train.py:7"][..]),
        (
            "--operator nn.Module.Linear.forward",
            12_000,
            &["train.py:7"],
        ),
        (
            "--operator 'MmBack*,triton.*'",
            13_000,
            &["train.py:8", "train.py:9"],
        ),
        (
            "--operator all",
            28_000,
            &["train.py:8", "train.py:7", "train.py:9", "unknown:0"],
        ),
        ("--kernel gemm", 24_000, &["train.py:7", "train.py:8"]),
        ("--kernel 'stray' --kernel 'fu*'", 1900, &["train.py:9"]),
        (
            "--kernel '*(float*, int)' --operator torch.Tensor.backward",
            12_000,
            &["train.py:8"],
        ),
        ("--backend triton", 1000, &["train.py:9"]),
        ("--backend user", 100, &["unknown:0"]),
    ] {
        let analysis = folder.analyze(&format!("in {filters}"));
        assert_eq!(
            analysis.ledger(&["kernel_ns", "selected_ns", "warnings"]),
            json!([28_000, selected, []]),
            "{filters}"
        );
        let shown: Vec<_> = analysis.0["sources"]
            .as_array()
            .unwrap()
            .iter()
            .map(|source| source["location"].as_str().unwrap())
            .collect();
        assert_eq!(shown, roots, "{filters}");
    }
    assert_eq!(
        folder
            .analyze("in --operator aten::mm")
            .at(&["nn.Module.Net.forward"])["calls"],
        2
    );
    assert_has(
        &folder.output("analyze in --operator mm"),
        "warning       nothing matches the filters",
    );
    assert_has(
        &folder.output("analyze in --rank 0"),
        "no process has a rank",
    );
    for usage in [
        "--backend rocm",
        "--from 5",
        "--operator [z-a]",
        "--min-attributed 101",
    ] {
        assert_eq!(
            folder.run(&format!("analyze in {usage}")).status,
            2,
            "{usage}"
        );
    }
}

fn ranks_and_times_cut_the_trace() {
    let folder = ranks([json!({"rank": 1}), json!({"rank": 0})]);
    assert_eq!(
        pick(
            &folder.analyze("in").0["ranks"],
            &["rank", "ledger/kernel_ns"]
        ),
        json!([[0, 38_000], [1, 28_000]])
    );
    assert_has(&folder.output("analyze in"), "\nRanks\n");
    for (filters, kernels, calls) in [
        ("--rank 1", [13, 28_000], 2),
        ("--rank 1 --to 500us", [5, 13_500], 1),
        ("--from 0.5ms --to 1.5ms", [10, 32_000], 2),
    ] {
        let analysis = folder.analyze(&format!("in {filters}"));
        assert_eq!(
            analysis.ledger(&["kernels", "kernel_ns"]),
            json!(kernels),
            "{filters}"
        );
        assert_eq!(
            analysis.at(&["nn.Module.Net.forward"])["calls"],
            calls,
            "{filters}"
        );
    }
}

fn losses_and_mixed_runs_are_told() {
    let analysis = ranks([json!({"run": "a"}), json!({"run": "b", "dropped": 3})]).analyze("in");
    assert_eq!(
        analysis.ledger(&["dropped", "partial", "kernels"]),
        json!([3, true, 26])
    );
    assert_has(&analysis.0["ledger"]["warnings"].to_string(), "2 runs");
}

fn min_attributed_fails_a_job() {
    let (whole, partial) = (
        trained(),
        ranks([json!({}), json!({"problems": ["killed"]})]),
    );
    let mut on_cpu = Recorder::new();
    on_cpu.range("op", |_| {});
    let on_cpu = Folder::with("in", on_cpu.json());
    for (folder, flags, status, why) in [
        (&whole, "96.7", 0, ""),
        (
            &whole,
            "96.8",
            3,
            "96.78% of the kernels' time is attributed",
        ),
        (&whole, "96.8 --operator aten::mm", 3, "96.78%"),
        (&whole, "100 --to 1.5ms", 0, ""),
        (&partial, "50", 3, "the trace is partial"),
        (&on_cpu, "0", 3, "no kernel time"),
    ] {
        let ran = folder.run(&format!("analyze in --min-attributed {flags}"));
        assert_eq!(ran.status, status, "{flags}");
        assert_has(&ran.stderr, why);
        assert_has(&ran.stdout, "Ledger");
    }
}
