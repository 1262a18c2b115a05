//! The exact verdict on optrace.

use super::*;

const TREES: &str = "FAIL the operator trees differ";
const WORK: &str = "FAIL the GPU work differs";
const HOLE: &str = "SKIP reference_incomplete";
const BACKWARD: &str = "optrace.case scenario.backward
 aten::size; seq=5
 aten::linear; seq=5
  aten::mm; seq=5
 aten::relu; seq=6
 torch.autograd.backward@s.py:3
  autograd::engine::evaluate_function: MmBackward0; thread=2
   MmBackward0; backward=5
    aten::mm
     * gemm
   AccumulateGrad; engine
 aten::neg; thread=3
  aten::view
 aten::sum; thread=4";

#[test]
fn a_faithful_record_passes_and_is_counted() {
    let result = clean(LINEAR).result();
    assert_eq!(result.verdict, Verdict::Pass);
    assert_eq!((result.operators, result.kernels, result.copies), (4, 2, 1));
    assert_eq!(result.sentinels, Sentinels([8, 18, 0, 0]));
    assert_eq!(result.seen.unwrap().profiled_kernels, ["gemm", "relu"]);
    clean(BACKWARD).gives("PASS");
    clean(ADD).gives("PASS");
}

#[test]
fn a_failure_holds_both_trees() {
    let expected = "optrace.case torch.ops.aten.add.Tensor\n  aten::add\n    * kernel add\n";
    let failure = Failure::GpuWork {
        expected: expected.to_owned(),
        got: expected.replace("kernel add", "kernel sub"),
    };
    assert_eq!(
        changed(ADD, "* add", "* sub").result().verdict,
        failure.clone().into()
    );
    let last_two = [
        (Tone::Expected, "-    * kernel add".into()),
        (Tone::Got, "+    * kernel sub".into()),
    ];
    assert!(failure.lines().ends_with(&last_two));

    let verdict = changed(BACKWARD, "aten::view", "aten::t").result().verdict;
    let Failure::Operators { got, .. } = &verdict.failures()[0] else {
        panic!("{verdict:?}")
    };
    assert!(got.starts_with("optrace.case scenario.backward\n  aten::size\n"));
    assert!(got.contains("(another thread)\n  aten::neg\n    aten::t\n"));
    assert!(got.contains("\n    MmBackward0 [autograd.bwd]\n"));
}

#[test]
fn any_change_to_the_operators_fails() {
    for new in [
        "",
        "     aten::x\n",
        "     aten::t\n     aten::t\n",
        "     aten::t; engine\n",
        "     aten::t; thread=2\n",
        "    aten::t\n",
    ] {
        changed(LINEAR, "     aten::t\n", new).gives(TREES);
    }
    changed(BACKWARD, "backward=5", "engine").gives(TREES);
    changed(BACKWARD, "thread=4", "thread=3").gives(TREES);
    // Which worker took a job is chance, but the case's own thread is not.
    changed(BACKWARD, "thread=2", "thread=9").gives("PASS");
}

#[test]
fn any_change_to_the_work_fails() {
    for (old, new) in [
        ("\n     * relu", ""),
        ("* relu", "* relu\n     * relu"),
        ("* relu", "* gelu"),
        ("     * relu", "    * relu"),
        (" copy", " fill"),
        (" copy", ""),
    ] {
        changed(LINEAR, old, new).gives(WORK);
    }
}

#[test]
fn work_must_run_between_its_launch_and_the_cases_end() {
    let timed = |early: u64, late: u64| {
        clean(ADD).with(|it| {
            let start = it.range("aten::add").start - early;
            let end = it.range("optrace.case torch.ops.aten.add.Tensor").end + late;
            (it.kernel("add").start, it.kernel("add").end) = (start, end);
        })
    };
    timed(250_000, 250_000).gives("PASS");
    timed(250_001, 0).gives("FAIL the profiler has GPU work of aten::add at");
    timed(0, 250_001).gives("FAIL the profiler has GPU work of aten::add at");
}

#[test]
fn no_other_work_may_run_among_the_cases() {
    // The probe's kernel, moved to so many nanoseconds after the case's own starts.
    let stray = |is_owned: bool, after: i64| {
        clean(ADD).with(|it| {
            let start = it.kernel("add").start.wrapping_add_signed(after);
            let owner = it.kernel("mul").owner.filter(|_| is_owned);
            let extra = Activity {
                start,
                owner,
                ..it.kernel("mul").clone()
            };
            it.process().activities.push(extra);
        })
    };
    for after in [0, 4] {
        stray(true, after).gives("FAIL the profiler gives a kernel mul, which ran among");
    }
    for after in [0, 5_000_000_000, -1_500_000_000] {
        stray(false, after).gives("FAIL the profiler has GPU work without an owner");
    }
    for (is_owned, after) in [(true, -1), (true, 5), (false, 500_000_000)] {
        stray(is_owned, after).gives("PASS");
    }
}

