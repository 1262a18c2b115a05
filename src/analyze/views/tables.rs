//! The views that are flat tables.

use std::cmp::Reverse;
use std::sync::Arc;

use super::columns::{CounterColumns, Entry, brief_kernels, lines, spread};
use super::sheet::{Cell, Keys, Sheet};
use crate::analyze::cost::ranked;
use crate::analyze::places::{Operator, Role};
use crate::analyze::steps::is_line;
use crate::analyze::{Analysis, Clock, Node, REASONS, Tally};

const PATH_WIDTH: usize = 56;

/// One row for each source line and path that has kernels, or on the host's clock any time.
pub fn operators(analysis: &Analysis, is_whole: bool) -> Sheet {
    let (clock, counters) = (analysis.clock(), CounterColumns::new(analysis, is_whole));
    let mut sheet = Sheet::new(counters.title(&format!("Operators, by {} time", clock.name())));
    let (mut nodes, mut rows) = (Vec::new(), Vec::new());
    for (depth, node) in analysis.sources.walk() {
        nodes.truncate(depth);
        nodes.push(node);
        let has_time = clock == Clock::Host || node.total.kernels.count > 0;
        if depth > 0 && has_time && node.role() != Role::Forward {
            let path: Vec<_> = nodes[1..].iter().map(|node| &*node.name).collect();
            rows.push((path, source(&nodes, is_whole), node));
        }
    }
    let times = |node: &Node| match clock {
        Clock::Gpu => (node.total.kernels.ns, node.own.cost.kernels.ns),
        Clock::Host => (node.host_ns(), node.own.cost.host_ns),
    };
    rows.sort_by(|a, b| (times(b.2).0, &a.0, &a.1).cmp(&(times(a.2).0, &b.0, &b.1)));
    for (path, source, node) in rows {
        let ((time, own), calls) = (times(node), node.own.calls);
        let name = if is_whole {
            path.join("/")
        } else {
            path_end(&path)
        };
        let mut cells = vec![
            ("<Operator", "path", Cell::text(&name)),
            ("Calls", "calls", Cell::Count(calls.count)),
        ];
        cells.extend(operator_times(analysis, node));
        cells.push(("", "own_ns", Cell::Time(own)));
        cells.extend(counters.cells(Some(&node.counters)));
        cells.push((
            "<Source",
            "source",
            source.map_or(Cell::Unknown, Cell::Text),
        ));
        let keys = Keys {
            time,
            own,
            host: node.host_ns(),
            calls: calls.count,
            name,
        };
        sheet.add(0, keys, cells);
    }
    sheet
}

fn operator_times(analysis: &Analysis, node: &Node) -> Vec<Entry<'static>> {
    let (calls, kernels) = (node.own.calls, node.total.kernels);
    if analysis.clock() == Clock::Host {
        let total = Cell::Share(node.host_ns(), analysis.total_ns(Clock::Host));
        let totals = [
            ("Total", "host_ns", Cell::Time(node.host_ns())),
            ("% Total", "percent", total),
        ];
        return [&totals[..], &spread(["Mean/Call", "Min", "Max"], calls)].concat();
    }
    let totals = [
        ("Dispatches", "kernels", Cell::Count(kernels.count)),
        ("Total", "gpu_ns", Cell::Time(kernels.ns)),
        (
            "% Total",
            "percent",
            Cell::Share(kernels.ns, analysis.ledger.selected.ns),
        ),
        (
            "Mean/Call",
            "per_call_ns",
            Cell::time(kernels.ns.checked_div(calls.count)),
        ),
    ];
    let host = [("", "host_ns", Cell::Time(node.host_ns()))];
    [&totals[..], &spread(["Mean", "Min", "Max"], kernels), &host].concat()
}

/// The line that heads the tree, or else the outermost one on the way, with the user's own beside it.
fn source(nodes: &[&Node], is_whole: bool) -> Option<String> {
    let first = nodes[1..]
        .iter()
        .find(|node| node.locations.iter().any(|line| is_line(line)));
    let line = match &*nodes[0].name {
        line if is_line(line) => line.to_owned(),
        _ => lines(&first?.locations, is_whole),
    };
    Some(match first.filter(|node| !node.user_locations.is_empty()) {
        Some(node) => format!("{line} (from {})", lines(&node.user_locations, is_whole)),
        None => line,
    })
}

