//! `--shard` and `--merge`.

use std::collections::BTreeSet;
use std::fs;

use serde_json::{Value, json};

use crate::coverage::damage::LINEAR;
use crate::coverage::harness::{judge_replayed, replayed};
use crate::coverage::recording::{Judged, Recording, edit_json, gunzip};
use crate::support::{COVERAGE, Out, assert_has, project, run};
use crate::tests;

pub fn all() -> Vec<libtest_mimic::Trial> {
    tests![Nothing:
        shards_list_every_case_once,
        merged_shards_equal_one_run,
        merged_shards_of_a_gpu_run_equal_it_in_every_format,
        missing_doubled_mixed_and_damaged_shards_are_refused_by_name,
        a_fault_of_one_shard_survives_the_merge,
        a_scenario_goes_through_merge_and_baseline,
        a_report_of_the_first_release_still_merges,
    ]
}

fn merge(files: &[String], flags: &[&str]) -> duct::Expression {
    let files = files.iter().map(String::as_str);
    duct::cmd(
        COVERAGE,
        flags.iter().copied().chain(["--merge"]).chain(files),
    )
}

fn merged(files: &[String], flags: &[&str]) -> Judged {
    Judged::of(|report| {
        merge(
            files,
            &[flags, &["--report-json", report.to_str().unwrap()]].concat(),
        )
    })
}

fn shard(recording: &Recording, index: usize, count: usize) -> String {
    let file = recording.path(&format!("shard-{index}-of-{count}.json"));
    let report = recording
        .judge(&["--shard", &format!("{index}/{count}")])
        .report;
    fs::write(&file, format!("{report:#}")).unwrap();
    file
}

fn shards_list_every_case_once() {
    let list =
        |flags: &[&str]| run(&replayed(&[&["--list", "--coverage-all"], flags].concat())).stdout;
    let (whole, parts) = (
        list(&[]),
        ["1/2", "2/2"]
            .map(|shard| list(&["--shard", shard]))
            .concat(),
    );
    assert_eq!(parts.lines().count(), whole.lines().count());
    assert_eq!(
        parts.lines().collect::<BTreeSet<_>>(),
        whole.lines().collect()
    );
}

fn merged_shards_equal_one_run() {
    let folder = Out::new();
    let selection = ["--coverage-all", "norm"];
    let files = ["1/2", "2/2"].map(|shard| {
        let file = folder.path().join(&shard[..1]).to_str().unwrap().to_owned();
        let ran = run(&replayed(
            &[&selection[..], &["--shard", shard, "--report-json", &file]].concat(),
        ));
        assert_eq!(ran.status, 0, "{ran:#?}");
        file
    });
    let (mut whole, merged) = (
        judge_replayed(folder.path(), &selection),
        merged(&files, &[]),
    );
    let parts =
        files.map(|file| serde_json::from_slice::<Value>(&fs::read(file).unwrap()).unwrap());
    whole.report["started"] = parts[0]["started"].clone();
    whole.report["duration_ns"] = json!(
        parts
            .iter()
            .map(|it| it["duration_ns"].as_u64().unwrap())
            .sum::<u64>()
    );
    assert_eq!((whole.status, &whole.report), (0, &merged.report));
}

fn merged_shards_of_a_gpu_run_equal_it_in_every_format() {
    let recording = Recording::in_full(LINEAR).into_a_full_sweep();
    let files = [2, 1].map(|index| shard(&recording, index, 2));
    assert_eq!(merged(&files, &["--require-ship"]).status, 0);

    let recording = Recording::around(LINEAR).into_a_full_sweep();
    recording.remove(LINEAR, "aten::transpose");
    let files = [3, 1, 2].map(|index| shard(&recording, index, 3));
    let (junit, html) = (recording.path("r.xml"), recording.path("r.html"));
    let flags = ["--junit", &junit, "--report-html", &html];
    let everything = |judged: Judged| {
        let text = judged
            .text
            .split_once("optrace coverage report")
            .unwrap()
            .1
            .to_owned();
        (
            judged.status,
            judged.report,
            text,
            [&junit, &html].map(|file| fs::read(file).unwrap()),
        )
    };
    let whole = everything(recording.judge(&flags));
    assert_eq!(whole.0, 1);
    assert!(whole == everything(merged(&files, &flags)));
}

