//! Where in the user's program a difference lies: at which operator, in which layer, and at which line.

use std::collections::HashMap;
use std::iter;

use crate::judge::pairing::ENGINE_RECORD;
use crate::judge::profiled::Profiled;
use crate::judge::reference::Reference;
use crate::judge::tree::{Observation, Role};
use crate::model::{CaseLog, Event, Failure};

/// How many lines of two long texts are kept before their first difference, and in all.
const EXCERPT: (usize, usize) = (3, 200);

/// As Python's tracing found them in the reference.
pub fn line_and_layer<'a>(
    logged: &'a CaseLog,
    event: &Event,
) -> (Option<&'a str>, Option<&'a str>) {
    let text = event.line.and_then(|line| logged.lines.get(line));
    let mut parts = text.into_iter().flat_map(|text| text.split('\t'));
    (parts.next(), parts.next().filter(|layer| !layer.is_empty()))
}

/// What runs in a backward node has the place of its forward operator.
pub fn of_node(reference: &Reference, logged: &CaseLog, node: usize) -> Failure {
    let nodes = &reference.seen.nodes;
    let inner = (node + 1..nodes.len()).find(|&it| nodes[it].parent == Some(node));
    let inner = inner.filter(|_| nodes[node].name.starts_with(ENGINE_RECORD));
    let mut outward = iter::successors(inner.or(Some(node)), |&it| nodes[it].parent);
    let backward = outward.find(|&it| nodes[it].role == Role::Backward);
    let origin = backward.and_then(|it| reference.forward_of(it));
    let (line, layer) = line_and_layer(logged, reference.event(origin.unwrap_or(node)));
    Failure::Place {
        range: nodes[node].name.clone(),
        layer: layer.map(str::to_owned),
        line: line.map(str::to_owned),
    }
}

/// The first thread of `ours` that `theirs` has no equal of.
fn unmatched(ours: &Observation, theirs: &Observation) -> Option<Vec<usize>> {
    let mut spare = HashMap::<_, isize>::new();
    for thread in theirs.threads() {
        *spare.entry(theirs.lines(&thread, true)).or_default() += 1;
    }
    ours.threads().into_iter().find(|thread| {
        let count = spare.entry(ours.lines(thread, true)).or_default();
        *count -= 1;
        *count < 0
    })
}

pub fn of_difference(
    reference: &Reference,
    logged: &CaseLog,
    profiled: &Profiled,
) -> Option<Failure> {
    let sides = [&reference.seen, &profiled.seen];
    let [ours, theirs] =
        [(0, 1), (1, 0)].map(|(a, b)| unmatched(sides[a], sides[b]).unwrap_or_default());
    let pairs = iter::zip(sides[0].lines(&ours, true), sides[1].lines(&theirs, true));
    let common = pairs.take_while(|(a, b)| a == b).count();
    let of_reference = ours
        .get(common)
        .map(|&node| of_node(reference, logged, node));
    let of_trace = theirs
        .get(common)
        .map(|&node| of_scope(profiled, sides[1].nodes[node].source));
    match of_reference {
        Some(Failure::Place { line: Some(_), .. }) if theirs.len() <= ours.len() => of_reference,
        _ => of_trace.or(of_reference),
    }
}

/// For what only the trace has, and where the reference traced no lines.
fn of_scope(profiled: &Profiled, scope: usize) -> Failure {
    let nearest = |key| {
        let mut outward = iter::successors(Some(scope), |&it| profiled.scopes[it].parent);
        outward.find_map(|it| {
            profiled.scopes[it]
                .range
                .extdata
                .text(key)
                .map(str::to_owned)
        })
    };
    Failure::Place {
        range: profiled.scopes[scope].name().to_owned(),
        layer: nearest("layer"),
        line: nearest("user_source"),
    }
}

/// A whole program's trees are too long for a report.
pub fn excerpt(mut failure: Failure) -> Failure {
    use Failure::{GpuWork, Launches, Operators, Streams, Waits};

    if let Operators { expected, got }
    | GpuWork { expected, got }
    | Launches { expected, got }
    | Streams { expected, got }
    | Waits { expected, got } = &mut failure
    {
        let equal = |(a, b): &(&str, &str)| a == b;
        let head = iter::zip(expected.lines(), got.lines())
            .take_while(equal)
            .count();
        let tail = iter::zip(expected.lines().rev(), got.lines().rev())
            .take_while(equal)
            .count();
        let shorter = expected.lines().count().min(got.lines().count());
        let [head, tail] = [head, tail.min(shorter - head)].map(|it| it.saturating_sub(EXCERPT.0));
        for text in [expected, got] {
            let lines = text.split_inclusive('\n').take(text.lines().count() - tail);
            *text = lines.skip(head).take(EXCERPT.1).collect();
        }
    }
    failure
}
