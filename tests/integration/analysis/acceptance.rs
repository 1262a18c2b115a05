//! What rocprof-compute's own tests assert of its analysis.

use rusqlite::Connection;
use serde_json::json;

use super::support::{Folder, essence, pick};
use crate::support::assert_has;
use crate::tests;

pub fn all() -> Vec<libtest_mimic::Trial> {
    tests![Nothing:
        plain_tables_join_on_the_stack_id,
        both_layouts_consolidate_alike,
        both_layouts_give_the_same_trees,
        only_a_known_suffix_is_split_off,
        an_unknown_backend_is_warned_of,
        other_columns_survive,
        a_file_without_markers_is_copied,
        the_backend_is_consolidated,
    ]
}

/// The id, the marker, the range's start, the kernel and its counter's value.
const F: [(u32, &str, u32, &str, u32); 3] = [
    (
        1000,
        "nn.Module.Linear.forward:#1@test.py:10",
        1000,
        "kernel_gemm",
        42,
    ),
    (
        1001,
        "nn.Module.Linear.forward:#2@test.py:10",
        3000,
        "kernel_gemm",
        50,
    ),
    (1002, "torch.mm:#1@test.py:15", 5000, "kernel_mm", 30),
];
const CONSOLIDATED: &str = "out/ml_api_trace/consolidated.csv";

fn rocpd_layout(backends: Option<[&str; 3]>) -> Folder {
    let mut markers =
        "Domain,Function,Process_Id,Thread_Id,Correlation_Id,GUID,Start_Timestamp,End_Timestamp"
            .to_owned();
    markers += backends.map_or("", |_| ",Backend");
    let mut counters = "GPU_ID,GUID,Correlation_Id,Dispatch_ID,PID,Grid_Size,Workgroup_Size,LDS_Per_Workgroup,Scratch_Per_Workitem,\
        Arch_VGPR,Accum_VGPR,SGPR,Kernel_Name,Start_Timestamp,End_Timestamp,Kernel_ID,Counter_Name,Counter_Value".to_owned();
    for (index, (id, marker, start, kernel, value)) in F.into_iter().enumerate() {
        markers += &format!(
            "\r\nroctx,{marker},100,200,{id},abc-1234-def,{start},{}",
            start + 1000
        );
        markers += &backends.map_or(String::new(), |backends| format!(",{}", backends[index]));
        counters += &format!(
            "\r\n0,abc-1234-def,{id},{index},100,64,256,0,0,32,0,16,{kernel},{},{},0,SQ_WAVES,{value}",
            start + 100,
            start + 900
        );
    }
    let folder = Folder::with("in/ml_api_trace_run0_marker_api_trace.csv", markers);
    folder.write("in/ml_api_trace_run0_counter_collection.csv", counters);
    folder
}

fn csv_layout() -> Folder {
    let mut markers =
        "Domain,Function,Process_Id,Thread_Id,Correlation_Id,Start_Timestamp,End_Timestamp"
            .to_owned();
    let mut counters =
        "Correlation_ID,Kernel_Name,Counter_Name,Counter_Value,Start_Timestamp,End_Timestamp"
            .to_owned();
    for (id, marker, start, kernel, value) in F {
        markers += &format!("\nroctx,{marker},100,200,{id},{start},{}", start + 1000);
        counters += &format!(
            "\n{id},{kernel},SQ_WAVES,{value},{},{}",
            start + 100,
            start + 900
        );
    }
    let folder = Folder::with("in/run0/ml_api_trace_12345_marker_api_trace.csv", markers);
    folder.write(
        "in/run0/ml_api_trace_12345_counter_collection.csv",
        counters,
    );
    folder
}

fn plain_tables_join_on_the_stack_id() {
    let folder = Folder::new();
    let database = Connection::open(folder.path("f.db")).unwrap();
    let mut sql = "CREATE TABLE regions (category, extdata, pid, tid, stack_id, guid, start, end);
        CREATE TABLE counters_collection (agent_id, guid, stack_id, dispatch_id, pid, grid_size, workgroup_size, lds_block_size,
        scratch_size, vgpr_count, accum_vgpr_count, sgpr_count, kernel_name, start, end, kernel_id, counter_name, value);".to_owned();
    for (index, (id, marker, start, kernel, value)) in F.into_iter().enumerate() {
        sql += &format!(
            "INSERT INTO regions VALUES ('roctx', '{}', 100, 200, {id}, 'abc-1234-def', {start}, {start} + 1000);
            INSERT INTO counters_collection VALUES (0, 'abc-1234-def', {id}, {index}, 100, 64, 256, 0, 0, 32, 0, 16, '{kernel}',
            {start} + 100, {start} + 900, 0, 'SQ_WAVES', {value}.0);",
            json!({"message": marker})
        );
    }
    let decoys = "ALTER TABLE regions ADD correlation_id DEFAULT 7; ALTER TABLE counters_collection ADD correlation_id DEFAULT 7";
    for (out, sql) in [("a2", &*sql), ("a1", decoys)] {
        database.execute_batch(sql).unwrap();
        folder.output(&format!("export f.db --format csv -o {out}"));
        for kind in ["counter_collection", "marker_api_trace"] {
            assert_eq!(
                folder.column(
                    &format!("{out}/ml_api_trace_optrace_{kind}.csv"),
                    "Correlation_Id"
                ),
                ["1000", "1001", "1002"]
            );
        }
        assert_eq!(
            essence(folder.analyze("f.db")),
            essence(rocpd_layout(None).analyze("in"))
        );
    }
}

