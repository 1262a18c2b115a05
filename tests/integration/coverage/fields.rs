//! Faults that leave every name, count and owner as it is. Each must fail all the same.

use std::fs;

use serde_json::{Value, json};

use crate::coverage::damage::{LINEAR, kernel_events};
use crate::coverage::gates::lose_reference_events;
use crate::coverage::harness::{ADD, judge, replayed};
use crate::coverage::recording::{Judged, Recording};
use crate::support::{COVERAGE, OPTRACE, Out, assert_has, project, run};
use crate::tests;

pub fn all() -> Vec<libtest_mimic::Trial> {
    tests![Nothing:
        a_real_profiler_that_changes_results_or_copies_an_old_trace_fails,
        the_recordings_pass_with_all_that_they_say_checked,
        no_damage_to_any_field_of_the_recordings_goes_unseen,
        wrong_times_fail,
        wrong_launches_and_details_fail,
        a_loss_outside_the_measured_round_fails,
        other_results_and_another_process_fail,
        a_launch_whose_kernel_both_sides_lack_fails,
        only_the_runs_without_the_profiler_show_a_busy_machine,
        what_the_trace_lacks_or_the_judge_does_not_know_is_listed,
        a_folder_of_the_first_release_is_judged_on_what_it_holds,
        a_run_without_an_outcome_still_writes_its_reports,
        an_unreadable_trace_is_called_that,
    ]
}

const KERNELS: &str = "UPDATE rocpd_kernel_dispatch$ SET";
const NOT_THE_PROBES: &str =
    "WHERE kernel_id NOT IN (SELECT id FROM kernel_symbols WHERE display_name LIKE 'optrace%')";

fn damaged(sql: &str) -> Judged {
    let recording = Recording::in_full(LINEAR);
    recording.execute(sql);
    recording.judge(&[])
}

#[track_caller]
fn assert_each_fails(faults: &[(&str, &str)]) {
    for (sql, reason) in faults {
        let judged = damaged(sql);
        assert_eq!(judged.status, 1, "{sql}");
        assert_has(&judged.text, reason);
    }
}

fn unchecked(judged: &Judged) -> Vec<&str> {
    let all = judged.report["not_checked"].as_array().unwrap().iter();
    all.map(|it| it.as_str().unwrap()).collect()
}

fn the_recordings_pass_with_all_that_they_say_checked() {
    for folder in ["golden/cuda", "golden/scenarios"] {
        let judged = Judged::of(|report| {
            duct::cmd!(
                COVERAGE,
                "--judge",
                project(folder),
                "--report-json",
                report
            )
        });
        assert_eq!(
            (judged.status, judged.names("FAIL")),
            (0, vec![]),
            "{}",
            judged.text
        );
        // What is left concerns single cases, and names them.
        assert!(
            unchecked(&judged).iter().all(|it| it.contains(", in ")),
            "{}",
            judged.text
        );
        assert!(judged.report["overhead"]["ratio"].as_f64().unwrap() > 0.0);
        assert_eq!(judged.release(), "inconclusive");
        assert!(!judged.text.contains("inconclusive"));
        let last = judged.text.lines().last().unwrap();
        assert_has(
            last,
            "Result: passed: the profiler agreed with torch.profiler on ",
        );
        assert_has(
            last,
            "; before a release, run every case with --coverage-all.",
        );
    }
}

