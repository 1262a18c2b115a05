//! What torch's allocators did in a process.

use std::borrow::Cow;

use anyhow::{Context, Result};
use foldhash::HashSet;
use serde::{Deserialize, Serialize};

use super::{Id, Process, Region, Text};
use crate::protocol::records::Fact;

/// One fact about one block.
#[derive(Debug, Clone, Copy)]
pub struct MemoryEvent {
    pub fact: Fact,
    /// The order in its process.
    pub number: u64,
    pub time: u64,
    pub thread: u32,
    /// Torch's index of the GPU; `None` for the host.
    pub device: Option<u32>,
    pub address: u64,
    /// 0 if it is not told.
    pub bytes: u64,
    /// What a GPU's allocator has allocated and reserved afterwards.
    pub totals: Option<[u64; 2]>,
    pub label: Option<Text>,
    /// The innermost on its thread.
    pub range: Option<Id<Region>>,
}

/// Its `extdata`, as it is stored.
#[derive(Serialize, Deserialize)]
pub struct MemoryExtdata<'a> {
    #[serde(borrow)]
    pub tensor: Cow<'a, str>,
    pub number: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub device: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub allocated: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reserved: Option<u64>,
    #[serde(borrow, default, skip_serializing_if = "str::is_empty")]
    pub label: Cow<'a, str>,
}

impl MemoryExtdata<'_> {
    pub fn fact(&self) -> Result<Fact> {
        let known = Fact::ALL.into_iter().find(|it| it.name() == self.tensor);
        known.with_context(|| format!("`{}` is nothing that a tensor does", self.tensor))
    }
}

impl Process {
    /// [`super::Draft::finish`] turns the id in `range` into [`MemoryEvent::range`].
    pub fn add_memory(&mut self, event: MemoryEvent, range: u64) {
        self.memory.push(event);
        self.memory_ranges.push(range);
    }

    /// Keeps the events of a stretch of time, and what was held at its start.
    pub fn cut_memory(&mut self, is_inside: impl Fn(u64) -> bool) {
        let events = &mut self.memory;
        let end = events.iter().rposition(|it| is_inside(it.time));
        events.truncate(end.map_or(0, |last| last + 1));
        let start = events.iter().position(|it| is_inside(it.time)).unwrap_or(0);
        let (mut gone, mut held) = (HashSet::default(), Vec::new());
        for event in events[..start].iter().rev() {
            let block = (event.device, event.address);
            let fact = match event.fact {
                _ if gone.contains(&block) => continue,
                Fact::Failed => continue,
                Fact::Allocated => Fact::Earlier,
                fact => fact,
            };
            if !fact.is_a_use() {
                gone.insert(block);
            }
            held.extend((fact != Fact::Freed).then_some(MemoryEvent {
                fact,
                time: events[start].time,
                totals: None,
                range: None,
                ..*event
            }));
        }
        events.splice(..start, held.into_iter().rev());
    }
}
