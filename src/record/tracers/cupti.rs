//! NVIDIA's CUPTI, which our own agent runs inside each process. Its records go through the spool.

use std::path::{Path, PathBuf};

use anyhow::Result;

use super::{Launch, Properties, Request, Tracer};
use crate::support::terminal::warn;

/// The CUDA driver loads the library named here as it initialises.
const INJECTION_VARIABLE: &str = "CUDA_INJECTION64_PATH";

pub struct Cupti;

impl Tracer for Cupti {
    fn properties(&self, _: &Request) -> Properties {
        Properties::default()
    }

    fn prepare(&self, launch: &mut Launch, _: &Request, _: &Path) -> Result<()> {
        let agent = &launch.agent;
        let is_other = |path: &Path| ![None, agent.file_name()].contains(&path.file_name());
        match std::env::var_os(INJECTION_VARIABLE).map(PathBuf::from) {
            Some(other) if is_other(&other) => warn(&format!(
                "GPU kernels are not recorded: {INJECTION_VARIABLE} gives CUDA to another tool, {}. Cure: unset it",
                other.display()
            )),
            _ => launch.variables.push((INJECTION_VARIABLE, agent.into())),
        }
        Ok(())
    }
}
