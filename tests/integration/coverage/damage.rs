//! Proof that a case can fail. Each test damages a good recording from a real GPU, and
//! demands exactly the failure that the damage deserves.

use std::fs;

use serde_json::json;

use crate::coverage::recording::{Range, Recording};
use crate::support::{assert_has, project};
use crate::tests;

pub fn all() -> Vec<libtest_mimic::Trial> {
    tests![Nothing:
        the_undamaged_recording_passes,
        an_operator_lost,
        an_operator_doubled,
        an_operator_renamed,
        two_operators_nested_the_wrong_way,
        an_operator_moved_into_its_sibling,
        an_operator_lost_on_autograds_thread,
        an_operator_passed_off_as_a_python_marker,
        an_asynchronous_record_lost,
        a_kernel_moved_to_a_neighbour,
        a_kernel_lost_doubled_or_renamed,
        a_stray_kernel_without_an_owner,
        a_copy_lost,
        a_module_marker_missing,
        an_inner_module_marker_missing,
        a_module_marker_missing_from_a_backward_cases_forward,
        a_module_marker_that_misses_its_work,
        kernels_at_impossible_times,
        a_marker_at_the_wrong_line,
        a_marker_with_the_wrong_path_or_parent,
        a_backward_node_linked_to_the_wrong_forward,
        a_case_missing_or_raising_under_the_profiler,
    ]
}

pub const LINEAR: &str = "nn.Module.Linear.__call__";
pub const BACKWARD: &str = "torch.Tensor.backward";

/// The damage must fail this case, no other, and no gate but the one on failures .
#[track_caller]
pub fn assert_fails(case: &str, reason: &[&str], damage: impl FnOnce(&Recording)) {
    let recording = Recording::around(case);
    damage(&recording);
    let judged = recording.judge(&[]);
    assert_eq!(
        (judged.status, judged.names("FAIL"), judged.gates()),
        (1, vec![case], vec!["no_failures"])
    );
    for part in reason {
        assert_has(&judged.text, part);
    }
    assert_has(
        &judged.text,
        &format!(
            "rerun: optrace-coverage --coverage-seed 1 --coverage-n 300 --device cuda --exact {case}"
        ),
    );
    assert_has(&judged.text, "1 case failed (seed 1, budget 300; ");
}

pub fn kernel_events(range: &Range) -> String {
    format!(
        "(SELECT id FROM rocpd_event WHERE stack_id = {} AND id != {})",
        range.id, range.event
    )
}

fn the_undamaged_recording_passes() {
    let judged = Recording::whole().judge(&[]);
    assert_eq!((judged.status, judged.gates()), (0, vec![]));
    let line = |case: &serde_json::Value| {
        format!(
            "{} {} {}\n",
            case["status"].as_str().unwrap(),
            case["name"].as_str().unwrap(),
            case["kernels"]
        )
    };
    let verdicts: String = judged.report["cases"]
        .as_array()
        .unwrap()
        .iter()
        .map(line)
        .collect();
    assert_eq!(
        verdicts,
        fs::read_to_string(project("golden/measured-rounds/verdicts.txt")).unwrap()
    );
    assert_has(&judged.text, "C++ tier signature: FULL");
    assert_has(&judged.text, "Argument gaps by family:");

    let one = Recording::around(LINEAR).judge(&["--exact", LINEAR, "--verbose"]);
    assert_has(&one.text, "Summary: 1 op — 1 PASS, 0 FAIL, 0 SKIP");
    assert_has(&one.text, "[match] kernels in both (1): ");
    assert!(!one.text.contains("Argument gaps") && !judged.text.contains("[match]"));
}

fn an_operator_lost() {
    assert_fails(
        LINEAR,
        &["the operator trees differ", "-          aten::transpose"],
        |recording| recording.remove(LINEAR, "aten::transpose"),
    );
}

fn an_operator_doubled() {
    assert_fails(LINEAR, &["+            aten::as_strided"], |recording| {
        let leaf = recording.range(LINEAR, "aten::as_strided");
        let (event, middle) = (
            recording.duplicate("rocpd_region", leaf.id),
            i64::midpoint(leaf.start, leaf.end),
        );
        recording.save(&Range {
            end: middle,
            ..leaf.clone()
        });
        recording.save(&Range {
            event,
            id: 1 << 40,
            start: middle,
            ..leaf
        });
    });
}

