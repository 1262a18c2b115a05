//! Sums of what calls needed, and of how long they took.

use std::collections::BTreeMap;
use std::ops::AddAssign;

use super::need::Need;
use crate::trace::Roofs;

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Effort {
    /// The calls that have a model or were measured, and their time with all that they called.
    pub calls: u64,
    pub ns: u64,
    pub flops: f64,
    pub bytes: f64,
    /// Those of the calls whose FLOPs and bytes come from counters, and their time.
    measured_calls: u64,
    pub measured_ns: u64,
    /// Some of those counters are estimates.
    pub is_estimated: bool,
    /// The FLOPs and bytes of the calls that have a model, by that model.
    pub model: Option<(f64, f64)>,
    /// The time of those calls that have roofs, and the least in which the device could do them.
    roofed_ns: u64,
    least_ns: f64,
    /// The part of `least_ns` that computing decides, and not memory.
    computing_ns: f64,
    /// The least time for their FLOPs alone.
    arithmetic_ns: f64,
    /// Time outside any call with a model.
    pub bare_ns: u64,
}

/// What the counters say of a call's kernels.
#[derive(Default)]
pub struct Counted {
    /// By type.
    pub flops: BTreeMap<&'static str, f64>,
    pub bytes: f64,
    pub is_estimated: bool,
}

impl Effort {
    /// `has_tf32` says that its kernels round float32 to TensorFloat-32.
    pub fn of_call(need: Need, ns: u64, roofs: Option<&Roofs>, has_tf32: bool) -> Self {
        let dtype = match need.multiplies.map(|it| it.name) {
            Some("float32") if has_tf32 => "tf32",
            name => name.unwrap_or("float32"),
        };
        Self {
            model: Some((need.flops, need.bytes)),
            ..Self::held(need, dtype, ns, roofs)
        }
    }

    /// It is held against the roof of the type that has most of its FLOPs.
    pub fn of_counted(
        counted: &Counted,
        model: Option<Need>,
        ns: u64,
        roofs: Option<&Roofs>,
    ) -> Self {
        let largest = counted.flops.iter().max_by(|a, b| a.1.total_cmp(b.1));
        let flops = counted.flops.values().fold(0.0, |sum, it| sum + it);
        let need = Need::plain(flops, counted.bytes);
        Self {
            measured_calls: 1,
            measured_ns: ns,
            is_estimated: counted.is_estimated,
            model: model.map(|it| (it.flops, it.bytes)),
            ..Self::held(need, largest.map_or("float32", |it| it.0), ns, roofs)
        }
    }

    fn held(need: Need, dtype: &str, ns: u64, roofs: Option<&Roofs>) -> Self {
        let mut effort = Self {
            calls: 1,
            ns,
            flops: need.flops,
            bytes: need.bytes,
            ..Self::default()
        };
        if let Some((roofs, flops)) =
            roofs.and_then(|it| Some((it, it.flops_per_second.get(dtype)?)))
        {
            let (computing, moving) = (
                1e9 * need.flops / flops,
                1e9 * need.bytes / roofs.bytes_per_second,
            );
            (effort.roofed_ns, effort.least_ns) = (ns, computing.max(moving));
            effort.arithmetic_ns = computing;
            effort.computing_ns = if computing > moving { computing } else { 0.0 };
        }
        effort
    }

    pub fn bare(bare_ns: u64) -> Self {
        Self {
            bare_ns,
            ..Self::default()
        }
    }

    pub fn all_ns(&self) -> u64 {
        self.ns.saturating_add(self.bare_ns)
    }

    /// The share of the device's FLOP/s that it would use, if it were spread over so much time.
    pub fn utilisation(&self, wall_ns: u64) -> Option<f64> {
        (self.roofed_ns > 0 && wall_ns > 0).then(|| self.arithmetic_ns / wall_ns as f64)
    }

    /// Its FLOPs and bytes, unless no call has a model.
    pub fn totals(&self) -> Option<(f64, f64)> {
        (self.calls > 0).then_some((self.flops, self.bytes))
    }

    /// The same for each second.
    pub fn rates(&self) -> Option<(f64, f64)> {
        let seconds = self.ns as f64 / 1e9;
        (self.ns > 0).then(|| (self.flops / seconds, self.bytes / seconds))
    }

    /// The least time of the calls that have roofs, and their real time. A cache can make the second the shorter.
    pub fn against_roofs(&self) -> Option<(u64, u64)> {
        (self.roofed_ns > 0).then_some((self.least_ns.round() as u64, self.roofed_ns))
    }

    /// The time that it would save at its roofs.
    pub fn spare_ns(&self) -> Option<u64> {
        self.against_roofs()
            .map(|(least, real)| real.saturating_sub(least))
    }

    /// Where its FLOPs and bytes come from.
    pub fn source(&self) -> Option<&'static str> {
        (self.calls > 0).then_some(match self.measured_calls {
            0 => "model",
            all if all == self.calls => "measured",
            _ => "both",
        })
    }

    pub fn limiter(&self) -> Option<&'static str> {
        let is_computing = 2.0 * self.computing_ns > self.least_ns;
        self.against_roofs()
            .and(Some(if is_computing { "compute" } else { "memory" }))
    }
}

impl AddAssign for Effort {
    fn add_assign(&mut self, other: Self) {
        self.calls += other.calls;
        self.ns = self.ns.saturating_add(other.ns);
        self.flops += other.flops;
        self.bytes += other.bytes;
        self.measured_calls += other.measured_calls;
        self.measured_ns = self.measured_ns.saturating_add(other.measured_ns);
        self.is_estimated |= other.is_estimated;
        let models = self.model.into_iter().chain(other.model);
        self.model = models.reduce(|a, b| (a.0 + b.0, a.1 + b.1));
        self.roofed_ns = self.roofed_ns.saturating_add(other.roofed_ns);
        self.least_ns += other.least_ns;
        self.computing_ns += other.computing_ns;
        self.arithmetic_ns += other.arithmetic_ns;
        self.bare_ns = self.bare_ns.saturating_add(other.bare_ns);
    }
}
