//! rocprofv3's JSON.

use serde_json::{Value, json};

use super::fixtures::{GEMM, Recorder, document, training, transpose};
use super::support::{Folder, assert_same, essence, gzip, pick};
use crate::support::assert_has;
use crate::tests;

pub fn all() -> Vec<libtest_mimic::Trial> {
    tests![Nothing:
        files_saved_again_give_the_same_result,
        hip_calls_lead_to_their_ranges,
        counters_join_their_dispatch,
        one_run_in_several_formats_counts_once,
        a_part_of_a_process_counts_once,
        damage_is_named_with_its_place,
        limits_are_kept,
    ]
}

fn files_saved_again_give_the_same_result() {
    let clean = training(4000).json();
    let expected = essence(Folder::with("in", &clean).analyze("in"));
    let pretty = format!("{:#}\n", serde_json::from_str::<Value>(&clean).unwrap());
    let utf16: Vec<u8> = format!("\u{feff}{clean}")
        .encode_utf16()
        .flat_map(u16::to_be_bytes)
        .collect();
    for content in [
        format!("\u{feff}{}", pretty.replace('\n', "\r\n")).into(),
        gzip(&clean),
        utf16,
    ] {
        assert_eq!(essence(Folder::with("in", content).analyze("in")), expected);
    }
    let (start, end) = clean.split_once('é').unwrap();
    let broken = Folder::with("in", [start.as_bytes(), b"\xe9", end.as_bytes()].concat());
    assert_has(&broken.output("analyze in --by source --all"), ">\u{fffd}");
}

fn hip_calls_lead_to_their_ranges() {
    // Before ROCm 7 there is no `ancestor`.
    for key in ["ancestor", "unknown"] {
        let analysis =
            Folder::with("in", transpose().json().replace("ancestor", key)).analyze("in");
        assert_eq!(
            pick(
                &analysis.0["operators"],
                &["path", "calls", "kernels", "copies"]
            ),
            json!([
                [["run"], 2, 1004, 4],
                [["run", "run/iteration"], 1000, 1000, 0],
                [["run", "run/iteration", "run/iteration/sync"], 100, 0, 0]
            ])
        );
    }
}

fn counters_join_their_dispatch() {
    let mut run = Recorder::new();
    run.range("op", |run| _ = run.kernel(GEMM, 10));
    let mut process = run.process(100);
    let values = [(4, 1.0), (4, 2.0), (9, 0.5)]
        .map(|(id, value)| json!({"counter_id": {"handle": id}, "value": value}));
    process["counters"] =
        json!([{"id": {"handle": 4}, "name": "WAVES"}, {"id": {"handle": 9}, "name": "BUSY"}]);
    process["callback_records"] = json!({"counter_collection": [{"dispatch_data": process["buffer_records"]["kernel_dispatch"][0], "records": values}]});
    // With kernel tracing, and without.
    for _ in 0..2 {
        let folder = Folder::with("in", document(&[process.clone()]));
        for format in ["csv", "json", "rocpd"] {
            folder.output(&format!("export in --format {format} -o {format}"));
        }
        for name in ["in", "csv", "json", "rocpd"] {
            assert_eq!(
                pick(
                    &folder.analyze(name).0["operators"],
                    &["gpu_ns", "counters"]
                ),
                json!([[10, {"WAVES": 3.0, "BUSY": 0.5}]]),
                "{name}"
            );
        }
        assert_has(
            &folder.output("analyze in --by operator"),
            "0.500      3  N/A",
        );
        process["buffer_records"]["kernel_dispatch"] = json!([]);
    }
}

fn one_run_in_several_formats_counts_once() {
    let folder = Folder::with("run/1_results.json", transpose().json());
    let alone = essence(folder.analyze("run"));
    folder.output("export run/1_results.json --format rocpd -o run/1_results.db");
    folder.output("export run/1_results.json --format csv -o run/csv");
    folder.write("run/config.json", "{\"lr\": 0.1}");
    folder.write("run/metrics.jsonl", "{\"loss\": 1}\n{\"loss\": 0}\n");
    folder.write("run/model.bin", [0, 159, 146, 150]);
    let together = folder.analyze("run");
    assert_eq!(together.0["ledger"]["skipped"].as_array().unwrap().len(), 4);
    assert_same(&essence(together), &alone, "together");
}

fn a_part_of_a_process_counts_once() {
    let mut calls_only = Recorder::new();
    calls_only.call("hipInit", |_| {});
    for run in [calls_only, transpose()] {
        let (whole, mut part) = (run.process(100), run.process(100));
        part["buffer_records"]["kernel_dispatch"]
            .as_array_mut()
            .unwrap()
            .truncate(7);
        let folder = Folder::with("a", document(&[part]));
        folder.write("b", document(&[whole]));
        assert_same(
            &essence(folder.analyze(".")),
            &essence(folder.analyze("b")),
            "both",
        );
    }
}

fn damage_is_named_with_its_place() {
    let whole = format!(
        "{:#}",
        serde_json::from_str::<Value>(&training(4000).json()).unwrap()
    );
    for (content, cause) in [
        (whole[..whole.len() / 2].to_owned(), "it is cut short"),
        (
            whole.replacen("\"end_timestamp\": ", "\"end_timestamp\": -", 1),
            "invalid value: integer `-",
        ),
        (
            whole.replacen("start_timestamp", "begin", 1),
            "missing field `start_timestamp`",
        ),
        (
            whole.replacen("\"kernel_id\": 1", "\"kernel_id\": 99", 1),
            "`kernel_symbols` has no entry 99",
        ),
        (
            whole.replacen("\"kind\": 1", "\"kind\": 42", 1),
            "no operation 0 of kind 42",
        ),
        (whole.clone() + &whole, "trailing characters"),
    ] {
        // In a folder too, where other JSON is passed over.
        Folder::with("in/a", content).assert_refused("in", &[cause, " at line "]);
    }
    Folder::with("in", "{\"a\": 1}").assert_refused("in", &["JSON without `rocprofiler-sdk-tool`"]);
}

fn limits_are_kept() {
    let holding =
        |value: String| Folder::with("in", format!("{{\"traceEvents\": [], \"other\": {value}}}"));
    holding("[".repeat(1 << 20))
        .assert_refused("in", &["nested more than 100 deep at line 1 column 129"]);
    holding(format!("\"{}\"", "a,".repeat(3 << 20)))
        .assert_refused("in", &["longer than 4 MiB at line 1 column 29"]);
}
