//! `optrace completions`.

use anyhow::Result;
use clap_complete::Shell;

use crate::support::{terminal, text};

#[derive(clap::Args)]
pub struct Arguments {
    shell: Shell,
}

impl Arguments {
    pub fn run(self, mut command: clap::Command) -> Result<()> {
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut command, "optrace", &mut script);
        Ok(terminal::print(&text::decode(&script))?)
    }
}
