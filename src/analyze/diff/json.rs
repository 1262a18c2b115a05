//! A difference as JSON. `docs/analysis.md` describes the fields.

use serde_json::{Value, json};

use super::{Change, Diff};

const SCHEMA: u32 = 1;

/// `regressions` is `None` without a threshold.
pub fn render(diff: &Diff, regressions: Option<&[String]>) -> String {
    let rows = |changes: &[Change]| changes.iter().map(change).collect::<Vec<_>>();
    let report = json!({
        "schema": SCHEMA,
        "clock": diff.clock.name().to_lowercase(),
        "total": change(&diff.total),
        "operators": rows(&diff.operators),
        "layers": rows(&diff.layers),
        "kernels": rows(&diff.kernels),
        "warnings": diff.doubts.iter().chain(&diff.warnings).collect::<Vec<_>>(),
        "regressions": regressions,
    });
    format!("{report:#}\n")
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
        "delta_ns": change.delta().clamp(i64::MIN.into(), i64::MAX.into()) as i64,
        "a": a,
        "b": b,
        "kernel_changes": kernels.collect::<Vec<_>>(),
    })
}
