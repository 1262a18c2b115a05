//! The ledger in words.

use crate::analyze::{Analysis, Tally, counters};
use crate::support::terminal::{count, duration, printable, share};

const MOST_NOTES: usize = 5;

/// The lines of the whole ledger that [`brief`] repeats.
const TROUBLES: [&str; 6] = [
    "unattributed",
    "selected",
    "missing",
    "problem",
    "warning",
    "skipped",
];
/// Of those, after wrapping.
const MOST_TROUBLE_LINES: usize = 14;

/// One line, and below it whatever is wrong, wrapped at `columns`.
pub fn brief(analysis: &Analysis, all: bool, columns: usize) -> String {
    let ledger = &analysis.ledger;
    let kernels = match ledger.kernels.count {
        0 => "no kernels".to_owned(),
        number => format!(
            "{} of {} attributed ({} of GPU time)",
            ledger.attributed.count,
            count(number, "kernel"),
            share(ledger.attributed.ns, ledger.kernels.ns)
        ),
    };
    let state = match ledger.dropped {
        0 if ledger.is_partial() => "the trace is PARTIAL".to_owned(),
        0 => "none dropped".to_owned(),
        dropped => format!("{dropped} dropped, so the trace is PARTIAL"),
    };
    let mut shown = vec![format!(
        "Ledger: {kernels}, {}, {state}",
        count(ledger.ranges, "range")
    )];
    for (label, text) in lines(analysis, all) {
        if TROUBLES.contains(&label) {
            let first = format!("  {label:<14}");
            let layout = textwrap::Options::new(columns)
                .initial_indent(&first)
                .subsequent_indent("                ");
            shown.extend(
                textwrap::wrap(&printable(&text), layout)
                    .into_iter()
                    .map(String::from),
            );
        }
    }
    if !all && shown.len() > MOST_TROUBLE_LINES {
        shown.truncate(MOST_TROUBLE_LINES - 1);
        shown.push("  There is more; --all shows it.".to_owned());
    }
    shown.join("\n") + "\n"
}

/// Each line's label and text. Without `all`, long lists of notes are cut.
pub fn lines(analysis: &Analysis, all: bool) -> Vec<(&'static str, String)> {
    let ledger = &analysis.ledger;
    let mut lines = Vec::new();
    let timed = |tally: Tally| format!("{} ({})", tally.count, duration(tally.ns));
    let kernels = ledger.kernels;
    if kernels.count == 0 {
        lines.push(("kernels", "0".to_owned()));
    } else {
        let part = |tally: Tally| {
            if kernels.ns == 0 {
                "no times".to_owned()
            } else {
                format!("{} of GPU time", share(tally.ns, kernels.ns))
            }
        };
        let attributed = ledger.attributed;
        lines.push((
            "attributed",
            format!(
                "{}, {} of {}",
                part(attributed),
                attributed.count,
                count(kernels.count, "kernel")
            ),
        ));
        for (reason, tally) in [
            ("outside any range", ledger.outside_any_range),
            ("with no launch record", ledger.no_launch_record),
        ] {
            if tally.count > 0 {
                lines.push((
                    "unattributed",
                    format!("{}, {} {reason}", part(tally), tally.count),
                ));
            }
        }
        lines.push((
            "kernel time",
            format!(
                "{} summed, {} busy",
                duration(kernels.ns),
                duration(ledger.busy_ns)
            ),
        ));
        if analysis.is_narrowed {
            lines.push((
                "selected",
                format!(
                    "{}, {}",
                    part(ledger.selected),
                    count(ledger.selected.count, "kernel")
                ),
            ));
        }
    }
    for (label, tally) in [
        ("autotuning", ledger.autotuning),
        ("copies", ledger.copies),
        ("fills", ledger.fills),
    ] {
        if tally.count > 0 {
            lines.push((label, timed(tally)));
        }
    }
    let others = [
        (ledger.marks, "mark"),
        (ledger.api_calls, "API call"),
        (ledger.allocations, "allocation"),
    ];
    let others: String = others
        .iter()
        .filter(|(number, _)| *number > 0)
        .map(|&(number, noun)| format!(", {}", count(number, noun)))
        .collect();
    lines.push(("processes", ledger.processes.to_string()));
    lines.push(("records", count(ledger.ranges, "range") + &others));
    let all_counters = analysis.counters();
    let described = all_counters.iter().map(|(name, readings)| {
        let (measured, all) = readings.measured();
        let estimate = if readings.is_estimated() && !name.is_metric() {
            format!(", estimated from {} of the launches", share(measured, all))
        } else {
            String::new()
        };
        let value = counters::text(Some(&all_counters), name).unwrap_or("N/A".to_owned());
        let unit = analysis
            .units
            .get(name.name())
            .map_or(String::new(), |unit| format!(" {unit}"));
        format!(
            "{}: {value}{unit} ({}{estimate})",
            name.heading(),
            name.method()
        )
    });
    let described: Vec<_> = described.collect();
    if ledger.missing_kernels > 0 {
        lines.push((
            "missing",
            format!(
                "the kernel of {}",
                count(ledger.missing_kernels, "launch call")
            ),
        ));
    }
    lines.push(("dropped", ledger.dropped.to_string()));
    lines.push((
        "partial",
        if ledger.is_partial() { "YES" } else { "no" }.to_owned(),
    ));
    for (label, notes) in [
        ("counter", &described),
        ("problem", &ledger.problems),
        ("warning", &ledger.warnings),
        ("skipped", &analysis.skipped),
    ] {
        let shown = if all {
            notes.len()
        } else {
            notes.len().min(MOST_NOTES)
        };
        lines.extend(notes[..shown].iter().map(|note| (label, note.clone())));
        if shown < notes.len() {
            lines.push((
                label,
                format!("{} more; --all shows them", notes.len() - shown),
            ));
        }
    }
    lines
}
