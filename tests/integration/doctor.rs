//! `optrace doctor`. Its unit tests judge the machines that cannot be had here.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::{Duration, Instant};

use duct::Expression;
use serde_json::{Value, json};

use crate::support::{OPTRACE, OtherTorch, Out, PYTHON, assert_has, has_gpu, run, script};
use crate::{fake_rocm, tests};

pub fn all() -> Vec<libtest_mimic::Trial> {
    let mut all = tests![Nothing:
        a_fit_machine_records_an_operator,
        a_python_that_cannot_serve_is_named,
        a_torch_that_breaks_or_hangs_is_named,
        without_a_compiler_the_fallback_is_named,
        a_profile_that_records_nothing_is_a_problem,
        the_trial_runs_under_rocprofv3,
        a_wheel_with_its_own_rocm_is_named,
    ];
    all.extend(tests![Gpu: a_gpu_records_a_kernel]);
    all
}

fn doctor(flags: &[&str]) -> Expression {
    duct::cmd(OPTRACE, ["doctor", "--format=json"].iter().chain(flags))
        .env("OPTRACE_PYTHON", &*PYTHON)
}

struct Report(Value);

impl Report {
    /// Checks what holds for every report.
    #[track_caller]
    fn of(command: &Expression, status: i32) -> Self {
        let ran = run(command);
        assert_eq!(ran.status, status, "{ran:#?}");
        let report: Value = serde_json::from_str(&ran.stdout).unwrap();
        assert_eq!(
            (&report["schema"], report["problems"] == 0),
            (&json!(1), status == 0)
        );
        for check in report["checks"].as_array().unwrap() {
            let is_fault = check["status"] == "warning" || check["status"] == "problem";
            assert_eq!(check["cure"].is_string(), is_fault, "{check}");
        }
        Self(report)
    }

    /// Some check of that name has the status, and the words in its text or cure.
    #[track_caller]
    fn has(&self, name: &str, status: &str, words: &str) -> &Self {
        let mut checks = self.0["checks"].as_array().unwrap().iter();
        let found = checks.any(|check| {
            check["name"] == name && check["status"] == status && check.to_string().contains(words)
        });
        assert!(
            found,
            "no {status} {name} with `{words}` in {:#}",
            self.0["checks"]
        );
        self
    }
}

fn write_program(path: &Path, text: &str) {
    fs::write(path, format!("#!/bin/sh\n{text}\n")).unwrap();
    fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
}

fn a_fit_machine_records_an_operator() {
    let command = doctor(&[]).env("CXX", "no-such-compiler");
    let report = Report::of(&command.env("A_SECRET", "hush"), 0);
    report
        .has("python", "ok", &PYTHON)
        .has("torch", "ok", "site-packages/torch")
        .has(
            "compiler",
            "absent",
            "only a torch that optrace does not know",
        )
        .has("tier", "ok", "C++")
        .has("conflicts", "ok", "none")
        .has("operator", "ok", "aten::add");
    if !has_gpu() {
        report.has("kernel", "absent", "no GPU");
    }
    assert!(!report.0.to_string().contains("hush"));
}

fn a_gpu_records_a_kernel() {
    let report = Report::of(&doctor(&["--gpu=cuda"]), 0);
    report
        .has("gpu", "ok", " x NVIDIA")
        .has("kernel", "ok", "elementwise_kernel");
    let facts = &report.0["facts"];
    let loaded = fs::canonicalize(facts["trial"]["tracer"].as_str().unwrap()).unwrap();
    assert_eq!(facts["python"]["libraries"]["cupti"], json!(loaded));
}

