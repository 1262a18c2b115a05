//! The history as JSON. `docs/continuous.md` describes the fields.

use serde_json::{Value, json};

use super::{Comparison, History};
use crate::analyze::change::names::delta;
use crate::protocol::step_time::Recorded;

pub fn of(history: &History) -> Value {
    let Some(series) = &history.series else {
        return Value::Null;
    };
    let indices = |is_wanted: fn(Recorded) -> bool| {
        let steps = series.steps.iter().filter(|it| is_wanted(it.recorded));
        Value::from_iter(steps.map(|it| it.index))
    };
    let [early_ns, late_ns] = [0, 1].map(|side| Some(series.early_and_late()?[side]));
    json!({
        "rank": series.rank,
        "pid": series.pid,
        "first_step": series.steps[0].index,
        "wall_ns": Value::from_iter(series.steps.iter().map(|it| it.wall_ns())),
        "median_ns": series.usual_ns,
        "early_ns": early_ns,
        "late_ns": late_ns,
        "recorded": indices(Recorded::is_so),
        "no_room": indices(|it| it == Recorded::NoRoom),
        "slow": Value::from_iter(series.slow().map(|it| it.index)),
        "detail_from": series.detail_from,
        "early_to_late": history.drift.as_ref().map(comparison),
        "usual_to_slow": history.slowness.as_ref().map(comparison),
    })
}

fn comparison(comparison: &Comparison) -> Value {
    let times = |ns: [u64; 2]| json!({"a_ns": ns[0], "b_ns": ns[1], "delta_ns": delta(ns)});
    let mut all = times(comparison.ns);
    all["rank"] = comparison.rank.into();
    for (name, side) in ["a", "b"].into_iter().zip(comparison.sides) {
        all[name] = json!({"first": side.first, "last": side.last, "steps": side.steps});
    }
    for section in &comparison.sections {
        let rows = section.lines.iter().map(|line| {
            let mut row = times(line.ns);
            row["name"] = line.name.as_str().into();
            row
        });
        all[section.id] = rows.collect();
    }
    all
}
