//! The plot of memory over a step, with one band for each kind.

use std::fmt::Write;

use super::embed::clipped;
use super::plot::{X, Y, place, ticks};
use crate::analyze::Analysis;
use crate::analyze::memory::{Curve, Kind};
use crate::analyze::views::memory::{remarks, size};
use crate::support::terminal::duration;

pub struct Band {
    pub class: &'static str,
    pub name: String,
    /// It reaches from 0 to its top, so the lower ones are drawn over it.
    pub path: String,
}

pub struct Plot {
    pub over: String,
    pub remarks: Vec<String>,
    /// From the top down.
    pub bands: Vec<Band>,
    pub reserved: Option<String>,
    /// Each tick's place and text.
    pub across: Vec<(f64, String)>,
    pub up: Vec<(f64, String)>,
}

pub fn of(analysis: &Analysis) -> Option<Plot> {
    let Curve { step, time, points } = &analysis.memory.0.first()?.curve;
    let sum = |kinds: &[u64]| kinds.iter().fold(0_u64, |sum, it| sum.saturating_add(*it));
    let tops = points
        .iter()
        .map(|it| sum(&it.kinds).max(it.reserved.unwrap_or(0)));
    let (most, length) = (tops.max()?, time.ns()?);
    let stairs = |heights: Vec<u64>| {
        let mut path = format!("M{} {}", X.0, Y.0);
        for (point, height) in points.iter().zip(heights) {
            let x = place(point.time - time.start, length, X);
            let _ = write!(path, "H{x}V{}", place(height, most, Y));
        }
        format!("{path}H{}", X.1)
    };
    let kinds = Kind::ALL.into_iter().rev();
    let kinds = kinds.filter(|&kind| points.iter().any(|it| it.kinds[kind as usize] > 0));
    let bands = kinds.map(|kind| {
        let heights = points.iter().map(|it| sum(&it.kinds[..=kind as usize]));
        Band {
            class: kind.name(),
            name: kind.words(),
            path: format!("{}V{}Z", stairs(heights.collect()), Y.0),
        }
    });
    let reserved: Vec<_> = points.iter().map(|it| it.reserved.unwrap_or(0)).collect();
    Some(Plot {
        over: step.map_or("the trace".to_owned(), |it| format!("step {it}")),
        remarks: remarks(analysis)
            .iter()
            .map(|it| clipped(it).into())
            .collect(),
        bands: bands.collect(),
        reserved: reserved.iter().any(|&it| it > 0).then(|| stairs(reserved)),
        across: ticks(length, X, duration),
        up: ticks(most, Y, size),
    })
}
