//! Collectives across ranks, and the rank that the others wait for.

use serde_json::{Value, json};

use super::fixtures::{Recorder, document};
use super::support::{Folder, pick};
use crate::support::{Out, assert_has};
use crate::tests;

pub fn all() -> Vec<libtest_mimic::Trial> {
    tests![Nothing:
        a_slow_layer_is_found_through_two_groups_and_four_clocks,
        ranks_that_take_turns_have_no_straggler,
        a_rank_that_is_late_now_and_then_is_named,
        a_wait_beside_short_kernels_costs_nothing,
        one_ranks_trace_is_not_split,
        a_rank_that_sleeps_is_named_with_gloo,
    ]
}

const MS: u64 = 1_000_000;
const STEPS: u64 = 8;

/// Four ranks, each on a host of its own. A step runs two layers of 2 ms, an all-gather of 1 ms in a
/// pair of ranks, and an all-reduce of 2 ms in all. `extra` gives what the second layer takes more.
fn job(extra: impl Fn(u64, u64) -> u64) -> Vec<Value> {
    let process = |rank: u64| {
        let mut run = Recorder::new();
        run.wait(rank * 7000 * MS);
        for step in 0..STEPS {
            let pair = extra(rank, step).max(extra(rank ^ 1, step));
            let most = (0..4).map(|rank| extra(rank, step)).max().unwrap();
            run.range(&format!("ProfilerStep#{step}"), |run| {
                for (layer, line, ns) in [("first", 3, 0), ("second", 4, extra(rank, step))] {
                    let marker = format!("nn.Module.Linear.forward:#1@net.py:{line}|torch");
                    run.range(&marker, |run| _ = run.kernel("gemm", 2 * MS + ns))["optrace"] =
                        json!({"layer": layer});
                }
                let group = format!("pair {}", rank / 2);
                for (name, ns, facts) in [
                    ("_allgather_base_", MS + pair - extra(rank, step), (2000, &*group, 2)),
                    ("allreduce_", 2 * MS + most - pair, (8_000_000, "0", 4)),
                ] {
                    let marker = format!("c10d::{name}:#1@aten:0|torch");
                    run.range(&marker, |run| _ = run.kernel("ncclDevKernel_Generic", ns))["optrace"] =
                        json!({"bytes": facts.0, "group": facts.1, "group_size": facts.2});
                }
                run.wait(7 * MS + most);
            });
        }
        let mut process = run.process(100);
        let facts = json!({"rank": rank, "host": format!("node{rank}")});
        process["metadata"]["optrace"] = json!({"format": 1, "process": facts});
        process
    };
    (0..4).map(process).collect()
}

/// Of each object in `list`, the values of `fields` in milliseconds.
fn in_ms(list: &Value, fields: &[&str]) -> Vec<Vec<u64>> {
    let rows: Vec<Vec<u64>> = serde_json::from_value(pick(list, fields)).unwrap();
    let round = |row: Vec<u64>| row.iter().map(|ns| (ns + MS / 2) / MS).collect();
    rows.into_iter().map(round).collect()
}

fn a_slow_layer_is_found_through_two_groups_and_four_clocks() {
    let processes = job(|rank, _| if rank == 2 { 5 * MS } else { 0 });
    let folder = Folder::with("in", document(&processes));
    let report = folder.analyze("in").0;
    let times = [
        "step/wall_ns",
        "step/work_ns",
        "step/waiting_ns",
        "step/moving_ns",
    ];
    assert_eq!(
        in_ms(&report["ranks"], &times),
        [[12, 4, 5, 3], [12, 4, 5, 3], [12, 9, 0, 3], [12, 4, 5, 3]]
    );
    assert_eq!(
        pick(
            &report["collectives"],
            &[
                "name",
                "group",
                "ranks",
                "matched",
                "bytes_per_second",
                "bus_bytes_per_second"
            ]
        ),
        json!([
            ["all_reduce", "0", 4, 4 * STEPS, 4e9, 6e9],
            ["all_gather", "pair 1", 2, 2 * STEPS, 2e6, 1e6],
            ["all_gather", "pair 0", 2, 2 * STEPS, 2e6, 1e6],
        ])
    );
    assert_eq!(
        pick(
            &report["findings"],
            &["cause", "rank", "layer", "location", "gain_ns"]
        ),
        json!([["straggler", 2, "second", "net.py:4", 5 * MS]])
    );
    assert_eq!(report["stragglers"][0]["phase"], "forward");
    assert_has(
        &folder.output("analyze in --by rank"),
        "Rank 2 is 5.00 ms late each step",
    );
    assert_eq!(
        in_ms(&folder.analyze("in --rank 3").0["ranks"], &times),
        [[12, 4, 5, 3]]
    );
}

