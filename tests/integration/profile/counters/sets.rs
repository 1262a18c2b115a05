//! The named sets, what follows from them, and their collection in turn.

use std::fs;

use serde_json::{Value, json};

use super::{assert_refused, counted_by};
use crate::profile::rocm::{assert_quiet, layer, on_rocm};
use crate::support::{Analysis, Out, assert_has, run};
use crate::tests;

pub fn all() -> Vec<libtest_mimic::Trial> {
    let mut all = tests![Nothing:
        amds_sets_are_packed_into_passes_and_give_metrics,
        amds_groups_take_turns_by_path_and_shapes,
        what_amd_cannot_do_with_sets_is_refused,
    ];
    all.extend(tests![Gpu: on_a_gpu_the_sets_count_flops_and_bytes]);
    all
}

/// The stand-in's, for any kernel.
fn metrics() -> Value {
    json!({
        "flops_per_second": 1152e9,
        "bytes_per_second": 384e9,
        "l1_hit_rate": 0.5,
        "l2_hit_rate": 0.75,
        "occupancy": 0.4,
    })
}

fn amds_sets_are_packed_into_passes_and_give_metrics() {
    let out = Out::new();
    let flags = ["--counters", "roofline,memory,occupancy"];
    // The stand-in aborts at a pass that does not fit.
    assert_eq!(run(&on_rocm(&out, &flags, "hip_only.py", &[])).status, 0);
    assert_eq!(fs::read_dir(out.path()).unwrap().count(), 3);
    let analysis = out.analysis();
    assert_eq!(
        analysis.ledger(&["kernels", "partial", "warnings"]),
        json!([2, false, []])
    );
    assert_eq!(analysis.0["metrics"], metrics());
    assert_eq!(analysis.0["kernel_details"][0]["metrics"], metrics());
}

fn amds_groups_take_turns_by_path_and_shapes() {
    let out = Out::new();
    let flags = [
        "--counters",
        "roofline,memory,occupancy",
        "--iteration-multiplexing",
    ];
    let command = on_rocm(&out, &flags, "repeats.py", &["12"]).env("FAKE_ROCM", "10.0");
    assert_quiet(&run(&command.env("FAKE_ROCM_KERNELS", "aten::mm")));
    assert_eq!(out.files().len(), 1);
    // A round has as many kernels as there are groups, and still each gets all turns. The products
    // whose shape comes only once have the others' kernel and grid, but none of their values.
    let analysis = out.analysis();
    assert_eq!(
        analysis.ledger(&["kernels", "estimated_kernels", "incomplete_kernels"]),
        json!([36, 24, 12])
    );
    assert_eq!(layer(&analysis, "1")["metrics"], metrics());
    assert_eq!(
        analysis.at(&["round N", "aten::mm"])["metrics"]["flops_per_second"],
        Value::Null
    );

    assert_eq!(analysis.at(&["round N", "aten::mm"])["incomplete"], true);
    assert_eq!(layer(&analysis, "1")["incomplete"], false);

    let (repeated, once) = (
        product(&analysis, "[[4,4],[4,4]]"),
        product(&analysis, "[[2,2],[2,2]]"),
    );
    assert_eq!(
        [&repeated["flops"], &repeated["bytes"]],
        [24 * 1_152_000, 24 * 384_000]
    );
    assert_eq!(repeated["roofline"]["model_flops"], 24 * 128);
    assert_eq!(repeated["roofline"]["source"], "measured");
    assert_eq!(repeated["roofline"]["estimated"], true);
    assert_eq!(once["counters"]["FETCH_SIZE"], Value::Null);
    assert_eq!(once["flops"], 16);
    assert_eq!(once["roofline"]["source"], "model");
}

fn product<'a>(analysis: &'a Analysis, shapes: &str) -> &'a Value {
    let mut rows = analysis.0["shapes"].as_array().unwrap().iter();
    rows.find(|it| it["name"] == "aten::mm" && it["shapes"] == shapes)
        .unwrap()
}

fn what_amd_cannot_do_with_sets_is_refused() {
    let out = Out::new();
    let with = |flags: &[&str]| on_rocm(&out, flags, "hip_only.py", &[]);
    assert_refused(
        &with(&["--counters", "Rooflin"]),
        1,
        &["the nearest set is roofline"],
    );
    assert_refused(&with(&["--iteration-multiplexing"]), 2, &["--counters"]);
    let in_turn = with(&["--counters", "roofline", "--iteration-multiplexing"]);
    assert_refused(&in_turn.env("FAKE_ROCM", "6.4"), 1, &["needs ROCm 7"]);
    assert_eq!(out.files().len(), 0);
    assert_refused(
        &in_turn,
        1,
        &["too few ran to give each group of counters a turn"],
    );
}

fn on_a_gpu_the_sets_count_flops_and_bytes() {
    let flags = [
        "--counters",
        "roofline,memory,occupancy",
        "--iteration-multiplexing",
    ];
    let (_, analysis) = counted_by("gpu_sets.py", &flags);
    assert_arithmetic(&analysis);
}

/// Of `gpu_sets.py`.
fn assert_arithmetic(analysis: &Analysis) {
    assert_has(
        &analysis.0["ledger"]["warnings"].to_string(),
        "ncu measured",
    );
    let rows = analysis.0["shapes"].as_array().unwrap();
    let ratio = |row: &Value, field: &str, each: f64| row[field].as_f64().unwrap() / (4.0 * each);
    let products = rows
        .iter()
        .filter(|it| it["shapes"] == "[[4096,4096],[4096,4096]]" && it["name"] == "aten::mm");
    let ratios = Vec::from_iter(products.map(|it| ratio(it, "flops", 2.0 * 4096_f64.powi(3))));
    assert!(
        ratios.len() == 3 && ratios.iter().all(|it| (1.0..1.01).contains(it)),
        "{ratios:?}"
    );
    let add = rows.iter().find(|it| it["name"] == "aten::add").unwrap();
    assert_eq!(add["roofline"]["source"], "measured");
    assert!(
        (0.95..1.01).contains(&ratio(add, "bytes", f64::from(1 << 30))),
        "{add}"
    );
}
