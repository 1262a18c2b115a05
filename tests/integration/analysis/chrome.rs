//! torch.profiler's Chrome traces.

use serde_json::{Value, json};

use super::support::{Folder, pick};
use crate::support::{PYTHON, assert_has, project, run};
use crate::tests;

pub fn all() -> Vec<libtest_mimic::Trial> {
    tests![Nothing: a_real_trace_has_torchs_own_counts, kernels_find_their_operators, what_cannot_be_read_is_named,
        backward_finds_its_caller_among_threads, lines_collectives_and_pageable_copies_are_kept]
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

    let script = std::fs::read_to_string(project("tests/readers/chrome_trace.py")).unwrap();
    let line = |code| {
        format!(
            "chrome_trace.py:{}",
            1 + script.lines().position(|it| it == code).unwrap()
        )
    };
    let ranges = folder.own_fields("trace.json.gz", "marker_api");
    let last = |name: &str| &ranges.iter().rfind(|it| it.0.contains(name)).unwrap().1;
    assert_eq!(last("a%2Fb:%231@c:1:#")["stalled_at"], line("def wait():"));
    for name in ["/nn.Module.Linear.forward:#", "/AddmmBackward0:#"] {
        assert_eq!(last(name)["user_source"], line("def train():"), "{name}");
    }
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

/// Two threads train, a third loads data, and one worker runs the nodes of both.
fn backward_finds_its_caller_among_threads() {
    let step = |node: &str| format!("autograd::engine::evaluate_function: {node}");
    let numbered = |name: &str, thread, time, number: u32| {
        event(
            "cpu_op",
            name,
            thread,
            time,
            json!({"Sequence number": number}),
        )
    };
    let range = |name, thread| event("user_annotation", name, thread, [0.0, 100.0], json!({}));
    let mut events = vec![
        range("first", 9),
        range("second", 11),
        range("loading", 12),
        event(
            "python_function",
            "nn.Module: Linear_3",
            11,
            [1.0, 5.0],
            json!({}),
        ),
        numbered("aten::mul", 9, [2.0, 1.0], 40),
        numbered("aten::mm", 11, [2.0, 1.0], 7),
        event(
            "cpu_op",
            &step("AccumulateGrad"),
            10,
            [70.0, 2.0],
            json!({}),
        ),
        // DDP copies its buckets after the last node.
        event("cpu_op", "aten::copy_", 10, [80.0, 2.0], json!({})),
    ];
    for (node, start, number) in [("MulBackward0", 20.0, 40), ("MmBackward0", 50.0, 7)] {
        events.push(numbered(&step(node), 10, [start, 9.0], number));
        events.push(numbered(node, 10, [start + 1.0, 7.0], number));
    }
    let folder = Folder::with("in", json!(events).to_string());
    let analysis = folder.analyze("in");
    for path in [
        ["first", &step("MulBackward0")],
        ["second", &step("MmBackward0")],
        ["second", &step("AccumulateGrad")],
        ["second", "aten::copy_"],
    ] {
        assert_eq!(analysis.at(&path)["calls"], 1, "{path:?}");
    }
    let layers = pick(&analysis.0["layers"], &["layer", "backward/host_ns"]);
    assert_has(&layers.to_string(), r#"["Linear_3",9000]"#);
}

fn lines_collectives_and_pageable_copies_are_kept() {
    let frame =
        |name, start: f64| event("python_function", name, 9, [start, 99.0 - start], json!({}));
    let sizes = json!({"In msg nelems": 8, "Out msg nelems": 32, "dtype": "BFloat16", "Process Group Name": "5", "Group size": 4});
    let copy = |name, start| event("gpu_memcpy", name, 7, [start, 1.0], json!({"bytes": 64}));
    let events = json!([
        frame("jobs/my (new).py(3): main", 0.0),
        frame("transformers/trainer.py(2000): train", 1.0),
        frame("contextlib.py(81): inner", 2.0),
        frame("torch/distributed/c10d_logger.py(75): wrapper", 3.0),
        event("cpu_op", "record_param_comms", 9, [10.0, 5.0], sizes),
        copy("Memcpy HtoD (Pageable -> Device)", 20.0),
        copy("Memcpy HtoD (Pinned -> Device)", 30.0),
    ]);
    let folder = Folder::with("in", events.to_string());
    for input in ["in", "csv", "json", "rocpd"] {
        if input != "in" {
            folder.output(&format!("export in --format {input} -o {input}"));
        }
        let fields =
            |list| Value::from_iter(folder.own_fields(input, list).into_iter().map(|it| it.1));
        assert_eq!(
            fields("marker_api"),
            json!([{"source": "transformers/trainer.py:2000", "user_source": "jobs/my (new).py:3", "bytes": 64, "group": "5", "group_size": 4}]),
            "{input}"
        );
        assert_eq!(
            fields("memory_copy"),
            json!([{"pageable": true}, null]),
            "{input}"
        );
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
