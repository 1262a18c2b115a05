//! The analysis as JSON. `docs/formats.md` describes the fields.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{Analysis, Tally, ranked};

const SCHEMA: u32 = 1;

pub fn render(analysis: &Analysis) -> String {
    let ledger = &analysis.ledger;
    let mut path = Vec::new();
    let operators: Vec<Value> = analysis
        .walk()
        .into_iter()
        .map(|(depth, node)| {
            path.truncate(depth);
            path.push(&node.name);
            json!({
                "path": path,
                "calls": node.calls.count,
                "unfinished": node.unfinished,
                "host_ns": node.calls.ns,
                "locations": node.locations,
                "kernels": node.kernels.count,
                "gpu_ns": node.kernels.ns,
                "copies": node.copies.count,
                "copy_ns": node.copies.ns,
                "fills": node.fills.count,
                "fill_ns": node.fills.ns,
                "own_kernels": kernels(&node.own_kernels),
            })
        })
        .collect();
    let report = json!({
        "schema": SCHEMA,
        "ledger": {
            "processes": ledger.processes,
            "ranges": ledger.ranges,
            "kernels": ledger.kernels.count,
            "kernel_ns": ledger.kernels.ns,
            "attributed": ledger.attributed.count,
            "attributed_ns": ledger.attributed.ns,
            "unattributed": ledger.unattributed(),
            "unattributed_by_reason": {
                "outside_any_range": ledger.outside_any_range.count,
                "no_launch_record": ledger.no_launch_record.count,
            },
            "copies": ledger.copies.count,
            "copy_ns": ledger.copies.ns,
            "fills": ledger.fills.count,
            "fill_ns": ledger.fills.ns,
            "dropped": ledger.dropped,
            "partial": ledger.is_partial(),
            "problems": ledger.problems,
            "warnings": ledger.warnings,
        },
        "kernels": kernels(&analysis.kernels),
        "unattributed_kernels": kernels(&analysis.unattributed_kernels),
        "operators": operators,
    });
    format!("{report:#}\n")
}

fn kernels(by_name: &BTreeMap<String, Tally>) -> Vec<Value> {
    ranked(by_name)
        .into_iter()
        .map(|(name, tally)| json!({"name": name, "calls": tally.count, "total_ns": tally.ns}))
        .collect()
}
