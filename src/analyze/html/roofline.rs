//! The plot of the roofline. Both axes are logarithmic.

use std::cmp::Reverse;

use super::embed::clipped;
use crate::analyze::Analysis;
use crate::analyze::views::roofline::remarks;
use crate::support::terminal::{duration, scaled, share};
use crate::trace::Roofs;

const MOST_DOTS: usize = 150;
/// The longest dots have a number, and a row beside the picture.
const MOST_NUMBERED: usize = 8;
/// The plot's area in the picture, which is 960 by 440. The roofs' names stand to its right.
const X: (f64, f64) = (70.0, 800.0);
const Y: (f64, f64) = (400.0, 15.0);
const LINE_HEIGHT: f64 = 14.0;

pub struct Dot {
    pub x: f64,
    pub y: f64,
    pub radius: f64,
    pub class: &'static str,
    pub name: String,
    pub shapes: String,
    pub time: String,
    pub rate: String,
    /// In percent.
    pub of_roof: Option<f64>,
}

/// The flat part of one type's roof.
pub struct Roof {
    /// Where it leaves the roof of the memory.
    pub x: f64,
    pub y: f64,
    pub text: String,
    pub text_y: f64,
}

/// The roof of the memory.
pub struct Slope {
    pub from: (f64, f64),
    pub to: (f64, f64),
    pub degrees: f64,
    pub text: String,
}

pub struct Plot {
    pub remarks: Vec<String>,
    /// Longest first.
    pub dots: Vec<Dot>,
    /// Where the first dots' numbers stand.
    pub numbers: Vec<(f64, f64)>,
    pub roofs: Vec<Roof>,
    pub slope: Option<Slope>,
    /// Each tick's place and text.
    pub across: Vec<(f64, String)>,
    pub up: Vec<(f64, String)>,
}

/// Its ends are powers of ten, which need not be whole.
struct Axis {
    powers: (f64, f64),
    ends: (f64, f64),
}

impl Axis {
    /// It leaves room for the dots at both ends, and has at least two ticks.
    fn around(values: impl Iterator<Item = f64>, ends: (f64, f64)) -> Self {
        let widen = |(least, most): (f64, f64), it: f64| (least.min(it), most.max(it));
        let (least, most) = values.map(f64::log10).fold((f64::MAX, f64::MIN), widen);
        let room = (0.07 * (most - least)).max(1.0 - (most - least) / 2.0);
        Self {
            powers: (least - room, most + room),
            ends,
        }
    }

    fn least(&self) -> f64 {
        10_f64.powf(self.powers.0)
    }

    fn place(&self, value: f64) -> f64 {
        let part = (value.log10() - self.powers.0) / (self.powers.1 - self.powers.0);
        (self.ends.0 + part * (self.ends.1 - self.ends.0)).round()
    }

