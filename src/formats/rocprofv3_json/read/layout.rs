//! The parts of rocprofv3's JSON that are read, as they are stored.

use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use crate::trace::{About, Time};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Deserialize)]
pub struct Handle {
    pub handle: u64,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Metadata {
    pub node: Node,
    pub pid: Option<u64>,
    pub command: Vec<String>,
    pub optrace: Option<Ours>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Node {
    pub hostname: String,
}

#[derive(Deserialize)]
pub struct Ours {
    pub format: u32,
    pub process: About,
}

#[derive(Deserialize)]
pub struct Agent {
    pub id: Handle,
    /// 1 for a CPU, 2 for a GPU.
    #[serde(rename = "type")]
    pub kind: u32,
    pub node_id: u32,
    #[serde(default)]
    pub name: String,
    #[serde(default)]
    pub product_name: String,
}

#[derive(Deserialize)]
pub struct CounterName {
    pub id: Handle,
    pub name: String,
}

#[derive(Deserialize)]
pub struct Kind {
    pub kind: String,
    #[serde(default)]
    pub operations: Vec<String>,
}

/// A marker's text or a kernel's new name, with the id by which records refer to it.
#[derive(Deserialize)]
pub struct NumberedText {
    pub key: u64,
    pub value: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Symbol {
    pub kernel_name: String,
    pub formatted_kernel_name: Option<String>,
    pub arch_vgpr_count: u64,
    pub accum_vgpr_count: u64,
    pub sgpr_count: u64,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Correlation {
    pub internal: u64,
    pub external: u64,
    /// Not written before ROCm 7.
    pub ancestor: Option<u64>,
}

/// Any of `buffer_records`.
#[derive(Default, Deserialize)]
pub struct Record {
    pub kind: u32,
    pub operation: u32,
    pub correlation_id: Correlation,
    pub start_timestamp: u64,
    pub end_timestamp: u64,
    #[serde(default)]
    pub thread_id: u32,
    pub dispatch_info: Option<Dispatch>,
    #[serde(default)]
    pub stream_id: Handle,
    #[serde(default)]
    pub queue_id: Handle,
    #[serde(default, alias = "dst_agent_id")]
    pub agent_id: Handle,
    #[serde(default)]
    pub src_agent_id: Handle,
    #[serde(default, alias = "allocation_size")]
    pub bytes: u64,
    /// A number, a handle or hexadecimal text.
    #[serde(default)]
    pub address: Value,
    /// Its `extdata`, in our exports.
    pub optrace: Option<Box<RawValue>>,
}

impl Record {
    pub fn time(&self) -> Time {
        Time::between(self.start_timestamp, self.end_timestamp)
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default)]
pub struct Size {
    pub x: u64,
    pub y: u64,
    pub z: u64,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Hash, Deserialize)]
pub struct Dispatch {
    pub agent_id: Handle,
    pub kernel_id: usize,
    #[serde(default)]
    pub queue_id: Handle,
    #[serde(default)]
    pub dispatch_id: u64,
    #[serde(default)]
    pub private_segment_size: u64,
    #[serde(default)]
    pub group_segment_size: u64,
    #[serde(default)]
    pub workgroup_size: Size,
    #[serde(default)]
    pub grid_size: Size,
}

#[derive(Deserialize)]
pub struct Counted {
    pub dispatch_data: DispatchData,
    pub records: Vec<CounterValue>,
    #[serde(default)]
    pub thread_id: u32,
}

#[derive(Deserialize)]
pub struct DispatchData {
    pub dispatch_info: Dispatch,
    #[serde(default)]
    pub correlation_id: Correlation,
    #[serde(default)]
    pub start_timestamp: u64,
    #[serde(default)]
    pub end_timestamp: u64,
}

#[derive(Deserialize)]
pub struct CounterValue {
    pub counter_id: Handle,
    pub value: f64,
}
