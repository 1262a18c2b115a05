//! Damaged files, impossible records, and limits.

use serde_json::json;

use super::{kernels, markers, run_of};
use crate::analysis::support::{Folder, gzip, pick, tables};
use crate::support::assert_has;
use crate::tests;

pub fn all() -> Vec<libtest_mimic::Trial> {
    tests![Nothing:
        damage_is_named_with_its_line,
        limits_are_kept,
        repeated_rows_count_once,
        a_file_that_cannot_hold_its_kernels_is_not_passed_over,
        a_reversed_record_is_flagged_and_not_summed,
    ]
}

fn damage_is_named_with_its_line() {
    let whole = kernels(&[
        "7,1,\"f(int, int)\",1,1000,2000",
        "7,2,\"g(int, int)\",2,3000,4000",
    ]);
    let cut_at = |end: &str| whole[..whole.rfind(end).unwrap()].to_owned();
    for (content, parts) in [
        (cut_at("int)"), ["line 3", "ends inside a quoted cell"]),
        (
            cut_at(",3000"),
            [
                "line 3",
                "has 6 cells, and the header has 8; the file may be cut short",
            ],
        ),
        (cut_at("00\n"), ["line 3", "ends inside a timestamp"]),
        (cut_at("4000"), ["line 3", "End_Timestamp is empty"]),
        (
            whole.replace("1000", "10x0"),
            ["line 2", "Start_Timestamp is `10x0`: not a whole number"],
        ),
        (whole.replace("2000", "2000,5"), ["line 2", "has 9 cells"]),
        (
            whole.replacen("int)\",1,1000,2000", "", 1),
            ["line 2", "never closed"],
        ),
        (
            whole.replace("End_Timestamp", "Finish"),
            ["line 1", "no column End_Timestamp"],
        ),
        (
            whole.replace("Dispatch_Id", "Kernel_Name"),
            ["line 1", "two columns named Kernel_Name"],
        ),
        (String::new(), ["cannot read", "it is empty"]),
    ] {
        let folder = Folder::with("in/1_kernel_trace.csv", content);
        folder.write("in/1_marker_api_trace.csv", markers(&["a,7,7,1,1,2"]));
        folder.assert_refused("in", &[&parts[..], &["1_kernel_trace.csv"]].concat());
    }
    let packed = gzip(&whole);
    Folder::with("in", &packed[..packed.len() - 20])
        .assert_refused("in", &["gzip stream is cut short"]);
    Folder::with("in", "PK\x03\x04...").assert_refused("in", &["workbook"]);
}

fn limits_are_kept() {
    let named = |length| {
        Folder::with(
            "in",
            kernels(&[&format!("7,1,{},1,1,2", "k".repeat(length))]),
        )
    };
    let long = named(200_000);
    assert_eq!(
        long.analyze("in").0["kernels"][0]["name"]
            .as_str()
            .unwrap()
            .len(),
        200_000
    );
    for words in [
        "analyze in --all --by kernel,source",
        "summary in --full-names",
    ] {
        assert!(long.output(words).len() > 200_000);
    }
    named(5 << 20).assert_refused("in", &["line 2", "longer than 4 MiB"]);

    let blank = gzip(" ".repeat(1 << 20) + "\n");
    Folder::with("in", [gzip(kernels(&[])), blank.repeat(1000)].concat())
        .assert_refused("in", &["unpacks to more than 500 times"]);

    let deep = format!(
        "{}a:#1@x:1{},7,7,1,1,2",
        "a/".repeat(2000),
        "/#1@x:1".repeat(2000)
    );
    Folder::with("in", markers(&[&deep])).assert_refused("in", &["nested more than 1024 deep"]);
    let rows: Vec<_> = (1..=5000)
        .map(|n| format!("r,7,7,{n},{n},{}", 20_000 - n))
        .collect();
    Folder::with(
        "in",
        markers(&rows.iter().map(|row| &**row).collect::<Vec<_>>()),
    )
    .assert_refused("in", &["nested more than 1024 deep"]);
}

fn repeated_rows_count_once() {
    let folder = run_of(
        markers(&["op,7,7,1,1,9", "same id,7,7,1,2,8", "op,7,7,1,1,9"]),
        kernels(&["7,1,k,1,10,20"]),
    );
    let copies = "Direction,Correlation_Id,Start_Timestamp,End_Timestamp\nHOST_TO_DEVICE,1,30,40\nHOST_TO_DEVICE,1,30,40\n";
    folder.write("1_memory_copy_trace.csv", copies);
    // The launch of a graph in ROCm 6.2, whose kernels share an id.
    let old = Folder::with(
        "kernel_trace.csv",
        "Kernel_Name,Correlation_Id,Start_Timestamp,End_Timestamp\na,1,10,20\nb,1,30,45\n",
    );
    old.write("counter_collection.csv", "Correlation_Id,Dispatch_Id,Kernel_Name,Counter_Name,Counter_Value\n1,2,b,C,2\n1,1,a,C,1\n1,1,a,C,4\n");
    let analysis = old.analyze(".");
    assert_eq!(
        pick(
            &analysis.0["kernel_details"],
            &["name", "mean_ns", "counters/C"]
        ),
        json!([["b", 15, 2.0], ["a", 10, 5.0]])
    );
    assert_has(
        &analysis.0["ledger"]["warnings"].to_string(),
        "of 1 row come twice",
    );

    let analysis = folder.analyze(".");
    assert_eq!(
        analysis.ledger(&["ranges", "copies", "warnings"]),
        json!([2, 1, ["1_marker_api_trace.csv: 2 repeated rows left out"]])
    );
    folder.output("export . --format json -o .out/a.json");
    assert_eq!(
        folder.analyze(".out/a.json").operators(),
        analysis.operators()
    );
}

fn a_file_that_cannot_hold_its_kernels_is_not_passed_over() {
    let folder = run_of(markers(&["a,7,7,1,1,9"]), kernels(&["7,1,k,1,10,20"]));
    folder.write("traces.zip", "PK\x03\x04");
    assert_has(&folder.run("summary .").stderr, "skipped ./traces.zip");
    assert_eq!(folder.run("analyze . --min-attributed 100").status, 0);
    folder.write("2_kernel_trace.csv", kernels(&[]));
    assert_eq!(folder.run("analyze . --min-attributed 100").status, 3);
    folder.write(
        "3_results.db",
        "version https://git-lfs.github.com/spec/v1\n",
    );
    folder.assert_refused(".", &["3_results.db", "Git LFS pointer"]);
}

fn a_reversed_record_is_flagged_and_not_summed() {
    let folder = run_of(
        markers(&["op,7,7,1,1,9"]),
        kernels(&["7,1,k,1,10,20", "7,2,k,1,50,30"]),
    );
    let analysis = folder.analyze(".");
    assert_eq!(
        analysis.ledger(&["kernels", "kernel_ns", "busy_ns", "reversed"]),
        json!([2, 10, 10, 1])
    );
    assert_eq!(analysis.at(&["op"])["mean_ns"], 10);
    let ran = folder.run("summary .");
    assert_has(
        &ran.stderr,
        "1 record with an end before its start, counted without any time; the first has id 1, start 50 and end 30",
    );
    assert_eq!(tables(&ran.stdout)[0].1[0][2..4], ["1", "10"]);
}
