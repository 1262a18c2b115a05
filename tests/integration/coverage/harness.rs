//! `optrace-coverage` from end to end: on the CPU, or with a replayed GPU.

use std::fs;
use std::path::Path;

use serde_json::json;

use crate::coverage::damage::LINEAR;
use crate::coverage::recording::{Judged, Recording};
use crate::support::{COVERAGE, OPTRACE, Out, PYTHON, assert_has, project, run};
use crate::tests;

pub fn all() -> Vec<libtest_mimic::Trial> {
    tests![Nothing:
        the_parquet_store_is_judged_by_its_export,
        a_gpus_recording_passes_after_its_way_through_parquet,
        listing_follows_the_seed_the_budget_and_the_filter,
        a_python_is_found_by_its_name_on_path,
        a_passing_run_cleans_up,
        a_profiler_that_exits_badly_fails_and_the_evidence_is_kept,
        a_profiler_that_hangs_is_stopped,
        cases_that_compile_skip_without_a_compiler,
        the_fallback_tier_fails_the_sentinel_gate,
        a_missing_torch_or_gpu_is_status_3,
        a_server_loads_the_compiler_without_triton_or_the_driver,
        a_filter_that_selects_nothing_is_inconclusive,
        the_self_test_catches_every_fault,
    ]
}

pub const ADD: &str = "torch.ops.aten.add.Tensor";

/// On the CPU, unless the flags name a device.
pub fn harness(flags: &[&str]) -> duct::Expression {
    let mut words = vec!["--coverage-seed", "7", "--python", &PYTHON];
    if !flags.contains(&"--device") {
        words.extend(["--device", "cpu"]);
    }
    duct::cmd(COVERAGE, [&words, no_variants(flags), flags].concat())
}

/// Variants cost further processes, so a test has to ask for them.
fn no_variants(flags: &[&str]) -> &'static [&'static str] {
    let deciding = "--variants --program --write-recipes --judge --resume --merge";
    match deciding.split(' ').any(|flag| flags.contains(&flag)) {
        true => &[],
        false => &["--variants", "none"],
    }
}

/// A run that imports no torch: `replay.py` stands in for the Python and the profiler.
pub fn replayed(flags: &[&str]) -> duct::Expression {
    let (replay, profiler) = (replay(), shell_words::join([&replay(), "profile", "{out}"]));
    let mut words = vec!["--coverage-seed", "7", "--python", &replay];
    if !flags.contains(&"--profiler-cmd") {
        words.extend(["--profiler-cmd", &profiler]);
    }
    duct::cmd(COVERAGE, [&words, no_variants(flags), flags].concat())
}

fn replay() -> String {
    let script = project("tests/integration/coverage/replay.py");
    script.to_str().unwrap().to_owned()
}

pub fn judge_replayed(temporary: &Path, flags: &[&str]) -> Judged {
    Judged::of(|report| {
        replayed(&[flags, &["--report-json", report.to_str().unwrap()]].concat())
            .env("TMPDIR", temporary)
    })
}

pub fn judge(temporary: &Path, flags: &[&str]) -> Judged {
    Judged::of(|report| {
        harness(&[flags, &["--report-json", report.to_str().unwrap()]].concat())
            .env("TMPDIR", temporary)
    })
}

fn the_parquet_store_is_judged_by_its_export() {
    let folder = tempfile::tempdir().unwrap();
    let (case, kept) = ("torch.ops.aten.addmm.out", folder.path().join("kept"));
    let flags = ["--store=parquet", "--exact", case, "--keep"];
    let judged = judge(
        folder.path(),
        &[&flags[..], &[kept.to_str().unwrap()]].concat(),
    );
    assert_eq!(
        (judged.status, judged.names("PASS").len()),
        (0, 1),
        "{}",
        judged.text
    );
    assert_has(&judged.text, "optrace profile --store parquet");
    // Without the export, nothing is left that the verdict reads.
    std::fs::remove_dir_all(kept.join("attempts/0001/profile/exported")).unwrap();
    let again = run(&duct::cmd!(COVERAGE, "--judge", kept));
    assert_eq!(again.status, 1, "{again:#?}");
    assert_has(&again.stdout, "holds no rocpd database");
}

