//! Chooses the tool that records the GPU's work, and refuses what that tool cannot do.

use std::env;
use std::ffi::OsStr;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use rustix::fs::{Access, access};

use super::find::{self, Torch};
use super::ncu::{self, Ncu};
use super::rocprofv3::{self, Rocprofv3};
use super::{Request, Tool};
use crate::protocol::settings::{Detail, Window};

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Gpu {
    /// By the command's torch, or else by the machine's GPU
    Auto,
    /// NVIDIA: CUPTI, or ncu for counters
    Cuda,
    /// AMD: rocprofv3
    Rocm,
}

/// `None` leaves the GPU to our own agent. `request` holds the counters of all passes.
pub fn choose(
    gpu: Gpu,
    program: &OsStr,
    request: &Request,
    details: &[Detail],
    window: Option<Window>,
) -> Result<Option<Tool>> {
    let python = find::interpreter(program).filter(|_| gpu != Gpu::Cuda);
    let commands_torch = python.and_then(|python| Torch::of(&python));
    let is_certain = commands_torch.is_some();
    let torch = commands_torch.or_else(|| {
        let mut pythons = ["python3", "python"]
            .into_iter()
            .filter(|_| gpu != Gpu::Cuda);
        pythons.find_map(|name| Torch::of(&find::on_path(name.as_ref())?))
    });
    let exists = |device: &str| Path::new(device).exists();
    // A script may turn to a Python that we cannot foresee.
    let is_amd_machine =
        || exists(rocprofv3::DEVICE) && !exists(ncu::DEVICE) && rocprofv3::locate(None).is_some();
    let is_rocm = match gpu {
        Gpu::Auto => {
            torch.as_ref().is_some_and(|torch| torch.hip.is_some())
                || !is_certain && is_amd_machine()
        }
        chosen => chosen == Gpu::Rocm,
    };

    let counts = !request.counters.is_empty();
    let emits = details.contains(&Detail::Roctx) || details.contains(&Detail::Nvtx);
    let is_under_a_tool = [rocprofv3::RUNNING_VARIABLE, ncu::RUNNING_VARIABLE]
        .iter()
        .any(|name| env::var_os(name).is_some());
    if !counts && gpu != Gpu::Rocm {
        if emits && (is_rocm || is_under_a_tool) || is_rocm && is_under_a_tool {
            return Ok(Some(Tool::Users));
        } else if !is_rocm {
            return Ok(None);
        }
    }
    ensure!(
        !is_under_a_tool,
        "optrace would start rocprofv3 or ncu, but already runs under one. Cure: run it alone, or use --emit"
    );
    ensure!(
        window != Some(Window::Standby),
        "--standby does not work on ROCm or with --counters, as the GPU's tracer would run all the time. Cure: use --steps or --duration"
    );
    if counts && gpu == Gpu::Auto {
        let (vendor, device) = if is_rocm {
            ("AMD", rocprofv3::DEVICE)
        } else {
            ("NVIDIA", ncu::DEVICE)
        };
        ensure!(
            exists(device) || exists("/dev/dxg"),
            "--counters needs a GPU, and there is no {vendor} GPU here ({device} is missing). Cure: run on a machine with one, or give the container its GPU"
        );
    }
    if is_rocm {
        ensure!(
            !details.contains(&Detail::Nvtx),
            "--emit nvtx does not work with --gpu rocm, whose ranges are ROCTX"
        );
        amd(torch, gpu == Gpu::Rocm || counts, request).map(Some)
    } else {
        nvidia(request).map(Some)
    }
}

fn amd(torch: Option<Torch>, is_required: bool, request: &Request) -> Result<Tool> {
    let Some(program) = Rocprofv3::find(torch.as_ref()) else {
        ensure!(!is_required, rocprofv3::MISSING);
        return Ok(Tool::Missing);
    };
    ensure!(
        !(request.allocations && program.is_before_7),
        "--allocations needs ROCm 7, and {} is ROCm 6's",
        program.path.display()
    );
    if !request.counters.is_empty() {
        if access(rocprofv3::DEVICE, Access::READ_OK | Access::WRITE_OK)
            == Err(rustix::io::Errno::ACCESS)
        {
            bail!(
                "this user has no permission to open {}. Cure: join the group that owns it, mostly `render`",
                rocprofv3::DEVICE
            );
        }
        program.check(&request.counters)?;
    }
    let clash = torch.and_then(|torch| program.clash(&torch));
    Ok(Tool::Rocprofv3 { program, clash })
}

fn nvidia(request: &Request) -> Result<Tool> {
    for (is_wanted, flag) in [
        (request.api_calls, "--api-calls"),
        (request.allocations, "--allocations"),
    ] {
        ensure!(
            !is_wanted,
            "{flag} does not work with --counters on NVIDIA, as ncu records only kernels. Cure: record them in another run"
        );
    }
    let program = Ncu::find().context(ncu::MISSING)?;
    program.check(&request.counters)?;
    Ok(Tool::Ncu(program))
}
