//! Counters over many kernels: amounts are summed, and the others weighted by their kernels' time.

use std::collections::BTreeMap;
use std::ops::AddAssign;
use std::sync::Arc;

use bytesize::ByteSize;

use super::metrics::{Amount, Metric};
use crate::support::terminal::scaled;
use crate::trace::counter::is_summable;

pub type Counters = BTreeMap<Figure, Readings>;

/// A counter by its name, or what follows from several.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Figure {
    Metric(Metric),
    Counter(Arc<str>),
}

/// Values of one figure.
#[derive(Debug, Clone, Copy, Default)]
pub struct Readings {
    sum: f64,
    count: u64,
    /// Those of `count` that were not measured.
    estimated: u64,
    /// Some further launch has no value, as too few like it ran.
    is_incomplete: bool,
    /// The sum of each value times its weight, which for a counter is its kernel's time.
    weighted: f64,
    weight: f64,
}

impl Readings {
    /// Of a kernel that ran for `ns`.
    pub fn of(value: f64, ns: u64, is_estimated: bool) -> Self {
        Self {
            sum: value,
            count: 1,
            estimated: is_estimated.into(),
            is_incomplete: false,
            weighted: value * ns as f64,
            weight: ns as f64,
        }
    }

    /// Of one kernel's metric.
    pub fn of_ratio(part: Amount, whole: f64) -> Self {
        Self {
            weighted: part.value,
            weight: whole,
            ..Self::of(part.value / whole, 0, part.is_estimated)
        }
    }

    /// Of a kernel that has no value.
    pub fn lacking() -> Self {
        Self {
            is_incomplete: true,
            ..Self::default()
        }
    }

    pub fn is_incomplete(self) -> bool {
        self.is_incomplete
    }

    pub fn is_estimated(self) -> bool {
        self.estimated > 0
    }

    /// How many of the values were measured, and how many there are.
    pub fn measured(self) -> (u64, u64) {
        (self.count - self.estimated, self.count)
    }

    /// Some fixed order, in which to add them up.
    pub fn order(self, other: Self) -> std::cmp::Ordering {
        let sums = self.sum.total_cmp(&other.sum);
        sums.then(self.weighted.total_cmp(&other.weighted))
    }

    /// Kernels without times, as in ROCm 6.2's counter files, weigh alike.
    pub fn value(self, figure: &Figure) -> Option<f64> {
        (self.count > 0).then(|| {
            if figure.is_summable() {
                self.sum
            } else if self.weight > 0.0 {
                self.weighted / self.weight
            } else {
                self.sum / self.count as f64
            }
        })
    }
}

impl AddAssign for Readings {
    fn add_assign(&mut self, other: Self) {
        self.sum += other.sum;
        self.count += other.count;
        self.estimated += other.estimated;
        self.is_incomplete |= other.is_incomplete;
        self.weighted += other.weighted;
        self.weight += other.weight;
    }
}

impl Figure {
    /// In a file.
    pub fn name(&self) -> &str {
        match self {
            Self::Metric(metric) => metric.names()[0],
            Self::Counter(name) => name,
        }
    }

    pub fn is_metric(&self) -> bool {
        matches!(self, Self::Metric(_))
    }

    fn is_summable(&self) -> bool {
        !self.is_metric() && is_summable(self.name())
    }

    /// How kernels' values come together.
    pub fn method(&self) -> &'static str {
        match self {
            Self::Metric(_) => "derived",
            _ if self.is_summable() => "sum",
            _ => "time-weighted mean",
        }
    }

    /// Of its column: `~` marks a counter's mean.
    pub fn heading(&self) -> String {
        match self {
            Self::Metric(metric) => metric.names()[1].to_owned(),
            Self::Counter(name) => format!("{}{name}", if self.is_summable() { "" } else { "~" }),
        }
    }
}

/// `≈` marks an estimate, and `≥` a sum that lacks some launches.
pub fn text(counters: Option<&Counters>, figure: &Figure) -> Option<String> {
    let readings = counters?.get(figure)?;
    let value = readings.value(figure)?;
    let text = match figure {
        Figure::Metric(Metric::Flops) => scaled(value),
        Figure::Metric(Metric::Bandwidth) => format!("{}/s", ByteSize(value as u64).display().si()),
        Figure::Metric(_) => format!("{:.1}%", 100.0 * value),
        Figure::Counter(_) => format!("{value:.*}", if value.fract() == 0.0 { 0 } else { 3 }),
    };
    let mark = match (
        readings.is_incomplete && figure.is_summable(),
        readings.is_estimated(),
    ) {
        (true, _) => "≥",
        (_, true) => "≈",
        _ => "",
    };
    Some(format!("{mark}{text}"))
}
