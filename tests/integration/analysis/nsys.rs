//! The SQLite exports of Nsight Systems.

use serde_json::{Value, json};

use super::support::{Folder, assert_same, essence, pick};
use crate::support::assert_has;
use crate::tests;

pub fn all() -> Vec<libtest_mimic::Trial> {
    tests![Nothing:
        operators_shapes_and_backward_come_from_the_ranges,
        a_programs_own_ranges_hold_its_work,
        graphs_are_tied_to_their_capture_and_their_replay,
        nccls_payloads_give_sizes_and_ranks,
        what_cannot_be_read_is_named,
        rocprofv3_has_the_same_operators,
    ]
}

/// Far fewer columns than a real export has. In rows, `{P}` and `{Q}` stand for the ids of two processes.
const TABLES: &str = "
    CREATE TABLE StringIds (id INTEGER PRIMARY KEY, value);
    INSERT INTO StringIds VALUES (1, 'cudaLaunchKernel_v7000'), (2, 'gemm'), (3, 'cudaMemcpyAsync_v3020'),
        (4, 'registered'), (5, 'pt_autograd_0'), (6, 'cudaGraphLaunch_v10000'), (7, 'HF_TOKEN=hush');
    CREATE TABLE NVTX_EVENTS (start, end, eventType, globalTid, text, textId, endGlobalTid, binaryData);
    CREATE TABLE CUPTI_ACTIVITY_KIND_RUNTIME (start, end, globalTid, correlationId, nameId);
    CREATE TABLE CUPTI_ACTIVITY_KIND_KERNEL (start, end, globalPid, correlationId, demangledName, deviceId, graphNodeId);
    CREATE TABLE META_DATA_CAPTURE (name, value);
    INSERT INTO META_DATA_CAPTURE VALUES ('PROCESS_0:ENVIRONMENT_VARIABLE', 'ANY=\"hush\"'),
        ('PROCESS_0:ENVIRONMENT_VARIABLE', 'RANK=\"3\"'), ('PROCESS_0:COMMAND', 'hush'), ('PROCESS_0:ARGUMENT_0', 'hush');
    CREATE TABLE TARGET_INFO_SYSTEM_ENV (name, value);
    INSERT INTO TARGET_INFO_SYSTEM_ENV VALUES ('DeviceEnvironment', 'ANY=hush'), ('Hostname', 'node7');";

pub const TRAINING: &str = "
    INSERT INTO NVTX_EVENTS (start, end, eventType, globalTid, text) VALUES
        (100, 900, 59, {P} + 11, 'step'),
        (110, 300, 59, {P} + 11, 'encoder'),
        (120, 200, 59, {P} + 11, 'aten::mm, seq = 5, op_id = 1, sizes = [[2, 3], [3, 4]], input_op_ids = [(0,-1), (0,-1)]'),
        (400, 600, 59, {P} + 12, 'autograd::engine::evaluate_function: MmBackward0, seq = 5, op_id = 2'),
        (410, 590, 59, {P} + 12, 'MmBackward0, seq = 5, op_id = 3'),
        (700, 800, 59, {P} + 11, 'aten::copy_, op_id = 4');
    INSERT INTO CUPTI_ACTIVITY_KIND_RUNTIME VALUES
        (130, 140, {P} + 11, 1, 1), (420, 430, {P} + 12, 2, 1), (710, 790, {P} + 11, 3, 3);
    INSERT INTO CUPTI_ACTIVITY_KIND_KERNEL VALUES (150, 151, {P}, 1, 2, 0, NULL), (450, 452, {P}, 2, 2, 0, NULL);
    CREATE TABLE CUPTI_ACTIVITY_KIND_MEMCPY (start, end, globalPid, correlationId, bytes, copyKind, srcKind, dstKind);
    INSERT INTO CUPTI_ACTIVITY_KIND_MEMCPY VALUES (720, 780, {P}, 3, 64, 1, 0, 2);";

pub fn export(folder: &Folder, name: &str, rows: &str) {
    let id = |pid: u64| (1 << 48 | pid << 24).to_string();
    let rows = rows.replace("{P}", &id(11)).replace("{Q}", &id(21));
    let database = rusqlite::Connection::open(folder.path(name)).unwrap();
    database
        .execute_batch(&format!("BEGIN; {TABLES} {rows} COMMIT"))
        .unwrap();
}

fn holding(rows: &str) -> Folder {
    let folder = Folder::new();
    export(&folder, "in", rows);
    folder
}

/// Each export that we read gives the analysis and the fields of the input.
fn assert_round_trips(folder: &Folder) {
    let lists = ["marker_api", "kernel_dispatch", "memory_copy"];
    let fields = |name| {
        let mut all = lists.map(|list| folder.own_fields(name, list));
        all.iter_mut()
            .for_each(|list| list.sort_by_key(|it| format!("{it:?}")));
        all
    };
    let expected = (essence(folder.analyze("in")), fields("in"));
    for format in ["csv", "json", "rocpd"] {
        folder.output(&format!("export in --format {format} -o {format}"));
        assert_same(&essence(folder.analyze(format)), &expected.0, format);
        assert_eq!(fields(format), expected.1, "{format}");
    }
}

