//! Recording an unknown torch without a C++ compiler.

use std::collections::BTreeSet;

use duct::Expression;
use serde_json::json;

use super::recorded::{expression, profile, python, quietly};
use crate::support::{OtherTorch, Out, Ran, assert_has, rows, run};
use crate::tests;

pub fn all() -> Vec<libtest_mimic::Trial> {
    tests![Nothing:
        results_keep_every_bit_and_the_ranges_are_the_cpp_tiers,
        a_window_turns_it_on_and_off,
        a_torch_with_another_callback_gets_markers_alone,
    ]
}

fn without_a_compiler(torch: &OtherTorch, command: &Expression) -> Ran {
    let ran = run(&torch.without_a_compiler(command));
    assert_eq!(ran.status, 0, "{ran:#?}");
    assert_has(&ran.stderr, "`no-such-compiler`. Cure: install g++");
    ran
}

/// Each range's own name and location, and its parent's, with their number.
fn outline(out: &Out) -> BTreeSet<(String, usize)> {
    let sql = "SELECT json_extract(r.extdata, '$.message') || char(10) || coalesce(json_extract(p.extdata, '$.message'), '') \
        FROM regions r LEFT JOIN regions p ON p.stack_id = r.parent_stack_id";
    let last_frame = |marker: &str| {
        let (names, places) = marker.split_once(":#").unwrap_or_default();
        [names, places].map(|all| all.rsplit('/').next().unwrap().to_owned())
    };
    let mut pairs: Vec<_> = (rows(&out.database(), sql).iter())
        .map(|pair| format!("{:?}", pair.lines().map(last_frame).collect::<Vec<_>>()))
        .collect();
    pairs.sort();
    let equals = pairs.chunk_by(|a, b| a == b);
    equals.map(|same| (same[0].clone(), same.len())).collect()
}

fn results_keep_every_bit_and_the_ranges_are_the_cpp_tiers() {
    let (command, out) = (python("same_digits.py", &[]), Out::new());
    let ran = without_a_compiler(&OtherTorch::unknown(), &profile(&out, &[], command.clone()));
    assert_eq!(ran.stdout, quietly(&expression(&command)).stdout);
    assert_eq!(ran.stdout.lines().count(), 5);

    let (ours, theirs) = (outline(&out), outline(&Out::of("same_digits.py", &[])));
    let differences: Vec<_> = ours.symmetric_difference(&theirs).collect();
    assert!(differences.is_empty(), "{differences:#?}");
    let analysis = out.analysis();
    for path in [&["a/b", "aten::neg"][..], &["aten::cos"], &["aten::tan"]] {
        assert_eq!(analysis.at(path)["calls"], 1);
    }
    assert_has(
        &out.messages().join("\n"),
        "aten::_transformer_encoder_layer_fwd",
    );
    let node = "SELECT json_extract(extdata, '$.unpaired') FROM regions WHERE extdata LIKE '%/ProdBackward0:#%'";
    assert_eq!(rows(&out.database(), node), ["1"]);
    assert_eq!(analysis.0["ledger"]["partial"], false);
    assert_has(
        &analysis.0["ledger"]["warnings"].to_string(),
        "Lost: the link from backward to forward",
    );
}

fn a_window_turns_it_on_and_off() {
    let out = Out::new();
    let flags = ["--skip-steps", "1", "--steps", "1"];
    without_a_compiler(
        &OtherTorch::unknown(),
        &profile(&out, &flags, python("train.py", &["cpu"])),
    );
    let messages = out.messages();
    let count = |name| messages.iter().filter(|text| text.contains(name)).count();
    assert_eq!(["aten::addmm:#", "aten::neg:#"].map(count), [1, 0]);
}

fn a_torch_with_another_callback_gets_markers_alone() {
    let first = "StartCallback start_;";
    let torch = OtherTorch::with_header(|text| text.replace(first, &format!("void* a_; {first}")));
    let out = Out::new();
    let ran = without_a_compiler(&torch, &profile(&out, &[], python("modules.py", &[])));
    assert_has(&ran.stderr, "Only markers and GPU work are recorded");
    let messages = out.messages().join("\n");
    assert!(
        messages.contains("nn.Module.") && !messages.contains("aten::"),
        "{messages}"
    );
    assert_eq!(out.analysis().ledger(&["partial"]), json!([true]));
}
