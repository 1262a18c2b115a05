//! The columns that several views have.

use std::sync::Arc;

use foldhash::HashMap;

use super::sheet::Cell;
use crate::analyze::counters::{self, Counters, Figure};
use crate::analyze::steps::is_line;
use crate::analyze::{Analysis, Tally};
use crate::trace::kernel_name;
use crate::trace::quantity::Quantity;

/// A cell, with its column's heading and field.
pub type Entry<'a> = (&'a str, &'a str, Cell);

#[derive(Default)]
pub struct CounterColumns {
    /// Each with its heading and its field.
    shown: Vec<(Figure, String, String)>,
    hidden: usize,
}

impl CounterColumns {
    pub fn new(analysis: &Analysis, is_whole: bool) -> Self {
        const MOST: usize = 3;
        let all = analysis.counters();
        let (metrics, mut plain): (Vec<_>, Vec<_>) = all.iter().partition(|it| it.0.is_metric());
        if !is_whole && plain.len() > MOST {
            // A set's counters say little beside the metrics that follow from them.
            let terms = Quantity::ALL.map(Quantity::formulas).concat().concat();
            plain.retain(|it| {
                metrics.is_empty() || terms.iter().all(|term| term.counter != it.0.name())
            });
            plain.truncate(MOST);
        }
        let shown = metrics.into_iter().chain(plain).map(|(name, readings)| {
            let note = if readings.is_estimated() {
                " (estimated)"
            } else {
                ""
            };
            (
                name.clone(),
                name.heading(),
                format!("{}{note}", name.name()),
            )
        });
        let shown: Vec<_> = shown.collect();
        Self {
            hidden: all.len() - shown.len(),
            shown,
        }
    }

    pub fn title(&self, title: &str) -> String {
        match self.hidden {
            0 => title.to_owned(),
            hidden => format!("{title} (--all shows {hidden} more counters)"),
        }
    }

    pub fn cells(&self, all: Option<&Counters>) -> Vec<Entry<'_>> {
        let cells = self.shown.iter().map(|(name, heading, field)| {
            let value = all.and_then(|all| all.get(name)?.value(name));
            let reading = value.zip(counters::text(all, name));
            let cell = reading.map_or(Cell::Unknown, |(value, text)| Cell::Reading(value, text));
            (&**heading, &**field, cell)
        });
        cells.collect()
    }
}

/// The mean, the least and the most.
pub fn spread(headings: [&str; 3], tally: Tally) -> [Entry<'_>; 3] {
    let (least, most) = tally.extremes().unzip();
    [
        (headings[0], "mean_ns", Cell::time(tally.mean())),
        (headings[1], "min_ns", Cell::time(least)),
        (headings[2], "max_ns", Cell::time(most)),
    ]
}

/// By whole name.
pub fn brief_kernels(analysis: &Analysis) -> HashMap<&str, String> {
    kernel_name::distinct(analysis.kernels.iter().map(|(name, _)| &**name))
}

/// The first few, unless `is_whole`. Each file is named once: `net.py:3, 4`.
pub fn lines(lines: &[Arc<str>], is_whole: bool) -> String {
    const MOST: usize = 3;
    let lines = lines.iter().filter(|line| is_line(line));
    let mut lines: Vec<_> = lines.map(|line| (line.rsplit_once(':'), &**line)).collect();
    lines.sort_by_key(|&(parts, _)| parts.map(|(file, number)| (file, number.len(), number)));
    let mut file_before = None;
    let shown = lines.into_iter().map(|(parts, line)| match parts {
        Some((file, number)) if file_before.replace(file) == Some(file) => number,
        _ => line,
    });
    let mut shown: Vec<_> = shown.collect();
    if shown.len() > MOST && !is_whole {
        shown.splice(MOST.., ["..."]);
    }
    shown.join(", ")
}
