//! What each back end of torch.profiler, and each later ROCm, says of its device.

use serde_json::{Value, json};

use super::chrome::event;
use super::fixtures::{document, training};
use super::support::{Folder, essence, pick};
use crate::coverage::recording::Recording;
use crate::support::{Analysis, assert_has, rows};
use crate::tests;

pub fn all() -> Vec<libtest_mimic::Trial> {
    tests![Nothing:
        copies_keep_their_direction,
        whole_numbers_may_have_a_decimal_point,
        times_count_from_the_base,
        backward_is_under_the_range_that_called_it,
        the_range_profilers_kernels_have_owners_and_counters,
        unknown_device_events_are_counted_and_named,
        amds_later_records_are_counted_and_named,
    ]
}

fn trace(events: &[Value]) -> Folder {
    Folder::with("in", json!({"traceEvents": events}).to_string())
}

fn on_device(category: &str, name: &str, start: f64, arguments: Value) -> Value {
    let mut event = event(category, name, 7, [start, 3.0], arguments);
    event["pid"] = json!(0);
    event
}

/// An operator and its launch call, whose id is `start`.
fn launch(operator: &str, runtime: &str, start: u32) -> [Value; 2] {
    let time = f64::from(start);
    [
        event(
            "cpu_op",
            operator,
            9,
            [time, 8.0],
            json!({"Input Dims": [[2, 3]]}),
        ),
        event(
            runtime,
            "cudaLaunchKernel",
            9,
            [time + 1.0, 2.0],
            json!({"correlation": start}),
        ),
    ]
}

fn copies_keep_their_direction() {
    let copies = [
        ("Memcpy", json!({"copy kind": "HtoD"}), "HOST_TO_DEVICE 0 1"),
        (
            "Memcpy",
            json!({"src kind": "Device", "dst kind": "Pinned"}),
            "DEVICE_TO_HOST 1 0",
        ),
        (
            "Memcpy PtoP (Device -> Device)",
            json!({"inDevice": 2, "fromDevice": 2, "toDevice": 1}),
            "DEVICE_TO_DEVICE 3 2",
        ),
        (
            "Memcpy AtoH (Array -> Pageable)",
            json!({"device": 1}),
            "DEVICE_TO_HOST 2 0",
        ),
        (
            "Memcpy HtoH (Pinned -> Pinned)",
            json!({}),
            "HOST_TO_HOST 0 0",
        ),
        ("CopyHostToDevice", json!({}), "HOST_TO_DEVICE 0 1"),
        ("Memcpy D2M", json!({}), "DEVICE_TO_HOST 1 0"),
        ("Memcpy", json!({}), "NONE 1 1"),
    ];
    let events = copies.iter().zip(1..).map(|((name, arguments, _), start)| {
        on_device("gpu_memcpy", name, f64::from(start), arguments.clone())
    });
    let folder = trace(&events.collect::<Vec<_>>());
    folder.output("export in --format csv -o out");
    let found = folder
        .rows("out/1_memory_copy_trace.csv")
        .into_iter()
        .map(|row| {
            let cells = ["Direction", "Source_Agent_Id", "Destination_Agent_Id"]
                .map(|column| &*row[column]);
            cells
                .join(" ")
                .replace("MEMORY_COPY_", "")
                .replace("Agent ", "")
        });
    assert_eq!(
        found.collect::<Vec<_>>(),
        copies.map(|(.., expected)| expected)
    );
}

fn whole_numbers_may_have_a_decimal_point() {
    fn as_reals(value: &mut Value) {
        match value {
            Value::Number(number) => *value = json!(number.as_f64()),
            Value::Array(items) => items.iter_mut().for_each(as_reals),
            Value::Object(fields) => fields.values_mut().for_each(as_reals),
            _ => {}
        }
    }
    let [operator, call] = launch("aten::mm", "cuda_runtime", 10);
    let kernel = on_device("kernel", "k", 20.0, json!({"correlation": 10, "device": 1}));
    let mut content =
        json!({"distributedInfo": {"rank": 2}, "traceEvents": [operator, call, kernel]});
    let expected = essence(Folder::with("in", content.to_string()).analyze("in"));
    as_reals(&mut content);
    let analysis = Folder::with("in", content.to_string()).analyze("in");
    assert_eq!(analysis.at(&["aten::mm"])["kernels"], 1);
    assert_eq!(essence(analysis), expected);
}

