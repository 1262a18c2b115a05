//! `optrace profile --counters`: under the stand-ins for rocprofv3 and ncu, and on a real GPU.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use duct::Expression;
use serde_json::{Value, json};

use super::recorded::{after, expression, profile, python, quietly, under_optrace};
use super::rocm::{assert_quiet, layer, on_rocm, owners as amds_owners, with_kernels};
use crate::support::{Analysis, Out, PYTHON, assert_has, rows, run, script};
use crate::tests;

pub fn all() -> Vec<libtest_mimic::Trial> {
    let mut all = tests![Nothing:
        amds_passes_count_each_kernel_once,
        every_pass_outlives_a_hangup_under_nohup,
        amds_filter_keeps_a_layer_and_its_backward,
        amds_filter_keeps_the_ranges_inside_a_crossing_one,
        a_signal_ends_the_passes_though_the_command_succeeds,
        amds_refusals_name_their_cure,
        ncus_kernels_are_stored_under_their_ranges,
        ncus_refusals_name_their_cure,
        ncu_passes_over_collectives_and_names_them,
        amds_collectives_run_in_order_and_are_named,
    ];
    all.extend(tests![Gpu:
        on_a_gpu_bytes_match_arithmetic_and_owners_match_cupti,
        on_a_gpu_the_filter_and_windows_limit_the_kernels,
        on_a_gpu_plain_ncu_shows_our_ranges,
        on_a_gpu_an_unknown_counter_is_refused,
    ]);
    all
}

#[track_caller]
fn assert_refused(command: &Expression, status: i32, messages: &[&str]) {
    let ran = run(command);
    assert_eq!(ran.status, status, "{ran:#?}");
    messages
        .iter()
        .for_each(|message| assert_has(&ran.stderr, message));
}

fn amds_passes_count_each_kernel_once() {
    for version in ["6.4", "7.2"] {
        let out = Out::new();
        let flags = [
            "--counters",
            "FETCH_SIZE,SQ_WAVES",
            "--counters",
            "WRITE_SIZE,VALUBusy,SQ_WAVES",
        ];
        let command = on_rocm(&out, &flags, "train.py", &["cpu"]);
        assert_quiet(&with_kernels(&command.env("FAKE_ROCM", version)));
        let analysis = out.analysis();
        assert_eq!(
            analysis.ledger(&["processes", "kernels", "kernel_ns", "partial", "warnings"]),
            json!([1, 5, 7000, false, []])
        );
        // Two kernels of 2 us at 20% busy, and two of 1 us at 10%.
        assert_eq!(
            layer(&analysis, "linear")["counters"],
            json!({"FETCH_SIZE": 1500.0, "WRITE_SIZE": 750.0, "SQ_WAVES": 600.0, "VALUBusy": 100.0 / 6.0})
        );
        let second = Analysis::of(&out.path().join("pass_2"));
        assert_eq!(second.0["counters"].as_object().unwrap().len(), 2);

        let mut files = fs::read_dir(out.path().join("pass_2")).unwrap();
        let database = rusqlite::Connection::open(files.next().unwrap().unwrap().path()).unwrap();
        let sql =
            "SELECT name FROM sqlite_master WHERE type = 'table' AND name LIKE 'rocpd_metadata%'";
        let table = &rows(&database, sql)[0];
        let sql =
            format!("INSERT INTO `{table}` (tag, value) VALUES ('optrace.warning', 'only here')");
        database.execute(&sql, []).unwrap();
        assert_has(
            &out.analysis().0["ledger"]["warnings"].to_string(),
            "only here",
        );
    }
}

const TWO_PASSES: [&str; 6] = [
    "--gpu",
    "rocm",
    "--counters",
    "FETCH_SIZE",
    "--counters",
    "WRITE_SIZE",
];