fn missing_doubled_mixed_and_damaged_shards_are_refused_by_name() {
    let recording = Recording::around(LINEAR);
    let [one, two, three] = [1, 2, 3].map(|index| shard(&recording, index, 3));
    let assert_refused = |files: &[&String], causes: &[&str]| {
        let ran = run(&merge(
            &files.iter().copied().cloned().collect::<Vec<_>>(),
            &[],
        ));
        assert_eq!(ran.status, 2, "{ran:#?}");
        causes
            .iter()
            .for_each(|cause| assert_has(&ran.stderr, cause));
    };
    assert_refused(&[&one, &three], &["shard 2/3 is missing"]);
    let changed = recording.path("changed.json");
    type Change = fn(&mut Value);
    let changes: [(Change, &str); 11] = [
        (|report| report["seed"] = json!(2), "seed: 1 and 2"),
        (
            |report| report["versions"]["torch"] = json!("2.12.0"),
            "torch: \"2.11.0+cu130\" and \"2.12.0\"",
        ),
        (|report| report["driver"] = json!("580.1"), " and \"580.1\""),
        (
            |report| report["profiler"] = json!({"command": "x", "sha256": "0"}),
            " and {\"command\":\"x\"",
        ),
        (
            |report| report["schema"] = json!(9),
            "is in format 9; upgrade",
        ),
        (
            |report| report["cases"][0]["status"] = json!("OK"),
            "unknown variant `OK`, expected one of `PASS`, `FAIL`, `SKIP` at line",
        ),
        (
            |report| report["cases"][0]["status"] = json!("FAIL"),
            "is damaged",
        ),
        (
            |report| report["cases"][0]["name"] = json!("another"),
            "is damaged",
        ),
        (
            |report| drop(report["cases"].as_array_mut().unwrap().pop()),
            "`totals` does not match",
        ),
        (
            |report| {
                report["cases"][0]["skip_category"] = json!(
                    report["cases"][0]["skip_category"]
                        .is_null()
                        .then_some("no_work")
                )
            },
            "status disagrees with its skip category",
        ),
        (
            |report| report["baseline"] = json!("b.toml"),
            "pass --baseline here too",
        ),
    ];
    for (change, cause) in changes {
        fs::copy(&three, &changed).unwrap();
        edit_json(changed.as_ref(), change);
        assert_refused(&[&one, &two, &changed], &[&changed, cause]);
    }
    fs::write(&changed, &fs::read(&three).unwrap()[..2000]).unwrap();
    assert_refused(
        &[&one, &two, &changed],
        &[&changed, "EOF while parsing", "at line"],
    );

    edit_json(three.as_ref(), |report| report["tracer"] = json!("other"));
    assert_refused(&[&two, &one, &three], &["tracer: ", " and other"]);
}

fn a_fault_of_one_shard_survives_the_merge() {
    let recording = Recording::around(LINEAR).into_a_full_sweep();
    let first = shard(&recording, 1, 2);
    recording.end_the_profiler_badly();
    let judged = merged(&[first, shard(&recording, 2, 2)], &[]);
    assert_eq!(
        (judged.status, judged.gates(), judged.release()),
        (1, vec!["profiler_exit"], "block")
    );
}

fn a_scenario_goes_through_merge_and_baseline() {
    let (recording, last) = (Recording::of_scenarios(), "scenario.triton.kernel");
    recording.edit_plan(|plan| plan["selection"]["filtered"] = json!(false));
    let recording = recording.into_a_full_sweep();
    let baseline = recording.path("baseline.toml");
    let judged = merged(
        &[1, 2].map(|index| shard(&recording, index, 2)),
        &["--baseline", &baseline, "--bless"],
    );
    assert_eq!(
        json!([judged.release(), judged.case(last)["kind"]]),
        json!(["inconclusive", "scenario"])
    );
    assert_has(&judged.text, "0 structural, and 12 scenarios");
    assert_has(
        &fs::read_to_string(baseline).unwrap(),
        &format!("{last} PASS"),
    );
}

fn a_report_of_the_first_release_still_merges() {
    let (folder, bytes) = (Out::new(), gunzip(&project("golden/report-0.1.0.json.gz")));
    let file = folder.path().join("old.json");
    fs::write(&file, &bytes).unwrap();
    let mut judged = merged(&[file.to_str().unwrap().to_owned()], &[]);
    judged.assert_fails_only("scenario.threads.two_models", "GPU work without an owner");
    for case in judged.report["cases"].as_array_mut().unwrap() {
        case.as_object_mut().unwrap().remove("failures").unwrap();
        case.as_object_mut().unwrap().remove("duration_ns").unwrap();
        case.as_object_mut().unwrap().remove("variants").unwrap();
        for attempt in case["attempts"].as_array_mut().unwrap() {
            attempt.as_object_mut().unwrap().remove("failures").unwrap();
        }
    }
    let mut old: Value = serde_json::from_slice(&bytes).unwrap();
    assert_has(&judged.text, "the times of ranges");
    for added in [
        "not_checked",
        "checks",
        "overhead",
        "conclusion",
        "started",
        "duration_ns",
        "library",
        "program",
        "variants",
        "profiler_spec",
        "promises",
    ] {
        old[added] = judged.report[added].clone();
    }
    old["changes"]["unmatched_waivers"] = json!([]);
    assert_eq!(judged.report, old);
}
