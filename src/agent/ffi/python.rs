//! What the Python tier calls to mark functions. It holds the GIL, and lends its objects.

use std::ffi::c_int;

use crate::cpython::{Gil, Object, Owned, inlining};
use crate::protocol::records::{Attribute, Record};
use crate::python::call_site::Finder;
use crate::python::files::{self, Author, Root};
use crate::python::hook::{Hook, Role};
use crate::python::scope::{self, Pop, Push, Sink};
use crate::python::{builtins, functions, shortcut};
use crate::spool;
use crate::sys::{self, Text};

/// `None` if this Python lacks a function that we need.
fn gil<'a>() -> Option<&'a Gil> {
    // SAFETY: the Python tier calls this module's functions with the GIL, and they keep it.
    unsafe { Gil::start() }
}

/// Says whose the files are whose paths start so; see [`Root`].
#[unsafe(no_mangle)]
extern "C" fn optrace_add_root(prefix: Option<Text>, author: Author, hidden: u32) {
    files::add_root(Root {
        prefix: sys::bytes(prefix).to_vec(),
        author,
        hidden: hidden as usize,
    });
}

/// See [`Finder::start`].
#[unsafe(no_mangle)]
extern "C" fn optrace_find_lines(has_gil: bool) {
    if let Some(gil) = gil() {
        Finder::start(gil, has_gil);
    }
}

/// The program has pushed a range of NVTX or ROCTX.
#[unsafe(no_mangle)]
extern "C" fn optrace_push_annotation(name: Option<Text>) {
    if let Some(gil) = gil() {
        scope::annotate(gil, name, super::torch::optrace_push);
    }
}

#[unsafe(no_mangle)]
extern "C" fn optrace_pop_annotation() {
    spool::record(|stream| stream.write(Record::PopAnnotation));
}

/// The next scope on this thread compiles this function.
#[unsafe(no_mangle)]
extern "C" fn optrace_compiling(function: Option<Text>) {
    spool::record_attribute(Attribute::Compiled, sys::bytes(function));
}

/// Says why the function that this thread is compiling is compiled again.
#[unsafe(no_mangle)]
extern "C" fn optrace_recompiling(reason: Option<Text>) {
    spool::record_attribute(Attribute::Reason, sys::bytes(reason));
}

/// Hooks a function, unless it has a hook. Returns 0 on failure. `method_offset` is 0 for a Python
/// function; for a built-in one it is where the object points to its definition.
#[unsafe(no_mangle)]
extern "C" fn optrace_hook(
    function: &Object,
    method_offset: c_int,
    may_patch: bool,
    role: Role,
    label: Option<&Object>,
    labeller: Option<&Object>,
    after: Option<&Object>,
    push: Option<Push>,
    pop: Option<Pop>,
) -> c_int {
    let Some(gil) = gil() else { return 0 };
    let sink = push.zip(pop).map(|(push, pop)| Sink { push, pop });
    let make = || Hook::new(gil, role, sink, [label, labeller, after]);
    c_int::from(match method_offset {
        0 => functions::add(gil, function, may_patch, make),
        // SAFETY: the Python tier has measured the offset.
        _ => unsafe { builtins::add(function, method_offset as usize, make) },
    })
}

/// Makes the Python function `run_hook(function, *args, **kwargs)`; see [`functions::run_hook`].
#[unsafe(no_mangle)]
extern "C" fn optrace_new_run_hook(none: &Object) -> Option<Owned> {
    gil()?.function(c"run_hook", functions::run_hook, none)
}

/// Makes the Python function `forget(id, *_)`; see [`shortcut::forget`].
#[unsafe(no_mangle)]
extern "C" fn optrace_new_forget(none: &Object) -> Option<Owned> {
    gil()?.function(c"forget", shortcut::forget, none)
}

#[unsafe(no_mangle)]
extern "C" fn optrace_add_shortcut(function: &Object, known: &Object, push: Push, pop: Pop) {
    if let Some(gil) = gil() {
        shortcut::add(gil, function, known, Sink { push, pop });
    }
}

/// Returns 0 on failure; see [`inlining::start`].
#[unsafe(no_mangle)]
extern "C" fn optrace_prevent_inlining(metaclass: &Object, dict: &Object) -> c_int {
    // SAFETY: the Python tier calls this only in CPython 3.11, before it hooks anything.
    c_int::from(gil().is_some_and(|gil| unsafe { inlining::start(gil, metaclass, dict) }))
}
