//! What the doctor has found, before any judgement. The JSON report carries it in this form.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::record::tracers::Vendor;

#[derive(Default, Serialize)]
pub struct Facts {
    /// By `--gpu`.
    pub demanded: Option<Vendor>,
    pub python: Option<Python>,
    pub compiler: Found,
    pub cache: Found,
    /// The drivers' device files that exist.
    pub devices: Vec<Device>,
    /// Those that are set, of the few variables that hide GPUs or load another tool.
    pub variables: BTreeMap<&'static str, String>,
    pub rocprofv3: Option<Tool>,
    pub ncu: Option<Tool>,
    pub trial: Option<Trial>,
}

#[derive(Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Found {
    Found(String),
    Error(String),
}

impl Default for Found {
    fn default() -> Self {
        Self::Found(String::new())
    }
}

/// What `probe.py` wrote. A stage that it did not reach is `None`.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Python {
    pub path: String,
    pub failure: Option<String>,
    pub version: Option<String>,
    pub has_torch: bool,
    pub torch: Option<Torch>,
    pub gpu_warnings: Vec<String>,
    pub gpus: Option<Vec<String>>,
    /// The tracer and ROCm libraries that are in the process without optrace.
    pub loaded: Vec<String>,
    pub libraries: Option<Libraries>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Torch {
    pub version: String,
    pub folder: String,
    pub cuda: Option<String>,
    pub hip: Option<String>,
}

/// The files that the agent would load.
#[derive(Default, Serialize, Deserialize)]
pub struct Libraries {
    pub cupti: Option<String>,
    pub roctx: Option<String>,
    pub nvtx: Option<String>,
}

#[derive(Serialize)]
pub struct Device {
    pub vendor: Vendor,
    pub path: &'static str,
    pub accessible: bool,
}

#[derive(Default, Serialize)]
pub struct Tool {
    pub path: String,
    pub version: String,
    /// Why it may not work here, with the cure.
    pub trouble: Option<String>,
}

/// One `aten::add` under `optrace profile`.
#[derive(Default, Serialize)]
pub struct Trial {
    pub failure: Option<String>,
    /// optrace's own warnings and errors.
    pub messages: Vec<String>,
    pub partial: bool,
    pub tier: Option<String>,
    pub tracer: Option<String>,
    /// How often the operator was recorded, and the kernels that it owns.
    pub operators: usize,
    pub kernels: Vec<String>,
}

impl Torch {
    pub fn vendor(&self) -> Option<Vendor> {
        let rocm = self.hip.as_ref().map(|_| Vendor::Rocm);
        rocm.or(self.cuda.as_ref().map(|_| Vendor::Cuda))
    }
}

impl Facts {
    pub fn torch(&self) -> Option<&Torch> {
        self.python.as_ref()?.torch.as_ref()
    }

    /// Whose tracer a profile needs, if it needs one.
    pub fn needed(&self) -> Option<Vendor> {
        let seen = || {
            self.python.as_ref()?.gpus.as_ref()?.first()?;
            self.torch()?.vendor()
        };
        self.demanded.or_else(seen)
    }
}
