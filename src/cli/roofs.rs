//! `optrace roofs`.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};

use crate::formats::load::roofs::parse;
use crate::record::roofs::measure;
use crate::support::{files, terminal};
use crate::trace::ROOFS_ENDING;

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
        let text = measure(self.python.as_deref(), &self.device, self.again)?;
        let roofs = parse(text.as_bytes()).context("the benchmark gave no roofs")?;
        let Some(folder) = self.output else {
            return Ok(terminal::print(&text)?);
        };
        let name = roofs
            .device
            .replace(|it: char| !it.is_ascii_alphanumeric(), "_");
        let file = folder.join(name + ROOFS_ENDING);
        files::replace(&file, 0o666, |out| out.write_all(text.as_bytes()))
            .with_context(|| format!("cannot write {}", file.display()))?;
        terminal::say(&format!("optrace: wrote {}", file.display()));
        Ok(())
    }
}