fn no_damage_to_any_field_of_the_recordings_goes_unseen() {
    let recording = Recording::of("golden/cuda", LINEAR);
    let mut kept = Vec::new();
    for (index, attempt) in recording.attempts().enumerate() {
        let folder = attempt.profile().with_file_name("");
        let mut names = Vec::new();
        attempt.edit_attempt(|it| {
            names.extend(
                it["cases"]
                    .as_array()
                    .unwrap()
                    .iter()
                    .map(|case| case["name"].clone()),
            )
        });
        match index == 0 || names.contains(&json!(LINEAR)) {
            true => kept.extend(names),
            false => fs::remove_dir_all(folder).unwrap(),
        }
    }
    recording.edit_plan(|plan| {
        plan["cases"]
            .as_array_mut()
            .unwrap()
            .retain(|case| kept.contains(&case["name"]))
    });
    let judged = recording.judge(&["--self-test"]);
    assert_eq!(judged.status, 0, "{}", judged.text);
    let plantings = judged.report["self_test"].as_array().unwrap();
    assert_eq!(plantings.len(), 12);
    let swept = plantings[11]["detail"].as_str().unwrap();
    assert!(
        swept.split(' ').next().unwrap().parse::<u32>().unwrap() > 750,
        "{swept}"
    );
}

fn wrong_times_fail() {
    let by_the_timer = "by the GPU's own timer";
    let everything = ["region", "kernel_dispatch", "memory_copy", "info_process"].map(|table| {
        format!("UPDATE rocpd_{table}$ SET start = start * 11 / 10, end = end * 11 / 10;")
    });
    assert_each_fails(&[
        (
            &format!("{KERNELS} end = start + (end - start) * 11 / 10"),
            by_the_timer,
        ),
        (
            &format!("{KERNELS} end = start + (end - start) * 9 / 10"),
            by_the_timer,
        ),
        (
            &format!("{KERNELS} end = start + (end - start) * 11 / 10 {NOT_THE_PROBES}"),
            "kernels last 1.1",
        ),
        (
            &format!("{KERNELS} end = start + 1500 {NOT_THE_PROBES}"),
            "Gate times",
        ),
        (
            &format!("{KERNELS} start = start - 15000000, end = end - 15000000"),
            "FAIL",
        ),
        (&everything.concat(), "by the workload's clock"),
        ("UPDATE rocpd_memory_copy$ SET end = start", "no length"),
        (
            "UPDATE rocpd_region$ SET end = start + (end - start) * 8 / 10 WHERE event_id IN \
            (SELECT id FROM rocpd_event WHERE extdata LIKE '%aten::erfinv_:#%')",
            "by the workload's clock aten::erfinv_",
        ),
    ]);
    let case = "nn.Module.Sequential.__call__";
    let recording = Recording::in_full(case);
    let [first, second] =
        ["aten::addmm", "aten::clamp_min"].map(|name| kernel_events(&recording.range(case, name)));
    recording.execute(&format!(
        "{KERNELS} (start, end) = (SELECT end + 1, end + 900 FROM rocpd_kernel_dispatch WHERE event_id IN {second}) \
        WHERE event_id IN {first}"
    ));
    recording
        .judge(&[])
        .assert_fails_only(case, "in another order");
}

/// The self-test damages every single field. These take several at once to stay consistent.
fn wrong_launches_and_details_fail() {
    let plant = |key: &str| {
        format!(
            "UPDATE rocpd_event$ SET extdata = json_set(extdata, char(36) || '.{key}', json('true')) WHERE extdata LIKE '%/aten::addmm:#%'"
        )
    };
    assert_each_fails(&[
        (
            &format!("{KERNELS} stream_id = 7, queue_id = 7"),
            "on other streams",
        ),
        (
            &format!(
                "{KERNELS} grid_size_x = 2 * grid_size_x, workgroup_size_x = 2 * workgroup_size_x"
            ),
            "launched otherwise",
        ),
        (
            "UPDATE rocpd_memory_copy$ SET src_agent_id = 1, dst_agent_id = 0, name_id = (SELECT id FROM rocpd_string \
            WHERE string = 'MEMORY_COPY_DEVICE_TO_HOST') WHERE src_agent_id = 0",
            "+aten::copy_ (range",
        ),
        (
            "UPDATE rocpd_event$ SET extdata = replace(replace(extdata, '#3@', '#2@'), '#4@', '#2@')",
            "call count",
        ),
        (&plant("unpaired"), "the unpaired `true`"),
        (&plant("autotuning"), "the autotuning `true`"),
    ]);
}

