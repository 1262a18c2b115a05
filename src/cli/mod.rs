//! The `optrace` command line. Each command's file turns its flags into plain settings.

mod afterwards;
mod analyze;
mod attach;
mod completions;
mod diff;
mod doctor;
mod export;
mod load;
mod measure_torch;
mod parts;
mod profile;
mod roofs;
mod summary;
mod values;

use std::process::ExitCode;

use clap::{CommandFactory, Parser};

use crate::support::terminal;

/// The exit status when a threshold is not met, or the machine is unfit. Bad input is 1, and usage 2.
const CHECK_FAILED: u8 = 3;

/// Tells which PyTorch operator launched each GPU kernel.
#[derive(Parser)]
#[command(name = "optrace", version)]
enum Command {
    /// Run a command, and write one rocpd database per process that used PyTorch or a GPU
    Profile(profile::Arguments),
    /// Record a running job for a while, and leave it running
    Attach(attach::Arguments),
    /// Print the layout of a torch that the agent does not know. The Python tier calls this
    #[command(hide = true)]
    MeasureTorch(measure_torch::Arguments),
    /// Show where the kernels of a trace came from: the ledger, call trees and tables
    Analyze(analyze::Arguments),
    /// Print rocprofv3's summary tables for a trace
    Summary(summary::Arguments),
    /// Write a trace in another format
    Export(export::Arguments),
    /// Show the operators, layers and kernels that changed from trace A to trace B
    Diff(diff::Arguments),
    /// Measure what this machine's device can compute and move at best, for `analyze --by roofline`
    Roofs(roofs::Arguments),
    /// Check this machine: Python, torch, the compiler, GPUs and tracers. Record one operator as a trial
    Doctor(doctor::Arguments),
    /// Print the script with which a shell completes commands and flags
    Completions(completions::Arguments),
}

pub fn main() -> ExitCode {
    let status = match Command::parse() {
        Command::Profile(arguments) => arguments.run(),
        Command::Attach(arguments) => arguments.run().map(|()| 0),
        Command::MeasureTorch(arguments) => arguments.run().map(|()| 0),
        Command::Analyze(arguments) => arguments.run(),
        Command::Summary(arguments) => arguments.run().map(|()| 0),
        Command::Export(arguments) => arguments.run().map(|()| 0),
        Command::Diff(arguments) => arguments.run(),
        Command::Roofs(arguments) => arguments.run().map(|()| 0),
        Command::Doctor(arguments) => arguments.run(),
        Command::Completions(arguments) => arguments.run(Command::command()).map(|()| 0),
    };
    ExitCode::from(status.unwrap_or_else(|error| {
        terminal::say(&format!("optrace: error: {error:#}"));
        1
    }))
}
