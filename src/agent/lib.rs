//! The agent: the library inside the profiled process, which writes events to the spool.
//!
//! It has no dependencies, so that `build.rs` can compile it with one `rustc` call. A module that
//! needs `unsafe` says why at its top, and offers safe functions to the others.

#![deny(unsafe_code)]

mod cpython;
mod cuda;
mod emit;
mod ffi;
mod late;
mod memory;
#[allow(dead_code, reason = "the collector and the readers use the rest")]
#[path = "../protocol/mod.rs"]
mod protocol;
mod python;
mod spool;
mod sys;
mod termination;
mod torch;
mod window;
