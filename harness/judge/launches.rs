//! Compares all that is said of each piece of GPU work but its times: how it was launched, on which
//! stream, and in which order.

use std::collections::{BTreeMap, HashMap};
use std::iter;

use super::pairing::Pairing;
use super::reference::is_replay;
use crate::evidence::{Activity, Agent};
use crate::model::{Checks, Durations, Event, Failure, Launch, Subject, Work};

/// One side's piece of work.
struct Piece {
    /// Its owner's index among the profiler's scopes.
    owner: usize,
    /// Its name, and all else that the sides must agree on.
    text: String,
    is_kernel: bool,
    stream: u64,
    start: i128,
    length: u64,
}

/// With `causes`, the profiler also says which copies are pageable, and where a graph was replayed.
pub fn check(
    pairing: &Pairing,
    causes: bool,
    checks: &mut Checks,
    durations: &mut Durations,
) -> Result<(), Failure> {
    let (reference, placed) = (pairing.reference, &pairing.reference.placed);
    let has_launches = placed.iter().all(|it| it.work.launch.is_some());
    let text = |work: &Work,
                mut text: String,
                launch: Option<Launch>,
                is_pageable: bool,
                replay: Option<usize>| {
        text.extend(launch.filter(|_| has_launches).map(|it| format!(", {it}")));
        text.extend((causes && is_pageable).then_some(", pageable"));
        text.extend(
            replay
                .filter(|_| causes)
                .map(|it| format!(", replayed in range {it}")),
        );
        format!("{text}: {work}")
    };
    let expected = placed.iter().map(|placed| {
        let (event, work) = (placed.work, placed.work.as_work());
        let route = expected_route(event);
        let is_pageable = event.name.contains("Pageable") && route.starts_with("from");
        let replay = placed.call.filter(|call| is_replay(call));
        let replay = replay.and_then(|call| reference.owner(call.linked, Some(call)));
        Piece {
            owner: pairing.owner(pairing.scope_of[placed.node]),
            text: text(
                &work,
                route,
                event.launch,
                is_pageable,
                replay.map(|it| pairing.scope_of[it]),
            ),
            is_kernel: work.kernel().is_some(),
            stream: event.os_thread.cast_unsigned(),
            start: event.start.into(),
            length: event.length(),
        }
    });
    let got = pairing.profiled.placed.iter().map(|placed| {
        let Activity {
            agents,
            launch,
            stream,
            start,
            end,
            ref extdata,
            ..
        } = *placed.activity;
        let replay = extdata
            .number("replayed_in")
            .map(|id| pairing.node_around(id));
        Piece {
            owner: pairing.owner(pairing.profiled.seen.nodes[placed.node].source),
            text: text(
                &placed.work,
                route(agents),
                Some(launch),
                extdata.flag("pageable"),
                replay,
            ),
            is_kernel: placed.work.kernel().is_some(),
            stream,
            start: start.into(),
            length: end - start,
        }
    });
    let sides = [by_stream(expected), by_stream(got)];
    compare(pairing, &sides)?;
    check_threads(pairing)?;
    checks.note(Subject::Order, !placed.is_empty());
    checks.note(Subject::Launches, !placed.is_empty() && has_launches);

    let kernels = placed
        .iter()
        .filter(|it| it.work.as_work().kernel().is_some());
    durations
        .delays
        .extend(kernels.filter_map(|it| Some(it.work.start.abs_diff(it.call?.start))));
    let mut earlier = HashMap::new();
    for (expected, got) in iter::zip(sides[0].iter().flatten(), sides[1].iter().flatten()) {
        if !expected.is_kernel {
            let kind = if expected.text.starts_with("from") {
                &mut durations.transfers
            } else {
                &mut durations.copies
            };
            kind.push((expected.length, got.length));
            continue;
        }
        durations.kernels.push((expected.length, got.length));
        let before = earlier.insert(&expected.text, expected.length);
        durations.repeats.extend(before.zip(Some(expected.length)));
    }
    Ok(())
}

/// Work has the thread that launched it.
fn check_threads(pairing: &Pairing) -> Result<(), Failure> {
    let has_a_graph = pairing.reference.calls.iter().any(|call| is_replay(call));
    let own = pairing.profiled.scopes[0].range.thread;
    for placed in pairing
        .profiled
        .placed
        .iter()
        .filter(|it| it.activity.owner.is_some())
    {
        let (expected, got) = (placed.launcher.thread, placed.activity.thread);
        // A case replays its graph on its own thread, which a trace need not say.
        if got != expected && !(got == own && has_a_graph && placed.activity.replayed_in.is_none())
        {
            let what = format!("a {} of {}", placed.work, placed.launcher.name());
            return Err(Failure::field(&what, "thread", expected, got));
        }
    }
    Ok(())
}

fn route([from, to]: [Agent; 2]) -> String {
    if from == to {
        format!("on {to}")
    } else {
        format!("from {from} to {to}")
    }
}

/// A copy is named as in `Memcpy HtoD (Pageable -> Device)`.
fn expected_route(event: &Event) -> String {
    let gpu = Agent::Gpu(event.device);
    let agent = |letter| if letter == b'H' { Agent::Cpu } else { gpu };
    match event.name.strip_prefix("Memcpy ").map(str::as_bytes) {
        Some(&[from, b't', b'o', to, ..]) => route([from, to].map(agent)),
        _ => route([gpu; 2]),
    }
}

fn key(piece: &Piece) -> (usize, &str) {
    (piece.owner, &piece.text)
}

/// Each process numbers its streams in its own way, so they are sorted by what they ran.
fn by_stream(pieces: impl Iterator<Item = Piece>) -> Vec<Vec<Piece>> {
    let mut streams = BTreeMap::<u64, Vec<Piece>>::new();
    pieces.for_each(|piece| streams.entry(piece.stream).or_default().push(piece));
    let mut streams: Vec<_> = streams.into_values().collect();
    streams
        .iter_mut()
        .for_each(|it| it.sort_by_key(|piece| piece.start));
    streams.sort_by(|a, b| a.iter().map(key).cmp(b.iter().map(key)));
    streams
}

fn compare(pairing: &Pairing, sides: &[Vec<Vec<Piece>>; 2]) -> Result<(), Failure> {
    let [expected, got] = sides.each_ref().map(|streams| -> Vec<Vec<_>> {
        streams
            .iter()
            .map(|it| it.iter().map(key).collect())
            .collect()
    });
    if expected == got {
        return Ok(());
    }
    let lines = |pieces: &[(usize, &str)]| -> String {
        let name = |owner: usize| pairing.profiled.scopes[owner].name();
        let line =
            |&(owner, text): &(usize, &str)| format!("{} (range {owner}) {text}\n", name(owner));
        pieces.iter().map(line).collect()
    };
    let [ours, theirs] = [&expected, &got].map(|streams| {
        let mut all = streams.concat();
        all.sort_unstable();
        lines(&all)
    });
    if ours != theirs {
        return Err(Failure::Launches {
            expected: ours,
            got: theirs,
        });
    }
    let [expected, got] = [expected, got].map(|streams| {
        streams
            .iter()
            .map(|it| format!("(a stream)\n{}", lines(it)))
            .collect()
    });
    Err(Failure::Streams { expected, got })
}
