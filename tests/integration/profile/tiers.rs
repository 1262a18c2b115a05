//! The C++ tier and the Python tier, under a real torch.

use std::collections::BTreeSet;
use std::fs;

use serde_json::json;

use super::recorded::{Range, Ranges, quietly};
use crate::support::{Out, PYTHON, assert_has, location, project, run, script};
use crate::tests;

pub fn all() -> Vec<libtest_mimic::Trial> {
    tests![Nothing:
        a_training_step_gets_the_documented_markers,
        the_registry_and_scopes_pass_their_unit_tests,
        scopes_reach_the_wire,
        calls_and_imports_are_hooked_once,
        hooks_mark_each_call_once,
        every_collective_has_its_marker,
        exceptions_from_signal_handlers_pass_and_leave_no_scope_open,
        nothing_foreign_is_imported,
        modules_run_without_our_frames_and_our_bytecode_is_kept,
        compilers_and_pickles_are_unchanged,
        a_fault_in_a_hook_is_counted_and_kept_from_the_program,
        the_programs_own_profiler_works,
        an_old_torch_is_named,
    ]
}

fn a_training_step_gets_the_documented_markers() {
    let out = Out::of("train.py", &["cpu"]);
    let [net, linear, backward, step] = [
        "net(x)",
        "self.linear(x)",
        "loss.backward()",
        "optimizer.step()",
    ]
    .map(|text| location("train.py", text));
    let (op, engine) = ("#1@aten.nested:0", "autograd::engine::evaluate_function");
    let messages = out.messages();
    for expected in [
        "aten::sum:#1@aten:0|torch".to_owned(),
        format!("nn.Module.Net.forward:#1@{net}|torch"),
        format!(
            "nn.Module.Net.forward/nn.Module.Linear.forward/aten::linear:#2@{net}/#2@{linear}/{op}|torch"
        ),
        format!(
            "torch.Tensor.backward/{engine}: ReluBackward0/nn.Module.Net.forward/aten::relu/ReluBackward0:#2@{backward}/{op}/#2@{net}/{op}/#1@autograd.bwd:0|torch"
        ),
        format!(
            "torch.Tensor.backward/{engine}: torch::autograd::AccumulateGrad/torch::autograd::AccumulateGrad:#1@{backward}/{op}/#1@autograd.engine:0|torch"
        ),
        format!("optimizer.SGD.step/Optimizer.step#SGD.step:#2@{step}/{op}|torch"),
    ] {
        assert!(
            messages.contains(&expected),
            "{expected} is not among {messages:#?}"
        );
    }
    let analysis = out.analysis();
    assert_eq!(analysis.at(&["a/b:#c@%2F|torch", "aten::neg"])["calls"], 1);
    assert_eq!(
        analysis.at(&[
            "nn.Module.Net.forward",
            "nn.Module.Linear.forward",
            "aten::linear"
        ])["calls"],
        2
    );
    assert_eq!(
        analysis.ledger(&["kernels", "dropped", "partial"]),
        json!([0, 0, false])
    );
}

fn the_registry_and_scopes_pass_their_unit_tests() {
    for file in ["test_injector.py", "test_triton.py"] {
        let ran = run(&duct::cmd!(&*PYTHON, project("tests/python").join(file)));
        assert_eq!(ran.status, 0, "{}", ran.stderr);
    }
}

fn scopes_reach_the_wire() {
    let expected = [
        "op:#1@x:1|torch",
        "op:#1@x:1",
        "native_op:#1@x:1|torch",
        "native_op/py_op:#1@x:1/#2@x:2|torch",
    ];
    assert_eq!(Out::of("scopes.py", &[]).messages(), expected);
}

fn calls_and_imports_are_hooked_once() {
    let marker = |name, text| format!("triton.{name}:#1@{}|triton", location("hooked.py", text));
    assert_eq!(
        Out::of("hooked.py", &[]).messages(),
        [
            marker("CompiledKernel.rk", "assert CompiledKernel()"),
            marker("JITFunction.add_kernel", "add_kernel"),
            marker("JITFunction.outer", "outer"),
        ]
    );
}

fn every_collective_has_its_marker() {
    let out = Out::new();
    let called = quietly(&out.profile_script("every_collective.py", &[])).stdout;
    let ranges = Ranges::of(&out);
    assert!(called.lines().count() >= 80, "{called}");
    for name in called.lines() {
        assert!(ranges.named(name).next().is_some(), "{name} has no marker");
    }
    let operators: Vec<_> = (ranges.all().iter())
        .filter(|range| range.name.starts_with("c10d::"))
        .collect();
    assert!(operators.len() >= 8);
    for operator in operators {
        let is_marked = |outer: &Range| {
            outer.name.starts_with("ProcessGroup.") || outer.name.starts_with("torch.distributed.")
        };
        assert!(ranges.outward(operator).any(is_marked), "{}", operator.name);
    }
    let set_up = ranges.named("torch.distributed.init_process_group");
    assert_eq!(set_up.count(), 0);
}

