//! The analysis as JSON. `docs/analysis.md` describes the fields.

use std::io::{self, Write};

use serde_json::{Value, json};

use super::cost::{Cost, Kernels, Tally, ranked};
use super::counters::{Counters, Figure, Readings};
use super::findings::Finding;
use super::roofline::{Effort, Roofline};
use super::steps::{Phase, Use};
use super::{Analysis, Ledger, Node, history, memory, ranks};
use crate::support::lazy_json::Lazy;

const SCHEMA: u32 = 1;

pub fn write(analysis: &Analysis, out: &mut dyn Write) -> io::Result<()> {
    let counters = &analysis.counters();
    let operator = |(path, node): (Vec<&str>, &Node)| {
        with(operator(&path, node), counted(&node.counters, counters))
    };
    let mut account = ledger(&analysis.ledger);
    account["skipped"] = json!(analysis.skipped);

    let host_syncs = (analysis.host_syncs.iter()).map(
        |((location, name), calls)| json!({"name": name, "location": location, "calls": calls}),
    );

    let by_kernel = ranked(&analysis.kernels).into_iter().map(|(name, tally)| {
        let own = analysis.kernel_counters.get(name);
        let row = counted(own.unwrap_or(&Counters::new()), counters);
        with(with(extremes(tally), json!({"name": name})), row)
    });
    let sources = analysis.sources.firsts().map(|(node, below)| {
        let row = with(cost(&node.total), json!({"location": node.name}));
        Lazy::with(row, [("operators", Lazy::list(below.map(operator)))])
    });
    let layers = analysis.layers.paths().map(|(path, node)| {
        let phases = Phase::ALL.into_iter().zip(node.phases.all()).map(|(phase, part)| {
            let part = json!({"kernels": part.kernels, "gpu_ns": part.kernel_ns, "host_ns": part.host_ns});
            (phase.name(), part)
        });
        let layer = path.join(".");
        let row = effort(analysis.roofline.layers.get(&layer));
        with(with(phases.collect(), row), with(json!({"layer": layer}), counted(&node.counters, counters)))
    });
    let shapes = analysis.shapes().into_iter().map(|(operator, own)| {
        let row = json!({
            "name": operator.name,
            "overload": operator.overload,
            "shapes": operator.shapes,
            "dtypes": operator.dtypes,
            "calls": own.calls.count,
            "host_ns": own.cost.host_ns,
        });
        with(
            with(with(cost(&own.cost), row), counted(&own.counters, counters)),
            effort(analysis.roofline.operators.get(operator)),
        )
    });
    let exchange = &analysis.exchange;
    let ranks = analysis.ranks.iter().map(|rank| {
        let step = exchange.member(&rank.processes).map(ranks::json::member);
        json!({"rank": rank.rank, "host": rank.host, "pids": rank.pids, "ledger": ledger(&rank.ledger), "step": step})
    });

    let plain = counters.iter().filter(|it| !it.0.is_metric());
    let described = plain.map(|(figure, readings)| {
        let name = figure.name();
        let row =
            json!({"name": name, "method": figure.method(), "unit": analysis.units.get(name)});
        if !readings.is_estimated() {
            return row;
        }
        let (measured, all) = readings.measured();
        with(
            row,
            json!({"estimated": true, "measured_share": measured as f64 / all as f64}),
        )
    });

    let report = json!({
        "schema": SCHEMA,
        "counter_details": described.collect::<Value>(),
        "ledger": account,
        "gpu_traced": analysis.is_gpu_traced,
        "roofline": roofline(&analysis.roofline),
        "memory": memory::json::of(&analysis.memory),
        "history": history::json::of(&analysis.history),
    });
    let unattributed = kernels(&analysis.unattributed_kernels());
    let collectives = exchange.collectives.iter().map(ranks::json::collective);
    let stragglers = exchange.stragglers.iter().map(ranks::json::straggler);
    let lists = [
        ("kernels", Lazy::list(kernels(&analysis.kernels))),
        ("kernel_details", Lazy::list(by_kernel)),
        ("unattributed_kernels", Lazy::list(unattributed)),
        (
            "operators",
            Lazy::list(analysis.paths.paths().map(operator)),
        ),
        ("sources", Lazy::list(sources)),
        ("layers", Lazy::list(layers)),
        ("shapes", Lazy::list(shapes)),
        ("ranks", Lazy::list(ranks)),
        ("collectives", Lazy::list(collectives)),
        ("stragglers", Lazy::list(stragglers)),
        ("host_syncs", Lazy::list(host_syncs)),
        ("steps", steps(analysis)),
        (
            "findings",
            Lazy::list(analysis.findings.iter().map(finding)),
        ),
    ];
    let report = Lazy::with(with(report, counted(counters, counters)), lists);
    serde_json::to_writer_pretty(&mut *out, &report)?;
    writeln!(out)
}

