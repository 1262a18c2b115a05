//! The agent's GPU path, against the stand-in driver and CUPTI of `tests/fake_cuda`.

use std::path::PathBuf;
use std::sync::LazyLock;

use serde_json::json;

use super::recorded::{self, Ranges, python, quietly};
use crate::support::{OPTRACE, Out, Ran, assert_has, build_library, location, rows, run};
use crate::tests;

pub fn all() -> Vec<libtest_mimic::Trial> {
    tests![Nothing:
        work_lands_under_the_operator_that_launched_it,
        replayed_work_lands_under_the_operator_that_captured_it,
        without_node_callbacks_replayed_work_stays_under_the_replay,
        kernels_keep_their_own_names_after_an_unload,
        a_graphs_names_are_called_doubtful_if_no_launch_gave_them,
        api_calls_and_allocations_are_recorded_on_request,
        triton_launches_are_marked_once_and_trials_kept_apart,
        an_unusable_cupti_is_named_with_its_cure,
        cupti_may_refuse_only_the_functions_that_the_driver_lacks,
        lost_kernels_are_counted,
        kernels_without_the_python_tier_get_a_warning,
    ]
}

static LIBRARY: LazyLock<PathBuf> = LazyLock::new(|| {
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let (draft, library) = (
        folder.path().join("draft"),
        folder.path().with_file_name("libfakecupti.so"),
    );
    build_library("tests/fake_cuda/cupti.cpp", &draft);
    std::fs::rename(draft, &library).unwrap();
    library
});

/// Profiles a script that uses `fake_driver.py`.
pub fn on_fake_gpu(out: &Out, flags: &[&str], name: &str, arguments: &[&str]) -> duct::Expression {
    let arguments = [&[LIBRARY.to_str().unwrap()], arguments].concat();
    recorded::profile(out, flags, python(name, &arguments)).env("OPTRACE_CUPTI", &*LIBRARY)
}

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

/// What `fake_graph.py` must give, whatever else is recorded.
fn assert_graph_is_attributed(out: &Out) {
    let analysis = out.analysis();
    assert_eq!(
        analysis.ledger(&["kernels", "attributed", "dropped", "partial"]),
        json!([10, 10, 0, false])
    );
    let gemm = analysis.at(&[
        "nn.Module.Sequential.forward",
        "nn.Module.Net.forward",
        "fake::gemm",
    ]);
    assert_eq!(
        ["calls", "kernels", "copies", "fills"].map(|field| &gemm[field]),
        [2, 6, 6, 6]
    );
    // One kernel was captured outside any range.
    assert_eq!(analysis.at(&["replay"])["kernels"], 3);
    assert_eq!(
        [["side"], ["main"]].map(|path| &analysis.at(&path)["kernels"]),
        [1, 0]
    );
}

fn replayed_work_lands_under_the_operator_that_captured_it() {
    let out = Out::new();
    quietly(&on_fake_gpu(&out, &[], "fake_graph.py", &[]));
    assert_graph_is_attributed(&out);
    let rows = |sql| rows(&out.database(), sql);
    let layers = "SELECT m.extdata ->> 'layer', count(*) FROM kernels k JOIN regions r USING (stack_id) \
        JOIN regions m ON m.stack_id = r.parent_stack_id GROUP BY 1";
    assert_eq!(rows(layers), ["0|3", "1|3"]);
    assert_eq!(
        rows("SELECT stream_id, count(*) FROM kernels GROUP BY 1"),
        ["7|9", "9|1"]
    );
    assert_eq!(
        rows("SELECT DISTINCT category FROM regions"),
        ["MARKER_CORE_RANGE_API"]
    );
    assert_eq!(rows("SELECT count(*) FROM memory_allocations"), ["0"]);
}

fn without_node_callbacks_replayed_work_stays_under_the_replay() {
    let out = Out::new();
    quietly(&on_fake_gpu(&out, &[], "fake_graph.py", &[]).env("FAKE_CUPTI", "graphless"));
    let analysis = out.analysis();
    assert_eq!(analysis.at(&["replay"])["kernels"], 9);
    assert_has(
        &analysis.ledger(&["warnings"]).to_string(),
        "stay under its replay",
    );
}

/// The kernels of `fake_unloads.py`, and whether their names were called doubtful.
fn names_after_an_unload(flags: &[&str], argument: &str, fault: &str) -> (String, bool) {
    let out = Out::new();
    let ran =
        run(&on_fake_gpu(&out, flags, "fake_unloads.py", &[argument]).env("FAKE_CUPTI", fault));
    assert_eq!(ran.status, 0, "{}", ran.stderr);
    let warnings = out.analysis().ledger(&["warnings"]).to_string();
    let names = rows(&out.database(), "SELECT name FROM kernels ORDER BY start");
    (
        names.join(" "),
        warnings.contains("the names of unloaded ones"),
    )
}

