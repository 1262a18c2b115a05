//! `--shard` and `--merge`.

use std::collections::BTreeSet;
use std::fs;

use serde_json::{Value, json};

use crate::coverage::damage::LINEAR;
use crate::coverage::harness::{harness, judge};
use crate::coverage::recording::{Judged, Recording, edit_json};
use crate::support::{COVERAGE, Out, assert_has, run};
use crate::tests;

pub fn all() -> Vec<libtest_mimic::Trial> {
    tests![Nothing:
        shards_list_every_case_once,
        merged_shards_equal_one_run,
        merged_shards_of_a_gpu_run_equal_it_in_every_format,
        missing_doubled_mixed_and_damaged_shards_are_refused_by_name,
        a_fault_of_one_shard_survives_the_merge,
        a_scenario_goes_through_merge_and_baseline,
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
        |flags: &[&str]| run(&harness(&[&["--list", "--coverage-all"], flags].concat())).stdout;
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
    let selection = ["--coverage-all", "torch.ops.aten.add"];
    let files = ["1/2", "2/2"].map(|shard| {
        let file = folder.path().join(&shard[..1]).to_str().unwrap().to_owned();
        let ran = run(&harness(
            &[&selection[..], &["--shard", shard, "--report-json", &file]].concat(),
        ));
        assert_eq!(ran.status, 0, "{ran:#?}");
        file
    });
    let whole = judge(folder.path(), &selection);
    assert_eq!(
        (whole.status, &whole.report),
        (0, &merged(&files, &[]).report)
    );
}

fn merged_shards_of_a_gpu_run_equal_it_in_every_format() {
    let recording = Recording::as_a_full_sweep();
    let files = [3, 1, 2].map(|index| shard(&recording, index, 3));
    assert_eq!(merged(&files, &["--require-ship"]).status, 0);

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
    let recording = Recording::unpack();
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
    assert_refused(&[&two], &["2 shards are missing: 1/3, 3/3"]);
    assert_refused(
        &[&one, &two, &three, &two],
        &["shard 2/3 is given twice", &two],
    );
    assert_refused(
        &[&one, &shard(&recording, 2, 2)],
        &["is shard 1/3", "is shard 2/2"],
    );

    let changed = recording.path("changed.json");
    type Change = fn(&mut Value);
    let changes: [(Change, &str); 10] = [
        (|report| report["seed"] = json!(2), "seed: 1 and 2"),
        (
            |report| report["versions"]["torch"] = json!("2.12.0"),
            "torch: \"2.11.0+cu130\" and \"2.12.0\"",
        ),
        (
            |report| report["driver"] = json!("580.1"),
            "driver: null and \"580.1\"",
        ),
        (
            |report| report["profiler"] = json!({"command": "x", "sha256": "0"}),
            "profiler: null and",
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

    for (file, tracer) in [(&one, "libcupti.so.12"), (&three, "libcupti.so.13")] {
        edit_json(file.as_ref(), |report| report["tracer"] = json!(tracer));
    }
    assert_refused(
        &[&two, &one, &three],
        &["tracer: libcupti.so.12 and libcupti.so.13"],
    );
}

fn a_fault_of_one_shard_survives_the_merge() {
    let recording = Recording::as_a_full_sweep();
    let first = shard(&recording, 1, 2);
    fs::write(
        recording.path("failures.json"),
        r#"{"profiler": "it ended with 9"}"#,
    )
    .unwrap();
    let judged = merged(&[first, shard(&recording, 2, 2)], &[]);
    assert_eq!(
        (judged.status, judged.gates(), judged.release()),
        (1, vec!["profiler_exit"], "block")
    );
}

fn a_scenario_goes_through_merge_and_baseline() {
    let recording = Recording::as_a_full_sweep();
    let last = "torch.jit.trace";
    recording.edit_plan(|plan| plan["cases"][299]["kind"] = json!("scenario"));
    let baseline = recording.path("baseline.toml");
    let judged = merged(
        &[1, 2].map(|index| shard(&recording, index, 2)),
        &["--baseline", &baseline, "--bless"],
    );
    assert_eq!(
        json!([judged.release(), judged.case(last)["kind"]]),
        json!(["ship", "scenario"])
    );
    assert_has(&judged.text, "69 structural, and 1 scenario");
    assert_has(
        &fs::read_to_string(baseline).unwrap(),
        &format!("{last} PASS"),
    );
}