fn times_count_from_the_base() {
    const BASE: u64 = 1_750_000_000_000_000_001;
    let events = |name| json!([event("cpu_op", name, 9, [1.5, 1.0], json!({}))]);
    let (early, late, later_base) = (events("early"), events("late"), BASE + 5_000_000_000);
    let folder = Folder::with(
        "in/0.json",
        format!(r#"{{"host_name": "h", "baseTimeNanoseconds": {BASE}, "traceEvents": {early}}}"#),
    );
    folder.write(
        "in/1.json",
        format!(
            r#"{{"traceEvents": {late}, "baseTimeNanoseconds": {later_base}, "host_name": "h"}}"#
        ),
    );
    folder.output("export in --format csv -o out");
    assert_eq!(
        folder.column(
            "out/ml_api_trace_optrace_marker_api_trace.csv",
            "Start_Timestamp"
        ),
        [BASE, later_base].map(|base| (base + 1500).to_string())
    );
    assert_eq!(
        pick(&folder.analyze("in --from 4s").0["operators"], &["path"]),
        json!([[["late"]]])
    );
    Folder::with(
        "in",
        format!(r#"{{"traceEvents": {late}, "baseTimeNanoseconds": "soon"}}"#),
    )
    .assert_refused("in", &["`baseTimeNanoseconds` is not a time"]);
}

fn backward_is_under_the_range_that_called_it() {
    let step = "autograd::engine::evaluate_function: MmBackward0";
    let folder = trace(&[
        event("user_annotation", "train", 9, [1.0, 50.0], json!({})),
        event(
            "cuda_runtime",
            "cudaStreamSynchronize",
            9,
            [5.0, 40.0],
            json!({}),
        ),
        event("cpu_op", step, 10, [10.0, 9.0], json!({"External id": 4})),
        on_device("kernel", "k", 20.0, json!({"External id": 4})),
    ]);
    folder.output("export in --format csv -o out");
    for input in ["in", "out"] {
        assert_eq!(
            pick(&folder.analyze(input).0["operators"], &["path", "kernels"]),
            json!([[["train"], 1], [["train", step], 1]])
        );
    }
}

fn the_range_profilers_kernels_have_owners_and_counters() {
    let range = |start, value| {
        on_device(
            "cuda_profiler_range",
            "k",
            start,
            json!({"smsp__inst.sum": value}),
        )
    };
    let mut events = [
        launch("b", "cuda_runtime", 30),
        launch("a", "cuda_runtime", 10),
        [range(4.0, 70), range(1.0, 5)],
    ]
    .concat();
    let analysis = trace(&events).analyze("in");
    // Their durations are made up.
    assert_eq!(
        analysis.ledger(&["attributed", "untimed", "kernel_ns"]),
        json!([2, 2, 0])
    );
    assert_eq!(
        ["a", "b"].map(|name| &analysis.at(&[name])["counters"]["smsp__inst.sum"]),
        [5.0, 70.0]
    );
    // With a launch too many, their order no longer tells whose they are.
    events.extend(launch("c", "cuda_runtime", 20));
    assert_eq!(
        trace(&events)
            .analyze("in")
            .ledger(&["kernels", "attributed"]),
        json!([2, 0])
    );
}

fn unknown_device_events_are_counted_and_named() {
    let others = [
        on_device("kernel", "k", 20.0, json!({"correlation": 10})),
        on_device("npu_op", "x", 30.0, json!({})),
        on_device("npu_op", "y", 40.0, json!({"stream": 1})),
        on_device("cuda_sync", "Stream Sync", 50.0, json!({"stream": 1})),
        event("npu_host", "z", 9, [60.0, 1.0], json!({})),
    ];
    let folder = trace(&[&launch("op", "xpu_runtime", 10)[..], &others].concat());
    let told = "2 device events of the unknown kind `npu_op`";
    for format in ["csv", "json", "rocpd"] {
        assert_has(
            &folder
                .run(&format!("export in --format {format} -o {format}"))
                .stderr,
            told,
        );
    }
    for input in ["in", "csv", "json", "rocpd"] {
        assert_eq!(
            folder
                .analyze(input)
                .ledger(&["attributed", "unread", "partial"]),
            json!([1, {"npu_op": 2, "npu_host": 1}, true]),
            "{input}"
        );
    }
    assert_has(&folder.output("analyze in"), told);
    assert_eq!(folder.run("analyze in --min-attributed 1").status, 3);
}

fn amds_later_records_are_counted_and_named() {
    let mut process = training(10).process(100);
    process["buffer_records"]["graph_launch"] = json!([{}, {}]);
    process["buffer_records"]["pc_sample_host_trap"] = json!([]);
    let analysis = Folder::with("in", document(&[process])).analyze("in");
    assert_eq!(analysis.ledger(&["unread"]), json!([{"graph_launch": 2}]));

    let recording = Recording::unpack();
    let database = recording.database();
    let suffix = &rows(
        &database,
        "SELECT value FROM rocpd_metadata WHERE tag = 'uuid'",
    )[0];
    let sql = format!("CREATE TABLE rocpd_hip_event{suffix} AS SELECT 1 AS id");
    database.execute_batch(&sql).unwrap();
    let analysis = Analysis::of(&recording.file());
    assert_eq!(
        analysis.ledger(&["unread"]),
        json!([{"rocpd_hip_event": 1}])
    );
    assert_has(
        &analysis.ledger(&["warnings"]).to_string(),
        "1 record of the unknown kind",
    );
}
