//! Decides what a run is to check, and with which inputs. It starts no process.

mod discovery;
pub mod recipes;
mod sample;
pub mod workload;

pub use discovery::{Choice, Discovery};
