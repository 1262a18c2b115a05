//! `optrace diff` on traces that have steps.

use serde_json::{Value, json};

use super::fixtures::{Recorder, document};
use super::support::{Folder, pick};
use crate::support::assert_has;
use crate::tests;

pub fn all() -> Vec<libtest_mimic::Trial> {
    tests![Nothing:
        a_stall_outside_any_operator_is_found,
        the_number_of_steps_does_not_matter,
        rows_add_up_when_one_side_is_compiled,
        noise_passes_and_a_slower_kernel_fails,
        a_cost_in_some_steps_fails,
        one_slow_rank_fails,
        steps_can_be_selected,
    ]
}

pub const MS: u64 = 1_000_000;

/// What one step does.
#[derive(Clone, Copy)]
pub struct Plan {
    /// Of the second layer's kernel, or without a GPU of its operator.
    pub work_ns: u64,
    /// Before the model, outside any range.
    pub stall_ns: u64,
    pub has_gpu: bool,
    pub is_compiled: bool,
}

pub const PLAIN: Plan = Plan {
    work_ns: 6 * MS,
    stall_ns: 0,
    has_gpu: true,
    is_compiled: false,
};

/// A first step, which is warm-up, and then `steps` more.
pub fn job(steps: u64, plan: impl Fn(u64) -> Plan) -> Recorder {
    let mut run = Recorder::new();
    for step in 0..=steps {
        let plan = plan(step);
        let operator = |run: &mut Recorder, text: &str, kernel: &str, ns: u64| {
            run.range(text, |run| {
                if plan.has_gpu {
                    run.kernel(kernel, ns);
                }
                run.wait(ns);
            });
        };
        run.wait(plan.stall_ns);
        let net = |names: &str, contexts: &str| {
            format!("nn.Module.Net.forward{names}:#1@train.py:7{contexts}|torch")
        };
        run.range(&net("", ""), |run| {
            run.wait(if step == 0 { 900 * MS } else { 0 });
            if plan.is_compiled {
                let text = net("/CompiledFunction", "/#1@aten.nested:0");
                return operator(run, &text, "triton_fused", plan.work_ns);
            }
            for (layer, line, ns) in [("embed", 3, 3 * MS), ("head", 4, plan.work_ns)] {
                let (names, context) = ("/nn.Module.Linear.forward", format!("/#1@net.py:{line}"));
                let text = net(
                    &format!("{names}/aten::mm"),
                    &format!("{context}/#1@aten.nested:0"),
                );
                let call = |run: &mut Recorder| operator(run, &text, &format!("gemm_{layer}"), ns);
                run.range(&net(names, &context), call)["optrace"] = json!({"layer": layer});
            }
        });
        operator(&mut run, "Optimizer.step#SGD.step", "update", MS);
    }
    run
}

pub fn pair(a: &Recorder, b: &Recorder) -> Folder {
    let folder = Folder::with("a", a.json());
    folder.write("b", b.json());
    folder
}

fn regressions(folder: &Folder, words: &str) -> Vec<String> {
    let ran = folder.run(&format!("diff {words} --threshold 5 --format json"));
    let report: Value = serde_json::from_str(&ran.stdout).unwrap();
    let found: Vec<String> = serde_json::from_value(report["regressions"].clone()).unwrap();
    assert_eq!(ran.status, if found.is_empty() { 0 } else { 3 });
    found
}

fn sum(rows: &Value, field: &str) -> Value {
    let rows = rows.as_array().unwrap().iter();
    rows.map(|row| row[field].as_i64().unwrap())
        .sum::<i64>()
        .into()
}

fn a_stall_outside_any_operator_is_found() {
    for has_gpu in [false, true] {
        let plan = |stall_ns| Plan {
            stall_ns,
            has_gpu,
            ..PLAIN
        };
        let folder = pair(&job(6, |_| plan(0)), &job(6, |_| plan(100 * MS)));
        let step = &folder.json("diff a b")["step"];
        assert_eq!(
            (&step["delta_ns"], &step["significant"]),
            (&json!(100 * MS), &json!(true))
        );
        for table in ["operators", "layers"] {
            let first = &pick(&step[table], &["name", "delta_ns", "significant"])[0];
            assert_eq!(first, &json!(["(outside any operator)", 100 * MS, true]));
        }
        let text = folder.output("diff a b");
        assert_has(&text, "Step: 10.00 ms in A, 110.00 ms in B, +100.00 ms");
        assert_has(&text, "slower beyond the noise");
        assert_has(&regressions(&folder, "a b")[0], "the step: +100.00 ms");
        assert_eq!(regressions(&folder, "b a"), [""; 0]);
    }
}

fn the_number_of_steps_does_not_matter() {
    let slower = Plan {
        work_ns: 8 * MS,
        ..PLAIN
    };
    let folder = pair(&job(6, |_| PLAIN), &job(4, |_| PLAIN));
    assert_has(
        &folder.output("diff a b"),
        "A has 6 steady steps and B has 4",
    );
    assert_eq!(regressions(&folder, "b a"), [""; 0]);
    folder.write("slower", job(4, |_| slower).json());
    assert_eq!(
        regressions(&folder, "a slower"),
        [
            "the step: +2.00 ms (+20.0%)",
            "the total: +2.00 ms (+20.0%)",
            "operator aten::mm: +2.00 ms (+22.2%)",
            "layer head: +2.00 ms (+33.3%)"
        ]
    );
    assert_eq!(
        regressions(&folder, "a slower --kernel gemm_embed"),
        [""; 0]
    );
    let mut once = Recorder::new();
    once.range("op", |run| _ = run.kernel("k", 10));
    folder.write("once", once.json());
    assert_has(&regressions(&folder, "a once")[0], "only A has steps");
    for part in ["No steps were found", "Wall time: "] {
        assert_has(&folder.output("diff once once"), part);
    }
    assert_eq!(folder.json("diff once once")["step"], json!(null));
}

