//! Retries and probes on a GPU, in runs whose attempts are copies of the golden recording.

use std::fs;

use serde_json::{Value, json};

use crate::coverage::damage::{LINEAR, kernel_events};
use crate::coverage::gates::lose_reference_events;
use crate::coverage::recording::{Judged, Recording};
use crate::support::{COVERAGE, assert_has, run};
use crate::tests;

pub fn all() -> Vec<libtest_mimic::Trial> {
    tests![Nothing:
        a_flaky_failure_names_the_side_that_varied,
        a_hole_in_the_reference_is_skipped_only_if_it_stays,
        both_sides_must_see_a_kernel_before_and_after,
        a_crash_voids_its_neighbours_and_needs_a_probe_after_it,
        a_crash_of_the_reference_excuses_no_fault_of_the_profiler,
        a_crash_of_the_reference_excuses_no_failure_of_a_neighbour,
        a_case_that_the_reference_lacks_must_still_be_in_the_trace,
        a_folder_of_format_1_or_none_cannot_be_resumed,
    ]
}

/// The recording has no first probe, so this case plays the part.
const STAND_IN: &str = "nn.Module.SiLU.__call__";

fn attempt() -> Recording {
    let recording = Recording::unpack();
    for log in ["reference.jsonl", "profiled.jsonl"] {
        let text = fs::read_to_string(recording.path(log)).unwrap();
        fs::write(recording.path(log), text.replace(STAND_IN, "probe.first")).unwrap();
    }
    recording.execute(&format!(
        "UPDATE rocpd_event$ SET extdata = replace(extdata, '{STAND_IN}', 'probe.first')"
    ));
    recording
}

/// Judges a run of one case, or of two.
fn judge(cases: &[&str], attempts: Vec<Recording>) -> Judged {
    let cases: Vec<_> = cases
        .iter()
        .map(|name| json!({"name": name, "kind": "structural"}))
        .collect();
    let run = Recording::unpack();
    run.edit_plan(|plan| (plan["schema"], plan["cases"]) = (json!(2), json!(cases)));
    fs::create_dir(run.path("attempts")).unwrap();
    for (index, attempt) in attempts.iter().enumerate() {
        let failures: Value =
            serde_json::from_slice(&fs::read(attempt.path("failures.json")).unwrap()).unwrap();
        fs::write(
            attempt.path("attempt.json"),
            json!({"cases": cases, "failures": failures}).to_string(),
        )
        .unwrap();
        fs::rename(
            attempt.folder.path(),
            run.path(&format!("attempts/{:04}", index + 1)),
        )
        .unwrap();
    }
    run.judge(&[])
}

fn without_kernels(case: &str, operator: &str) -> Recording {
    let recording = attempt();
    for range in recording
        .ranges(case)
        .iter()
        .filter(|range| range.name() == operator)
    {
        let events = kernel_events(range);
        recording.execute(&format!(
            "DELETE FROM rocpd_kernel_dispatch$ WHERE event_id IN {events}"
        ));
    }
    recording
}

fn reference_without(case: &str, kinds: &[&str]) -> Recording {
    let recording = attempt();
    lose_reference_events(&recording, Some(case), kinds);
    recording
}

fn a_flaky_failure_names_the_side_that_varied() {
    for (first, side) in [
        (without_kernels(LINEAR, "aten::addmm"), "profiler"),
        (reference_without(LINEAR, &["gpu", "runtime"]), "reference"),
    ] {
        let judged = judge(&[LINEAR], vec![first, attempt()]);
        let case = judged.case(LINEAR);
        assert_eq!(
            json!([
                judged.status,
                case["status"],
                case["flaky"],
                case["attempts"][1]["status"]
            ]),
            json!([1, "FAIL", side, "PASS"])
        );
        assert_has(
            case["attempts"][0]["reason"].as_str().unwrap(),
            "the GPU work differs",
        );
        assert_has(&judged.text, "flaky: it passed in a fresh process");
    }
}

