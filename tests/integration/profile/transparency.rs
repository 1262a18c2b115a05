//! Tools that inspect, trace, copy or pickle what optrace marks. `OPTRACE_PYTHON` picks the Python.

use std::ffi::OsString;

use super::recorded::{Range, Ranges, WITH_EXTRAS, after, expression, profile, python, quietly};
use crate::support::{Out, Ran, assert_has};
use crate::tests;

pub fn all() -> Vec<libtest_mimic::Trial> {
    [
        tests![Nothing:
            debuggers_profilers_and_inspect_see_what_they_see_alone,
            calls_that_cpython_would_inline_are_marked,
        ],
        tests![Program(WITH_EXTRAS):
            dill_cloudpickle_and_coverage_see_what_they_see_alone,
            another_greenlets_launch_is_no_outer_one,
        ],
    ]
    .into_iter()
    .flatten()
    .collect()
}

/// What Python printed and warned of. Kineto's own messages hold a time.
fn lines(ran: &Ran) -> Vec<&str> {
    let warnings = ran.stderr.lines().filter(|line| line.contains("Warning: "));
    ran.stdout.lines().chain(warnings).collect()
}

/// Runs the command alone, recorded and in standby. Returns what it printed.
fn assert_unnoticed(command: &[OsString]) -> String {
    let alone = quietly(&expression(command));
    let expected = lines(&alone);
    for flags in [&[][..], &["--standby"]] {
        let out = Out::new();
        let ran = crate::support::run(&profile(&out, flags, command.to_vec()));
        assert_eq!(ran.status, 0, "{}", ran.stderr);
        let found = lines(&ran);
        for (number, (found, expected)) in found.iter().zip(&expected).enumerate() {
            assert_eq!(found, expected, "line {number} with {flags:?}");
        }
        assert_eq!(found.len(), expected.len());
        if flags.is_empty() {
            let ranges = Ranges::of(&out);
            for marker in [
                "nn.Module.Net.forward",
                "torch.autograd.Function.apply",
                "optimizer.Fresh.step",
                "ProcessGroup.ProcessGroup.barrier",
            ] {
                assert!(ranges.named(marker).count() >= 2, "{marker}");
            }
            assert_eq!(out.analysis().ledger(&["partial"])[0], false);
        }
    }
    alone.stdout
}

fn debuggers_profilers_and_inspect_see_what_they_see_alone() {
    let seen = assert_unnoticed(&python("observers.py", &[]));
    for part in [
        "settrace line module.py",
        "setprofile c_call",
        "(Pdb) --Call--",
        "'_wrapped_call_impl')",
        "torch.profiler nn.Module: Net_0",
        "inspect all_reduce FullArgSpec(args=",
    ] {
        assert_has(&seen, part);
    }
}

fn dill_cloudpickle_and_coverage_see_what_they_see_alone() {
    let seen = assert_unnoticed(&after(&[WITH_EXTRAS], python("observers.py", &["extras"])));
    assert_has(&seen, "dill False False <class 'torch.optim.sgd.SGD'>");
    assert_has(&seen, "torch/nn/modules/module.py [");
}

fn calls_that_cpython_would_inline_are_marked() {
    let ranges = Ranges::of(&Out::of("hot_calls.py", &[]));
    for around in ["before", "disabled", "after"] {
        for marker in [
            "nn.Module.Identity.forward",
            "torch.autograd.Function.apply",
            "torch.Tensor.backward",
            "optimizer.Idle.step",
            "torch.cuda.empty_cache",
        ] {
            let is_inside = |range: &&Range| ranges.outward(range).any(|it| it.name == around);
            let calls = ranges.named(marker).filter(is_inside).count();
            assert_eq!(calls, 100, "{around} {marker}");
        }
    }
    for name in ["torch.compile.idle_0", "torch.compile.idle_2"] {
        assert_eq!(ranges.named(name).count(), 1);
    }
}

fn another_greenlets_launch_is_no_outer_one() {
    let out = Out::new();
    let command = after(&[WITH_EXTRAS], python("hooked.py", &["greenlets"]));
    quietly(&profile(&out, &[], command));
    let ranges = Ranges::of(&out);
    let names = [
        "JITFunction.first",
        "JITFunction.second",
        "CompiledKernel.rk",
    ];
    assert_eq!(
        names.map(|name| ranges.named(&format!("triton.{name}")).count()),
        [1, 1, 1]
    );
}
