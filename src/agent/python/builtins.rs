//! Hooks a built-in function or method in place, through the pointer in its definition.
//!
//! Such a function is not told through which object it was called, so each gets an entry point of
//! its own.

use std::ffi::c_int;
use std::ptr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicUsize};

use super::helpers::Arguments;
use super::hook::Hook;
use super::interpreter::{Method, Object};

/// Python's conventions for calling C take two to four words, all in registers. So one signature
/// passes on any of them, and the callee ignores the words that it has no use for.
type Function = unsafe extern "C" fn(usize, usize, usize, usize) -> Object;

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

/// Each is null, or leaked: the function as it was, and its hook.
static HOOKS: [AtomicPtr<(Function, Hook)>; ROWS * COLUMNS] =
    [const { AtomicPtr::new(ptr::null_mut()) }; ROWS * COLUMNS];
static USED: AtomicUsize = AtomicUsize::new(0);

/// Returns whether the function has a hook now. The hook's helpers get none of its arguments.
///
/// # Safety
/// The caller holds the GIL, and the definition is writable, as CPython's type for it demands.
pub unsafe fn add(method: *mut Method<Function>, make: impl FnOnce() -> Hook) -> bool {
    // SAFETY: the caller's promise.
    let (method, entry_points) = (unsafe { &mut *method }, ENTRY_POINTS.as_flattened());
    if (entry_points.iter()).any(|&ours| ptr::fn_addr_eq(ours, method.function)) {
        return true;
    }
    let index = USED.fetch_add(1, Relaxed);
    if index >= entry_points.len() || method.flags & METH_METHOD != 0 {
        return false;
    }
    HOOKS[index].store(Box::into_raw(Box::new((method.function, make()))), Release);
    method.function = entry_points[index];
    true
}

/// # Safety
/// CPython calls this in place of a function that [`add`] was given.
unsafe extern "C" fn call<const ROW: usize, const COLUMN: usize>(
    a: usize,
    b: usize,
    c: usize,
    d: usize,
) -> Object {
    // SAFETY: the caller's promise.
    unsafe { run(ROW * COLUMNS + COLUMN, [a, b, c, d]) }
}

/// # Safety
/// As for [`call`].
#[inline(never)]
unsafe fn run(index: usize, [a, b, c, d]: [usize; 4]) -> Object {
    let none = Arguments {
        values: ptr::null(),
        count: 0,
        keywords: ptr::null_mut(),
    };
    // SAFETY: we hold the GIL, and `add` stored the hook before it gave out the entry point.
    unsafe {
        let (unhooked, hook) = &*HOOKS[index].load(Acquire);
        hook.run(none, &|| unhooked(a, b, c, d))
    }
}
