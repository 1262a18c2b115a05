//! What the records carry.

/// Refers to the latest [`super::Record::Name`] with that id in the same stream. An operator's name is
/// followed by a NUL and its overload's.
pub type NameId = u32;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub struct Operator {
    pub name: NameId,
    /// Pairs this record with its end, and is unique among open operators. It has 56 bits.
    pub token: u64,
    /// It is an autograd node.
    pub backward: bool,
    pub asynchronous: bool,
    /// Autograd's sequence number; negative if there is none.
    pub sequence: i64,
    /// PyTorch's id of the thread that `sequence` counts on.
    pub sequence_thread: u32,
    /// The `hand_off` of the Python frame that this thread is working for, or 0.
    pub origin: u32,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub struct PythonFrame {
    pub name: NameId,
    /// With its folders. The marker has only its base name.
    pub file: NameId,
    pub line: u32,
    /// The innermost line of the user's own code; 0 if there is none.
    pub user_file: NameId,
    pub user_line: u32,
    pub backend: NameId,
    /// A module's path in its model; otherwise empty.
    pub layer: NameId,
    pub autotuning: bool,
    /// It stands for a range of NVTX or ROCTX that the program opens itself.
    pub annotation: bool,
    /// It is not tied to a call, and ends with [`super::Record::PopAnnotation`].
    pub is_loose: bool,
    pub call: u32,
    /// Nonzero if other threads may name this frame as their origin.
    pub hand_off: u32,
}

/// An optional fact about the stream's next range or call.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Attribute {
    Shapes,
    Dtypes,
    Strides,
    Scalars,
    Source,
    UserSource,
    Compiled,
    /// Unlike those above, it is about the range that has just begun.
    StalledAt,
    /// It is about the innermost range that has a [`Self::Compiled`].
    Reason,
}

/// What a collective's operator was given.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub struct Collective {
    /// Empty if it is not known.
    pub group: NameId,
    /// 0 if it is not known.
    pub group_size: u32,
    pub bytes: Option<u64>,
}

/// What kernels, copies and fills have in common.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub struct Execution {
    pub correlation: u32,
    pub device: u32,
    pub stream: u32,
    pub start: u64,
    pub end: u64,
    /// The graph node that it is a replay of, or 0.
    pub node: u64,
}

/// What the GPU ran. Each side has its own form of a kernel's name.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Work<Name> {
    Kernel(Name, Geometry),
    Copy(Transfer),
    Fill { bytes: u64 },
}

impl<Name> Work<Name> {
    pub fn map_name<Other>(self, convert: impl FnOnce(Name) -> Other) -> Work<Other> {
        match self {
            Self::Kernel(name, shape) => Work::Kernel(convert(name), shape),
            Self::Copy(transfer) => Work::Copy(transfer),
            Self::Fill { bytes } => Work::Fill { bytes },
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Transfer {
    pub bytes: u64,
    pub from: Place,
    pub to: Place,
    pub pageable: bool,
}

/// Memory that the driver handed out or took back.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub struct Allocation {
    pub correlation: u32,
    pub place: Place,
    pub freed: bool,
    pub time: u64,
    pub address: u64,
    pub bytes: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub struct Geometry {
    pub blocks: [u32; 3],
    pub threads: [u32; 3],
    pub registers: u32,
    pub shared_bytes: u32,
    pub local_bytes: u32,
}

/// One end of a copy: a GPU's index, or [`HOST`].
pub type Place = u32;
pub const HOST: Place = u32::MAX;

/// Whether ncu measures a call.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Turn {
    /// The calls that are alike share it.
    pub kind: u32,
    pub is_passed_over: bool,
}
