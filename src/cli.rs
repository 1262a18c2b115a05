//! The `optrace` command line.

use std::process::ExitCode;

use clap::{Parser, Subcommand};

use crate::{command, doctor, launcher, output};

/// Tells which PyTorch operator launched each GPU kernel.
#[derive(Parser)]
#[command(name = "optrace", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    #[command(flatten)]
    Record(launcher::Command),
    #[command(flatten)]
    Read(command::Command),
    /// Check this machine: Python, torch, the compiler, GPUs and tracers. Record one operator as a trial
    Doctor(doctor::Arguments),
}

pub fn main() -> ExitCode {
    let status = match Cli::parse().command {
        Command::Record(command) => command.run(),
        Command::Read(command) => command.run(),
        Command::Doctor(arguments) => arguments.run(),
    };
    match status {
        Ok(status) => ExitCode::from(status),
        Err(error) => {
            output::say(&format!("optrace: error: {error:#}"));
            ExitCode::FAILURE
        }
    }
}
