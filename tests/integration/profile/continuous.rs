//! `--every`, and graphs that are captured outside a window.

use serde_json::{Value, json};

use super::fake_gpu::on_fake_gpu;
use super::recorded::{databases, profile, python, quietly};
use crate::support::{Analysis, OPTRACE, Out, assert_has, location, rows, run, with_package};
use crate::tests;

pub fn all() -> Vec<libtest_mimic::Trial> {
    let mut all = tests![Nothing:
        one_step_in_n_is_recorded_and_all_are_timed,
        a_drift_and_slow_steps_are_explained,
        a_worker_that_is_forked_in_a_recorded_step_records_nothing,
        ranks_are_compared_in_the_steps_that_all_recorded,
        old_detail_makes_way_in_a_database,
        old_detail_makes_way_in_parquet,
        ended_processes_give_up_their_detail_first,
        old_nodes_do_not_take_the_room_of_new_steps,
        what_is_left_of_a_cut_step_is_no_step,
        a_graph_from_before_a_window_has_its_operators_and_layers,
        in_standby_graphs_are_followed_on_request,
        every_names_what_is_wrong,
    ];
    all.extend(tests![Gpu: on_a_gpu_a_lone_step_is_whole_and_has_no_false_idle_time]);
    all
}

const CAPTURED: [&str; 4] = [
    "replay",
    "nn.Module.Sequential.forward",
    "nn.Module.Net.forward",
    "fake::gemm",
];

fn numbers(list: &Value) -> Vec<u64> {
    serde_json::from_value(list.clone()).unwrap()
}

/// Of the steps that have records.
fn indices(analysis: &Analysis) -> Vec<u64> {
    let each = analysis.0["steps"]["each"].as_array().unwrap().iter();
    each.map(|step| step["index"].as_u64().unwrap()).collect()
}

fn analyze(out: &Out, flags: &[&str]) -> String {
    let words = [&["analyze", out.path().to_str().unwrap()], flags].concat();
    duct::cmd(OPTRACE, words).read().unwrap()
}

/// The kernels that each layer launched or captured.
fn by_layer(analysis: &Analysis) -> Value {
    let layers = analysis.0["layers"].as_array().unwrap().iter();
    let kernels = |layer: &Value| layer["forward"]["kernels"].clone();
    let named = layers.map(|it| (it["layer"].as_str().unwrap(), kernels(it)));
    named
        .filter(|(name, _)| ["0", "1"].contains(name))
        .collect()
}

/// Each step of `fake_long_run.py` that has records has all of them, and nothing else has any.
#[track_caller]
fn assert_steps_are_whole(analysis: &Analysis, operators: usize) {
    let steps = indices(analysis).len();
    let calls = |name: &str| -> u64 {
        let rows = analysis.0["shapes"].as_array().unwrap().iter();
        let rows = rows.filter(|row| row["name"] == name);
        rows.map(|row| row["calls"].as_u64().unwrap()).sum()
    };
    assert_eq!(
        json!([calls("aten::neg"), calls("fake::gemm"), calls("aten::view")]),
        json!([operators * steps, steps, 0])
    );
    assert_eq!(
        analysis.ledger(&["kernels", "attributed", "kernel_ns", "fills", "dropped"]),
        json!([3 * steps, 3 * steps, 3000 * steps, 3 * steps, 0])
    );
    assert_eq!(by_layer(analysis), json!({"0": steps, "1": steps}));
}

fn one_step_in_n_is_recorded_and_all_are_timed() {
    for store in ["rocpd", "parquet"] {
        let (out, flags) = (Out::new(), ["--every", "10", "--store", store]);
        quietly(&on_fake_gpu(
            &out,
            &flags,
            "fake_long_run.py",
            &["35", "2", ""],
        ));
        let analysis = out.analysis();
        let (history, recorded) = (&analysis.0["history"], indices(&analysis));
        assert_eq!(analysis.ledger(&["partial"]), json!([false]));
        assert_steps_are_whole(&analysis, 2);
        assert_eq!(numbers(&history["recorded"]), recorded);
        let walls = numbers(&history["wall_ns"]);
        assert!(walls.len() == 35 && walls.iter().all(|&ns| ns > 2_000_000));
        // On a busy machine, some step may be slow.
        let table = analyze(&out, &["--by", "history", "--format", "csv"]);
        let regular = table.lines().filter(|line| line.ends_with(",regular"));
        let regular = Vec::from_iter(regular.map(|line| line.split(',').nth(1).unwrap()));
        assert_eq!(regular, ["9", "19", "29"]);
        let one = analyze(
            &out,
            &["--steps", "19", "--operator", "step 1?", "--by", "source"],
        );
        assert!(one.contains("step 19") && !one.contains("step 18"), "{one}");

        for format in ["rocpd", "parquet", "json", "csv"] {
            let (folder, words) = (Out::new(), ["--format", format, "-o"]);
            let copy = folder.path().join("copy");
            let start = ["export", out.path().to_str().unwrap()];
            let words = [&start[..], &words, &[copy.to_str().unwrap()]].concat();
            assert_eq!(run(&duct::cmd(OPTRACE, words)).status, 0);
            let exported = Analysis::of(&copy);
            assert_eq!(
                exported.0["history"]["wall_ns"], history["wall_ns"],
                "{format}"
            );
            assert_steps_are_whole(&exported, 2);
        }
    }
}

