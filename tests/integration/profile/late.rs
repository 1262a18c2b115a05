//! Processes that were started without optrace: `optrace.profile`, and `optrace attach -o`.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{fs, thread};

use duct::Expression;
use serde_json::json;

use super::fake_gpu::{LIBRARY, with_driver};
use super::recorded::{
    Ranges, WITH_EXTRAS, after, databases, expression, profile, python, quietly,
};
use super::windows::Job;
use crate::support::{
    OPTRACE, Out, PYTHON, Ran, assert_has, location, project, rows, run, with_package,
};
use crate::tests;

pub fn all() -> Vec<libtest_mimic::Trial> {
    let mut all = tests![Nothing:
        a_late_block_has_the_trace_that_standby_gives,
        a_block_runs_whatever_goes_wrong,
        a_window_counts_the_programs_own_steps,
        the_variable_lets_attach_in,
        attach_refuses_with_the_cure,
        a_hundred_attaches_and_fifty_killed_ones_harm_no_job,
    ];
    all.extend(tests![Program("python3.14"): python_3_14_needs_no_variable]);
    all.extend(tests![Program(WITH_EXTRAS):
        the_example_notebook_runs_in_a_jupyter_kernel,
        the_pytest_fixture_fails_what_exceeds_a_limit,
    ]);
    all
}

fn on_fake_gpu(command: Expression) -> Expression {
    with_driver(command).env("OPTRACE_CUPTI", &*LIBRARY)
}

fn text(path: &Path) -> &str {
    path.to_str().unwrap()
}

/// How often each marker occurs with each layer and line, and with each kernel. Numbers of calls are left out.
fn contents(outs: &[&Out]) -> BTreeMap<String, usize> {
    let (mut counts, call) = (BTreeMap::new(), regex::Regex::new(r"#\d+@").unwrap());
    let sql = "SELECT r.extdata, k.name FROM regions r LEFT JOIN kernels k USING (guid, stack_id)";
    // Whether a pause is noticed depends on the machine.
    let sql = sql.replace("r.extdata", "json_remove(r.extdata, '$.stalled_at')");
    for row in outs.iter().flat_map(|out| rows(&out.database(), &sql)) {
        *counts
            .entry(call.replace_all(&row, "@").into())
            .or_default() += 1;
    }
    counts
}

fn a_late_block_has_the_trace_that_standby_gives() {
    let [first, second, standby] = [(); 3].map(|()| Out::new());
    let script = |folders: [&Out; 2]| {
        let [first, second] = folders.map(|out| text(out.path()));
        python("late_blocks.py", &[text(&LIBRARY), first, second])
    };
    let start = |command| quietly(&with_package(on_fake_gpu(command)).env("LD_PRELOAD", &*LIBRARY));
    let late = start(expression(&script([&first, &second])));
    let early = start(profile(&standby, &["--standby"], script([&standby; 2])));
    assert_eq!(late.stdout, early.stdout);
    assert_has(
        &late.stdout,
        "['before']\n['between']\n['inside']\n\"the program's own\"\ntracing: 0 True\n['after']\n",
    );
    assert_eq!(contents(&[&first, &second]), contents(&[&standby]));

    let ranges = Ranges::of(&second);
    assert_eq!(
        ranges.values("AddmmBackward0", "layer"),
        json!(["body.0", "body.0"])
    );
    let analysis = first.analysis();
    assert_eq!(
        analysis.at(&["nn.Module.Net.forward", "fake::gemm"])["kernels"],
        3
    );
    assert_eq!(analysis.at(&["torch.compile.<lambda>"])["calls"], 3);
    assert_eq!(analysis.0["steps"]["found_by"], "optrace.step");
    assert_eq!(analysis.0["steps"]["each"].as_array().unwrap().len(), 3);
    for (out, kernels) in [(&first, 6), (&second, 5)] {
        let ledger = out.analysis().ledger(&["kernels", "partial"]);
        assert_eq!(ledger, json!([kernels, false]));
        let gpu = "SELECT product_name FROM rocpd_info_agent WHERE type = 'GPU'";
        assert_eq!(rows(&out.database(), gpu), ["Fake GPU"]);
    }
}

