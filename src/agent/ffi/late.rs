//! What `_optrace/late.py` calls, in a process that records at the program's or at a user's request.

use std::ffi::{CString, OsStr, c_char};
use std::os::unix::ffi::OsStrExt;
use std::ptr;
use std::sync::Once;

use crate::sys::{self, Text};
use crate::{cuda, late, window};

/// Returns null, or else the reason why it cannot; see [`late::join`].
#[unsafe(no_mangle)]
extern "C" fn optrace_join(
    spool: Option<Text>,
    details: Option<Text>,
    is_a_block: bool,
) -> *const c_char {
    static AT_EXIT: Once = Once::new();
    AT_EXIT.call_once(|| sys::at_exit(super::optrace_finish));
    let details = String::from_utf8_lossy(sys::bytes(details));
    match late::join(
        OsStr::from_bytes(sys::bytes(spool)).as_ref(),
        &details,
        is_a_block,
    ) {
        Ok(()) => ptr::null(),
        Err(reason) => CString::new(reason).unwrap_or_default().into_raw(),
    }
}

#[unsafe(no_mangle)]
extern "C" fn optrace_open(has_profiler: bool) -> bool {
    late::open(has_profiler)
}

#[unsafe(no_mangle)]
extern "C" fn optrace_start_cuda(has_profiler: bool) {
    late::start_cuda(has_profiler);
}

/// Whether the program's calls of CUPTI come to us. Its profilers are then no obstacle.
#[unsafe(no_mangle)]
extern "C" fn optrace_shares_cupti() -> bool {
    cuda::cupti::stand_ins::are_in_place()
}

#[unsafe(no_mangle)]
extern "C" fn optrace_leave() {
    late::leave();
}

/// See [`window::hold`].
#[unsafe(no_mangle)]
extern "C" fn optrace_hold_window(begins: bool) -> bool {
    window::hold(begins)
}