#[test]
fn ranges_must_be_closed_nested_and_there_once() {
    let damaged = |change: fn(&mut Evidence)| clean(LINEAR).with(change);
    damaged(|it| {
        drop(
            it.range("aten::t")
                .extdata
                .0
                .insert("unfinished".into(), true.into()),
        )
    })
    .gives("FAIL the profiler never closed aten::t");
    damaged(|it| it.range("aten::t").end += 2 * STEP)
        .gives("FAIL the profiler's aten::t and aten::addmm overlap");
    damaged(|it| it.range("aten::t").end += STEP).gives("PASS");
    damaged(|it| it.range("aten::addmm").end += STEP).gives("PASS");
    damaged(|it| it.range("optrace.case linear").marker = Marker::parse("x"))
        .gives("FAIL the profiler did not record the case's range");
    damaged(|it| it.range("optrace.case linear").marker.frames[0].location = "x.py:1".into())
        .gives("FAIL the marker of optrace.marked has the wrong frames");
    attempt(&[ADD], &[ADD, ADD]).gives("FAIL the profiler recorded the case's range 2 times");
    changed(ADD, "  * add", " torch.cuda.x@s.py:1; thread=2\n  * add")
        .gives("FAIL the profiler gives GPU work to torch.cuda.x, outside");
}

#[test]
fn a_marker_must_spell_out_its_path() {
    let damaged = |name, change: fn(&mut Range)| clean(BACKWARD).with(|it| change(it.range(name)));
    let path = |name| format!("FAIL the marker of {name} has the wrong frames");
    damaged("aten::mm", |it| it.marker.frames[1].call = 2).gives(&path("aten::mm"));
    damaged("aten::neg", |it| {
        it.marker.frames.insert(0, it.marker.own().clone())
    })
    .gives(&path("aten::neg"));
    let step = "autograd::engine::evaluate_function: MmBackward0";
    damaged(step, |it| drop(it.marker.frames.remove(1))).gives(&path(step));
    damaged("aten::mm", |it| it.parent += 1).gives("FAIL the parent id of aten::mm");
    damaged("aten::mm", |it| it.marker.backend = None)
        .gives("FAIL the marker of aten::mm does not end in |torch");
    damaged("aten::size", |it| {
        it.marker.frames[1].location = "aten:0".into()
    })
    .gives("FAIL aten::size has the sentinel aten:0 with 1");
    damaged("aten::sum", |it| {
        it.marker.frames[0].location = "aten.nested:0".into()
    })
    .gives("FAIL aten::sum has the sentinel aten.nested:0 with 0");
    damaged("torch.autograd.backward", |it| it.end = it.start + 1)
        .gives(&format!("FAIL {step} runs outside any marker"));
}

#[test]
fn a_backward_node_holds_the_last_operator_that_showed_its_number() {
    let wrong = "FAIL the marker of MmBackward0 has the wrong frames";
    changed(BACKWARD, "backward=5", "backward=6").gives(wrong);
    changed(BACKWARD, "aten::mm; seq=5", "aten::mm").gives(wrong);
    let borrowed = |it: &mut Evidence| {
        let step = it.event("aten::relu");
        (step.sequence, step.forward_thread) = (5, 1);
    };
    clean(BACKWARD).with(borrowed).gives("PASS");
    for node in ["GraphRoot", "DelayedError"] {
        let own = BACKWARD.replace("   MmBackward0;", &format!("   torch::autograd::{node};"));
        changed(&own, "backward=5", "backward=99").gives("PASS");
    }
}

#[test]
fn asynchronous_records_are_counted_and_own_nothing() {
    let outline = format!("{ADD}\n  gloo:all_reduce; async\n aten::t\n aten::neg; thread=2");
    clean(&outline).gives("PASS");
    for new in ["", "\n  gloo:all_reduce\n  gloo:all_reduce"] {
        changed(&outline, "\n  gloo:all_reduce; async", new).gives(TREES);
    }
    changed(&outline, "; async", "\n   * k")
        .gives("FAIL the profiler gives GPU work to the asynchronous record");
    let damaged =
        |change: fn(&mut Range)| clean(&outline).with(|it| change(it.range("gloo:all_reduce")));
    damaged(|it| it.end += 100 * STEP).gives("PASS");
    damaged(|it| it.thread = 2).gives("FAIL the marker of gloo:all_reduce has the wrong frames");
    damaged(|it| it.marker.backend = None)
        .gives("FAIL the marker of gloo:all_reduce does not end in");
}

