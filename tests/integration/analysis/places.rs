//! Where the views put a range or a kernel: its path, its line and its GPU.

use serde_json::{Value, json};

use super::fixtures::{Recorder, document};
use super::support::{Folder, pick, table_suffix};
use crate::support::assert_has;
use crate::tests;

pub fn all() -> Vec<libtest_mimic::Trial> {
    tests![Nothing:
        numbered_ranges_fold_unless_they_recur,
        replayed_kernels_stand_below_their_replay,
        lines_keep_their_folders_on_every_thread,
        a_narrowed_tree_has_no_child_above_its_parent,
        a_shared_gpu_is_busy_once,
    ]
}

fn numbered_ranges_fold_unless_they_recur() {
    let mut run = Recorder::new();
    for turn in 0..5 {
        run.range(&format!("step {turn}"), |run| {
            run.range(&format!("decode #{turn}"), |run| {
                _ = run.kernel("k", 100 + turn)
            });
            for head in 0..5 {
                run.range(&format!("head {head}"), |_| {});
            }
        });
    }
    let folder = Folder::with("in", run.json());
    let analysis = folder.analyze("in");
    assert_eq!(analysis.operators().len(), 7);
    assert_eq!(analysis.at(&["step N", "decode #N"])["gpu_ns"], 510);
    assert_eq!(analysis.at(&["step N", "head 3"])["calls"], 5);
    for (pattern, ns) in [("step 3", 103), ("step N", 510), ("step 1,step 2", 203)] {
        let analysis = folder.analyze(&format!("in --operator '{pattern}'"));
        assert_eq!(analysis.0["ledger"]["selected_ns"], ns, "{pattern}");
    }
}

fn replayed_kernels_stand_below_their_replay() {
    let (mut run, mut captured, mut replay) = (Recorder::new(), Value::Null, Value::Null);
    run.range("warm", |run| {
        run.range("torch.cuda.CUDAGraph.capture_begin:#1@a.py:2|torch", |_| {});
        run.range("nn.Module.Linear.forward:#1@a.py:3|torch", |run| {
            let marker = "nn.Module.Linear.forward/aten::mm:#1@a.py:3/#1@aten.nested:0|torch";
            captured = run.range(marker, |_| {})["correlation_id"].clone();
        })["optrace"] = json!({"layer": "head"});
    });
    run.range("steady", |run| {
        let range = run.range("torch.cuda.CUDAGraph.replay:#1@a.py:5|torch", |run| {
            (0..3).for_each(|_| run.kernel("gemm", 100)["correlation_id"] = captured.clone());
        });
        replay = range["correlation_id"]["internal"].clone();
    });
    let folder = Folder::with("in", run.json());
    folder.output("export in --format rocpd -o a.db");
    let database = rusqlite::Connection::open(folder.path("a.db")).unwrap();
    let suffix = table_suffix(&database);
    let sql = format!(
        "UPDATE rocpd_event{suffix} SET extdata = json_object('replayed_in', {replay}) \
         WHERE id IN (SELECT event_id FROM rocpd_kernel_dispatch{suffix})"
    );
    database.execute_batch(&sql).unwrap();

    let analysis = folder.analyze("a.db");
    let path = [
        "steady",
        "torch.cuda.CUDAGraph.replay",
        "nn.Module.Linear.forward",
        "aten::mm",
    ];
    assert_eq!(analysis.at(&path)["kernels"], 3);
    assert_eq!(analysis.at(&["warm"])["kernels"], 0);
    assert_eq!(
        pick(&analysis.0["layers"], &["layer", "forward/gpu_ns"])[0],
        json!(["head", 300])
    );
    for (filter, kernels) in [
        ("--operator steady", 3),
        ("--operator warm", 0),
        ("--layer head", 3),
    ] {
        let analysis = folder.analyze(&format!("a.db {filter}"));
        assert_eq!(analysis.0["ledger"]["selected"], kernels, "{filter}");
    }
    assert_has(
        &folder.output("analyze a.db --by source"),
        "nn.Module.Linear.forward  (a.py:3, as captured)",
    );
}

fn lines_keep_their_folders_on_every_thread() {
    let mut run = Recorder::new();
    for (file, ns) in [("a/utils.py:9", 300), ("b/utils.py:9", 200)] {
        run.range("torch.Tensor.backward:#1@utils.py:9|torch", |run| {
            let marker = "torch.Tensor.backward/Node:#1@utils.py:9/#1@aten.nested:0|torch";
            run.thread = 101;
            run.range(marker, |run| _ = run.kernel("k", ns))["correlation_id"]["ancestor"] =
                json!(0);
            run.thread = 100;
        })["optrace"] = json!({"source": file, "user_source": "train.py:30"});
    }
    run.range("aten::sin:#1@aten:0|torch", |run| _ = run.kernel("k", 100));
    let folder = Folder::with("in", run.json());
    let analysis = folder.analyze("in");
    assert_eq!(
        pick(&analysis.0["sources"], &["location", "gpu_ns"]),
        json!([
            ["a/utils.py:9", 300],
            ["b/utils.py:9", 200],
            ["aten:0", 100]
        ])
    );
    assert_eq!(
        analysis.at(&["torch.Tensor.backward"])["user_locations"],
        json!(["train.py:30"])
    );
    let text = folder.output("analyze in --by source,operator");
    assert_has(
        &text,
        "torch.Tensor.backward  (b/utils.py:9, from train.py:30)",
    );
    assert_has(&text, "a/utils.py:9 (from train.py:30)");
    assert!(!text.contains("aten:0"), "{text}");
}

fn a_narrowed_tree_has_no_child_above_its_parent() {
    let mut run = Recorder::new();
    run.range("outer", |run| {
        run.wait(5000);
        run.range("inner", |run| run.wait(90));
    });
    let folder = Folder::with("in", run.json());
    for (flags, times) in [
        ("", &["5120", "5120", "100"]),
        ("--operator inner", &["100"; 3]),
    ] {
        folder.output(&format!("analyze in --by source -o out.csv {flags}"));
        assert_eq!(folder.column("out.csv", "host_ns"), times);
    }
}

fn a_shared_gpu_is_busy_once() {
    for (uuids, busy) in [(["A", "A"], 1500), (["A", "B"], 2000)] {
        let processes = [0, 1].map(|rank| {
            let mut run = Recorder::new();
            run.wait(500 * rank as u64);
            run.kernel("k", 1000);
            let mut process = run.process(100);
            let facts = json!({"rank": rank, "notes": [["gpu", format!("2 {}", uuids[rank])]]});
            process["metadata"]["optrace"] = json!({"format": 1, "process": facts});
            process
        });
        let analysis = Folder::with("in", document(&processes)).analyze("in");
        assert_eq!(
            analysis.ledger(&["kernel_ns", "busy_ns"]),
            json!([2000, busy])
        );
        assert_eq!(
            pick(&analysis.0["ranks"], &["ledger/busy_ns"]),
            json!([[1000], [1000]])
        );
    }
}
