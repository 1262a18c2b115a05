//! A piece of GPU work, in the form in which the two sides' are compared.

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Work {
    Kernel(String),
    #[default]
    Copy,
    Fill,
}

impl Work {
    /// HIP does many copies and fills with kernels of its own. rocprofv3 lists those as dispatches,
    /// and torch.profiler as copies and fills.
    pub fn of_dispatch(kernel: &str) -> Self {
        match kernel.strip_prefix("__amd_rocclr_") {
            Some(name) if name.starts_with("copy") => Self::Copy,
            Some(name) if name.starts_with("fill") => Self::Fill,
            _ => Self::Kernel(kernel.to_owned()),
        }
    }

    pub fn kernel(&self) -> Option<&str> {
        match self {
            Self::Kernel(name) => Some(name),
            Self::Copy | Self::Fill => None,
        }
    }
}

impl fmt::Display for Work {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Kernel(name) => write!(f, "kernel {name}"),
            Self::Copy => f.write_str("copy"),
            Self::Fill => f.write_str("fill"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hips_other_kernels_stay_kernels() {
        let works = ["copyBufferRect", "fillBufferAligned2D", "initHeap"]
            .map(|name| Work::of_dispatch(&format!("__amd_rocclr_{name}")).to_string());
        assert_eq!(works, ["copy", "fill", "kernel __amd_rocclr_initHeap"]);
        assert_eq!(Work::of_dispatch("copy_k").kernel(), Some("copy_k"));
    }
}