fn kernels_keep_their_own_names_after_an_unload() {
    let later = "launched() first second first second";
    let names = names_after_an_unload;
    assert_eq!(names(&[], "", ""), (format!("unloaded {later}"), false));
    assert_eq!(
        names(&["--skip-steps", "1"], "", ""),
        (later.to_owned(), false)
    );
    // Without word of unloads, every launch gives its name.
    assert_has(&names(&[], "", "graphless").0, "unloaded launched() ");
}

fn a_graphs_names_are_called_doubtful_if_no_launch_gave_them() {
    let (names, warned) = names_after_an_unload(&[], "update", "");
    assert!(
        names.ends_with("second swapped_in swapped_in") && warned,
        "{names}"
    );
    let (names, warned) = names_after_an_unload(&[], "add", "");
    assert!(
        names.ends_with("first second unloaded") && warned,
        "{names}"
    );
    let (_, warned) = names_after_an_unload(&["--skip-steps", "2"], "", "");
    assert!(warned);
}

fn api_calls_and_allocations_are_recorded_on_request() {
    let out = Out::new();
    quietly(&on_fake_gpu(
        &out,
        &["--api-calls", "--allocations"],
        "fake_graph.py",
        &[],
    ));
    assert_graph_is_attributed(&out);
    let rows = |sql| rows(&out.database(), sql);
    let launches = "SELECT k.name, r.name, count(*) FROM kernels k JOIN regions r USING (stack_id) \
        WHERE r.category = 'CUDA_RUNTIME_API' AND r.start < r.end GROUP BY 1, 2";
    assert_eq!(
        rows(launches),
        ["bare|cudaGraphLaunch|3", "side|cudaLaunchKernel|1"]
    );
    assert_eq!(
        rows("SELECT count(*) FROM regions WHERE name = 'cudaLaunchKernel'"),
        ["6"]
    );
    let memory = "SELECT a.type, a.agent_type, a.address, a.size, c.name, r.extdata ->> 'message' \
        FROM memory_allocations a JOIN regions c USING (stack_id) \
        JOIN regions r ON r.stack_id = c.parent_stack_id ORDER BY a.start";
    assert_eq!(
        rows(memory),
        [
            "ALLOC|GPU|4096|512|cudaMalloc|memory:#1@aten:0|torch",
            "FREE|GPU|4096|512|cudaFree|memory:#1@aten:0|torch"
        ]
    );
    assert_eq!(rows("PRAGMA foreign_key_check"), [""; 0]);
}

fn triton_launches_are_marked_once_and_trials_kept_apart() {
    let (out, cache) = (Out::new(), Out::new());
    quietly(&on_fake_gpu(&out, &[], "fake_triton.py", &[]).env("TRITON_CACHE_DIR", cache.path()));
    let [jit, compiled] = ["idle[(1,)]", "compiled[("].map(|text| location("fake_triton.py", text));
    assert_eq!(
        out.messages()[..2],
        [
            format!("triton.JITFunction.idle:#1@{jit}|triton"),
            format!("triton.CompiledKernel.idle:#1@{compiled}|triton")
        ]
    );
    assert_eq!(
        Ranges::of(&out).named("triton.CompiledKernel.idle").count(),
        1
    );
    assert_eq!(out.analysis().at(&["triton.Autotuner.idle"])["calls"], 2);
    let trials = "SELECT r.extdata ->> 'autotuning', count(*) FROM kernels JOIN regions r USING (stack_id) GROUP BY 1";
    assert_eq!(rows(&out.database(), trials), ["NULL|3", "1|10"]);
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

fn cupti_may_refuse_only_the_functions_that_the_driver_lacks() {
    let driver = Out::new();
    std::os::unix::fs::symlink(&*LIBRARY, driver.path().join("libcuda.so.1")).unwrap();
    let refusing = |function: &str| {
        let out = Out::new();
        let command = on_fake_gpu(&out, &[], "fake_gpu.py", &[]).env("FAKE_CUPTI", function);
        let ran = run(&command.env("LD_LIBRARY_PATH", driver.path()));
        (
            out.analysis().ledger(&["attributed", "partial"]),
            ran.stderr,
        )
    };
    for function in ["cuGraphExecUpdate_v2", "cuGraphLaunch"] {
        assert_eq!(refusing(function), (json!([3, false]), String::new()));
    }
    let (ledger, stderr) = refusing("cuLaunchKernel");
    assert_eq!(ledger, json!([0, true]));
    assert_has(&stderr, "(status 1) for cuLaunchKernel");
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
        json!([4, 0, true])
    );
}
