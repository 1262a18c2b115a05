//! The ways in which real jobs are started.

use std::ffi::OsString;

use serde_json::json;

use super::launcher::operators_by_process;
use super::recorded::{
    WITH_EXTRAS, after, databases, expression, profile, python, query, quietly, under_optrace,
};
use crate::support::{Analysis, Out, PYTHON, assert_has, run, script};
use crate::tests;

const MPIRUN: [&str; 12] = [
    "mpirun",
    "--allow-run-as-root",
    "--oversubscribe",
    "--bind-to",
    "none",
    "--mca",
    "oob_tcp_if_include",
    "lo",
    "--host",
    "localhost:2",
    "-n",
    "2",
];

pub fn all() -> Vec<libtest_mimic::Trial> {
    let mut all = tests![Nothing:
        modules_one_liners_and_shell_wrappers_are_recorded,
        data_loader_workers_and_grandchildren_have_only_their_own_operators,
        a_python_that_ignores_our_environment_is_named,
        torchrun_ranks_are_labelled,
        ranks_that_share_their_variables_are_labelled,
        a_child_without_our_variables_is_recorded,
        a_child_without_a_spool_makes_the_trace_partial,
        slurm_ranks_are_one_run_until_a_rank_comes_again,
    ];
    all.extend(tests![Program(WITH_EXTRAS): pytest_is_recorded]);
    all.extend(tests![Program("mpirun"): mpirun_works_inside_and_outside]);
    all
}

fn shell(lines: &str) -> Vec<OsString> {
    let folder = script("");
    after(
        &[
            "sh",
            "-ec",
            &format!("cd \"$1\"; {lines}"),
            &PYTHON,
            folder.to_str().unwrap(),
        ],
        Vec::new(),
    )
}

fn modules_one_liners_and_shell_wrappers_are_recorded() {
    let out = Out::new();
    let lines = r#""$0" -m one_operator & PYTHONPATH=.:$PYTHONPATH "$0" -c 'import torch; torch.ones(1).cos()'; wait"#;
    quietly(&profile(&out, &[], shell(lines)));
    assert_eq!(operators_by_process(&out), ["cos 1/0", "sin 1/0"]);
}

fn pytest_is_recorded() {
    let out = Out::new();
    let lines = r#""$0" -m pytest -q -W error -p no:cacheprovider one_operator.py"#;
    quietly(&profile(&out, &[], after(&[WITH_EXTRAS], shell(lines))));
    assert_eq!(operators_by_process(&out), ["sin 1/0"]);
}

fn data_loader_workers_and_grandchildren_have_only_their_own_operators() {
    for kind in ["fresh", "persistent"] {
        let out = Out::of("workers.py", &[kind]);
        assert_eq!(
            operators_by_process(&out),
            ["", "cos 3/0", "exp 3/0", "sin 3/0", "tan 1/0"]
        );
        assert_eq!(out.analysis().at(&["around the fork"])["calls"], 1);
    }
}

fn a_python_that_ignores_our_environment_is_named() {
    let out = Out::new();
    let lines = r#""$0" -I one_operator.py & "$0" -E one_operator.py; wait
        PYTHONPATH=. "$0" one_operator.py replaced &
        PYTHONPATH=$PYTHONPATH:$("$0" -c 'import site; print(site.getsitepackages()[0])') "$0" -S one_operator.py
        wait; "$0" one_operator.py"#;
    let ran = run(&profile(&out, &[], shell(lines)));
    let problems = out.analysis().ledger(&["problems"]).to_string();
    for command in [
        "-I one_operator.py",
        "-E one_operator.py",
        "-S one_operator.py",
        "one_operator.py replaced",
    ] {
        for text in [&ran.stderr, &problems] {
            assert_has(text, &format!("{command}) are not recorded"));
        }
    }
    assert_eq!(
        (ran.status, ran.stderr.matches(" is partial: ").count()),
        (0, 4)
    );
    let analysis = out.analysis();
    assert_eq!(analysis.ledger(&["partial"]), json!([true]));
    assert_eq!(analysis.at(&["aten::sin"])["calls"], 1);
}