fn rename(recording: &Recording, case: &str, pairs: &[(&str, &str)]) {
    recording.edit_frames(case, |(name, _)| {
        if let Some((_, new)) = pairs.iter().find(|(old, _)| old == name) {
            *name = (*new).to_owned();
        }
    });
}

fn an_operator_renamed() {
    assert_fails(LINEAR, &["+        aten::mm"], |recording| {
        rename(recording, LINEAR, &[("aten::addmm", "aten::mm")])
    });
}

fn two_operators_nested_the_wrong_way() {
    assert_fails(LINEAR, &["the operator trees differ"], |recording| {
        rename(
            recording,
            LINEAR,
            &[
                ("aten::t", "aten::transpose"),
                ("aten::transpose", "aten::t"),
            ],
        );
    });
}

fn an_operator_moved_into_its_sibling() {
    assert_fails(
        LINEAR,
        &["-        aten::addmm", "+          aten::addmm"],
        |recording| {
            let (first, second) = (
                recording.range(LINEAR, "aten::t"),
                recording.range(LINEAR, "aten::addmm"),
            );
            recording.save(&Range {
                end: second.end + 1,
                ..first
            });
        },
    );
}

fn an_operator_lost_on_autograds_thread() {
    assert_fails(
        BACKWARD,
        &["the operator trees differ", "aten::expand"],
        |recording| recording.remove(BACKWARD, "aten::expand"),
    );
}

fn an_operator_passed_off_as_a_python_marker() {
    assert_fails(
        LINEAR,
        &["aten::invented has no C++ sentinel"],
        |recording| {
            let leaf = recording.range(LINEAR, "aten::as_strided");
            let frames = [
                &leaf.frames[..],
                &[("aten::invented".to_owned(), "1@x.py:1".to_owned())],
            ]
            .concat();
            let event = recording.duplicate("rocpd_region", leaf.id);
            recording.save(&Range {
                event,
                id: 1 << 40,
                parent: leaf.id,
                start: leaf.start + 1,
                end: leaf.end - 1,
                frames,
            });
        },
    );
}

fn an_asynchronous_record_lost() {
    let case = "torch.distributed.all_reduce";
    assert_fails(case, &["-(asynchronous) nccl:all_reduce x1"], |recording| {
        recording.execute(&format!(
            "DELETE FROM rocpd_region$ WHERE event_id = {}",
            recording.range(case, "nccl:all_reduce").event
        ));
    });
}

fn a_kernel_moved_to_a_neighbour() {
    for neighbour in ["aten::t", "aten::linear"] {
        assert_fails(
            LINEAR,
            &["the GPU work differs", "-          * kernel "],
            |recording| {
                let (owner, neighbour) = (
                    recording.range(LINEAR, "aten::addmm"),
                    recording.range(LINEAR, neighbour),
                );
                recording.execute(&format!(
                    "UPDATE rocpd_event$ SET stack_id = {0}, parent_stack_id = {0} WHERE id IN {1}",
                    neighbour.id,
                    kernel_events(&owner)
                ));
            },
        );
    }
}

fn a_kernel_lost_doubled_or_renamed() {
    let owner = |recording: &Recording| recording.range(LINEAR, "aten::addmm");
    assert_fails(LINEAR, &["-          * kernel "], |recording| {
        recording.execute(&format!(
            "DELETE FROM rocpd_kernel_dispatch$ WHERE event_id IN {}",
            kernel_events(&owner(recording))
        ));
    });
    assert_fails(LINEAR, &["+          * kernel "], |recording| {
        recording.duplicate("rocpd_kernel_dispatch", owner(recording).id);
    });
    assert_fails(
        LINEAR,
        &["-          * kernel ", "+          * kernel "],
        |recording| {
            let other = "(SELECT min(id) FROM rocpd_info_kernel_symbol)";
            recording.execute(&format!(
                "UPDATE rocpd_kernel_dispatch$ SET kernel_id = {other} WHERE event_id IN {}",
                kernel_events(&owner(recording))
            ));
        },
    );
}

