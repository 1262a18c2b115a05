//! Baselines, waivers and the release verdict, on copies of the golden recording.

use std::fs;
use std::os::unix::fs::MetadataExt;

use serde_json::{Value, json};

use crate::coverage::damage::LINEAR;
use crate::coverage::recording::{Judged, Recording};
use crate::support::{COVERAGE, assert_has, project, run};
use crate::tests;

pub fn all() -> Vec<libtest_mimic::Trial> {
    tests![Nothing:
        only_a_whole_clean_sweep_ships,
        a_skip_that_nobody_has_reviewed_does_not_ship,
        a_report_overwrites_no_input_and_outlives_no_refusal,
        a_pass_that_is_skipped_vanishes_or_loses_its_kernels_blocks,
        a_failure_blocks_unless_its_waiver_is_in_date,
        blessing_keeps_waivers_comments_and_other_keys,
        an_incomplete_or_failing_run_is_never_blessed,
        a_damaged_baseline_names_the_file_the_line_and_the_cause,
        the_shipped_baselines_hold_what_was_run,
    ]
}

fn gate(recording: &Recording, flags: &[&str]) -> Judged {
    recording.judge(&[&["--baseline", &recording.path("baseline.toml")], flags].concat())
}

fn blessed() -> Recording {
    let recording = Recording::as_a_full_sweep();
    assert_eq!(gate(&recording, &["--bless"]).status, 0);
    recording
}

fn text(recording: &Recording) -> String {
    fs::read_to_string(recording.path("baseline.toml")).unwrap()
}

#[track_caller]
fn edit(recording: &Recording, old: &str, new: &str) {
    assert_has(&text(recording), old);
    fs::write(
        recording.path("baseline.toml"),
        text(recording).replacen(old, new, 1),
    )
    .unwrap();
}

fn waive(recording: &Recording, fields: &str) {
    let waiver = format!(
        "\n[[waivers]]\ncase = \"nn.Module.Linear.*\"\nreason = \"known\" # ask Ann\n{fields}\n"
    );
    fs::write(recording.path("baseline.toml"), text(recording) + &waiver).unwrap();
}

fn linear(plan: &mut Value) -> &mut Value {
    let mut cases = plan["cases"].as_array_mut().unwrap().iter_mut();
    cases.find(|case| case["name"] == LINEAR).unwrap()
}

fn only_a_whole_clean_sweep_ships() {
    let sweep = blessed();
    let verdict = |judged: Judged| (judged.status, judged.release().to_owned());
    assert_eq!(
        verdict(gate(&sweep, &["--require-ship"])),
        (0, "ship".into())
    );
    for part in [&["--shard", "1/2"][..], &["torch"], &["--skip", "add"]] {
        assert_eq!(
            verdict(gate(&sweep, part)),
            (0, "inconclusive".into()),
            "{part:?}"
        );
    }
    let sample = Recording::unpack();
    assert_eq!(
        verdict(sample.judge(&["--require-ship"])),
        (4, "inconclusive".into())
    );

    edit(&sweep, "full_sweep = true", "full_sweep = false");
    assert_has(
        &gate(&sweep, &[]).text,
        "inconclusive (the baseline is of a sample",
    );
    edit(&sweep, "[cuda.\"2.11.0\"]", "[cuda.\"2.10.0\"]");
    let judged = gate(&sweep, &[]);
    assert_eq!((judged.status, judged.gates()), (4, vec!["baseline_key"]));

    sweep.edit_plan(|plan| {
        for case in &mut plan["cases"].as_array_mut().unwrap()[..100] {
            case["skip"] = json!({"category": "argument_builder_gap", "reason": "none"});
        }
    });
    assert_has(&sweep.judge(&[]).text, "inconclusive (fewer than 80%");
}

fn a_pass_that_is_skipped_vanishes_or_loses_its_kernels_blocks() {
    let assert_lost = |recording: &Recording, name: &str, why: &str| {
        let judged = gate(recording, &[]);
        let lost = &judged.report["changes"]["no_longer_tested"];
        assert_eq!(
            (judged.status, judged.gates(), judged.release()),
            (1, vec!["still_tested"], "block")
        );
        assert_eq!(lost, &json!([{"name": name, "why": why}]));
    };
    let skipped = blessed();
    skipped
        .edit_plan(|plan| linear(plan)["skip"] = json!({"category": "needs_gpu", "reason": "why"}));
    assert_lost(&skipped, LINEAR, "it is skipped now: needs_gpu: why");

    let vanished = blessed();
    vanished.edit_plan(|plan| {
        plan["cases"]
            .as_array_mut()
            .unwrap()
            .retain(|case| case["name"] != LINEAR)
    });
    assert_lost(&vanished, LINEAR, "it has vanished");
    let mut statuses = ["1/2", "2/2"].map(|shard| gate(&vanished, &["--shard", shard]).status);
    statuses.sort_unstable();
    assert_eq!(statuses, [0, 1]);

    let idle = blessed();
    let flatten = "nn.Module.Flatten.__call__";
    edit(
        &idle,
        &format!("{flatten} PASS"),
        &format!("{flatten} PASS kernels"),
    );
    assert_lost(&idle, flatten, "it launches no kernel now");
    assert_eq!(
        (gate(&idle, &["--bless"]).status, gate(&idle, &[]).status),
        (0, 0)
    );

    edit(
        &idle,
        &format!("{flatten} PASS"),
        &format!("{flatten} SKIP needs_gpu"),
    );
    let judged = gate(&idle, &[]);
    assert_eq!(
        json!([judged.status, judged.report["changes"]["newly_passing"]]),
        json!([0, [flatten]])
    );
}