fn every_pass_outlives_a_hangup_under_nohup() {
    let out = Out::new();
    let hanging_up = after(
        &["sh", "-c", r#"kill -HUP $$; exec "$@""#, "sh"],
        python("hip_only.py", &[]),
    );
    let command = after(&["nohup"], under_optrace(&out, &TWO_PASSES, hanging_up));
    let ran = run(&crate::fake_rocm::on_path(&expression(&command)));
    assert_eq!(ran.status, 0, "{ran:#?}");
    assert_eq!(
        out.analysis().0["counters"],
        json!({"FETCH_SIZE": 1000.0, "WRITE_SIZE": 500.0})
    );
}

fn amds_filter_keeps_a_layer_and_its_backward() {
    for version in ["6.4", "7.0", "7.2"] {
        let out = Out::new();
        let flags = ["--counters", "SQ_WAVES", "--counters-in", "nn.Module.Lin*"];
        let command = on_rocm(&out, &flags, "train.py", &["cpu"]);
        assert_quiet(&with_kernels(&command.env("FAKE_ROCM", version)));
        let analysis = out.analysis();
        assert_eq!(
            analysis.ledger(&["kernels", "attributed", "partial"]),
            json!([4, 4, false])
        );
        assert_has(
            &analysis.0["ledger"]["warnings"].to_string(),
            "only the GPU work inside",
        );
        let sql = "SELECT counter_name, sum(value) FROM counters_collection";
        assert_eq!(rows(&out.database(), sql), ["SQ_WAVES|600.000000"]);
    }
}

fn amds_filter_keeps_the_ranges_inside_a_crossing_one() {
    let out = Out::new();
    let flags = ["--counters", "SQ_WAVES", "--counters-in", "first,frist"];
    let ran = with_kernels(&on_rocm(&out, &flags, "rocm_crossing.py", &[]));
    let idle = "no range matches frist of --counters-in";
    assert_eq!(
        (ran.status, ran.stderr.matches("optrace: ").count()),
        (0, 1)
    );
    assert_has(&ran.stderr, idle);
    assert_has(&out.analysis().0["ledger"]["warnings"].to_string(), idle);
    assert_eq!(amds_owners(&out), ["neg|second/aten::neg"]);
}

fn a_signal_ends_the_passes_though_the_command_succeeds() {
    let out = Out::new();
    let script = r#""$@"; exec env -i /bin/sh -c 'trap "" TERM; kill $PPID; /bin/sleep 0.5'"#;
    let command = after(&["sh", "-c", script, "sh"], python("hip_only.py", &[]));
    let command = crate::fake_rocm::on_path(&profile(&out, &TWO_PASSES, command));
    assert_refused(&command, 143, &["stopped by signal 15 before pass 2 of 2"]);
    assert_eq!(out.analysis().0["counters"], json!({"FETCH_SIZE": 1000.0}));
}

fn amds_refusals_name_their_cure() {
    let with = |out: &Out, flags: &[&str]| on_rocm(out, flags, "hip_only.py", &[]).dir(out.path());
    let out = Out::new();
    for version in ["6.4", "7.2"] {
        let unknown = with(&out, &["--counters", "SQ_WAVES,SQ_WAVE"]).env("FAKE_ROCM", version);
        assert_refused(
            &unknown,
            1,
            &["no counter SQ_WAVE (it has SQ_WAVES)", "rocprofv3 -L"],
        );
    }
    let waves =
        |out: &Out, fault| with(out, &["--counters", "SQ_WAVES"]).env("FAKE_ROCM_FAULT", fault);
    assert_refused(&waves(&out, "no-gpu"), 1, &["needs a GPU", "rocminfo"]);
    assert_refused(
        &with(&out, &["--counters", "A;B"]),
        2,
        &["no counter's name"],
    );
    assert_refused(&with(&out, &["--counters-in", "x"]), 2, &["--counters"]);
    assert_eq!(out.files().len(), 0);

    assert_refused(
        &waves(&Out::new(), "no-output"),
        1,
        &["no counters were collected"],
    );
    let flags = [
        "--counters",
        "FETCH_SIZE,WRITE_SIZE",
        "--counters",
        "SQ_WAVES",
    ];
    assert_refused(
        &with(&Out::new(), &flags),
        134,
        &["over several --counters", "pass 1 of 2 failed"],
    );

    // With the permission, zeros may be right.
    let ran = run(&waves(&Out::new(), "no-permission"));
    assert_has(&ran.stderr, "run with CAP_PERFMON");
    assert_eq!(
        ran.status == 0,
        ran.stderr.contains("warning: every value"),
        "{ran:#?}"
    );
}

/// Under `fake_ncu.py`, which it puts into `tools`.
fn under_fake_ncu(
    out: &Out,
    tools: &Out,
    flags: &[&str],
    command: Vec<std::ffi::OsString>,
) -> Expression {
    let (ncu, text) = (
        tools.path().join("ncu"),
        fs::read_to_string(script("fake_ncu.py")).unwrap(),
    );
    fs::write(&ncu, format!("#!{}\n{text}", *PYTHON)).unwrap();
    fs::set_permissions(&ncu, fs::Permissions::from_mode(0o755)).unwrap();
    let path = format!("{}:/usr/bin:/bin", tools.path().display());
    profile(out, &[&["--gpu", "cuda"], flags].concat(), command).env("PATH", path)
}

fn ncus_kernels_are_stored_under_their_ranges() {
    let (out, tools) = (Out::new(), Out::new());
    let flags = [
        "--counters",
        "dram__bytes",
        "--counters",
        "lts__hit_rate.pct,launch__unheard_of",
    ];
    let command = under_fake_ncu(&out, &tools, &flags, python("train.py", &["cpu"]));
    // ncu passes over a counter that it does not know, and the others are kept.
    assert_refused(
        &command,
        1,
        &["no kernel has a value of launch__unheard_of"],
    );
    let analysis = out.analysis();
    assert_eq!(
        analysis.ledger(&["attributed", "kernel_ns", "partial"]),
        json!([2, 3000, false])
    );
    assert_has(
        &analysis.0["ledger"]["warnings"].to_string(),
        "launch__unheard_of has no value for 2 of 2 kernels",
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

fn amds_collectives_run_in_order_and_are_named() {
    let kernels = "aten::mm,c10d::allreduce_=ncclDevKernel_waits";
    for (selection, count, named) in [
        (&[][..], 3, "hang on them: ncclDevKernel_waits (2)"),
        (
            &["--counters-in", "step"],
            1,
            "hang on them: those in c10d::allreduce_ (2)",
        ),
    ] {
        let out = Out::new();
        let flags = [&["--counters", "SQ_WAVES"], selection].concat();
        let command = on_rocm(&out, &flags, "collectives.py", &[]).env_remove("GPU_MAX_HW_QUEUES");
        assert_quiet(&run(&command.env("FAKE_ROCM_KERNELS", kernels)));
        let analysis = out.analysis();
        assert_eq!(
            analysis.ledger(&["kernels", "partial"]),
            json!([count, false])
        );
        assert_eq!(analysis.0["counters"], json!({"SQ_WAVES": 100.0}));
        assert_has(&analysis.0["ledger"]["warnings"].to_string(), named);
    }
}

fn ncus_refusals_name_their_cure() {
    let (out, tools) = (Out::new(), Out::new());
    let with = |flags: &[&str]| under_fake_ncu(&out, &tools, flags, vec!["true".into()]);
    let bytes = ["--counters", "dram__bytes.sum"];
    let unknown = with(&["--counters", "dram__byte.sum"]);
    assert_refused(
        &unknown,
        1,
        &[
            "no counter dram__byte.sum (it has dram__bytes)",
            "--query-metrics",
        ],
    );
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

const READ: &str = "dram__bytes_read.sum";

fn counted(flags: &[&str]) -> (Out, Analysis) {
    let out = Out::new();
    quietly(&profile(&out, flags, python("gpu_counted.py", &[])));
    let analysis = out.analysis();
    assert_eq!(
        analysis.ledger(&["unattributed", "partial"]),
        json!([0, false])
    );
    (out, analysis)
}

/// Each kernel's symbol and the marker of its range, in order.
fn owners(out: &Out) -> Vec<String> {
    let sql = "SELECT s.kernel_name, json_extract(r.extdata, '$.message') FROM kernels k JOIN regions r USING (stack_id) \
        JOIN kernel_symbols s ON s.id = k.kernel_id ORDER BY k.start";
    rows(&out.database(), sql)
}

fn on_a_gpu_bytes_match_arithmetic_and_owners_match_cupti() {
    let busy = "gpu__dram_throughput.avg.pct_of_peak_sustained_elapsed";
    let counters = format!("{READ},dram__bytes_write.sum,{busy}");
    let ((out, analysis), (traced, _)) = std::thread::scope(|scope| {
        let traced = scope.spawn(|| counted(&[]));
        (counted(&["--counters", &counters]), traced.join().unwrap())
    });
    let add = &analysis.at(&["large", "aten::add"])["counters"];
    println!("the add of two tensors of 1 GiB: {add}");
    let gib = |name: &str| add[name].as_f64().unwrap() / f64::from(1 << 30);
    assert!((gib(READ) - 2.0).abs() < 0.02, "{add}");
    // The last writes are still in the L2 cache when the kernel ends.
    assert!(
        (0.93..1.01).contains(&gib("dram__bytes_write.sum")),
        "{add}"
    );
    assert!(analysis.0["counters"][busy].as_f64() <= Some(100.0));

    let ours = owners(&out);
    println!("{} kernels", ours.len());
    assert_eq!(ours, owners(&traced));
    assert!(ours.iter().any(|owner| owner.contains("ReluBackward0")));
}

fn on_a_gpu_the_filter_and_windows_limit_the_kernels() {
    let ((_, relu), (_, step)) = std::thread::scope(|scope| {
        let step =
            scope.spawn(|| counted(&["--counters", READ, "--skip-steps", "1", "--steps", "1"]));
        (
            counted(&["--counters", READ, "--counters-in", "nn.Module.ReLU.*"]),
            step.join().unwrap(),
        )
    });
    // Two steps, each with a kernel forward and one backward.
    assert_eq!(relu.0["ledger"]["kernels"], 4);
    for (analysis, steps) in [(&relu, 2), (&step, 1)] {
        let sides = ["forward", "backward"].map(|side| &layer(analysis, "1")[side]["kernels"]);
        assert_eq!(sides, [&Value::from(steps); 2]);
    }
}

fn on_a_gpu_plain_ncu_shows_our_ranges() {
    let out = Out::new();
    let ours = under_optrace(&out, &["--emit", "nvtx"], python("gpu_counted.py", &[]));
    let ncu = [
        "ncu",
        "--nvtx",
        "--clock-control",
        "none",
        "--metrics",
        READ,
    ];
    let ran = quietly(&expression(&after(&ncu, ours)));
    assert_has(&ran.stdout, "large/aten::add:#1@");
    assert_has(&ran.stdout, "ReluBackward0/aten::threshold_backward:#1@");
    assert_eq!(
        out.analysis().ledger(&["kernels", "partial"]),
        json!([0, false])
    );
}

fn on_a_gpu_an_unknown_counter_is_refused() {
    let command = profile(
        &Out::new(),
        &["--counters", "dram__bytes_raed.sum"],
        vec!["true".into()],
    );
    assert_refused(
        &command,
        1,
        &["no counter dram__bytes_raed.sum", "dram__bytes_read"],
    );
}
