//! FLOPs and bytes, and the roofline.

use serde_json::{Value, json};

use super::support::{Folder, pick};
use crate::support::{OPTRACE, PYTHON, assert_has, run, script};
use crate::tests;

pub fn all() -> Vec<libtest_mimic::Trial> {
    tests![Nothing:
        flops_equal_torchs_own_count_in_both_profilers_traces,
        operators_are_held_against_the_roofs,
        exports_carry_the_roofs,
        a_workers_host_time_is_not_added_to_gpu_time,
        wrong_roofs_and_formulas_are_refused,
        the_roofs_are_measured_once,
    ]
}

fn total(report: &Value, name: &str, field: &str) -> u64 {
    let rows = report["shapes"].as_array().unwrap().iter();
    let rows = rows.filter(|row| row["name"] == name);
    rows.filter_map(|row| row[field].as_u64()).sum()
}

fn flops_equal_torchs_own_count_in_both_profilers_traces() {
    let formulas = r#""tests::spin" = { flops = "scalar(1) * elements(0)", bytes = "bytes(0)" }"#;
    let folder = Folder::with("formulas.toml", formulas);
    let [ours, theirs] = ["ours", "theirs.json"].map(|name| folder.path(name));
    let program = script("flops.py");
    let ran = run(&duct::cmd!(
        OPTRACE, "profile", "--shapes", "-o", ours, &*PYTHON, program, theirs
    ));
    let counted: Value = serde_json::from_str(&ran.stdout).expect(&ran.stderr);
    assert_eq!(counted.as_object().unwrap().len(), 5);
    for trace in ["ours", "theirs.json"] {
        let flags = "--operator measured --formulas formulas.toml";
        let report = folder.json(&format!("analyze {trace} {flags}"));
        for (name, flops) in counted.as_object().unwrap() {
            assert_eq!(total(&report, name, "flops"), *flops, "{name} in {trace}");
        }
        assert_eq!(total(&report, "tests::spin", "flops"), 7 * 2 * 3 * 17 * 17);
        assert_eq!(total(&report, "aten::exp", "bytes"), 4 * (5 + 500));
        assert_eq!(total(&report, "aten::linear", "flops"), 0);
    }
    let report = folder.json("analyze ours --operator measured");
    let layers = pick(&report["layers"], &["layer", "flops"]);
    let first = json!(["image.0", 2 * (2 * 2 * 9 * 9 * 8 * 3 * 3 * 3)]);
    assert!(layers.as_array().unwrap().contains(&first), "{layers}");
}

pub const ROOFS: &str = r#"{"device": "Card", "is_gpu": true, "bytes_per_second": 1e12,
    "flops_per_second": {"float32": 1e12, "tf32": 1e13}}"#;

/// Each of six steps takes 10 ms on the GPU: a product at half its roof, a sum at a tenth, and a sort.
pub fn job() -> Folder {
    let mut events = Vec::new();
    for step in 0..6 {
        let mut add = |name: &str, category, (start, length), args| {
            let (start, thread) = (1000 + 10_000 * step + start, u8::from(category == "kernel"));
            let times = json!({"ph": "X", "ts": start, "dur": length, "pid": 1, "tid": 7 + thread});
            let mut event = json!({"name": name, "cat": category, "args": args});
            event
                .as_object_mut()
                .unwrap()
                .extend(times.as_object().unwrap().clone());
            events.push(event);
        };
        add(
            &format!("ProfilerStep#{step}"),
            "user_annotation",
            (0, 10_000),
            json!({}),
        );
        add(
            "cudaDeviceSynchronize",
            "cuda_runtime",
            (50, 9950),
            json!({}),
        );
        let (square, long) = (json!([1000, 1000]), json!([50_000_000]));
        let calls = [
            ("aten::mm", [&square; 2], "gemm_tf32", (10, 400)),
            ("aten::add", [&long; 2], "add", (410, 6000)),
            ("aten::sort", [&long; 2], "sort", (6410, 3580)),
        ];
        for (turn, (name, shapes, kernel, time)) in (0..).zip(calls) {
            let id = 10 * step + turn + 1;
            let inputs =
                json!({"External id": id, "Input Dims": shapes, "Input type": ["float", "float"]});
            add(name, "cpu_op", (1 + 10 * turn, 8), inputs);
            let ids = json!({"External id": id, "correlation": id, "device": 0, "stream": 7});
            add(
                "cudaLaunchKernel",
                "cuda_runtime",
                (2 + 10 * turn, 2),
                ids.clone(),
            );
            add(kernel, "kernel", time, ids);
        }
    }
    Folder::with("job.json", json!({"traceEvents": events}).to_string())
}

