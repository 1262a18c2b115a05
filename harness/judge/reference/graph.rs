//! The owners of a CUDA graph's work, from torch.profiler's record alone.
//!
//! torch.profiler gives replayed work to the replay. But it also has the calls that were captured,
//! and a graph that was captured on one stream replays them in order. A case may replay only the
//! graph that it captured last.

use crate::model::Event;

pub fn is_replay(call: &Event) -> bool {
    call.name.contains("GraphLaunch")
}

/// For each capture, its start and the calls that added work to it. `calls` are in order.
pub fn captures<'a>(calls: &[&'a Event]) -> Vec<(i64, Vec<&'a Event>)> {
    let (mut captures, mut is_capturing) = (Vec::<(i64, Vec<_>)>::new(), false);
    for &call in calls {
        let has = |part| call.name.contains(part);
        captures.extend(has("StreamBeginCapture").then(|| (call.start, Vec::new())));
        is_capturing = has("StreamBeginCapture") || is_capturing && !has("StreamEndCapture");
        let adds_work =
            is_capturing && (call.launches_a_kernel() || has("Memcpy") || has("Memset"));
        if let Some((_, captured)) = captures.last_mut().filter(|_| adds_work) {
            captured.push(call);
        }
    }
    captures
}

/// The captured calls that a replay runs again.
pub fn replayed_by<'a, 'b>(
    replay: &Event,
    captures: &'b [(i64, Vec<&'a Event>)],
) -> &'b [&'a Event] {
    let last = captures.iter().rfind(|(start, _)| *start < replay.start);
    last.map_or(&[], |(_, captured)| captured)
}
