//! rocprof-compute's analysis database, written and read.

use rusqlite::Connection;
use serde_json::{Value, json};

use super::fixtures::{GEMM, training};
use super::roofline::{ROOFS, job};
use super::support::{Folder, assert_same, essence};
use crate::coverage::recording::gunzip;
use crate::support::{assert_has, rows, shared_data};
use crate::tests;

pub fn all() -> Vec<libtest_mimic::Trial> {
    let mut all = tests![Nothing:
        kernels_have_their_operators_and_layers,
        counters_become_metrics,
        kernels_get_their_points_on_the_roofline,
        beside_its_trace_it_counts_once,
        damage_is_named,
    ];
    all.extend(tests![SharedData:
        amds_own_file_gives_its_kernels_and_says_what_it_lacks,
        our_tables_and_views_are_amds,
    ]);
    all
}

fn export(folder: &Folder, input: &str) -> Connection {
    folder.output(&format!("export {input} --format analysis-db -o ours.db"));
    Connection::open(folder.path("ours.db")).unwrap()
}

fn amds() -> Folder {
    let file = shared_data().join("not_rocpd/rocprof_compute_analysis.db.gz");
    Folder::with("amd.db", gunzip(&file))
}

fn kernels_have_their_operators_and_layers() {
    let database = &export(&Folder::with("in", training(4000).json()), "in");
    let sql = "SELECT dispatch_count, duration_ns_sum, duration_ns_median FROM compute_kernel_view";
    let gemm = rows(database, &format!("{sql} WHERE kernel_name = '{GEMM}'"));
    assert_eq!(gemm, ["6|24000|4000.000000"]);
    let sql = "SELECT layer, dispatch_count, duration_ns_sum, backward_ns FROM optrace_layer_view WHERE layer LIKE 'b%'";
    assert_eq!(
        rows(database, sql),
        ["blocks.0|6|22000|14000", "blocks.1|2|4000|0"]
    );
    let sql = "SELECT path, shapes, line, calls, duration_ns_sum FROM optrace_operator_view WHERE name = 'aten::mm' ORDER BY layer";
    let path = "nn.Module.Net.forward/nn.Module.Linear.forward/aten::mm";
    assert_eq!(
        rows(database, sql),
        [
            format!("{path}|[[8,4]]|net.py:3|2|8000"),
            format!("{path}|[[8,2]]|net.py:4|2|4000")
        ]
    );
    let sql = "SELECT count(*), sum(duration_ns) FROM optrace_dispatch_view WHERE operator IS NULL";
    assert_eq!(rows(database, sql), ["2|900"]);
    assert_eq!(rows(database, "PRAGMA foreign_key_check"), [""; 0]);
}

fn counters_become_metrics() {
    let header = "Correlation_Id,Dispatch_Id,Kernel_Name,Counter_Name,Counter_Value,Start_Timestamp,End_Timestamp";
    let counters = "1,1,a,HIT[0],1,10,20 1,1,a,HIT[1],2,10,20 1,1,a,VALUBusy,50,10,20 \
        2,2,a,HIT[0],7,30,40 2,2,a,VALUBusy,70,30,40 3,3,b,VALUBusy,30,50,60";
    let folder = Folder::with("in", format!("{header} {counters}").replace(' ', "\n"));
    let database = &export(&folder, "in");
    let figures = |view, which| {
        let sql = format!(
            "SELECT metric_name, group_concat(value_name || ' ' || value) FROM {view} WHERE {which} GROUP BY 1"
        );
        rows(database, &sql)
    };
    assert_eq!(
        figures("compute_kernel_metric_view", "kernel_name = 'a'"),
        [
            "HIT|Avg 5.0,Min 3.0,Max 7.0,Count 2.0,Sum 10.0",
            "VALUBusy|Avg 60.0,Min 50.0,Max 70.0,Count 2.0"
        ]
    );
    // One kernel did not measure HIT, so there is no sum over all.
    assert_eq!(
        figures("compute_workload_metric_view", "true"),
        [
            "HIT|Avg 5.0,Min 3.0,Max 7.0,Count 2.0",
            "VALUBusy|Avg 50.0,Min 30.0,Max 70.0,Count 3.0"
        ]
    );
    assert_same(
        &essence(folder.analyze("ours.db")),
        &essence(folder.analyze("in")),
        "counters",
    );
}

