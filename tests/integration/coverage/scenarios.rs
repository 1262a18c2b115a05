//! The scenarios: run on the CPU, and judged again from a GPU's recording, whole and damaged.

use serde_json::json;

use crate::coverage::damage::kernel_events;
use crate::coverage::harness::judge;
use crate::coverage::recording::{Range, Recording};
use crate::support::{COVERAGE, assert_has, project, run};
use crate::tests;

pub fn all() -> Vec<libtest_mimic::Trial> {
    tests![Nothing:
        those_for_a_cpu_pass,
        the_gpus_recording_passes,
        replayed_kernels_left_under_the_replay,
        replayed_kernels_under_the_wrong_captor,
        a_replay_that_the_reference_lacks_is_no_pass,
        a_triton_kernel_beside_its_marker,
        an_extra_kernel_with_an_owner_outside_the_case,
        a_marker_doubled_or_unknown,
        a_triton_marker_missing_or_of_another_backend,
        a_backward_node_paired_with_the_other_threads_forward,
    ]
}

const GRAPH: &str = "scenario.graph.training";
const TRITON: &str = "scenario.triton.kernel";
const THREADS: &str = "scenario.threads.two_models";

#[track_caller]
fn assert_fails(case: &str, reason: &str, damage: impl FnOnce(&Recording)) {
    let recording = Recording::of_scenarios();
    damage(&recording);
    let judged = recording.judge(&[]);
    assert_eq!((judged.status, judged.names("FAIL")), (1, vec![case]));
    assert_has(&judged.text, reason);
}

fn move_work(recording: &Recording, from: &Range, to: i64) {
    recording.execute(&format!(
        "UPDATE rocpd_event$ SET stack_id = {to} WHERE id IN {}",
        kernel_events(from)
    ));
}

fn those_for_a_cpu_pass() {
    // Inductor cannot cope with the quotes in the name of an `Out`.
    let flags = ["scenario", "--skip=.fault.", "--skip=.model."];
    let judged = judge(tempfile::tempdir().unwrap().path(), &flags);
    assert_eq!(
        (judged.status, judged.names("PASS").len()),
        (0, 9),
        "{}",
        judged.text
    );
    assert!(
        judged
            .cases("PASS")
            .iter()
            .all(|case| case["kind"] == "scenario")
    );
    for part in ["5  needs_gpu", "5 ignored", "only operators were checked"] {
        assert_has(&judged.text, part);
    }
    let (report, case) = (&judged.report, judged.case(TRITON));
    assert_eq!(
        json!([
            report["schema"],
            report["seed"],
            report["device"],
            case["skip_category"],
            case["kernels"]
        ]),
        json!([1, 7, "cpu", "needs_gpu", 0])
    );
}

fn the_gpus_recording_passes() {
    let judged = Recording::of_scenarios().judge(&[]);
    assert_eq!((judged.status, judged.names("PASS").len()), (0, 12));
    assert!(judged.cases("PASS").iter().all(|case| case["kernels"] != 0));

    let packed = run(&duct::cmd!(
        COVERAGE,
        "--judge",
        project("golden/scenarios-0.1.0")
    ));
    assert_eq!(packed.status, 0, "{}", packed.stderr);
    assert_has(&packed.stdout, "12 PASS, 0 FAIL");
}

fn replayed_kernels_left_under_the_replay() {
    assert_fails(GRAPH, "the GPU work differs", |recording| {
        let replay = recording.range(GRAPH, "torch.cuda.CUDAGraph.replay");
        move_work(recording, &recording.range(GRAPH, "aten::tanh"), replay.id);
    });
}

fn replayed_kernels_under_the_wrong_captor() {
    assert_fails(GRAPH, "the GPU work differs", |recording| {
        let neighbour = recording.range(GRAPH, "aten::addmm");
        move_work(
            recording,
            &recording.range(GRAPH, "aten::tanh"),
            neighbour.id,
        );
    });
}

fn a_replay_that_the_reference_lacks_is_no_pass() {
    let recording = Recording::of_scenarios();
    recording.edit_log("reference.jsonl", |entry| {
        if entry["case"] == GRAPH {
            let events = entry["events"].as_array_mut().unwrap();
            let is_work = |event: &serde_json::Value| event["kind"] == "gpu";
            events.remove(events.iter().rposition(is_work).unwrap());
        }
    });
    let judged = recording.judge(&[]);
    assert_eq!(judged.names("SKIP"), [GRAPH]);
    assert_has(&judged.text, "records of its replay");
}

fn a_triton_kernel_beside_its_marker() {
    assert_fails(TRITON, "does not hold exactly its call", |recording| {
        let marker = recording.range(TRITON, "triton.JITFunction.double");
        move_work(recording, &marker, marker.parent);
    });
}

fn a_triton_marker_missing_or_of_another_backend() {
    let marker = "triton.JITFunction.double";
    assert_fails(TRITON, &format!("{marker} is missing"), |recording| {
        recording.remove(TRITON, marker);
    });
    assert_fails(TRITON, "does not end in |triton", |recording| {
        recording
            .execute("UPDATE rocpd_event$ SET extdata = replace(extdata, '|triton', '|torch')");
    });
}

fn a_backward_node_paired_with_the_other_threads_forward() {
    assert_fails(THREADS, "TanhBackward0 has the wrong frames", |recording| {
        let mut node = recording.range(THREADS, "TanhBackward0");
        let other = recording.range(THREADS, "SigmoidBackward0");
        let forward = node.frames.len() - 3..node.frames.len() - 1;
        assert_eq!(other.frames[forward.end - 1].0, "aten::sigmoid");
        node.frames[forward.clone()].clone_from_slice(&other.frames[forward]);
        recording.save(&node);
    });
}

fn an_extra_kernel_with_an_owner_outside_the_case() {
    assert_fails(TRITON, "to aten::mul outside the case", |recording| {
        let marker = recording.range(TRITON, "triton.JITFunction.double");
        let event = recording.duplicate("rocpd_kernel_dispatch", marker.id);
        // In the trimmed recording, only the probe's ranges belong to no judged case.
        let stale = recording.range("probe.first", "aten::mul");
        recording.execute(&format!(
            "UPDATE rocpd_event$ SET stack_id = {} WHERE id = {event}; \
             UPDATE rocpd_kernel_dispatch$ SET dispatch_id = 999999 WHERE event_id = {event}",
            stale.id
        ));
    });
}

fn a_marker_doubled_or_unknown() {
    let reason = "is no marker that this case can have";
    assert_fails(GRAPH, reason, |recording| {
        let mut inner = recording.range(GRAPH, "torch.cuda.CUDAGraph.replay");
        inner.event = recording.duplicate("rocpd_region", inner.id);
        (inner.parent, inner.id) = (inner.id, 999_999);
        (inner.start, inner.end) = (inner.end - 2, inner.end - 1);
        inner.frames.push(inner.frames.last().unwrap().clone());
        recording.save(&inner);
    });
    let compiled = "scenario.compile.training";
    assert_fails(compiled, reason, |recording| {
        recording.edit_frames(compiled, |(name, _)| {
            *name = name.replace("Function.apply", "nonsense");
        });
    });
}
