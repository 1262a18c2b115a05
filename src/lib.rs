//! optrace tells which PyTorch operator launched each GPU kernel, and proves that it is right.
//!
//! The product is two programs, `optrace` and `optrace-coverage`. This library exists so that they
//! can share code, and offers only their entry points.

mod analyze;
mod cache;
mod cli;
mod collector;
mod command;
mod diff;
mod doctor;
mod export;
#[path = "../harness/mod.rs"]
mod harness;
mod launcher;
#[path = "agent/layout.rs"]
mod layout;
mod nesting;
mod output;
mod outside;
mod read;
mod rocpd;
mod secrets;
mod shim;
mod summary;
mod trace;
mod wire;

use std::path::Path;
use std::process::ExitCode;

/// Runs `optrace` on this process's arguments.
pub fn profiler_main() -> ExitCode {
    cli::main()
}

/// Runs `optrace-coverage` on this process's arguments.
///
/// `cargo test` passes the `optrace` executable that it built. With `None`, the one beside this
/// program, or else the one on `PATH`, is judged.
pub fn coverage_main(built_profiler: Option<&Path>) -> ExitCode {
    harness::main(built_profiler)
}
