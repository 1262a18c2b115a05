//! The rows of `--memory`. They are allocations with a category of their own.

use anyhow::Result;

use super::{Event, Placement, Writer};
use crate::protocol::nesting::text::Text;
use crate::protocol::records::{Fact, HOST, Memory};
use crate::trace::{MemoryExtdata, Time};

/// What the collector has of one record.
pub struct Block {
    pub fact: Fact,
    pub block: Memory,
    pub label: Option<Text>,
    /// The id of the innermost range, or 0.
    pub range: u64,
    pub thread: u64,
    pub time: u64,
}

impl Block {
    pub fn has_totals(&self) -> bool {
        self.block.reserved > 0 || (self.fact == Fact::Failed && self.block.place != HOST)
    }
}

impl Writer {
    /// It names no agent, as AMD's agents are not numbered as torch's devices are.
    pub fn write_block(&mut self, row: &Block) -> Result<()> {
        let block = &row.block;
        let has_totals = row.has_totals();
        let extdata = MemoryExtdata {
            tensor: row.fact.name().into(),
            number: block.number,
            device: Some(block.place).filter(|&place| place != HOST),
            allocated: has_totals.then_some(block.allocated),
            reserved: has_totals.then_some(block.reserved),
            label: row.label.as_deref().unwrap_or_default().into(),
        };
        let event = Event {
            category: "TENSOR_MEMORY",
            id: row.range,
            parent: row.range,
            external: 0,
        };
        let at = Placement {
            thread: row.thread,
            time: Time::between(row.time, row.time),
            queue: 0,
            stream: 0,
            event: self.event(&event, &extdata)?,
        };
        let action = match row.fact {
            Fact::Allocated | Fact::Earlier => Some("ALLOC"),
            Fact::Freed => Some("FREE"),
            _ => None,
        };
        self.allocation(&at, None, (action, "VIRTUAL"), [block.address, block.bytes])
    }
}
