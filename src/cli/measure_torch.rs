//! `optrace measure-torch`.

use std::io::{self, Write};
use std::path::PathBuf;

use crate::record::torch_layout;

#[derive(clap::Args)]
pub struct Arguments {
    #[arg(long)]
    torch_folder: PathBuf,
    #[arg(long)]
    torch_version: String,
    #[arg(long)]
    cxx11_abi: u8,
}

impl Arguments {
    pub fn run(self) -> anyhow::Result<()> {
        let row = torch_layout::measure(&self.torch_folder, &self.torch_version, self.cxx11_abi)?;
        Ok(io::stdout().write_all(&row)?)
    }
}
