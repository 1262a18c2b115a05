//! The profiler on a real NVIDIA GPU.

use serde_json::json;

use crate::profile::fake_gpu::{assert_workers_are_whole, owners};
use crate::profile::launcher::operators_by_process;
use crate::profile::recorded::{profile, python, quietly};
use crate::support::{Out, assert_has, rows, run};
use crate::tests;

pub fn all() -> Vec<libtest_mimic::Trial> {
    tests![Gpu:
        forward_and_backward_kernels_are_under_their_module,
        copies_fills_graphs_and_late_kernels_are_recorded,
        kernels_keep_their_own_names_after_an_unload,
        changed_graphs_have_their_true_owners,
        a_launch_from_the_gpu_makes_the_trace_partial,
        idle_workers_lose_nothing_to_sigterm,
        a_child_forked_before_cuda_starts_has_its_kernels,
        a_triton_kernel_is_under_its_marker,
        inductors_trials_are_kept_apart_cold_and_warm,
        a_killed_job_has_its_kernels_of_a_second_ago,
        api_calls_allocations_and_a_window_of_steps_are_recorded,
        a_missing_cupti_is_named,
        a_driver_that_never_loads_us_is_named,
    ]
}

fn forward_and_backward_kernels_are_under_their_module() {
    let out = Out::of("train.py", &["cuda"]);
    let analysis = out.analysis();
    assert_eq!(
        analysis.ledger(&["unattributed", "dropped", "partial"]),
        json!([0, 0, false])
    );
    assert_eq!(
        analysis.at(&["nn.Module.Net.forward", "aten::relu"])["kernels"],
        2
    );
    let engine = "autograd::engine::evaluate_function: ReluBackward0";
    assert_eq!(
        analysis.at(&[
            "torch.Tensor.backward",
            engine,
            "nn.Module.Net.forward",
            "aten::relu",
            "ReluBackward0"
        ])["kernels"],
        2
    );
    // Both clocks are CLOCK_BOOTTIME.
    let far = "SELECT count(*) FROM kernels k JOIN regions r USING (stack_id) WHERE k.start NOT BETWEEN r.start - 5e6 AND r.end + 1e9";
    assert_eq!(rows(&out.database(), far), ["0"]);
    assert_has(
        &rows(&out.database(), "SELECT name FROM rocpd_info_agent").join(" "),
        "NVIDIA",
    );
}

fn copies_fills_graphs_and_late_kernels_are_recorded() {
    let out = Out::of("gpu_work.py", &[]);
    let analysis = out.analysis();
    assert_eq!(
        analysis.ledger(&["unattributed", "dropped", "partial"]),
        json!([0, 0, false])
    );
    assert_eq!(analysis.at(&["fill", "aten::sum"])["fills"], 1);
    assert_eq!(analysis.at(&["late"])["kernels"], 1);
    for captured in ["aten::neg_", "aten::abs_"] {
        assert_eq!(
            analysis.at(&["torch.cuda.CUDAGraph.replay", captured])["kernels"],
            3
        );
    }
    let copies = rows(
        &out.database(),
        "SELECT name FROM memory_copies WHERE size = 4 << 20 ORDER BY start",
    );
    assert_eq!(
        copies,
        ["DEVICE_TO_HOST", "HOST_TO_DEVICE", "DEVICE_TO_DEVICE"]
            .map(|way| format!("MEMORY_COPY_{way}"))
    );
}

fn kernels_keep_their_own_names_after_an_unload() {
    let out = Out::new();
    let ways = ["launched", "replayed", "swapped_in", "added"];
    let ran = quietly(&out.profile_script("gpu_unloads.py", &ways));
    let sql = "SELECT r.extdata ->> 'message', k.name, k.lds_size \
        FROM kernels k JOIN regions r USING (stack_id) WHERE r.extdata ->> 'message' LIKE 'expect %'";
    let kernels = rows(&out.database(), sql);
    assert_eq!(kernels.len().to_string(), ran.stdout.trim());
    for kernel in kernels {
        let [marker, _, name, shared] = kernel.split('|').collect::<Vec<_>>()[..] else {
            panic!("{kernel}");
        };
        assert_has(marker, &format!("expect {name} {shared}:"));
    }
}

fn changed_graphs_have_their_true_owners() {
    let owners_with = |flags| {
        let out = Out::new();
        quietly(&profile(&out, flags, python("gpu_graphs.py", &[])));
        assert_eq!(
            out.analysis().ledger(&["unattributed", "partial"]),
            json!([0, false])
        );
        let mut owners = owners(&out);
        owners.retain(|row| !row.contains("|delay|"));
        owners.join(" ")
    };
    // The window opens after the first graph's capture.
    for flags in [&[][..], &["--skip-steps", "1"]] {
        assert_eq!(
            owners_with(flags),
            "body|old body|4 body|renewed body|6 child|last child|2 child|old child|2 \
         child|renewed child|1 other|edited replay|1 top|old top|2 top|renewed top|2"
        );
    }
}