#[test]
fn a_call_needs_its_marker_at_its_line_around_its_work() {
    let extent = "FAIL the marker nn.Module.Linear.forward does not hold exactly its call";
    changed(LINEAR, "forward@s.py:7", "forward@s.py:8")
        .gives("FAIL the marker nn.Module.Linear.forward is at s.py:8, but the call is at s.py:7");
    changed(LINEAR, "Linear.forward@", "Other.forward@")
        .gives("FAIL the marker nn.Module.Linear.forward is missing");
    for beside in ["\n  aten::t", "\n   aten::t", "\n  * k"] {
        clean(&format!("{LINEAR}{beside}")).gives(extent);
    }
    let verdict = changed(LINEAR, "optrace.marked", "other").result().verdict;
    assert_eq!(verdict.failures()[1], Failure::NoCallRange);

    let triton =
        "optrace.case scenario.t\n optrace.call triton.k s.py:2\n  triton.k@s.py:2\n   * k";
    clean(triton).gives("PASS");
    assert_eq!(clean(triton).result().operators, 0);
    changed(triton, "k@s.py:2", "k@s.py:3").gives("FAIL the marker triton.k is at s.py:3");
    clean(triton)
        .with(|it| it.range("triton.k").marker.backend = Some("torch"))
        .gives("FAIL the marker of triton.k does not end in |triton");
}

#[test]
fn a_marker_that_nothing_accounts_for_fails() {
    let scenario = ADD.replace("torch.ops.aten.add.Tensor", "scenario.x");
    let call = LINEAR.replace("nn.Module.Linear.forward", "torch.jit.trace");
    for (outline, extra, is_allowed) in [
        (ADD, "x@s.py:1", false),
        (ADD, "torch.Tensor.sum@s.py:1", false),
        (ADD, "optrace.x@s.py:1", false),
        (ADD, "torch.cuda.synchronize@s.py:1", true),
        (ADD, "torch.cuda.a@s.py:1\n  torch.cuda.b@s.py:1", true),
        (ADD, "torch.cuda.a@s.py:1\n  torch.cuda.a@s.py:1", false),
        (ADD, "torch.cuda.a@s.py:1\n  aten::t", false),
        (ADD, "my::op\n  torch.autograd.Function.apply@s.py:1", true),
        (
            ADD,
            "aten::t\n  torch.autograd.Function.apply@s.py:1",
            false,
        ),
        (ADD, "torch.autograd.Function.apply@s.py:1", false),
        (LINEAR, "torch.Tensor.sum@s.py:1", true),
        (LINEAR, "nn.Module.X.forward@s.py:1", false),
        (&call, "torch.jit.trace@s.py:1", false),
        (&scenario, "torch.autograd.backward@s.py:1", true),
        (&scenario, "torch.Tensor.sum@s.py:1", false),
    ] {
        let verdict = clean(&format!("{outline}\n {extra}")).result().verdict;
        let is_refused = matches!(verdict.failures(), [Failure::UnexpectedMarker { .. }]);
        assert_eq!(
            (verdict == Verdict::Pass, is_refused),
            (is_allowed, !is_allowed),
            "{extra}"
        );
    }
}

#[test]
fn the_workload_must_get_through_the_case_under_the_profiler() {
    let logged = |change: fn(&mut CaseLog)| {
        clean(LINEAR).with(|it| change(Arc::make_mut(&mut it.profiled).get_mut("linear").unwrap()))
    };
    logged(|it| it.done = false).gives("FAIL the workload ended in this case");
    logged(|it| it.error = Some("Boom".into()))
        .gives("FAIL it runs alone, but under the profiler it raised Boom");
    attempt(&[LINEAR], &[]).gives("FAIL the workload never reached");
}