const BACKWARD: [&str; 5] = [
    "step",
    "autograd::engine::evaluate_function: MmBackward0",
    "encoder",
    "aten::mm",
    "MmBackward0",
];

fn operators_shapes_and_backward_come_from_the_ranges() {
    let folder = holding(TRAINING);
    let analysis = folder.analyze("in");
    assert_eq!(analysis.at(&["step", "encoder", "aten::mm"])["gpu_ns"], 1);
    assert_eq!(analysis.at(&BACKWARD)["gpu_ns"], 2);
    assert_eq!(analysis.at(&["step", "aten::copy_"])["copies"], 1);
    let shapes = pick(&analysis.0["shapes"], &["name", "shapes"]);
    assert!(
        shapes
            .as_array()
            .unwrap()
            .contains(&json!(["aten::mm", "[[2,3],[3,4]]"]))
    );
    assert_eq!(
        pick(&analysis.0["ranks"], &["rank", "host", "pids"]),
        json!([[3, "node7", [11]]])
    );
    assert_eq!(
        folder.own_fields("in", "memory_copy")[0].1,
        json!({"pageable": true})
    );
    assert_has(&folder.output("summary in"), "| cudaMemcpyAsync ");
    assert_round_trips(&folder);
}

/// Both processes use the same correlation ids.
fn a_programs_own_ranges_hold_its_work() {
    let folder = holding(
        "INSERT INTO NVTX_EVENTS (start, end, eventType, globalTid, text, textId, endGlobalTid) VALUES
            (0, NULL, 75, {P} + 11, 'a domain', NULL, NULL),
            (100, 200, 59, {P} + 11, NULL, 4, NULL),
            (150, 290, 60, {P} + 11, 'request', NULL, {P} + 13),
            (300, 400, 60, {P} + 11, 'backward', NULL, {P} + 11),
            (100, NULL, 59, {Q} + 21, 'never closed', NULL, NULL),
            (105, NULL, 34, {Q} + 21, 'a mark', NULL, NULL);
        INSERT INTO CUPTI_ACTIVITY_KIND_RUNTIME VALUES
            (160, 170, {P} + 11, 1, 1), (310, 320, {P} + 12, 2, 1), (330, 340, {P} + 13, 3, 1), (110, 120, {Q} + 21, 1, 1);
        INSERT INTO CUPTI_ACTIVITY_KIND_KERNEL VALUES (500, 501, {P}, 1, 2, 0, NULL), (510, 512, {P}, 2, 2, 0, NULL),
            (520, 524, {P}, 3, 2, 0, NULL), (530, 538, {Q}, 1, 2, 1, NULL), (540, 556, {Q}, 2, 2, 1, NULL);
        CREATE TABLE ThreadNames (nameId, globalTid);
        INSERT INTO ThreadNames VALUES (5, {P} + 12);
        CREATE TABLE DIAGNOSTIC_EVENT (globalPid, severity, text);
        INSERT INTO DIAGNOSTIC_EVENT VALUES ({Q}, 2, 'CUPTI dropped 5 records.');",
    );
    let analysis = folder.analyze("in");
    let times = ["registered", "request", "backward", "never closed"];
    assert_eq!(
        times.map(|name| &analysis.at(&[name])["gpu_ns"]),
        [1, 0, 2, 8]
    );
    assert_eq!(analysis.at(&["never closed"])["unfinished"], 1);
    assert_eq!(
        analysis.ledger(&[
            "processes",
            "ranges",
            "unattributed_ns_by_reason",
            "partial"
        ]),
        json!([2, 4, {"outside_any_range": 4, "no_launch_record": 16}, true])
    );
    // The command's variable is not that of each process.
    assert!(
        analysis.0["ranks"]
            .as_array()
            .unwrap()
            .iter()
            .all(|it| it["rank"].is_null())
    );
}

