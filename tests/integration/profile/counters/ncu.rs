//! Counters under the stand-in for ncu.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use duct::Expression;
use serde_json::json;

use super::assert_refused;
use crate::profile::recorded::{after, profile, python, quietly};
use crate::profile::rocm::layer;
use crate::support::{Out, PYTHON, assert_has, rows, run, script};
use crate::tests;

pub fn all() -> Vec<libtest_mimic::Trial> {
    tests![Nothing:
        ncus_kernels_are_stored_under_their_ranges,
        ncu_passes_over_collectives_and_names_them,
        ncu_still_reports_after_a_signal,
        ncus_refusals_name_their_cure,
        ncu_measures_only_some_calls_of_each_kind,
    ]
}

/// Under `fake_ncu.py`, which it puts into `tools`.
fn under_fake_ncu(
    out: &Out,
    tools: &Out,
    flags: &[&str],
    command: Vec<std::ffi::OsString>,
) -> Expression {
    let program = fs::read_to_string(script("fake_ncu.py")).unwrap();
    // As NVIDIA installs it, behind a script that stays.
    let wrapper = "#!/bin/sh\n\"${0%/*}/target/ncu\" \"$@\"\nexit $?\n".to_owned();
    fs::create_dir_all(tools.path().join("target")).unwrap();
    for (name, text) in [
        ("target/ncu", format!("#!{}\n{program}", *PYTHON)),
        ("ncu", wrapper),
    ] {
        let file = tools.path().join(name);
        fs::write(&file, text).unwrap();
        fs::set_permissions(&file, fs::Permissions::from_mode(0o755)).unwrap();
    }
    let path = format!("{}:/usr/bin:/bin", tools.path().display());
    profile(out, &[&["--gpu", "cuda"], flags].concat(), command).env("PATH", path)
}

fn ncus_kernels_are_stored_under_their_ranges() {
    let (out, tools) = (Out::new(), Out::new());
    let flags = [
        "--counters",
        "dram__bytes",
        "--counters",
        "lts__hit_rate.pct,launch__grid_size",
    ];
    let command = under_fake_ncu(&out, &tools, &flags, python("train.py", &["cpu"]));
    // ncu passes over a counter that it cannot collect, and the others are kept.
    assert_refused(&command, 1, &["no kernel has a value of launch__grid_size"]);
    let analysis = out.analysis();
    assert_eq!(
        analysis.ledger(&["attributed", "kernel_ns", "partial"]),
        json!([2, 3000, false])
    );
    assert_has(
        &analysis.0["ledger"]["warnings"].to_string(),
        "launch__grid_size has no value for 2 of 2 kernels",
    );
    let linear = layer(&analysis, "linear");
    assert_eq!(linear["backward"]["kernels"], 2);
    assert_eq!(
        linear["counters"],
        json!({"dram__bytes.sum": 2000.0, "lts__hit_rate.pct": 50.0 / 3.0})
    );
    assert_eq!(
        analysis.0["counter_details"],
        json!([
            {"name": "dram__bytes.sum", "method": "sum", "unit": "byte"},
            {"name": "lts__hit_rate.pct", "method": "time-weighted mean", "unit": "%"},
        ])
    );
    let sql =
        "SELECT DISTINCT kernel_name, grid_size, value_type FROM counters_collection ORDER BY 3";
    assert_eq!(
        rows(&out.database(), sql),
        ["gemm(float*)|192|ABS", "gemm(float*)|192|RELATIVE"]
    );
}

fn ncu_passes_over_collectives_and_names_them() {
    let (out, tools) = (Out::new(), Out::new());
    let flags = ["--counters", "dram__bytes.sum"];
    quietly(&under_fake_ncu(
        &out,
        &tools,
        &flags,
        python("collectives.py", &[]),
    ));
    assert_eq!(
        rows(&out.database(), "SELECT name FROM kernels ORDER BY start"),
        ["gemm(float*)", "triton_poi_fused_all_reduce_0"]
    );
    assert_has(
        &out.analysis().0["ledger"]["warnings"].to_string(),
        "left out: those in c10d::allreduce_ (2), symm_mem::barrier (1), and any that are named like",
    );
}

