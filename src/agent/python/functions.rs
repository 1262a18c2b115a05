//! Hooks a Python function in place. Only the pointer through which CPython calls it changes, so
//! the program, dynamo and pickle find the function that they would find without us.

use std::ptr;
use std::sync::{LazyLock, Mutex};

use super::hook::Hook;
use crate::cpython::calls::{Arguments, Count, Values, Vectorcall};
use crate::cpython::{Gil, Object, Owned, WeakReference, inlining};
use crate::protocol::nesting::hash::Map;
use crate::sys::sync::lock;

struct Hooked {
    /// What `torch.compile` returns must die as it would without us.
    reference: WeakReference,
    unhooked: Vectorcall,
    /// It is freed only after the function has died.
    hook: Box<Hook>,
}

#[derive(Default)]
struct Table {
    /// By the function's address.
    entries: Map<usize, Hooked>,
    /// At this length, the dead functions' entries are removed.
    next_sweep: usize,
}

/// No Python code may run while this is held.
static TABLE: LazyLock<Mutex<Table>> = LazyLock::new(Mutex::default);

/// How a hooked function was called before, and its hook.
pub fn look_up(function: &Object) -> Option<(Vectorcall, &Hook)> {
    let table = lock(&TABLE);
    let entry = table.entries.get(&function.address())?;
    // SAFETY: the hook outlives the function.
    #[expect(unsafe_code)]
    Some((entry.unhooked, unsafe { &*ptr::from_ref(&*entry.hook) }))
}

/// Returns whether the Python function has a hook now. Unless we `may_patch` the function, only
/// [`run_hook`] runs that.
pub fn add(gil: &Gil, function: &Object, may_patch: bool, make: impl FnOnce() -> Hook) -> bool {
    let Some(reference) = gil.weak_reference(function, None) else {
        return false;
    };
    if (lock(&TABLE).entries.get(&function.address())).is_some_and(|entry| entry.is_alive(gil)) {
        gil.release(reference.0);
        return true;
    }
    let new = Hooked {
        reference: WeakReference(gil.retain(&reference.0)),
        unhooked: gil.vectorcall(function),
        hook: Box::new(make()),
    };
    let mut table = lock(&TABLE);
    let mut dead = Vec::from_iter(table.entries.insert(function.address(), new));
    if table.entries.len() >= table.next_sweep {
        let swept = table.entries.extract_if(|_, entry| !entry.is_alive(gil));
        dead.extend(swept.map(|(_, entry)| entry));
        table.next_sweep = 2 * table.entries.len();
    }
    drop(table);
    if may_patch {
        gil.redirect(function, call);
        inlining::prevent(gil, &reference);
    }
    gil.release(reference.0);
    for entry in dead {
        gil.release(entry.reference.0);
        entry.hook.discard(gil);
    }
    true
}

impl Hooked {
    /// Calling a weak reference runs no Python code.
    fn is_alive(&self, gil: &Gil) -> bool {
        let function = gil.call(&self.reference.0);
        // At the recursion limit the call fails, and the entry must stay.
        gil.clear_error();
        let is_alive = !gil.is_none(function.as_deref());
        gil.release(function);
        is_alive
    }
}

/// The vectorcall of a function that [`add`] was given.
pub extern "C" fn call(
    function: &Object,
    values: Values,
    count: Count,
    keywords: Option<&Object>,
) -> Option<Owned> {
    let Some((unhooked, hook)) = look_up(function) else {
        unreachable!("a living function keeps its entry");
    };
    let arguments = Arguments(values, count, keywords);
    hook.run(arguments, &|| arguments.pass(unhooked, function))
}

/// Calls its first argument, which [`add`] was given, as if it were patched. `_optrace/wrappers.py`
/// calls this.
pub extern "C" fn run_hook(
    _: &Object,
    values: Values,
    count: Count,
    keywords: Option<&Object>,
) -> Option<Owned> {
    let (function, arguments) = Arguments(values, count, keywords).split_first()?;
    arguments.pass(call, function)
}
