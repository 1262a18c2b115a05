//! The harness: it plans cases, runs them under torch.profiler and under a profiler, and judges each.
//!
//! It knows the profiler only as a command that leaves files, and reads those with code of its own.

#![deny(unsafe_code)]

mod cli;
mod evidence;
mod gate;
mod judge;
mod model;
mod plan;
mod report;
mod run;
mod self_test;
mod sweep;

fn main() -> std::process::ExitCode {
    cli::main()
}