fn kernels_get_their_points_on_the_roofline() {
    let folder = job();
    folder.write("Card.roofs.json", ROOFS);
    let sql = "SELECT kernel_name, total_flops, hbm_cache_data, l2_cache_data FROM compute_kernel_roofline_data JOIN compute_kernel USING (kernel_uuid)";
    let (product, sum) = (
        "gemm_tf32|5000.000000|166.666667|NULL",
        "add|8.333333|0.083333|NULL",
    );
    let database = &export(&folder, "job.json");
    assert_eq!(rows(database, sql), [product, sum]);
    let roofs = rows(
        database,
        "SELECT roofline_bench_extdata FROM compute_workload",
    );
    let roofs: Value = serde_json::from_str(&roofs[0]).unwrap();
    assert_eq!(roofs, json!({"HBMBw": 1000.0, "MFMAF32Flops": 1000.0}));
    let sums = "SELECT name, flops, modelled_ns FROM optrace_operator WHERE name IN ('aten::mm', 'aten::sort') ORDER BY 1";
    assert_eq!(
        rows(database, sums),
        [
            "aten::mm|12000000000.000000|2400000",
            "aten::sort|NULL|NULL"
        ]
    );

    // The sum's launch now lies in the product, whose two kernels then have no point.
    let mut trace: Value = serde_json::from_str(&folder.read("job.json")).unwrap();
    let events = trace["traceEvents"].as_array_mut().unwrap();
    for product in events.iter_mut().filter(|it| it["name"] == "aten::mm") {
        product["dur"] = json!(19);
    }
    folder.write("job.json", trace.to_string());
    assert_eq!(rows(&export(&folder, "job.json"), sql), [""; 0]);
}

fn beside_its_trace_it_counts_once() {
    let folder = Folder::with("out/run_results.json", training(4000).json());
    let expected = essence(folder.analyze("out"));
    folder.output("export out --format analysis-db -o out");
    assert_eq!(folder.list("out")[1], "trace_analysis.db");
    assert_same(
        &essence(folder.analyze("out")),
        &expected,
        "with the export",
    );
}

fn damage_is_named() {
    let folder = Folder::with("in", training(4000).json());
    for (damage, cause) in [
        (
            "DELETE FROM compute_dispatch WHERE dispatch_uuid = 3",
            "row 3 of compute_dispatch, which is missing",
        ),
        (
            "DELETE FROM compute_kernel WHERE kernel_uuid = 1",
            "row 1 of compute_kernel, which is missing",
        ),
        (
            "UPDATE compute_dispatch SET end_timestamp = 'late'",
            "`end_timestamp` is not a whole number",
        ),
        (
            "UPDATE compute_metadata SET schema_version = '4.0.0'",
            "reads versions 1 to 3",
        ),
        ("UPDATE optrace_process SET format = 2", "upgrade optrace"),
        (
            "UPDATE optrace_range SET counts = '2 0'",
            "`counts` is no list of counts",
        ),
        (
            "UPDATE optrace_range SET parent_stack_id = stack_id",
            "its own ancestor",
        ),
        (
            "DROP TABLE optrace_marker",
            "its table optrace_marker cannot be read",
        ),
    ] {
        let sql = format!("PRAGMA foreign_keys = OFF; {damage}");
        export(&folder, "in").execute_batch(&sql).unwrap();
        folder.assert_refused("ours.db", &[cause]);
    }
    // A dispatch that our tables do not know is still counted.
    let sql = "DELETE FROM optrace_work WHERE dispatch_uuid = 1";
    export(&folder, "in").execute_batch(sql).unwrap();
    let sums = |name| folder.analyze(name).ledger(&["kernels", "kernel_ns"]);
    assert_eq!(sums("ours.db"), sums("in"));
}

fn amds_own_file_gives_its_kernels_and_says_what_it_lacks() {
    let folder = amds();
    let sums = ["kernels", "kernel_ns", "attributed", "partial"];
    assert_eq!(
        folder.analyze(".").ledger(&sums),
        json!([10, 1_284_933, 0, false])
    );
    let screen = folder
        .output("analyze amd.db")
        .split_whitespace()
        .collect::<Vec<_>>()
        .join(" ");
    assert_has(&screen, "no operators, layers");
    assert_has(&screen, "55328 rows of metrics");
    assert_has(&folder.output("summary amd.db"), "__amd_rocclr_initHeap");
    folder.write("other.json", training(4000).json());
    let ledger = folder.analyze(".").ledger(&["kernels", "skipped"]);
    assert_eq!(
        ledger[0],
        folder.analyze("other.json").0["ledger"]["kernels"]
    );
    assert_has(&ledger[1].to_string(), "amd.db: an analysis database");
}

fn our_tables_and_views_are_amds() {
    let folder = amds();
    let both = [
        export(&folder, "amd.db"),
        Connection::open(folder.path("amd.db")).unwrap(),
    ];
    let same = |sql: &str| {
        let [ours, theirs] = both.each_ref().map(|it| rows(it, sql));
        assert!(!ours.is_empty() && ours == theirs, "{ours:#?}\n{theirs:#?}");
    };
    same(
        "SELECT m.type, m.name, c.name, iif(m.type = 'table', c.type || c.`notnull` || c.pk, '') \
        FROM sqlite_master m, pragma_table_info(m.name) c WHERE m.name LIKE 'compute%' ORDER BY m.name, c.cid",
    );
    same("SELECT schema_version FROM compute_metadata");
    same("SELECT * FROM compute_dispatch");
    let kernels = "SELECT kernel_name, dispatch_count, duration_ns_sum, duration_ns_min, duration_ns_max, \
        duration_ns_median, duration_ns_mean FROM compute_kernel_view ORDER BY 1";
    same(kernels);
}
