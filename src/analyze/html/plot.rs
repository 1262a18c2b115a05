//! The axes of a plot over time.

/// The plot's area in the picture, which is 960 by 300.
pub const X: (f64, f64) = (80.0, 940.0);
pub const Y: (f64, f64) = (270.0, 15.0);
const TICKS: u64 = 4;

pub fn place(value: u64, most: u64, (from, to): (f64, f64)) -> f64 {
    (10.0 * (from + (to - from) * value as f64 / most.max(1) as f64)).round() / 10.0
}

/// Each one's place and text.
pub fn ticks(most: u64, ends: (f64, f64), spell: impl Fn(u64) -> String) -> Vec<(f64, String)> {
    let values = (0..=TICKS).map(|tick| most / TICKS * tick);
    values
        .map(|it| (place(it, most, ends), spell(it)))
        .collect()
}