fn a_gpus_recording_passes_after_its_way_through_parquet() {
    let (recording, folder) = (Recording::in_full(LINEAR), tempfile::tempdir().unwrap());
    let (before, file) = (recording.judge(&[]), recording.file());
    let export = |from: &Path, format: &str, to: &Path| {
        let ran = run(&duct::cmd!(
            OPTRACE, "export", from, "--format", format, "-o", to
        ));
        assert_eq!(ran.status, 0, "{ran:#?}");
    };
    export(&file, "parquet", folder.path());
    std::fs::remove_file(&file).unwrap();
    export(folder.path(), "rocpd", &file);
    let after = recording.judge(&[]);
    assert_eq!(after.status, 0, "{}", after.text);
    assert_eq!(after.names("PASS"), before.names("PASS"));
}

fn listing_follows_the_seed_the_budget_and_the_filter() {
    let list = |flags: &[&str]| run(&replayed(&[&["--list"], flags].concat())).stdout;
    let all = list(&[]);
    let (aten, structural) = all.split_at(all.find("Optimizer.").unwrap());
    assert_eq!((aten.lines().count(), structural.lines().count()), (30, 70));
    assert!(all.lines().all(|line| line.ends_with(": test")));
    assert_eq!(list(&["--coverage-n", "0"]), structural);
    assert_eq!(list(&["torch.ops"]), aten);

    let real = run(&harness(&[
        "--list",
        "--coverage-all",
        "--skip",
        "torch.ops",
    ]))
    .stdout;
    let scenarios = real.strip_prefix(structural).unwrap();
    assert!(scenarios.lines().all(|it| it.starts_with("scenario.")));
    for family in ["scenario.backward.", "scenario.fault.", "scenario.model."] {
        assert_has(scenarios, family);
    }
}

fn a_python_is_found_by_its_name_on_path() {
    let python = Path::new(&*PYTHON);
    let name = python.file_name().unwrap();
    let command = duct::cmd!(COVERAGE, "--python", name, "--print-python");
    let ran = run(&command.env("PATH", python.parent().unwrap()));
    assert_eq!(
        (ran.status, ran.stdout.trim().as_ref()),
        (0, name),
        "{ran:#?}"
    );
}

fn a_passing_run_cleans_up() {
    let temporary = Out::new();
    let judged = judge_replayed(temporary.path(), &["--exact", LINEAR]);
    assert_eq!(
        (judged.status, temporary.files()),
        (0, vec![]),
        "{}",
        judged.text
    );
    assert_has(&judged.text, "Summary: 1 op — 1 PASS, 0 FAIL, 0 SKIP");
    assert_has(&judged.text, "99 filtered out");
}

fn a_profiler_that_exits_badly_fails_and_the_evidence_is_kept() {
    let temporary = Out::new();
    let command = shell_words::join([
        "sh",
        "-c",
        r#""$@"; exit 5"#,
        "sh",
        &replay(),
        "profile",
        "{out}",
    ]);
    let judged = judge_replayed(
        temporary.path(),
        &["--exact", LINEAR, "--profiler-cmd", &command],
    );
    assert_eq!(
        (judged.status, judged.gates(), judged.names("PASS")),
        (1, vec!["profiler_exit"], vec![LINEAR])
    );
    let kept = temporary.files().remove(0);
    assert_has(&judged.text, &format!("are kept in {}", kept.display()));
    assert_eq!(run(&duct::cmd!(COVERAGE, "--judge", kept)).status, 1);
}

fn a_profiler_that_hangs_is_stopped() {
    let judged = judge_replayed(
        Out::new().path(),
        &[
            "--exact",
            "nn.Module.ReLU.__call__",
            "--timeout",
            "3",
            "--profiler-cmd",
            "sh -c 'sleep 600' {out}",
        ],
    );
    assert_eq!((judged.status, judged.names("FAIL").len()), (1, 1));
    assert_has(&judged.text, "was stopped at its time limit of 3 s");
}

fn cases_that_compile_skip_without_a_compiler() {
    let judged = Judged::of(|report| {
        let report = report.to_str().unwrap();
        let command = harness(&["--exact", "torch.compile", "--report-json", report]);
        command.env("CXX", "no-such-compiler")
    });
    assert_has(&judged.text, "needs_compiler: torch.compile");
}

