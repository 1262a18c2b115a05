//! Real files from AMD GPUs, against the facts that their README states.

use std::fs;

use serde_json::json;

use super::support::{Folder, essence, pick, tables};
use crate::support::{Analysis, shared_data};
use crate::tests;

pub fn all() -> Vec<libtest_mimic::Trial> {
    tests![SharedData:
        every_trace_gives_its_facts,
        kernels_join_their_ranges,
        counters_are_summed_once_per_dispatch,
        torch_profilers_records_are_all_there,
        files_without_a_trace_are_refused_by_name,
        our_summary_is_laid_out_as_amds,
        every_trace_survives_every_export,
        other_peoples_traces_give_their_figures,
    ]
}

/// The file; its records, their distinct names and their total; and the top name's start, calls and total.
type Facts = (&'static str, [u64; 3], &'static str, [u64; 2]);

const KERNELS: [Facts; 11] = [
    (
        "rocpd/gfx1250_pytorch_results.db",
        [5, 3, 48884],
        "__amd_rocclr_copyBuffer",
        [1, 26450],
    ),
    (
        "json/mi350_pytorch_train_results.json.gz",
        [43915, 80, 4441741378],
        "ncclDevKernel_Generic_1(",
        [1310, 4158756678],
    ),
    (
        "csv/markers_and_kernels/run_kernel_trace.csv",
        [3, 1, 18476],
        "kernel(float*, unsigned long)",
        [3, 18476],
    ),
    (
        "csv/old_layout_pytorch_kernel_trace.csv",
        [70, 16, 100263874],
        "micro_tk(micro_globals)",
        [12, 43129931],
    ),
    (
        "csv/gemm_counter_collection.csv",
        [365, 33, 724538],
        "__amd_rocclr_copyBuffer",
        [299, 526077],
    ),
    (
        "csv/all_quoted_kernel_trace.csv",
        [144, 17, 1857381],
        "void mul_mat_vec_q<(ggml_type)13, 1,",
        [10, 807978],
    ),
    (
        "docs/kernel_trace.csv",
        [9, 4, 96160],
        "void addition_kernel<float>(",
        [3, 34040],
    ),
    (
        "torch_profiler/mi250_train_rocm62.json.gz",
        [14, 12, 110881],
        "Cijk_Alik_Bljk_SB_Bias_AS_SAV_UserArgs_MT64x16x32",
        [1, 17600],
    ),
    (
        "torch_profiler/mi300x_bert_small.json.gz",
        [60, 11, 388344],
        "attn_fwd",
        [4, 113656],
    ),
    (
        "torch_profiler/mi300x_qwen.json.gz",
        [1516, 28, 43062042],
        "Cijk_Alik_Bljk_B_BS_BH_Bias_HA_S_SAV_UserArgs_MT256x128x64",
        [172, 9097741],
    ),
    (
        "torch_profiler/mi300x_compile_triton.json.gz",
        [12, 8, 12549021],
        "Cijk_Alik_Bljk_BBS_BH_Bias_HA_S_SAV_UserArgs_MT256x192x64",
        [2, 3749165],
    ),
];

const OTHERS: [Facts; 8] = [
    (
        "csv/markers_and_kernels/run_marker_api_trace.csv",
        [5, 3, 112607010],
        "outer",
        [1, 56464273],
    ),
    (
        "csv/torch_trace/torch_trace_pmc_perf_0_marker_api_trace.csv",
        [15, 15, 4034030811],
        "torch.Tensor.backward:#1@simple_net.py:74",
        [1, 1464332372],
    ),
    (
        "docs/marker_api_trace.csv",
        [5, 5, 4962639],
        "hipLaunchKernel range",
        [1, 1813674],
    ),
    (
        "docs/python_bindings.csv",
        [6, 6, 150211],
        "main",
        [1, 79711],
    ),
    (
        "docs/hip_trace.csv",
        [17, 9, 476345901],
        "hipStreamCreateWithFlags",
        [1, 325385467],
    ),
    (
        "docs/memory_copy_trace.csv",
        [4, 2, 329162],
        "MEMORY_COPY_DEVICE_TO_HOST",
        [2, 176761],
    ),
    (
        "docs/memory_allocation_trace.csv",
        [4, 2, 430862],
        "MEMORY_ALLOCATION_FREE",
        [2, 337030],
    ),
    (
        "docs/rocpd-to-csv.csv",
        [13, 9, 173915064],
        "hipMemcpy",
        [3, 116827533],
    ),
];

