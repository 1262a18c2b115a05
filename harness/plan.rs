//! What a run is to check. A kept folder holds it as `plan.json`.

use serde::{Deserialize, Serialize};

pub const SCHEMA: u32 = 1;
/// Runs after the cases, so that the gates always see a backward pass and, on a GPU, a kernel.
pub const PROBE: &str = "probe";
pub const ATEN_PREFIX: &str = "torch.ops.aten.";

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Plan {
    pub schema: u32,
    pub seed: u64,
    /// `None` for every overload.
    pub budget: Option<usize>,
    pub device: Device,
    pub gpu: Option<String>,
    pub python: String,
    pub torch: String,
    /// How many ATen overloads there were to draw from.
    pub pool: usize,
    pub cases: Vec<Case>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Device {
    Cpu,
    Cuda,
}

impl Device {
    pub fn name(self) -> &'static str {
        match self {
            Self::Cpu => "cpu",
            Self::Cuda => "cuda",
        }
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Case {
    pub name: String,
    pub kind: Kind,
    /// Set if it was found unable to run before any profiler was involved.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub skip: Option<Skip>,
}

impl Case {
    /// An ATen case's operator, without its overload.
    pub fn operator(&self) -> Option<&str> {
        self.name.strip_prefix(ATEN_PREFIX)?.split('.').next()
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Aten,
    Structural,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Skip {
    pub category: SkipCategory,
    pub reason: String,
}

/// Why a case has no verdict. None of these is the profiler's doing.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SkipCategory {
    /// The search found no arguments that the overload accepts.
    ArgumentBuilderGap,
    /// The overload takes dimension names, which `torch.ops` cannot pass.
    NamedDimensions,
    NeedsGpu,
    /// The case raised, or killed the process, with no profiler running.
    WorkloadRuntimeError,
    /// PyTorch reports this operator to no profiler.
    NoReferenceEvent,
    /// torch.profiler's own record of the case has a hole.
    ReferenceIncomplete,
}

impl SkipCategory {
    pub fn name(self) -> String {
        serde_json::json!(self)
            .as_str()
            .expect("a unit variant is a string")
            .to_owned()
    }

    pub fn because(self, reason: impl Into<String>) -> Skip {
        Skip {
            category: self,
            reason: reason.into(),
        }
    }
}