fn a_drift_and_slow_steps_are_explained() {
    let out = Out::new();
    quietly(&profile(&out, &["--every", "10"], python("drifts.py", &[])));
    let analysis = out.analysis();
    let (history, recorded) = (&analysis.0["history"], indices(&analysis));
    assert!(
        [33, 34, 35].iter().all(|it| recorded.contains(it)),
        "{recorded:?}"
    );
    assert!(numbers(&history["slow"]).contains(&32), "{history}");
    let ms = |ns: &Value| ns.as_i64().unwrap() / 1_000_000;
    let drift = ms(&history["late_ns"]) - ms(&history["early_ns"]);
    assert!((20..45).contains(&drift), "{history}");
    assert_eq!(history["early_to_late"]["phases"][0]["name"], "input");
    let slow = &history["usual_to_slow"];
    assert_eq!(slow["layers"][0]["name"], "1");
    assert!(
        (450..600).contains(&ms(&slow["layers"][0]["delta_ns"])),
        "{slow}"
    );
    // The time between two recorded steps is no stall.
    let findings = analysis.0["findings"].as_array().unwrap();
    assert!(
        findings.iter().any(|it| it["cause"] == "input"),
        "{findings:?}"
    );
    assert!(
        findings.iter().all(|it| ms(&it["gain_ns"]) < 150),
        "{findings:?}"
    );

    let text = analyze(&out, &[]);
    assert!(text.starts_with("Run: 120 steps in "), "{text}");
    assert_has(&text, "\n        input +");
    assert_has(&text, &location("drifts.py", "the slow line"));
    assert_has(&analyze(&out, &["--by", "history"]), "in slow ones (B, ");
    assert_has(&analyze(&out, &["--format", "html"]), "Run: 120 steps in ");
}

fn a_worker_that_is_forked_in_a_recorded_step_records_nothing() {
    let out = Out::new();
    quietly(&profile(&out, &["--every", "2"], python("epochs.py", &[])));
    assert_eq!(databases(&out).len(), 1);
    assert!(indices(&out.analysis()).contains(&3));
}

fn ranks_are_compared_in_the_steps_that_all_recorded() {
    let (out, store) = (Out::new(), Out::new());
    let store = store.path().join("store");
    let command = python("uneven_ranks.py", &[store.to_str().unwrap()]);
    quietly(&profile(&out, &["--every", "8"], command));
    let analysis = out.analysis();
    let steps = analysis.0["steps"]["each"].as_array().unwrap();
    let ranks = |index: u64| steps.iter().filter(|it| it["index"] == index).count();
    assert_eq!([7, 10, 15, 63].map(ranks), [2, 1, 2, 2]);
    let late = &analysis.0["stragglers"][0];
    assert_eq!(late["rank"], 1);
    assert!(
        (30_000_000..60_000_000).contains(&late["gain_ns"].as_u64().unwrap()),
        "{late}"
    );
    let collective = &analysis.0["collectives"][0];
    assert!(collective["moving_ns"].as_u64() < collective["waiting_ns"].as_u64());
    assert_eq!(analysis.0["ranks"][0]["step"]["unmatched_ns"], 0);
}

