//! Tells whether a call lies inside an open one with the same key.
//!
//! An open call is known by the frame that made it. So another thread's or greenlet's call is never
//! taken for an outer one.

use std::sync::{Mutex, MutexGuard, PoisonError};

use super::interpreter::{Interpreter, Object};
use super::place::Place;

#[derive(Clone, Copy, PartialEq)]
struct Open {
    key: u64,
    /// We hold a reference, so that no other frame gets this address.
    frame: Object,
    place: Option<Place>,
}

// SAFETY: the pointers are only compared.
unsafe impl Send for Open {}

/// No Python code may run while this is held.
fn open_calls() -> MutexGuard<'static, Vec<Open>> {
    static OPEN: Mutex<Vec<Open>> = Mutex::new(Vec::new());
    OPEN.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Runs `repeat` if this frame or one of its callers is in a call with this key and place, and else
/// `first`.
///
/// # Safety
/// The caller holds the GIL, and `frame` is null or running.
pub unsafe fn choose(
    python: &Interpreter,
    key: u64,
    frame: Object,
    place: Option<Place>,
    first: &dyn Fn() -> Object,
    repeat: &dyn Fn() -> Object,
) -> Object {
    let ours = Open { key, frame, place };
    // SAFETY: the caller's promise. A running frame keeps its callers alive.
    unsafe {
        let mut outer = frame;
        let may_repeat = (open_calls().iter()).any(|open| (open.key, open.place) == (key, place));
        while may_repeat && !outer.is_null() {
            if open_calls().contains(&Open {
                frame: outer,
                ..ours
            }) {
                return repeat();
            }
            outer = (python.caller_frame)(outer);
            (python.release)(outer);
        }
        (python.retain)(frame);
        open_calls().push(ours);
        let result = first();
        let mut calls = open_calls();
        if let Some(index) = calls.iter().rposition(|&open| open == ours) {
            calls.swap_remove(index);
        }
        drop(calls);
        (python.release)(frame);
        result
    }
}
