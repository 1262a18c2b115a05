//! A difference as JSON. `docs/diff.md` describes the fields.

use serde_json::{Value, json};

use super::totals::Change;
use super::{Diff, Verdict};
use crate::analyze::change::names::delta;
use crate::analyze::change::noise::Sample;
use crate::analyze::change::step::{Row, StepChange};

const SCHEMA: u32 = 1;

/// `verdict` is `None` without a threshold.
pub fn render(diff: &Diff, verdict: Option<&Verdict>) -> String {
    let rows = |changes: &[Change]| changes.iter().map(change).collect::<Vec<_>>();
    let unsure = verdict.and_then(|verdict| verdict.unsure.as_ref());
    let report = json!({
        "schema": SCHEMA,
        "clock": diff.clock.name().to_lowercase(),
        "step": diff.step.as_ref().map(step),
        "total": change(&diff.totals.total),
        "operators": rows(&diff.totals.operators),
        "layers": rows(&diff.totals.layers),
        "kernels": rows(&diff.totals.kernels),
        "notes": diff.notes,
        "warnings": diff.all_warnings().chain(unsure).collect::<Vec<_>>(),
        "regressions": verdict.map(|verdict| &verdict.regressions),
    });
    format!("{report:#}\n")
}

fn step(step: &StepChange) -> Value {
    let rows = |rows: &[Row]| rows.iter().map(row).collect::<Vec<_>>();
    let [a, b] = step.runs.walls.each_ref().map(|walls| {
        let [low, high] = [0.25, 0.75].map(|share| walls.quantile(share) as u64);
        json!({"steps": walls.values().len(), "low_ns": low, "high_ns": high, "mean_ns": walls.mean() as u64})
    });
    let ranks = step.ranks.iter().map(|rank| {
        let ns = rank
            .walls
            .each_ref()
            .map(Sample::median)
            .map(|ns| ns as u64);
        json!({"rank": rank.rank, "a_ns": ns[0], "b_ns": ns[1], "delta_ns": delta(ns)})
    });
    json!({
        "a_ns": step.step.ns[0],
        "b_ns": step.step.ns[1],
        "delta_ns": step.step.delta(),
        "significant": step.step.is_significant,
        "noise_ns": step.runs.show_noise().then_some(step.noise_ns),
        "a": a,
        "b": b,
        "phases": rows(&step.phases),
        "gpu": rows(&step.gpu),
        "layers": rows(&step.layers),
        "operators": rows(&step.operators),
        "kernels": rows(&step.kernels),
        "waits": rows(&step.waits),
        "ranks": ranks.collect::<Vec<_>>(),
    })
}

fn row(row: &Row) -> Value {
    json!({
        "name": row.name,
        "a_ns": row.ns[0],
        "b_ns": row.ns[1],
        "delta_ns": row.delta(),
        "gpu_delta_ns": delta(row.gpu_ns),
        "a_calls": row.calls[0],
        "b_calls": row.calls[1],
        "significant": row.is_significant,
    })
}

fn change(change: &Change) -> Value {
    let [a, b] = change.sides.map(|side| {
        side.map(|side| json!({"ns": side.ns, "calls": side.calls, "kernels": side.kernels}))
    });
    let kernels = change.kernels.iter().map(
        |kernel| json!({"name": kernel.name, "a": kernel.launches[0], "b": kernel.launches[1]}),
    );
    json!({
        "name": change.name,
        "status": change.status(),
        "delta_ns": delta(change.ns()),
        "a": a,
        "b": b,
        "kernel_changes": kernels.collect::<Vec<_>>(),
    })
}
