//! Records what torch's allocators hand out and take back.
//!
//! While a window is closed it keeps only the net change, and writes that as the window opens. So a
//! window knows all that is held.

mod allocators;

use std::collections::BTreeMap;
use std::mem;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicU32, AtomicU64};
use std::sync::{Mutex, OnceLock};

use crate::protocol::records::{Fact, Memory, Place, Record};
use crate::protocol::settings::Detail;
use crate::spool::{self, run};
use crate::sys;
use crate::sys::sync::{Leaked, lock};

const OFF: u8 = 0;
const CLOSED: u8 = 1;
const OPEN: u8 = 2;

static STATE: AtomicU8 = AtomicU8::new(OFF);
static OPENINGS: AtomicU32 = AtomicU32::new(0);
static NUMBER: AtomicU64 = AtomicU64::new(0);
static HOOKED: OnceLock<Result<(), String>> = OnceLock::new();
/// A forked child makes its own.
static CHANGE: Leaked<Mutex<Change>> = Leaked::none();

/// Since the window closed.
#[derive(Default)]
struct Change {
    /// Blocks from before.
    freed: Vec<(Place, u64)>,
    /// The bytes of the new ones, by place and address.
    held: BTreeMap<(Place, u64), u64>,
}

impl Change {
    fn add(&mut self, fact: Fact, block: &Memory) {
        let key = (block.place, block.address);
        match fact {
            Fact::Allocated => drop(self.held.insert(key, block.bytes)),
            Fact::Freed if self.held.remove(&key).is_none() => self.freed.push(key),
            _ => {}
        }
    }

    fn facts(self) -> impl Iterator<Item = (Fact, Memory)> {
        let freed = self.freed.into_iter().map(|key| (Fact::Freed, key, 0));
        let held = (self.held.into_iter()).map(|(key, bytes)| (Fact::Earlier, key, bytes));
        freed.chain(held).map(|(fact, (place, address), bytes)| {
            let block = Memory {
                place,
                address,
                bytes,
                ..Memory::default()
            };
            (fact, block)
        })
    }
}

/// Listens to the allocators from now on, if the run asks for that. The window must wait meanwhile.
pub fn start(may_patch: bool) -> Result<(), String> {
    extern "C" fn start_anew() {
        CHANGE.clear();
    }
    if !Detail::Memory.is_wanted() {
        return Ok(());
    } else if !may_patch {
        return Err("OPTRACE_NO_PATCHES is set".to_owned());
    }
    let hook = || {
        sys::in_forked_child(start_anew);
        allocators::listen(heard)
    };
    let result = HOOKED.get_or_init(hook).clone();
    switch(spool::is_in_window());
    result
}

pub fn switch(open: bool) {
    if HOOKED.get().is_none() {
        return;
    }
    // A later run of a process that has joined late knows nothing of this one.
    let wanted = match Detail::Memory.is_wanted() {
        true if open => OPEN,
        true if !run::is_late() => CLOSED,
        _ => OFF,
    };
    let mut change = lock(CHANGE.get_or_default());
    if wanted == OPEN && STATE.load(Relaxed) != OPEN {
        OPENINGS.fetch_add(1, Relaxed);
        for (fact, block) in mem::take(&mut *change).facts() {
            spool::record_shared(|stream| stream.write(numbered(fact, block)));
        }
    }
    STATE.store(wanted, Relaxed);
}

/// Tells each time that memory is recorded from the others; 0 while it is not.
pub fn opening() -> u32 {
    match STATE.load(Relaxed) {
        OPEN => OPENINGS.load(Relaxed),
        _ => 0,
    }
}

/// Says what the program uses a block for.
pub fn describe(fact: Fact, block: Memory, label: &[u8]) {
    spool::record_name(label, |label| numbered(fact, Memory { label, ..block }));
}

#[inline(always)]
fn numbered(fact: Fact, block: Memory) -> Record {
    Record::Memory(Memory {
        fact: fact as u32,
        number: NUMBER.fetch_add(1, Relaxed) + 1,
        ..block
    })
}

/// A GPU's allocator holds its lock meanwhile, and the host's has the block. So the numbers of one
/// address are in order.
fn heard(fact: Fact, block: Memory) {
    let state = STATE.load(Relaxed);
    if state == OPEN || state == CLOSED && !is_put_off(fact, &block) {
        let record = numbered(fact, block);
        spool::record(
            #[inline(always)]
            |stream| stream.write(record),
        );
    }
}

/// It is not, if the window has opened meanwhile.
#[inline(never)]
fn is_put_off(fact: Fact, block: &Memory) -> bool {
    let mut change = lock(CHANGE.get_or_default());
    let is_closed = STATE.load(Relaxed) != OPEN;
    if is_closed {
        change.add(fact, block);
    }
    is_closed
}

#[cfg(test)]
mod tests {
    use super::*;
    use Fact::*;

    #[test]
    fn a_closed_window_leaves_only_the_net_change() {
        let mut change = Change::default();
        for (fact, address, bytes) in [
            (Allocated, 1, 10),
            (Freed, 2, 0),
            (Allocated, 2, 20),
            (Freed, 1, 0),
            (Failed, 0, 99),
        ] {
            let block = Memory {
                address,
                bytes,
                ..Memory::default()
            };
            change.add(fact, &block);
        }
        let left = change
            .facts()
            .map(|(fact, it)| (fact, it.address, it.bytes));
        assert_eq!(Vec::from_iter(left), [(Freed, 2, 0), (Earlier, 2, 20)]);
    }
}
