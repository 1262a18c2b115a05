//! Runs the command under another tool, which records the GPU's work inside our live ranges:
//! `rocprofv3` on AMD, and `ncu` for counters on NVIDIA. That work then joins our own databases.

mod choice;
mod collectives;
pub mod find;
mod join;
pub mod ncu;
pub mod rocprofv3;
mod session;
mod store;

use std::path::Path;

use anyhow::{Context, Result};

pub use choice::{Gpu, choose};
pub use session::{Ending, Session, flag_unjoined};

use crate::protocol::settings::Detail;

pub enum Tool {
    Rocprofv3 {
        program: rocprofv3::Rocprofv3,
        /// Why the command's torch may not run under it.
        clash: Option<String>,
    },
    Ncu(ncu::Ncu),
    /// The user has started a tool of their own around us.
    Users,
    /// rocprofv3 is needed, and is not there.
    Missing,
}

impl Tool {
    /// What the agent must do for it.
    pub fn details(&self) -> &'static [Detail] {
        match self {
            Self::Rocprofv3 { .. } => &[Detail::OutsideTracer, Detail::Roctx],
            Self::Ncu(_) => &[Detail::OutsideTracer, Detail::Nvtx],
            Self::Users | Self::Missing => &[Detail::OutsideTracer],
        }
    }
}

/// What the tool is to record, besides kernels.
#[derive(Clone, Default)]
pub struct Request {
    pub counters: Vec<String>,
    /// Globs. If there are any, only the work inside the ranges that match is wanted.
    pub selection: Vec<String>,
    pub api_calls: bool,
    pub allocations: bool,
    /// Our ranges cover only a part of the run.
    pub is_windowed: bool,
}

/// Whether `program FLAG` succeeds, and all that it prints.
fn ask(program: &Path, flag: &str) -> Result<(bool, String)> {
    let command = duct::cmd!(program, flag).stdin_null().stderr_to_stdout();
    let output = command.stdout_capture().unchecked().run();
    let output = output.with_context(|| format!("cannot run {}", program.display()))?;
    let text = String::from_utf8_lossy(&output.stdout).into_owned();
    Ok((output.status.success(), text))
}

/// Refuses a counter that is not among the `known`, which `listing` prints.
fn unknown_counter(counter: &str, known: &[&str], listing: &str) -> anyhow::Error {
    let base = counter.split('.').next().unwrap_or_default();
    let hint = match similar::get_close_matches(base, known, 3, 0.8).join(", ") {
        near if near.is_empty() => near,
        near => format!(" (it has {near})"),
    };
    anyhow::anyhow!("this GPU has no counter {counter}{hint}. Cure: choose from `{listing}`")
}
