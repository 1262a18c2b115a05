//! The owners of a CUDA graph's work, from torch.profiler's record alone.
//!
//! torch.profiler gives replayed work to the replay. But it also has the calls that were captured,
//! and a graph that was captured on one stream replays them in order. A replay is of the graph that was
//! captured last, among those whose range of [`GRAPH_PREFIX`] has the same name, or that have none.

use crate::model::{Event, EventKind, GRAPH_PREFIX};

/// The ranges by which a program names its graphs.
pub struct GraphNames<'a>(Vec<&'a Event>);

impl<'a> GraphNames<'a> {
    pub fn of(events: &'a [Event]) -> Self {
        let is_one =
            |it: &&Event| it.kind == EventKind::Operator && it.name.starts_with(GRAPH_PREFIX);
        Self(events.iter().filter(is_one).collect())
    }

    pub fn at(&self, time: i64) -> Option<&'a str> {
        let around = self.0.iter().find(|it| (it.start..it.end).contains(&time));
        around.map(|range| &*range.name)
    }
}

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
    names: &GraphNames,
) -> &'b [&'a Event] {
    let is_its_own = |start| start < replay.start && names.at(start) == names.at(replay.start);
    let last = captures.iter().rfind(|(start, _)| is_its_own(*start));
    last.map_or(&[], |(_, captured)| captured)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_replay_is_of_the_last_graph_with_its_name() {
        let event = |kind, name: &str, start, length| Event {
            kind,
            name: name.to_owned(),
            start,
            end: start + length,
            ..Event::default()
        };
        let mut events = Vec::new();
        for (name, start) in [
            ("a", 0),
            ("", 10),
            ("b", 20),
            ("a", 30),
            ("b", 40),
            ("c", 50),
        ] {
            let name = (!name.is_empty()).then(|| format!("{GRAPH_PREFIX}{name}"));
            events.extend(name.map(|name| event(EventKind::Operator, &name, start, 9)));
        }
        let calls: Vec<_> = [1, 11, 21]
            .into_iter()
            .flat_map(|start| {
                ["StreamBeginCapture", "LaunchKernel", "StreamEndCapture"]
                    .into_iter()
                    .zip(start..)
            })
            .map(|(name, start)| event(EventKind::Runtime, name, start, 0))
            .collect();
        let (captures, names) = (captures(&Vec::from_iter(&calls)), GraphNames::of(&events));
        let captured_at = [31, 41, 51, 61].map(|start| {
            let replay = event(EventKind::Runtime, "GraphLaunch", start, 0);
            replayed_by(&replay, &captures, &names)
                .first()
                .map(|it| it.start)
        });
        assert_eq!(captured_at, [Some(2), Some(22), None, Some(12)]);
    }
}
