//! What the workload says of each case, as `workloads/optrace_coverage/running.py` writes it.
//!
//! A folder that release 0.1.0 kept has only the measured round's events, and their plain fields.

use std::collections::{BTreeMap, HashMap};
use std::fmt;

use serde::Deserialize;
use serde_json::Value;

use super::Work;

/// The names of the workload's own ranges all start so.
pub const WORKLOAD_PREFIX: &str = "optrace.";
pub const CASE_PREFIX: &str = "optrace.case ";
pub const BEGIN_PREFIX: &str = "optrace.begin ";
pub const END_PREFIX: &str = "optrace.end ";
pub const MARKED_RANGE: &str = "optrace.marked";
pub const MODULE_PREFIX: &str = "optrace.module ";
/// The names of the ranges that it opens through NVTX start so.
pub const NVTX_PREFIX: &str = "nvtx.";
pub const CALL_PREFIX: &str = "optrace.call ";
/// A range of one such name lies around a graph's capture and around its replays.
pub const GRAPH_PREFIX: &str = "optrace.graph ";

/// The last word of one process on each case that it started.
pub type Log = HashMap<String, CaseLog>;

#[derive(Debug, Clone, Default, Deserialize)]
pub struct CaseLog {
    pub case: String,
    /// False if the process ended inside the case.
    pub done: bool,
    pub error: Option<String>,
    pub marker: Option<ExpectedMarker>,
    /// The bytes of the case's collective.
    pub payload: Option<u64>,
    /// The function that it compiles, as `name (file:line)`, and dynamo's reason for doing so again.
    pub compiled: Option<String>,
    pub reason: Option<String>,
    /// The line at which it stalls on purpose.
    pub stall: Option<String>,
    pub results: Option<Vec<Digest>>,
    #[serde(default)]
    pub timed: Vec<Timed>,
    /// Every thread that can have run an operator.
    #[serde(default)]
    pub threads: Vec<u64>,

    /// With the timing probe: the GPU's timer as each kernel of known length began and ended.
    #[serde(default)]
    pub spins: Vec<(u64, u64)>,
    pub spin_kernel: Option<SpinKernel>,
    /// The nanoseconds of a small step, and of a task beside it that no profiler sees.
    pub pace: Option<(u64, u64)>,
    /// The same in the reference's process, before its profiler.
    pub plain_pace: Option<(u64, u64)>,
    /// Under torch.profiler with shapes and stacks.
    pub detailed_pace: Option<(u64, u64)>,

    /// With the last probe: the GPU tracing libraries in the process, and facts about the process.
    pub tracer: Option<String>,
    #[serde(default)]
    pub process: BTreeMap<String, String>,
    /// With every case: the modules of `--import`.
    #[serde(default)]
    pub imported: Vec<String>,

    /// With `--profiler torch-profiler`: the name of the exported trace, and `key_averages()`.
    pub exported: Option<String>,
    #[serde(default)]
    pub averages: Vec<Average>,

    /// The rest is the reference's.
    #[serde(default)]
    pub events: Vec<Event>,
    /// The workload's lines that ran, as `folder/file:line`. Empty if none were traced.
    #[serde(default)]
    pub lines: Vec<String>,
    /// The base names of the other files that ran, but for torch's.
    #[serde(default)]
    pub libraries: Vec<String>,
    #[serde(default)]
    pub has_shapes: bool,
}

impl CaseLog {
    /// From the first of the workload's ranges to the last, in the reference.
    pub fn duration_ns(&self) -> Option<u64> {
        let own = self
            .events
            .iter()
            .filter(|it| it.kind == EventKind::Operator && it.name.starts_with(WORKLOAD_PREFIX));
        let start = own.clone().map(|it| it.start).min()?;
        Some(own.map(|it| it.end).max()?.abs_diff(start))
    }

    /// Whether all of the case was watched, and not only its measured round.
    pub fn is_whole(&self) -> bool {
        !self.threads.is_empty()
    }
}

