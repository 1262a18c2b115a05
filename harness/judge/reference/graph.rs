//! The owners of a CUDA graph's work, from torch.profiler's record alone.
//!
//! torch.profiler gives replayed work to the replay. But it also has the calls that were captured,
//! and a graph that was captured on one stream replays them in order. A case may hold one such graph.

use std::iter;

use crate::model::Event;

pub fn is_replay(call: &Event) -> bool {
    call.name.contains("GraphLaunch")
}

/// The calls that added work to a graph, in order.
pub fn captured<'a>(calls: impl Iterator<Item = &'a Event>) -> Vec<&'a Event> {
    let mut calls: Vec<_> = calls.collect();
    calls.sort_by_key(|call| call.start);
    let mut capturing = false;
    calls.retain(|call| {
        let has = |part| call.name.contains(part);
        capturing = has("StreamBeginCapture") || capturing && !has("StreamEndCapture");
        capturing && (call.launches_a_kernel() || has("Memcpy") || has("Memset"))
    });
    calls
}

/// One replay's work, each piece with the call that captured it. The error is the reference's hole.
pub fn pair<'a>(
    replayed: impl Iterator<Item = &'a Event>,
    captured: &[&'a Event],
) -> Result<impl Iterator<Item = (&'a Event, &'a Event)>, String> {
    let mut replayed: Vec<_> = replayed.collect();
    replayed.sort_by_key(|work| work.start);
    if replayed.len() != captured.len() || captured.is_empty() {
        return Err(format!(
            "torch.profiler has a graph of {} captured calls, and {} records of its replay",
            captured.len(),
            replayed.len()
        ));
    }
    Ok(iter::zip(replayed, captured.iter().copied()))
}
