//! Steps, their split, and the findings.

mod machine;

use std::collections::BTreeMap;
use std::fs::File;

use serde_json::{Value, json};

use super::support::pick;
use crate::support::{Analysis, OPTRACE, Out, assert_has, location, project, run, shared_data};
use crate::tests;
use machine::Machine;

pub fn all() -> Vec<libtest_mimic::Trial> {
    let mut all = tests![Nothing:
        a_gain_is_what_removing_the_cause_saves,
        what_the_gpu_hides_is_no_finding,
        a_wait_belongs_to_the_phase_that_it_waits_for,
        warm_up_is_left_out_and_one_hiccup_is_no_finding,
        a_wait_for_gloo_is_no_host_code_if_its_range_ends_late,
        steps_can_be_named_and_selected,
        faults_planted_on_a_gpu_are_found,
    ];
    all.extend(tests![Nothing: loops_of_any_kind_have_their_steps]);
    all.extend(
        tests![SharedData: idle_time_is_a_plain_sum, an_nsight_trace_is_bound_by_its_copies],
    );
    all
}

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap()
}

/// Each has been checked to add up.
fn steps(analysis: &Analysis) -> &[Value] {
    let steps = analysis.0["steps"]["each"].as_array().unwrap();
    for step in steps {
        for parts in ["phases", "gpu"]
            .iter()
            .filter_map(|key| step[key].as_object())
        {
            let sum: u64 = parts.values().map(|ns| ns.as_u64().unwrap()).sum();
            assert_eq!(step["wall_ns"], sum, "{step}");
        }
    }
    steps
}

#[track_caller]
fn assert_near(value: &Value, expected: f64, share: f64) {
    let error = (number(value) - expected).abs();
    assert!(error <= share * expected, "{value} is not near {expected}");
}

#[track_caller]
fn assert_fits_the_screen(text: &str) {
    let widest = text.lines().map(|line| line.chars().count()).max();
    assert!(text.lines().count() <= 50 && widest <= Some(120), "{text}");
}

fn train(machine: &mut Machine) {
    machine.forward();
    machine.backward_and_update();
}

fn load(machine: &mut Machine, time: f64) {
    let name = "enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__";
    machine.range(name, |it| it.python(time));
}

fn a_gain_is_what_removing_the_cause_saves() {
    type Fault = fn(&mut Machine, bool);
    let faults: [(&str, Fault); 6] = [
        ("input", |it, slow| load(it, if slow { 25e3 } else { 0.0 })),
        ("host_code", |it, slow| {
            it.python(if slow { 14e3 } else { 0.0 })
        }),
        ("copy", |it, slow| {
            if slow {
                it.upload(5e3);
            }
        }),
        ("compile", |it, slow| {
            if slow {
                it.range("entire_frame_compile (dynamo_timed)", |it| it.python(80e3));
            }
        }),
        ("host_sync", |it, slow| {
            for _ in 0..100 {
                it.operators(2, "aten::norm", 2.0);
                if slow {
                    it.item();
                }
            }
        }),
        // As one graph, they would cost the host nothing.
        ("launch_bound", |it, slow| match slow {
            true => it.operators(1500, "aten::tanh", 1.0),
            false => it.operators(1, "aten::tanh", 1500.0),
        }),
    ];
    for (cause, fault) in faults {
        let [(folder, slow), (_, fixed)] = [true, false].map(|slow| {
            Machine::run(5, |machine, _| {
                fault(machine, slow);
                train(machine);
            })
        });
        let analysis = folder.analyze("in");
        assert_eq!(steps(&analysis).len(), 5);
        let first = &analysis.0["findings"][0];
        assert_eq!(first["cause"], cause, "{:#}", analysis.0["findings"]);
        assert_near(
            &first["gain_ns"],
            slow - fixed,
            if cause == "launch_bound" { 0.2 } else { 0.1 },
        );
    }
}

/// The host is done with a step after 7 ms, and never waits for the GPU's 10 ms.
fn what_the_gpu_hides_is_no_finding() {
    let (folder, ns) = Machine::run(8, |machine, _| {
        load(machine, 3e3);
        machine.python(3e3);
        machine.prefetch(8e3);
        train(machine);
    });
    let analysis = folder.analyze("in");
    assert_eq!(analysis.0["findings"], json!([]));
    assert_near(&analysis.0["steps"]["median_ns"], ns, 0.001);
    assert_eq!(steps(&analysis)[5]["gpu"]["idle"], 0);
}