fn a_python_that_cannot_serve_is_named() {
    let folder = Out::new();
    let on_path = duct::cmd!("/usr/bin/env", "-u", "OPTRACE_PYTHON", OPTRACE, "doctor")
        .env("PATH", folder.path());
    let ran = run(&on_path);
    assert_eq!(ran.status, 3);
    assert_has(
        &ran.stdout,
        "PROBLEM  python     neither python3 nor python is on PATH\n                    Cure: install Python",
    );
    assert_has(&ran.stdout, "skipped  operator");
    assert_has(&ran.stdout, "\n1 problem, ");

    write_program(
        &folder.path().join("python3"),
        &format!("exec '{}' -S \"$@\"", *PYTHON),
    );
    assert_has(&run(&on_path).stdout, "python3 has no torch");

    Report::of(&doctor(&["--python=/no/such"]), 3).has("python", "problem", "cannot be run");
    Report::of(&doctor(&["--python=true"]), 3).has("python", "problem", "it ran nothing");
}

fn a_torch_that_breaks_or_hangs_is_named() {
    for (source, said) in [
        (
            "raise ImportError('no libtorch')",
            "after `ImportError: no libtorch`",
        ),
        ("import os; os.abort()", "SIGABRT"),
        (
            "import time; time.sleep(100)",
            "within the --timeout of 3 s",
        ),
    ] {
        let (folder, start) = (Out::new(), Instant::now());
        fs::write(folder.path().join("torch.py"), source).unwrap();
        Report::of(
            &doctor(&["--timeout=3"]).env("PYTHONPATH", folder.path()),
            3,
        )
        .has("python", "ok", "3.")
        .has("torch", "problem", said);
        assert!(start.elapsed() < Duration::from_secs(90));
    }
}

fn without_a_compiler_the_fallback_is_named() {
    Report::of(&OtherTorch::unknown().without_a_compiler(&doctor(&[])), 0)
        .has("compiler", "warning", "no-such-compiler")
        .has("tier", "warning", "install g++")
        .has("operator", "ok", "aten::add");
}

fn a_profile_that_records_nothing_is_a_problem() {
    let folder = Out::new();
    let deaf = folder.path().join("python");
    write_program(&deaf, &format!("exec '{}' -E \"$@\"", *PYTHON));
    let command = doctor(&["--python", deaf.to_str().unwrap()]);
    Report::of(&command.env("CUDA_INJECTION64_PATH", "/other/tool.so"), 3)
        .has("torch", "ok", "")
        .has("conflicts", "warning", "unset CUDA_INJECTION64_PATH")
        .has("profile", "warning", "-I, -E or -S")
        .has("operator", "problem", "");
}

fn the_trial_runs_under_rocprofv3() {
    let command = fake_rocm::on_path(&doctor(&["--gpu=rocm"]));
    Report::of(&command.env("FAKE_ROCM_KERNELS", "aten::add"), 3)
        .has("gpu", "problem", "install a torch that is built for ROCm")
        .has("rocprofv3", "ok", "stand-in")
        .has("operator", "ok", "aten::add")
        .has("kernel", "ok", "aten_add_kernel(float*)");
    // A kernel of another operator does not count.
    Report::of(&command.env("FAKE_ROCM_KERNELS", "aten::ones"), 3).has(
        "kernel",
        "problem",
        "no kernel",
    );
}

fn a_wheel_with_its_own_rocm_is_named() {
    let site = Out::new();
    let torch = site.path().join("torch");
    fs::create_dir_all(torch.join("lib")).unwrap();
    fs::write(torch.join("lib/librocprofiler-sdk.so"), "").unwrap();
    fs::write(torch.join("version.py"), "cuda = None\nhip = '6.4.1'\n").unwrap();
    fs::copy(script("rocm_wheel.py"), torch.join("__init__.py")).unwrap();
    let command = fake_rocm::on_path(&doctor(&[])).env("PYTHONPATH", site.path());
    Report::of(&command.env("FAKE_ROCM_FAULT", "clash"), 3)
        .has("torch", "ok", "ROCm (HIP 6.4.1)")
        .has("gpu", "ok", "2 x AMD Instinct")
        .has("conflicts", "warning", "bundles its own rocprofiler-sdk")
        .has("operator", "problem", "already loaded");
}
