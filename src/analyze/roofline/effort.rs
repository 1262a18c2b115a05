//! Sums of what calls needed, and of how long they took.

use std::ops::AddAssign;

use super::need::Need;
use crate::trace::Roofs;

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Effort {
    /// The calls that have a model, and their time with all that they called.
    pub calls: u64,
    pub ns: u64,
    pub flops: f64,
    pub bytes: f64,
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

impl Effort {
    /// `has_tf32` says that its kernels round float32 to TensorFloat-32.
    pub fn of_call(need: Need, ns: u64, roofs: Option<&Roofs>, has_tf32: bool) -> Self {
        let mut effort = Self {
            calls: 1,
            ns,
            flops: need.flops,
            bytes: need.bytes,
            ..Self::default()
        };
        let dtype = match need.multiplies.map(|it| it.name) {
            Some("float32") if has_tf32 => "tf32",
            name => name.unwrap_or("float32"),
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
        self.roofed_ns = self.roofed_ns.saturating_add(other.roofed_ns);
        self.least_ns += other.least_ns;
        self.computing_ns += other.computing_ns;
        self.arithmetic_ns += other.arithmetic_ns;
        self.bare_ns = self.bare_ns.saturating_add(other.bare_ns);
    }
}
