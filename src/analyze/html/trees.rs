//! The flame graph's trees, as flat lists with parents first.

use std::cmp::Reverse;

use serde_json::{Value, json};

use super::embed::Words;
use crate::analyze::cost::ranked;
use crate::analyze::counters::{self, Counters, Figure};
use crate::analyze::steps::Phase;
use crate::analyze::tree::{Node, Tree};
use crate::analyze::{Analysis, Clock, Kernels, REASONS, views};
use crate::trace::kernel_name;

enum Content<'a> {
    Range(&'a Node),
    Kernel(&'a str),
    Unattributed(&'static str, &'a Counters),
    /// That many siblings.
    Merged(usize),
}

pub struct Frame<'a> {
    depth: usize,
    content: Content<'a>,
    /// The time, the kernels, the calls and the time in backward.
    numbers: [u64; 4],
}

pub fn frames<'a>(tree: &'a Tree, analysis: &'a Analysis) -> Vec<Frame<'a>> {
    let kernels = |depth, kernels: &'a Kernels| {
        ranked(kernels).into_iter().map(move |(name, tally)| Frame {
            depth,
            content: Content::Kernel(name),
            numbers: [tally.ns, tally.count, 0, 0],
        })
    };
    let (clock, mut frames) = (analysis.clock(), Vec::new());
    for (depth, node) in tree.walk() {
        // Unlike the ranges' durations, this is never less than the children's.
        let (ns, backward) = (
            node.total.ns(clock),
            node.phases[Phase::Backward as usize].ns(clock),
        );
        frames.push(Frame {
            depth,
            content: Content::Range(node),
            numbers: [ns, node.total.kernels.count, node.own.calls.count, backward],
        });
        frames.extend(kernels(depth + 1, &node.own.kernels));
    }
    for (own, reason) in analysis.unattributed.iter().zip(REASONS) {
        if own.cost != Default::default() && clock == Clock::Gpu {
            frames.push(Frame {
                depth: 0,
                content: Content::Unattributed(reason, &own.counters),
                numbers: [own.cost.device_ns(), own.cost.kernels.count, 0, 0],
            });
            frames.extend(kernels(1, &own.kernels));
        }
    }
    frames
}

/// The rows of the `most` largest frames, and the number of the others. Of those, siblings share a row.
pub fn rows(
    frames: &[Frame],
    most: usize,
    analysis: &Analysis,
    words: &mut Words,
) -> (Vec<Value>, usize) {
    // A parent is as large as its child, and comes first. So it is kept if the child is.
    let size = |index: usize| (Reverse(frames[index].numbers[0]), index);
    let mut sizes: Vec<_> = (0..frames.len()).map(size).collect();
    let limit = (sizes.len() > most).then(|| *sizes.select_nth_unstable(most).1);
    let counters: Vec<_> = analysis.counters().into_keys().collect();
    let mut row = |frame: &Frame| row(frame, analysis.clock(), &counters, words);
    let (mut rows, mut merged, mut dropped_at) = (Vec::new(), Vec::<Frame>::new(), usize::MAX);
    for (index, frame) in frames.iter().enumerate() {
        if frame.depth > dropped_at {
            continue;
        }
        while let Some(done) = merged.pop_if(|open| open.depth > frame.depth) {
            rows.push(row(&done));
        }
        if limit.is_none_or(|limit| size(index) < limit) {
            dropped_at = usize::MAX;
            rows.push(row(frame));
            continue;
        }
        dropped_at = frame.depth;
        let earlier = merged.pop_if(|open| open.depth == frame.depth);
        merged.push(merge(earlier, frame));
    }
    rows.extend(merged.iter().rev().map(row));
    (rows, frames.len().saturating_sub(most))
}

fn merge<'a>(earlier: Option<Frame>, frame: &Frame) -> Frame<'a> {
    let (count, sums) = match earlier {
        Some(Frame {
            content: Content::Merged(count),
            numbers,
            ..
        }) => (count, numbers),
        _ => (0, [0; 4]),
    };
    Frame {
        depth: frame.depth,
        content: Content::Merged(count + 1),
        numbers: std::array::from_fn(|index| sums[index].saturating_add(frame.numbers[index])),
    }
}

fn row(frame: &Frame, clock: Clock, names: &[Figure], words: &mut Words) -> Value {
    let (kind, name, note, counters) = match frame.content {
        Content::Range(node) => {
            let locations: Vec<&str> = node.locations.iter().map(|it| &**it).collect();
            let name = if frame.depth == 0 {
                views::heading(&node.name)
            } else {
                &node.name
            };
            (
                phase(node, clock),
                name.to_owned(),
                locations.join(", "),
                Some(&node.counters),
            )
        }
        Content::Kernel(name) => ("kernel", kernel_name::brief(name), name.to_owned(), None),
        Content::Unattributed(reason, counters) => (
            "unattributed",
            format!("unattributed: {reason}"),
            String::new(),
            Some(counters),
        ),
        Content::Merged(count) => ("merged", format!("({count} smaller)"), String::new(), None),
    };
    let cells: Vec<_> = names
        .iter()
        .map(|name| counters::text(counters, name))
        .collect();
    json!([
        frame.depth,
        kind,
        words.add(&name),
        words.add(&note),
        frame.numbers,
        cells
    ])
}

/// The phase that holds nearly all of its time, if one does.
fn phase(node: &Node, clock: Clock) -> &'static str {
    let ns = node.total.ns(clock);
    let holds = |phase: &Phase| ns > 0 && node.phases[*phase as usize].ns(clock) >= ns - ns / 20;
    Phase::ALL
        .into_iter()
        .find(holds)
        .map_or("mixed", Phase::name)
}
