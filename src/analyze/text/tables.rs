//! The views that are flat tables. `most` is a number of rows; the largest number also lifts the
//! limits on names and counters.

use std::sync::Arc;

use crate::analyze::cost::ranked;
use crate::analyze::counters::{self, Counters};
use crate::analyze::{Analysis, Clock, REASONS, Tally};
use crate::support::terminal::{Table, duration, share};
use crate::trace::kernel_name;

const MOST_COUNTERS: usize = 3;
const PATH_WIDTH: usize = 56;

pub fn operators(analysis: &Analysis, most: usize) -> String {
    let (clock, rows) = (analysis.clock(), analysis.operator_table());
    let counters = CounterColumns::new(analysis, most);
    let headings: &[&str] = match clock {
        Clock::Gpu => &[
            "<Operator",
            "Calls",
            "Dispatches",
            "Total",
            "% Total",
            "Mean/Call",
            "Mean",
            "Min",
            "Max",
        ],
        Clock::Host => &[
            "<Operator",
            "Calls",
            "Total",
            "% Total",
            "Mean/Call",
            "Min",
            "Max",
        ],
    };
    let mut table = counters.table(
        &format!("Operators, by {} time", clock.name()),
        headings,
        &["<Source"],
        rows.len(),
    );
    for (source, path, node) in rows.into_iter().take(most) {
        let (calls, kernels) = (node.own.calls, node.total.kernels);
        let mut cells = vec![
            if most == usize::MAX {
                path.join("/")
            } else {
                path_end(&path)
            },
            calls.count.to_string(),
        ];
        if clock == Clock::Gpu {
            let total = share(kernels.ns, analysis.ledger.selected.ns);
            cells.extend([
                kernels.count.to_string(),
                duration(kernels.ns),
                total,
                optional(kernels.ns.checked_div(calls.count)),
            ]);
            cells.extend(spread(kernels));
        } else {
            cells.extend([
                duration(node.host_ns()),
                share(node.host_ns(), analysis.total_ns(clock)),
            ]);
            cells.extend(spread(calls));
        }
        cells.extend(counters.cells(Some(&node.counters)));
        cells.push(source.to_owned());
        table.row(cells);
    }
    table.render()
}

pub fn shapes(analysis: &Analysis, most: usize) -> String {
    let (clock, mut rows) = (analysis.clock(), analysis.shapes());
    rows.retain(|(_, own)| {
        clock == Clock::Host || own.cost.device_ns() > 0 || own.cost.kernels.count > 0
    });
    let counters = CounterColumns::new(analysis, most);
    let title = format!("Operators and shapes, by their own {} time", clock.name());
    let mut table = counters.table(
        &title,
        &["time", "share", "calls", "kernels"],
        &["<operator", "<inputs"],
        rows.len(),
    );
    for (operator, own) in rows.into_iter().take(most) {
        let ns = own.cost.ns(clock);
        let mut cells = vec![
            duration(ns),
            share(ns, analysis.total_ns(clock)),
            own.calls.count.to_string(),
            own.cost.kernels.count.to_string(),
        ];
        cells.extend(counters.cells(Some(&own.counters)));
        let joined = |parts: [Option<&Arc<str>>; 2], between| {
            parts
                .into_iter()
                .flatten()
                .cloned()
                .collect::<Vec<_>>()
                .join(between)
        };
        cells.push(joined(
            [Some(&operator.name), operator.overload.as_ref()],
            ".",
        ));
        cells.push(joined(
            [operator.shapes.as_ref(), operator.dtypes.as_ref()],
            " ",
        ));
        table.row(cells);
    }
    table.render()
}

pub fn kernels(analysis: &Analysis, most: usize) -> String {
    let counters = CounterColumns::new(analysis, most);
    let headings = ["id", "total", "share", "calls", "mean", "min", "max"];
    let mut table = counters.table("Kernels", &headings, &["<"], analysis.kernels.len());
    for (id, (name, tally)) in ranked(&analysis.kernels).into_iter().take(most).enumerate() {
        let mut cells = vec![
            id.to_string(),
            duration(tally.ns),
            share(tally.ns, analysis.ledger.selected.ns),
            tally.count.to_string(),
        ];
        cells.extend(spread(tally));
        cells.extend(counters.cells(analysis.kernel_counters.get(name)));
        cells.push(if most == usize::MAX {
            name.to_owned()
        } else {
            kernel_name::brief(name)
        });
        table.row(cells);
    }
    table.render()
}