#[track_caller]
fn assert_two_ranks(out: &Out) {
    let describe = |file: &std::path::PathBuf| {
        let rank = query(
            file,
            "SELECT value FROM rocpd_metadata WHERE tag = 'optrace.rank' ORDER BY id DESC LIMIT 1",
        )
        .concat();
        format!(
            "rank {rank}: {}",
            Analysis::of(file).at(&["aten::sin"])["calls"]
        )
    };
    let mut ranks: Vec<_> = out.files().iter().map(describe).collect();
    ranks.sort();
    assert_eq!(ranks, ["rank 0: 1", "rank 1: 2"]);
    assert_eq!(
        out.analysis().ledger(&["partial", "warnings"]),
        json!([false, []])
    );
}

fn torchrun_ranks_are_labelled() {
    let out = Out::new();
    let lines = r#""$0" -m torch.distributed.run --nproc-per-node 2 --rdzv-backend c10d \
        --rdzv-endpoint 127.0.0.1:0 --local-addr 127.0.0.1 ranks.py"#;
    // torchrun's ranks count, not those of the launcher around it.
    let command = profile(&out, &[], shell(lines)).env("SLURM_PROCID", "7");
    // On a GPU, torchrun itself would call a marked function.
    quietly(&command.env("CUDA_VISIBLE_DEVICES", ""));
    assert_two_ranks(&out);
    let analysis = out.analysis();
    assert_eq!(
        analysis.at(&["nn.Module.DistributedDataParallel.forward"])["calls"],
        2
    );
}

fn mpirun_works_inside_and_outside() {
    let (inside, outside, ranks) = (Out::new(), Out::new(), python("ranks.py", &[]));
    quietly(&profile(&inside, &[], after(&MPIRUN, ranks.clone())));
    assert_two_ranks(&inside);
    let command = expression(&after(&MPIRUN, under_optrace(&outside, &[], ranks)));
    quietly(&command);
    assert_two_ranks(&outside);

    assert_has(&run(&command).stderr, "already holds databases");
    assert_eq!(outside.files().len(), 4);
    assert_has(
        &outside.analysis().ledger(&["warnings"]).to_string(),
        "2 runs",
    );
}

fn slurm_ranks_are_one_run_until_a_rank_comes_again() {
    let out = Out::new();
    let rank = |number: &str| {
        let command = profile(&out, &[], python("kills_optrace.py", &["-1"]));
        command
            .env("SLURM_JOB_ID", "5")
            .env("SLURM_STEP_ID", "0")
            .env("SLURM_PROCID", number)
    };
    quietly(&rank("0"));
    quietly(&rank("1"));
    assert_eq!(
        out.analysis().ledger(&["processes", "warnings"]),
        json!([2, []])
    );
    assert_has(&run(&rank("1")).stderr, "already holds databases");
    assert_has(&out.analysis().ledger(&["warnings"]).to_string(), "2 runs");
    let sql = "SELECT value FROM rocpd_metadata WHERE tag = 'optrace.rank'";
    let mut ranks: Vec<_> = databases(&out)
        .iter()
        .flat_map(|file| query(file, sql))
        .collect();
    ranks.sort();
    assert_eq!(ranks, ["0", "1", "1"]);
}

fn ranks_that_share_their_variables_are_labelled() {
    let out = Out::new();
    let command = profile(&out, &[], python("awkward_children.py", &["ranks"]));
    quietly(&command.env("SLURM_PROCID", "0"));
    assert_two_ranks(&out);
}

fn a_child_without_our_variables_is_recorded() {
    let out = Out::of("awkward_children.py", &["cleared"]);
    assert_eq!(operators_by_process(&out), ["sin 1/0"]);
}

fn a_child_without_a_spool_makes_the_trace_partial() {
    let out = Out::new();
    let ran = run(&out.profile_script("awkward_children.py", &["no_file"]));
    assert_eq!(ran.status, 0, "{}", ran.stderr);
    let ledger = out.analysis().ledger(&["partial", "problems"]);
    assert_eq!(ledger[0], true);
    assert_has(
        &ledger[1].to_string(),
        "it cannot make a spool: File too large",
    );
}