fn graphs_are_tied_to_their_capture_and_their_replay() {
    let folder = holding(
        "INSERT INTO NVTX_EVENTS (start, end, eventType, globalTid, text) VALUES
            (100, 200, 59, {P} + 11, 'capture'), (300, 400, 59, {P} + 11, 'replay'), (500, 600, 59, {P} + 11, 'whole');
        CREATE TABLE CUDA_GRAPH_NODE_EVENTS (start, globalTid, graphNodeId, originalGraphNodeId);
        INSERT INTO CUDA_GRAPH_NODE_EVENTS VALUES (150, {P} + 11, 70, NULL), (250, {P} + 11, 80, 70);
        INSERT INTO CUPTI_ACTIVITY_KIND_RUNTIME VALUES (310, 320, {P} + 11, 1, 6), (510, 520, {P} + 11, 2, 6);
        INSERT INTO CUPTI_ACTIVITY_KIND_KERNEL VALUES (330, 331, {P}, 1, 2, 0, 80), (340, 342, {P}, 1, 2, 0, 81);
        CREATE TABLE CUPTI_ACTIVITY_KIND_GRAPH_TRACE (start, end, globalPid, correlationId, graphId);
        INSERT INTO CUPTI_ACTIVITY_KIND_GRAPH_TRACE VALUES (530, 570, {P}, 2, 9);",
    );
    // Regions are numbered from 1, the calls first. The second kernel's capture is not in the export.
    let kernels = folder.own_fields("in", "kernel_dispatch");
    assert_eq!(
        kernels[0],
        ("capture".to_owned(), json!({"replayed_in": 4}))
    );
    assert_eq!(kernels[1], (String::new(), Value::Null));
    let analysis = folder.analyze("in");
    assert_eq!(analysis.at(&["whole"])["gpu_ns"], 40);
    assert_has(
        &analysis.ledger(&["warnings"]).to_string(),
        "--cuda-graph-trace=node",
    );
    assert_round_trips(&folder);
}

fn nccls_payloads_give_sizes_and_ranks() {
    let payload = |schema: u64, [communicator, rest]: [u64; 2]| {
        let words = [1, schema, 16, 48, communicator, rest];
        format!(
            "x'{}'",
            words
                .map(|word| format!("{:016x}", word.swap_bytes()))
                .concat()
        )
    };
    let (joins, sends) = (payload(1, [0xabc, 1 << 32 | 4]), payload(2, [0xabc, 1000]));
    let folder = holding(&format!(
        "CREATE TABLE NVTX_PAYLOAD_SCHEMA_ENTRIES (schemaId, name, offset);
        INSERT INTO NVTX_PAYLOAD_SCHEMA_ENTRIES VALUES (1, 'NCCL communicator ID', NULL), (1, 'No. of ranks', 8),
            (1, 'Rank', 12), (2, 'NCCL communicator ID', NULL), (2, 'Message size [bytes]', 8);
        INSERT INTO NVTX_EVENTS (start, end, eventType, globalTid, text, binaryData) VALUES
            (1, 2, 59, {{P}} + 11, 'ncclCommInitRank', {joins}), (3, 4, 59, {{P}} + 11, 'ncclAllReduce', {sends}),
            (5, 6, 59, {{P}} + 11, 'ncclAllGather', {sends}), (7, 8, 59, {{P}} + 11, 'cut', x'01');"
    ));
    let fields = folder
        .own_fields("in", "marker_api")
        .into_iter()
        .map(|it| it.1);
    let sized = |bytes| json!({"bytes": bytes, "group": "abc", "group_size": 4});
    assert_eq!(
        Value::from_iter(fields),
        json!([null, sized(1000), sized(4000), null])
    );
    assert_eq!(folder.analyze("in").0["ranks"][0]["rank"], 1);
}

fn what_cannot_be_read_is_named() {
    for (damage, cause) in [
        (
            "DELETE FROM StringIds WHERE id = 2;",
            "row 1 of CUPTI_ACTIVITY_KIND_KERNEL: it refers to row 2 of StringIds",
        ),
        (
            "ALTER TABLE NVTX_EVENTS DROP COLUMN start;",
            "NVTX_EVENTS has no column start",
        ),
        (
            "UPDATE CUPTI_ACTIVITY_KIND_MEMCPY SET end = 'x';",
            "its `end` is not a whole number",
        ),
        ("DROP TABLE StringIds;", "no such table: StringIds"),
    ] {
        holding(&format!("{TRAINING} {damage}")).assert_refused("in", &[cause]);
    }
    holding("").assert_refused("in", &["without CUDA or NVTX records"]);
    for (name, content) in [
        ("a", "NVIDIA Tegra Profiler Report 2025"),
        ("a.nsys-rep", "\0x"),
    ] {
        Folder::with(name, content).assert_refused(name, &["nsys export --type sqlite"]);
    }
    let lacking = holding(&format!(
        "{TRAINING} DROP TABLE NVTX_EVENTS; DROP TABLE CUPTI_ACTIVITY_KIND_RUNTIME;"
    ));
    assert_eq!(
        lacking.analyze("in").ledger(&["kernels", "attributed"]),
        json!([2, 0])
    );
}

fn rocprofv3_has_the_same_operators() {
    let folder = Folder::with(
        "in",
        r#"Domain,Function,Thread_Id,Correlation_Id,Start_Timestamp,End_Timestamp
        MARKER_CORE_API,step,11,1,100,900
        MARKER_CORE_API,encoder,11,2,110,300
        MARKER_CORE_API,"aten::mm, seq = 5, op_id = 1",11,3,120,200
        MARKER_CORE_API,"autograd::engine::evaluate_function: MmBackward0, seq = 5, op_id = 2",12,4,400,600
        MARKER_CORE_API,"MmBackward0, seq = 5, op_id = 3",12,5,410,590"#,
    );
    assert_eq!(folder.analyze("in").at(&BACKWARD)["host_ns"], 180);
}