fn ncu_still_reports_after_a_signal() {
    let (out, tools) = (Out::new(), Out::new());
    let script = r#""$@"; trap 'exit 3' TERM; kill $PPID; for _ in $(seq 100); do sleep 0.1; done"#;
    let command = after(&["sh", "-c", script, "sh"], python("train.py", &["cpu"]));
    let flags = ["--counters", "dram__bytes.sum"];
    assert_eq!(
        run(&under_fake_ncu(&out, &tools, &flags, command)).status,
        3
    );
    assert_eq!(
        out.analysis().0["counters"],
        json!({"dram__bytes.sum": 2000.0})
    );
}

fn ncus_refusals_name_their_cure() {
    let (out, tools) = (Out::new(), Out::new());
    let with = |flags: &[&str]| under_fake_ncu(&out, &tools, flags, vec!["true".into()]);
    let bytes = ["--counters", "dram__bytes.sum"];
    for (name, refusal) in [
        (
            "dram__byte.sum",
            "no counter dram__byte.sum (it has dram__bytes",
        ),
        ("dram__byte", "no counter dram__byte (it has dram__bytes"),
        ("lts__hit_rate.pc", "(it has lts__hit_rate.pct)"),
        ("launch__grid_siz", "(it has launch__grid_size)"),
        ("memroy", "the nearest set is memory"),
        (
            "occupancy",
            "lacks the counters of the set occupancy, such as sm__warps_active.",
        ),
    ] {
        assert_refused(
            &with(&["--counters", name]),
            1,
            &[refusal, "--query-metrics"],
        );
    }
    assert_refused(
        &with(&bytes).env("FAKE_NCU", "denied"),
        1,
        &["no permission", "NVreg_"],
    );
    assert_refused(
        &with(&bytes).env("FAKE_NCU", "no-gpu"),
        1,
        &["finds no GPU", "nvidia-smi"],
    );
    assert_refused(
        &with(&bytes).env("FAKE_NCU", "silent"),
        1,
        &["ncu left no sound report"],
    );
    assert_refused(
        &with(&[bytes[0], bytes[1], "--api-calls"]),
        1,
        &["ncu records only kernels"],
    );
    let bare = |flags: &[&str]| {
        profile(&out, &[&bytes, flags].concat(), vec!["true".into()]).env("PATH", "/nowhere")
    };
    if !Path::new("/usr/local/cuda/bin/ncu").exists() {
        assert_refused(
            &bare(&["--gpu", "cuda"]).env_remove("CUDA_HOME"),
            1,
            &["ncu is not on PATH", "Nsight Compute"],
        );
    }
    if !["/dev/nvidiactl", "/dev/kfd", "/dev/dxg"]
        .iter()
        .any(|device| Path::new(device).exists())
    {
        assert_refused(&bare(&[]), 1, &["--counters needs a GPU", "Cure"]);
    }
    assert_eq!(out.files().len(), 0);

    let cut =
        under_fake_ncu(&out, &tools, &bytes, python("train.py", &["cpu"])).env("FAKE_NCU", "cut");
    assert_refused(&cut, 1, &["cut short"]);
    assert_eq!(
        out.analysis().ledger(&["kernels", "partial"]),
        json!([0, true])
    );
}

fn ncu_measures_only_some_calls_of_each_kind() {
    let (out, tools) = (Out::new(), Out::new());
    let flags = ["--counters", "memory", "--iteration-multiplexing"];
    quietly(&under_fake_ncu(
        &out,
        &tools,
        &flags,
        python("repeats.py", &["5"]),
    ));
    let analysis = out.analysis();
    // The layers' products are measured twice. The others, and the range without inputs, always are.
    assert_eq!(
        analysis.ledger(&[
            "attributed",
            "estimated_kernels",
            "incomplete_kernels",
            "partial"
        ]),
        json!([20, 8, 0, false])
    );
    assert_has(
        &analysis.0["ledger"]["warnings"].to_string(),
        "ncu measured 12 of 20 kernels",
    );
    assert_eq!(
        rows(
            &out.database(),
            "SELECT count(DISTINCT dispatch_id) FROM counters_collection"
        ),
        ["12"]
    );
    let second = layer(&analysis, "1");
    assert_eq!(second["counters"]["dram__bytes_read.sum"], 3000.0);
    // Its first kernel took 2 us, and is the last of its kind that was measured.
    assert_eq!(
        second["metrics"],
        json!({"bytes_per_second": 5e8, "l2_hit_rate": 0.75})
    );
    assert_eq!(second["estimated"], true);
    assert_eq!(analysis.at(&["round N", "aten::mm"])["estimated"], false);
}
