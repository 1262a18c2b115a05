//! `--memory`, on a model whose sizes follow by arithmetic.

use std::ffi::OsString;

use serde_json::{Value, json};

use crate::profile::recorded::{after, expression, profile, python, quietly};
use crate::support::{
    Analysis, OPTRACE, Out, PYTHON, assert_has, build_library, location, rows, run, with_package,
};
use crate::tests;

const WEIGHT: u64 = 256 * 256 * 4;
const ACTIVATION: u64 = 1024 * 256 * 4;

pub fn all() -> Vec<libtest_mimic::Trial> {
    let mut all = tests![Nothing:
        every_byte_of_the_peak_has_its_holder_and_a_leak_its_keeper,
        a_window_knows_what_was_held_before,
        a_refused_request_and_a_kill_show_what_was_held,
        a_kill_after_the_window_has_no_last_request,
        a_leak_in_inference_is_found_in_a_script_and_in_a_function,
        failures_that_are_survived_and_a_childs_death_hide_no_peak,
        a_block_knows_the_model_that_was_there,
        a_block_knows_a_model_in_a_mapped_file,
        without_patches_the_trace_says_that_it_has_none,
    ];
    all.extend(tests![CudaBuild: torchs_cuda_allocator_is_heard_on_a_stand_in_for_the_runtime]);
    all.extend(tests![Gpu: on_a_gpu_the_peak_is_torchs_and_a_failure_is_shown]);
    all
}

fn record(flags: &[&str], ending: &str) -> (Out, i32) {
    let (out, flags) = (Out::new(), [&["--memory"], flags].concat());
    let status = run(&profile(
        &out,
        &flags,
        python("memory.py", &["cpu", ending]),
    ))
    .status;
    (out, status)
}

fn shown(out: &Out, words: &str) -> String {
    let words = words.split(' ').chain(out.path().to_str());
    duct::cmd(OPTRACE, words).read().unwrap()
}

fn first_device(analysis: Analysis) -> Value {
    analysis.0["memory"]["devices"][0].clone()
}

/// The layer and the bytes of each holder of that kind.
fn held(moment: &Value, kind: &str) -> Value {
    let holders = moment["holders"].as_array().unwrap().iter();
    let sum: u64 = holders
        .clone()
        .map(|it| it["bytes"].as_u64().unwrap())
        .sum();
    assert_eq!(moment["allocated_bytes"], sum);
    let holders = holders.filter(|it| it["kind"] == kind);
    holders
        .map(|it| json!([it["layer"], it["bytes"]]))
        .collect()
}

/// The peak comes as the second layer's backward has made both of its gradients.
fn assert_peak(peak: &Value) {
    for kind in ["parameters", "optimizer_state"] {
        assert_eq!(
            held(peak, kind),
            json!([["0", WEIGHT], ["2", WEIGHT]]),
            "{peak:#}"
        );
    }
    assert_eq!(held(peak, "gradients"), json!([["2", WEIGHT]]), "{peak:#}");
    assert_eq!(
        held(peak, "saved_activations"),
        json!([["1", ACTIVATION]]),
        "{peak:#}"
    );
    assert_eq!(peak["phase"], "backward");
}

fn every_byte_of_the_peak_has_its_holder_and_a_leak_its_keeper() {
    let (out, status) = record(&["--lines"], "whole");
    let analysis = out.analysis();
    assert_eq!(
        (status, analysis.ledger(&["partial", "allocations"])),
        (0, json!([false, 0]))
    );
    let memory = analysis.0["memory"].clone();
    let device = first_device(analysis);
    assert_peak(&device["peak"]);
    // The input, a saved activation and two gradients of its size; seven leaks; and three scalars.
    assert_eq!(
        memory["peak_bytes"],
        5 * WEIGHT + 4 * ACTIVATION + 7 * 1024 + 3 * 4
    );
    let line = location("memory.py", "the leak");
    let growth = json!([{
        "bytes_per_step": 1024,
        "operator": "aten::mul",
        "location": line,
        "kept_by": format!("history ({line})"),
        "through_a_graph": false,
    }]);
    assert_eq!(
        (&device["growth"], &device["failure"]),
        (&growth, &Value::Null)
    );
    assert_has(
        &shown(&out, "analyze"),
        "Memory on the host peaks at 5.5 MB (step 7, backward",
    );
    assert_has(
        &shown(&out, "analyze --by memory"),
        "Who holds it, by layer",
    );
    assert_has(
        &shown(&out, "analyze --by memory --format csv"),
        ",gradients,2,aten::mm,",
    );
    assert_has(
        &shown(&out, "analyze --format html"),
        r#"<path class="saved_activations" d="M80"#,
    );

    assert_has(
        &duct::cmd!(OPTRACE, "diff", out.path(), out.path())
            .read()
            .unwrap(),
        "Peak memory on the host: 5.5 MB in A, 5.5 MB in B (",
    );

    let exported = |flags: &str| {
        let copy = Out::new();
        let words = ["export", "--format", "rocpd", "-o"]
            .into_iter()
            .chain(copy.path().to_str());
        let words = words
            .chain(out.path().to_str())
            .chain(flags.split_whitespace());
        assert_eq!(run(&duct::cmd(OPTRACE, words)).status, 0);
        copy.analysis().0["memory"].clone()
    };
    assert_eq!(exported(""), memory);
    let fourth = memory["peak_bytes"].as_u64().unwrap() - 4 * 1024;
    let filtered: Value =
        serde_json::from_str(&shown(&out, "analyze --steps 3 --format json")).unwrap();
    for cut in [exported("--steps 3"), filtered["memory"].clone()] {
        assert_eq!(cut["peak_bytes"], fourth);
        assert_peak(&cut["devices"][0]["peak"]);
    }
}

