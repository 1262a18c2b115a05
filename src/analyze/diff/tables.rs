//! The tables that the text and the page both show.

use super::Diff;
use super::totals::{Change, Totals};
use crate::analyze::change::tables::{Detail, Line, Section, fit, of_step};
use crate::trace::kernel_name;

const MOST_KERNELS: usize = 2;

pub fn of(diff: &Diff, detail: Detail) -> Vec<Section> {
    match &diff.step {
        Some(step) => of_step(step, detail),
        None => fit(of_totals(&diff.totals, detail), detail),
    }
}

fn of_totals(totals: &Totals, detail: Detail) -> Vec<Section> {
    let sections = [
        (
            "operators",
            "Operators, by their own time",
            &totals.operators,
        ),
        ("layers", "Layers, by their own time", &totals.layers),
        ("kernels", "Kernels", &totals.kernels),
    ];
    let line = |change: &Change| Line {
        name: change.name.clone(),
        ns: change.ns(),
        status: change.status(),
        note: launches(change, detail),
        ..Line::default()
    };
    let section = |(id, title, changes): (_, _, &Vec<Change>)| Section {
        id,
        title,
        lines: changes.iter().map(line).collect(),
    };
    sections.map(section).into()
}

/// How the numbers of its calls and of its kernels changed.
fn launches(change: &Change, detail: Detail) -> String {
    let [Some(a), Some(b)] = change.sides else {
        return String::new();
    };
    let most = if detail.is_whole {
        usize::MAX
    } else {
        MOST_KERNELS
    };
    let calls = (a.calls != b.calls).then(|| format!("calls {} -> {}", a.calls, b.calls));
    let kernels = change.kernels.iter().take(most).map(|kernel| {
        let [a, b] = kernel.launches;
        let name = if detail.is_whole {
            kernel.name.clone()
        } else {
            kernel_name::brief(&kernel.name)
        };
        format!("* {name} {a} -> {b}")
    });
    let hidden = change.kernels.len().saturating_sub(most);
    let hidden = (hidden > 0).then(|| format!("{hidden} more"));
    let notes: Vec<_> = calls.into_iter().chain(kernels).chain(hidden).collect();
    notes.join(", ")
}
