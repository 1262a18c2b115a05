//! rocprofv3's JSON.

pub mod read;
pub mod write;
