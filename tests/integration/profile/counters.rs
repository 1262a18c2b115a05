//! `optrace profile --counters`: under the stand-ins for rocprofv3 and ncu, and on a real GPU.

mod ncu;
mod sets;

use std::fs;

use duct::Expression;
use serde_json::{Value, json};

use super::recorded::{after, expression, profile, python, quietly, under_optrace};
use super::rocm::{assert_quiet, layer, on_rocm, owners as amds_owners, with_kernels};
use crate::support::{Analysis, Out, assert_has, rows, run};
use crate::tests;

pub fn all() -> Vec<libtest_mimic::Trial> {
    let mut all = tests![Nothing:
        amds_passes_count_each_kernel_once,
        every_pass_outlives_a_hangup_under_nohup,
        amds_filter_keeps_a_layer_and_its_backward,
        amds_filter_keeps_the_ranges_inside_a_crossing_one,
        a_signal_ends_the_passes_though_the_command_succeeds,
        amds_refusals_name_their_cure,
        a_later_pass_that_yields_nothing_adds_no_operators,
        amds_collectives_run_in_order_and_are_named,
    ];
    all.extend(ncu::all());
    all.extend(sets::all());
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
    for version in ["6.4", "10.0"] {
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
    for version in ["6.4", "10.0"] {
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

fn a_later_pass_that_yields_nothing_adds_no_operators() {
    let out = Out::new();
    let script =
        r#"case $ROCPROF_COUNTERS in *WRITE*) export FAKE_ROCM_FAULT=no-output;; esac; exec "$@""#;
    let command = after(&["sh", "-c", script, "sh"], python("train.py", &["cpu"]));
    let command = crate::fake_rocm::on_path(&profile(&out, &TWO_PASSES, command));
    assert_eq!(with_kernels(&command).status, 1);
    let analysis = out.analysis();
    assert_eq!(analysis.at(&["optimizer.SGD.step"])["calls"], 2);
    assert_eq!(
        analysis.ledger(&["processes", "kernels", "partial"]),
        json!([1, 5, true])
    );
    assert_has(
        &analysis.0["ledger"]["problems"].to_string(),
        "was to collect WRITE_SIZE, but gave no values",
    );
}

const READ: &str = "dram__bytes_read.sum";

fn counted(flags: &[&str]) -> (Out, Analysis) {
    counted_by("gpu_counted.py", flags)
}

fn counted_by(script: &str, flags: &[&str]) -> (Out, Analysis) {
    let out = Out::new();
    quietly(&profile(&out, flags, python(script, &[])));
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
