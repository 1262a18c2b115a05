//! What the tiers remember or leave out for speed must not show in the trace or in the program.

use super::recorded::{Ranges, profile, python, quietly};
use crate::support::Out;
use crate::tests;

pub fn all() -> Vec<libtest_mimic::Trial> {
    tests![Nothing:
        markers_follow_new_modules_code_threads_and_roots,
        other_threads_still_get_the_callers_profiler_and_switch,
        standby_leaves_the_imports_of_torch_alone,
    ]
}

fn markers_follow_new_modules_code_threads_and_roots() {
    let out = Out::new();
    let expected = quietly(&out.profile_script("remembered.py", &[])).stdout;
    let ranges = Ranges::of(&out);
    let found: Vec<_> = (ranges.named("nn.Module.Probe.forward"))
        .map(|range| {
            let text = |key| range.extdata[key].as_str().unwrap_or_default();
            format!("{} {}", text("message"), text("layer"))
        })
        .collect();
    assert_eq!((found.len(), expected.lines().count()), (322, 322));
    for (found, expected) in found.iter().zip(expected.lines()) {
        assert_eq!(found, expected);
    }
}

fn other_threads_still_get_the_callers_profiler_and_switch() {
    let out = Out::new();
    let ran = crate::support::run(&out.profile_script("restored.py", &[]));
    assert_eq!(ran.stdout, "['aten::sin'] [True, False] 1\n");
    let ranges = Ranges::of(&out);
    let calls = ["aten::sin", "aten::cos", "aten::tan", "aten::exp"];
    assert_eq!(calls.map(|name| ranges.named(name).count()), [1, 1, 0, 1]);
    let problems = out.analysis().ledger(&["problems"])[0].clone();
    assert_eq!(problems.as_array().unwrap().len(), 1, "{problems}");
    crate::support::assert_has(&problems.to_string(), "has RecordFunction off");
}

fn standby_leaves_the_imports_of_torch_alone() {
    let out = Out::new();
    let ran = crate::support::run(&profile(&out, &["--standby"], python("restored.py", &[])));
    assert_eq!(ran.stdout, "['aten::sin'] [True, False] 0\n");
}