fn a_wait_belongs_to_the_phase_that_it_waits_for() {
    let (folder, _) = Machine::run(6, |machine, index| {
        machine.range(&format!("ProfilerStep#{index}"), |it| {
            load(it, 2e3);
            train(it);
            it.item();
        });
    });
    let analysis = folder.analyze("in");
    let step = &steps(&analysis)[3];
    for (phase, ms) in [
        ("input", 2.0),
        ("forward", 3.4),
        ("backward", 5.5),
        ("optimizer", 1.1),
    ] {
        assert_near(&step["phases"][phase], ms * 1e6, 0.01);
    }
    assert_eq!(step["gpu"]["compute"], 10_000_000);
    assert_eq!(step["gpu"]["copy"], 2000);
}

fn a_wait_for_gloo_is_no_host_code_if_its_range_ends_late() {
    for (late, is_blamed) in [(0.0, false), (3e3, false), (25e3, true)] {
        let (folder, _) = Machine::run(6, |machine, _| {
            machine.forward();
            machine.range("torch.Tensor.backward", |it| it.all_reduce(30e3, late));
            machine.backward_and_update();
            machine.item();
            load(machine, 40e3);
        });
        let causes = pick(&folder.analyze("in").0["findings"], &["cause"]).to_string();
        assert_eq!(causes.contains("host_code"), is_blamed, "{late}: {causes}");
    }
}

fn warm_up_is_left_out_and_one_hiccup_is_no_finding() {
    let (folder, _) = Machine::run(12, |machine, index| {
        machine.forward();
        machine.python([500e3, 40e3, 0.0, 0.0, 0.0, 0.0, 0.0, 90e3, 0.0][index.min(8)]);
        machine.backward_and_update();
        machine.item();
    });
    let analysis = folder.analyze("in");
    let warm = steps(&analysis)
        .iter()
        .filter(|step| step["warmup"] == true);
    assert_eq!(
        pick(&warm.cloned().collect(), &["index"]),
        json!([[0], [1]])
    );
    assert_near(&analysis.0["steps"]["median_ns"], 10e6, 0.01);
    assert_eq!(analysis.0["findings"], json!([]));
    let text = folder.output("analyze in");
    assert_has(&text, "in 10 steps after 2 of warm-up");
    assert_fits_the_screen(&text);
}

fn steps_can_be_named_and_selected() {
    let (folder, _) = Machine::run(6, |machine, index| {
        machine.range(&format!("round {index}"), |it| {
            (0..2).for_each(|_| train(it))
        });
    });
    assert_eq!(steps(&folder.analyze("in")).len(), 12);
    assert_eq!(steps(&folder.analyze("in --step 'round *'")).len(), 6);
    // The GPU runs these long after the host has left them.
    let some = folder.analyze("in --steps 7-9");
    assert_eq!(
        pick(&some.0["steps"]["each"], &["index"]),
        json!([[7], [8], [9]])
    );
    assert_eq!(some.ledger(&["kernels", "attributed"]), json!([300, 300]));
    folder.output("export in --step 'round *' --steps 4- --format rocpd -o cut.db");
    let cut = folder.analyze("cut.db");
    assert_eq!(
        cut.ledger(&["kernels", "attributed", "ranges"]),
        json!([400, 400, 406])
    );
    for (words, status, message) in [
        ("analyze in --steps 12", 1, "steps, 0 to 11"),
        ("analyze in --step lap", 1, "matches the name of no range"),
        ("analyze in --steps 3-2", 2, "comes after the last"),
        (
            "export in --steps 40 --format rocpd -o none.db",
            1,
            "steps, 0 to 11",
        ),
    ] {
        let ran = folder.run(words);
        assert_eq!(ran.status, status, "{words}");
        assert_has(&ran.stderr, message);
    }
}

/// The recordings are of benches/slow_steps.py, which measured each saving without a profiler.
fn faults_planted_on_a_gpu_are_found() {
    let folder = project("golden/slow-steps");
    let measured = File::open(folder.join("measured.json")).unwrap();
    let cases: Vec<Value> = serde_json::from_reader(measured).unwrap();
    assert_eq!(cases.len(), 7);
    for right in cases {
        let case = right["case"].as_str().unwrap();
        let analysis = Analysis::of(&folder.join(format!("{case}.db.gz")));
        assert_eq!(steps(&analysis).len(), 2);
        let first = &analysis.0["findings"][0];
        if case == "healthy" {
            assert_eq!(first, &Value::Null);
            assert_near(
                &analysis.0["steps"]["median_ns"],
                number(&right["slow_ns"]),
                0.1,
            );
            continue;
        }
        assert_eq!(
            (&first["cause"], &first["location"]),
            (&right["case"], &right["location"])
        );
        let saved = number(&right["slow_ns"]) - number(&right["fixed_ns"]);
        assert_near(&first["gain_ns"], saved, 0.2);
    }
}