fn a_launch_from_the_gpu_makes_the_trace_partial() {
    let out = Out::new();
    let command = out.profile_script("gpu_graphs.py", &["device"]);
    assert_partial(&out, &command, "\"launcher\" launches from the GPU");
}

fn idle_workers_lose_nothing_to_sigterm() {
    let out = Out::new();
    assert_workers_are_whole(&out, &out.profile_script("ended_workers.py", &["cuda"]));
}

fn a_child_forked_before_cuda_starts_has_its_kernels() {
    assert_eq!(
        operators_by_process(&Out::of("forks.py", &["cuda"])),
        ["cos 1/1", "sin 1/1", "tan 1/0, exp 1/1"]
    );
}

fn a_triton_kernel_is_under_its_marker() {
    let analysis = Out::of("gpu_triton.py", &[]).analysis();
    assert_eq!(analysis.at(&["triton.JITFunction.double"])["kernels"], 3);
}

fn inductors_trials_are_kept_apart_cold_and_warm() {
    let cache = tempfile::tempdir().unwrap();
    for cache_hits in ["0\n", "1\n"] {
        let out = Out::new();
        let command = profile(&out, &[], python("gpu_compiled.py", &[]));
        let ran = quietly(&command.env("TORCHINDUCTOR_CACHE_DIR", cache.path()));
        assert_eq!(ran.stdout, cache_hits);
        let launches = |condition: &str| -> u32 {
            let sql = format!(
                "SELECT count(*) FROM kernels k JOIN regions r USING (stack_id) \
                 WHERE k.name LIKE 'triton_poi_fused%' AND {condition}"
            );
            rows(&out.database(), &sql)[0].parse().unwrap()
        };
        let trials = launches("json_extract(r.extdata, '$.autotuning')");
        assert_eq!(trials > 0, cache_hits == "0\n");
        assert_eq!(launches("true"), trials + 3);
        let in_region = "r.extdata LIKE '{\"message\":\"torch.compile.fused/%Torch-Compiled Region%' \
            AND json_extract(r.extdata, '$.autotuning') IS NULL";
        assert_eq!(launches(in_region), 3);
        assert_eq!(
            out.analysis().ledger(&["unattributed", "partial"]),
            json!([0, false])
        );
    }
}

fn a_killed_job_has_its_kernels_of_a_second_ago() {
    let out = Out::new();
    assert_eq!(
        run(&out.profile_script("gpu_steps.py", &["die"])).status,
        137
    );
    let analysis = out.analysis();
    assert_eq!(out.kernels_in_one(&["step 3", "nn.Module.ReLU.forward"]), 1);
    assert_eq!(analysis.ledger(&["dropped", "partial"]), json!([0, true]));
}

fn api_calls_allocations_and_a_window_of_steps_are_recorded() {
    let (whole, window, command) = (Out::new(), Out::new(), python("train.py", &["cuda"]));
    quietly(&profile(
        &whole,
        &["--api-calls", "--allocations"],
        command.clone(),
    ));
    quietly(&profile(
        &window,
        &["--skip-steps", "1", "--steps", "1"],
        command,
    ));
    for (out, steps) in [(&whole, 2), (&window, 1)] {
        let analysis = out.analysis();
        assert_eq!(
            analysis.at(&["nn.Module.Net.forward", "aten::relu"])["kernels"],
            steps
        );
        assert_eq!(
            analysis.ledger(&["unattributed", "partial"]),
            json!([0, false])
        );
    }
    for (table, call) in [
        ("kernels", "cudaLaunchKernel"),
        ("memory_allocations", "cudaMalloc"),
    ] {
        let sql = format!(
            "SELECT count(*) > 0 FROM {table} JOIN regions r USING (stack_id) WHERE r.name LIKE '{call}%'"
        );
        assert_eq!(rows(&whole.database(), &sql), ["1"], "{table}");
    }
}

fn assert_partial(out: &Out, command: &duct::Expression, warning: &str) {
    let ran = run(command);
    assert_eq!(ran.status, 0, "{}", ran.stderr);
    assert_has(&ran.stderr, warning);
    assert_eq!(out.analysis().ledger(&["partial"]), json!([true]));
}

fn a_missing_cupti_is_named() {
    let out = Out::new();
    let command = out
        .profile_script("train.py", &["cuda"])
        .env("OPTRACE_CUPTI", "/nowhere/libcupti.so");
    assert_partial(&out, &command, "CUPTI is missing (/nowhere/libcupti.so");
}

fn a_driver_that_never_loads_us_is_named() {
    let (out, script) = (Out::new(), crate::support::script("train.py"));
    let command = out.profile(&[
        "env",
        "-u",
        "CUDA_INJECTION64_PATH",
        &crate::support::PYTHON,
        script.to_str().unwrap(),
        "cuda",
    ]);
    assert_partial(&out, &command, "the CUDA driver did not load optrace");
}