/// One run ends with a kill of optrace, so that what is read is recovered.
fn assert_old_detail_makes_way(store: &str, megabytes: u64, operators: usize) -> Out {
    let (out, limit) = (Out::new(), format!("{megabytes}MB"));
    let flags = ["--every", "4", "--store", store, "--max-size", &limit];
    for event in ["kill", ""] {
        let out = if event.is_empty() { &out } else { &Out::new() };
        let arguments = ["800", &operators.to_string(), event];
        let command = on_fake_gpu(out, &flags, "fake_long_run.py", &arguments);
        let ran = command.stderr_capture().unchecked().run().unwrap();
        assert_eq!(String::from_utf8_lossy(&ran.stderr), "");
        assert_eq!(ran.status.success(), event.is_empty());
        let files = walkdir::WalkDir::new(out.path()).into_iter();
        let bytes: u64 = files.map(|it| it.unwrap().metadata().unwrap().len()).sum();
        assert!(bytes < megabytes * 1_000_000, "{bytes}");
        let analysis = out.analysis();
        let (history, kept) = (&analysis.0["history"], indices(&analysis));
        assert_eq!(analysis.ledger(&["partial"]), json!([false]));
        assert_eq!(numbers(&history["wall_ns"]).len(), 800);
        let mut recorded = numbers(&history["recorded"]);
        recorded.retain(|&step| Some(step) >= history["detail_from"].as_u64());
        assert!(
            kept[0] > 100 && kept.len() > 10 && kept == recorded,
            "{kept:?}"
        );
        assert!(kept[kept.len() - 1] > 750, "{kept:?}");
        assert_steps_are_whole(&analysis, operators);
    }
    assert_has(&analyze(&out, &[]), "have only their times left");
    // The steps that have lost their records can still be selected.
    let walls = |flags: &[&str]| {
        let words = [&["--by", "history", "--format", "json"], flags].concat();
        numbers(&analyze(&out, &words).parse::<Value>().unwrap()["history"]["wall_ns"])
    };
    let all = walls(&[]);
    assert_eq!(walls(&["--steps", "10-19"]), all[10..20]);
    let ms = all[..50].iter().sum::<u64>() / 1_000_000;
    let early = walls(&["--to", &format!("{ms}ms")]).len();
    assert!((5..50).contains(&early), "{early}");
    let refused = run(&duct::cmd!(OPTRACE, "analyze", out.path(), "--steps", "10"));
    assert_has(&refused.stderr, "have only their times");
    out
}

fn old_detail_makes_way_in_a_database() {
    let out = assert_old_detail_makes_way("rocpd", 4, 50);
    assert_eq!(rows(&out.database(), "PRAGMA foreign_key_check"), [""; 0]);
}

fn old_detail_makes_way_in_parquet() {
    let out = assert_old_detail_makes_way("parquet", 2, 1400);
    let folder = &out.files()[0];
    let copies = folder.read_dir().unwrap().map(|it| it.unwrap().file_name());
    let has = |table| {
        copies
            .into_iter()
            .any(|it| it.to_str().unwrap().starts_with(table))
    };
    assert!(has("counters-"), "an engine needs a file of each table");
    std::fs::remove_file(folder.join("steps-000001.parquet")).unwrap();
    let problems = &out.analysis().0["ledger"]["problems"];
    assert_has(&problems.to_string(), "it lacks the time of step 0");
}

fn ended_processes_give_up_their_detail_first() {
    for (store, limit, operators) in [("rocpd", "12MB", "100"), ("parquet", "4MB", "3000")] {
        let out = Out::new();
        let flags = ["--every", "1", "--store", store, "--max-size", limit];
        quietly(&profile(
            &out,
            &flags,
            python("successive.py", &[operators]),
        ));
        assert_eq!(out.analysis().ledger(&["partial"]), json!([false]));
        let steps = |file: &std::path::PathBuf| {
            let analysis = Analysis::of(file);
            let timed = analysis.0["history"]["wall_ns"].as_array().map(Vec::len);
            Some((timed?, indices(&analysis).len()))
        };
        let files = out.files();
        let mut steps = Vec::from_iter(files.iter().filter_map(steps));
        steps.sort();
        assert!(steps[..2] == [(150, 0); 2] && steps[3].1 > 20, "{steps:?}");
        // Of the helpers, at most the last two are left.
        assert!(files.len() <= 7, "{files:?}");
    }
}

fn what_is_left_of_a_cut_step_is_no_step() {
    let (out, arguments) = (Out::new(), ["3", "500", ""]);
    quietly(&on_fake_gpu(
        &out,
        &["--every", "3"],
        "fake_long_run.py",
        &arguments,
    ));
    assert_eq!(indices(&out.analysis()), [2]);
    let suffix = rows(
        &out.database(),
        "SELECT value FROM rocpd_metadata WHERE tag = 'uuid'",
    )
    .concat();
    let cut = format!(
        "INSERT INTO rocpd_metadata{suffix} (tag, value) SELECT 'optrace.detail_from', min(start) \
         FROM regions WHERE extdata LIKE '%aten::neg%'"
    );
    assert_eq!(out.database().execute(&cut, []).unwrap(), 1);
    let analysis = out.analysis();
    assert_eq!(analysis.0["history"]["detail_from"], 3);
    assert!(!analysis.0["shapes"].to_string().contains("aten::neg"));
    assert_eq!(analysis.0["steps"]["found_by"], Value::Null);
}

