//! The files of `rocpd convert`, and the other tables in rocprof-compute's folders.

use serde_json::json;

use super::{Folder, gpu_paths, kernels, markers, run_of};
use crate::support::assert_has;
use crate::tests;

pub fn all() -> Vec<libtest_mimic::Trial> {
    tests![Nothing:
        converted_regions_join_their_kernels,
        a_free_has_no_agent,
        agents_that_count_by_type_stay_apart,
        the_native_tools_tables_are_passed_over_by_name,
        records_of_other_kinds_are_named,
        a_flat_markers_name_is_decoded,
    ]
}

fn with_guid(table: &str) -> String {
    let guids = std::iter::once("Guid").chain(std::iter::repeat("a-1"));
    guids
        .zip(table.lines())
        .map(|(guid, line)| format!("{guid},{line}\n"))
        .collect()
}

fn converted_regions_join_their_kernels() {
    let converted = |name| {
        let folder = Folder::with(name, with_guid(&markers(&["op,7,7,1,1,9"])));
        folder.write(
            "out_kernel_trace.csv",
            with_guid(&kernels(&["7,1,k,1,10,20"])),
        );
        folder
    };
    for name in ["out_regions_trace.csv", "out_region_trace.csv"] {
        assert_eq!(gpu_paths(&converted(name)), json!([[["op"], 10]]));
    }
    let problems = converted("mine.csv").analyze(".").ledger(&["problems"]);
    assert_has(&problems.to_string(), "its ranges are in ./mine.csv");
}

const ALLOCATIONS: &str =
    "Kind,Operation,Agent_Id,Allocation_Size,Address,Correlation_Id,Start_Timestamp,End_Timestamp";

fn a_free_has_no_agent() {
    let rows = r#""MEMORY_ALLOCATION","MEMORY_ALLOCATION_ALLOCATE","Agent 1",64,"0x10",1,10,20
"MEMORY_ALLOCATION","MEMORY_ALLOCATION_FREE","""",0,"0x10",2,30,40"#;
    let folder = Folder::with("in", format!("{ALLOCATIONS}\n{rows}\n"));
    assert_eq!(folder.analyze("in").ledger(&["allocations"]), json!([2]));
}

fn agents_that_count_by_type_stay_apart() {
    let head = "Direction,Source_Agent_Id,Destination_Agent_Id,Correlation_Id,Start_Timestamp,End_Timestamp";
    let folder = Folder::with(
        "in",
        format!("{head}\nHOST_TO_DEVICE,CPU 0,GPU 0,1,10,20\n"),
    );
    folder.output("export in --format csv -o out");
    let agent = |column| folder.column("out/1_memory_copy_trace.csv", column);
    assert_eq!(
        ["Source_Agent_Id", "Destination_Agent_Id"].map(agent),
        [["Agent 0"], ["Agent 1"]]
    );
}

fn the_native_tools_tables_are_passed_over_by_name() {
    let folder = run_of(markers(&["op,7,7,1,1,9"]), kernels(&["7,1,k,1,10,20"]));
    let tables = [
        (
            "counters_0_7.csv",
            "dispatch_id,counter_id,counter_name,counter_value\n1,0,A,5\n",
        ),
        (
            "dispatch_0_7.csv",
            "dispatch_id,gpu_id,start_timestamp,end_timestamp,correlation_id\n1,0,10,20,1\n",
        ),
        (
            "kernel_symbols_0_7.csv",
            "kernel_id,kernel_name,kernel_short_name,sgpr\n1,k,k,8\n",
        ),
        (
            "out/7_native_counter_collection.csv",
            "dispatch_id,gpu_id,counter_id,counter_name,counter_value\n1,0,0,A,5\n",
        ),
        (
            "pmc_perf.csv",
            "GPU_ID,Dispatch_ID,Kernel_Name,Counter_Name,Counter_Value\n0,1,k,A,5\n",
        ),
    ];
    tables
        .iter()
        .for_each(|(name, table)| folder.write(name, table));
    assert_eq!(gpu_paths(&folder), json!([[["op"], 10]]));
    let skipped = folder.analyze(".").ledger(&["skipped"]).to_string();
    for (name, _) in tables {
        assert_has(&skipped, name);
        folder.assert_refused(name, &["rocprof-compute"]);
    }
}

fn records_of_other_kinds_are_named() {
    let folder = run_of(markers(&["op,7,7,1,1,9"]), kernels(&["7,1,k,1,10,20"]));
    folder.write(
        "1_kfd_trace.csv",
        format!("{ALLOCATIONS}\nKFD_PAGE_FAULT,READ,Agent 1,0,0,1,30,40\n"),
    );
    folder.write(
        "1_graph_trace.csv",
        "Graph,Correlation_Id,Start_Timestamp,End_Timestamp\n1,1,10,20\n",
    );
    let analysis = folder.analyze(".");
    assert_eq!(
        analysis.ledger(&["allocations", "unread"]),
        json!([0, {"KFD_PAGE_FAULT": 1}])
    );
    assert_has(
        &analysis.ledger(&["skipped"]).to_string(),
        "1_graph_trace.csv: its records are of an unknown kind",
    );
}

fn a_flat_markers_name_is_decoded() {
    let ranges = [
        "x%2Fy%252F:n/a|seqNr=n/a|args=()|torch,7,7,1,1,9",
        "plain%2F,7,7,2,2,8",
    ];
    let folder = run_of(markers(&ranges), kernels(&["7,1,k,2,10,20"]));
    assert_eq!(
        gpu_paths(&folder),
        json!([[["x/y%2F"], 10], [["x/y%2F", "plain%2F"], 10]])
    );
}
