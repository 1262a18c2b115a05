//! What the JSON of `analyze` says about collectives. `docs/analysis.md` describes the fields.

use serde_json::{Value, json};

use super::{Collective, Member, Straggler};

pub fn member(member: &Member) -> Value {
    json!({
        "steps": member.steps,
        "wall_ns": member.wall_ns,
        "work_ns": member.work_ns,
        "waiting_ns": member.waiting_ns,
        "moving_ns": member.moving_ns,
        "unmatched_ns": member.unmatched_ns,
        "collectives": member.collectives,
        "came_last": member.arrived_last,
    })
}

pub fn collective(row: &Collective) -> Value {
    json!({
        "name": row.name,
        "group": row.group,
        "ranks": row.ranks,
        "bytes": row.bytes,
        "location": row.location,
        "calls": row.calls,
        "total_ns": row.ns,
        "matched": row.matched,
        "waiting_ns": row.waiting_ns,
        "moving_ns": row.moving_ns,
        "bytes_per_second": row.bandwidth(),
        "bus_bytes_per_second": row.bus_bandwidth(),
    })
}

pub fn straggler(straggler: &Straggler) -> Value {
    json!({
        "rank": straggler.rank,
        "pid": straggler.pid,
        "gain_ns": straggler.gain_ns,
        "phase": straggler.phase.name(),
        "layer": straggler.layer,
        "location": straggler.location,
        "what": Some(&straggler.what).filter(|what| !what.is_empty()),
        "extra_ns": straggler.extra_ns,
    })
}
