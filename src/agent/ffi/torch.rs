//! What the tiers that see operators call, and the two ends of a scope.

use std::ffi::{CString, c_char};
use std::ptr::{self, NonNull};
use std::sync::atomic::AtomicUsize;

use crate::protocol::records::Record;
use crate::protocol::settings::Detail;
use crate::python::scope::{Pop, Push, Scope};
use crate::spool::{self, tasks};
use crate::sys::{self, Text, loader};
use crate::torch::ranges::{self, Range};
use crate::torch::{RecordFunction, collectives, fallback, torchscript};
use crate::window;

/// The functions that the C++ tier calls; see `Agent` in `shim.cpp`.
#[repr(C)]
struct Interface {
    begin: extern "C" fn(&Range),
    end: extern "C" fn(&RecordFunction, bool),
    push: Push,
    pop: Pop,
    shapes: Option<extern "C" fn(Option<Text>, Option<Text>)>,
    source: Option<extern "C" fn()>,
    collective: extern "C" fn(Option<Text>, i64),
    fault: extern "C" fn(),
    announce_script: extern "C" fn(&RecordFunction, torchscript::IsInterpreting),
    check_scripts: extern "C" fn(),
    task: extern "C" fn() -> u64,
    own_import: Option<extern "C" fn(usize) -> Option<NonNull<AtomicUsize>>>,
}

/// Starts the C++ tier, given its entry point. Returns whether torch took the callback.
#[unsafe(no_mangle)]
extern "C" fn optrace_install(install: extern "C" fn(&Interface) -> bool, may_patch: bool) -> bool {
    install(&Interface {
        begin: ranges::begin,
        end: ranges::end,
        push: optrace_push,
        pop: optrace_pop,
        shapes: Detail::Shapes.is_wanted().then_some(ranges::shapes),
        source: Detail::Lines.is_wanted().then_some(ranges::source),
        collective: collectives::describe,
        fault: super::optrace_fault,
        announce_script: torchscript::announce,
        check_scripts: torchscript::check,
        task: tasks::identity,
        own_import: may_patch.then_some(loader::own_import),
    })
}

/// Has the window switch the tier that has started: the C++ tier, or without its switch the fallback.
#[unsafe(no_mangle)]
extern "C" fn optrace_control_operators(switch: Option<extern "C" fn(bool)>) {
    window::control_operators(switch.unwrap_or(fallback::switch));
}

/// The program has made a process group.
#[unsafe(no_mangle)]
extern "C" fn optrace_add_group(name: Option<Text>, size: u32) {
    collectives::add_group(sys::bytes(name), size);
}

/// Returns null, or else the reason why it cannot; see [`fallback::start`].
#[unsafe(no_mangle)]
extern "C" fn optrace_start_fallback(
    path: Option<Text>,
    exercise: extern "C" fn(),
) -> *const c_char {
    match fallback::start(&String::from_utf8_lossy(sys::bytes(path)), exercise) {
        Ok(()) => ptr::null(),
        Err(reason) => CString::new(reason).unwrap_or_default().into_raw(),
    }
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
