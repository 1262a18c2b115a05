//! Other profilers, which are judged on what they promise, and AMD's rule.

use super::*;

const TREES: &str = "FAIL the operator trees differ";

/// rocprof-compute has the workload's ranges as plain texts, which are in no marker's path.
fn of_compute(mut evidence: Evidence) -> Evidence {
    evidence.method.tool = Tool::RocprofCompute;
    for range in &mut evidence.process().ranges {
        if range.name().starts_with("optrace.") {
            range.marker = Marker::parse(range.name());
            continue;
        }
        let frames = &mut range.marker.frames;
        frames.retain(|frame| !frame.name.starts_with("optrace."));
        frames[0].location = frames[0].location.replace(".nested", "");
    }
    evidence
}

fn of_nvtx(mut evidence: Evidence) -> Evidence {
    evidence.method.tool = Tool::EmitNvtx;
    for range in &mut evidence.process().ranges {
        range.marker = Marker::parse(range.name());
    }
    evidence
}

#[test]
fn rocprof_compute_owes_no_copies_and_no_users_ranges() {
    of_compute(clean(LINEAR)).gives("PASS");
    of_compute(changed(LINEAR, " copy", "")).gives("PASS");
    of_compute(changed(LINEAR, "* relu", "* gelu")).gives("FAIL the GPU work differs");
    of_compute(changed(LINEAR, "aten::t", "aten::x")).gives(TREES);
    let user =
        format!("{ADD}\n  mine; user\n   aten::t\n   * k\n unheard; user async\n heard; async");
    of_compute(attempt(
        &[&user],
        &[&format!("{ADD}\n  aten::t\n  * k\n heard")],
    ))
    .gives("PASS");
    of_compute(attempt(&[&user], &[&format!("{ADD}\n  aten::t\n  * k")])).gives(TREES);
    // A range stays if its work would have nowhere to go.
    of_compute(attempt(
        &[&format!("{ADD}\n mine; user thread=2\n  * k")],
        &[ADD],
    ))
    .gives(TREES);
    of_compute(attempt(&[&format!("{ADD}\n mine; user thread=2")], &[ADD])).gives("PASS");
}

#[test]
fn rocprof_compute_owes_the_frames_of_a_markers_own_thread() {
    let outline = format!(
        "{ADD}\n torch.any@s.py:1\n  autograd::engine::evaluate_function: B; thread=2\n   B; backward=1\n   autograd::engine::evaluate_function: C"
    );
    of_compute(clean(&outline)).gives("PASS");
    let longer = |name, place| {
        of_compute(clean(&outline)).with(|it| {
            let frames = &mut it.range(name).marker.frames;
            frames.insert(place, Marker::parse("extra").own().clone());
        })
    };
    longer("B", 2).gives("PASS");
    for (name, place) in [
        ("B", 0),
        ("aten::add", 0),
        ("autograd::engine::evaluate_function: C", 2),
    ] {
        longer(name, place).gives(&format!("FAIL the marker of {name} has the wrong frames"));
    }
    for stranger in ["x@s.py:1", "optrace@s.py:1"] {
        of_compute(clean(&format!("{ADD}\n {stranger}"))).gives("FAIL");
    }
    let plain = |it: &mut Evidence| it.range("torch.any").marker = Marker::parse("x");
    of_compute(clean(&format!("{ADD}\n torch.any@s.py:1")))
        .with(plain)
        .gives("FAIL x has no C++ sentinel");
}

#[test]
fn emit_nvtx_owes_only_what_is_around_a_kernel() {
    let outline = format!(
        "{ADD}\n  aten::t\n  > cudaMemcpyAsync copy\n gloo; async\n B; engine\n  aten::mm\n   * gemm"
    );
    let busy = format!("{ADD}\n B\n  aten::mm\n   * gemm");
    of_nvtx(attempt(&[&outline], &[&busy])).gives("PASS");
    of_nvtx(attempt(&[&outline], &[ADD])).gives(TREES);
    let unseen = |outline: &str| {
        of_nvtx(clean(outline)).with(|it| {
            it.range("optrace.case torch.ops.aten.add.Tensor").marker = Marker::parse("x")
        })
    };
    unseen(ADD).gives("FAIL the profiler has no kernel in this case, and torch.profiler has 1");
    unseen(&ADD.replace("\n  * add", "")).gives("SKIP nothing_promised");
    unseen(ADD)
        .without_event("add")
        .gives("FAIL the profiler has no kernel in this case");

    let with_a_hole = |got: &str| of_nvtx(attempt(&[&outline], &[got])).without_event("gemm");
    with_a_hole(&busy).gives("SKIP reference_incomplete");
    with_a_hole(&busy.replace("* add", "* sub")).gives("FAIL the profiler lacks a kernel add");
}

#[test]
fn the_overlap_rule_asks_for_one_kernel_under_a_marker_of_the_cases_name() {
    let overlap = |evidence: Evidence| evidence.with(|it| it.method.rule = Rule::Overlap);
    let nested = ADD.replace("  * add", "  aten::inner\n   * add\n * beside");
    for tool in [|evidence| evidence, of_nvtx] {
        overlap(tool(attempt(&[ADD], &[&nested]))).gives("PASS");
        let elsewhere = ADD.replace(
            "  * add",
            " * add\n aten::add; thread=2\n  x; thread=3\n   * add",
        );
        overlap(tool(attempt(&[ADD], &[&elsewhere])))
            .gives("FAIL by the overlap rule, its markers have no kernel");
    }
    overlap(changed(ADD, "* add", "* sub"))
        .gives("FAIL by the overlap rule, its markers have none of");
    overlap(changed(ADD, " aten::add", " aten::sub"))
        .gives("FAIL by the overlap rule, no marker has its name");
    overlap(clean(ADD))
        .without_event("add")
        .gives("SKIP reference_incomplete");
    overlap(attempt(&[ADD], &[ADD, ADD])).gives("PASS");
    overlap(clean(
        "optrace.case torch.compile\n optrace.call torch.compile",
    ))
    .gives("SKIP structural_marker_gap");
}
