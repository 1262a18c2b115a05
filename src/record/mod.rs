//! `optrace profile`: runs a command with the agent in it, and stores what the agent writes.

pub mod collector;
pub mod cpp_tier;
pub mod launcher;
pub mod tracers;