fn a_block_runs_whatever_goes_wrong() {
    let out = Out::new();
    let script = python("late_mishaps.py", &[text(&LIBRARY), text(out.path())]);
    let ran = run(&with_package(on_fake_gpu(expression(&script))));
    assert!(ran.status == 0 && ran.stdout == "done\n", "{ran:#?}");
}

fn a_window_counts_the_programs_own_steps() {
    let (out, flags) = (Out::new(), ["--skip-steps", "2", "--steps", "3"]);
    quietly(&with_package(profile(
        &out,
        &flags,
        python("own_steps.py", &[]),
    )));
    let ranges = Ranges::of(&out);
    let names = ranges.all().iter().map(|range| &range.name);
    let steps: Vec<_> = names.filter(|name| name.starts_with("step ")).collect();
    assert_eq!(steps, ["step 3", "step 4", "step 5"]);
    let analysis = out.analysis();
    assert_eq!(analysis.0["steps"]["each"].as_array().unwrap().len(), 3);
    let line = location("own_steps.py", "optrace.step()");
    assert_eq!(analysis.at(&["optrace.step"])["locations"], json!([line]));
}

fn the_example_notebook_runs_in_a_jupyter_kernel() {
    let out = Out::new();
    let script = after(
        &[WITH_EXTRAS],
        python("run_notebook.py", &[text(out.path())]),
    );
    quietly(&with_package(expression(&script)));
}

fn the_pytest_fixture_fails_what_exceeds_a_limit() {
    let out = Out::new();
    let flags = "-m pytest -v -p optrace_pytest -p no:cacheprovider --basetemp".split(' ');
    let tests = project("tests/scripts/expectations.py");
    let words = [PYTHON.as_str()]
        .into_iter()
        .chain(flags)
        .chain([text(out.path()), text(&tests)]);
    let printed = run(&with_package(on_fake_gpu(duct::cmd(WITH_EXTRAS, words)))).stdout;
    let verdicts = regex::Regex::new(r"::test_([a-z]+)_\w+ ([A-Z]+)").unwrap();
    for verdict in verdicts.captures_iter(&printed) {
        assert_eq!(verdict[1], verdict[2].to_lowercase(), "{printed}");
    }
    let wait = location("expectations.py", "# the wait");
    for part in [
        "5 failed, 1 passed, 1 skipped",
        "kernels: 4, over the limit of 3",
        "host syncs: 2, over the limit of 1",
        "2  cudaStreamSynchronize at ",
        &format!("{wait}\n"),
        "host syncs: 1, over the limit of 0",
        "optrace has no trace to check: nothing was recorded",
        "db: 2 kernels launched but never reported",
    ] {
        assert_has(&printed, part);
    }
}

fn attach_command(pid: u32, out: &Out, seconds: &str) -> Expression {
    let (pid, folder) = (pid.to_string(), out.path());
    duct::cmd!(OPTRACE, "attach", pid, "-o", folder, "--duration", seconds)
}

/// Attaches for ever longer, until the job has had the time to launch two kernels.
fn record(pid: u32) -> Out {
    for seconds in ["0.05", "0.2", "1", "5", "30"] {
        let out = Out::new();
        let ran = run(&attach_command(pid, &out, seconds));
        assert_eq!(ran.status, 0, "{ran:#?}");
        assert!(!ran.stderr.contains("partial"), "{ran:#?}");
        assert_eq!(out.files(), databases(&out), "the spool has stayed");
        let has_run =
            |out: &Out| rows(&out.database(), "SELECT count(*) > 2 FROM kernels") == ["1"];
        if !out.files().is_empty() && has_run(&out) {
            assert_has(&ran.stderr, "recorded 1 of the job's processes");
            return out;
        }
    }
    panic!("the job launches nothing");
}

