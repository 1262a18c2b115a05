//! The spool's layout, compiled into both the agent, which writes it, and the collector.
//!
//! A process owns a folder holding one control file and a stream per thread. A stream is a run of
//! segment files, `<stream>.<segment>`. All files are arrays of native-endian 64-bit words.

#![allow(dead_code, reason = "each side uses its own half")]

mod layout;
mod memory;
mod parts;
mod switch;
#[cfg(test)]
mod tests;

pub use layout::*;
pub use memory::{Fact, Memory};
pub use parts::*;
pub use switch::Switch;

/// Names the folder under which each process creates its own.
pub const SPOOL_VARIABLE: &str = "OPTRACE_SPOOL";
/// The first word of every file. Its last byte is the layout's version.
pub const MAGIC: u64 = u64::from_be_bytes(*b"optrace2");

/// Word positions in the control file.
pub mod control {
    pub const FILE: &str = "process";
    pub const PID: usize = 1;
    pub const PARENT_PID: usize = 2;
    pub const STARTED: usize = 3;
    /// Records that could not be written, or that CUPTI lost.
    pub const DROPPED: usize = 4;
    /// When the process reached an orderly exit, or left the run; 0 until then.
    pub const FINISHED: usize = 5;
    /// 1 once the process holds a POSIX lock on this file.
    pub const LOCKED: usize = 6;
    /// Faults in our hooks that were kept from the program.
    pub const FAULTS: usize = 7;
    /// 1 while the process has a window open.
    pub const WINDOW_OPEN: usize = 8;
    /// 1 in a worker of a pool or of a DataLoader.
    pub const WORKER: usize = 9;
    /// When SIGTERM ended the process, after all its GPU records were written; otherwise 0.
    pub const TERMINATED: usize = 10;
    /// When the process stopped recording because the run reached its size limit; otherwise 0.
    pub const STOPPED: usize = 11;
    /// 1 in a process that was started without us. It takes no lock, and lives on after [`FINISHED`].
    pub const LATE: usize = 12;
    pub const WORDS: usize = 16;
}

/// Word positions in a segment's header, and the values of its state.
pub mod segment {
    pub const TID: usize = 1;
    /// The position after the last whole record.
    pub const COMMITTED: usize = 2;
    pub const STATE: usize = 3;
    pub const HEADER_WORDS: usize = 8;

    pub const OPEN: u64 = 0;
    /// The stream goes on in the next segment, which exists.
    pub const CONTINUED: u64 = 1;
    /// The stream ends here.
    pub const CLOSED: u64 = 2;

    pub fn file_name(stream: u32, segment: u32) -> String {
        format!("{stream}.{segment}")
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Record {
    /// Defines a name. Like the next three, it is followed by text.
    Name(NameId),
    /// The demangled form of a name.
    Demangled(NameId),
    /// The product name of the GPU with this index.
    Device(u32),
    /// Its text is a [`super::note`].
    Note,
    Attribute(Attribute, NameId),
    /// Describes the stream's innermost range.
    Collective(Collective),
    /// Describes the range that the stream begins next.
    Turn(Turn),
    Begin(Operator),
    End {
        token: u64,
        /// The autograd node with the operator's sequence number was made while it ran.
        made_node: bool,
    },
    Push(PythonFrame),
    Pop,
    PopAnnotation,
    /// The stream's next records come from another task. Its text is a [`Switch`] with so many keys.
    Switch {
        keys: u32,
    },
    /// The thread has left this operator, which ends elsewhere.
    Suspend {
        token: u64,
    },
    /// A future will end the innermost `record_function` range with this name.
    HandOver(NameId),
    /// A call of the CUDA runtime starts.
    Enter(NameId),
    /// Like [`Self::Enter`], for a call that waits for the GPU. It does not own what it launches.
    Wait {
        name: NameId,
        /// It is a copy, which waits only if its host memory is pageable.
        if_pageable: bool,
    },
    Leave,
    /// A graph node is captured from this thread's work.
    Node(u64),
    NodeCopy {
        node: u64,
        original: u64,
    },
    Allocation(Allocation),
    Memory(Memory),
    /// The driver was asked for GPU work. If `due`, a missing record of it is lost data.
    Launch {
        correlation: u32,
        due: bool,
    },
    /// No record of that launch will come: it failed, or its loss is already counted.
    Cancel {
        correlation: u32,
    },
    Work(Execution, Work<NameId>),
}

/// A record, with where and when it was written.
pub struct Event {
    pub stream: u32,
    pub thread: u64,
    pub time: u64,
    pub record: Record,
    pub text: Vec<u8>,
}