fn a_stray_kernel_without_an_owner() {
    assert_fails(LINEAR, &["GPU work without an owner"], |recording| {
        let event = recording.duplicate(
            "rocpd_kernel_dispatch",
            recording.range(LINEAR, "aten::addmm").id,
        );
        recording.execute(&format!(
            "UPDATE rocpd_event$ SET stack_id = 0, parent_stack_id = 0 WHERE id = {event}"
        ));
    });
}

fn a_copy_lost() {
    let case = "torch.distributed.all_gather";
    assert_fails(case, &["the GPU work differs", "* copy"], |recording| {
        recording.execute(&format!(
            "DELETE FROM rocpd_memory_copy$ WHERE event_id IN {}",
            kernel_events(&recording.range(case, "aten::copy_"))
        ));
    });
}

fn a_module_marker_missing() {
    assert_fails(
        LINEAR,
        &["the marker nn.Module.Linear.forward is missing"],
        |recording| recording.remove(LINEAR, "nn.Module.Linear.forward"),
    );
}

fn an_inner_module_marker_missing() {
    let case = "nn.Module.Sequential.__call__";
    assert_fails(
        case,
        &["the marker nn.Module.ReLU.forward is missing"],
        |recording| recording.remove(case, "nn.Module.ReLU.forward"),
    );
}

fn a_module_marker_missing_from_a_backward_cases_forward() {
    assert_fails(
        BACKWARD,
        &["the marker nn.Module.Linear.forward is missing"],
        |recording| recording.remove(BACKWARD, "nn.Module.Linear.forward"),
    );
}

fn a_module_marker_that_misses_its_work() {
    let case = "nn.Module.Sequential.__call__";
    assert_fails(
        case,
        &["the marker nn.Module.Linear.forward does not hold exactly its call"],
        |recording| {
            let [linear, relu] = ["Linear", "ReLU"]
                .map(|class| recording.range(case, &format!("nn.Module.{class}.forward")));
            recording.save(&Range {
                end: relu.end + 1,
                ..linear
            });
        },
    );
}

fn kernels_at_impossible_times() {
    assert_fails(
        LINEAR,
        &["not between its launch and the case's end"],
        |recording| {
            let events = kernel_events(&recording.range(LINEAR, "aten::addmm"));
            recording.execute(&format!(
                "UPDATE rocpd_kernel_dispatch$ SET start = 0, end = 0 WHERE event_id IN {events}"
            ));
        },
    );
}

fn a_marker_at_the_wrong_line() {
    assert_fails(
        LINEAR,
        &["is at structural.py:1, but the call is at structural.py:"],
        |recording| {
            recording.edit_frames(LINEAR, |(name, context)| {
                if name == "nn.Module.Linear.forward" {
                    *context = "4@structural.py:1".to_owned();
                }
            });
        },
    );
}

fn a_marker_with_the_wrong_path_or_parent() {
    assert_fails(
        LINEAR,
        &["the marker of aten::addmm has the wrong frames around it"],
        |recording| {
            let mut range = recording.range(LINEAR, "aten::addmm");
            range.frames.remove(2);
            recording.save(&range);
        },
    );
    assert_fails(LINEAR, &["the parent id of aten::addmm"], |recording| {
        recording.save(&Range {
            parent: recording.range(LINEAR, "aten::t").id,
            ..recording.range(LINEAR, "aten::addmm")
        });
    });
}

fn a_backward_node_linked_to_the_wrong_forward() {
    assert_fails(
        BACKWARD,
        &["the marker of AddmmBackward0 has the wrong frames around it"],
        |recording| {
            for mut range in recording.ranges(BACKWARD) {
                if let Some(node) = range
                    .frames
                    .iter()
                    .position(|(name, _)| name == "AddmmBackward0")
                {
                    range.frames[node - 1].0 = "aten::t".to_owned();
                    recording.save(&range);
                }
            }
        },
    );
}

fn a_case_missing_or_raising_under_the_profiler() {
    assert_fails(LINEAR, &["did not record the case's range"], |recording| {
        recording.remove(LINEAR, &format!("optrace.case {LINEAR}"))
    });
    assert_fails(
        LINEAR,
        &["under the profiler it raised Boom"],
        |recording| {
            recording.edit_log("profiled.jsonl", |entry| {
                if entry["case"] == LINEAR {
                    entry["error"] = json!("Boom");
                }
            });
        },
    );
}