/// A folder with the sample under a name that says nothing.
fn sample(name: &str) -> Folder {
    Folder::with("in", fs::read(shared_data().join(name)).unwrap())
}

fn every_trace_gives_its_facts() {
    for (facts, domain) in [(&KERNELS[..], "KERNEL_DISPATCH"), (&OTHERS, ".*")] {
        for &(name, totals, top, top_totals) in facts {
            let (_, rows) = tables(&sample(name).output(&format!(
                "summary in --full-names --summary-groups '{domain}'"
            )))
            .remove(0);
            let number = |row: &Vec<String>, column: usize| row[column].parse::<u64>().unwrap();
            let sum = |column| rows.iter().map(|row| number(row, column)).sum();
            assert_eq!([sum(2), rows.len() as u64, sum(3)], totals, "{name}");
            assert!(rows[0][0].starts_with(top), "{name}: {}", rows[0][0]);
            assert_eq!(
                [number(&rows[0], 2), number(&rows[0], 3)],
                top_totals,
                "{name}"
            );
        }
    }
    for (name, [count, names, ns], _, top) in KERNELS {
        let analysis = Analysis::of(&shared_data().join(name));
        assert_eq!(
            analysis.ledger(&[
                "kernels",
                "kernel_ns",
                "partial",
                "warnings",
                "missing_kernels"
            ]),
            json!([count, ns, false, [], 0]),
            "{name}"
        );
        let kernels = pick(&analysis.0["kernels"], &["calls", "total_ns"]);
        assert_eq!(
            (&kernels[0], kernels.as_array().unwrap().len() as u64),
            (&json!(top), names),
            "{name}"
        );
    }
    for (name, pid) in [(KERNELS[0].0, 146104), (KERNELS[1].0, 908)] {
        assert_eq!(
            Analysis::of(&shared_data().join(name)).0["ranks"][0]["pids"],
            json!([pid])
        );
    }
}

fn kernels_join_their_ranges() {
    let analysis = Analysis::of(&shared_data().join("csv/markers_and_kernels"));
    assert_eq!(
        pick(
            &analysis.0["operators"],
            &["path", "calls", "kernels", "own_kernels/0/calls"]
        ),
        json!([[["outer"], 1, 3, null], [["outer", "launch"], 3, 3, 3]])
    );
    // These are of unrelated runs, whose ids collide.
    let analysis = Analysis::of(&shared_data().join("docs"));
    assert_eq!(analysis.ledger(&["kernels", "attributed"]), json!([9, 0]));
    assert!(
        analysis
            .operators()
            .iter()
            .all(|operator| operator["copies"] == 0)
    );
}

fn counters_are_summed_once_per_dispatch() {
    let analysis = Analysis::of(&shared_data().join("csv/gemm_counter_collection.csv"));
    assert_eq!(
        analysis.0["counters"],
        json!({"SQ_INSTS_LDS": 372.0, "SQ_LDS_BANK_CONFLICT": 184.0})
    );
}

fn torch_profilers_records_are_all_there() {
    // Ranges are its operators, annotations and modules.
    for (name, facts) in [
        ("mi250_train_rocm62", [73, 21, 2, 0, 0]),
        ("mi300x_bert_small", [604, 161, 1, 0, 0]),
        ("mi300x_qwen", [4936, 1707, 1, 0, 463]),
        ("mi300x_compile_triton", [42, 59, 0, 0, 0]),
    ] {
        let analysis = Analysis::of(&shared_data().join(format!("torch_profiler/{name}.json.gz")));
        assert_eq!(
            analysis.ledger(&["ranges", "api_calls", "copies", "fills", "unattributed"]),
            json!(facts),
            "{name}"
        );
        assert_eq!(
            analysis.0["ledger"]["unattributed_by_reason"]["no_launch_record"],
            facts[4]
        );
    }
}

