//! Plumbing that knows nothing of traces. The harness uses it too.

pub mod cache;
pub mod files;
pub mod glob;
pub mod lazy_json;
pub mod memory;
pub mod programs;
pub mod routine;
pub mod secrets;
pub mod small_map;
pub mod terminal;
pub mod text;
pub mod threads;
