//! The CSV tables of rocprofv3 and rocprof-compute.

pub mod read;
pub mod write;

use serde::{Deserialize, Serialize};

use crate::trace::WorkExtdata;

/// What rocprofv3's files have no column for, of a kernel or a copy. Its id and its times tell which.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
#[serde(default)]
struct WorkNote {
    start: u64,
    end: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    bytes: Option<u64>,
    #[serde(flatten)]
    extdata: WorkExtdata,
}