pub fn shapes(analysis: &Analysis, is_whole: bool) -> Sheet {
    let (clock, counters) = (analysis.clock(), CounterColumns::new(analysis, is_whole));
    let title = format!("Operators and shapes, by their own {} time", clock.name());
    let mut sheet = Sheet::new(counters.title(&title));
    for (operator, own) in analysis.shapes() {
        let ns = own.cost.ns(clock);
        if clock == Clock::Gpu && ns == 0 && own.cost.kernels.count == 0 {
            continue;
        }
        let (name, inputs) = (name(operator), inputs(operator));
        let mut cells = vec![
            ("time", time_field(clock), Cell::Time(ns)),
            (
                "share",
                "percent",
                Cell::Share(ns, analysis.total_ns(clock)),
            ),
            ("calls", "calls", Cell::Count(own.calls.count)),
            ("kernels", "kernels", Cell::Count(own.cost.kernels.count)),
        ];
        cells.extend(counters.cells(Some(&own.counters)));
        cells.push(("<operator", "operator", Cell::text(&name)));
        cells.push(("<inputs", "inputs", Cell::Text(inputs)));
        let keys = Keys {
            time: ns,
            own: ns,
            host: own.cost.host_ns,
            calls: own.calls.count,
            name,
        };
        sheet.add(0, keys, cells);
    }
    sheet
}

fn joined(parts: [Option<&Arc<str>>; 2], between: &str) -> String {
    Vec::from_iter(parts.into_iter().flatten().cloned()).join(between)
}

/// With its overload.
pub fn name(operator: &Operator) -> String {
    joined([Some(&operator.name), operator.overload.as_ref()], ".")
}

pub fn inputs(operator: &Operator) -> String {
    joined([operator.shapes.as_ref(), operator.dtypes.as_ref()], " ")
}

pub fn time_field(clock: Clock) -> &'static str {
    match clock {
        Clock::Gpu => "gpu_ns",
        Clock::Host => "host_ns",
    }
}

pub fn kernel_keys(name: &str, tally: Tally) -> Keys {
    Keys {
        time: tally.ns,
        own: tally.ns,
        host: 0,
        calls: tally.count,
        name: name.to_owned(),
    }
}

pub fn kernels(analysis: &Analysis, is_whole: bool) -> Sheet {
    let (counters, brief) = (
        CounterColumns::new(analysis, is_whole),
        brief_kernels(analysis),
    );
    let mut sheet = Sheet::new(counters.title("Kernels"));
    for ((name, tally), id) in ranked(&analysis.kernels).into_iter().zip(0..) {
        let mut cells = vec![
            ("id", "id", Cell::Count(id)),
            ("total", "gpu_ns", Cell::Time(tally.ns)),
            (
                "share",
                "percent",
                Cell::Share(tally.ns, analysis.ledger.selected.ns),
            ),
            ("calls", "calls", Cell::Count(tally.count)),
        ];
        cells.extend(spread(["mean", "min", "max"], tally));
        cells.extend(counters.cells(analysis.kernel_counters.get(name)));
        cells.push(("", "short_name", Cell::text(&brief[name])));
        cells.push((
            "<",
            "name",
            Cell::text(if is_whole { name } else { &brief[name] }),
        ));
        sheet.add(0, kernel_keys(&brief[name], tally), cells);
    }
    sheet
}

pub fn unattributed(analysis: &Analysis, is_whole: bool) -> Sheet {
    let by_reason = analysis.unattributed.iter().zip(REASONS);
    let rows =
        by_reason.flat_map(|(own, why)| ranked(&own.kernels).into_iter().map(move |it| (it, why)));
    let mut rows: Vec<_> = rows.collect();
    rows.sort_by_key(|((_, tally), _)| Reverse(tally.ns));
    // Only then is a kernel's sum that of its row.
    let counters = if analysis.ledger.selected.count == analysis.unattributed[0].cost.kernels.count
    {
        CounterColumns::new(analysis, is_whole)
    } else {
        CounterColumns::default()
    };
    let (mut sheet, brief) = (
        Sheet::new(counters.title("Unattributed kernels")),
        brief_kernels(analysis),
    );
    for ((name, tally), reason) in rows {
        let mut cells = vec![
            ("GPU time", "", Cell::Time(tally.ns)),
            ("kernels", "", Cell::Count(tally.count)),
        ];
        cells.extend(counters.cells(analysis.kernel_counters.get(name)));
        cells.extend([
            ("<reason", "", Cell::text(reason)),
            ("<", "", Cell::text(&brief[name])),
        ]);
        sheet.add(0, kernel_keys(&brief[name], tally), cells);
    }
    sheet
}

/// As many of the last names as fit.
fn path_end(path: &[&str]) -> String {
    let fits = |&skipped: &usize| {
        let widths = path[skipped..].iter().map(|name| name.chars().count() + 1);
        widths.sum::<usize>() <= PATH_WIDTH
    };
    match (0..path.len()).find(fits).unwrap_or(path.len() - 1) {
        0 => path.join("/"),
        skipped => format!(".../{}", path[skipped..].join("/")),
    }
}