#[test]
fn a_hole_in_the_reference_skips_but_hides_no_fault() {
    let holes: [fn(&mut Evidence); 5] = [
        |it| it.logged().events.retain(|event| event.name != "gemm"),
        |it| it.logged().events.clear(),
        |it| it.logged().error = Some("Boom".into()),
        |it| it.event("aten::t").end += 2 * STEP as i64,
        |it| it.event("gemm").kind = EventKind::GpuAnnotation,
    ];
    for hole in holes {
        clean(LINEAR).with(hole).gives(HOLE);
    }
    clean("optrace.case unmarked\n aten::t").gives(HOLE);

    changed(LINEAR, "* gemm", "> cudaLaunchKernel")
        .with(holes[0])
        .gives("FAIL aten::addmm launched a kernel, and the profiler lacks it");
    changed(LINEAR, "aten::t", "aten::x")
        .with(holes[0])
        .gives(TREES);
    changed(LINEAR, "* relu", "* gelu")
        .with(holes[0])
        .gives(WORK);
    let lost = |it: &mut Evidence| it.range("optrace.case linear").marker = Marker::parse("x");
    clean(LINEAR)
        .with(holes[1])
        .with(lost)
        .gives("FAIL the profiler did not record");
}

#[test]
fn the_reference_finds_an_owner_by_id_or_else_by_the_launch() {
    let (unlinked, launch) = (
        |it: &mut Evidence| it.event("add").linked = 0,
        "cudaLaunchKernel",
    );
    clean(ADD).without_event(launch).gives("PASS");
    clean(ADD).with(unlinked).gives("PASS");
    clean(ADD)
        .with(unlinked)
        .with(|it| it.event(launch).name = "hipLaunchKernel".into())
        .gives("PASS");
    clean(ADD)
        .with(unlinked)
        .with(|it| it.event(launch).name = "overhead".into())
        .gives(HOLE);
    clean(ADD)
        .with(unlinked)
        .with(|it| it.event(launch).os_thread = 2)
        .gives(HOLE);
    clean(&format!("{ADD}\n  mine; user\n   * k")).gives("PASS");
    // Work that was launched before the case is not the case's.
    changed(ADD, "\n  * add", "")
        .with(|it| it.event(launch).start = 0)
        .gives("PASS");
    clean(ADD)
        .with(|it| it.event(launch).start = 0)
        .without_event("add")
        .gives(WORK);

    let orphan = |evidence: Evidence| evidence.with(unlinked).without_event(launch);
    orphan(clean(ADD)).gives(HOLE);
    orphan(changed(ADD, "* add", "* sub")).gives("FAIL the profiler lacks a kernel add, which");
    orphan(changed(ADD, "* add", "* sub"))
        .with(|it| it.event("add").start = 0)
        .gives(HOLE);
}

#[test]
fn a_name_that_torch_profiler_left_mangled_is_compared_as_a_symbol() {
    changed(&ADD.replace("* add", "* _Zadd"), "_Zadd", "add").gives("PASS");
    changed(ADD, "* add", "* sub")
        .with(|it| it.kernel("sub").symbol = "add".into())
        .gives(WORK);
}

#[test]
fn an_operator_that_pytorch_does_not_report_is_skipped() {
    clean(&ADD.replace(" aten::add", " aten::add_"))
        .gives("SKIP no_reference_event: PyTorch reports no aten::add");
    clean(ADD)
        .with(|it| it.cases[0].skip = Some(SkipCategory::NoWork.because("why")))
        .gives("SKIP no_work: why");
}

#[test]
fn a_replayed_kernel_belongs_to_the_operator_that_captured_it() {
    let expected = "optrace.case scenario.graph
 aten::zero_
  * before
 > cudaStreamBeginCapture
 aten::mm
  > cudaLaunchKernel
  > cudaGetDevice
 aten::copy_
  > cudaMemcpyAsync
  > cudaMemsetAsync
 > cudaStreamEndCapture
 > cudaGraphLaunch gemm copy fill
 aten::neg
  * after";
    let got = (expected.replace(" gemm copy fill", ""))
        .replace("Kernel", "Kernel gemm")
        .replace("cpyAsync", "cpyAsync copy")
        .replace("setAsync", "setAsync fill");
    attempt(&[expected], &[&got]).gives("PASS");
    clean(expected).gives(WORK);
    attempt(&[expected], &[&got])
        .without_event("gemm")
        .gives(HOLE);
    clean("optrace.case scenario.graph\n > cudaGraphLaunch").gives(HOLE);
    clean(expected)
        .with(|it| it.device = Device::Rocm)
        .gives("PASS");
}

#[test]
fn an_operator_before_the_cases_range_is_not_the_cases() {
    let early = |it: &mut Evidence| {
        let mut event = it.event("aten::add").clone();
        (event.start, event.end, event.id) = (0, 1, 1);
        it.logged().events.insert(0, event);
    };
    clean(ADD).with(early).gives("PASS");
}