fn both_layouts_consolidate_alike() {
    let [one, other] = [rocpd_layout(None), csv_layout()].map(|folder| {
        folder.output("export in --format csv -o out");
        (folder.list("out/ml_api_trace"), folder.read(CONSOLIDATED))
    });
    assert_eq!(one, other);
    assert_eq!(
        one.1.replace('"', ""),
        "Operator_Name,Context_Id,Kernel_Name,Counter_Name,Counter_Value,Start_Timestamp_function,End_Timestamp_function,\
         Start_Timestamp_kernel,End_Timestamp_kernel,Backend\n\
         nn.Module.Linear.forward,1@test.py:10,kernel_gemm,SQ_WAVES,42,1000,2000,1100,1900,torch\n\
         nn.Module.Linear.forward,2@test.py:10,kernel_gemm,SQ_WAVES,50,3000,4000,3100,3900,torch\n\
         torch.mm,1@test.py:15,kernel_mm,SQ_WAVES,30,5000,6000,5100,5900,torch\n"
    );
}

fn both_layouts_give_the_same_trees() {
    for folder in [rocpd_layout(None), csv_layout()] {
        let fields = [
            "location",
            "kernels",
            "operators/0/path",
            "operators/0/calls",
            "operators/0/own_kernels",
            "operators/0/counters",
            "operators/1",
        ];
        assert_eq!(
            pick(&folder.analyze("in").0["sources"], &fields),
            json!([
                ["test.py:10", 2, ["nn.Module.Linear.forward"], 2, [{"name": "kernel_gemm", "calls": 2, "total_ns": 1600}], {"SQ_WAVES": 92.0}, null],
                ["test.py:15", 1, ["torch.mm"], 1, [{"name": "kernel_mm", "calls": 1, "total_ns": 800}], {"SQ_WAVES": 30.0}, null],
            ])
        );
    }
}

/// Gives the folder with `saved.csv`, and the messages.
fn save(content: &str) -> (Folder, String) {
    let folder = Folder::with("raw.csv", content);
    let ran = folder.run("export raw.csv --format marker-csv -o saved.csv");
    assert_eq!(ran.status, 0, "{ran:#?}");
    (folder, ran.stderr)
}

fn only_a_known_suffix_is_split_off() {
    let cases = [
        ("torch.empty:#1@linear.py:109", "", "unknown"),
        (
            "nn.Module.MyModel.forward:#1@train.py:42",
            "|torch",
            "torch",
        ),
        (
            "torch.compile.fn/triton.CompiledKernel.foo:#1@a.py:1/#1@b.py:2",
            "|triton",
            "triton",
        ),
        (
            "nn.Module.X.forward/aten::add:#1@m.py:9/#1@aten:0",
            "",
            "unknown",
        ),
        ("op|bogus", "", "unknown"),
        ("", "", "unknown"),
    ];
    let rows: String = cases
        .iter()
        .map(|(marker, suffix, _)| format!("1,\"{marker}{suffix}\"\n"))
        .collect();
    // The last row has a null.
    let (folder, _) = save(&format!("Id,Function\n{rows}1,\n"));
    assert_eq!(
        folder.column("saved.csv", "Function"),
        [&cases.map(|case| case.0)[..], &[""]].concat()
    );
    assert_eq!(
        folder.column("saved.csv", "Backend"),
        [&cases.map(|case| case.2)[..], &["unknown"]].concat()
    );
}

fn an_unknown_backend_is_warned_of() {
    let (folder, messages) = save("Function\naten::sum\n");
    assert_eq!(
        folder.read("saved.csv"),
        "Function,Backend\naten::sum,unknown\n"
    );
    assert_has(
        &messages,
        "warning: the backend is unknown in 1 row, such as `aten::sum`",
    );
}

fn other_columns_survive() {
    let (folder, _) = save(
        "Domain,Function,Correlation_Id,Start_Timestamp,End_Timestamp\n\
         d,nn.Module.X.forward:#1@a.py:1|torch,1,10,11\nd,triton.CompiledKernel.k:#1@b.py:2|triton,2,20,21\nd,torch.empty:#1@c.py:3,3,30,31\n",
    );
    assert_eq!(
        folder.read("saved.csv"),
        "Domain,Function,Correlation_Id,Start_Timestamp,End_Timestamp,Backend\n\
         d,nn.Module.X.forward:#1@a.py:1,1,10,11,torch\nd,triton.CompiledKernel.k:#1@b.py:2,2,20,21,triton\nd,torch.empty:#1@c.py:3,3,30,31,unknown\n"
    );
    // An unknown row appears under neither backend.
    assert_eq!(
        pick(
            &folder.analyze("saved.csv --backend torch,triton").0["shapes"],
            &["name"]
        )
        .as_array()
        .unwrap()
        .len(),
        2
    );
}

fn a_file_without_markers_is_copied() {
    let (folder, messages) = save("Foo,Bar\n1,2\n3,4\n");
    assert_eq!(folder.read("saved.csv"), folder.read("raw.csv"));
    assert_has(&messages, "no column Function");
}

fn the_backend_is_consolidated() {
    for backends in [None, Some(["torch", "torch", "triton"])] {
        let folder = rocpd_layout(backends);
        folder.output("export in --format csv -o out");
        assert_eq!(
            folder.column(CONSOLIDATED, "Operator_Name"),
            [
                "nn.Module.Linear.forward",
                "nn.Module.Linear.forward",
                "torch.mm"
            ]
        );
        assert_eq!(
            folder.column(CONSOLIDATED, "Backend"),
            backends.unwrap_or(["torch"; 3])
        );
    }
}
