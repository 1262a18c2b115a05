//! The views that are trees.

use std::cmp::Reverse;

use super::tables::CounterColumns;
use crate::analyze::cost::ranked;
use crate::analyze::{Analysis, Clock, Node};
use crate::support::terminal::{Table, duration, share};
use crate::trace::kernel_name;

const MOST_LOCATIONS: usize = 3;

struct Line {
    depth: usize,
    ns: u64,
    /// The last is the name.
    cells: Vec<String>,
}

pub fn sources(analysis: &Analysis, most: usize) -> String {
    let clock = analysis.clock();
    let ids: foldhash::HashMap<_, _> = ranked(&analysis.kernels)
        .into_iter()
        .enumerate()
        .map(|(id, (name, _))| (name, id))
        .collect();
    let mut lines = Vec::new();
    for (depth, node) in analysis.sources.walk() {
        let calls = node.own.calls;
        let mut cells = match calls.count {
            0 if clock == Clock::Gpu => vec![String::new(); 2],
            0 => vec![duration(node.host_ns()), String::new()],
            _ => vec![duration(calls.ns), calls.count.to_string()],
        };
        if clock == Clock::Gpu {
            cells.splice(
                0..0,
                [
                    duration(node.ns(clock)),
                    node.total.kernels.count.to_string(),
                ],
            );
        }
        cells.push(if depth == 0 {
            node.name.to_string()
        } else {
            label(node)
        });
        lines.push(Line {
            depth,
            ns: node.ns(clock),
            cells,
        });
        for (name, tally) in ranked(&node.own.kernels) {
            let name = format!("* {} (id {})", kernel_name::brief(name), ids[name]);
            let cells = vec![
                duration(tally.ns),
                tally.count.to_string(),
                String::new(),
                String::new(),
                name,
            ];
            lines.push(Line {
                depth: depth + 1,
                ns: tally.ns,
                cells,
            });
        }
    }
    let headings = ["GPU time", "kernels", "host time", "calls", "<"];
    let headings = if clock == Clock::Gpu {
        &headings[..]
    } else {
        &headings[2..]
    };
    let title = format!("Call trees by source line, by {} time", clock.name());
    largest(Table::new(&title, headings, lines.len()), lines, most)
}

pub fn layers(analysis: &Analysis, most: usize) -> String {
    let (clock, mut lines) = (analysis.clock(), Vec::new());
    let counters = CounterColumns::new(analysis, most);
    for (depth, node) in analysis.layers.walk() {
        let (ns, backward) = (node.total.ns(clock), node.backward.ns(clock));
        let mut cells = vec![
            duration(ns),
            share(ns, analysis.total_ns(clock)),
            duration(ns - backward),
            duration(backward),
        ];
        cells.extend((clock == Clock::Gpu).then(|| node.total.kernels.count.to_string()));
        cells.extend(counters.cells(Some(&node.counters)));
        cells.push(node.name.to_string());
        lines.push(Line { depth, ns, cells });
    }
    let mut headings = vec!["total", "share", "forward", "backward"];
    headings.extend((clock == Clock::Gpu).then_some("kernels"));
    let title = format!("Layers, by {} time", clock.name());
    largest(
        counters.table(&title, &headings, &["<"], lines.len()),
        lines,
        most,
    )
}

/// Fills `table` with the `most` largest lines, none of which lacks its parent.
fn largest(mut table: Table, lines: Vec<Line>, most: usize) -> String {
    let mut outer: Vec<u64> = Vec::new();
    let mut order = Vec::new();
    for (index, line) in lines.iter().enumerate() {
        outer.truncate(line.depth);
        // Work on other threads can outweigh its parent.
        let ns = outer.last().map_or(line.ns, |&outer| line.ns.min(outer));
        outer.push(ns);
        order.push((Reverse(ns), line.depth, index));
    }
    order.sort_unstable();
    let has_time = order.first().is_some_and(|(ns, ..)| ns.0 > 0);
    let mut is_shown = vec![false; lines.len()];
    for (Reverse(ns), _, index) in order.into_iter().take(most) {
        is_shown[index] = ns > 0 || !has_time || most == usize::MAX;
    }
    for (mut line, _) in lines
        .into_iter()
        .zip(is_shown)
        .filter(|&(_, is_shown)| is_shown)
    {
        if let Some(name) = line.cells.last_mut() {
            name.insert_str(0, &"  ".repeat(line.depth));
        }
        table.row(line.cells);
    }
    table.render()
}

fn label(node: &Node) -> String {
    let mut notes: Vec<String> = node
        .locations
        .iter()
        .take(MOST_LOCATIONS)
        .map(|location| location.to_string())
        .collect();
    if node.locations.len() > MOST_LOCATIONS {
        notes.push("...".to_owned());
    }
    if node.is_label() {
        notes.push("in forward".to_owned());
    }
    if node.own.unfinished > 0 {
        notes.push(format!("{} unfinished", node.own.unfinished));
    }
    if notes.is_empty() {
        node.name.to_string()
    } else {
        format!("{}  ({})", node.name, notes.join(", "))
    }
}
