//! Marks a call of a known module without running any Python, which would cost more than the scope.
//!
//! Whatever is not known here goes on to the ordinary hook of `Module.__call__`.

use std::cell::RefCell;
use std::ptr;
use std::sync::OnceLock;

use super::interpreter::{Interpreter, Object, Vectorcall, referent, type_slot};
use super::{Caller, Label, Opened, Pop, Push, functions};
use crate::protocol::nesting::hash::Map;
use crate::window;

struct Shortcut {
    /// CPython's way to call a Python function.
    interpret: Vectorcall,
    /// The dict `known` of `per_instance` in `_optrace/backends/torch/labels.py`.
    known: Object,
    push: Push,
    pop: Pop,
    /// What has been read from `known`, by the instance's address.
    read: RefCell<Map<usize, Entry>>,
}

#[repr(C)]
struct Entry {
    /// The instance's class when it was labelled.
    kind: Object,
    /// A weak one. If its callback failed, another instance may have the address by now.
    reference: Object,
    label: Label,
    /// Our reference to the tuple that holds all these.
    owner: Object,
}

// SAFETY: all of it is used only with the GIL.
unsafe impl Send for Shortcut {}
// SAFETY: as above.
unsafe impl Sync for Shortcut {}

static SHORTCUT: OnceLock<Shortcut> = OnceLock::new();

/// Only the first call does anything.
///
/// # Safety
/// The caller holds the GIL, and `known` is a dict.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn optrace_add_shortcut(
    function: Object,
    known: Object,
    push: Push,
    pop: Pop,
) {
    let (Some(python), Some(interpret)) = (Interpreter::get(), functions::unhooked(function))
    else {
        return;
    };
    let shortcut = Shortcut {
        interpret,
        known,
        push,
        pop,
        read: RefCell::default(),
    };
    if SHORTCUT.set(shortcut).is_ok() {
        // SAFETY: the caller's promise. What has a hook is a Python function.
        unsafe {
            (python.retain)(known);
            functions::redirect(function, call);
        }
    }
}

/// This frame holds nothing with a destructor; see [`Opened::around`].
///
/// # Safety
/// CPython calls this as the vectorcall function of `Module.__call__`.
unsafe extern "C" fn call(
    function: Object,
    arguments: *const Object,
    count: usize,
    keywords: Object,
) -> Object {
    let (Some(shortcut), Some(python)) = (SHORTCUT.get(), Interpreter::get()) else {
        unreachable!("both are set first");
    };
    // SAFETY: we hold the GIL, and the arguments are borrowed for this whole call. The top bit of
    // their count is a flag.
    unsafe {
        let run = || (shortcut.interpret)(function, arguments, count, keywords);
        if !window::is_open() {
            return run();
        }
        match (count << 1 != 0).then(|| shortcut.open(python, *arguments)) {
            Some(Some(opened)) => opened.around(shortcut.pop, run),
            _ => functions::call(function, arguments, count, keywords),
        }
    }
}

/// Makes the Python function `forget(id, *_)`, which must follow each change of an entry in `known`.
/// Null on failure.
///
/// # Safety
/// The caller holds the GIL, and gives Python's `None`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn optrace_new_forget(none: Object) -> Object {
    // SAFETY: the caller's promise.
    Interpreter::start().map_or(ptr::null_mut(), |python| unsafe {
        python.function(c"forget", forget, none)
    })
}

/// # Safety
/// CPython calls this as the function from [`optrace_new_forget`], with an integer first.
unsafe extern "C" fn forget(none: Object, arguments: *const Object, count: isize) -> Object {
    let Some(python) = Interpreter::get() else {
        return ptr::null_mut();
    };
    // SAFETY: we hold the GIL, the arguments are borrowed for this call, and `owner` was ours.
    unsafe {
        if let Some(shortcut) = SHORTCUT.get().filter(|_| count > 0) {
            let instance = (python.integer)(*arguments) as usize;
            let entry = shortcut.read.borrow_mut().remove(&instance);
            entry.inspect(|entry| (python.release)(entry.owner));
        }
        (python.retain)(none);
    }
    none
}

impl Shortcut {
    /// Opens the instance's scope, unless it is new or has changed its class.
    ///
    /// # Safety
    /// The caller holds the GIL, and each value in `known` is a tuple of a type, a label, a weak
    /// reference and more.
    #[inline(always)]
    unsafe fn open(&self, python: &Interpreter, instance: Object) -> Option<Opened> {
        // SAFETY: the caller's promise. No Python code runs after `find`, so none calls `forget`.
        unsafe {
            let caller = Caller::find(python);
            let mut read = self.read.borrow_mut();
            let entry = match read.get(&instance.addr()) {
                Some(entry) => entry,
                None => {
                    let entry = self.look_up(python, instance)?;
                    read.entry(instance.addr()).or_insert(entry)
                }
            };
            (entry.kind == *type_slot(instance) && referent(entry.reference) == instance)
                .then(|| caller.open(python, &entry.label, self.push))
        }
    }

    /// # Safety
    /// As for [`Self::open`].
    #[cold]
    unsafe fn look_up(&self, python: &Interpreter, instance: Object) -> Option<Entry> {
        // SAFETY: the caller's promise.
        unsafe {
            let key = (python.from_pointer)(instance);
            let owner = (!key.is_null()).then(|| (python.dict_item)(self.known, key));
            (python.release)(key);
            let entry = owner.filter(|owner| !owner.is_null()).and_then(|owner| {
                Some(Entry {
                    kind: (python.tuple_item)(owner, 0),
                    reference: (python.tuple_item)(owner, 2),
                    label: Label::read(python, (python.tuple_item)(owner, 1))?,
                    owner,
                })
            });
            match &entry {
                Some(entry) => (python.retain)(entry.owner),
                None => (python.clear_error)(),
            }
            entry
        }
    }
}