    fn ticks(&self, spell: fn(f64) -> String) -> Vec<(f64, String)> {
        let powers = self.powers.0.ceil() as i32..=self.powers.1.floor() as i32;
        let values = powers.map(|power| 10_f64.powi(power));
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
    let mut rows: Vec<_> = rows.collect();
    rows.sort_by_key(|it| Reverse(it.1.ns));
    rows.truncate(MOST_DOTS);
    let longest = rows.first()?.1.ns;
    let device = analysis.roofline.roofs.first();
    let corners = device.into_iter().flat_map(|it| {
        let tops = it.flops_per_second.values();
        tops.map(|&top| (top / it.bytes_per_second, top))
    });
    let points = rows.iter().map(|it| (it.2, it.3)).chain(corners);
    let across = Axis::around(points.clone().map(|it| it.0), X);
    let up = Axis::around(points.map(|it| it.1), Y);
    let dots = rows.iter().map(|&(operator, effort, intensity, rate)| Dot {
        x: across.place(intensity),
        y: up.place(rate),
        radius: (14.0 * (effort.ns as f64 / longest as f64).sqrt())
            .round()
            .max(3.0),
        class: match effort.limiter() {
            Some("compute") => "compute",
            Some(_) => "moving",
            None => "other",
        },
        name: clipped(&operator.name).into(),
        shapes: clipped(operator.shapes.as_deref().unwrap_or_default()).into(),
        time: duration(effort.ns),
        rate: scaled(rate),
        of_roof: (effort.against_roofs()).map(|it| (100.0 * it.0 as f64 / it.1 as f64).round()),
    });
    let dots: Vec<_> = dots.collect();

    let mut remarks = remarks(analysis);
    let drawn = rows.iter().fold(0, |sum, it| it.1.ns.saturating_add(sum));
    if drawn < analysis.roofline.total.ns {
        remarks.push(format!(
            "The dots have {} of the time with a model. The rest is in operators that only move bytes, or beyond the {MOST_DOTS} longest.",
            share(drawn, analysis.roofline.total.ns)
        ));
    }
    if analysis.roofline.roofs.len() > 1 {
        remarks.push("Only the first device's roofs are drawn.".to_owned());
    }
    Some(Plot {
        remarks: remarks.iter().map(|it| clipped(it).into()).collect(),
        numbers: numbers(&dots),
        dots,
        roofs: device.map_or(Vec::new(), |it| roofs(it, &across, &up)),
        slope: device.and_then(|it| slope(it, &across, &up)),
        across: across.ticks(|it| (it as f32).to_string()),
        up: up.ticks(|it| scaled(it).replace(".0", "")),
    })
}

/// Highest first. A name that would touch the one above moves down.
fn roofs(device: &Roofs, across: &Axis, up: &Axis) -> Vec<Roof> {
    let mut tops = Vec::from_iter(&device.flops_per_second);
    tops.sort_by(|a, b| b.1.total_cmp(a.1));
    let mut free = Y.1;
    let roof = |(dtype, &top): (&String, &f64)| {
        let y = up.place(top);
        let text_y = y.max(free);
        free = text_y + LINE_HEIGHT;
        Roof {
            x: across.place(top / device.bytes_per_second),
            y,
            text: format!("{} {}", clipped(dtype), scaled(top)),
            text_y,
        }
    };
    tops.into_iter().map(roof).collect()
}

fn slope(device: &Roofs, across: &Axis, up: &Axis) -> Option<Slope> {
    let bandwidth = device.bytes_per_second;
    let top = device.flops_per_second.values().copied().reduce(f64::max)?;
    let at = |rate| (across.place(rate / bandwidth), up.place(rate));
    let (from, to) = (at(up.least().max(across.least() * bandwidth)), at(top));
    Some(Slope {
        from,
        to,
        degrees: (to.1 - from.1).atan2(to.0 - from.0).to_degrees().round(),
        text: format!("memory {}B/s", scaled(bandwidth)),
    })
}

/// Each stands at the nearest spot around its dot that no other number or dot covers.
fn numbers(dots: &[Dot]) -> Vec<(f64, f64)> {
    let mut taken: Vec<(f64, f64)> = Vec::new();
    for dot in dots.iter().take(MOST_NUMBERED) {
        // Below a dot there is more room than towards the roof.
        let turns = [90, 45, 135, 0, 180, -90, -45, -135].map(|it| f64::from(it).to_radians());
        let ring = |gap: f64| {
            let far = dot.radius + gap;
            turns.map(|it| {
                (
                    (dot.x + far * it.cos()).round(),
                    (dot.y + far * it.sin()).round(),
                )
            })
        };
        let spots = [12.0, 26.0, 40.0, 54.0].map(ring).concat();
        let is_free = |&&(x, y): &&(f64, f64)| {
            (X.0 + 6.0..X.1 - 6.0).contains(&x)
                && (Y.1 + 6.0..Y.0 - 6.0).contains(&y)
                && taken
                    .iter()
                    .all(|it| (it.0 - x).hypot(it.1 - y) > LINE_HEIGHT)
                && dots
                    .iter()
                    .all(|it| (it.x - x).hypot(it.y - y) > it.radius + 6.0)
        };
        taken.push(*spots.iter().find(is_free).unwrap_or(&spots[0]));
    }
    taken
}
