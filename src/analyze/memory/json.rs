//! The field `memory`. `docs/memory.md` describes it.

use serde_json::{Value, json};

use super::{Device, Kind, Memory, Moment};

pub fn of(memory: &Memory) -> Value {
    let devices: Value = memory.0.iter().map(device).collect();
    json!({"peak_bytes": memory.peak_bytes(), "devices": devices})
}

fn device(device: &Device) -> Value {
    let failure = device.failure.as_ref().map(|it| {
        json!({
            "requested_bytes": it.bytes,
            "killed": it.is_a_kill,
            "final": it.is_final,
            "failed_requests": it.count,
            "held": moment(&it.moment),
        })
    });
    let growth = device.growth.iter().map(|it| {
        json!({
            "bytes_per_step": it.bytes_per_step,
            "operator": it.operator,
            "location": it.line,
            "kept_by": it.keeper,
            "through_a_graph": it.is_in_a_graph,
        })
    });
    json!({
        "rank": device.rank,
        "pid": device.pid,
        "gpu": device.gpu,
        "peak": moment(&device.peak),
        "peak_reserved_bytes": device.most_reserved,
        "failure": failure,
        "growth": growth.collect::<Value>(),
    })
}

fn moment(moment: &Moment) -> Value {
    let kinds = Kind::ALL.map(|it| it.name()).into_iter().zip(moment.kinds);
    let holders = moment.holders.iter().map(|it| {
        json!({
            "kind": it.kind.name(),
            "layer": it.site.layer,
            "operator": it.site.operator,
            "location": it.site.line,
            "blocks": it.blocks,
            "bytes": it.bytes,
        })
    });
    json!({
        "allocated_bytes": moment.allocated,
        "reserved_bytes": moment.reserved,
        "time_ns": moment.time,
        "step": moment.step,
        "phase": moment.phase.name(),
        "layer": moment.site.layer,
        "operator": moment.site.operator,
        "location": moment.site.line,
        "kinds": kinds.collect::<Value>(),
        "holders": holders.collect::<Value>(),
    })
}
