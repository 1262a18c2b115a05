//! Keeps a graph's launches outside the window from spoiling the times of its last one inside.
//!
//! CUPTI points each node's timer at a new record as it launches the graph, and takes the timers out
//! if the node's kind is off. With all kinds off it does neither, so later launches overwrite the ends in
//! records that it has not yet handed over. So the first such launch has fills switched on.

use std::cell::Cell;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;

use super::cupti::data::Handle;
use crate::protocol::nesting::hash::Map;
use crate::sys::sync::Dormant;

thread_local! {
    static IS_CLEARING: Cell<bool> = const { Cell::new(false) };
}

#[derive(Default)]
pub struct Timers {
    /// The executables whose last launch was in the window.
    set: Dormant<Map<Handle, ()>>,
    /// How many launches are taking their timers out.
    clearing: AtomicU32,
}

impl Timers {
    pub fn are_being_cleared(&self) -> bool {
        self.clearing.load(SeqCst) > 0
    }

    pub fn launch_inside(&self, executable: Handle) {
        self.set.wake().insert(executable, ());
    }

    /// Returns whether this launch must clear its timers. [`Self::end_launch`] must follow.
    pub fn launch_outside(&self, executable: Handle) -> bool {
        let clears = self.forget(executable);
        IS_CLEARING.set(clears);
        self.clearing.fetch_add(clears.into(), SeqCst);
        clears
    }

    /// Returns whether this thread's launch has cleared them.
    pub fn end_launch(&self) -> bool {
        let has_cleared = IS_CLEARING.replace(false);
        self.clearing.fetch_sub(has_cleared.into(), SeqCst);
        has_cleared
    }

    /// Returns whether its timers were set.
    pub fn forget(&self, executable: Handle) -> bool {
        (self.set.get()).is_some_and(|mut set| set.remove(&executable).is_some())
    }
}