fn a_failure_blocks_unless_its_waiver_is_in_date() {
    let recording = blessed();
    waive(&recording, "expires = 2999-01-31");
    let judged = gate(&recording, &[]);
    assert_eq!(
        json!([judged.status, judged.report["changes"]["unexpected_passes"]]),
        json!([0, [LINEAR]])
    );

    recording.remove(LINEAR, "aten::transpose");
    let judged = gate(&recording, &[]);
    assert_eq!(
        (judged.status, judged.names("FAIL"), judged.release()),
        (0, vec![LINEAR], "ship")
    );
    assert_eq!(judged.report["coverage"]["others"]["waived"], 1);
    assert_has(&judged.text, "waived until 2999-01-31: known");
    // That the baseline then knows of the failure does not excuse it.
    assert_eq!(gate(&recording, &["--bless"]).status, 0);

    let good = text(&recording);
    for (fields, gates) in [
        (
            "expires = 2020-01-31",
            &["no_failures", "waivers_in_date"][..],
        ),
        ("expires = 2999-01-31\ndevice = \"cpu\"", &["no_failures"]),
        ("expires = 2999-01-31\ntorch = \"2.10.0\"", &["no_failures"]),
    ] {
        fs::write(
            recording.path("baseline.toml"),
            good.replace("expires = 2999-01-31", fields),
        )
        .unwrap();
        let judged = gate(&recording, &[]);
        assert_eq!(
            (judged.status, &judged.gates()[..], judged.release()),
            (1, gates, "block")
        );
        assert_eq!(judged.report["changes"]["newly_failing"], json!([LINEAR]));
    }
}

fn blessing_keeps_waivers_comments_and_other_keys() {
    let recording = blessed();
    waive(&recording, "expires = \"2999-01-31\"");
    let (before, inode) = (text(&recording), || {
        fs::metadata(recording.path("baseline.toml")).unwrap().ino()
    });
    let old_inode = inode();
    assert_eq!(
        (gate(&recording, &["--bless"]).status, text(&recording)),
        (0, before.clone())
    );
    assert_ne!(inode(), old_inode, "it was written in place");

    recording.edit_plan(|plan| plan["torch"] = json!("2.12.0+cu130"));
    assert_eq!(gate(&recording, &["--bless"]).status, 0);
    let after = text(&recording);
    assert_has(&after, "[cuda.\"2.12.0\"]");
    assert!(before.lines().all(|line| after.contains(line)));
    assert_eq!(
        after
            .matches(&format!("  \"{LINEAR} PASS kernels\",\n"))
            .count(),
        2
    );
}

fn an_incomplete_or_failing_run_is_never_blessed() {
    type Damage = fn(&Recording);
    let cases: [(Damage, i32, &str); 3] = [
        (
            |recording| recording.remove(LINEAR, "aten::transpose"),
            1,
            "a failure needs a waiver",
        ),
        (
            |recording| {
                fs::write(
                    recording.path("failures.json"),
                    r#"{"reference": "it died"}"#,
                )
                .unwrap()
            },
            1,
            "the gate reference does not hold",
        ),
        (
            |recording| {
                recording.edit_plan(|plan| {
                    plan["budget"] = json!(100);
                    plan["cases"].as_array_mut().unwrap().drain(..200);
                });
            },
            4,
            "a sample that lacks 200 of the baseline's cases",
        ),
    ];
    for (damage, status, cause) in cases {
        let recording = blessed();
        let before = text(&recording);
        damage(&recording);
        let judged = gate(&recording, &["--bless"]);
        assert_eq!(
            (judged.status, text(&recording)),
            (status, before),
            "{cause}"
        );
        assert_has(&judged.text, cause);
    }
    for part in ["--shard=1/2", "--skip=add", "add"] {
        assert_eq!(
            run(&duct::cmd!(COVERAGE, "--baseline", "none", "--bless", part)).status,
            2
        );
    }
}

