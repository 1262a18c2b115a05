//! What the workload says of each case, as `workloads/optrace_coverage/running.py` writes it.

use std::collections::HashMap;

use serde::Deserialize;

use super::Work;

/// The names of the workload's own ranges all start so.
pub const WORKLOAD_PREFIX: &str = "optrace.";
pub const CASE_PREFIX: &str = "optrace.case ";
pub const MARKED_RANGE: &str = "optrace.marked";
pub const MODULE_PREFIX: &str = "optrace.module ";
pub const CALL_PREFIX: &str = "optrace.call ";

/// The last word of one process on each case that it started.
pub type Log = HashMap<String, CaseLog>;

#[derive(Debug, Clone, Default, Deserialize)]
pub struct CaseLog {
    pub case: String,
    /// False if the process ended inside the case.
    pub done: bool,
    pub error: Option<String>,
    pub marker: Option<ExpectedMarker>,
    /// The GPU tracing libraries in the process, with the last probe.
    pub tracer: Option<String>,
    /// torch.profiler's, in the reference's log.
    #[serde(default)]
    pub events: Vec<Event>,
}

/// The Python-tier marker that a structural case must get.
#[derive(Debug, Clone, Deserialize)]
pub struct ExpectedMarker {
    pub name: String,
    pub location: String,
}

/// One of torch.profiler's raw events.
#[derive(Debug, Clone, Deserialize)]
pub struct Event {
    pub kind: EventKind,
    pub name: String,
    pub start: i64,
    pub end: i64,
    /// An operator's own id; for a CUDA call and its GPU work, CUPTI's correlation id.
    pub id: u64,
    /// The id of the operator that a CUDA call or GPU work belongs to, or 0.
    pub linked: u64,
    /// PyTorch's id, which `forward_thread` refers to.
    pub thread: u64,
    pub os_thread: i64,
    pub scope: u8,
    pub sequence: i64,
    pub forward_thread: u64,
    pub asynchronous: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum EventKind {
    Operator,
    Runtime,
    Gpu,
    GpuAnnotation,
}

impl Event {
    pub fn as_work(&self) -> Work {
        match self.name.split_once(' ') {
            Some(("Memcpy", _)) => Work::Copy,
            Some(("Memset", _)) => Work::Fill,
            _ => Work::of_dispatch(&self.name),
        }
    }

    /// Other events on the host, such as the tracer's own overhead, can have a call's id.
    pub fn is_a_call(&self) -> bool {
        self.name.starts_with("cu") || self.name.starts_with("hip")
    }

    pub fn launches_a_kernel(&self) -> bool {
        self.name.contains("Launch") && self.name.contains("Kernel")
    }
}

/// The case that the process ended in, if any.
pub fn interrupted(log: &Log) -> Option<&str> {
    let unfinished = log.values().find(|logged| !logged.done);
    unfinished.map(|logged| &*logged.case)
}
