//! Where the cases run.

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Device {
    Cpu,
    Cuda,
    Rocm,
}

impl Device {
    pub fn name(self) -> &'static str {
        match self {
            Self::Cpu => "cpu",
            Self::Cuda => "cuda",
            Self::Rocm => "rocm",
        }
    }

    /// torch calls AMD's GPUs `cuda` too.
    pub fn torch_name(self) -> &'static str {
        if self == Self::Cpu { "cpu" } else { "cuda" }
    }
}
