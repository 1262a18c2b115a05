//! Counters that did not fit the hardware together: collected in turn, or by replaying each kernel.

use serde_json::json;

use super::fixtures::{Recorder, document};
use super::support::{Folder, pick};
use crate::coverage::recording::Recording;
use crate::support::{Analysis, assert_has};
use crate::tests;

pub fn all() -> Vec<libtest_mimic::Trial> {
    tests![Nothing:
        counters_in_turn_are_estimated_and_marked,
        an_estimate_comes_from_the_most_alike_launches,
        a_replayed_kernel_counts_once_in_csv,
        launches_that_only_share_their_ids_stay_apart,
        a_replayed_kernel_counts_once_in_json,
        a_replayed_kernel_counts_once_in_rocpd,
    ]
}

/// A row is a dispatch id, a kernel, its grid, a counter and its value. Each takes as long as its grid.
fn counted(rows: &[(u64, &str, u64, &str, u64)]) -> Folder {
    let mut table = "Correlation_Id,Dispatch_Id,Kernel_Name,Grid_Size,Counter_Name,Counter_Value,Start_Timestamp,End_Timestamp\n".to_owned();
    for (&(id, kernel, grid, counter, value), start) in rows.iter().zip((1000..).step_by(1000)) {
        table += &format!(
            "{id},{id},{kernel},{grid},{counter},{value},{start},{}\n",
            start + grid
        );
    }
    Folder::with("in/1_counter_collection.csv", table)
}

fn counters_in_turn_are_estimated_and_marked() {
    let turns = [("WAVES", 10), ("HITS", 7), ("VALUBusy", 50)]
        .into_iter()
        .cycle();
    let rows = (1..=7)
        .zip(turns)
        .map(|(id, (counter, value))| (id, "k", 64, counter, value));
    let folder = counted(&rows.collect::<Vec<_>>());
    // An export holds only what was measured, and gives the same estimate.
    folder.output("export in --format csv -o out");
    assert_eq!(folder.rows("out/1_counter_collection.csv").len(), 7);
    for input in ["in", "out"] {
        let report = folder.analyze(input).0;
        assert_eq!(
            report["counters"],
            json!({"WAVES": 70.0, "HITS": 49.0, "VALUBusy": 50.0})
        );
        assert_eq!(
            pick(&report["counter_details"], &["estimated"]),
            json!([[true], [true], [true]])
        );
        assert_eq!(report["ledger"]["warnings"], json!([]));
    }
    let line = "WAVES: ≈70 (sum, estimated from 42.85% of the launches)";
    for (words, cell) in [("--by kernel", "≈70  k"), ("--format html", r#""≈70"]"#)] {
        let text = folder.output(&format!("analyze in {words}"));
        assert_has(&text, line);
        assert_has(&text, cell);
    }
}

fn an_estimate_comes_from_the_most_alike_launches() {
    let folder = counted(&[
        (1, "k", 10, "A", 1),
        (2, "k", 10, "B", 2),
        (3, "k", 100, "A", 500),
        (4, "once", 10, "A", 9),
    ]);
    assert_has(&folder.output("analyze in"), "B: ≥24");
    let analysis = folder.analyze("in");
    assert_eq!(
        pick(&analysis.0["kernel_details"], &["name", "counters"]),
        json!([["k", {"A": 502.0, "B": 24.0}], ["once", {"A": 9.0, "B": null}]])
    );
    assert_has(
        &analysis.ledger(&["warnings"]).to_string(),
        "lack some for 1 kernel",
    );
}

fn assert_replayed_once(analysis: &Analysis) {
    assert_eq!(
        analysis.0["counters"],
        json!({"WAVES": 64.0, "A": 1.0, "B": 2.0})
    );
    assert_eq!(analysis.0["counter_details"][0]["estimated"], json!(null));
}

fn a_replayed_kernel_counts_once_in_csv() {
    let head = "Correlation_Id,Dispatch_Id,Kernel_Name,Start_Timestamp,End_Timestamp";
    let rows = "1,1,k,10,20,WAVES,64\n1,1,k,10,20,A,1\n1,1,k,30,41,WAVES,64\n1,1,k,30,41,B,2\n";
    let folder = Folder::with(
        "1_counter_collection.csv",
        format!("{head},Counter_Name,Counter_Value\n{rows}"),
    );
    // The kernel trace may list the first pass, or all.
    for traced in ["", "1,1,k,10,20\n", "1,1,k,10,20\n1,1,k,30,41\n"] {
        if !traced.is_empty() {
            folder.write("1_kernel_trace.csv", format!("{head}\n{traced}"));
        }
        let analysis = folder.analyze(".");
        assert_replayed_once(&analysis);
        assert_eq!(
            analysis.ledger(&["kernels", "kernel_ns", "warnings"]),
            json!([1, 10, []])
        );
    }
}

fn launches_that_only_share_their_ids_stay_apart() {
    let rows = ["A", "B", "A", "B"].map(|counter| (1, "k", 10, counter, 5));
    assert_eq!(
        counted(&rows).analyze("in").ledger(&["kernels"]),
        json!([4])
    );
}

fn a_replayed_kernel_counts_once_in_json() {
    let mut run = Recorder::new();
    run.range("op", |run| {
        run.kernel("k", 10);
        run.kernel("k", 11)["dispatch_info"]["dispatch_id"] = json!(1);
    });
    let mut process = run.process(100);
    let names = ["WAVES", "A", "B"].iter().enumerate();
    process["counters"] = names
        .map(|(id, name)| json!({"id": {"handle": id}, "name": name}))
        .collect();
    let passes = [1, 2].map(|pass| {
        let values = [(0, 32), (0, 32), (pass, pass)].map(|(id, value)| json!({"counter_id": {"handle": id}, "value": value}));
        json!({"dispatch_data": process["buffer_records"]["kernel_dispatch"][pass - 1], "records": values})
    });
    process["callback_records"] = json!({"counter_collection": passes});
    // With kernel tracing, and without.
    for _ in 0..2 {
        let analysis = Folder::with("in", document(&[process.clone()])).analyze("in");
        assert_replayed_once(&analysis);
        assert_eq!(analysis.ledger(&["kernels", "kernel_ns"]), json!([1, 10]));
        process["buffer_records"]["kernel_dispatch"] = json!([]);
    }
}

fn a_replayed_kernel_counts_once_in_rocpd() {
    let recording = Recording::unpack();
    recording.execute(
        "INSERT INTO rocpd_info_pmc$ (id, nid, pid, name, symbol) \
         SELECT key, nid, pid, value, value FROM rocpd_info_process$, json_each('[\"WAVES\", \"A\", \"B\"]')",
    );
    recording.execute(
        "INSERT INTO rocpd_pmc_event$ (event_id, pmc_id, value) \
         SELECT (SELECT min(event_id) FROM rocpd_kernel_dispatch$), value ->> 0, value ->> 1 \
         FROM json_each('[[0, 32], [0, 32], [1, 1], [0, 32], [0, 32], [2, 2]]')",
    );
    assert_replayed_once(&Analysis::of(&recording.file()));
}