fn a_loss_outside_the_measured_round_fails() {
    let recording = Recording::in_full(LINEAR);
    recording.execute(&format!(
        "DELETE FROM rocpd_region$ WHERE id = (SELECT id FROM regions WHERE extdata LIKE '%/aten::as_strided:#%' \
        AND start > (SELECT start FROM regions WHERE instr(extdata, 'optrace.begin {LINEAR}')) ORDER BY start)"
    ));
    recording
        .judge(&[])
        .assert_fails_only(LINEAR, "the operator trees differ");
}

fn other_results_and_another_process_fail() {
    let recording = Recording::in_full(LINEAR);
    recording.edit_log("profiled.jsonl", |entry| {
        if entry["case"] == LINEAR {
            entry["results"][0] =
                json!({"form": "float32[4, 4]", "checksum": 1, "sums": [0, 0], "not_finite": 16});
        }
    });
    recording
        .judge(&[])
        .assert_fails_only(LINEAR, "16 NaN or infinite, and without one");

    let recording = Recording::in_full(LINEAR);
    recording.edit_log("profiled.jsonl", |entry| {
        if entry["case"] == "probe" {
            entry["process"]["pid"] = json!("1");
        }
    });
    let judged = recording.judge(&[]);
    assert_eq!((judged.status, judged.gates()), (1, vec!["process"]));
}

fn a_launch_whose_kernel_both_sides_lack_fails() {
    let recording = Recording::around(LINEAR);
    lose_reference_events(&recording, Some(LINEAR), &["gpu"]);
    let events = kernel_events(&recording.range(LINEAR, "aten::addmm"));
    recording.execute(&format!(
        "DELETE FROM rocpd_kernel_dispatch$ WHERE event_id IN {events}"
    ));
    recording.judge(&[]).assert_fails_only(
        LINEAR,
        "aten::addmm launched a kernel, and the profiler lacks it",
    );
}

fn only_the_runs_without_the_profiler_show_a_busy_machine() {
    let loosen = |entry: &mut Value| {
        for timed in entry["timed"].as_array_mut().unwrap() {
            timed["outer"][1] = json!(timed["outer"][1].as_u64().unwrap() + 5_000_000);
        }
    };
    let recording = Recording::in_full(LINEAR).into_a_full_sweep();
    recording.edit_log("workload.jsonl", loosen);
    let judged = recording.judge(&[]);
    assert_eq!((judged.status, judged.release()), (0, "inconclusive"));
    assert_has(
        unchecked(&judged)[0],
        "the times of ranges, as the machine was too busy",
    );
    assert_eq!(recording.judge(&["--require-ship"]).status, 4);

    let recording = Recording::in_full(LINEAR).into_a_full_sweep();
    recording.edit_log("profiled.jsonl", loosen);
    assert!(!recording.judge(&[]).text.contains("too busy"));
}

fn what_the_trace_lacks_or_the_judge_does_not_know_is_listed() {
    let recording = Recording::of("golden/scenarios", "scenario.triton.kernel");
    let path = |key| format!("char(36) || '.{key}'");
    recording.execute(&format!(
        "UPDATE rocpd_event$ SET extdata = json_set(json_remove(extdata, {}, {}), {}, 1)",
        path("shapes"),
        path("dtypes"),
        path("colour")
    ));
    let flags = ["--exact", "scenario.triton.kernel"];
    assert_has(&recording.judge(&flags).text, "the shapes `none`");
    recording.edit_attempt(|attempt| attempt["details"] = json!("if_present"));
    let judged = recording.judge(&flags);
    assert_eq!(
        (judged.status, unchecked(&judged)),
        (
            0,
            vec![
                "shapes and dtypes (--shapes)",
                "the key `colour` of extdata"
            ]
        )
    );
}

