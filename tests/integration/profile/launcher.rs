//! `optrace profile` as a launcher and collector.

use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::time::{Duration, Instant};
use std::{fs, thread};

use duct::unix::HandleExt;
use serde_json::{Value, json};

use crate::support::{Analysis, OPTRACE, Out, PYTHON, assert_has, rows, run, script};
use crate::tests;

pub fn all() -> Vec<libtest_mimic::Trial> {
    tests![Nothing:
        streams_arguments_status_and_sitecustomize_are_untouched,
        bad_commands_and_folders_are_named,
        a_run_that_records_nothing_says_so,
        sigterm_reaches_the_program,
        a_signal_arrives_once_however_it_was_sent,
        a_program_without_its_lock_is_still_recorded,
        every_record_of_busy_threads_arrives,
        each_process_gets_its_own_database,
        a_spool_that_cannot_grow_counts_its_drops,
        a_second_run_keeps_the_first,
        a_cache_that_others_can_write_is_not_used,
    ]
}

fn streams_arguments_status_and_sitecustomize_are_untouched() {
    let (out, site) = (Out::new(), Out::new());
    fs::write(site.path().join("sitecustomize.py"), "OWNER = 'the user'").unwrap();
    let run = |command: duct::Expression| {
        run(&command.env("PYTHONPATH", site.path()).stdin_bytes("input"))
    };
    let ran = run(out.profile_script("streams.py", &["-o", "a b", ""]));
    let alone = run(duct::cmd!(&*PYTHON, script("streams.py"), "-o", "a b", ""));
    assert_eq!(
        (ran.status, &ran.stdout, &ran.stderr),
        (7, &alone.stdout, &alone.stderr)
    );
    let printed: Value = serde_json::from_str(&ran.stdout).unwrap();
    assert_eq!(
        printed.as_array().unwrap()[..3],
        [json!(["-o", "a b", ""]), json!("input"), json!("the user")]
    );
    assert_eq!(out.analysis().at(&["aten::ones"])["calls"], 1);
}

fn bad_commands_and_folders_are_named() {
    let ran = run(&Out::new().profile(&["no-such-program"]));
    assert_eq!(ran.status, 127);
    assert_has(&ran.stderr, "cannot run no-such-program");
    let ran = run(&duct::cmd!(
        OPTRACE,
        "profile",
        "-o",
        "/dev/null/x",
        "--",
        "true"
    ));
    assert_eq!(ran.status, 1);
    assert_has(&ran.stderr, "cannot write to the output folder /dev/null/x");
    assert_eq!(run(&duct::cmd!(OPTRACE, "profile")).status, 2);
}

fn a_run_that_records_nothing_says_so() {
    let out = Out::new();
    let ran = run(&out.profile(&["true"]));
    assert_eq!((ran.status, out.files().len()), (0, 0));
    assert_has(&ran.stderr, "nothing was recorded");
}

fn sigterm_reaches_the_program() {
    let out = Out::new();
    let ready = out.path().join("ready");
    let command = out.profile(&[
        "sh",
        "-c",
        r#"sleep 0.5; touch "$0"; exec sleep 30"#,
        ready.to_str().unwrap(),
    ]);
    let running = command.stderr_null().unchecked().start().unwrap();
    let began = Instant::now();
    while !ready.exists() && began.elapsed() < Duration::from_secs(30) {
        thread::sleep(Duration::from_millis(20));
    }
    running.send_signal(15).unwrap();
    assert_eq!(running.wait().unwrap().status.code(), Some(128 + 15));
}

fn a_signal_arrives_once_however_it_was_sent() {
    for group in ["shared", "own"] {
        let out = Out::new();
        let command = out
            .profile_script("counts_signals.py", &[group])
            .before_spawn(|command| {
                command.process_group(0);
                Ok(())
            });
        assert_eq!(run(&command).stdout, "2\n4\n", "{group}");
    }
}

fn a_program_without_its_lock_is_still_recorded() {
    assert_eq!(
        Out::of("closes_files.py", &[])
            .analysis()
            .at(&["aten::neg_"])["calls"],
        5000
    );
}

fn every_record_of_busy_threads_arrives() {
    let messages = Out::of("busy.py", &[]).messages();
    assert_eq!(
        messages
            .iter()
            .filter(|message| *message == "aten::neg_:#1@aten:0|torch")
            .count(),
        100_000
    );
    let ranges = messages
        .into_iter()
        .filter(|message| message.starts_with("range "));
    assert!(ranges.eq((0..70_000).map(|number| format!("range {number}:#1@aten:0|torch"))));
}

/// What each process called of the operators in `forks.py`, and how many kernels those launched.
pub fn operators_by_process(out: &Out) -> Vec<String> {
    let describe = |file: &std::path::PathBuf| {
        let analysis = Analysis::of(file);
        assert_eq!(analysis.ledger(&["partial"]), json!([false]));
        let found = ["sin", "cos", "tan", "exp"].map(|name| {
            analysis
                .find(&[&format!("aten::{name}")])
                .map(|row| format!("{name} {}/{}", row["calls"], row["kernels"]))
        });
        found.into_iter().flatten().collect::<Vec<_>>().join(", ")
    };
    let mut found: Vec<_> = out.files().iter().map(describe).collect();
    found.sort();
    found
}

fn each_process_gets_its_own_database() {
    assert_eq!(
        operators_by_process(&Out::of("forks.py", &["cpu"])),
        ["cos 1/0", "sin 1/0", "tan 1/0, exp 1/0"]
    );
}

fn a_spool_that_cannot_grow_counts_its_drops() {
    let out = Out::new();
    let ran = run(&out.profile_script("full_disk.py", &[]));
    assert_eq!((ran.status, &*ran.stdout), (0, "survived\n"));
    assert_has(&ran.stderr, "records are being dropped");
    let analysis = out.analysis();
    let [calls, unfinished] =
        ["calls", "unfinished"].map(|field| analysis.at(&["aten::neg_"])[field].as_u64().unwrap());
    // Each call is a begin and an end record, and each of those is either stored or counted.
    assert_eq!(
        analysis.ledger(&["partial", "dropped"]),
        json!([true, 2 * (5000 - calls) + unfinished])
    );
}

fn a_second_run_keeps_the_first() {
    let out = Out::of("scopes.py", &[]);
    let first = rows(
        &out.database(),
        "SELECT command, environment FROM rocpd_info_process",
    );
    assert_eq!(
        first,
        [format!(
            "{} {}|{{}}",
            *PYTHON,
            script("scopes.py").display()
        )]
    );
    assert_has(
        &run(&out.profile_script("scopes.py", &[])).stderr,
        "already holds databases",
    );
    assert_eq!(out.files().len(), 2);
    assert_has(&out.analysis().ledger(&["warnings"]).to_string(), "2 runs");
}

fn a_cache_that_others_can_write_is_not_used() {
    let cache = Out::new();
    fs::set_permissions(cache.path(), fs::Permissions::from_mode(0o777)).unwrap();
    let ran = run(&Out::new()
        .profile(&["true"])
        .env("OPTRACE_CACHE_DIR", cache.path()));
    assert_eq!((ran.status, cache.files().len()), (0, 0));
    assert_has(&ran.stderr, "other users can write to it");
}