/// A row's counters, the metrics that `all` has, and each flag that is true for `all`.
fn counted(own: &Counters, all: &Counters) -> Value {
    let entry = |it: &Figure| {
        (
            it.name().to_owned(),
            own.get(it).and_then(|values| values.value(it)),
        )
    };
    let plain = own.keys().filter(|it| !it.is_metric());
    let mut row = json!({"counters": plain.map(entry).collect::<Value>()});
    if all.keys().any(Figure::is_metric) {
        row["metrics"] = all.keys().filter(|it| it.is_metric()).map(entry).collect();
    }
    let mut flag = |name: &str, holds: fn(Readings) -> bool| {
        if all.values().copied().any(holds) {
            row[name] = own.values().copied().any(holds).into();
        }
    };
    flag("estimated", Readings::is_estimated);
    flag("incomplete", Readings::is_incomplete);
    row
}

fn steps(analysis: &Analysis) -> Lazy<'_> {
    let steps = &analysis.steps;
    let named = |names: &[&str], times: &[u64]| -> Value {
        names.iter().copied().zip(times.iter().copied()).collect()
    };
    let each = analysis.each_step().map(move |(track, step, effort)| {
        let (flops, bytes) = effort.totals().unzip();
        json!({
            "index": step.index,
            "rank": track.rank,
            "pid": track.pid,
            "warmup": step.warmup,
            "start_ns": step.time.start,
            "wall_ns": step.wall_ns(),
            "phases": named(&Phase::ALL.map(Phase::name), &step.phases),
            "gpu": step.gpu.map(|gpu| named(&Use::ALL.map(Use::name), &gpu)),
            "overhead_ns": step.overhead_ns,
            "flops": flops.map(whole),
            "bytes": bytes.map(whole),
            "utilisation": effort.utilisation(step.wall_ns()),
        })
    });
    let track = steps.tracks.first().filter(|_| steps.are_found());
    let all = json!({
        "found_by": track.map(|track| track.found_by.to_string()),
        "median_ns": steps.median_ns(),
    });
    Lazy::with(all, [("each", Lazy::list(each))])
}

/// A count that may be too large for an integer.
fn whole(count: f64) -> Value {
    match count < 9e18 {
        true => json!(count.round() as u64),
        false => json!(count),
    }
}

/// Only a row with a model has more than two nulls.
fn effort(effort: Option<&Effort>) -> Value {
    let Some(it) = effort.filter(|it| it.calls > 0) else {
        return json!({"flops": null, "bytes": null});
    };
    json!({
        "flops": whole(it.flops),
        "bytes": whole(it.bytes),
        "roofline": {
            "calls": it.calls,
            "modelled_ns": it.ns,
            "unmodelled_ns": it.bare_ns,
            "share_of_roof": it.against_roofs().map(|(least, real)| least as f64 / real as f64),
            "limiter": it.limiter(),
            "spare_ns": it.spare_ns(),
            "source": it.source(),
            "measured_ns": it.measured_ns,
            "estimated": it.is_estimated,
            "model_flops": it.model.map(|(flops, _)| whole(flops)),
            "model_bytes": it.model.map(|(_, bytes)| whole(bytes)),
        },
    })
}

