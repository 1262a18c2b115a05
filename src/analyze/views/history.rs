//! The view of step time over the whole run.

use std::fmt::Write;

use super::Layout;
use super::sheet::{Cell, Keys, Sheet};
use crate::analyze::Analysis;
use crate::analyze::history::{Series, words};
use crate::support::terminal::printable;

const BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
const MOST_BARS: usize = 30;
const MOST_PERIODS: usize = 20;

/// For the first screen.
pub fn brief(analysis: &Analysis) -> String {
    let mut lines = words::lines(&analysis.history).into_iter();
    let Some((series, (_, heading))) = analysis.history.series.as_ref().zip(lines.next()) else {
        return String::new();
    };
    let mut text = format!("{heading}  {}\n", bars(series));
    for (label, line) in lines {
        let _ = writeln!(text, "  {label:<6}{}", printable(&line));
    }
    text
}

/// Their scale starts at 0, so that noise does not look like a change.
fn bars(series: &Series) -> String {
    let medians = Vec::from_iter(series.periods(MOST_BARS).iter().map(|it| it.median_ns));
    let most = medians.iter().copied().fold(1, u64::max) as f64;
    let bar = |&ns: &u64| BARS[(7.0 * ns as f64 / most).round() as usize];
    medians.iter().map(bar).collect()
}

pub fn text(analysis: &Analysis, layout: &Layout) -> String {
    let Some(series) = &analysis.history.series else {
        return "\nNo steps were found.\n".to_owned();
    };
    let mut sheet = Sheet::new("Step time over the run".to_owned());
    for period in series.periods(layout.most(MOST_PERIODS)) {
        let cells = vec![
            ("from", "", Cell::Count(period.first)),
            ("to", "", Cell::Count(period.last)),
            ("after", "", Cell::Time(period.since_ns)),
            ("median", "", Cell::Time(period.median_ns)),
            ("slowest", "", Cell::Time(period.slowest.wall_ns())),
            ("at step", "", Cell::Count(period.slowest.index)),
            ("slow", "", Cell::Count(period.slow as u64)),
            ("recorded", "", Cell::Count(period.recorded as u64)),
        ];
        sheet.add(0, Keys::default(), cells);
    }
    let mut text = format!("\n{}{}", brief(analysis), sheet.text());
    for (title, comparison) in analysis.history.comparisons() {
        let _ = writeln!(text, "\n{title}");
        text.extend(comparison.sections.iter().map(|it| it.text()));
    }
    text
}

/// For a file: one row for each step.
pub fn each(analysis: &Analysis, _is_whole: bool) -> Sheet {
    let mut sheet = Sheet::new(String::new());
    sheet.is_sequence = true;
    if let Some(series) = &analysis.history.series {
        for step in &series.steps {
            let cells = vec![
                ("", "rank", series.rank.map_or(Cell::Blank, Cell::Count)),
                ("", "index", Cell::Count(step.index)),
                ("", "start_ns", Cell::Count(step.start)),
                ("", "wall_ns", Cell::Time(step.wall_ns())),
                ("", "recorded", Cell::text(step.recorded.name())),
            ];
            sheet.add(0, Keys::default(), cells);
        }
    }
    sheet
}
