//! Hooks a Python function in place. Only the pointer through which CPython calls it changes, so
//! the program, dynamo and pickle find the function that they would find without us.

use std::ptr;
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

use super::helpers::Arguments;
use super::hook::Hook;
use super::inlining;
use super::interpreter::{Interpreter, Object, Vectorcall, type_slot};
use crate::protocol::nesting::hash::Map;
use crate::sys::Library;

/// The place of `tp_vectorcall_offset` among a type's words, in CPython 3.10 and 3.11.
const OFFSET_WORD: usize = 7;

struct Accessors {
    get: unsafe extern "C" fn(Object) -> Vectorcall,
    set: unsafe extern "C" fn(Object, Vectorcall),
}

/// CPython has both from 3.12 on.
static ACCESSORS: LazyLock<Option<Accessors>> = LazyLock::new(|| {
    let program = Library::program();
    // SAFETY: the types match the declarations in Python.h.
    unsafe {
        Some(Accessors {
            get: program.function(c"PyVectorcall_Function").ok()?,
            set: program.function(c"PyFunction_SetVectorcall").ok()?,
        })
    }
});

#[derive(Clone, Copy)]
struct Entry {
    /// A weak one: what `torch.compile` returns must die as it would without us.
    reference: Object,
    unhooked: Vectorcall,
    /// From a box, which is freed only after the function has died.
    hook: *mut Hook,
}

#[derive(Default)]
struct Table {
    /// By the function's address.
    entries: Map<usize, Entry>,
    /// At this length, the dead functions' entries are removed.
    next_sweep: usize,
}

// SAFETY: the objects are used only by threads that run Python.
unsafe impl Send for Table {}

/// No Python code may run while this is held.
fn table() -> MutexGuard<'static, Table> {
    static TABLE: LazyLock<Mutex<Table>> = LazyLock::new(Mutex::default);
    TABLE.lock().unwrap_or_else(PoisonError::into_inner)
}

fn entry(function: Object) -> Option<Entry> {
    table().entries.get(&function.addr()).copied()
}

/// How a hooked function was called before.
pub fn unhooked(function: Object) -> Option<Vectorcall> {
    entry(function).map(|entry| entry.unhooked)
}

/// Returns whether the function has a hook now.
///
/// # Safety
/// The caller holds the GIL, and gives a Python function.
pub(super) unsafe fn add(
    python: &Interpreter,
    function: Object,
    make: impl FnOnce() -> Hook,
) -> bool {
    // SAFETY: the caller's promise.
    unsafe {
        let reference = (python.weak_reference)(function, ptr::null_mut());
        if reference.is_null() {
            return false;
        }
        if entry(function).is_some_and(|entry| entry.is_alive(python)) {
            (python.release)(reference);
            return true;
        }
        let new = Entry {
            reference,
            unhooked: vectorcall(function),
            hook: Box::into_raw(Box::new(make())),
        };
        let mut held = table();
        let mut dead = Vec::from_iter(held.entries.insert(function.addr(), new));
        if held.entries.len() >= held.next_sweep {
            let swept = held.entries.extract_if(|_, entry| !entry.is_alive(python));
            dead.extend(swept.map(|(_, entry)| entry));
            held.next_sweep = 2 * held.entries.len();
        }
        drop(held);
        redirect(function, call);
        inlining::prevent(python, reference);
        for entry in dead {
            (python.release)(entry.reference);
            Box::from_raw(entry.hook).discard(python);
        }
    }
    true
}

impl Entry {
    /// # Safety
    /// The caller holds the GIL.
    unsafe fn is_alive(self, python: &Interpreter) -> bool {
        // SAFETY: the caller's promise. Calling a weak reference runs no Python code.
        unsafe {
            let function = (python.call)(self.reference);
            // At the recursion limit the call fails, and the entry must stay.
            (python.clear_error)();
            let is_alive = (python.is_none)(function) == 0;
            (python.release)(function);
            is_alive
        }
    }
}

/// # Safety
/// CPython calls this as the vectorcall function of a function that [`add`] was given.
pub unsafe extern "C" fn call(
    function: Object,
    values: *const Object,
    count: usize,
    keywords: Object,
) -> Object {
    let Some(Entry { unhooked, hook, .. }) = entry(function) else {
        unreachable!("a living function keeps its entry");
    };
    let arguments = Arguments {
        values,
        count,
        keywords,
    };
    // SAFETY: we hold the GIL, and the function and its arguments are borrowed for this whole call.
    unsafe { (*hook).run(arguments, &|| unhooked(function, values, count, keywords)) }
}

/// # Safety
/// The caller holds the GIL, and the object's type has a vectorcall.
pub(super) unsafe fn vectorcall(callable: Object) -> Vectorcall {
    // SAFETY: the caller's promise.
    unsafe {
        match &*ACCESSORS {
            Some(accessors) => (accessors.get)(callable),
            None => *slot(callable),
        }
    }
}

/// # Safety
/// The caller holds the GIL, and gives a Python function.
pub unsafe fn redirect(function: Object, to: Vectorcall) {
    // SAFETY: the caller's promise.
    unsafe {
        match &*ACCESSORS {
            Some(accessors) => (accessors.set)(function, to),
            None => *slot(function) = to,
        }
    }
}

/// # Safety
/// As for [`vectorcall`], in CPython 3.10 or 3.11.
unsafe fn slot(callable: Object) -> *mut Vectorcall {
    // SAFETY: the caller's promise. The vectorcall protocol puts the offset in the type.
    unsafe {
        let offset = *(*type_slot(callable)).cast::<usize>().add(OFFSET_WORD);
        callable.byte_add(offset).cast()
    }
}
