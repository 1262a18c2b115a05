//! A difference as text.

use std::fmt::Write;

use super::{Change, Diff};
use crate::support::terminal::{Table, duration, printable};
use crate::trace::kernel_name;

const MOST_ROWS: usize = 12;
const MOST_KERNELS: usize = 2;

/// Without `all`, each table is cut to its largest changes.
pub fn render(diff: &Diff, all: bool) -> String {
    let [a, b] = diff.total.ns().map(duration);
    let mut text = format!(
        "Total {} time: {a} in A, {b} in B, {}\n",
        diff.clock.name(),
        change(&diff.total)
    );
    for note in diff.doubts.iter().chain(&diff.warnings) {
        let _ = writeln!(text, "warning: {}", printable(note));
    }
    let kernel = |name: &str| {
        if all {
            name.to_owned()
        } else {
            kernel_name::brief(name)
        }
    };
    text += &table(
        "Operators, by their own time",
        &diff.operators,
        all,
        str::to_owned,
        kernel,
    );
    text += &table(
        "Layers, by their own time",
        &diff.layers,
        all,
        str::to_owned,
        kernel,
    );
    text += &table("Kernels", &diff.kernels, all, kernel, kernel);
    if [&diff.operators, &diff.layers, &diff.kernels]
        .iter()
        .all(|changes| changes.is_empty())
    {
        text += "No operator, layer or kernel has changed.\n";
    }
    text
}

fn table(
    title: &str,
    changes: &[Change],
    all: bool,
    name: impl Fn(&str) -> String,
    kernel: impl Fn(&str) -> String,
) -> String {
    let (most_rows, most_kernels) = if all {
        (usize::MAX, usize::MAX)
    } else {
        (MOST_ROWS, MOST_KERNELS)
    };
    let mut table = Table::new(
        title,
        &["change", "", "A", "B", "<status", "<", "<"],
        changes.len(),
    );
    for change in changes.iter().take(most_rows) {
        let mut notes = Vec::new();
        if let [Some(a), Some(b)] = change.sides {
            notes.extend((a.calls != b.calls).then(|| format!("calls {} -> {}", a.calls, b.calls)));
            let kernels = change.kernels.iter().take(most_kernels);
            notes.extend(kernels.map(|each| {
                format!(
                    "* {} {} -> {}",
                    kernel(&each.name),
                    each.launches[0],
                    each.launches[1]
                )
            }));
            let hidden = change.kernels.len().saturating_sub(most_kernels);
            notes.extend((hidden > 0).then(|| format!("{hidden} more")));
        }
        let [a, b] = change
            .sides
            .map(|side| side.map_or("-".to_owned(), |side| duration(side.ns)));
        table.row(vec![
            signed(change),
            percent(change),
            a,
            b,
            change.status().to_owned(),
            name(&change.name),
            notes.join(", "),
        ]);
    }
    table.render()
}

/// `+1.2 us (+20.0%)`.
pub fn change(change: &Change) -> String {
    format!("{} {}", signed(change), percent(change))
        .trim_end()
        .to_owned()
}

fn signed(change: &Change) -> String {
    let [a, b] = change.ns();
    let sign = ["-", "", "+"][(change.delta().signum() + 1) as usize];
    format!("{sign}{}", duration(a.abs_diff(b)))
}

fn percent(change: &Change) -> String {
    match change.ns()[0] {
        0 => String::new(),
        before => format!("({:+.1}%)", 100.0 * change.delta() as f64 / before as f64),
    }
}
