//! optrace tells which PyTorch operator launched each GPU kernel, and proves that it is right.
//!
//! The product is two programs, `optrace` and `optrace-coverage`. This library is the first of
//! them, and the little that the second shares with it. It is no interface for other programs.

#![deny(unsafe_code)]

mod analyze;
mod cli;
mod doctor;
pub mod foreign;
mod formats;
#[allow(dead_code, reason = "the agent compiles it too, and uses the rest")]
mod protocol;
mod record;
pub mod support;
mod trace;

pub use cli::main;
