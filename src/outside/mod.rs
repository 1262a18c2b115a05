//! Runs the command under another tool, which records the GPU's work inside our live ranges:
//! `rocprofv3` on AMD, and `ncu` for counters on NVIDIA. That work then joins our own databases.

pub mod find;
pub mod ncu;
pub mod rocprofv3;

use std::path::Path;

use anyhow::{Context, Result};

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
