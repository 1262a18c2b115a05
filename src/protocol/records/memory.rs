//! What torch's allocators did, and what the program uses their blocks for.

use super::{NameId, Place};
use crate::protocol::named::named;

named! {
    /// `docs/formats.md` describes them. The spool and `census.py` number them in this order.
    #[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
    pub enum Fact {
        Allocated = "allocated",
        Freed = "freed",
        /// It was allocated while the window was closed.
        Earlier = "earlier",
        Failed = "failed",
        Parameter = "parameter",
        Buffer = "buffer",
        Gradient = "gradient",
        OptimizerState = "optimizer_state",
        /// A statement of the user's adds tensors to a variable that has this one.
        Kept = "kept",
        /// The same, and the tensor has an autograd graph.
        KeptWithGraph = "kept_with_graph",
    }
}

impl Fact {
    pub fn numbered(number: u32) -> Option<Self> {
        Self::ALL.get(number as usize).copied()
    }

    /// It comes from the Python tier, and not from an allocator.
    pub fn is_a_use(self) -> bool {
        self as u32 >= Self::Parameter as u32
    }
}

/// One fact about one block.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub struct Memory {
    /// A [`Fact`].
    pub fact: u32,
    pub place: Place,
    /// It rises through the process. Threads' clocks differ too much to order the uses of an address.
    pub number: u64,
    pub address: u64,
    /// 0 where it is not told, as when the host's allocator frees.
    pub bytes: u64,
    /// A GPU allocator's totals afterwards. Both are 0 where they are not told.
    pub allocated: u64,
    pub reserved: u64,
    /// For a use: the layer, or the variable with its line.
    pub label: NameId,
}
