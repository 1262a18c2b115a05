//! The trace model: what readers produce, and what analysis and the harness consume.

use std::path::PathBuf;
use std::rc::Rc;

/// One recorded process. Ids and thread numbers mean something only within it.
#[derive(Debug, Clone, Default)]
pub struct Process {
    pub file: PathBuf,
    /// Tells one `optrace profile` from another.
    pub run: Option<String>,
    pub ranges: Vec<Range>,
    pub work: Vec<Work>,
    /// Records known to be lost.
    pub dropped: u64,
    /// Why the trace is partial; empty if it is whole.
    pub problems: Vec<String>,
    pub warnings: Vec<String>,
}

/// A marker range.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Range {
    pub id: u64,
    /// The range around it on its thread, or 0.
    pub parent: u64,
    pub thread: u64,
    pub start: u64,
    pub end: u64,
    /// The marker, in the wire format.
    pub message: String,
    /// The process ended inside this range.
    pub unfinished: bool,
}

/// A kernel, copy or fill.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Work {
    pub kind: WorkKind,
    pub owner: Owner,
    pub start: u64,
    pub end: u64,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum WorkKind {
    Kernel(Rc<KernelName>),
    Copy,
    Fill,
}

#[derive(Debug, PartialEq, Eq)]
pub struct KernelName {
    pub symbol: String,
    pub display: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Owner {
    /// The index, in [`Process::ranges`], of the innermost range at its launch.
    Range(usize),
    OutsideAnyRange,
    NoLaunchRecord,
}
