//! What the Python tier calls to mark functions. It holds the GIL, and lends its objects.

use std::ffi::c_int;

use crate::cpython::{Gil, Object, Owned, inlining};
use crate::python::call_site::Finder;
use crate::python::hook::{Hook, Role};
use crate::python::scope::{Pop, Push, Sink};
use crate::python::{builtins, functions, shortcut};

/// `None` if this Python lacks a function that we need.
fn gil<'a>() -> Option<&'a Gil> {
    // SAFETY: the Python tier calls this module's functions with the GIL, and they keep it.
    unsafe { Gil::start() }
}

/// Says which folders hold no code of the user's; see [`Finder::start`].
#[unsafe(no_mangle)]
extern "C" fn optrace_follow_roots(roots: &Object, has_gil: bool) {
    if let Some(gil) = gil() {
        Finder::start(gil, roots, has_gil);
    }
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