fn roofline(roofline: &Roofline) -> Value {
    with(
        effort(Some(&roofline.total)),
        json!({"roofs": roofline.roofs}),
    )
}

fn finding(finding: &Finding) -> Value {
    json!({
        "cause": finding.cause.name(),
        "rank": finding.rank,
        "layer": finding.layer,
        "location": finding.location,
        "library_location": finding.library_location,
        "gain_ns": finding.gain_ns,
        "text": finding.text,
        "advice": finding.advice,
    })
}

fn ledger(ledger: &Ledger) -> Value {
    json!({
        "processes": ledger.processes,
        "ranges": ledger.ranges,
        "marks": ledger.marks,
        "api_calls": ledger.api_calls,
        "kernels": ledger.kernels.count,
        "kernel_ns": ledger.kernels.ns,
        "busy_ns": ledger.busy_ns,
        "host_ns": ledger.host_ns,
        "attributed": ledger.attributed.count,
        "attributed_ns": ledger.attributed.ns,
        "unattributed": ledger.unattributed(),
        "unattributed_by_reason": {
            "outside_any_range": ledger.outside_any_range.count,
            "no_launch_record": ledger.no_launch_record.count,
        },
        "unattributed_ns_by_reason": {
            "outside_any_range": ledger.outside_any_range.ns,
            "no_launch_record": ledger.no_launch_record.ns,
        },
        "autotuning": ledger.autotuning.count,
        "autotuning_ns": ledger.autotuning.ns,
        "selected": ledger.selected.count,
        "selected_ns": ledger.selected.ns,
        "copies": ledger.copies.count,
        "copy_ns": ledger.copies.ns,
        "fills": ledger.fills.count,
        "fill_ns": ledger.fills.ns,
        "allocations": ledger.allocations,
        "reversed": ledger.reversed,
        "untimed": ledger.untimed,
        "missing_kernels": ledger.missing_kernels,
        "estimated_kernels": ledger.estimated_kernels,
        "incomplete_kernels": ledger.incomplete_kernels,
        "unread": ledger.unread,
        "dropped": ledger.dropped,
        "partial": ledger.is_partial(),
        "problems": ledger.problems,
        "warnings": ledger.warnings,
    })
}

fn operator(path: &[&str], node: &Node) -> Value {
    let row = json!({
        "path": path,
        "calls": node.own.calls.count,
        "unfinished": node.own.unfinished,
        "host_ns": node.own.calls.ns,
        "locations": node.locations,
        "user_locations": node.user_locations,
        "own_kernels": kernels(&node.own.kernels),
    });
    with(with(row, cost(&node.total)), extremes(node.total.kernels))
}

fn cost(cost: &Cost) -> Value {
    json!({
        "kernels": cost.kernels.count,
        "gpu_ns": cost.kernels.ns,
        "copies": cost.copies.count,
        "copy_ns": cost.copies.ns,
        "fills": cost.fills.count,
        "fill_ns": cost.fills.ns,
    })
}

fn extremes(tally: Tally) -> Value {
    let (least, most) = tally.extremes().unzip();
    json!({"mean_ns": tally.mean(), "min_ns": least, "max_ns": most})
}

fn kernels(by_name: &Kernels) -> Vec<Value> {
    let row = |(name, tally): (&str, Tally)| json!({"name": name, "calls": tally.count, "total_ns": tally.ns});
    ranked(by_name).into_iter().map(row).collect()
}

/// The fields of both objects.
fn with(mut object: Value, more: Value) -> Value {
    if let (Value::Object(fields), Value::Object(more)) = (&mut object, more) {
        fields.extend(more);
    }
    object
}
