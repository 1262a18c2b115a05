//! Counters over many kernels: amounts are summed, and the others weighted by their kernels' time.

use std::collections::BTreeMap;
use std::ops::AddAssign;
use std::sync::Arc;

use crate::trace::counter::is_summable;

/// By counter name.
pub type Counters = BTreeMap<Arc<str>, Readings>;

/// Values of one counter.
#[derive(Debug, Clone, Copy, Default)]
pub struct Readings {
    sum: f64,
    count: u64,
    /// Those of `count` that were not measured.
    estimated: u64,
    /// The sum of each value times its kernel's time.
    weighted: f64,
    ns: f64,
}

impl Readings {
    /// Of a kernel that ran for `ns`.
    pub fn of(value: f64, ns: u64) -> Self {
        Self {
            sum: value,
            count: 1,
            estimated: 0,
            weighted: value * ns as f64,
            ns: ns as f64,
        }
    }

    /// Of `launches` that ran for `ns` together, and are taken to have had this `mean`.
    pub fn estimated(mean: f64, launches: u64, ns: u64) -> Self {
        Self {
            sum: mean * launches as f64,
            count: launches,
            estimated: launches,
            ..Self::of(mean, ns)
        }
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
    pub fn value(self, counter: &str) -> f64 {
        if is_summable(counter) {
            self.sum
        } else if self.ns > 0.0 {
            self.weighted / self.ns
        } else {
            self.sum / self.count as f64
        }
    }
}

impl AddAssign for Readings {
    fn add_assign(&mut self, other: Self) {
        self.sum += other.sum;
        self.count += other.count;
        self.estimated += other.estimated;
        self.weighted += other.weighted;
        self.ns += other.ns;
    }
}

pub fn values(counters: &Counters) -> BTreeMap<&str, f64> {
    let all = counters.iter();
    all.map(|(name, readings)| (&**name, readings.value(name)))
        .collect()
}

/// How kernels' values come together.
pub fn method(counter: &str) -> &'static str {
    if is_summable(counter) {
        "sum"
    } else {
        "time-weighted mean"
    }
}

/// A column's heading: `~` marks a mean.
pub fn heading(counter: &str) -> String {
    format!("{}{counter}", if is_summable(counter) { "" } else { "~" })
}

/// `≈` marks an estimate.
pub fn text(counters: Option<&Counters>, counter: &str) -> Option<String> {
    let readings = counters?.get(counter)?;
    let (value, mark) = (
        readings.value(counter),
        if readings.is_estimated() { "≈" } else { "" },
    );
    Some(format!(
        "{mark}{value:.*}",
        if value.fract() == 0.0 { 0 } else { 3 }
    ))
}
