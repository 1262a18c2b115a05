//! Tells whether a call lies inside an open one with the same key.
//!
//! An open call is known by the frame that made it. So another thread's or greenlet's call is never
//! taken for an outer one.

use std::sync::Mutex;

use super::call_site::CallSite;
use crate::cpython::frames::Frame;
use crate::cpython::{Gil, Owned};
use crate::sys::sync::lock;

#[derive(Clone, Copy, PartialEq)]
struct Open {
    key: u64,
    /// We hold a reference, so that no other frame gets this address.
    frame: usize,
    /// The address of the file's name, and the line.
    site: Option<(usize, u32)>,
}

/// No Python code may run while this is held.
static OPEN: Mutex<Vec<Open>> = Mutex::new(Vec::new());

/// Runs `repeat` if this frame or one of its callers is in a call with this key and site, and else
/// `first`.
pub fn choose(
    gil: &Gil,
    key: u64,
    frame: Option<Frame>,
    site: Option<CallSite>,
    first: &dyn Fn() -> Option<Owned>,
    repeat: &dyn Fn() -> Option<Owned>,
) -> Option<Owned> {
    let site = site.map(|site| (site.file.address(), site.line));
    let made_in = |frame| Open {
        key,
        frame: Frame::address(frame),
        site,
    };
    let may_repeat = (lock(&OPEN).iter()).any(|open| (open.key, open.site) == (key, site));
    let mut outer = frame.filter(|_| may_repeat);
    while let Some(caller) = outer {
        if lock(&OPEN).contains(&made_in(outer)) {
            return repeat();
        }
        outer = gil.caller(caller);
    }
    let held = frame.map(|frame| gil.retain(frame.object()));
    lock(&OPEN).push(made_in(frame));
    let result = first();
    let mut calls = lock(&OPEN);
    if let Some(index) = calls.iter().rposition(|&open| open == made_in(frame)) {
        calls.swap_remove(index);
    }
    drop(calls);
    gil.release(held);
    result
}
