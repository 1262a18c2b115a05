//! A difference as text.

use std::fmt::Write;

use super::tables;
use super::{Diff, SIDES};
use crate::analyze::change::names::{change, delta};
use crate::analyze::change::step::StepChange;
use crate::analyze::change::tables::{Detail, Section};
use crate::support::terminal::{Table, duration, printable};

/// Without `all`, each table is cut to its largest changes.
pub fn render(diff: &Diff, all: bool) -> String {
    let mut text = match &diff.step {
        Some(step) => steps(diff, step),
        None => {
            let ns = diff.totals.total.ns();
            let ([a, b], clock) = (ns.map(duration), diff.clock.name());
            format!("Total {clock} time: {a} in A, {b} in B, {}\n", change(ns))
        }
    };
    for note in &diff.notes {
        let _ = writeln!(text, "{note}");
    }
    for note in diff.all_warnings() {
        let _ = writeln!(text, "warning: {}", printable(note));
    }
    let usual = if diff.step.is_some() { 6 } else { 12 };
    let detail = Detail {
        lines: if all { usize::MAX } else { usual },
        is_whole: all,
    };
    let sections = tables::of(diff, detail);
    if sections
        .iter()
        .flat_map(|it| &it.lines)
        .all(|line| line.status.is_empty() && !line.note.contains("->") && delta(line.ns) == 0)
    {
        return text + "No operator, layer or kernel has changed.\n";
    }
    text + &sections.iter().map(Section::text).collect::<String>()
}

fn steps(diff: &Diff, step: &StepChange) -> String {
    let [a, b] = step.step.ns.map(duration);
    let mut text = format!(
        "Step: {a} in A, {b} in B, {}: {}",
        change(step.step.ns),
        step.verdict()
    );
    if step.runs.show_noise()
        && step.step.is_significant == (step.step.delta().unsigned_abs() > step.noise_ns)
    {
        let _ = write!(text, " of {}", duration(step.noise_ns));
    }
    let headings = ["<", "median", "middle half", "mean", "steps", "<found by"];
    let mut table = Table::new("", &headings, 2);
    for ((walls, name), found_by) in step.runs.walls.iter().zip(SIDES).zip(diff.found_by()) {
        let at = |share| duration(walls.quantile(share) as u64);
        table.row(vec![
            name.to_owned(),
            at(0.5),
            format!("{} to {}", at(0.25), at(0.75)),
            duration(walls.mean() as u64),
            walls.values().len().to_string(),
            found_by,
        ]);
    }
    text + &table.render()
}
