//! The marks that the C++ tier leaves in markers, which tell whether it ran.

use std::{fmt, iter};

use serde::{Deserialize, Serialize};

/// What the C++ tier writes in a frame in place of `file:line`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Sentinel {
    /// An operator with no frame around it.
    Top,
    Nested,
    /// An autograd node with a sequence number.
    Backward,
    /// An autograd node without one.
    Engine,
}

impl Sentinel {
    pub const ALL: [Self; 4] = [Self::Top, Self::Nested, Self::Backward, Self::Engine];

    /// AMD's tools know these very texts, so they are not taken from the profiler.
    pub fn location(self) -> &'static str {
        match self {
            Self::Top => "aten:0",
            Self::Nested => "aten.nested:0",
            Self::Backward => "autograd.bwd:0",
            Self::Engine => "autograd.engine:0",
        }
    }
}

/// How often each of [`Sentinel::ALL`] occurs in some markers, ancestor frames included.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Sentinels(pub [u64; 4]);

/// Weakest first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING-KEBAB-CASE")]
pub enum Signature {
    None,
    ForwardOnly,
    /// The markers are flat ones, which have no sentinels.
    Flat,
    Full,
}

impl Sentinels {
    pub fn count(found: impl Iterator<Item = Sentinel>) -> Self {
        let mut counts = [0; 4];
        found.for_each(|sentinel| counts[sentinel as usize] += 1);
        Self(counts)
    }

    pub fn signature(self) -> Signature {
        let has = |sentinel| self.0[sentinel as usize] > 0;
        if has(Sentinel::Backward) || has(Sentinel::Engine) {
            Signature::Full
        } else if self == Self::default() {
            Signature::None
        } else {
            Signature::ForwardOnly
        }
    }

    pub fn by_location(self) -> impl Iterator<Item = (&'static str, u64)> {
        iter::zip(Sentinel::ALL.map(Sentinel::location), self.0)
    }
}

impl iter::Sum for Sentinels {
    fn sum<I: Iterator<Item = Self>>(all: I) -> Self {
        all.fold(Self::default(), |sum, each| {
            Self(std::array::from_fn(|at| {
                sum.0[at].saturating_add(each.0[at])
            }))
        })
    }
}

impl fmt::Display for Sentinels {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let counts: Vec<_> = self
            .by_location()
            .map(|(location, count)| format!("@{location} x{count}"))
            .collect();
        f.write_str(&counts.join(", "))
    }
}

impl Signature {
    pub fn tier(self) -> &'static str {
        if self == Self::None { "python" } else { "c++" }
    }
}