fn rows_add_up_when_one_side_is_compiled() {
    let plan = |is_compiled| {
        move |step: u64| Plan {
            is_compiled,
            work_ns: 6 * MS + step * 7919 % 1000,
            stall_ns: step % 3 * 1001,
            ..PLAIN
        }
    };
    let folder = pair(&job(9, plan(false)), &job(6, plan(true)));
    for filter in ["", "--operator aten::mm"] {
        let report = folder.json(&format!("diff a b {filter}"));
        for table in ["phases", "gpu", "layers", "operators"] {
            for field in ["a_ns", "b_ns", "delta_ns"] {
                assert_eq!(
                    sum(&report["step"][table], field),
                    report["step"][field],
                    "{table}"
                );
            }
        }
        for table in ["layers", "operators"] {
            assert_eq!(sum(&report[table], "delta_ns"), report["total"]["delta_ns"]);
        }
    }
    let step = &folder.json("diff a b")["step"];
    assert_eq!(step["a_ns"], folder.analyze("a").0["steps"]["median_ns"]);
    assert_has(&folder.output("diff a b"), "vanished  gemm_head");
    assert_eq!(
        regressions(&folder, "a b"),
        ["operator CompiledFunction: +6.00 ms"]
    );
}

fn noise_passes_and_a_slower_kernel_fails() {
    let restless = |work_ns, salt: u64| {
        move |step: u64| Plan {
            work_ns,
            stall_ns: (step * 5 + salt) % 9 * MS + salt * MS,
            ..PLAIN
        }
    };
    let folder = pair(&job(9, restless(6 * MS, 0)), &job(9, restless(6 * MS, 2)));
    assert_eq!(folder.json("diff a b")["step"]["significant"], false);
    let ran = folder.run("diff a b --threshold 5");
    assert_eq!(ran.status, 0);
    assert_has(&ran.stderr, "the step's +2.00 ms (+14.3%) does not count");
    folder.write("slower", job(9, restless(7 * MS, 0)).json());
    assert_has(
        &regressions(&folder, "a slower").join("\n"),
        "layer head: +1.00 ms",
    );
}

fn a_cost_in_some_steps_fails() {
    let stalls = |step| Plan {
        stall_ns: if step % 4 == 3 { 30 * MS } else { 0 },
        ..PLAIN
    };
    let computes = |step| Plan {
        work_ns: if step == 5 { 40 * MS } else { 6 * MS },
        ..PLAIN
    };
    let folder = pair(&job(12, |_| PLAIN), &job(12, stalls));
    folder.write("computes", job(12, computes).json());
    assert_has(
        &regressions(&folder, "a b")[0],
        "the step: +7.50 ms (+75.0%) on average",
    );
    assert_has(
        &regressions(&folder, "a computes")[0],
        "the total: +2.83 ms",
    );
    let mut evaluates = job(12, |_| PLAIN);
    evaluates.range("evaluate", |run| _ = run.kernel("k", 25 * MS));
    folder.write("evaluates", evaluates.json());
    assert_eq!(
        regressions(&folder, "a evaluates"),
        ["the GPU's work after the last step: +25.00 ms"]
    );
    let outside = regressions(&folder, "evaluates evaluates --operator evaluate");
    assert_has(&outside[0], "A has no GPU time in its steady steps");
    folder.write("longer", job(15, stalls).json());
    assert_eq!(regressions(&folder, "b longer"), [""; 0]);
}

/// Eight ranks, of which the last stalls.
pub fn ranks(stall_ns: u64) -> String {
    let process = |rank: u64| {
        let stall_ns = if rank == 7 { stall_ns } else { 0 };
        let mut process = job(5, |_| Plan { stall_ns, ..PLAIN }).process(100 + rank);
        process["metadata"]["optrace"] = json!({"format": 1, "process": {"rank": rank}});
        process
    };
    document(&(0..8).map(process).collect::<Vec<_>>())
}

fn one_slow_rank_fails() {
    let folder = Folder::with("a", ranks(0));
    folder.write("b", ranks(2 * MS));
    assert_eq!(
        regressions(&folder, "a b"),
        ["the step of rank 7: +2.00 ms (+20.0%)"]
    );
    let step = &folder.json("diff a b")["step"];
    assert_eq!(
        (&step["delta_ns"], &step["ranks"][7]["delta_ns"]),
        (&json!(MS / 4), &json!(2 * MS))
    );
}

fn steps_can_be_selected() {
    let late = |step| Plan {
        stall_ns: if step > 6 { 2 * MS } else { 0 },
        ..PLAIN
    };
    let folder = pair(&job(9, |_| PLAIN), &job(9, late));
    for (steps, delta) in [("2-5", 0), ("7-", 2 * MS), ("8", 2 * MS)] {
        assert_eq!(
            folder.json(&format!("diff a b --steps {steps}"))["step"]["delta_ns"],
            delta
        );
    }
    assert_has(
        &folder.output("diff a b --steps 8"),
        "cannot show the noise",
    );
    assert_has(
        &regressions(&folder, "a b --steps 8")[0],
        "the step: +2.00 ms",
    );
}