fn hooks_mark_each_call_once() {
    let analysis = Out::of("marked.py", &[]).analysis();
    for (path, calls) in [
        (&["torch.autograd.Function.apply"][..], 1),
        (&["torch.autograd.Function.apply", "Bar"], 1),
        (&["nn.Module.Raises.forward"], 1),
        (&["optimizer.Wraps.step"], 1),
        (&["torch.Tensor.backward"], 2),
        (&["torch.autograd.functional.hvp"], 1),
        (&["torch.compile"], 1),
        (&["torch.compile.Tanh"], 1),
        (
            &[
                "torch.distributed.all_reduce",
                "ProcessGroup.ProcessGroup.allreduce",
            ],
            1,
        ),
        (&["torch.distributed._functional_collectives.all_reduce"], 1),
    ] {
        assert_eq!(analysis.at(path)["calls"], calls, "{path:?}");
        let repeats = |row: &serde_json::Value| {
            row["calls"] != 0
                && row["path"]
                    .as_array()
                    .unwrap()
                    .iter()
                    .filter(|&name| name == path[0])
                    .count()
                    > 1
        };
        assert!(
            !analysis.operators().iter().any(repeats),
            "{} is marked twice",
            path[0]
        );
    }
}

fn exceptions_from_signal_handlers_pass_and_leave_no_scope_open() {
    let analysis = Out::of("interrupted.py", &[]).analysis();
    assert_eq!(analysis.at(&["aten::cos"])["calls"], 1);
    assert_eq!(
        analysis.at(&["nn.Module.Identity.forward"])["unfinished"],
        0
    );
    assert_eq!(analysis.at(&["nn.Module.Sleeps.forward"])["unfinished"], 1);
}

fn modules_run_without_our_frames_and_our_bytecode_is_kept() {
    let out = Out::new();
    let ran = run(&out.profile_script("warm_module.py", &[]));
    assert_eq!(
        ran.stdout,
        "False (1,) {}\nFalse (2,) {'key': 3}\nFalse () {}\nFalse () {}\nTrue True\n"
    );
    let ranges = Ranges::of(&out);
    let markers: Vec<_> = (ranges.all().iter())
        .map(|range| range.extdata["message"].as_str().unwrap())
        .collect();
    let marker = |class, call, text| {
        format!(
            "nn.Module.{class}.forward:#{call}@{}|torch",
            location("warm_module.py", text)
        )
    };
    assert_eq!(
        markers[..3],
        [
            marker("First", 1, "module(1)"),
            marker("First", 2, "module(2"),
            marker("Second", 3, "module()")
        ]
    );
    assert_eq!(markers.len(), 4);
}

fn nothing_foreign_is_imported() {
    let profiled = run(&Out::new().profile_script("modules.py", &[])).stdout;
    let alone = run(&duct::cmd!(&*PYTHON, script("modules.py"))).stdout;
    assert_eq!(profiled.lines().count(), 2);
    for (profiled, alone) in profiled.lines().zip(alone.lines()) {
        let added: BTreeSet<_> = profiled
            .split(' ')
            .filter(|&name| name != "sitecustomize" && !alone.split(' ').any(|known| known == name))
            .collect();
        assert_eq!(added, BTreeSet::from(["_optrace"]));
    }
}

fn compilers_and_pickles_are_unchanged() {
    let alone = run(&duct::cmd!(&*PYTHON, script("unchanged.py")));
    let profiled = run(&Out::new().profile_script("unchanged.py", &[]));
    assert_eq!(
        (alone.status, profiled.status),
        (0, 0),
        "{}\n{}",
        alone.stderr,
        profiled.stderr
    );
    assert_has(&alone.stdout, "unique_graphs");
    assert_eq!(
        profiled.stdout.lines().collect::<Vec<_>>(),
        alone.stdout.lines().collect::<Vec<_>>()
    );
}

fn a_fault_in_a_hook_is_counted_and_kept_from_the_program() {
    let out = Out::new();
    let ran = run(&out.profile_script("faulty_hooks.py", &[]));
    assert_eq!(
        (
            ran.status,
            ran.stderr.matches("LookupError: no looking").count()
        ),
        (0, 1)
    );
    let analysis = out.analysis();
    assert_has(
        &analysis.ledger(&["problems"]).to_string(),
        "2 faults in optrace's hooks",
    );
    assert_eq!(
        analysis.at(&["nn.Module.Tanh.forward", "aten::tanh"])["calls"],
        2
    );
}

fn the_programs_own_profiler_works() {
    let alone = run(&duct::cmd!(&*PYTHON, script("own_profiler.py"), "CPU"));
    assert_has(&alone.stdout, "aten::linear");
    let out = Out::new();
    let ran = run(&out.profile_script("own_profiler.py", &["CPU"]));
    assert_eq!((ran.status, ran.stdout), (5, alone.stdout));
    assert!(!ran.stderr.contains("optrace: "), "{}", ran.stderr);
    let analysis = out.analysis();
    assert_eq!(analysis.ledger(&["partial"]), json!([false]));
    assert_eq!(
        analysis.at(&["nn.Module.Linear.forward", "aten::linear"])["calls"],
        1
    );
}

fn an_old_torch_is_named() {
    let site = Out::new();
    fs::write(site.path().join("torch.py"), "__version__ = '1.13.1+cpu'").unwrap();
    let out = Out::new();
    let ran = run(&out
        .profile(&[&PYTHON, "-c", "import torch"])
        .env("PYTHONPATH", site.path()));
    assert_eq!(ran.status, 0);
    assert_has(
        &ran.stderr,
        "torch 1.13.1+cpu is not supported: optrace needs 2.6 or later",
    );
}
