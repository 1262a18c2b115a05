//! The life of each block of one device in one process.

use std::collections::BTreeMap;

use foldhash::HashSet;

use crate::protocol::records::Fact;
use crate::trace::{MemoryEvent, Text};

pub struct Block<'a> {
    pub bytes: u64,
    /// It is held after the event with this index, and until `freed`.
    pub from: usize,
    pub freed: Option<usize>,
    /// `None` if it is older than the recording.
    pub origin: Option<&'a MemoryEvent>,
    /// What the program uses it for, and in which layer.
    pub purpose: Option<(Fact, Option<Text>)>,
    /// It is a bucket of several layers' gradients, or a mapped file with their parameters.
    pub is_shared: bool,
    /// The first event that says which variable has it.
    pub keeper: Option<&'a MemoryEvent>,
}

impl<'a> Block<'a> {
    pub fn is_held_after(&self, index: usize) -> bool {
        self.from <= index && self.freed.is_none_or(|freed| index < freed)
    }

    /// `is_a_part` says that the tensor's storage starts after the block does.
    fn learn(&mut self, event: &'a MemoryEvent, is_a_part: bool) {
        match self.purpose {
            _ if matches!(event.fact, Fact::Kept | Fact::KeptWithGraph) => {
                self.keeper.get_or_insert(event);
            }
            Some((fact, label @ Some(_))) if fact == event.fact => {
                self.is_shared |= (fact == Fact::Gradient || is_a_part) && label != event.label;
            }
            // An optimizer's state may well hold a parameter.
            Some((fact, _)) if (fact as u32) < event.fact as u32 => {}
            _ => self.purpose = Some((event.fact, event.label)),
        }
    }
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Level {
    pub allocated: u64,
    /// Only a GPU's allocator reserves.
    pub reserved: Option<u64>,
}

pub struct History<'a> {
    pub events: Vec<&'a MemoryEvent>,
    pub blocks: Vec<Block<'a>>,
    /// After each event.
    pub levels: Vec<Level>,
}

impl<'a> History<'a> {
    pub fn of(events: Vec<&'a MemoryEvent>) -> Self {
        let mut blocks: Vec<Block> = Vec::new();
        // By address.
        let (mut held, mut seen) = (BTreeMap::<u64, usize>::new(), HashSet::default());
        for (index, &event) in events.iter().enumerate() {
            let block = |from| Block {
                bytes: event.bytes,
                from,
                freed: None,
                origin: Some(event).filter(|it| it.fact == Fact::Allocated),
                purpose: None,
                is_shared: false,
                keeper: None,
            };
            match event.fact {
                Fact::Failed => {}
                Fact::Allocated | Fact::Earlier | Fact::Freed => {
                    if let Some(old) = held.remove(&event.address) {
                        blocks[old].freed = Some(index);
                    }
                    if event.fact != Fact::Freed {
                        held.insert(event.address, blocks.len());
                        blocks.push(block(index));
                    }
                    seen.insert(event.address);
                }
                _ => match held.range(..=event.address).next_back() {
                    Some((start, &own)) if event.address - start < blocks[own].bytes => {
                        blocks[own].learn(event, *start < event.address);
                    }
                    // Only after a late start does a use tell a size.
                    _ if event.bytes > 0 && seen.insert(event.address) => {
                        let mut older = block(0);
                        older.learn(event, false);
                        held.insert(event.address, blocks.len());
                        blocks.push(older);
                    }
                    _ => {}
                },
            }
        }
        Self {
            levels: levels(&events, &blocks),
            events,
            blocks,
        }
    }

    /// The first and the last time at which it is held.
    pub fn life(&self, block: &Block) -> (u64, u64) {
        let freed = block.freed.map_or(u64::MAX, |it| self.events[it].time);
        (block.origin.map_or(0, |it| it.time), freed)
    }
}

/// The allocator's own total counts, where it is told. It also covers the blocks that we never saw.
fn levels(events: &[&MemoryEvent], blocks: &[Block]) -> Vec<Level> {
    let mut changes = vec![0_i128; events.len()];
    for block in blocks {
        changes[block.from] += i128::from(block.bytes);
        if let Some(freed) = block.freed {
            changes[freed] -= i128::from(block.bytes);
        }
    }
    let (mut held, mut reserved) = (0, None);
    let levels = events.iter().zip(changes).map(|(event, change)| {
        held += change;
        if let Some(totals) = event.totals {
            (held, reserved) = (totals[0].into(), Some(totals[1]));
        }
        Level {
            allocated: held.clamp(0, u64::MAX.into()) as u64,
            reserved,
        }
    });
    levels.collect()
}
