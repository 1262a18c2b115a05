//! What is kept, and for whom, when a process or rocprofv3 does not end well.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use super::{on_rocm, with_kernels};
use crate::profile::recorded::{after, profile, python};
use crate::support::{Out, assert_has, run};
use crate::{fake_rocm, tests};

pub fn all() -> Vec<libtest_mimic::Trial> {
    tests![Nothing:
        a_process_that_lingers_keeps_only_its_own_files,
        a_process_without_torch_that_lingers_writes_in_private,
        a_lost_last_kernel_makes_the_trace_partial,
        a_failing_command_loses_nothing,
        every_failure_leaves_a_partial_trace_with_its_operators,
        a_killed_optrace_leaves_a_partial_trace_and_private_files,
    ]
}

fn a_process_that_lingers_keeps_only_its_own_files() {
    let out = Out::new();
    let ran = run(&on_rocm(&out, &[], "rocm_lingers.py", &[]).env("A_SECRET", "hunter2"));
    assert_has(&ran.stderr, "records that were not added stay in");
    assert_eq!(out.analysis().0["ledger"]["kernels"], 1);
    let search = duct::cmd!("grep", "-rl", "hunter2", out.path()).unchecked();
    assert_eq!(search.read().unwrap(), "");
}

fn a_process_without_torch_that_lingers_writes_in_private() {
    let (out, signals) = (Out::new(), Out::new());
    let fifo = signals.path().join("fifo");
    duct::cmd!("mkfifo", &fifo).run().unwrap();
    let command = on_rocm(&out, &[], "hip_lingers.py", &[fifo.to_str().unwrap()]);
    let ran = run(&command.env("A_SECRET", "hunter2"));
    let ledger = out.analysis().ledger(&["kernels", "partial"]);
    // The process ends once this is open, and the reading ends with it.
    fs::read(&fifo).unwrap();
    assert_has(
        &ran.stderr,
        "outlives the command, so its GPU work was not added",
    );
    assert_eq!(ledger, json!([1, true]));
    let holders = duct::cmd!("grep", "-rl", "hunter2", out.path())
        .read()
        .unwrap();
    let folder = std::path::Path::new(&holders).parent().unwrap();
    assert_eq!(
        folder.metadata().unwrap().permissions().mode() & 0o777,
        0o700
    );
}

fn a_lost_last_kernel_makes_the_trace_partial() {
    let filter = ["--counters", "SQ_WAVES", "--counters-in", "work"];
    for (flags, script, arguments) in [
        (&[][..], "hip_only.py", &[][..]),
        (&[], "hip_only.py", &["graph"]),
        (&filter, "rocm_steps.py", &[]),
    ] {
        let out = Out::new();
        let ran =
            run(&on_rocm(&out, flags, script, arguments).env("FAKE_ROCM_FAULT", "last-kernel"));
        assert_has(
            &ran.stderr,
            "1 kernel launched, but not in rocprofv3's output",
        );
        assert_eq!(out.analysis().0["ledger"]["partial"], true);
    }
}

fn a_failing_command_loses_nothing() {
    let out = Out::new();
    let ran = run(&on_rocm(&out, &[], "hip_only.py", &[]).env("FAKE_ROCM_FAULT", "exit-late"));
    assert_eq!(ran.status, 7);
    assert_eq!(
        out.analysis().ledger(&["kernels", "partial"]),
        json!([2, false])
    );
}

fn every_failure_leaves_a_partial_trace_with_its_operators() {
    for (version, fault, death, status, message) in [
        (
            "7.2",
            "no-output",
            "",
            0,
            "rocprofv3 wrote nothing for this process",
        ),
        (
            "7.2",
            "partial-file",
            "",
            0,
            "output is cut short or damaged",
        ),
        ("6.4", "partial-file", "", 0, "is partial"),
        ("7.2", "partial-rows", "", 0, "rocprofv3 recorded no kernel"),
        ("7.2", "no-gpu", "", 0, "rocprofv3 saw no GPU"),
        ("7.2", "", "SIGKILL", 137, "as after SIGKILL"),
    ] {
        let out = Out::new();
        let command = match death {
            "" => on_rocm(&out, &[], "train.py", &["cpu"]).env("FAKE_ROCM_FAULT", fault),
            _ => on_rocm(&out, &[], "dies.py", &[death]),
        };
        let ran = with_kernels(&command.env("FAKE_ROCM", version));
        assert_eq!(ran.status, status, "{fault}: {ran:#?}");
        assert_has(&ran.stderr, message);
        let analysis = out.analysis();
        // A file with all its markers and no kernel is also that of a job on the CPU.
        assert_eq!(
            analysis.0["ledger"]["partial"],
            fault != "partial-rows",
            "{fault}"
        );
        let said = analysis.ledger(&["problems", "warnings"]).to_string();
        assert_has(&said, "rocprofv3");
        assert!(analysis.0["operators"].to_string().contains("aten::ones"));
        assert_eq!(out.files().len(), 1);
    }

    let out = Out::new();
    let ran = run(&on_rocm(&out, &[], "train.py", &["cpu"]).env("FAKE_ROCM_FAULT", "exit"));
    assert_eq!((ran.status, out.files().len()), (1, 0));
    assert_has(
        &ran.stderr,
        "ended with status 1 before anything was recorded",
    );
}

fn a_killed_optrace_leaves_a_partial_trace_and_private_files() {
    let out = Out::new();
    let script = r#""$@"; kill -9 $PPID"#;
    let command = after(&["sh", "-c", script, "sh"], python("one_operator.py", &[]));
    let command = fake_rocm::on_path(&profile(&out, &["--gpu", "rocm"], command));
    let ended = command
        .stdout_null()
        .stderr_null()
        .unchecked()
        .run()
        .unwrap();
    assert_eq!(ended.status.code(), None);
    let analysis = out.analysis();
    assert_eq!(analysis.ledger(&["processes", "partial"]), json!([1, true]));
    assert_has(
        &analysis.0["ledger"]["problems"].to_string(),
        "its GPU work was not added",
    );
    let folders: Vec<_> = out
        .files()
        .into_iter()
        .filter(|file| file.is_dir())
        .collect();
    assert_eq!(folders.len(), 2);
    for folder in folders {
        assert_eq!(
            fs::metadata(folder).unwrap().permissions().mode() & 0o777,
            0o700
        );
    }
}