fn ranks_that_take_turns_have_no_straggler() {
    let once = |rank, step| if (rank, step) == (1, 5) { 40 * MS } else { 0 };
    for processes in [
        job(|rank, step| u64::from(step % 4 == rank) * 4 * MS),
        job(once),
    ] {
        let report = Folder::with("in", document(&processes)).analyze("in").0;
        assert_eq!(report["stragglers"], json!([]));
        assert!(in_ms(&report["ranks"], &["step/waiting_ns"])[0][0] >= 2);
    }
}

fn a_rank_that_is_late_now_and_then_is_named() {
    let processes = job(|rank, step| u64::from(rank == 3 && step % 3 == 1) * 8 * MS);
    let report = Folder::with("in", document(&processes)).analyze("in").0;
    assert_eq!(
        pick(&report["stragglers"], &["rank", "gain_ns"]),
        json!([[3, 3 * MS]])
    );
}

/// As in a launch-bound DDP job. Rank 1 is 3 ms behind, so each of five buckets waits that long, but
/// only the last holds up the step.
fn a_wait_beside_short_kernels_costs_nothing() {
    let process = |rank: u64| {
        let mut run = Recorder::new();
        for step in 0..STEPS {
            let kernel = |run: &mut Recorder, name: &str, from_us: u64, to_us: u64| {
                let at = |us: u64| json!(MS + step * 25 * MS + us * 1000);
                let kernel = run.kernel(name, 0);
                (kernel["start_timestamp"], kernel["end_timestamp"]) = (at(from_us), at(to_us));
            };
            run.range("ProfilerStep#1", |run| {
                for start in (1..=200).map(|index| index * 100 + rank * 3000) {
                    kernel(run, "small", start - 10, start);
                }
                for ready in (1..=5).map(|bucket| bucket * 4000) {
                    kernel(
                        run,
                        "ncclDevKernel_AllReduce",
                        ready + rank * 3000,
                        ready + 3500,
                    );
                }
                run.wait(25 * MS);
            });
        }
        let mut process = run.process(100);
        process["metadata"]["optrace"] = json!({"format": 1, "process": {"rank": rank}});
        process
    };
    let report = Folder::with("in", document(&[0, 1].map(process)))
        .analyze("in")
        .0;
    assert_eq!(in_ms(&report["stragglers"], &["gain_ns"]), [[3]]);
}

fn one_ranks_trace_is_not_split() {
    let report = Folder::with("in", document(&job(|_, _| 0)[..1]))
        .analyze("in")
        .0;
    let times = ["step/work_ns", "step/waiting_ns", "step/unmatched_ns"];
    assert_eq!(in_ms(&report["ranks"], &times), [[4, 0, 3]]);
}

fn a_rank_that_sleeps_is_named_with_gloo() {
    let store = Folder::new();
    let out = Out::of("straggler.py", &[store.path("store").to_str().unwrap()]);
    let report = out.analysis().0;
    let first = &report["findings"][0];
    assert_eq!(
        pick(&json!([first]), &["cause", "rank"]),
        json!([["straggler", 1]])
    );
    assert!(
        (120 * MS..180 * MS).contains(&first["gain_ns"].as_u64().unwrap()),
        "{first}"
    );
    assert_has(first["text"].as_str().unwrap(), "Python");
    assert_has(first["location"].as_str().unwrap(), "straggler.py:");
    let ranks = in_ms(&report["ranks"], &["step/work_ns", "step/waiting_ns"]);
    assert!(
        ranks[0][0] < 50 && ranks[0][1] > 120 && ranks[1][0] >= 150,
        "{ranks:?}"
    );
    let rows = report["collectives"].as_array().unwrap().iter();
    let rows: Value = rows
        .filter(|row| row["name"] == "all_reduce")
        .cloned()
        .collect();
    assert_eq!(
        pick(&rows, &["group", "bytes"]),
        json!([["0", 16_384], ["1", 400]])
    );
}
