//! Which profiler a run judges, what that profiler promises, and by which rule it is judged.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Device, NVTX_PREFIX, word};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Tool {
    #[default]
    Optrace,
    RocprofCompute,
    EmitNvtx,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Rule {
    #[default]
    Exact,
    Overlap,
}

/// Results of different methods never go into one report or one baseline.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Method {
    #[serde(default, rename = "profiler_name")]
    pub tool: Tool,
    #[serde(default, rename = "verdict_rule")]
    pub rule: Rule,
}

/// What a profiler claims to record. All promise each kernel's name, count and path of operators.
#[derive(Debug, Clone, Copy)]
pub struct Promises {
    /// Operators that launch no kernel.
    pub idle_operators: bool,
    /// Records of every scope, and not only operators and autograd nodes. Without this, the
    /// workload opens its own ranges as plain ROCTX ranges.
    pub user_ranges: bool,
    pub copies: bool,
    /// A C++ tier, whose markers have sentinels and spell out their paths.
    pub sentinels: bool,
    /// The forward and inherited frames of backward paths, parent ids and backend suffixes.
    pub links: bool,
    /// Times, launch data and details, in optrace's own database and for the whole process.
    pub fields: bool,
    pub markers: Markers,
    /// A replayed kernel belongs to the operator that captured it, and not to the replay.
    pub graphs: bool,
}

/// Which Python calls get a marker.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Markers {
    Optraces,
    Amds,
    None,
}

impl Markers {
    pub fn include(self, name: &str) -> bool {
        match self {
            Self::Optraces => true,
            Self::Amds => {
                name != "torch.autograd.backward"
                    && !name.starts_with("triton.")
                    && !name.starts_with(NVTX_PREFIX)
            }
            Self::None => false,
        }
    }
}

impl Tool {
    pub fn name(self) -> String {
        word(self)
    }

    pub fn promises(self, device: Device) -> Promises {
        let is_ours = self == Self::Optrace;
        let has_a_tier = self != Self::EmitNvtx;
        Promises {
            idle_operators: has_a_tier,
            user_ranges: self != Self::RocprofCompute,
            copies: is_ours,
            sentinels: has_a_tier,
            links: is_ours,
            fields: is_ours,
            markers: match self {
                Self::Optrace => Markers::Optraces,
                Self::RocprofCompute => Markers::Amds,
                Self::EmitNvtx => Markers::None,
            },
            // rocprofv3 tells nothing of a graph's nodes.
            graphs: is_ours && device != Device::Rocm,
        }
    }

    /// The device that it lacks, if it cannot run on this one.
    pub fn needs(self, device: Device) -> Option<&'static str> {
        match (self, device) {
            (Self::RocprofCompute, Device::Cuda) => Some("an AMD GPU, or --device cpu"),
            (Self::EmitNvtx, Device::Cpu | Device::Rocm) => Some("an NVIDIA GPU"),
            _ => None,
        }
    }
}

impl Method {
    /// What the exact verdict on optrace checks in the trees, and this method does not.
    pub fn unchecked(self, device: Device) -> Vec<&'static str> {
        if self.rule == Rule::Overlap {
            return vec![
                "the tree of operators",
                "the counts and owners of kernels",
                "which case a marker or kernel is of",
                "copies and fills",
                "the paths and source lines of markers",
            ];
        }
        let promises = self.tool.promises(device);
        let on_gpu = device != Device::Cpu;
        [
            (!promises.idle_operators, "operators that launch no kernel"),
            (
                !promises.user_ranges,
                "record_function ranges and TorchScript functions",
            ),
            (on_gpu && !promises.copies, "copies and fills"),
            (!promises.sentinels, "sentinels and tiers"),
            (!promises.links, "links from backward to forward"),
            (
                promises.sentinels && !promises.links,
                "parent ids and backend suffixes",
            ),
            (
                promises.markers == Markers::Amds,
                "markers of torch.autograd.backward and Triton, and torch.* markers that a case does not ask for",
            ),
            (
                promises.markers == Markers::None,
                "markers of modules, optimizers and other Python calls",
            ),
            (
                on_gpu && !promises.graphs,
                "which operator captured a graph's kernel",
            ),
        ]
        .into_iter()
        .filter_map(|(is_unchecked, what)| is_unchecked.then_some(what))
        .collect()
    }
}

impl fmt::Display for Method {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (tool, rule) = (self.tool.name(), word(self.rule));
        write!(f, "--profiler {tool} --verdict {rule}")
    }
}