fn other_peoples_traces_give_their_figures() {
    let file = |name: &str| shared_data().join("../traces").join(name);
    let of = |name: &str| Analysis::of(&file(&format!("{name}.json.gz")));
    for (name, kernels, microseconds) in [
        ("hta_alexnet_2023", 79, 10_692.0),
        ("hta_sampled_rank0", 1154, 606_519.0),
        ("hta_cupti_range_profiler", 77, 0.0),
        ("tl_vllm_decode_full", 425, 10_675.0),
        ("tl_sglang_decode", 555, 9765.0),
    ] {
        let analysis = of(name);
        let ns = analysis.0["ledger"]["kernel_ns"].as_f64().unwrap();
        assert_eq!(
            (
                analysis.ledger(&["kernels", "attributed", "unread", "partial"]),
                (ns / 1e3).round()
            ),
            (json!([kernels, kernels, {}, false]), microseconds),
            "{name}"
        );
    }
    let sampled = of("hta_sampled_rank0");
    let steps = sampled.0["steps"]["each"].as_array().unwrap().iter();
    let steps = steps.map(|step| format!("{:.1}", step["wall_ns"].as_f64().unwrap() / 1e6));
    assert_eq!(Vec::from_iter(steps), ["607.3", "622.9"]);
    assert_eq!(sampled.at(&["ProfilerStep#N"])["calls"], 2);
    assert_eq!(
        of("hta_mtia_inference").ledger(&["unread", "partial"]),
        json!([{"mtia_ccp_events": 1313}, true])
    );
    let nsight = Analysis::of(&file("nsys_h100_2gpu.sqlite.gz"));
    assert_eq!(
        nsight.ledger(&[
            "processes",
            "kernels",
            "kernel_ns",
            "ranges",
            "copies",
            "fills"
        ]),
        json!([2, 3442, 44_829_522, 16_782, 904, 22])
    );
    // The file is one second of a longer recording, and the other kernels were launched before it.
    let reasons = &nsight.0["ledger"]["unattributed_by_reason"];
    assert_eq!(reasons["no_launch_record"], 1810);
    let names = nsight.operators().iter().map(|row| row["path"].to_string());
    assert!(names.clone().all(|path| !path.contains("op_id")));
    assert!(names.clone().any(|path| path.contains("aten::mm")));
}

fn files_without_a_trace_are_refused_by_name() {
    for (name, what) in [
        (
            "not_rocpd/rocm_profile_data.rpd",
            "not a rocpd database, but rocmProfileData",
        ),
        (
            "not_rocpd/rocprof_v1_results.db",
            "not a rocpd database, but the `results.db` of the first-generation rocprof",
        ),
        ("docs/hip_api_stats.csv", "rocprofv3's statistics"),
        ("docs/summary.txt", "rocprofv3's summary tables"),
    ] {
        let folder = sample(name);
        folder.assert_refused("in", &[what]);
        folder.assert_refused(".", &["no other trace", what]);
    }
}

/// The copies here have the count, the sum, the least and the most of those in AMD's table.
fn our_summary_is_laid_out_as_amds() {
    let amds = fs::read_to_string(shared_data().join("docs/summary.txt")).unwrap();
    let table = |text: &str| -> Vec<String> {
        let lines = text
            .lines()
            .skip_while(|line| !line.contains("MEMORY_COPY SUMMARY"));
        // Up to the deviation, which depends on each call.
        lines
            .take(6)
            .map(|line| line.chars().take(line.len().saturating_sub(18)).collect())
            .collect()
    };
    let mut rows = "Direction,Correlation_Id,Start_Timestamp,End_Timestamp\n".to_owned();
    for row in &tables(&amds)
        .iter()
        .find(|(title, _)| title == "MEMORY_COPY SUMMARY:")
        .unwrap()
        .1
    {
        let [calls, sum, least, most] =
            [2, 3, 6, 7].map(|column| row[column].parse::<u64>().unwrap());
        let (rest, others) = (sum - least - most, calls - 2);
        for ns in (0..others)
            .map(|index| (rest + index) / others)
            .chain([least, most])
        {
            rows += &format!("{},{},0,{ns}\n", row[0], rows.len());
        }
    }
    assert_eq!(
        table(&Folder::with("in", rows).output("summary in -D")),
        table(&amds)
    );
    assert_eq!(table(&amds).len(), 6);
}

fn every_trace_survives_every_export() {
    // The largest is left out for its time.
    for (name, ..) in KERNELS
        .iter()
        .chain(&OTHERS)
        .filter(|facts| facts.1[0] < 10_000)
    {
        let folder = sample(name);
        let expected = (
            essence(folder.analyze("in")),
            folder.output("summary in -D"),
        );
        for format in ["csv", "json", "rocpd", "analysis-db"] {
            folder.output(&format!("export in --format {format} -o {format}"));
            assert!(
                (
                    essence(folder.analyze(format)),
                    folder.output(&format!("summary {format} -D"))
                ) == expected,
                "{name} as {format}"
            );
        }
    }
}
