//! Notices that a thread has left a TorchScript function which has not ended.
//!
//! A function that waits for a future goes on in another thread, and its caller can return before
//! that thread tells of the end. So each thread lists the functions that it has begun, and gives
//! them up once it is found outside the interpreter.

use std::cell::Cell;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use super::cxx::callbacks::RecordFunction;
use crate::protocol::records::Record;
use crate::spool;

/// `torch::jit::in_torchscript_runtime`.
pub type IsInterpreting = extern "C" fn() -> bool;

/// Those inside so many others are not listed. They leave together with these.
const MOST: usize = 8;

/// The length of all threads' lists, so that other programs only read this.
static LISTED: AtomicUsize = AtomicUsize::new(0);

/// It has no destructor, as operators can run after those.
struct Scripts {
    /// Outermost first.
    tokens: [Cell<u64>; MOST],
    count: Cell<usize>,
    /// Where the C stack was as the outermost began.
    depth: Cell<usize>,
    is_interpreting: Cell<Option<IsInterpreting>>,
}

thread_local! {
    static SCRIPTS: Scripts = const {
        Scripts {
            tokens: [const { Cell::new(0) }; MOST],
            count: Cell::new(0),
            depth: Cell::new(0),
            is_interpreting: Cell::new(None),
        }
    };
}

impl Scripts {
    fn suspend(&self) {
        let count = self.count.take();
        LISTED.fetch_sub(count, Relaxed);
        for token in self.tokens[..count].iter().map(Cell::get) {
            spool::record(|stream| stream.write(Record::Suspend { token }));
        }
    }
}

/// The next range to begin on this thread is a TorchScript function's.
#[inline(never)]
pub fn announce(record: &RecordFunction, is_interpreting: IsInterpreting) {
    let depth = (&raw const record).addr();
    SCRIPTS.with(|scripts| {
        // The interpreter is running again, but a function that it calls is deeper in the stack.
        if scripts.count.get() == 0 || depth >= scripts.depth.get() {
            scripts.suspend();
            scripts.depth.set(depth);
            scripts.is_interpreting.set(Some(is_interpreting));
        }
        if let Some(free) = scripts.tokens.get(scripts.count.get()) {
            free.set(record.token());
            scripts.count.update(|count| count + 1);
            LISTED.fetch_add(1, Relaxed);
        }
    });
}

/// Comes before each new range, and between two pieces of a pool's work.
#[inline(always)]
pub fn check() {
    #[cold]
    fn check_listed() {
        SCRIPTS.with(|scripts| {
            let has_left = || (scripts.is_interpreting.get()).is_some_and(|ask| !ask());
            if scripts.count.get() > 0 && has_left() {
                scripts.suspend();
            }
        });
    }
    if LISTED.load(Relaxed) > 0 {
        check_listed();
    }
}

/// Comes with the end of any range.
#[inline(always)]
pub fn end(token: u64) {
    #[cold]
    fn end_listed(token: u64) {
        SCRIPTS.with(|scripts| {
            let last = scripts.count.get().checked_sub(1);
            if let Some(last) = last.filter(|&last| scripts.tokens[last].get() == token) {
                scripts.count.set(last);
                LISTED.fetch_sub(1, Relaxed);
            }
        });
    }
    if LISTED.load(Relaxed) > 0 {
        end_listed(token);
    }
}
