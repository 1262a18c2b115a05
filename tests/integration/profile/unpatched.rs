//! With `OPTRACE_NO_PATCHES`, wrappers give the markers that the patches give.

use super::recorded::{Ranges, quietly};
use crate::support::{COVERAGE, Out, PYTHON, assert_has, run};
use crate::tests;

const VARIABLE: &str = "OPTRACE_NO_PATCHES";

pub fn all() -> Vec<libtest_mimic::Trial> {
    tests![Nothing:
        nothing_is_patched_and_the_markers_are_the_same,
        the_structural_cases_pass_without_patches,
        the_cases_of_autograd_pass_without_patches,
    ]
}

/// What the script printed, and each of the Python tier's markers with its layer.
fn record(script: &str, value: &str) -> (String, Vec<String>) {
    let out = Out::new();
    let printed = quietly(&out.profile_script(script, &[]).env(VARIABLE, value)).stdout;
    let ranges = Ranges::of(&out);
    let markers = ranges.all().iter().filter(|range| !range.is_native());
    let texts = markers.map(|it| format!("{} {}", it.extdata["message"], it.extdata["layer"]));
    (printed, texts.collect())
}

fn nothing_is_patched_and_the_markers_are_the_same() {
    let [(patched, expected), (unpatched, found)] = ["0", "1"].map(|it| record("patches.py", it));
    // Only CPython 3.11 has its functions' types changed too.
    assert_has(&patched, "imports vectorcall definitions");
    assert_eq!(unpatched.trim(), "");
    for name in [
        "nn.Module.PReLU.forward",
        "optimizer.SGD.step",
        "torch.autograd.Function.apply",
        "torch.compile.<lambda>",
        "torch.jit.script",
        "ProcessGroup.ProcessGroup.allreduce",
    ] {
        assert_has(&found.join("\n"), name);
    }
    assert_eq!(found, expected);
}

fn assert_passes(filter: &str, totals: &str) {
    let flags = "--device cpu --coverage-seed 7 --coverage-n 0 --python".split(' ');
    let ran = run(&duct::cmd(COVERAGE, flags.chain([PYTHON.as_str(), filter])).env(VARIABLE, "1"));
    assert_eq!(ran.status, 0, "{ran:#?}");
    assert_has(&ran.stdout, totals);
}

fn the_structural_cases_pass_without_patches() {
    assert_passes(".", "64 PASS, 0 FAIL");
}

fn the_cases_of_autograd_pass_without_patches() {
    assert_passes("torch.autograd.", "7 PASS, 0 FAIL");
}