fn a_folder_of_the_first_release_is_judged_on_what_it_holds() {
    let recording = Recording::of_scenarios();
    recording.edit_plan(|plan| plan["selection"]["filtered"] = json!(false));
    let recording = recording.into_a_full_sweep();
    let judged = recording.judge(&["--max-overhead", "1"]);
    assert_eq!(
        (judged.status, judged.gates(), judged.names("PASS").len()),
        (4, vec!["overhead_known"], 12)
    );
    assert_has(&unchecked(&judged).concat(), "first calls");
    assert!(!unchecked(&judged).concat().contains("durations"));
    recording.execute(&format!("{KERNELS} end = start + (end - start) / 100"));
    assert_has(&recording.judge(&[]).text, "Gate times");
}

fn a_run_without_an_outcome_still_writes_its_reports() {
    let out = Out::new();
    let [json, junit] = ["r.json", "r.xml"].map(|name| out.path().join(name).display().to_string());
    for (flag, status, cause) in [
        ("--device=rocm", 3, "sees no AMD GPU"),
        ("no such case", 4, "none of the 100 cases"),
    ] {
        assert_eq!(
            run(&replayed(&[
                flag,
                "--report-json",
                &json,
                "--junit",
                &junit
            ]))
            .status,
            status
        );
        let report: Value = serde_json::from_slice(&fs::read(&json).unwrap()).unwrap();
        assert_eq!(
            json!([report["exit_status"], report["release"]["verdict"]]),
            json!([status, "inconclusive"])
        );
        assert_has(
            report["failed_gates"][0]["message"].as_str().unwrap(),
            cause,
        );
        assert_has(&fs::read_to_string(&junit).unwrap(), cause);
    }
    let merged = run(&duct::cmd!(COVERAGE, "--merge", json));
    assert_eq!(merged.status, 2);
    assert_has(
        &merged.stderr,
        "is of a run that judged nothing: none of the 100 cases",
    );
}

fn an_unreadable_trace_is_called_that() {
    let recording = Recording::around(LINEAR);
    fs::write(recording.file(), "not a database").unwrap();
    let judged = recording.judge(&[]);
    assert_eq!(judged.gates(), ["trace_readable", "no_failures"]);
    assert_eq!(
        judged.case(LINEAR)["reason"],
        "the profiler's trace cannot be read"
    );
    assert!(!judged.text.contains("C++ tier"));
}

fn a_real_profiler_that_changes_results_or_copies_an_old_trace_fails() {
    let (site, kept) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let wrapper = site.path().join("poison.py");
    let script = "import runpy, sys, torch\n\
        rand = torch.rand\n\
        torch.rand = lambda *a, **k: (t := rand(*a, **k), t.untyped_storage().nbytes() \
            and __import__('ctypes').memset(t.data_ptr(), 255, 4))[0]\n\
        sys.argv = sys.argv[1:]\n\
        sys.path[0] = sys.argv[0].rpartition('/')[0]\n\
        runpy.run_path(sys.argv[0], run_name='__main__')";
    fs::write(&wrapper, script).unwrap();
    let poisoned = r#"out=$1 optrace=$2 wrapper=$3 python=$4; shift 4; exec "$optrace" profile -o "$out" -- "$python" "$wrapper" "$@""#;
    let command = shell_words::join([
        "sh",
        "-c",
        poisoned,
        "sh",
        "{out}",
        OPTRACE,
        wrapper.to_str().unwrap(),
    ]);
    let keep = kept.path().to_str().unwrap();
    let judged = judge(
        site.path(),
        &["--exact", ADD, "--keep", keep, "--profiler-cmd", &command],
    );
    assert_has(
        judged.case(ADD)["reason"].as_str().unwrap(),
        "1 NaN or infinite, and without one",
    );

    let stale = r#"cp "$1"/attempts/0001/profile/*.db "$2"; shift 2; exec "$@""#;
    let command = shell_words::join(["sh", "-c", stale, "sh", keep, "{out}"]);
    let judged = judge(site.path(), &["--exact", ADD, "--profiler-cmd", &command]);
    assert_eq!((judged.status, judged.names("FAIL")), (1, vec![ADD]));
    assert_has(&judged.text, "the profiler's trace is wrong: its ");
}