fn a_window_knows_what_was_held_before() {
    let (out, _) = record(&["--skip-steps", "3", "--steps", "3"], "whole");
    let peak = &first_device(out.analysis())["peak"];
    assert_peak(peak);
    assert_eq!(
        peak["allocated_bytes"],
        5 * WEIGHT + 4 * ACTIVATION + 5 * 1024 + 3 * 4
    );
    assert_eq!(
        peak["kinds"]["older_than_the_recording"],
        ACTIVATION + 2 * 1024
    );
}

fn assert_failure(failure: &Value, bytes: u64, is_a_kill: bool) {
    let facts = ["requested_bytes", "killed", "final"].map(|it| &failure[it]);
    assert_eq!(json!(facts), json!([bytes, is_a_kill, true]));
    let (moment, saved) = (
        &failure["held"],
        json!([["1", ACTIVATION], ["3", ACTIVATION]]),
    );
    assert_eq!(
        json!([moment["layer"], moment["operator"]]),
        json!(["4", "aten::new_empty"])
    );
    assert_eq!(held(moment, "saved_activations"), saved, "{moment:#}");
    assert_eq!(moment["kinds"]["parameters"], 2 * WEIGHT);
}

fn a_refused_request_and_a_kill_show_what_was_held() {
    for (ending, status, bytes, words) in [
        (
            "refused",
            1,
            4 << 48,
            "Out of memory on the host: 1.1 PB was refused",
        ),
        (
            "killed",
            137,
            12_000_000,
            "The process died after a last request for 12.0 MB",
        ),
    ] {
        let (out, ended) = record(&[], ending);
        assert_eq!(ended, status);
        assert_failure(
            &first_device(out.analysis())["failure"],
            bytes,
            status == 137,
        );
        assert_has(&shown(&out, "analyze"), words);
    }
}

fn a_block_knows_the_model_that_was_there() {
    let out = Out::new();
    quietly(&with_package(
        expression(&python("memory.py", &["cpu", "block"])).dir(out.path()),
    ));
    let without = Analysis::of(&out.path().join("without"));
    assert_eq!(
        without.0["memory"],
        json!({"peak_bytes": null, "devices": []})
    );
    assert_peak(&first_device(Analysis::of(&out.path().join("with")))["peak"]);
}

fn a_block_knows_a_model_in_a_mapped_file() {
    let out = Out::new();
    let command = expression(&python("memory_serving.py", &["block"]));
    quietly(&with_package(command.dir(out.path())));
    let device = first_device(out.analysis());
    assert_eq!(device["peak"]["kinds"]["parameters"], 2 * WEIGHT);
}

fn without_patches_the_trace_says_that_it_has_none() {
    let out = Out::new();
    let command = profile(&out, &["--memory"], python("one_operator.py", &[]));
    let ran = run(&command.env("OPTRACE_NO_PATCHES", "1"));
    assert_has(
        &ran.stderr,
        "memory is not recorded: OPTRACE_NO_PATCHES is set",
    );
    assert_eq!(out.analysis().ledger(&["partial"]), json!([true]));
}

fn a_kill_after_the_window_has_no_last_request() {
    let (out, _) = record(&["--steps", "3"], "killed");
    assert_eq!(first_device(out.analysis())["failure"], Value::Null);
    let (out, _) = record(&["--skip-steps", "3"], "killed");
    assert_failure(&first_device(out.analysis())["failure"], 12_000_000, true);
}