/// A row of `key_averages()`, with its times in nanoseconds.
#[derive(Debug, Clone, Default, Deserialize)]
pub struct Average {
    pub name: String,
    pub on_gpu: bool,
    pub count: i64,
    pub total: i64,
    /// On the host: the time outside its children, and that of the GPU work that it launched itself.
    pub own: i64,
    pub launched: i64,
}

/// The Python-tier marker that a structural case must get.
#[derive(Debug, Clone, Deserialize)]
pub struct ExpectedMarker {
    pub name: String,
    pub location: String,
}

/// A tensor or a plain value that a case computed.
#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
pub struct Digest {
    /// `float32[4, 4]`, or a Python type.
    pub form: String,
    /// Of all its bytes; `None` if they cannot be read.
    pub checksum: Option<u32>,
    /// Of floating-point values: the sum of their magnitudes, and a weighted sum.
    pub sums: Option<(f64, f64)>,
    #[serde(default)]
    pub not_finite: u64,
}

/// Readings of the workload's clock around a range, and inside it.
#[derive(Debug, Clone, Deserialize)]
pub struct Timed {
    pub name: String,
    pub thread: u64,
    pub outer: (u64, u64),
    pub inner: Option<(u64, u64)>,
}

/// What the driver says of the kernel of known length.
#[derive(Debug, Clone, Deserialize)]
pub struct SpinKernel {
    pub symbol: String,
    pub launch: Launch,
    pub scratch: u64,
}

/// How a kernel was launched, or how much a copy or fill moved.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct Launch {
    /// In blocks.
    pub grid: [u64; 3],
    pub block: [u64; 3],
    pub registers: u64,
    pub shared: u64,
    pub bytes: u64,
}

impl fmt::Display for Launch {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self {
            grid,
            block,
            registers,
            shared,
            bytes,
        } = self;
        if (*grid, *block) == Default::default() {
            return write!(f, "{bytes} bytes");
        }
        write!(
            f,
            "grid {grid:?}, block {block:?}, {registers} registers, {shared} bytes of shared memory"
        )
    }
}

/// One of torch.profiler's raw events.
#[derive(Debug, Clone, Default, Deserialize)]
pub struct Event {
    pub kind: EventKind,
    pub name: String,
    pub start: i64,
    pub end: i64,
    /// An operator's own id; for a CUDA call and its GPU work, CUPTI's correlation id.
    pub id: u64,
    /// The id of the operator that a CUDA call or GPU work belongs to, or 0.
    #[serde(default)]
    pub linked: u64,
    /// PyTorch's id, which `forward_thread` refers to.
    pub thread: u64,
    /// For GPU work, its stream.
    pub os_thread: i64,
    #[serde(default)]
    pub scope: u8,
    #[serde(default = "no_sequence")]
    pub sequence: i64,
    #[serde(default)]
    pub forward_thread: u64,
    #[serde(default)]
    pub asynchronous: bool,
    /// Of an operator of the dispatcher's. It is empty if this torch does not tell which.
    pub overload: Option<String>,
    pub shapes: Option<Value>,
    pub dtypes: Option<Value>,
    /// Of each dense tensor.
    pub strides: Option<Value>,
    /// Each input that is an integer, a truth value or a short list of those.
    pub scalars: Option<Vec<Value>>,
    /// The judge found that torch.profiler mixed its inputs up with others'.
    #[serde(skip)]
    pub has_wrong_inputs: bool,
    /// An index into [`CaseLog::lines`].
    pub line: Option<usize>,
    /// The workload uses the first GPU.
    #[serde(default)]
    pub device: u64,
    pub launch: Option<Launch>,
}

fn no_sequence() -> i64 {
    -1
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum EventKind {
    #[default]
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

    pub fn length(&self) -> u64 {
        self.end.saturating_sub(self.start).max(0).cast_unsigned()
    }
}

/// The case that the process ended in, if any.
pub fn interrupted(log: &Log) -> Option<&str> {
    let unfinished = log.values().find(|logged| !logged.done);
    unfinished.map(|logged| &*logged.case)
}