fn loops_of_any_kind_have_their_steps() {
    let out = Out::new();
    let ran = run(&out.profile_script("loops.py", &[]));
    let pids = ran.stdout.lines().filter_map(|line| line.split_once(' '));
    let pids: BTreeMap<_, _> = pids.collect();
    let of = |name: &str| {
        // The loader's worker is among those that have no name.
        let is_of = |file: &std::path::PathBuf, pid| {
            file.to_str()
                .unwrap()
                .ends_with(&format!("_{pid}_results.db"))
        };
        let mut files = out.files();
        files.retain(|file| {
            is_of(file, pids[name]) || name == "load" && !pids.values().any(|pid| is_of(file, pid))
        });
        let words = ["analyze".into(), "--format=json".into()]
            .into_iter()
            .chain(files);
        Analysis(serde_json::from_str(&duct::cmd(OPTRACE, words).read().unwrap()).unwrap())
    };
    for (name, count, found_by) in [
        ("stall", 6, "optimizer steps"),
        ("accumulate", 5, "optimizer steps"),
        ("adversaries", 5, "optimizer steps"),
        ("by_hand", 7, "torch.Tensor.backward"),
        ("generate", 9, "nn.Module.Sequential.forward"),
        ("load", 6, "optimizer steps"),
    ] {
        let analysis = of(name);
        assert_eq!(steps(&analysis).len(), count, "{name}");
        assert_eq!(analysis.0["steps"]["found_by"], found_by, "{name}");
        assert_eq!(steps(&analysis)[0]["gpu"], Value::Null);
    }
    for (name, cause, phase, line) in [
        ("stall", "host_code", "other", "# the stall"),
        ("load", "input", "input", "# the loader"),
    ] {
        let analysis = of(name);
        let first = &analysis.0["findings"][0];
        assert_eq!(first["cause"], cause);
        assert_near(&first["gain_ns"], 100e6, 0.5);
        assert!(number(&steps(&analysis)[3]["phases"][phase]) > 30e6);
        assert_eq!(first["location"], location("loops.py", line));
    }
}

/// It loads its weights again for each layer, and has less than two steps.
fn an_nsight_trace_is_bound_by_its_copies() {
    let analysis = Analysis::of(&shared_data().join("../traces/nsys_h100_2gpu.sqlite.gz"));
    assert_eq!(analysis.0["steps"]["found_by"], Value::Null);
    assert_eq!(analysis.0["findings"][0]["cause"], "copy");
    assert!(number(&steps(&analysis)[0]["gpu"]["copy"]) > 900e6);
}

fn idle_time_is_a_plain_sum() {
    for name in [
        "hta_alexnet_2023",
        "hta_sampled_rank0",
        "tl_vllm_decode_full",
        "tl_sglang_decode",
    ] {
        let file = shared_data().join(format!("../traces/{name}.json.gz"));
        let unpacked = flate2::read::GzDecoder::new(File::open(&file).unwrap());
        let trace: Value = serde_json::from_reader(std::io::BufReader::new(unpacked)).unwrap();
        // Each start and end of the GPU's work, in microseconds.
        let mut edges = Vec::new();
        for event in trace["traceEvents"].as_array().unwrap() {
            if ["kernel", "gpu_memcpy", "gpu_memset"]
                .iter()
                .any(|it| event["cat"] == *it)
            {
                let start = number(&event["ts"]);
                edges.extend([(start, 1), (start + number(&event["dur"]), -1)]);
            }
        }
        edges.sort_by(|a, b| a.0.total_cmp(&b.0));
        let (analysis, base) = (Analysis::of(&file), trace["baseTimeNanoseconds"].as_u64());
        assert!(!steps(&analysis).is_empty());
        for step in steps(&analysis) {
            let start = (step["start_ns"].as_u64().unwrap() - base.unwrap_or(0)) as f64 / 1e3;
            let (wall, mut busy, mut running) = (number(&step["wall_ns"]) / 1e3, 0.0, 0);
            for pair in edges.windows(2) {
                running += pair[0].1;
                if running > 0 {
                    busy += (pair[1].0.min(start + wall) - pair[0].0.max(start)).max(0.0);
                }
            }
            let error = number(&step["gpu"]["idle"]) / 1e3 - (wall - busy);
            assert!(busy > 0.0 && error.abs() < 2.0, "{name}: {error} us");
        }
        if name == "hta_sampled_rank0" {
            assert_near(&steps(&analysis)[0]["wall_ns"], 607.3e6, 1e-4);
            assert_near(&steps(&analysis)[1]["wall_ns"], 622.9e6, 1e-4);
        }
        assert_fits_the_screen(&duct::cmd!(OPTRACE, "analyze", file).read().unwrap());
    }
}
