//! Sums of durations.

use std::collections::BTreeMap;
use std::num::NonZeroU64;
use std::ops::{AddAssign, Index, IndexMut};
use std::sync::Arc;

use super::counters::Counters;
use crate::support::small_map::SmallMap;
use crate::trace::Time;

/// How many there were of something, and how long they took.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Tally {
    pub count: u64,
    pub ns: u64,
    /// Those that end before they start. They are counted, but have no time.
    reversed: u64,
    extremes: Option<(NonZeroU64, u64)>,
}

impl Tally {
    pub fn of(time: Time) -> Self {
        Self {
            count: 1,
            ns: time.ns().unwrap_or(0),
            reversed: time.ns().is_none().into(),
            extremes: time.ns().and_then(|ns| Some((NonZeroU64::new(ns)?, ns))),
        }
    }

    /// The shortest and the longest of those that took any time.
    pub fn extremes(self) -> Option<(u64, u64)> {
        self.extremes.map(|(least, most)| (least.get(), most))
    }

    pub fn total(self) -> Total {
        Total {
            count: self.count,
            ns: self.ns,
        }
    }

    pub fn mean(self) -> Option<u64> {
        self.ns.checked_div(self.count - self.reversed)
    }
}

impl AddAssign for Tally {
    fn add_assign(&mut self, other: Self) {
        self.count += other.count;
        self.ns = self.ns.saturating_add(other.ns);
        self.reversed += other.reversed;
        self.extremes = match (self.extremes, other.extremes) {
            (Some(a), Some(b)) => Some((a.0.min(b.0), a.1.max(b.1))),
            (a, b) => a.or(b),
        };
    }
}

/// A [`Tally`] in less room, where no view shows a mean or an extreme.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Total {
    pub count: u64,
    pub ns: u64,
}

impl AddAssign for Total {
    fn add_assign(&mut self, other: Self) {
        self.count += other.count;
        self.ns = self.ns.saturating_add(other.ns);
    }
}

/// What something used. These add up without overlap.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Cost {
    pub kernels: Tally,
    pub copies: Total,
    pub fills: Total,
    /// Time in ranges, less that in the ranges inside them.
    pub host_ns: u64,
}

impl Cost {
    /// Kernels, copies and fills together.
    pub fn device_ns(&self) -> u64 {
        self.kernels
            .ns
            .saturating_add(self.copies.ns)
            .saturating_add(self.fills.ns)
    }

    pub fn ns(&self, clock: Clock) -> u64 {
        match clock {
            Clock::Gpu => self.device_ns(),
            Clock::Host => self.host_ns,
        }
    }
}

impl AddAssign for Cost {
    fn add_assign(&mut self, other: Self) {
        self.kernels += other.kernels;
        self.copies += other.copies;
        self.fills += other.fills;
        self.host_ns = self.host_ns.saturating_add(other.host_ns);
    }
}

/// What one phase has of a [`Cost`].
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Part {
    pub kernels: u64,
    pub kernel_ns: u64,
    /// Kernels, copies and fills together.
    pub device_ns: u64,
    pub host_ns: u64,
}

impl Part {
    const NOTHING: Self = Self {
        kernels: 0,
        kernel_ns: 0,
        device_ns: 0,
        host_ns: 0,
    };

    pub fn ns(&self, clock: Clock) -> u64 {
        match clock {
            Clock::Gpu => self.device_ns,
            Clock::Host => self.host_ns,
        }
    }
}

impl AddAssign for Part {
    fn add_assign(&mut self, other: Self) {
        self.kernels += other.kernels;
        self.kernel_ns = self.kernel_ns.saturating_add(other.kernel_ns);
        self.device_ns = self.device_ns.saturating_add(other.device_ns);
        self.host_ns = self.host_ns.saturating_add(other.host_ns);
    }
}

/// A [`Part`] for each phase, by the phase's number. Most ranges of one path are in one phase.
#[derive(Debug, Clone)]
pub enum Parts {
    One(u8, Part),
    All(Box<[Part; 5]>),
}

impl Parts {
    pub fn all(&self) -> [Part; 5] {
        std::array::from_fn(|phase| self[phase])
    }
}

impl Default for Parts {
    fn default() -> Self {
        Self::One(0, Part::default())
    }
}

impl Index<usize> for Parts {
    type Output = Part;

    fn index(&self, phase: usize) -> &Part {
        match self {
            Self::One(own, part) if usize::from(*own) == phase => part,
            Self::One(..) => &Part::NOTHING,
            Self::All(parts) => &parts[phase],
        }
    }
}

impl IndexMut<usize> for Parts {
    fn index_mut(&mut self, phase: usize) -> &mut Part {
        match *self {
            Self::One(own, _) if usize::from(own) == phase => {}
            Self::One(_, Part::NOTHING) => *self = Self::One(phase as u8, Part::NOTHING),
            Self::One(..) => *self = Self::All(self.all().into()),
            Self::All(_) => {}
        }
        match self {
            Self::One(_, part) => part,
            Self::All(parts) => &mut parts[phase],
        }
    }
}

impl AddAssign<&Self> for Parts {
    fn add_assign(&mut self, other: &Self) {
        let parts = other.all().into_iter().enumerate();
        for (phase, part) in parts.filter(|it| it.1 != Part::NOTHING) {
            self[phase] += part;
        }
    }
}

/// The time by which views are ordered.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Clock {
    Gpu,
    Host,
}

impl Clock {
    pub fn name(self) -> &'static str {
        match self {
            Self::Gpu => "GPU",
            Self::Host => "host",
        }
    }
}

/// By kernel name.
pub type Kernels = SmallMap<Arc<str>, Tally>;

impl AddAssign<&Self> for Kernels {
    fn add_assign(&mut self, other: &Self) {
        (other.iter()).for_each(|(name, &tally)| *self.entry(name) += tally);
    }
}

pub fn merge<K: Ord + Clone, T: AddAssign + Default + Copy>(
    into: &mut BTreeMap<K, T>,
    from: &BTreeMap<K, T>,
) {
    for (name, &value) in from {
        *into.entry(name.clone()).or_default() += value;
    }
}

/// Largest total first.
pub fn ranked(kernels: &Kernels) -> Vec<(&str, Tally)> {
    let mut ranked: Vec<_> = kernels
        .iter()
        .map(|(name, &tally)| (&**name, tally))
        .collect();
    ranked.sort_by_key(|(_, tally)| std::cmp::Reverse((tally.ns, tally.count)));
    ranked
}

/// All that ranges of one kind did themselves.
#[derive(Debug, Clone, Default)]
pub struct Own {
    pub calls: Tally,
    pub unfinished: u64,
    pub cost: Cost,
    pub kernels: Kernels,
    pub counters: Counters,
}

impl AddAssign<&Self> for Own {
    fn add_assign(&mut self, other: &Self) {
        self.calls += other.calls;
        self.unfinished += other.unfinished;
        self.cost += other.cost;
        self.kernels += &other.kernels;
        merge(&mut self.counters, &other.counters);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_phase_keeps_its_own_sum() {
        let (mut parts, mut plain) = (Parts::default(), [Part::default(); 5]);
        for (phase, host_ns) in [(3, 0), (2, 5), (2, 1), (4, 7), (0, 2), (2, 1)] {
            let mut more = Parts::default();
            more[phase].host_ns = host_ns;
            parts += &more;
            plain[phase].host_ns += host_ns;
            assert_eq!(parts.all(), plain);
        }
    }
}
