//! Proof that a run can fail as a whole, or be inconclusive, on damaged copies of the recording.

use serde_json::json;

use crate::coverage::damage::{BACKWARD, LINEAR, assert_fails, kernel_events};
use crate::coverage::recording::Recording;
use crate::support::assert_has;
use crate::tests;

pub fn all() -> Vec<libtest_mimic::Trial> {
    tests![Nothing:
        no_sentinels,
        no_backward_sentinel,
        nothing_passed,
        a_hole_in_the_reference_skips_but_hides_no_fault,
        a_reference_without_kernels_is_inconclusive,
    ]
}

fn replace_in_markers(recording: &Recording, old: &[&str], new: &str) {
    let update =
        |old| format!("UPDATE rocpd_event$ SET extdata = replace(extdata, '@{old}', '@{new}');");
    for attempt in recording.attempts() {
        attempt.execute(&String::from_iter(old.iter().map(update)));
    }
}

fn no_sentinels() {
    let recording = Recording::whole();
    replace_in_markers(
        &recording,
        &[
            "aten:0",
            "aten.nested:0",
            "autograd.bwd:0",
            "autograd.engine:0",
        ],
        "x.py:1",
    );
    let judged = recording.judge(&[]);
    assert_eq!(
        (judged.status, judged.gates(), judged.names("PASS")),
        (1, vec!["sentinels", "no_failures"], vec![])
    );
    assert_has(&judged.text, "C++ tier signature: NONE");
    assert_has(
        &judged.text,
        &format!("... and {} more", judged.names("FAIL").len() - 48),
    );
}

fn no_backward_sentinel() {
    let recording = Recording::whole();
    replace_in_markers(
        &recording,
        &["autograd.bwd:0", "autograd.engine:0"],
        "aten.nested:0",
    );
    let judged = recording.judge(&["--exact", LINEAR]);
    assert_eq!(
        (judged.status, judged.gates(), judged.names("PASS")),
        (1, vec!["probe", "backward_sentinel"], vec![LINEAR])
    );
    assert_has(&judged.text, "FORWARD-ONLY");
    assert_has(&judged.text, "@autograd.bwd:0 x0, @autograd.engine:0 x0");
    assert!(recording.judge(&[]).names("FAIL").contains(&BACKWARD));
}

fn nothing_passed() {
    let recording = Recording::around(LINEAR);
    let case = json!({"name": "x", "kind": "aten", "skip": {"category": "no_work", "reason": ""}});
    recording.edit_plan(|plan| plan["cases"] = json!([case]));
    let judged = recording.judge(&[]);
    assert_eq!((judged.status, judged.gates()), (4, vec!["some_pass"]));
}

pub fn lose_reference_events(recording: &Recording, case: Option<&str>, kinds: &[&str]) {
    recording.edit_log("reference.jsonl", |entry| {
        if case.is_none_or(|case| entry["case"] == case) {
            entry["events"]
                .as_array_mut()
                .unwrap()
                .retain(|event| !kinds.iter().any(|kind| event["kind"] == *kind));
        }
    });
}

fn a_hole_in_the_reference_skips_but_hides_no_fault() {
    let recording = Recording::whole();
    lose_reference_events(&recording, Some(LINEAR), &["gpu"]);
    let judged = recording.judge(&[]);
    let case = judged
        .cases("SKIP")
        .into_iter()
        .find(|case| case["name"] == LINEAR)
        .unwrap();
    assert_eq!(
        (judged.status, &case["skip_category"]),
        (0, &json!("reference_incomplete"))
    );
    assert_fails(LINEAR, &["the operator trees differ"], |recording| {
        lose_reference_events(recording, Some(LINEAR), &["gpu"]);
        recording.remove(LINEAR, "aten::transpose");
    });
    // The reference lacks one kernel, and the profiler another.
    let case = "nn.Module.Sequential.__call__";
    assert_fails(case, &["the GPU work differs"], |recording| {
        recording.edit_log("reference.jsonl", |entry| {
            if entry["case"] == case {
                let events = entry["events"].as_array_mut().unwrap();
                events.remove(
                    events
                        .iter()
                        .position(|event| event["kind"] == "gpu")
                        .unwrap(),
                );
            }
        });
        recording.execute(&format!(
            "DELETE FROM rocpd_kernel_dispatch$ WHERE event_id IN {}",
            kernel_events(&recording.range(case, "aten::clamp_min"))
        ));
    });
}

/// If CUPTI fails both tools, their empty lists of kernels agree. That must not pass.
fn a_reference_without_kernels_is_inconclusive() {
    let recording = Recording::around(LINEAR);
    lose_reference_events(&recording, None, &["gpu", "runtime"]);
    recording.execute("DELETE FROM rocpd_kernel_dispatch$; DELETE FROM rocpd_memory_copy$");
    let judged = recording.judge(&[]);
    assert_eq!(
        (judged.status, judged.gates()),
        (4, vec!["reference", "some_pass"])
    );
}
