//! The conditions on a whole run, beyond each case's verdict.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Exit, word};

/// The first that does not hold decides the exit status.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Gate {
    Environment,
    ProfilerExit,
    TraceReadable,
    TraceWhole,
    Probe,
    Sentinels,
    NoFailures,
    Process,
    Times,
    Overhead,
    BackwardSentinel,
    StillTested,
    WaiversInDate,
    SelfTest,
    Reference,
    Complete,
    OverheadKnown,
    BaselineKey,
    SomePass,
    Ship,
}

/// A gate that did not hold.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Breach {
    pub gate: Gate,
    pub message: String,
}

impl Gate {
    pub fn exit(self) -> Exit {
        match self {
            Self::Environment => Exit::Environment,
            gate if gate < Self::Reference => Exit::Failed,
            _ => Exit::Inconclusive,
        }
    }

    pub fn name(self) -> String {
        word(self)
    }

    pub fn breach(self, message: impl Into<String>) -> Breach {
        Breach {
            gate: self,
            message: message.into(),
        }
    }
}

impl fmt::Display for Breach {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Gate {}: {}", self.gate.name(), self.message)
    }
}
