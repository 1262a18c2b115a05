//! The `optrace` command line.

mod read;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

use crate::doctor;
use crate::record::launcher;
use crate::support::terminal;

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
    Read(read::Command),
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
            terminal::say(&format!("optrace: error: {error:#}"));
            ExitCode::FAILURE
        }
    }
}