fn a_hole_in_the_reference_is_skipped_only_if_it_stays() {
    let hole = || reference_without(LINEAR, &["gpu"]);
    assert_eq!(judge(&[LINEAR], vec![hole(), attempt()]).status, 0);
    let judged = judge(&[LINEAR], vec![hole(), hole()]);
    assert_eq!(
        json!([judged.status, judged.case(LINEAR)["skip_category"]]),
        json!([4, "reference_incomplete"])
    );
}

fn both_sides_must_see_a_kernel_before_and_after() {
    let judged = judge(
        &[LINEAR],
        vec![without_kernels("probe.first", "aten::silu")],
    );
    assert_eq!((judged.status, judged.gates()), (1, vec!["probe"]));
    let unrecorded = attempt();
    unrecorded.remove("probe", "optrace.case probe");
    assert_eq!(judge(&[LINEAR], vec![unrecorded]).gates(), ["probe"]);

    for probe in ["probe.first", "probe"] {
        let blind = || reference_without(probe, &["gpu", "runtime"]);
        let judged = judge(&[LINEAR], vec![blind(), blind()]);
        assert_eq!(
            (judged.status, judged.gates(), judged.names("PASS")),
            (4, vec!["reference", "some_pass"], vec![])
        );
        assert_eq!(judge(&[LINEAR], vec![blind(), attempt()]).status, 0);
    }
}

fn a_crash_voids_its_neighbours_and_needs_a_probe_after_it() {
    let neighbour = "nn.Module.GELU.__call__";
    // The crash took the neighbour's kernel with it.
    let crashed = || {
        let recording = without_kernels(neighbour, "aten::gelu");
        recording.edit_log("profiled.jsonl", |entry| {
            entry["done"] = json!(entry["case"] != LINEAR)
        });
        recording
    };
    let judged = judge(&[neighbour, LINEAR], vec![crashed()]);
    assert_eq!(
        (judged.gates(), judged.names("SKIP")),
        (vec!["no_failures", "complete"], vec![neighbour])
    );
    let judged = judge(&[neighbour, LINEAR], vec![crashed(), attempt()]);
    assert_eq!(
        (judged.gates(), judged.names("PASS")),
        (vec!["no_failures"], vec![neighbour])
    );
}

fn a_crash_of_the_reference_excuses_no_fault_of_the_profiler() {
    let first = attempt();
    first.edit_log("reference.jsonl", |entry| {
        entry["done"] = json!(entry["case"] != LINEAR)
    });
    fs::write(
        first.path("failures.json"),
        r#"{"profiler": "it ended with 9"}"#,
    )
    .unwrap();
    let judged = judge(&[LINEAR], vec![first, attempt()]);
    assert_eq!(
        (judged.gates(), judged.names("PASS")),
        (vec!["profiler_exit"], vec![LINEAR])
    );
}

fn a_folder_of_format_1_or_none_cannot_be_resumed() {
    let recording = Recording::unpack();
    for (folder, cause) in [
        ("", "is from an older optrace"),
        ("profile", "there is no run to resume"),
    ] {
        let ran = run(&duct::cmd!(COVERAGE, "--resume", recording.path(folder)));
        assert_eq!(ran.status, 2);
        assert_has(&ran.stderr, cause);
    }
}

fn a_crash_of_the_reference_excuses_no_failure_of_a_neighbour() {
    let neighbour = "nn.Module.GELU.__call__";
    let first = without_kernels(neighbour, "aten::gelu");
    first.edit_log("reference.jsonl", |entry| {
        entry["done"] = json!(entry["case"] != LINEAR)
    });
    let judged = judge(&[neighbour, LINEAR], vec![first, attempt()]);
    assert_eq!(
        (judged.names("FAIL"), judged.names("PASS")),
        (vec![neighbour], vec![LINEAR])
    );
}

fn a_case_that_the_reference_lacks_must_still_be_in_the_trace() {
    let first = reference_without(LINEAR, &["operator"]);
    first.remove(LINEAR, &format!("optrace.case {LINEAR}"));
    let judged = judge(&[LINEAR], vec![first, attempt()]);
    assert_eq!(judged.names("FAIL"), [LINEAR]);
}
