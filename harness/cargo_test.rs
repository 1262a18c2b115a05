//! `cargo test -- FLAGS`: becomes the harness that cargo has just built, beside the profiler.

use std::env;
use std::os::unix::process::CommandExt;
use std::process::Command;

fn main() -> std::io::Result<()> {
    let mut harness = Command::new(env!("CARGO_BIN_EXE_optrace-coverage"));
    Err(harness
        .arg0("cargo test --")
        .args(env::args_os().skip(1))
        .exec())
}
