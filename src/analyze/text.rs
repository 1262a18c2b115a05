//! The analysis as text.

use std::collections::BTreeMap;
use std::fmt::Write;

use super::{Analysis, Ledger, Node, Tally, ranked};
use crate::output::count;

/// By default a branch is shown if it has at least one part in this many of the time.
const SMALLEST_SHARE: u64 = 200;
const MOST_LOCATIONS: usize = 3;

pub fn render(analysis: &Analysis, all: bool) -> String {
    let mut text = ledger(&analysis.ledger);
    let on_gpu = analysis.root().device_ns() > 0;
    let weight = |node: &Node| {
        if on_gpu {
            node.device_ns()
        } else {
            node.host_ns
        }
    };
    let least = if all {
        0
    } else {
        weight(analysis.root()).div_ceil(SMALLEST_SHARE)
    };

    let (mut hidden, mut hidden_below) = (0_u64, None);
    let nodes = analysis.walk();
    if !nodes.is_empty() {
        let _ = writeln!(
            text,
            "\nCall tree, by {} time",
            if on_gpu { "GPU" } else { "host" }
        );
        text += &columns(on_gpu, ["GPU time", "kernels", "host time", "calls"], "");
    }
    for (depth, node) in nodes {
        if hidden_below.is_some_and(|limit| depth > limit) || weight(node) < least {
            hidden_below = Some(hidden_below.map_or(depth, |limit: usize| limit.min(depth)));
            hidden += 1;
            continue;
        }
        hidden_below = None;
        let [host, calls] = match node.calls.count {
            0 => [String::new(), String::new()],
            calls => [duration(node.calls.ns), calls.to_string()],
        };
        let cells = [
            &*duration(node.device_ns()),
            &node.kernels.count.to_string(),
            &host,
            &calls,
        ];
        text += &columns(
            on_gpu,
            cells,
            &format!("{}{}", "  ".repeat(depth), label(node)),
        );
        text += &kernel_lines(&node.own_kernels, depth + 1);
    }
    if hidden > 0 {
        let _ = writeln!(
            text,
            "{} with under {}% of the time not shown; --all shows them.",
            count(hidden, "path"),
            100.0 / SMALLEST_SHARE as f64
        );
    }
    if !analysis.unattributed_kernels.is_empty() {
        text += "\nUnattributed kernels\n";
        text += &kernel_lines(&analysis.unattributed_kernels, 0);
    }
    text
}

fn ledger(ledger: &Ledger) -> String {
    let mut text = String::from("Ledger\n");
    let mut line = |label: &str, value: String| {
        let _ = writeln!(text, "  {label:<14}{value}");
    };
    let timed = |tally: Tally| format!("{} ({})", tally.count, duration(tally.ns));
    line("processes", ledger.processes.to_string());
    line("ranges", ledger.ranges.to_string());
    if ledger.kernels.count == 0 {
        line("kernels", "0".to_owned());
    } else {
        line("kernels", timed(ledger.kernels));
        let (attributed, all) = (ledger.attributed, ledger.kernels);
        line(
            "attributed",
            format!(
                "{} ({} of kernels, {} of their time)",
                attributed.count,
                share(attributed.count, all.count),
                share(attributed.ns, all.ns)
            ),
        );
        let reasons = match ledger.unattributed() {
            0 => String::new(),
            _ => format!(
                " ({} outside any range, {} with no launch record)",
                ledger.outside_any_range.count, ledger.no_launch_record.count
            ),
        };
        line(
            "unattributed",
            format!("{}{reasons}", ledger.unattributed()),
        );
    }
    for (label, tally) in [("copies", ledger.copies), ("fills", ledger.fills)] {
        if tally.count > 0 {
            line(label, timed(tally));
        }
    }
    line("dropped", ledger.dropped.to_string());
    line(
        "partial",
        if ledger.is_partial() { "YES" } else { "no" }.to_owned(),
    );
    for (label, notes) in [("problem", &ledger.problems), ("warning", &ledger.warnings)] {
        for note in notes {
            line(label, printable(note));
        }
    }
    text
}

fn columns(on_gpu: bool, [gpu, kernels, host, calls]: [&str; 4], label: &str) -> String {
    let device = if on_gpu {
        format!("{gpu:>10} {kernels:>8} ")
    } else {
        String::new()
    };
    format!("{device}{host:>10} {calls:>8}  {label}")
        .trim_end()
        .to_owned()
        + "\n"
}

fn kernel_lines(kernels: &BTreeMap<String, Tally>, depth: usize) -> String {
    let line = |(name, tally): (&str, Tally)| {
        let label = format!(
            "{}* {}",
            "  ".repeat(depth),
            printable(&short_kernel_name(name))
        );
        columns(
            true,
            [&duration(tally.ns), &tally.count.to_string(), "", ""],
            &label,
        )
    };
    ranked(kernels).into_iter().map(line).collect()
}

fn label(node: &Node) -> String {
    let mut notes: Vec<String> = node
        .locations
        .iter()
        .take(MOST_LOCATIONS)
        .cloned()
        .collect();
    if node.locations.len() > MOST_LOCATIONS {
        notes.push("...".to_owned());
    }
    if node.calls.count == 0 {
        notes.push("in forward".to_owned());
    }
    if node.unfinished > 0 {
        notes.push(format!("{} unfinished", node.unfinished));
    }
    printable(&if notes.is_empty() {
        node.name.clone()
    } else {
        format!("{}  ({})", node.name, notes.join(", "))
    })
}

/// Names come from the program, and must not break lines or steer the terminal.
fn printable(text: &str) -> String {
    text.chars()
        .map(|c| {
            if c.is_control() {
                c.escape_default().to_string()
            } else {
                c.to_string()
            }
        })
        .collect()
}

/// Drops the return type, namespaces, template arguments and parameters.
pub fn short_kernel_name(name: &str) -> String {
    let name = name.replace("(anonymous namespace)::", "");
    let mut depth = 0_usize;
    let mut outer = String::new();
    for character in name.chars() {
        match character {
            '<' => depth += 1,
            '>' => depth = depth.saturating_sub(1),
            '(' if depth == 0 => break,
            _ if depth == 0 => outer.push(character),
            _ => {}
        }
    }
    outer
        .rsplit([' ', ':'])
        .find(|part| !part.is_empty())
        .unwrap_or(&name)
        .to_owned()
}

/// Rounded down, so that 100% means all.
fn share(part: u64, whole: u64) -> String {
    let hundredths = (u128::from(part) * 10_000)
        .checked_div(whole.into())
        .unwrap_or(10_000);
    format!("{}.{:02}%", hundredths / 100, hundredths % 100)
}

fn duration(ns: u64) -> String {
    match ns {
        0 => "0".to_owned(),
        1..1_000_000 => format!("{:.1} us", ns as f64 / 1e3),
        1_000_000..1_000_000_000 => format!("{:.2} ms", ns as f64 / 1e6),
        _ => format!("{:.2} s", ns as f64 / 1e9),
    }
}
