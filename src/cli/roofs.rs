//! `optrace roofs`.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};

use crate::record::roofs::{Benchmark, store};
use crate::record::tracers::find;
use crate::support::terminal;

#[derive(clap::Args)]
pub struct Arguments {
    /// Store them with the trace in this folder [default: print them]
    #[arg(short, long, value_name = "FOLDER")]
    output: Option<PathBuf>,
    /// The Python whose torch measures them [default: the first of python3 and python on PATH]
    #[arg(long, value_name = "PATH", env = "OPTRACE_PYTHON")]
    python: Option<PathBuf>,
    /// As torch names it, such as cpu or cuda:1 [default: a GPU if torch sees one]
    #[arg(
        long,
        value_name = "NAME",
        default_value = "auto",
        hide_default_value = true
    )]
    device: String,
    /// Measure again, even if the cache has this device's roofs
    #[arg(long)]
    again: bool,
}

impl Arguments {
    pub fn run(self) -> Result<()> {
        if let Some(folder) = &self.output {
            ensure!(folder.is_dir(), "{} is no folder", folder.display());
        }
        let python = self.python.or_else(|| find::pythons().next());
        let benchmark = Benchmark {
            python: &python.context("there is no python3 on PATH; name one with --python")?,
            device: &self.device,
            visible: None,
            again: self.again,
            is_unasked: false,
        };
        let roofs = benchmark.run().context("cannot measure the roofs")?;
        match self.output {
            Some(folder) => {
                let file = store(&roofs, &folder)?;
                terminal::say(&format!("optrace: wrote {}", file.display()));
            }
            None => terminal::print(&roofs)?,
        }
        Ok(())
    }
}
