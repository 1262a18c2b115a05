//! Tells whose GPU the command uses, and so which tracer records it.

use std::env;
use std::ffi::OsStr;
use std::path::Path;

use anyhow::{Result, ensure};

use super::cupti::Cupti;
use super::find::{self, Torch};
use super::ncu::{self, Ncu};
use super::rocprofv3::{self, Rocprofv3};
use super::untraced::Untraced;
use super::{Request, Tracer};
use crate::protocol::settings::{Detail, Window};

#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Vendor {
    Cuda,
    Rocm,
}

impl Vendor {
    pub fn platform(self) -> &'static str {
        match self {
            Self::Cuda => "CUDA",
            Self::Rocm => "ROCm",
        }
    }

    /// The driver's device.
    pub fn device(self) -> &'static str {
        match self {
            Self::Cuda => ncu::DEVICE,
            Self::Rocm => rocprofv3::DEVICE,
        }
    }
}

/// Refuses what the tracer cannot do. It spells out the sets in `request`.
pub fn choose(
    demanded: Option<Vendor>,
    program: &OsStr,
    request: &mut Request,
) -> Result<Box<dyn Tracer>> {
    let (is_rocm, torch) = match demanded {
        Some(Vendor::Cuda) => (false, None),
        Some(Vendor::Rocm) => (true, guess_rocm(program).1),
        None => guess_rocm(program),
    };
    let counts = request.counts();
    let is_required = counts || demanded == Some(Vendor::Rocm);
    let emits = request.wants(Detail::Roctx) || request.wants(Detail::Nvtx);
    let is_under_a_tool = [rocprofv3::RUNNING_VARIABLE, ncu::RUNNING_VARIABLE]
        .iter()
        .any(|name| env::var_os(name).is_some());
    if !is_required {
        if emits && (is_rocm || is_under_a_tool) || is_rocm && is_under_a_tool {
            return Ok(Box::new(Untraced::UsersTool));
        } else if !is_rocm {
            return Ok(Box::new(Cupti));
        }
    }
    ensure!(
        !is_under_a_tool,
        "optrace would start rocprofv3 or ncu, but already runs under one. Cure: run it alone, or use --emit"
    );
    ensure!(
        !request.window.is_some_and(Window::recurs),
        "--standby and --every do not work on ROCm or with --counters, as the GPU's tracer would run all the time. Cure: use --steps or --duration"
    );
    let (maker, device) = match is_rocm {
        true => ("AMD", rocprofv3::DEVICE),
        false => ("NVIDIA", ncu::DEVICE),
    };
    ensure!(
        !counts || demanded.is_some() || exists(device) || exists("/dev/dxg"),
        "--counters needs a GPU, and there is no {maker} GPU here ({device} is missing). Cure: run on a machine with one, or give the container its GPU"
    );
    if !is_rocm {
        return Ok(Box::new(Ncu::accept(request)?));
    }
    ensure!(
        !request.wants(Detail::Nvtx),
        "--emit nvtx does not work with --gpu rocm, whose ranges are ROCTX"
    );
    let Some(tracer) = Rocprofv3::find(torch.as_ref()) else {
        ensure!(!is_required, rocprofv3::MISSING);
        return Ok(Box::new(Untraced::Missing(rocprofv3::MISSING)));
    };
    tracer.accept(request)?;
    Ok(Box::new(tracer))
}

/// Whether the command seems to use ROCm, and the torch that it is likely to import.
fn guess_rocm(program: &OsStr) -> (bool, Option<Torch>) {
    if let Some(torch) = find::interpreter(program).and_then(|python| Torch::of(&python)) {
        return (torch.hip.is_some(), Some(torch));
    }
    let torch = find::pythons().find_map(|python| Torch::of(&python));
    // A script may turn to a Python that we cannot foresee.
    let is_rocm = torch.as_ref().is_some_and(|torch| torch.hip.is_some())
        || exists(rocprofv3::DEVICE) && !exists(ncu::DEVICE) && rocprofv3::locate(None).is_some();
    (is_rocm, torch)
}

fn exists(device: &str) -> bool {
    Path::new(device).exists()
}