fn the_fallback_tier_fails_the_sentinel_gate() {
    let (temporary, torch) = (Out::new(), crate::support::OtherTorch::unknown());
    let judged = Judged::of(|report| {
        let command = harness(&["--exact", ADD, "--report-json", report.to_str().unwrap()]);
        torch.without_a_compiler(&command.env("TMPDIR", temporary.path()))
    });
    assert_eq!(
        (judged.status, judged.gates()),
        (1, vec!["sentinels", "no_failures"])
    );
    assert_has(&judged.text, "install g++");
}

fn a_missing_torch_or_gpu_is_status_3() {
    let (bare, cache, broken) = (Out::new(), Out::new(), Out::new());
    duct::cmd!(&*PYTHON, "-m", "venv", "--without-pip", bare.path())
        .run()
        .unwrap();
    fs::write(
        broken.path().join("torch.py"),
        "raise OSError('a broken installation')",
    )
    .unwrap();
    let hanging = Out::new();
    fs::write(
        hanging.path().join("torch.py"),
        "import time; time.sleep(600)",
    )
    .unwrap();
    let without_torch = duct::cmd!(COVERAGE, "--no-download")
        .env_remove("OPTRACE_PYTHON")
        .env("OPTRACE_CACHE_DIR", cache.path());
    for (command, cause) in [
        (
            duct::cmd!(COVERAGE, "--python", "/nowhere/python"),
            "cannot run the Python /nowhere/python",
        ),
        (
            duct::cmd!(COVERAGE, "--python", bare.path().join("bin/python")),
            "has no torch",
        ),
        (
            without_torch.env("PATH", bare.path().join("bin")),
            "--no-download forbids",
        ),
        (
            without_torch.env("PATH", cache.path()),
            "there is no python3 on PATH",
        ),
        (
            harness(&[]).env("PYTHONPATH", broken.path()),
            "a broken installation",
        ),
        (
            duct::cmd!(COVERAGE, "--python", &*PYTHON, "--device", "cuda")
                .env("CUDA_VISIBLE_DEVICES", ""),
            "sees no NVIDIA GPU",
        ),
        (
            harness(&["--timeout", "2"]).env("PYTHONPATH", hanging.path()),
            "cannot import torch: it was stopped at its time limit of 2 s",
        ),
        (
            replayed(&["--profiler-cmd", "no-such-profiler {out}"]),
            "there is no program no-such-profiler",
        ),
        (replayed(&["--device", "rocm"]), "sees no AMD GPU"),
    ] {
        let ran = run(&command);
        assert_eq!(ran.status, 3, "{ran:#?}");
        assert_has(&ran.stderr, cause);
    }
}

/// A torch for CPUs has no Triton, and no child could use a GPU that the server had asked for.
fn a_server_loads_the_compiler_without_triton_or_the_driver() {
    const SCRIPT: &str = "import sys; sys.modules['triton'] = None
import torch
from optrace_coverage import startup
asked = []
torch._C._cuda_getDeviceCount = lambda: asked.append(1) or 0
startup.load_for_children(has_gpu=False, compiles=True)
print('torch._inductor.compile_fx' in sys.modules, asked)";
    let ran = run(&duct::cmd!(&*PYTHON, "-B", "-c", SCRIPT).dir(project("workloads")));
    assert_eq!(ran.stdout, "True []\n", "{ran:#?}");
}

fn a_filter_that_selects_nothing_is_inconclusive() {
    let ran = run(&replayed(&["no such case"]));
    assert_eq!(ran.status, 4);
    assert_has(&ran.stderr, "none of the 100 cases");
}

fn the_self_test_catches_every_fault() {
    let kept = Out::new();
    let flags = [
        "--self-test",
        "--keep",
        kept.path().to_str().unwrap(),
        "nn.Module.Conv",
    ];
    let judged = judge(Out::new().path(), &flags);
    let plantings = judged.report["self_test"].as_array().unwrap();
    let results: Vec<_> = plantings
        .iter()
        .map(|planting| &planting["result"])
        .collect();
    assert_eq!(
        json!([judged.status, results]),
        json!([0, vec!["caught"; 13]]),
        "{}",
        judged.text
    );
    assert_has(
        &judged.text,
        "caught      a crash under the profiler: planted in 1 case",
    );
    assert_has(&judged.text, "of the golden GPU recording");
    let crashed = fs::read_to_string(kept.path().join("self-test/attempts/0001/attempt.json"));
    assert_has(&crashed.unwrap(), "exit status: 139 in nn.Module.Conv");
}
