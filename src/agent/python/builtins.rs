//! Hooks a built-in function or method in place, through the pointer in its definition.
//!
//! Such a function is not told through which object it was called, so each gets an entry point of
//! its own.

#![expect(unsafe_code, reason = "it patches definitions")]

use std::ffi::c_int;
use std::ptr;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use super::hook::Hook;
use crate::cpython::calls::{Arguments, Method};
use crate::cpython::{Gil, Object, Owned};
use crate::sys::sync::Leaked;

/// Python's conventions for calling C take two to four words, all in registers. So one signature
/// passes on any of them, and the callee ignores the words that it has no use for.
type Function = extern "C" fn(usize, usize, usize, usize) -> Option<Owned>;

/// The convention with a fifth word.
const METH_METHOD: c_int = 0x200;

macro_rules! entry_points {
    ($($row:literal)*) => {
        [$([
            call::<$row, 0>, call::<$row, 1>, call::<$row, 2>, call::<$row, 3>,
            call::<$row, 4>, call::<$row, 5>, call::<$row, 6>, call::<$row, 7>,
        ]),*]
    };
}

const COLUMNS: usize = 8;
const ROWS: usize = 24;
static ENTRY_POINTS: [[Function; COLUMNS]; ROWS] =
    entry_points!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23);

/// Each function as it was, and its hook.
static HOOKS: [Leaked<(Function, Hook)>; ROWS * COLUMNS] = [const { Leaked::none() }; _];
static USED: AtomicUsize = AtomicUsize::new(0);

/// Returns whether the function has a hook now. The hook's helpers get none of its arguments.
///
/// # Safety
/// The caller holds the GIL, and the function points to its definition at `offset`.
pub unsafe fn add(function: &Object, offset: usize, make: impl FnOnce() -> Hook) -> bool {
    let place = ptr::from_ref(function).cast::<*mut Method<Function>>();
    // SAFETY: the caller's promise. A definition is writable, as CPython's type for it demands.
    let method = unsafe { &mut **place.byte_add(offset) };
    let entry_points = ENTRY_POINTS.as_flattened();
    if (entry_points.iter()).any(|&ours| ptr::fn_addr_eq(ours, method.function)) {
        return true;
    }
    let index = USED.fetch_add(1, Relaxed);
    if index >= entry_points.len() || method.flags & METH_METHOD != 0 {
        return false;
    }
    HOOKS[index].replace(None, (method.function, make()));
    method.function = entry_points[index];
    true
}

/// CPython calls this in place of a function that [`add`] was given.
extern "C" fn call<const ROW: usize, const COLUMN: usize>(
    a: usize,
    b: usize,
    c: usize,
    d: usize,
) -> Option<Owned> {
    run(ROW * COLUMNS + COLUMN, [a, b, c, d])
}

#[inline(never)]
fn run(index: usize, [a, b, c, d]: [usize; 4]) -> Option<Owned> {
    let Some((unhooked, hook)) = HOOKS[index].get() else {
        unreachable!("the hook is stored before its entry point is given out");
    };
    // SAFETY: only CPython calls the entry points.
    let none = Arguments::none(unsafe { Gil::held() });
    hook.run(none, &|| unhooked(a, b, c, d))
}