fn serve(way: &str) -> Out {
    let out = Out::new();
    let command = profile(&out, &["--memory"], python("memory_serving.py", &[way]));
    assert_eq!(run(&with_package(command)).status, 0);
    out
}

fn a_leak_in_inference_is_found_in_a_script_and_in_a_function() {
    for (way, keeper) in [("script", "answers"), ("function", "log")] {
        let out = serve(way);
        let device = first_device(out.analysis());
        let line = location("memory_serving.py", &format!("{keeper}.append"));
        assert_eq!(device["growth"][0]["kept_by"], format!("{keeper} ({line})"));
        let labels = "SELECT DISTINCT extdata ->> 'label' FROM rocpd_event \
            WHERE extdata ->> 'tensor' = 'kept'";
        assert_eq!(
            rows(&out.database(), labels),
            [format!("{keeper} ({line})")]
        );
        // Three of the twelve steps after the first keep a result.
        assert_eq!(device["growth"][0]["bytes_per_step"], ACTIVATION / 4);
        let parameters = held(&device["peak"], "parameters");
        assert_eq!(parameters[0][0], "(several layers)", "{device:#}");
        assert!(parameters[0][1].as_u64().unwrap() > 2 * WEIGHT);

        let code = "import optrace, sys; rows = optrace.load(sys.argv[1]).memory; \
            print(sum(it['bytes'] for it in rows), *rows.columns)";
        let ran = quietly(&with_package(duct::cmd!(&*PYTHON, "-c", code, out.path())));
        let columns = "rank pid gpu kind layer operator location blocks bytes";
        let peak = &device["peak"]["allocated_bytes"];
        assert_eq!(ran.stdout, format!("{peak} {columns}\n"));
    }
}

fn failures_that_are_survived_and_a_childs_death_hide_no_peak() {
    let out = serve("troubled");
    let devices = out.analysis().0["memory"]["devices"].clone();
    let failure = &devices[0]["failure"];
    assert_eq!(
        json!([failure["failed_requests"], failure["final"]]),
        json!([2, false])
    );
    // The first failure's pass held the most. The cache that it made outlasts it.
    let peak = &devices[0]["peak"];
    assert_eq!(
        held(peak, "saved_activations"),
        json!([["1", 8 * ACTIVATION]]),
        "{peak:#}"
    );
    assert_eq!(held(peak, "long_lived"), json!([["0", WEIGHT]]), "{peak:#}");

    assert_eq!(devices[1]["failure"]["killed"], true);
    let died = format!(
        "a last request for 40 B on the host in process {};",
        devices[1]["pid"]
    );
    assert!(!shown(&out, "analyze --by memory").contains(&died));
    assert_has(&shown(&out, "analyze --by memory --all"), &died);
}

/// `prepare` gives the job its GPU.
fn assert_gpus_peak_and_failure(prepare: impl Fn(Vec<OsString>) -> Vec<OsString>) {
    for ending in ["whole", "refused", "killed"] {
        let (out, job) = (Out::new(), prepare(python("memory.py", &["cuda", ending])));
        let ran = run(&profile(&out, &["--memory"], job));
        let analysis = out.analysis();
        let peak = analysis.0["memory"]["peak_bytes"].to_string();
        let device = first_device(analysis);
        assert_eq!(device["gpu"], 0, "{ran:#?}");
        assert_eq!(device["peak"]["kinds"]["older_than_the_recording"], 0);
        match ending {
            "whole" => assert_peak(&device["peak"]),
            "refused" => {
                assert_failure(&device["failure"], 4 << 48, false);
                assert_has(&shown(&out, "analyze"), "\n  Its peak was ");
            }
            _ => continue,
        }
        assert_eq!(peak, ran.stdout.trim());
    }
}

fn torchs_cuda_allocator_is_heard_on_a_stand_in_for_the_runtime() {
    let folder = Out::new();
    build_library(
        "tests/fake_cuda/runtime.cpp",
        &folder.path().join("libcuda.so.1"),
    );
    let path = format!("LD_LIBRARY_PATH={}", folder.path().display());
    assert_gpus_peak_and_failure(|job| after(&["env", &path, "LD_PRELOAD=libcuda.so.1"], job));
}

fn on_a_gpu_the_peak_is_torchs_and_a_failure_is_shown() {
    assert_gpus_peak_and_failure(|job| job);
}
