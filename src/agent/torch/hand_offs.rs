//! Tells autograd's worker threads which Python scope they are working for. A scope that hands off
//! gets a number, which goes into the debug info that autograd copies to them.

use std::cell::RefCell;
use std::mem::ManuallyDrop;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use super::cxx::debug_info::Guard;
use super::library::{TORCH, Torch};
use crate::spool::tasks;

static LAST_NUMBER: AtomicU32 = AtomicU32::new(0);
/// On all threads, so that most ranges and scopes only read this.
static OPEN: AtomicU32 = AtomicU32::new(0);

struct HandOff {
    _guard: Guard,
    task: u64,
    /// Its own, and those of its task inside it.
    open_scopes: u32,
}

thread_local! {
    /// Outermost first. It has no destructor: scopes can run after those, and a thread that dies
    /// inside a scope must not touch PyTorch's destroyed state.
    static HAND_OFFS: RefCell<ManuallyDrop<Vec<HandOff>>> =
        const { RefCell::new(ManuallyDrop::new(Vec::new())) };
}

/// The number of the scope that this thread is working for, or 0.
#[inline(always)]
pub(super) fn origin(torch: &Torch) -> u32 {
    match OPEN.load(Relaxed) {
        0 => 0,
        _ => torch.debug_info.get(),
    }
}

/// `record` stores the scope's start, given its number or 0.
#[inline(always)]
pub fn open_scope(hands_off: bool, record: impl FnOnce(u32)) {
    let torch = if hands_off { TORCH.get() } else { None };
    let number = torch.map_or(0, |_| LAST_NUMBER.fetch_add(1, Relaxed).wrapping_add(1));
    record(number);
    match torch {
        Some(torch) => begin(torch, number),
        None if OPEN.load(Relaxed) > 0 => count_scope(1),
        None => {}
    }
}

#[inline(always)]
pub fn close_scope() {
    if OPEN.load(Relaxed) > 0 {
        count_scope(-1);
        end_finished();
    }
}

#[cold]
fn begin(torch: &Torch, number: u32) {
    OPEN.fetch_add(1, Relaxed);
    let hand_off = HandOff {
        _guard: torch.debug_info.set(number),
        task: tasks::identity(),
        open_scopes: 1,
    };
    HAND_OFFS.with_borrow_mut(|all| all.push(hand_off));
}

fn count_scope(change: i32) {
    if HAND_OFFS.with_borrow(|all| all.is_empty()) {
        return;
    }
    let task = tasks::identity();
    HAND_OFFS.with_borrow_mut(|all| {
        // Greenlets share a thread, so the innermost one may be another's.
        if let Some(own) = (all.iter_mut()).rfind(|it| it.task == task && it.open_scopes > 0) {
            own.open_scopes = own.open_scopes.wrapping_add_signed(change);
        }
    });
}

/// Guards must end innermost first, so one that ends early waits for the others.
fn end_finished() {
    let take = |all: &mut ManuallyDrop<Vec<HandOff>>| {
        let finished = all.pop_if(|innermost| innermost.open_scopes == 0);
        if all.is_empty() {
            all.shrink_to_fit();
        }
        finished
    };
    while let Some(finished) = HAND_OFFS.with_borrow_mut(take) {
        drop(finished);
        OPEN.fetch_sub(1, Relaxed);
    }
}
