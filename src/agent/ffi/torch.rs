//! Starts the tiers that see operators, and takes the two ends of a scope.

use std::borrow::Cow;
use std::ffi::{CString, c_char};
use std::ptr;

use crate::protocol::records::Record;
use crate::python::scope::Scope;
use crate::sys::{self, Text};
use crate::torch::dtypes::{self, Dtype};
use crate::torch::probe::Specimens;
use crate::torch::{collectives, fallback, hand_offs, layout, tier, torchscript};
use crate::{spool, window};

fn read(text: Option<Text<'_>>) -> Cow<'_, str> {
    String::from_utf8_lossy(sys::bytes(text))
}

/// Null, or a C string that is never freed.
pub(super) fn give(text: Option<impl Into<Vec<u8>>>) -> *const c_char {
    let text = text.and_then(|text| CString::new(text).ok());
    text.map_or(ptr::null(), |text| text.into_raw())
}

/// Returns null for a torch that is not known; see [`layout::known`].
#[unsafe(no_mangle)]
extern "C" fn optrace_known_layout(words: Option<Text>) -> *const c_char {
    give(layout::known(&read(words)))
}

#[unsafe(no_mangle)]
extern "C" fn optrace_add_dtype(number: u8, name: Option<Text>, bytes: u32) {
    let (name, bytes) = (read(name).into_owned(), bytes.into());
    dtypes::add(number, Dtype { name, bytes });
}

/// Returns null, or else the reason why it cannot; see [`tier::start`].
#[unsafe(no_mangle)]
extern "C" fn optrace_start_tier(
    path: Option<Text>,
    row: Option<Text>,
    specimens: &Specimens,
    may_patch: bool,
) -> *const c_char {
    give(tier::start(&read(path), &read(row), *specimens, may_patch).err())
}

/// Likewise; see [`fallback::start`].
#[unsafe(no_mangle)]
extern "C" fn optrace_start_fallback(
    path: Option<Text>,
    exercise: extern "C" fn(),
) -> *const c_char {
    give(fallback::start(&read(path), exercise).err())
}

/// Likewise; see [`collectives::start`].
#[unsafe(no_mangle)]
extern "C" fn optrace_start_collectives(path: Option<Text>) -> *const c_char {
    give(collectives::start(&read(path)).err())
}

/// Has the window switch the tier that has started.
#[unsafe(no_mangle)]
extern "C" fn optrace_control_operators(is_fallback: bool) {
    window::control_operators(match is_fallback {
        true => fallback::switch,
        false => tier::switch,
    });
}

/// See [`collectives::watch`].
#[unsafe(no_mangle)]
extern "C" fn optrace_watch_collective(
    name: Text,
    overload: Text,
    arguments: u32,
    group: u32,
    moves_data: bool,
) {
    collectives::watch(name, overload, arguments as _, group as _, moves_data);
}

/// The program has made a process group.
#[unsafe(no_mangle)]
extern "C" fn optrace_add_group(address: usize, name: Option<Text>, size: u32) {
    collectives::add_group(address, sys::bytes(name), size);
}

/// It is the callback of a weak reference to the group.
#[unsafe(no_mangle)]
extern "C" fn optrace_remove_group(address: usize, _reference: usize) {
    collectives::remove_group(address);
}

/// A future will end this task's innermost `record_function` range with that name.
#[unsafe(no_mangle)]
extern "C" fn optrace_hand_over(name: Option<Text>) {
    spool::record_name(sys::bytes(name), Record::HandOver);
}

/// A Python-tier scope opens.
#[unsafe(no_mangle)]
pub extern "C" fn optrace_push(scope: &Scope, hand_off: u32) {
    torchscript::check();
    scope.record(hand_off);
}

/// This task's innermost Python-tier scope closes.
#[unsafe(no_mangle)]
extern "C" fn optrace_pop() {
    spool::record(
        #[inline(always)]
        |stream| stream.write(Record::Pop),
    );
}

/// Like [`optrace_push`], for a scope that torch's worker threads can work for, or that is inside one.
#[unsafe(no_mangle)]
extern "C" fn optrace_push_for_torch(scope: &Scope, hands_off: u32) {
    hand_offs::open_scope(hands_off != 0, |number| optrace_push(scope, number));
}

#[unsafe(no_mangle)]
extern "C" fn optrace_pop_for_torch() {
    hand_offs::close_scope();
    optrace_pop();
}