fn operators_are_held_against_the_roofs() {
    let folder = job();
    let text = folder.output("analyze job.json --by roofline");
    for part in [
        "64.12% of the GPU time has a model",
        "optrace roofs",
        "no model",
    ] {
        assert_has(&text, part);
    }
    folder.write("Card.roofs.json", format!("\u{feff}{ROOFS}"));
    let report = folder.json("analyze job.json");
    assert_eq!(
        pick(&report["shapes"], &["name", "flops", "bytes"]),
        json!([
            ["aten::add", 300_000_000, 3_600_000_000_u64],
            ["aten::sort", null, null],
            ["aten::mm", 12_000_000_000_u64, 72_000_000],
            ["ProfilerStep#N", null, null]
        ])
    );
    let [add, mm] = [0, 2].map(|row| report["shapes"][row]["roofline"].clone());
    assert_eq!(
        pick(&json!([add, mm]), &["limiter", "share_of_roof", "spare_ns"]),
        json!([["memory", 0.1, 32_400_000], ["compute", 0.5, 1_200_000]])
    );
    assert_eq!(report["steps"]["each"][3]["utilisation"], 0.025);
    let finding = &report["findings"][0];
    assert_eq!(finding["cause"], "slow_operator");
    assert_has(
        &finding["text"].to_string(),
        "aten::add reaches 10% of its memory roof",
    );
    assert!(finding["gain_ns"].as_u64().unwrap().abs_diff(5_400_000) < 50_000);
    assert_has(
        &folder.output("analyze job.json"),
        "uses 2.5% of the device's arithmetic",
    );
    let page = folder.output("analyze job.json --format html");
    assert_eq!(page.matches("<circle").count(), 2);
    assert_has(&page, "5.0 TFLOP/s, 50% of its roof");
    for name in [">tf32 10.0 T<", ">memory 1.0 TB/s<", ">aten::add<br>"] {
        assert_has(&page, name);
    }

    let narrowed = folder.json("analyze job.json --steps 2-3 --operator aten::mm");
    assert_eq!(narrowed["roofline"]["flops"], 4_000_000_000_u64);
    folder.write("Card.roofs.json", ROOFS.replace("true", "false"));
    assert_has(
        &folder.output("analyze job.json --by roofline"),
        "The roofs of Card do not fit",
    );
}

fn exports_carry_the_roofs() {
    let folder = job();
    folder.write("Card.roofs.json", ROOFS);
    let expected = folder.json("analyze job.json")["roofline"].take();
    assert_eq!(expected["roofs"][0]["device"], "Card");
    for format in ["rocpd", "json", "csv", "analysis-db"] {
        folder.output(&format!("export job.json --format {format} -o {format}/"));
        let found = &folder.json(&format!("analyze {format}"))["roofline"];
        assert_eq!(*found, expected, "{format}");
    }
    // A file that is put there later comes first, also from a folder above.
    folder.output("export job.json --format rocpd -o passes/pass_1/");
    folder.write("passes/Card.roofs.json", ROOFS.replace("1e13", "2e13"));
    let roofs = &folder.json("analyze passes")["roofline"]["roofs"];
    assert_eq!(pick(roofs, &["flops_per_second/tf32"]), json!([[2e13]]));
}

fn a_workers_host_time_is_not_added_to_gpu_time() {
    let folder = job();
    let expected = folder.json("analyze job.json")["roofline"].take();
    let inputs = json!({"Input Dims": [[1000]], "Input type": ["float"]});
    let call = json!({"ph": "X", "name": "aten::exp", "cat": "cpu_op", "ts": 5, "dur": 90_000, "pid": 2, "tid": 2, "args": inputs});
    folder.write("worker.json", json!({"traceEvents": [call]}).to_string());
    assert_eq!(
        folder.json("analyze worker.json")["roofline"]["flops"],
        1000
    );
    assert_eq!(
        folder.json("analyze job.json worker.json")["roofline"],
        expected
    );
}

fn wrong_roofs_and_formulas_are_refused() {
    let folder = job();
    for (flag, text, cause) in [
        ("roofs", &*ROOFS.replace("1e13", "0"), "must be above 0"),
        ("roofs", "{}", "missing field `device`"),
        (
            "formulas",
            r#""my::op" = { flops = "1", bytes = "1" }"#,
            "no such operator",
        ),
        (
            "formulas",
            r#""aten::sort" = { flops = "n", bytes = "1" }"#,
            "formula of `aten::sort`",
        ),
    ] {
        folder.write("file", text);
        let ran = folder.run(&format!("analyze job.json --{flag} file"));
        assert_eq!(ran.status, 1);
        assert_has(&ran.stderr, cause);
    }
}

fn the_roofs_are_measured_once() {
    let folder = Folder::new();
    let roofs = |flags: &[&str]| {
        let words = [&["roofs", "--python", &PYTHON], flags].concat();
        run(&duct::cmd(OPTRACE, words).env("OPTRACE_CACHE_DIR", folder.path("cache")))
    };
    let printed = roofs(&["--device", "cpu"]).stdout;
    let measured: Value = serde_json::from_str(&printed).unwrap();
    for rate in [
        &measured["bytes_per_second"],
        &measured["flops_per_second"]["float32"],
    ] {
        assert!((1e7..1e15).contains(&rate.as_f64().unwrap()), "{printed}");
    }
    folder.write("trace/other", "");
    roofs(&[
        "--device",
        "cpu",
        "-o",
        folder.path("trace").to_str().unwrap(),
    ]);
    let stored = folder
        .list("trace")
        .into_iter()
        .find(|it| it.ends_with(".roofs.json"));
    assert_eq!(folder.read(&format!("trace/{}", stored.unwrap())), printed);
    assert_has(
        &roofs(&["--device", "gpu"]).stderr,
        "torch sees no device gpu",
    );
}
