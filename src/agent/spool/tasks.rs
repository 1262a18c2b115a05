//! Notices that a thread has gone on to another task or greenlet, before the next record that
//! depends on it.
//!
//! Event loops enter a task's context for each of its steps, and greenlets swap contexts. Both
//! raise a counter in Python's thread state, so the hot path only compares one word.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use crate::cpython::thread_state::{self, ThreadState};
use crate::protocol::records::{Record, Switch};
use crate::sys;

/// The key of a greenlet that has no Python frame, and has opened no scope.
const NAMELESS: u64 = 1;
/// A value that the counter never has.
const UNSEEN: u64 = u64::MAX;
static CONSTANT: AtomicU64 = AtomicU64::new(0);

/// One stream's view of its thread.
#[repr(C)]
pub struct Watch {
    /// The main thread's counter. Another's state can be freed at any time, so it gets [`CONSTANT`]:
    /// with an `expected` of 0 it is left alone, and with [`UNSEEN`] it is asked for its state.
    counter: &'static AtomicU64,
    expected: u64,
    known: Option<Box<Known>>,
}

struct Known {
    is_main: bool,
    /// The counter's value at `last`.
    seen: u64,
    first_greenlet: u64,
    last: Switch,
}

impl Default for Watch {
    fn default() -> Self {
        Self {
            counter: &CONSTANT,
            expected: UNSEEN,
            known: None,
        }
    }
}

impl Watch {
    /// An operator's end is found by its token, wherever it comes.
    #[inline(always)]
    pub fn may_have_switched(&self, next: &Record) -> bool {
        use Record::{
            Begin, Enter, HandOver, Launch, Memory, Node, Pop, PopAnnotation, Push, Suspend, Wait,
        };
        matches!(
            next,
            Begin(_)
                | Push(_)
                | Pop
                | PopAnnotation
                | Wait { .. }
                | Suspend { .. }
                | HandOver(_)
                | Enter(_)
                | Launch { .. }
                | Memory(_)
                | Node(_)
        ) && self.counter.load(Relaxed) != self.expected
    }

    /// The record to write, with its text, if the thread is in another task than at the last one.
    #[inline(always)]
    pub fn look(&mut self, opens_scope: bool) -> Option<(Record, Vec<u8>)> {
        let state = ThreadState::own();
        if let Some((state, known)) = state.zip(self.known.as_ref())
            && state.switches() == known.seen
        {
            return None;
        }
        self.look_closely(state, opens_scope)
    }

    #[cold]
    fn look_closely(
        &mut self,
        state: Option<ThreadState>,
        opens_scope: bool,
    ) -> Option<(Record, Vec<u8>)> {
        let is_native = |state: &ThreadState| state.is_fresh() && !state.has_frame();
        let Some(state) = state.filter(|state| self.known.is_some() || !is_native(state)) else {
            // Python did not start this thread, or has ended. Autograd's threads pay nothing.
            if self.known.is_none() && thread_state::has_started() {
                self.expected = 0;
            }
            return None;
        };
        let greenlet = state.greenlet(opens_scope);
        let known = self.known.get_or_insert_with(|| {
            Box::new(Known {
                is_main: sys::thread_id() == u64::from(std::process::id()),
                seen: UNSEEN,
                first_greenlet: greenlet.unwrap_or(UNSEEN),
                last: Switch {
                    keys: vec![Switch::THREAD],
                    coroutines: Vec::new(),
                },
            })
        });
        // A greenlet without a name can get one without a switch.
        known.seen = greenlet.map_or(UNSEEN, |_| state.switches());
        if known.is_main {
            // SAFETY: the main thread's state is static, or in CPython 3.10 lasts until Python ends.
            #[expect(unsafe_code)]
            let counter = unsafe { state.counter() };
            (self.counter, self.expected) = (counter, known.seen);
        }
        let mut keys: Vec<_> = state.entered_contexts().collect();
        keys.push(match greenlet {
            Some(first) if first == known.first_greenlet => Switch::THREAD,
            other => other.unwrap_or(NAMELESS),
        });
        keys.reverse();
        let coroutines = if keys.len() > 1 {
            state.coroutines().collect()
        } else {
            Vec::new()
        };
        let now = Switch { keys, coroutines };
        (now != known.last).then(|| {
            let keys = now.keys.len() as u32;
            known.last = now;
            (Record::Switch { keys }, known.last.text())
        })
    }
}

/// Tells the calling task from the others on its thread. It is the same as a scope opens and as it
/// closes, and only then may it be asked for.
pub fn identity() -> u64 {
    let key =
        |state: ThreadState| (state.entered_contexts().next()).or_else(|| state.greenlet(true));
    ThreadState::own().and_then(key).unwrap_or(NAMELESS)
}