fn start(command: Expression) -> Job {
    let mut job = Job::start(command);
    assert_eq!(job.line(), "ready");
    job
}

/// A job with no torch, which is quick to start.
fn stand_in(interpreter: &str, folder: &Out) -> Expression {
    let torch = folder.path().join("libtorch_python.so");
    fs::copy(&*LIBRARY, &torch).unwrap();
    let wheel = project("python");
    let mut words = python(
        "late_stand_in.py",
        &[text(&LIBRARY), text(&torch), text(&wheel)],
    );
    words[0] = OsString::from(interpreter);
    on_fake_gpu(expression(&words))
}

fn attach_twice(command: Expression) {
    let job = start(command);
    for _ in 0..2 {
        let ledger = record(job.pid()).analysis().ledger(&["dropped", "partial"]);
        assert_eq!(ledger, json!([0, false]));
    }
    assert_eq!(job.finish(), 0, "CUPTI is still on");
}

fn the_variable_lets_attach_in() {
    attach_twice(stand_in(&PYTHON, &Out::new()).env("OPTRACE_ATTACH", "1"));
}

fn python_3_14_needs_no_variable() {
    attach_twice(stand_in("python3.14", &Out::new()));
}

fn attach_refuses_with_the_cure() {
    let (folder, out) = (Out::new(), Out::new());
    let refusal = |pid| {
        let Ran { status, stderr, .. } = run(&attach_command(pid, &out, "0"));
        assert!(status == 1 && out.files().is_empty(), "{stderr}");
        stderr
    };
    let closed = stand_in(&PYTHON, &folder).env("PYTHON_DISABLE_REMOTE_DEBUG", "1");
    let job = start(closed);
    assert_has(&refusal(job.pid()), "start the job with OPTRACE_ATTACH=1");
    job.finish();

    // Only root can start a process that is another user's.
    let mut cat = Command::new("cat");
    let own = cat.stdin(Stdio::piped()).spawn();
    let cases = [
        (own, "has imported torch"),
        (cat.uid(65534).spawn(), "only a job's own user"),
    ];
    for (child, why) in cases {
        if let Ok(mut child) = child {
            assert_has(&refusal(child.id()), why);
            child.wait().unwrap();
        }
    }
}

fn a_hundred_attaches_and_fifty_killed_ones_harm_no_job() {
    let (folder, wheel) = (Out::new(), project("python"));
    let errors = folder.path().join("stderr");
    let script = python("late_job.py", &[text(&LIBRARY), text(&wheel)]);
    let command = on_fake_gpu(expression(&script)).env("OPTRACE_ATTACH", "1");
    let job = start(command.stderr_path(&errors));
    let pid = job.pid();
    let descriptors = || fs::read_dir(format!("/proc/{pid}/fd")).unwrap().count();
    let before = descriptors();
    let check = || {
        let analysis = record(pid).analysis();
        let gemm = analysis.at(&["nn.Module.Net.forward", "fake::gemm"]);
        // The window can open and close inside a call.
        let [calls, kernels] = ["calls", "kernels"].map(|it| gemm[it].as_u64().unwrap());
        assert!(kernels > 0 && calls.abs_diff(kernels) <= 1, "{gemm}");
        assert_eq!(analysis.ledger(&["dropped", "partial"]), json!([0, false]));
    };
    // The first ones die while the tiers start, and later ones while they record.
    let left = Out::new();
    for round in 0..50 {
        let attach = attach_command(pid, &left, "60").stderr_null().unchecked();
        let attach = attach.start().unwrap();
        thread::sleep(Duration::from_millis(4 * round));
        attach.kill().unwrap();
        attach.wait().unwrap();
        if round % 10 == 9 {
            check();
        }
    }
    (0..100).for_each(|_| check());
    // A thread of ours can have a file open for a moment.
    assert!(descriptors() <= before + 2);
    assert_eq!(job.finish(), 0, "CUPTI is still on");
    assert_eq!(fs::read_to_string(errors).unwrap(), "");
}
