//! `--variants`, and the recipes that call a public function.

use std::fs;

use serde_json::json;

use crate::coverage::harness::{ADD, judge};
use crate::coverage::recording::Judged;
use crate::support::{COVERAGE, Out, PYTHON, assert_has, project, run};
use crate::tests;

pub fn all() -> Vec<libtest_mimic::Trial> {
    tests![Nothing:
        a_run_without_variants_cannot_be_judged_as_one_with_them,
        the_smallest_failing_variant_is_named_and_a_fatal_one_harms_nothing,
        named_dimensions_reach_their_own_overloads]
}

fn a_run_without_variants_cannot_be_judged_as_one_with_them() {
    let kept = project("golden/scenarios-0.1.0");
    let ran = run(&duct::cmd!(COVERAGE, "--judge", kept, "--variants", "all"));
    assert_eq!(ran.status, 2);
    assert_has(&ran.stderr, "which has --variants none");
}

/// float16 kills the process, bool raises, and bfloat16 computes otherwise under the profiler.
const RECIPE: &str = r#"schema = 1
[overloads]
"add.Tensor" = { sides = [4, 5], call = "x, y", inputs = [
    "_ = REAL == torch.float16 and __import__('os').kill(__import__('os').getpid(), 9)",
    "_ = REAL == torch.bool and 1 / 0",
    "is_wrong = REAL == torch.bfloat16 and 'profiled.jsonl' in str(__import__('sys').argv)",
    "x = make.uniform([SIDE, SIDE], REAL)",
    "y = x + 5 * is_wrong",
] }"#;

fn the_smallest_failing_variant_is_named_and_a_fatal_one_harms_nothing() {
    let folder = Out::new();
    let [recipes, kept] = ["own.toml", "kept"].map(|it| folder.path().join(it));
    fs::write(&recipes, RECIPE).unwrap();
    let [recipes, kept] = [&recipes, &kept].map(|it| it.to_str().unwrap());
    let flags = ["--recipes", recipes, "--keep", kept, "--variants", "all"];
    let judged = judge(folder.path(), &[&flags[..], &["--exact", ADD]].concat());
    judged.assert_fails_only(ADD, "in the variant bfloat16, the smallest");
    let case = judged.case(ADD);
    assert_has(case["rerun"].as_str().unwrap(), "--variants all");
    assert_eq!(case["operators"], 1);
    let variants = &case["variants"];
    assert_eq!(
        variants["failed"],
        json!(["bfloat16", "side128-bfloat16", "side128-bfloat16-broadcast"])
    );
    let passed = variants["passed"].as_array().unwrap();
    for label in "int64 complex64 broadcast transposed backward side128".split(' ') {
        assert!(passed.contains(&json!(label)), "{label}: {passed:?}");
    }
    assert!(!passed.contains(&json!("float16")) && !passed.contains(&json!("bool")));
    assert_eq!(variants["not_judged"], json!([]));

    let again = Judged::of(|report| duct::cmd!(COVERAGE, "--judge", kept, "--report-json", report));
    assert_eq!(again.case(ADD)["variants"], *variants);

    let script = folder.path().join("alone.py");
    let source = variants["script"]["source"].as_str().unwrap();
    fs::write(&script, format!("{source}print(returned.dtype)")).unwrap();
    let ran = run(&duct::cmd!(&*PYTHON, "-I", script));
    assert_eq!(ran.stdout, "torch.bfloat16\n", "{ran:#?}");
}

/// The judge fails a case whose call reaches another overload than its name says.
fn named_dimensions_reach_their_own_overloads() {
    let folder = Out::new();
    let judged = judge(folder.path(), &["--coverage-all", "names_out"]);
    assert_eq!(judged.status, 0, "{}", judged.text);
    for overload in ["cat.names_out", "std.names_out", "std.correction_names_out"] {
        let case = judged.case(&format!("torch.ops.aten.{overload}"));
        assert_eq!(case["status"], "PASS", "{case}");
    }
}
