//! The records of a process, and what they share.

use super::messages::{Numbers, Pattern};
use super::{Details, Id, Text};
use crate::protocol::named::named;

/// AMD's formats have no records for fills, so a fill is a copy with this name.
pub const FILL_NAME: &str = "MEMORY_FILL";

/// Nanoseconds, as the input gave them.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Time {
    pub start: u64,
    pub end: u64,
}

impl Time {
    pub fn between(start: u64, end: u64) -> Self {
        Self { start, end }
    }

    /// The part of it that lies in `outer`. If there is none, it ends before it starts, or as it does.
    pub fn within(self, outer: Self) -> Self {
        Self::between(self.start.max(outer.start), self.end.min(outer.end))
    }

    /// The duration; `None` if it ends before it starts.
    pub fn ns(self) -> Option<u64> {
        self.end.checked_sub(self.start)
    }
}

/// A range, a mark or an API call: something that a thread did.
#[derive(Debug, Clone, Copy)]
pub struct Region {
    pub time: Time,
    /// rocpd's `stack_id`.
    pub id: u64,
    pub thread: u32,
    pub label: Id<Label>,
    pub(super) numbers: Numbers,
    /// The region around it.
    pub parent: Option<Id<Region>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Label {
    pub kind: RegionKind,
    /// As in rocpd: `MARKER_CORE_RANGE_API`.
    pub category: Text,
    pub pattern: Pattern,
    pub details: Details,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum RegionKind {
    /// Pushed and popped.
    Range,
    /// Started and stopped.
    ProcessRange,
    Mark,
    Call(Domain),
}

impl RegionKind {
    /// `function` is the ROCTX function or the API's, where the input names it.
    pub fn of(category: &str, function: &str) -> Self {
        match (Domain::of(category), function) {
            (Domain::Marker, _)
                if category.contains("_CONTROL_") || category.contains("_NAME_") =>
            {
                Self::Call(Domain::Marker)
            }
            (Domain::Marker, "roctxGetThreadId") => Self::Call(Domain::Marker),
            (Domain::Marker, "roctxMarkA") => Self::Mark,
            (Domain::Marker, "roctxProcessRangeA" | "roctxRangeStartA") => Self::ProcessRange,
            (Domain::Marker, _) => Self::Range,
            (domain, _) => Self::Call(domain),
        }
    }

    /// The ROCTX function that stands for it; `None` for a call.
    pub fn function(self) -> Option<&'static str> {
        match self {
            Self::Range => Some("roctxThreadRangeA"),
            Self::ProcessRange => Some("roctxProcessRangeA"),
            Self::Mark => Some("roctxMarkA"),
            Self::Call(_) => None,
        }
    }

    pub fn is_range(self) -> bool {
        matches!(self, Self::Range | Self::ProcessRange)
    }

    pub fn domain(self) -> Domain {
        match self {
            Self::Call(domain) => domain,
            _ => Domain::Marker,
        }
    }
}

named! {
    /// rocprofv3's groups of records, in the order of its summaries.
    #[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
    pub enum Domain {
        Hsa = "HSA_API",
        /// CUDA's calls too: AMD's formats have no other place for them.
        Hip = "HIP_API",
        Marker = "MARKER_API",
        Kernel = "KERNEL_DISPATCH",
        Copy = "MEMORY_COPY",
        Scratch = "SCRATCH_MEMORY",
        Rccl = "RCCL_API",
        Allocation = "MEMORY_ALLOCATION",
        Rocdecode = "ROCDECODE_API",
        Rocjpeg = "ROCJPEG_API",
        Other = "OTHER_API",
    }
}

impl Domain {
    /// Of a region's category.
    pub fn of(category: &str) -> Self {
        let family = category.split('_').next().unwrap_or_default();
        match &*family.to_ascii_uppercase() {
            "MARKER" | "ROCTX" | "" => Self::Marker,
            "HIP" | "CUDA" => Self::Hip,
            "HSA" => Self::Hsa,
            "RCCL" => Self::Rccl,
            "ROCDECODE" => Self::Rocdecode,
            "ROCJPEG" => Self::Rocjpeg,
            _ => Self::Other,
        }
    }

