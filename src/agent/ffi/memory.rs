//! What the Python tier calls for `--memory`.

use std::ffi::c_char;

use super::torch::give;
use crate::protocol::records::{Fact, Memory, Place};
use crate::python::files::{self, Author};
use crate::sys::{self, Text};
use crate::{memory, window};

/// Returns null, or else the reason why it cannot; see [`memory::start`].
#[unsafe(no_mangle)]
extern "C" fn optrace_start_memory(may_patch: bool) -> *const c_char {
    let mut result = Ok(());
    window::join(|| result = memory::start(may_patch));
    give(result.err())
}

/// See [`memory::opening`].
#[unsafe(no_mangle)]
extern "C" fn optrace_memory_opening() -> u32 {
    memory::opening()
}

/// See [`memory::describe`].
#[unsafe(no_mangle)]
extern "C" fn optrace_describe_block(
    fact: u32,
    place: Place,
    address: u64,
    bytes: u64,
    label: Option<Text>,
) {
    let block = Memory {
        place,
        address,
        bytes,
        ..Memory::default()
    };
    if let Some(fact) = Fact::numbered(fact) {
        memory::describe(fact, block, sys::bytes(label));
    }
}

/// How many bytes at the path's end name the file; 0 unless it is the user's own.
#[unsafe(no_mangle)]
extern "C" fn optrace_users_name(path: Option<Text>) -> u32 {
    match files::identify(sys::bytes(path)) {
        (Author::User, name) => name.len() as u32,
        _ => 0,
    }
}
