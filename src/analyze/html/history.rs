//! The plot of step time over the whole run.

use std::fmt::Write;

use super::embed::clipped;
use super::plot::{X, Y, place, ticks};
use crate::analyze::Analysis;
use crate::analyze::history::{Period, words};
use crate::support::terminal::duration;

const MOST_PERIODS: usize = 430;
/// One very slow step must not flatten the others.
const MOST_OVER_MEDIAN: u64 = 4;

pub struct Plot {
    pub remarks: Vec<String>,
    pub medians: String,
    pub slowest: String,
    /// Each tick's place and text.
    pub across: Vec<(f64, String)>,
    pub up: Vec<(f64, String)>,
}

pub fn of(analysis: &Analysis) -> Option<Plot> {
    let periods = analysis.history.series.as_ref()?.periods(MOST_PERIODS);
    let highest = |ns: fn(&Period) -> u64| periods.iter().map(ns).max();
    let room = highest(|it| it.median_ns)?.saturating_mul(MOST_OVER_MEDIAN);
    let most = highest(|it| it.slowest.wall_ns())?.min(room);
    let first = periods.first()?.first;
    let steps = periods.last()?.last.saturating_sub(first).saturating_add(1);
    let stairs = |ns: fn(&Period) -> u64| {
        let mut path = format!("M{} {}", X.0, Y.0);
        for period in &periods {
            let x = place(period.first.saturating_sub(first), steps, X);
            let _ = write!(path, "H{x}V{}", place(ns(period).min(most), most, Y));
        }
        format!("{path}H{}V{}Z", X.1, Y.0)
    };
    let remarks = words::lines(&analysis.history)
        .into_iter()
        .map(|line| match line {
            ("", text) => clipped(&text).into(),
            (label, text) => format!("{label}: {}", clipped(&text)),
        });
    Some(Plot {
        remarks: remarks.collect(),
        medians: stairs(|it| it.median_ns),
        slowest: stairs(|it| it.slowest.wall_ns()),
        across: ticks(steps, X, |it| format!("step {}", first.saturating_add(it))),
        up: ticks(most, Y, duration),
    })
}
