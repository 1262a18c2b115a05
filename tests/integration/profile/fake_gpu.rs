//! The agent's GPU path, against the stand-in driver and CUPTI of `tests/fake_cuda`.

use std::path::PathBuf;
use std::sync::LazyLock;

use serde_json::json;

use crate::support::{OPTRACE, Out, Ran, assert_has, project, rows, run};
use crate::tests;

pub fn all() -> Vec<libtest_mimic::Trial> {
    tests![Nothing: work_lands_under_the_operator_that_launched_it, an_unusable_cupti_is_named_with_its_cure, lost_kernels_are_counted, kernels_without_the_python_tier_get_a_warning]
}

static LIBRARY: LazyLock<PathBuf> = LazyLock::new(|| {
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let (draft, library) = (
        folder.path().join("draft"),
        folder.path().with_file_name("libfakecupti.so"),
    );
    duct::cmd!(
        "c++",
        "-std=c++17",
        "-shared",
        "-fPIC",
        "-o",
        &draft,
        project("tests/fake_cuda/cupti.cpp"),
        "-ldl"
    )
    .run()
    .unwrap();
    std::fs::rename(draft, &library).unwrap();
    library
});

fn profile(cupti: &str, fault: &str) -> (Out, Ran) {
    let out = Out::new();
    let ran = run(&out
        .profile_script("fake_gpu.py", &[LIBRARY.to_str().unwrap()])
        .env("OPTRACE_CUPTI", cupti)
        .env("FAKE_CUPTI", fault));
    assert_eq!(ran.status, 0, "{}", ran.stderr);
    (out, ran)
}

fn work_lands_under_the_operator_that_launched_it() {
    let (out, _) = profile(LIBRARY.to_str().unwrap(), "");
    let analysis = out.analysis();
    let fields = [
        "kernels",
        "kernel_ns",
        "attributed",
        "unattributed",
        "dropped",
        "partial",
    ];
    assert_eq!(analysis.ledger(&fields), json!([4, 4000, 3, 1, 0, false]));
    let gemm = analysis.at(&["nn.Module.Net.forward", "fake::gemm"]);
    assert_eq!(
        gemm["own_kernels"],
        json!([{"name": "gemm(float*)", "calls": 3, "total_ns": 3000}])
    );
    assert_eq!((&gemm["copies"], &gemm["fills"]), (&json!(3), &json!(3)));
    let text = duct::cmd!(OPTRACE, "analyze", out.path()).read().unwrap();
    assert_has(&text, "1 outside any range");

    let database = out.database();
    let kernel = "SELECT name, grid_x, grid_y, workgroup_x, lds_size, scratch_size, vgpr_count, stream_id, agent_type FROM kernels LIMIT 1";
    assert_eq!(
        rows(&database, kernel),
        ["gemm(float*)|256|3|128|64|8|32|7|GPU"]
    );
    let copies = "SELECT DISTINCT name, size, src_agent_type, dst_agent_type FROM memory_copies ORDER BY name";
    assert_eq!(
        rows(&database, copies),
        [
            "MEMORY_COPY_HOST_TO_DEVICE|64|CPU|GPU",
            "MEMORY_FILL|64|GPU|GPU"
        ]
    );
    // The join that AMD's tools make.
    assert_eq!(
        rows(
            &database,
            "SELECT count(*) FROM kernels JOIN regions USING (guid, stack_id)"
        ),
        ["3"]
    );
    assert_eq!(rows(&database, "PRAGMA foreign_key_check"), [""; 0]);
}

fn an_unusable_cupti_is_named_with_its_cure() {
    let library = LIBRARY.to_str().unwrap();
    for (path, fault, cause, cure) in [
        (
            "/nowhere/libcupti.so",
            "",
            "CUPTI is missing",
            "set OPTRACE_CUPTI",
        ),
        (library, "old", "too old (API version 17", "12.0 or later"),
        (
            library,
            "busy",
            "refused cuptiSubscribe",
            "one tool per process",
        ),
    ] {
        let (out, ran) = profile(path, fault);
        let ledger = out.analysis().ledger(&["kernels", "partial", "problems"]);
        assert_eq!((&ledger[0], &ledger[1]), (&json!(0), &json!(true)));
        for part in ["GPU kernels are not recorded", path, cause, cure] {
            assert_has(&ran.stderr, part);
            assert_has(&ledger[2].to_string(), part);
        }
    }
}

fn lost_kernels_are_counted() {
    let (out, ran) = profile(LIBRARY.to_str().unwrap(), "forgetful");
    assert_eq!(
        out.analysis().ledger(&["kernels", "dropped", "partial"]),
        json!([2, 2, true])
    );
    assert_has(&ran.stderr, "2 kernels launched but never reported");
    let (out, _) = profile(LIBRARY.to_str().unwrap(), "overflowing");
    assert_eq!(
        out.analysis().ledger(&["kernels", "dropped", "partial"]),
        json!([4, 5, true])
    );
}

fn kernels_without_the_python_tier_get_a_warning() {
    let (out, script) = (Out::new(), crate::support::script("fake_gpu.py"));
    let command = out.profile(&[
        "env",
        "PYTHONPATH=",
        &crate::support::PYTHON,
        script.to_str().unwrap(),
        LIBRARY.to_str().unwrap(),
    ]);
    assert_has(
        &run(&command.env("OPTRACE_CUPTI", &*LIBRARY)).stderr,
        "has kernels but no operators",
    );
    assert_eq!(
        out.analysis().ledger(&["kernels", "attributed", "partial"]),
        json!([4, 0, false])
    );
}
