//! The CSV tables of rocprofv3 and rocprof-compute.

pub mod read;
pub mod write;
