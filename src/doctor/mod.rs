//! `optrace doctor`: finds what a profile needs, tries one, and gives each problem its cure.

mod child;
mod diagnose;
mod facts;
mod gather;
mod report;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;

use crate::record::tracers::Gpu;
use crate::support::terminal;
use diagnose::Status;
use facts::Vendor;

/// As in the harness, the exit status for an unfit environment.
const HAS_PROBLEM: u8 = 3;

#[derive(clap::Args)]
pub struct Arguments {
    /// The Python to check [default: the first of python3 and python on PATH that has torch]
    #[arg(long, value_name = "PATH", env = "OPTRACE_PYTHON")]
    python: Option<PathBuf>,
    /// Demand a GPU of this kind, and its tracer
    #[arg(long, value_enum, default_value_t = Gpu::Auto)]
    gpu: Gpu,
    #[arg(long, value_enum, default_value_t = Format::Text)]
    format: Format,
    /// How long each run of Python may take
    #[arg(long, value_name = "SECONDS", default_value_t = 300, value_parser = clap::value_parser!(u32).range(1..))]
    timeout: u32,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    Json,
}

impl Arguments {
    /// Gives the exit status.
    pub fn run(self) -> Result<u8> {
        let demanded = match self.gpu {
            Gpu::Auto => None,
            Gpu::Cuda => Some(Vendor::Cuda),
            Gpu::Rocm => Some(Vendor::Rocm),
        };
        let limit = Duration::from_secs(self.timeout.into());
        let facts = gather::facts(self.python.as_deref(), demanded, limit)?;
        let checks = diagnose::checks(&facts);
        terminal::print(&match self.format {
            Format::Text => report::text(&checks),
            Format::Json => report::json(&checks, &facts),
        })?;
        let has_problem = checks.iter().any(|check| check.status == Status::Problem);
        Ok(if has_problem { HAS_PROBLEM } else { 0 })
    }
}
