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
        updates_children_and_bodies_have_their_own_owners,
        work_in_a_window_is_kept_without_a_launch,
        kernels_keep_their_own_names_after_an_unload,
        a_graphs_names_are_the_drivers_or_unknown_after_an_unload,
        api_calls_and_allocations_are_recorded_on_request,
        triton_launches_are_marked_once_and_trials_kept_apart,
        an_unusable_cupti_is_named_with_its_cure,
        cupti_may_refuse_only_the_functions_that_the_driver_lacks,
        lost_kernels_are_counted,
        a_cupti_that_shuts_down_makes_the_trace_partial,
        idle_workers_lose_nothing_to_sigterm,
        kernels_without_the_python_tier_get_a_warning,
    ]
}

pub static LIBRARY: LazyLock<PathBuf> = LazyLock::new(|| {
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let (draft, library) = (
        folder.path().join("draft"),
        folder.path().with_file_name("fake_cuda/libcuda.so.1"),
    );
    std::fs::create_dir_all(library.parent().unwrap()).unwrap();
    build_library("tests/fake_cuda/cupti.cpp", &draft);
    std::fs::rename(draft, &library).unwrap();
    library
});

/// Profiles a script that uses `fake_driver.py`.
pub fn on_fake_gpu(out: &Out, flags: &[&str], name: &str, arguments: &[&str]) -> duct::Expression {
    let arguments = [&[LIBRARY.to_str().unwrap()], arguments].concat();
    recorded::profile(out, flags, python(name, &arguments)).env("OPTRACE_CUPTI", &*LIBRARY)
}

/// The agent then finds the stand-in as the driver too, and can ask it about graphs.
pub fn with_driver(command: duct::Expression) -> duct::Expression {
    command.env("LD_LIBRARY_PATH", LIBRARY.parent().unwrap())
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
        "replay",
        "nn.Module.Sequential.forward",
        "nn.Module.Net.forward",
        "fake::gemm",
    ]);
    assert_eq!(
        ["kernels", "copies", "fills"].map(|field| &gemm[field]),
        [6, 6, 6]
    );
    // One kernel was captured outside any range.
    assert_eq!(analysis.at(&["replay"])["kernels"], 6 + 3);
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
        rows("SELECT DISTINCT name FROM regions WHERE category NOT LIKE 'MARKER%'"),
        ["cudaFree"]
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

/// Each kernel's name, the innermost range that it belongs to, and their number.
pub fn owners(out: &Out) -> Vec<String> {
    let sql = "SELECT k.name, substr(r.extdata ->> 'message', 1, instr(r.extdata ->> 'message', ':#') - 1), \
        count(*) FROM kernels k LEFT JOIN regions r USING (stack_id) GROUP BY 1, 2";
    rows(&out.database(), sql)
}

fn updates_children_and_bodies_have_their_own_owners() {
    let owners_with = |flags| {
        let out = Out::new();
        quietly(&with_driver(on_fake_gpu(
            &out,
            flags,
            "fake_changed_graphs.py",
            &[],
        )));
        assert_eq!(
            out.analysis().ledger(&["unattributed", "partial"]),
            json!([0, false])
        );
        owners(&out).join(" ")
    };
    // The window opens after the first graph's capture.
    for flags in [&[][..], &["--skip-steps", "1"]] {
        assert_eq!(
            owners_with(flags),
            "body|old body|4 body|renewed body|2 child|old child|2 child|renewed child|1 \
         top|old top|2 top|renewed top|1"
        );
    }
}

fn work_in_a_window_is_kept_without_a_launch() {
    let out = Out::new();
    let flags = ["--skip-steps", "1"];
    quietly(&on_fake_gpu(&out, &flags, "fake_losses.py", &["unwatched"]));
    assert_eq!(owners(&out), ["after|after|1", "decompress|NULL|1"]);
}

/// The kernels of `fake_unloads.py`.
fn names_after_an_unload(flags: &[&str], argument: &str, fault: &str) -> String {
    let out = Out::new();
    let command = with_driver(on_fake_gpu(&out, flags, "fake_unloads.py", &[argument]));
    quietly(&command.env("FAKE_CUPTI", fault));
    rows(&out.database(), "SELECT name FROM kernels ORDER BY start").join(" ")
}

fn kernels_keep_their_own_names_after_an_unload() {
    let (names, later) = (
        names_after_an_unload,
        "launched() first second first second",
    );
    assert_eq!(names(&[], "", ""), format!("unloaded {later}"));
    assert_eq!(names(&["--skip-steps", "1"], "", ""), later);
    // Without word of unloads, every launch gives its name.
    assert_has(&names(&[], "", "graphless"), "unloaded launched() ");
}

fn a_graphs_names_are_the_drivers_or_unknown_after_an_unload() {
    let (names, window) = (names_after_an_unload, ["--skip-steps", "2"]);
    let replayed = "first second first second";
    assert_eq!(
        names(&window, "update", ""),
        format!("{replayed} third fourth")
    );
    assert_eq!(
        names(&window, "add", ""),
        format!("{replayed} first second added")
    );
    assert_eq!(
        names(&window, "", "nameless"),
        ["<unknown kernel>"; 4].join(" ")
    );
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
    let refusing = |function: &str| {
        let out = Out::new();
        let command = on_fake_gpu(&out, &[], "fake_gpu.py", &[]).env("FAKE_CUPTI", function);
        let ran = run(&with_driver(command));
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

fn a_cupti_that_shuts_down_makes_the_trace_partial() {
    for (how, cause) in [
        ("finalized", "finalized it"),
        ("failed", "on fire (status 999)"),
    ] {
        let out = Out::new();
        let ran = run(&on_fake_gpu(&out, &[], "fake_losses.py", &[how]));
        assert_eq!(owners(&out), ["before|before|1"]);
        let ledger = out.analysis().ledger(&["partial", "problems"]);
        assert_eq!(ledger[0], true);
        for text in [&ran.stderr, &ledger[1].to_string()] {
            assert_has(text, "CUPTI was shut down");
            assert_has(text, cause);
        }
    }
}

/// Judges a run of `ended_workers.py`.
pub fn assert_workers_are_whole(out: &Out, command: &duct::Expression) {
    let ran = quietly(command);
    assert_eq!(ran.stdout, "[-15, -15] [-15, -15] [0]\n");
    let analysis = out.analysis();
    assert_eq!(analysis.ledger(&["dropped", "partial"]), json!([0, false]));
    assert_eq!(analysis.at(&["task"])["kernels"], 50);
}

fn idle_workers_lose_nothing_to_sigterm() {
    let out = Out::new();
    let command = on_fake_gpu(&out, &[], "ended_workers.py", &[]);
    assert_workers_are_whole(&out, &command);

    let out = Out::new();
    let exiting = on_fake_gpu(&out, &[], "ended_workers.py", &["exiting"]);
    let ran = quietly(&exiting.env("FAKE_CUPTI", "terminated"));
    assert_eq!(ran.stdout, "-15\n");
    let ledger = out.analysis().ledger(&["kernels", "partial"]);
    assert_eq!(ledger, json!([10, false]));

    let out = Out::new();
    let chained = on_fake_gpu(&out, &[], "ended_workers.py", &["chained"]);
    assert_eq!(quietly(&chained).stdout, "-15\n");

    let out = Out::new();
    let ran = run(&on_fake_gpu(&out, &[], "ended_workers.py", &["busy"]));
    assert_has(&ran.stderr, "SIGTERM");
    let analysis = out.analysis();
    assert_eq!(analysis.ledger(&["kernels", "partial"]), json!([10, true]));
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
