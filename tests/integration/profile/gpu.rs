//! The profiler on a real NVIDIA GPU.

use serde_json::json;

use crate::profile::launcher::operators_by_process;
use crate::support::{Out, assert_has, rows, run};
use crate::tests;

pub fn all() -> Vec<libtest_mimic::Trial> {
    tests![Gpu:
        forward_and_backward_kernels_are_under_their_module,
        copies_fills_graphs_and_late_kernels_are_recorded,
        a_child_forked_before_cuda_starts_has_its_kernels,
        a_missing_cupti_is_named,
        a_driver_that_never_loads_us_is_named,
        no_kernel_goes_uncounted_beside_torch_profiler,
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
    assert_eq!(analysis.at(&["torch.cuda.CUDAGraph.replay"])["kernels"], 6);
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

fn a_child_forked_before_cuda_starts_has_its_kernels() {
    assert_eq!(
        operators_by_process(&Out::of("forks.py", &["cuda"])),
        ["cos 1/1", "sin 1/1", "tan 1/0, exp 1/1"]
    );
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

fn no_kernel_goes_uncounted_beside_torch_profiler() {
    let out = Out::new();
    let ran = run(&out.profile_script("beside_torch_profiler.py", &[]));
    assert_eq!(ran.status, 0, "{}", ran.stderr);
    let ledger = out.analysis().ledger(&["kernels", "dropped", "partial"]);
    let [kernels, dropped] = [0, 1].map(|index| ledger[index].as_u64().unwrap());
    assert_eq!(
        (kernels + dropped, &ledger[2]),
        (11, &json!(dropped > 0)),
        "{}",
        ran.stderr
    );
}
