//! The GitHub workflows, and the Slurm script outside Slurm.

use std::os::unix::fs::PermissionsExt;
use std::{env, fs};

use crate::coverage::damage::LINEAR;
use crate::coverage::recording::Recording;
use crate::support::{COVERAGE, Out, assert_has, project, run};
use crate::tests;

pub fn all() -> Vec<libtest_mimic::Trial> {
    let mut all =
        tests![Nothing: the_slurm_script_shards_and_merges, the_actions_script_shards_and_merges];
    all.extend(tests![Program("actionlint"): the_workflows_pass_actionlint]);
    all
}

fn the_workflows_pass_actionlint() {
    let workflows = ["ci", "nightly-gpu", "release-gate", "wheels"]
        .map(|name| format!(".github/workflows/{name}.yml"));
    let config = ["-config-file", ".github/actionlint.yaml"].map(str::to_owned);
    let ran = run(&duct::cmd("actionlint", [&config[..], &workflows].concat()).dir(project("")));
    assert_eq!(ran.status, 0, "{ran:#?}");
}

fn the_actions_script_shards_and_merges() {
    let (recording, out) = (Recording::around(LINEAR), Out::new());
    recording.remove(LINEAR, "aten::transpose");
    let step = |args: &str, merge: &str, report: &str, fail: &str| {
        let script = duct::cmd!("bash", project(".github/run-harness.sh"))
            .dir(out.path())
            .env("PROGRAMS", std::path::Path::new(COVERAGE).parent().unwrap())
            .env("GITHUB_OUTPUT", "outputs");
        let inputs = [
            ("ARGS", args),
            ("MERGE", merge),
            ("REPORT", report),
            ("FAIL", fail),
        ];
        run(&inputs
            .iter()
            .fold(script, |it, input| it.env(input.0, input.1)))
        .status
    };
    for index in [1, 2] {
        let args = format!("--judge '{}'\n--shard {index}/2", recording.path(""));
        assert_eq!(step(&args, "", &format!("the shards/{index}"), "false"), 0);
    }
    assert_eq!(step("--unknown", "", "wrong", "false"), 2);
    assert_eq!(step("", "the shards", "whole", "true"), 1);
    let read = |name| fs::read_to_string(out.path().join(name)).unwrap();
    assert!(read("outputs").ends_with("status=2\nstatus=1\n"));
    assert_has(&read("whole.html"), "Release: block");
}

/// A stand-in for `optrace-coverage` judges the golden recording where the real one would run.
fn the_slurm_script_shards_and_merges() {
    let (recording, tools, out) = (
        Recording::in_full(LINEAR).into_a_full_sweep(),
        Out::new(),
        Out::new(),
    );
    let stand_in = tools.path().join("optrace-coverage");
    let script = "#!/bin/sh\ncase \"$*\" in *--shard*) set -- --judge \"$RECORDING\" \"$@\";; esac\nexec \"$REAL\" \"$@\"\n";
    fs::write(&stand_in, script).unwrap();
    fs::set_permissions(&stand_in, fs::Permissions::from_mode(0o755)).unwrap();
    let job = |step: &str| {
        duct::cmd!("bash", project(".ci/sweep.sbatch"), step, out.path())
            .env(
                "PATH",
                format!("{}:{}", tools.path().display(), env::var("PATH").unwrap()),
            )
            .env("RECORDING", recording.folder.path())
            .env("REAL", COVERAGE)
            .env_remove("COVERAGE_SEED")
            .env_remove("SHARDS")
    };
    let task = |index: &str| {
        // The array's id becomes the seed, and the recording's is 1.
        let array = job("shard")
            .env("SLURM_ARRAY_JOB_ID", "1")
            .env("SLURM_ARRAY_TASK_COUNT", "2");
        run(&array.env("SLURM_ARRAY_TASK_ID", index))
    };
    assert_eq!(task("1").status, 0);
    assert_has(&run(&job("merge")).stderr, "shard 2/2 is missing");
    assert_eq!(task("2").status, 0);
    assert_has(&run(&job("merge")).stdout, "Release: ship");
    assert!(out.path().join("report.html").is_file());
}