fn old_nodes_do_not_take_the_room_of_new_steps() {
    let out = Out::new();
    let flags = ["--every", "1", "--store", "parquet", "--max-size", "8MB"];
    quietly(&profile(&out, &flags, python("many_nodes.py", &[])));
    let analysis = out.analysis();
    assert_eq!(analysis.ledger(&["partial"]), json!([false]));
    assert!(indices(&analysis).len() > 30 && indices(&analysis).contains(&599));
}

fn a_graph_from_before_a_window_has_its_operators_and_layers() {
    let (out, flags) = (Out::new(), ["--skip-steps", "2", "--steps", "3"]);
    quietly(&on_fake_gpu(
        &out,
        &flags,
        "fake_long_run.py",
        &["9", "2", ""],
    ));
    let analysis = out.analysis();
    assert_steps_are_whole(&analysis, 2);
    assert_eq!(indices(&analysis), [0, 1, 2]);

    let (out, flags) = (Out::new(), ["--skip-steps", "20"]);
    let ran = run(&on_fake_gpu(
        &out,
        &flags,
        "fake_long_run.py",
        &["9", "2", ""],
    ));
    assert_has(&ran.stderr, "nothing was recorded");
}

fn in_standby_graphs_are_followed_on_request() {
    for flags in [&["--standby"][..], &["--standby", "--graphs"]] {
        let out = Out::new();
        let command = on_fake_gpu(&out, flags, "fake_long_run.py", &["0", "0", "block"]);
        assert_eq!(run(&with_package(command)).status, 0);
        let analysis = out.analysis();
        assert_eq!(analysis.at(&["replay"])["kernels"], 2);
        assert_eq!(analysis.find(&CAPTURED).is_some(), flags.len() == 2);
        assert!(analysis.find(&CAPTURED[1..]).is_none());
    }
}

fn every_names_what_is_wrong() {
    for (flags, words) in [
        (&["--every", "0"][..], "0 is not in 1.."),
        (&["--every", "5", "--steps", "2"], "cannot be used with"),
        (&["--every", "5", "--memory"], "cannot be used with"),
        (&["--graphs"], "--standby"),
        (&["--every", "5"], "no process made an optimizer's step"),
    ] {
        let ran = run(&profile(&Out::new(), flags, vec!["true".into()]));
        assert_has(&ran.stderr, words);
    }
}

fn on_a_gpu_a_lone_step_is_whole_and_has_no_false_idle_time() {
    let [whole, sampled] = [&[][..], &["--every", "10"]].map(|flags| {
        let out = Out::new();
        quietly(&profile(&out, flags, python("gpu_every.py", &[])));
        let words = ["--steps", "19", "--format", "json"];
        (
            out.analysis(),
            Analysis(analyze(&out, &words).parse().unwrap()),
        )
    });
    let launches = |step: &Analysis| {
        let rows = step.operators().iter().filter(|it| it["kernels"] != 0);
        let rows = rows.map(|it| json!([it["path"], it["kernels"]]).to_string());
        std::collections::BTreeSet::from_iter(rows)
    };
    assert_eq!(launches(&sampled.1), launches(&whole.1));
    let replayed = "CUDAGraph.replay\",\"nn.Module.Sequential.forward\",\"nn.Module.Tanh.forward";
    assert_has(&String::from_iter(launches(&sampled.1)), replayed);
    let ns = |it: &Value| it.as_f64().unwrap();
    let medians = [&sampled.0.0["history"], &whole.0.0["steps"]].map(|it| ns(&it["median_ns"]));
    assert!(
        (0.9..1.1).contains(&(medians[0] / medians[1])),
        "{medians:?}"
    );
    let step = &sampled.1.0["steps"]["each"][0];
    assert!(ns(&step["gpu"]["idle"]) < 0.1 * medians[1], "{step}");
    // A later replay must not move the end of a recorded one.
    for kernel in sampled.0.0["kernel_details"].as_array().unwrap() {
        assert!(ns(&kernel["max_ns"]) < medians[1] / 2.0, "{kernel}");
    }
    assert!(
        (0.9..1.1).contains(&(ns(&step["wall_ns"]) / medians[1])),
        "{step}"
    );
    for finding in sampled.0.0["findings"].as_array().unwrap() {
        assert!(ns(&finding["gain_ns"]) < 0.1 * medians[1], "{finding}");
    }
}
