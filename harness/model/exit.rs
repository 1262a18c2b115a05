//! The harness's exit statuses.

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Exit {
    Passed = 0,
    /// A case or a gate failed.
    Failed = 1,
    Usage = 2,
    /// There is no Python, no torch, or not the GPU that was asked for; or the GPU is dead.
    Environment = 3,
    /// Nothing passed, the run was cut short, or the reference could not be trusted.
    Inconclusive = 4,
}

/// An error that ends the run, with the status that it earns.
#[derive(Debug)]
pub struct Stop {
    pub exit: Exit,
    pub error: anyhow::Error,
}

pub trait OrStop<T> {
    fn or_stop(self, exit: Exit) -> Result<T, Stop>;
}

impl<T, E: Into<anyhow::Error>> OrStop<T> for Result<T, E> {
    fn or_stop(self, exit: Exit) -> Result<T, Stop> {
        self.map_err(|error| Stop {
            exit,
            error: error.into(),
        })
    }
}
