//! The views that are trees.

use foldhash::HashMap;

use super::columns::{CounterColumns, Entry, brief_kernels, lines};
use super::heading;
use super::sheet::{Cell, Keys, Sheet};
use super::tables::{kernel_keys, time_field};
use crate::analyze::cost::ranked;
use crate::analyze::places::{Role, class};
use crate::analyze::steps::Phase;
use crate::analyze::tree::Visit;
use crate::analyze::{Analysis, Clock, Node};

pub fn sources(analysis: &Analysis, is_whole: bool) -> Sheet {
    let (clock, brief) = (analysis.clock(), brief_kernels(analysis));
    let ids = ranked(&analysis.kernels).into_iter().map(|(name, _)| name);
    let ids: HashMap<_, _> = ids.zip(0..).collect();
    let mut sheet = Sheet::new(format!(
        "Call trees by source line, by {} time",
        clock.name()
    ));
    sheet.is_tree = true;
    let mut outer: Vec<(&Node, String)> = Vec::new();
    for visit in analysis.sources.walk_ran() {
        let Visit { depth, node, .. } = visit;
        outer.truncate(depth);
        let label = match outer.last() {
            Some((parent, _)) => label(&visit, parent, is_whole),
            None => heading(&node.name).to_owned(),
        };
        // Only a file has the paths.
        let path = match &outer[..] {
            [_, .., (_, above)] if is_whole => format!("{above}/{}", own_path(&visit)),
            [_] if is_whole => own_path(&visit),
            _ => String::new(),
        };
        let source = heading(&outer.first().map_or(node, |it| it.0).name);
        let row = |[ns, kernels, host, calls]: [Cell; 4], kernel: &str, label: String| {
            let mut cells: Vec<Entry> = vec![
                ("", "source", Cell::text(source)),
                ("", "path", Cell::text(&path)),
            ];
            if clock == Clock::Gpu {
                cells.push(("", "kernel", Cell::text(if is_whole { kernel } else { "" })));
                cells.extend([("GPU time", "gpu_ns", ns), ("kernels", "kernels", kernels)]);
            }
            cells.extend([("host time", "host_ns", host), ("calls", "calls", calls)]);
            cells.push(("<", "", Cell::Text(label)));
            cells
        };
        sheet.add(
            depth,
            keys(node, clock),
            row(figures(node, clock), "", label),
        );
        for (name, tally) in ranked(&node.own.kernels) {
            let figures = [
                Cell::Time(tally.ns),
                Cell::Count(tally.count),
                Cell::Blank,
                Cell::Blank,
            ];
            let label = format!("* {} (id {})", brief[name], ids[name]);
            sheet.add(
                depth + 1,
                kernel_keys(&brief[name], tally),
                row(figures, name, label),
            );
        }
        outer.push((node, path));
    }
    sheet
}

/// GPU time, kernels, host time and calls.
fn figures(node: &Node, clock: Clock) -> [Cell; 4] {
    let (host, calls) = match node.own.calls.count {
        0 if clock == Clock::Gpu => (Cell::Blank, Cell::Blank),
        0 => (Cell::Time(node.host_ns()), Cell::Blank),
        calls => (Cell::Time(node.host_ns()), Cell::Count(calls)),
    };
    [
        Cell::Time(node.ns(clock)),
        Cell::Count(node.total.kernels.count),
        host,
        calls,
    ]
}

fn keys(node: &Node, clock: Clock) -> Keys {
    Keys {
        time: node.ns(clock),
        own: node.own.cost.ns(clock),
        host: node.host_ns(),
        calls: node.own.calls.count,
        name: node.name.to_string(),
    }
}

fn own_path(visit: &Visit) -> String {
    let names = visit
        .forward
        .iter()
        .chain([&visit.node])
        .map(|it| &*it.name);
    names.collect::<Vec<_>>().join("/")
}

fn label(visit: &Visit, parent: &Node, is_whole: bool) -> String {
    let node = visit.node;
    let mut notes = vec![lines(&node.locations, is_whole)];
    if !node.user_locations.is_empty() && node.user_locations != parent.user_locations {
        notes.push(format!("from {}", lines(&node.user_locations, is_whole)));
    }
    if !visit.forward.is_empty() {
        notes.push(format!("for {}", forward_path(&visit.forward, is_whole)));
    }
    if node.role() == Role::Captured && parent.role() != Role::Captured {
        notes.push("as captured".to_owned());
    }
    if node.own.unfinished > 0 {
        notes.push(format!("{} unfinished", node.own.unfinished));
    }
    notes.retain(|note| !note.is_empty());
    if notes.is_empty() {
        node.name.to_string()
    } else {
        format!("{}  ({})", node.name, notes.join(", "))
    }
}

/// The modules by their classes, the innermost two unless `is_whole`, and then the operator.
fn forward_path(frames: &[&Node], is_whole: bool) -> String {
    let mut names: Vec<_> = frames
        .iter()
        .filter_map(|frame| class(&frame.name))
        .collect();
    if !is_whole {
        names.drain(..names.len().saturating_sub(2));
    }
    let last = frames.last().map(|frame| &*frame.name);
    names.extend(last.filter(|name| class(name).is_none()));
    names.join("/")
}

pub fn layers(analysis: &Analysis, is_whole: bool) -> Sheet {
    let (clock, counters) = (analysis.clock(), CounterColumns::new(analysis, is_whole));
    let mut sheet = Sheet::new(counters.title(&format!("Layers, by {} time", clock.name())));
    sheet.is_tree = true;
    let phases = Phase::ALL.map(|phase| {
        let is_used = analysis.layers.root().phases[phase as usize].ns(clock) > 0;
        let is_shown = is_used || matches!(phase, Phase::Forward | Phase::Backward);
        (
            phase,
            if is_shown { phase.name() } else { "" },
            format!("{}_ns", phase.name()),
        )
    });
    for (path, node) in analysis.layers.paths() {
        let ns = node.total.ns(clock);
        let mut cells = vec![
            ("", "layer", Cell::Text(path.join("."))),
            ("total", time_field(clock), Cell::Time(ns)),
            (
                "share",
                "percent",
                Cell::Share(ns, analysis.total_ns(clock)),
            ),
            ("", "own_ns", Cell::Time(node.own.cost.ns(clock))),
        ];
        cells.extend(phases.iter().map(|(phase, heading, field)| {
            (
                *heading,
                &**field,
                Cell::Time(node.phases[*phase as usize].ns(clock)),
            )
        }));
        if clock == Clock::Gpu {
            cells.push(("kernels", "kernels", Cell::Count(node.total.kernels.count)));
        }
        cells.extend(counters.cells(Some(&node.counters)));
        cells.push(("<", "", Cell::text(&node.name)));
        sheet.add(path.len() - 1, keys(node, clock), cells);
    }
    sheet
}