fn a_damaged_baseline_names_the_file_the_line_and_the_cause() {
    let recording = Recording::unpack();
    let file = recording.path("baseline.toml");
    let section = |cases: &str| {
        format!("schema = 1\n[cuda.\"2.11.0\"]\nfull_sweep = true\ncases = [\n\"a PASS\",\n{cases}")
    };
    let waiver = |fields: &str| format!("schema = 1\n\n[[waivers]]\ncase = \"a\"\n{fields}");
    for (contents, cause) in [
        (String::new(), "line 1: missing field `schema`"),
        (
            "schema = 2\nnew = 1".to_owned(),
            "is in format 2; upgrade optrace",
        ),
        (
            waiver(
                "reason = \"r\"\nexpires = 2999-01-01\n[[waivers]]\ncase = \"b[\"\nreason = \"r\"\nexpires = 2999-01-01",
            ),
            "line 7: error parsing glob",
        ),
        (section(""), "unclosed array"),
        (
            section("\"b PAS\"]"),
            "line 6: `b PAS` does not end in PASS",
        ),
        (
            section("\"b SKIP other\"]"),
            "line 6: unknown variant `other`",
        ),
        (section("\"a FAIL\"]"), "line 6: a is listed twice"),
        (waiver("reason = \"r\""), "line 3: missing field `expires`"),
        (
            waiver("reason = \" \"\nexpires = 2999-01-01"),
            "line 3: the waiver of a gives no reason",
        ),
        (
            waiver("reason = \"r\"\nexpires = \"01/02/2999\""),
            "`01/02/2999`, which is no date",
        ),
        (
            waiver("reason = \"r\"\nexpiry = 2999-01-01"),
            "line 6: unknown field `expiry`",
        ),
    ] {
        fs::write(&file, &contents).unwrap();
        let ran = run(&duct::cmd!(
            COVERAGE,
            "--judge",
            recording.folder.path(),
            "--baseline",
            &file,
            "--bless"
        ));
        assert_eq!((ran.status, text(&recording)), (2, contents));
        assert_has(&ran.stderr, &file);
        assert_has(&ran.stderr, cause);
    }

    let windows = blessed();
    fs::write(
        windows.path("baseline.toml"),
        format!("\u{feff}{}", text(&windows).replace('\n', "\r\n")),
    )
    .unwrap();
    assert_eq!(gate(&windows, &[]).release(), "ship");
}

fn the_shipped_baselines_hold_what_was_run() {
    for (device, all, least_passes) in [("cpu", 3016, 2720), ("cuda", 3065, 2700)] {
        let text = fs::read_to_string(project(&format!("golden/baseline-{device}.toml"))).unwrap();
        let count = |start: &str, mark: &str| {
            let is_one =
                |line: &&str| line.starts_with(&format!("  \"{start}")) && line.contains(mark);
            text.lines().filter(is_one).count()
        };
        assert_has(&text, "full_sweep = true");
        assert_eq!(
            [
                count("torch.ops.aten.", ""),
                count("scenario.", ""),
                count("", " FAIL")
            ],
            [all, 12, 0]
        );
        assert!(count("torch.ops.aten.", " PASS") >= least_passes);
    }
}

fn a_skip_that_nobody_has_reviewed_does_not_ship() {
    let reason = |judged: Judged| {
        assert_eq!(judged.release(), "inconclusive");
        judged.report["release"]["reason"].to_string()
    };
    let sweep = blessed();
    let all = text(&sweep);
    edit(
        &sweep,
        all.lines().find(|line| line.contains(" SKIP ")).unwrap(),
        "",
    );
    assert_has(&reason(gate(&sweep, &[])), "the baseline does not have it");
    assert_eq!(gate(&sweep, &["--bless", "--require-ship"]).status, 0);
    assert_eq!(text(&sweep), all);

    sweep.edit_plan(|plan| {
        linear(plan)["skip"] = json!({"category": "workload_runtime_error", "reason": "it raised"});
    });
    assert_has(
        &reason(sweep.judge(&[])),
        &format!("{LINEAR} was not checked"),
    );
}

fn a_report_overwrites_no_input_and_outlives_no_refusal() {
    let sweep = blessed();
    let (before, baseline, report) = (text(&sweep), sweep.path("baseline.toml"), sweep.path("old"));
    let refused = |flags: &[&str], cause: &str| {
        let own = ["--judge", sweep.folder.path().to_str().unwrap()];
        let ran = run(&duct::cmd(COVERAGE, [&own, flags].concat()));
        assert_eq!(ran.status, 2);
        assert_has(&ran.stderr, cause);
    };
    refused(
        &["--baseline", &baseline, "--junit", &baseline],
        "would overwrite it",
    );
    assert_eq!(text(&sweep), before);
    for (flag, cause) in [
        ("--device=cpu", "the stored run is of cuda"),
        ("--coverage-seed=9", "the stored run's, which is 1"),
    ] {
        fs::write(&report, "ship").unwrap();
        refused(&[flag, "--report-json", &report], cause);
        assert_eq!(fs::read_to_string(&report).unwrap(), "");
    }
    let judge = duct::cmd!(COVERAGE, "--judge", sweep.folder.path());
    assert_eq!(run(&judge.env("COVERAGE_SEED", "9")).status, 0);
}
