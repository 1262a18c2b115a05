//! torch.profiler's Chrome traces.

use serde_json::{Value, json};

use super::support::{Folder, pick};
use crate::support::{PYTHON, assert_has, project, run};
use crate::tests;

pub fn all() -> Vec<libtest_mimic::Trial> {
    tests![Nothing: a_real_trace_has_torchs_own_counts, kernels_find_their_operators, what_cannot_be_read_is_named]
}

fn a_real_trace_has_torchs_own_counts() {
    let folder = Folder::new();
    let ran = run(&duct::cmd!(
        &*PYTHON,
        project("tests/readers/chrome_trace.py"),
        folder.path("trace.json.gz")
    ));
    let counts: Value = serde_json::from_str(&ran.stdout).unwrap_or_else(|_| panic!("{ran:#?}"));
    let analysis = folder.analyze("trace.json.gz");
    let rows = analysis.0["shapes"].as_array().unwrap();
    for (name, count) in counts.as_object().unwrap() {
        let calls: u64 = rows
            .iter()
            .filter(|row| row["name"] == **name)
            .map(|row| row["calls"].as_u64().unwrap())
            .sum();
        assert_eq!(calls, count.as_u64().unwrap(), "{name}");
    }
    assert!(counts.as_object().unwrap().len() > 20);
    let outer = ["a/b:#1@c:1", "nn.Module.Sequential.forward"];
    assert_eq!(
        analysis.at(&[
            outer[0],
            outer[1],
            "nn.Module.Linear.forward",
            "aten::linear",
            "aten::addmm"
        ])["calls"],
        2
    );
    assert!(
        rows.iter()
            .any(|row| row["name"] == "aten::linear" && row["shapes"] == "[[2,8],[4,8],[4]]")
    );
    let layer = analysis.0["layers"]
        .as_array()
        .unwrap()
        .iter()
        .find(|row| row["layer"] == "Sequential_0.Linear_0")
        .unwrap();
    assert!(
        layer["forward"]["host_ns"].as_u64() > Some(0)
            && layer["backward"]["host_ns"].as_u64() > Some(0),
        "{layer}"
    );
    assert_has(&folder.output("analyze trace.json.gz"), "own host time");
}

pub fn event(
    category: &str,
    name: &str,
    thread: i64,
    [start, length]: [f64; 2],
    arguments: Value,
) -> Value {
    json!({"ph": "X", "cat": category, "name": name, "pid": 9, "tid": thread, "ts": start, "dur": length, "args": arguments})
}

fn kernels_find_their_operators() {
    let kernel = |ns: f64, arguments| event("kernel", "k", 0, [500.0, ns / 1e3], arguments);
    let launch = |thread, time, arguments| {
        event("cuda_runtime", "cudaLaunchKernel", thread, time, arguments)
    };
    let events = json!([
        kernel(1.0, json!({"correlation": 11})),
        event(
            "cpu_op",
            "inner",
            9,
            [20.0, 10.0],
            json!({"External id": 2})
        ),
        event(
            "user_annotation",
            "outer",
            9,
            [10.0, 80.0],
            json!({"External id": 1})
        ),
        // It outlasts its operator by the skew of two clocks.
        launch(9, [25.0, 5.2], json!({"correlation": 11})),
        // Its thread is a piece of a `pthread_t`.
        launch(
            -1_234_567,
            [50.0, 1.0],
            json!({"correlation": 12, "External id": 1})
        ),
        kernel(2.0, json!({"correlation": 12})),
        // Its launch call is missing, but it names its operator.
        kernel(4.0, json!({"correlation": 13, "External id": 2})),
        launch(9, [95.0, 1.0], json!({"correlation": 14})),
        kernel(8.0, json!({"correlation": 14})),
        kernel(16.0, json!({"correlation": 2})),
        event(
            "gpu_memset",
            "Memset (Device)",
            0,
            [600.0, 1.0],
            json!({"correlation": 11})
        ),
        event(
            "gpu_user_annotation",
            "outer",
            0,
            [500.0, 101.0],
            json!({"External id": 1})
        ),
    ]);
    for (content, rank) in [
        (
            json!({"traceEvents": events, "distributedInfo": {"rank": 3}}),
            json!(3),
        ),
        (events, Value::Null),
    ] {
        let report = Folder::with("in", content.to_string()).analyze("in").0;
        assert_eq!(
            pick(&report["operators"], &["path", "gpu_ns", "fills"]),
            json!([[["outer"], 7, 1], [["outer", "inner"], 5, 1]])
        );
        assert_eq!(
            report["ledger"]["unattributed_ns_by_reason"],
            json!({"outside_any_range": 8, "no_launch_record": 16})
        );
        assert_eq!(report["ranks"][0]["rank"], rank);
    }
}

fn what_cannot_be_read_is_named() {
    let operator = event("cpu_op", "aten::mm", 9, [1.0, 2.0], json!({}));
    for (key, value, cause) in [
        ("pid", json!(10), "several processes"),
        ("dur", Value::Null, "`aten::mm` has no valid `dur`"),
    ] {
        let mut other = operator.clone();
        other[key] = value;
        Folder::with("in", json!({"traceEvents": [operator, other]}).to_string())
            .assert_refused("in", &[cause, "at line 1 column"]);
    }
    Folder::with("in", r#"{"traceEvents": [{"ph": "X", "cat": "v8"}]}"#)
        .assert_refused("in", &["no operator or kernel of torch.profiler"]);
}
