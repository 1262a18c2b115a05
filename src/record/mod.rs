//! Runs a command with the agent in it, and stores what the agent writes.

pub mod attach;
pub mod collector;
pub mod launcher;
mod processes;
pub mod roofs;
pub mod signals;
pub mod torch_layout;
pub mod tracers;
