//! A record of rocprofv3's JSON. Its fields are in the order of their names, as all others in the file.

use std::borrow::Cow;

use serde::Serialize;
use serde_json::value::RawValue;

/// Of any kind, each of which has only some of the fields.
#[derive(Default, Serialize)]
pub struct Record<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub address: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub agent_id: Option<Handle>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub allocation_size: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bytes: Option<u64>,
    pub correlation_id: Correlation,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dispatch_info: Option<Dispatch>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dst_agent_id: Option<Handle>,
    pub end_timestamp: u64,
    pub kind: usize,
    pub operation: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub optrace: Option<Cow<'a, RawValue>>,
    /// In rocprofv3, that of a C structure.
    pub size: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub src_agent_id: Option<Handle>,
    pub start_timestamp: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stream_id: Option<Handle>,
    pub thread_id: u32,
}

#[derive(Default, Serialize)]
pub struct Correlation {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ancestor: Option<u64>,
    pub external: u64,
    pub internal: u64,
}

#[derive(Serialize)]
pub struct Dispatch {
    pub agent_id: Handle,
    pub dispatch_id: u64,
    pub grid_size: Size,
    pub group_segment_size: u64,
    pub kernel_id: u64,
    pub private_segment_size: u64,
    pub queue_id: Handle,
    pub workgroup_size: Size,
}

#[derive(Serialize)]
pub struct Size {
    x: u64,
    y: u64,
    z: u64,
}

impl From<[u64; 3]> for Size {
    fn from([x, y, z]: [u64; 3]) -> Self {
        Self { x, y, z }
    }
}

#[derive(Serialize)]
pub struct Handle {
    handle: u64,
}

pub fn handle(handle: u64) -> Handle {
    Handle { handle }
}