pub fn unattributed(analysis: &Analysis, most: usize) -> String {
    let by_reason = analysis.unattributed.iter().zip(REASONS);
    let mut rows: Vec<_> = by_reason
        .flat_map(|(own, reason)| {
            ranked(&own.kernels)
                .into_iter()
                .map(move |row| (row, reason))
        })
        .collect();
    rows.sort_by_key(|((_, tally), _)| std::cmp::Reverse(tally.ns));
    let counters = CounterColumns::new(analysis, most);
    // Only then is a kernel's sum that of its row.
    let counters = if analysis.ledger.selected.count == analysis.unattributed[0].cost.kernels.count
    {
        counters
    } else {
        CounterColumns::default()
    };
    let mut table = counters.table(
        "Unattributed kernels",
        &["GPU time", "kernels"],
        &["<reason", "<"],
        rows.len(),
    );
    for ((name, tally), reason) in rows.into_iter().take(most) {
        let mut cells = vec![duration(tally.ns), tally.count.to_string()];
        cells.extend(counters.cells(analysis.kernel_counters.get(name)));
        cells.extend([reason.to_owned(), kernel_name::brief(name)]);
        table.row(cells);
    }
    table.render()
}

pub fn ranks(analysis: &Analysis, most: usize) -> String {
    let mut headings = vec!["rank", "kernel time", "busy", "kernels", "attributed"];
    headings.extend(analysis.is_narrowed.then_some("selected"));
    headings.extend(["host time", "<host", "<processes"]);
    let mut table = Table::new("Ranks", &headings, analysis.ranks.len());
    for rank in analysis.ranks.iter().take(most) {
        let ledger = &rank.ledger;
        let mut cells = vec![
            rank.rank.map_or("N/A".to_owned(), |rank| rank.to_string()),
            duration(ledger.kernels.ns),
            duration(ledger.busy_ns),
            ledger.kernels.count.to_string(),
            share(ledger.attributed.ns, ledger.kernels.ns),
        ];
        cells.extend(analysis.is_narrowed.then(|| duration(ledger.selected.ns)));
        let pids: Vec<_> = rank.pids.iter().map(u64::to_string).collect();
        let partial = if ledger.is_partial() {
            " (partial)"
        } else {
            ""
        };
        cells.extend([
            duration(ledger.host_ns),
            rank.host.clone().unwrap_or_default(),
            pids.join(" ") + partial,
        ]);
        table.row(cells);
    }
    table.render()
}

#[derive(Default)]
pub struct CounterColumns {
    shown: Vec<Arc<str>>,
    hidden: usize,
}

impl CounterColumns {
    pub fn new(analysis: &Analysis, most: usize) -> Self {
        let mut shown: Vec<_> = analysis.counters().into_keys().collect();
        let hidden = if most == usize::MAX {
            0
        } else {
            shown.len().saturating_sub(MOST_COUNTERS)
        };
        shown.truncate(shown.len() - hidden);
        Self { shown, hidden }
    }

    pub fn table(&self, title: &str, before: &[&str], after: &[&str], rows: usize) -> Table {
        let headings: Vec<_> = self
            .shown
            .iter()
            .map(|name| counters::heading(name))
            .collect();
        let headings: Vec<&str> = headings.iter().map(String::as_str).collect();
        let note = if self.hidden > 0 {
            format!(" (--all shows {} more counters)", self.hidden)
        } else {
            String::new()
        };
        Table::new(
            &format!("{title}{note}"),
            &[before, &headings, after].concat(),
            rows,
        )
    }

    pub fn cells(&self, all: Option<&Counters>) -> Vec<String> {
        let cell = |name: &Arc<str>| counters::text(all, name).unwrap_or_else(|| optional(None));
        self.shown.iter().map(cell).collect()
    }
}

fn optional(ns: Option<u64>) -> String {
    ns.map_or("N/A".to_owned(), duration)
}

/// The mean, the least and the most.
fn spread(tally: Tally) -> [String; 3] {
    let (least, most) = tally.extremes.unzip();
    [tally.mean(), least, most].map(optional)
}

/// As many of the last names as fit.
fn path_end(path: &[&str]) -> String {
    let fits = |&skipped: &usize| {
        path[skipped..]
            .iter()
            .map(|name| name.chars().count() + 1)
            .sum::<usize>()
            <= PATH_WIDTH
    };
    match (0..path.len()).find(fits).unwrap_or(path.len() - 1) {
        0 => path.join("/"),
        skipped => format!(".../{}", path[skipped..].join("/")),
    }
}
