//! What changed between two sets of steps: those of two traces, or of two parts of one run.

pub mod names;
pub mod noise;
pub mod step;
mod sweep;
pub mod tables;
pub mod usage;
