//! The parts of rocprofv3's JSON that describe a process.

use serde_json::{Value, json};

use crate::analyze::summary::{Settings, Statistics, Summary};
use crate::formats::identity::Symbols;
use crate::formats::rocpd::FORMAT_VERSION;
use crate::support::lazy_json::Lazy;
use crate::trace::{Process, Registers, Tables, kernel_name};

pub fn metadata(process: &Process, settings: &Settings) -> Value {
    let (about, span) = (&process.about, process.span().unwrap_or_default());
    json!({
        "node": {"id": 0, "hostname": about.host.as_deref().unwrap_or_default()},
        "pid": about.pid.unwrap_or(0),
        "init_time": span.start,
        "fini_time": span.end,
        "command": about.command,
        "config": {
            "summary": settings.total,
            "summary_per_domain": settings.per_domain,
            "summary_groups": settings.groups,
            "summary_unit": settings.unit.name_and_decimals().0,
            "summary_file": settings.file.as_deref().unwrap_or("stderr"),
            "summary_output": settings.asks_for_tables(),
            "kernel_rename": settings.kernel_rename,
            "json_output": true,
            "csv_output": false,
            "pftrace_output": false,
            "otf2_output": false,
            "rocpd_output": false,
        },
        "optrace": {"format": FORMAT_VERSION, "process": about},
    })
}

/// Indexed by kernel id, so the first is a placeholder.
pub fn symbols(symbols: &Symbols, tables: &Tables) -> Value {
    let all = symbols.0.iter().map(|(_, &(name, symbol, registers))| {
        (&*tables.texts[name], &*tables.texts[symbol], registers)
    });
    let numbered = [("", "", Registers::default())]
        .into_iter()
        .chain(all)
        .enumerate();
    let entries = numbered.map(|(id, (name, symbol, registers))| {
        json!({
            "kernel_id": id,
            "code_object_id": 0,
            "kernel_name": symbol,
            "formatted_kernel_name": name,
            "demangled_kernel_name": name,
            "truncated_kernel_name": kernel_name::function(name),
            "arch_vgpr_count": registers.vector,
            "accum_vgpr_count": registers.accumulator,
            "sgpr_count": registers.scalar,
        })
    });
    entries.collect()
}

pub fn summary(summary: &Summary) -> Lazy<'_> {
    Lazy::list(summary.0.iter().map(|(domain, names)| {
        let mut total = Statistics::default();
        names.values().for_each(|each| total.merge(each));
        let operations =
            (names.iter()).map(|(name, each)| json!({"key": name, "value": statistics(each)}));
        let stats = Lazy::with(statistics(&total), [("operations", Lazy::list(operations))]);
        Lazy::with(json!({"domain": domain.name()}), [("stats", stats)])
    }))
}

fn statistics(each: &Statistics) -> Value {
    json!({
        "count": each.count,
        "sum": each.sum,
        "sqr": each.squares as f64,
        "min": each.min,
        "max": each.max,
        "mean": each.mean(),
        "stddev": each.variance().sqrt(),
        "variance": each.variance(),
    })
}
