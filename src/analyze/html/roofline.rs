//! The plot of the roofline. Both axes are logarithmic.

use super::embed::clipped;
use crate::analyze::Analysis;
use crate::analyze::views::roofline::remarks;
use crate::support::terminal::{duration, scaled};

const MOST_DOTS: usize = 150;
/// The plot's area in the picture, which is 960 by 400.
const X: (f64, f64) = (80.0, 940.0);
const Y: (f64, f64) = (360.0, 15.0);

pub struct Dot {
    pub x: f64,
    pub y: f64,
    pub radius: f64,
    pub class: &'static str,
    pub text: String,
}

pub struct Plot {
    pub remarks: Vec<String>,
    pub dots: Vec<Dot>,
    /// Each roof's corners, the height of its flat part, and its type.
    pub roofs: Vec<(String, f64, String)>,
    /// Each tick's place and text.
    pub across: Vec<(f64, String)>,
    pub up: Vec<(f64, String)>,
}

/// From one power of ten to another.
struct Axis {
    powers: (i32, i32),
    ends: (f64, f64),
}

impl Axis {
    fn around(values: impl Iterator<Item = f64> + Clone, ends: (f64, f64)) -> Self {
        let powers = values.map(|it| it.log10().floor() as i32);
        let (least, most) = (powers.clone().min().unwrap_or(0), powers.max().unwrap_or(0));
        Self {
            powers: (least, most + 1),
            ends,
        }
    }

    fn least(&self) -> f64 {
        10_f64.powi(self.powers.0)
    }

    fn place(&self, value: f64) -> f64 {
        let part =
            (value.log10() - f64::from(self.powers.0)) / f64::from(self.powers.1 - self.powers.0);
        (self.ends.0 + part * (self.ends.1 - self.ends.0)).round()
    }

    fn ticks(&self, spell: fn(f64) -> String) -> Vec<(f64, String)> {
        let values = (self.powers.0..=self.powers.1).map(|power| 10_f64.powi(power));
        values.map(|it| (self.place(it), spell(it))).collect()
    }
}

/// `None` if no operator with a model computes anything.
pub fn of(analysis: &Analysis) -> Option<Plot> {
    let rows = analysis.roofline.rows().into_iter();
    let rows = rows.filter_map(|(operator, effort)| {
        let (flops, bytes) = effort.rates().filter(|it| it.0 > 0.0 && it.1 > 0.0)?;
        Some((operator, effort, flops / bytes, flops))
    });
    let rows: Vec<_> = rows.take(MOST_DOTS).collect();
    let longest = rows.iter().map(|it| it.1.ns).max()?;
    let roofs = analysis.roofline.roofs.first().into_iter();
    let roofs = roofs.flat_map(|it| {
        it.flops_per_second
            .iter()
            .map(|(dtype, &top)| (dtype, top / it.bytes_per_second, top))
    });
    let across = Axis::around(
        rows.iter()
            .map(|it| it.2)
            .chain(roofs.clone().map(|it| it.1)),
        X,
    );
    let up = Axis::around(
        rows.iter()
            .map(|it| it.3)
            .chain(roofs.clone().map(|it| it.2)),
        Y,
    );
    let roofs = roofs.map(|(dtype, ridge, top)| {
        let first = across.least().max(up.least() * ridge / top);
        let (start, level) = (up.place(first * top / ridge), up.place(top));
        let corners = format!(
            "{},{start} {},{level} {},{level}",
            across.place(first),
            across.place(ridge),
            X.1
        );
        (corners, level, clipped(dtype).into())
    });
    let dots = rows.iter().map(|&(operator, effort, intensity, rate)| {
        let of_roof = effort
            .against_roofs()
            .map(|it| format!(", {:.0}% of its roof", 100.0 * it.0 as f64 / it.1 as f64));
        let shapes = clipped(operator.shapes.as_deref().unwrap_or_default());
        Dot {
            x: across.place(intensity),
            y: up.place(rate),
            radius: (3.0 + 11.0 * (effort.ns as f64 / longest as f64).sqrt()).round(),
            class: effort
                .limiter()
                .map_or("other", |it| if it == "compute" { it } else { "moving" }),
            text: format!(
                "{} {shapes}: {}, {}FLOP/s{}",
                clipped(&operator.name),
                duration(effort.ns),
                scaled(rate),
                of_roof.unwrap_or_default()
            ),
        }
    });
    Some(Plot {
        remarks: remarks(analysis)
            .iter()
            .map(|it| clipped(it).into())
            .collect(),
        dots: dots.collect(),
        roofs: roofs.collect(),
        across: across.ticks(|it| (it as f32).to_string()),
        up: up.ticks(|it| scaled(it).replace(".0", "")),
    })
}
