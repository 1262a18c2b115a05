//! `optrace build-shim`.

use std::io::{self, Write};
use std::path::PathBuf;

use crate::record::cpp_tier;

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
        let library = cpp_tier::build(&self.torch_folder, &self.torch_version, self.cxx11_abi)?;
        Ok(io::stdout().write_all(library.as_os_str().as_encoded_bytes())?)
    }
}