    /// Its array in rocprofv3's JSON, and its category in timelines.
    pub fn key(self) -> String {
        self.name().to_ascii_lowercase()
    }
}

/// A kernel, copy, fill or allocation.
#[derive(Debug, Clone, Copy)]
pub struct Work {
    pub time: Time,
    /// The id that it borrowed from its launch; 0 if that is unknown.
    pub id: u64,
    /// A kernel's dispatch id, or an allocation's address.
    pub number: u64,
    /// The launching thread; 0 if that is unknown.
    pub thread: u32,
    pub activity: Id<Activity>,
    /// The call or range that has its id.
    pub launch: Option<Id<Region>>,
    /// For a graph's work whose `launch` is the range that captured it: the innermost range around
    /// the graph's launch.
    pub replayed_in: Option<Id<Region>>,
}

impl Work {
    /// Nothing is known yet of its launch.
    pub fn new(activity: Id<Activity>, time: Time) -> Self {
        Self {
            time,
            id: 0,
            number: 0,
            thread: 0,
            activity,
            launch: None,
            replayed_in: None,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum WorkKind {
    Kernel,
    Copy,
    Fill,
    Allocation,
    Scratch,
}

impl WorkKind {
    pub fn of_copy(name: &str) -> Self {
        if name == FILL_NAME {
            Self::Fill
        } else {
            Self::Copy
        }
    }

    pub fn domain(self) -> Domain {
        match self {
            Self::Kernel => Domain::Kernel,
            Self::Copy | Self::Fill => Domain::Copy,
            Self::Allocation => Domain::Allocation,
            Self::Scratch => Domain::Scratch,
        }
    }
}

/// All of a piece of work that repeats.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Activity {
    pub kind: WorkKind,
    /// A kernel's display name, a copy's direction, or an allocation's operation.
    pub name: Text,
    /// A kernel's raw symbol, where the input has it; else `name`.
    pub symbol: Text,
    /// The name that `rocprofv3 --kernel-rename` gave it.
    pub rename: Option<Text>,
    /// Where it ran, or a copy's destination.
    pub agent: u32,
    /// A copy's source.
    pub source: u32,
    pub queue: u64,
    pub stream: u64,
    pub bytes: u64,
    /// A copy from or to host memory that is not pinned.
    pub pageable: bool,
    pub shape: Shape,
}

impl Activity {
    pub fn new(kind: WorkKind, name: Text) -> Self {
        Self {
            kind,
            name,
            symbol: name,
            rename: None,
            agent: 0,
            source: 0,
            queue: 0,
            stream: 0,
            bytes: 0,
            pageable: false,
            shape: Shape::default(),
        }
    }
}

/// A kernel's launch shape and resources.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Shape {
    /// In work-items.
    pub grid: [u64; 3],
    pub workgroup: [u64; 3],
    pub lds: u64,
    pub scratch: u64,
    pub registers: Registers,
}

impl Shape {
    /// As NVIDIA's tools give it, with the grid counted in blocks.
    pub fn of_blocks(grid: [u64; 3], block: [u64; 3], shared_bytes: u64, registers: u64) -> Self {
        Self {
            grid: [0, 1, 2].map(|axis| grid[axis].saturating_mul(block[axis])),
            workgroup: block,
            lds: shared_bytes,
            scratch: 0,
            registers: Registers {
                vector: registers,
                ..Registers::default()
            },
        }
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Registers {
    pub vector: u64,
    pub accumulator: u64,
    pub scalar: u64,
}

/// One hardware counter's value, or one instance's, for one kernel.
#[derive(Debug, Clone, Copy)]
pub struct Counter {
    pub work: Id<Work>,
    pub name: Text,
    pub value: f64,
}

/// Each kind of allocation record: its operation, and its `type` and `level` in rocpd.
pub const ALLOCATIONS: [(&str, &str, &str); 8] = [
    ("MEMORY_ALLOCATION_ALLOCATE", "ALLOC", "REAL"),
    ("MEMORY_ALLOCATION_VMEM_ALLOCATE", "ALLOC", "VIRTUAL"),
    ("MEMORY_ALLOCATION_FREE", "FREE", "REAL"),
    ("MEMORY_ALLOCATION_VMEM_FREE", "FREE", "VIRTUAL"),
    ("MEMORY_ALLOCATION_REALLOCATE", "REALLOC", "REAL"),
    ("SCRATCH_MEMORY_ALLOC", "ALLOC", "SCRATCH"),
    ("SCRATCH_MEMORY_FREE", "FREE", "SCRATCH"),
    ("SCRATCH_MEMORY_ASYNC_RECLAIM", "RECLAIM", "SCRATCH"),
];
