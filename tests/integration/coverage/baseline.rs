//! Baselines, waivers and the release verdict, on copies of the golden recording.
//! The unit tests of `harness/gate` have the corner cases.

use std::fs;
use std::os::unix::fs::MetadataExt;

use serde_json::json;

use crate::coverage::damage::LINEAR;
use crate::coverage::recording::{Judged, Recording};
use crate::support::{COVERAGE, assert_has, project, run};
use crate::tests;

pub fn all() -> Vec<libtest_mimic::Trial> {
    tests![Nothing:
        a_blessed_sweep_ships_and_no_part_of_it_does,
        a_failure_is_blessed_only_under_a_waiver,
        a_lost_case_blocks,
        a_damaged_baseline_is_status_2_and_stays_as_it_is,
        a_report_overwrites_no_input_and_outlives_no_refusal,
        the_shipped_baselines_hold_what_was_run,
    ]
}

fn gate(recording: &Recording, flags: &[&str]) -> Judged {
    recording.judge(&[&["--baseline", &recording.path("baseline.toml")], flags].concat())
}

fn blessed() -> Recording {
    let recording = Recording::in_full(LINEAR).into_a_full_sweep();
    assert_eq!(gate(&recording, &["--bless"]).status, 0);
    recording
}

fn text(recording: &Recording) -> String {
    fs::read_to_string(recording.path("baseline.toml")).unwrap()
}

fn a_blessed_sweep_ships_and_no_part_of_it_does() {
    let sweep = blessed();
    let windows = format!("\u{feff}{}", text(&sweep).replace('\n', "\r\n"));
    fs::write(sweep.path("baseline.toml"), windows).unwrap();
    let judged = gate(&sweep, &["--require-ship"]);
    assert_eq!((judged.status, judged.release()), (0, "ship"));
    for part in ["--shard=1/2", "--skip=Linear", "Linear"] {
        let judged = gate(&sweep, &[part, "--require-ship"]);
        assert_eq!(
            (judged.status, judged.gates(), judged.release()),
            (4, vec!["ship"], "inconclusive")
        );
        let blessing = duct::cmd!(COVERAGE, "--baseline", "none", "--bless", part);
        assert_eq!(run(&blessing).status, 2);
    }
}

fn a_failure_is_blessed_only_under_a_waiver() {
    let sweep = blessed();
    let (file, before) = (sweep.path("baseline.toml"), text(&sweep));
    sweep.remove(LINEAR, "aten::transpose");
    let judged = gate(&sweep, &["--bless"]);
    assert_eq!((judged.status, &text(&sweep)), (1, &before));
    assert_has(&judged.text, "a failure needs a waiver");
    assert_eq!(judged.report["changes"]["newly_failing"], json!([LINEAR]));

    let waiver =
        "[[waivers]]\ncase = \"nn.Module.Linear.*\"\nreason = \"known\"\nexpires = 2999-01-31";
    fs::write(&file, format!("{before}\n{waiver}\n")).unwrap();
    let inode = || fs::metadata(&file).unwrap().ino();
    let old_inode = inode();
    let judged = gate(&sweep, &["--bless"]);
    assert_eq!((judged.status, judged.names("FAIL")), (0, vec![LINEAR]));
    assert_has(
        &judged.text,
        "with more than 1% of its cases waived; 1 failure waived)",
    );
    assert_eq!(judged.report["coverage"]["others"]["waived"], 1);
    assert_has(&judged.text, "waived until 2999-01-31: known");
    assert_ne!(inode(), old_inode, "it was written in place");
}

fn a_lost_case_blocks() {
    let sweep = blessed();
    sweep.edit_plan(|plan| {
        plan["cases"]
            .as_array_mut()
            .unwrap()
            .retain(|case| case["name"] != LINEAR)
    });
    let judged = gate(&sweep, &[]);
    assert_eq!(
        json!([judged.status, judged.report["changes"]["no_longer_tested"]]),
        json!([1, [{"name": LINEAR, "why": "it has vanished"}]])
    );
    assert_eq!(gate(&sweep, &["--bless", "--require-ship"]).status, 0);
}

fn a_damaged_baseline_is_status_2_and_stays_as_it_is() {
    let sweep = Recording::around(LINEAR);
    let file = sweep.path("baseline.toml");
    fs::write(&file, "schema = 1\n[cuda").unwrap();
    let ran = run(&duct::cmd!(
        COVERAGE,
        "--judge",
        sweep.path(""),
        "--baseline",
        &file,
        "--bless"
    ));
    assert_eq!((ran.status, &*text(&sweep)), (2, "schema = 1\n[cuda"));
    assert_has(&ran.stderr, &format!("{file} is damaged: line 2"));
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
            [all, 62, 0]
        );
        assert!(count("torch.ops.aten.", " PASS") >= least_passes);
    }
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
