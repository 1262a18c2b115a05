//! `optrace doctor`.

use std::path::PathBuf;
use std::time::Duration;

use super::CHECK_FAILED;
use super::values::{Gpu, TextOrJson};
use crate::doctor::Report;
use crate::support::terminal;

#[derive(clap::Args)]
pub struct Arguments {
    /// The Python to check [default: the first of python3 and python on PATH that has torch]
    #[arg(long, value_name = "PATH", env = "OPTRACE_PYTHON")]
    python: Option<PathBuf>,
    /// Demand a GPU of this kind, and its tracer
    #[arg(long, value_enum, default_value_t = Gpu::Auto)]
    gpu: Gpu,
    #[arg(long, value_enum, default_value_t = TextOrJson::Text)]
    format: TextOrJson,
    /// How long each run of Python may take
    #[arg(long, value_name = "SECONDS", default_value_t = 300, value_parser = clap::value_parser!(u32).range(1..))]
    timeout: u32,
}

impl Arguments {
    pub fn run(self) -> anyhow::Result<u8> {
        let limit = Duration::from_secs(self.timeout.into());
        let report = Report::examine(self.python.as_deref(), self.gpu.vendor(), limit)?;
        terminal::print(&match self.format {
            TextOrJson::Text => report.text(),
            TextOrJson::Json => report.json(),
        })?;
        Ok(if report.is_fit() { 0 } else { CHECK_FAILED })
    }
}
