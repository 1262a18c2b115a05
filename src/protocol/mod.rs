//! What the agent and the collector agree on. Both compile these files.

pub mod details;
pub mod marker;
pub mod named;
pub mod nesting;
pub mod note;
pub mod records;
pub mod scalars;
pub mod settings;
pub mod step_time;
pub mod waits;
