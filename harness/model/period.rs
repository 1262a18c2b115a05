//! When a run took place.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Period {
    /// In UTC and to the second, so that these texts sort by time.
    pub started: String,
    /// The sum over its shards, and over the sittings of a run that was resumed.
    pub duration_ns: u64,
}

impl Period {
    pub fn since(start: Timestamp) -> Self {
        let elapsed = Timestamp::now().duration_since(start);
        Self {
            started: format!("{start:.0}"),
            duration_ns: elapsed.as_nanos().try_into().unwrap_or(0),
        }
    }

    pub fn join(self, other: Self) -> Self {
        Self {
            started: self.started.min(other.started),
            duration_ns: self.duration_ns.saturating_add(other.duration_ns),
        }
    }

    pub fn seconds(&self) -> f64 {
        self.duration_ns as f64 / 1e9
    }
}

impl std::fmt::Display for Period {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "{}, for {:.1} s", self.started, self.seconds())
    }
}
