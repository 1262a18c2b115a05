//! The rules on a process's ranges and calls.

use std::cmp::Reverse;
use std::collections::HashMap;

use optrace::support::terminal::duration;

use super::{Rule, SLACK_NS, Tally};
use crate::evidence::{Listing, Range};
use crate::judge::pairing::ENGINE_RECORD;

pub fn apply(listing: &Listing, tally: &mut Tally) {
    let mut by_id = HashMap::new();
    let records = || listing.ranges.iter().chain(&listing.calls);
    for record in records().filter(|it| it.id != 0) {
        let other = by_id.insert(record.id, record);
        tally.test(Rule::UniqueIds, other.is_none(), |it| {
            let other = it.range(other.unwrap_or(record));
            format!("{} has the id of {other}", it.range(record))
        });
    }
    for record in records() {
        if let Some(parent) = by_id.get(&record.parent) {
            let holds = parent.start <= record.start.saturating_add(SLACK_NS)
                && record.start <= parent.end.saturating_add(SLACK_NS);
            tally.test(Rule::Parents, holds, |it| {
                format!("{} starts outside {}", it.range(record), it.range(parent))
            });
        }
    }
    nest(&listing.ranges, tally);
    nest(&listing.frames, tally);
    backward_ids(&listing.ranges, tally);
}

/// A collective's range lasts until its work ends, and a start/stop range is no thread's.
fn is_asynchronous(range: &Range) -> bool {
    let library = range
        .name()
        .split_once(':')
        .filter(|it| !it.1.starts_with(':'));
    range.extdata.flag("asynchronous")
        || library.is_some_and(|(name, _)| {
            name.ends_with("ccl") || ["gloo", "mpi", "ucc"].contains(&name)
        })
}

fn nest(ranges: &[Range], tally: &mut Tally) {
    let is_placed = |it: &&Range| it.start <= it.end && !is_asynchronous(it);
    let mut order: Vec<_> = ranges.iter().filter(is_placed).collect();
    order.sort_by_key(|it| (it.thread, it.start, Reverse(it.end), it.marker.frames.len()));
    let mut open = Vec::<&Range>::new();
    for range in order {
        let is_over = |outer: &mut &Range| {
            outer.thread != range.thread
                || outer.end <= range.start
                || outer.end <= range.start.saturating_add(SLACK_NS) && outer.end < range.end
        };
        while open.pop_if(is_over).is_some() {}
        let outer = open.last().copied().unwrap_or(range);
        let excess = range.end.saturating_sub(outer.end);
        tally.test(Rule::Nesting, excess <= SLACK_NS, |it| {
            let (inner, outer, excess) = (it.range(range), it.range(outer), duration(excess));
            format!("{inner} starts inside {outer}, and outlasts it by {excess}")
        });
        // AMD's markers of Triton leave out the operators around them.
        let is_stacked =
            |it: &Range| it.marker.own().call > 0 && it.marker.backend != Some("triton");
        if !open.is_empty() && excess == 0 && is_stacked(range) && is_stacked(outer) {
            let holds = range.marker.around().starts_with(&outer.marker.frames);
            tally.test(Rule::Paths, holds, |it| {
                format!("{} lacks the path of {}", it.range(range), it.range(outer))
            });
        }
        open.push(range);
    }
}

/// A node may run again, over a retained graph, but under its own name.
fn backward_ids(ranges: &[Range], tally: &mut Tally) {
    let mut nodes = HashMap::new();
    // Autograd's node above several roots borrows a number.
    let is_a_node =
        |it: &&Range| it.name().starts_with(ENGINE_RECORD) && !it.name().ends_with("GraphRoot");
    for range in ranges.iter().filter(is_a_node) {
        if let Some(forward) = range.extdata.text("forward") {
            let first = *nodes.entry(forward).or_insert(range);
            tally.test(Rule::BackwardIds, first.name() == range.name(), |it| {
                format!(
                    "{} and {} both have the {forward}",
                    it.range(first),
                    it.range(range)
                )
            });
        }
    }
}
