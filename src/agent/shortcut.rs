//! Lets the wrapper of `Module.__call__` run without its Python frames, which cost more than the
//! scope itself.
//!
//! The wrapper stays a Python function, which dynamo can trace. Only the pointer through which C
//! calls it is replaced. Whatever is not known here goes to the wrapper's own code, and so do the
//! calls that CPython inlines.

use std::sync::OnceLock;

use crate::interpreter::{Interpreter, Object};
use crate::python::{self, Pop, Push};
use crate::sys::Library;
use crate::window;

type Vectorcall = unsafe extern "C" fn(Object, *const Object, usize, Object) -> Object;

/// The place of `tp_vectorcall_offset` among a type's words, in CPython 3.10 and 3.11.
const OFFSET_WORD: usize = 7;

struct Shortcut {
    /// CPython's way to call a Python function.
    interpret: Vectorcall,
    original: Object,
    /// The dict `known` of `per_instance` in `_optrace/backends/torch/wrapping.py`.
    known: Object,
    push: Push,
    pop: Pop,
}

// SAFETY: the objects are never released, and are used only with the GIL.
unsafe impl Send for Shortcut {}
// SAFETY: as above.
unsafe impl Sync for Shortcut {}

static SHORTCUT: OnceLock<Shortcut> = OnceLock::new();

/// Only the first call that succeeds does anything.
///
/// # Safety
/// The caller holds the GIL. `wrapper` and `original` are Python functions, and `known` a dict.
pub unsafe fn install([wrapper, original, known]: [Object; 3], push: Push, pop: Pop) -> Option<()> {
    let (python, program) = (Interpreter::get()?, Library::program());
    // SAFETY: the caller's promise. The types match Python.h. Before 3.12, which has the setter,
    // the pointer is at the offset that the vectorcall protocol puts in the function's type.
    unsafe {
        let set = program
            .function::<unsafe extern "C" fn(Object, Vectorcall)>(c"PyFunction_SetVectorcall");
        let slot = |function: Object| {
            let kind = (python.type_of)(function);
            (python.release)(kind);
            function
                .byte_add(*kind.cast::<usize>().add(OFFSET_WORD))
                .cast::<Vectorcall>()
        };
        let interpret = match set {
            Ok(_) => {
                let get: unsafe extern "C" fn(Object) -> Option<Vectorcall> =
                    program.function(c"PyVectorcall_Function").ok()?;
                get(original)?
            }
            Err(_) => *slot(original),
        };
        let shortcut = Shortcut {
            interpret,
            original,
            known,
            push,
            pop,
        };
        SHORTCUT.set(shortcut).ok()?;
        (python.retain)(original);
        (python.retain)(known);
        match set {
            Ok(set) => set(wrapper, call),
            Err(_) => *slot(wrapper) = call,
        }
    }
    Some(())
}

/// This frame holds nothing with a destructor; see [`python::in_scope`].
///
/// # Safety
/// CPython calls this as the wrapper's vectorcall function.
unsafe extern "C" fn call(
    wrapper: Object,
    arguments: *const Object,
    count: usize,
    keywords: Object,
) -> Object {
    let (Some(shortcut), Some(python)) = (SHORTCUT.get(), Interpreter::get()) else {
        unreachable!("`install` sets both first");
    };
    // SAFETY: we hold the GIL, and the arguments are borrowed for this whole call. The top bit of
    // their count is a flag.
    unsafe {
        let run = |function| (shortcut.interpret)(function, arguments, count, keywords);
        if !window::is_open() {
            return run(shortcut.original);
        }
        match (count << 1 != 0).then(|| shortcut.label(python, *arguments)) {
            Some(Some(label)) => {
                let sink = (shortcut.push, shortcut.pop);
                python::in_scope(python, sink, label, || run(shortcut.original))
            }
            _ => run(wrapper),
        }
    }
}

impl Shortcut {
    /// The instance's label, unless it is new or has changed its class.
    ///
    /// # Safety
    /// The caller holds the GIL, and each value in `known` is a tuple of a type, a label and more.
    unsafe fn label(&self, python: &Interpreter, instance: Object) -> Option<Object> {
        // SAFETY: the caller's promise. The instance keeps its type and its entry alive.
        unsafe {
            let key = (python.from_pointer)(instance);
            if key.is_null() {
                (python.clear_error)();
                return None;
            }
            let (entry, kind) = (
                (python.dict_item)(self.known, key),
                (python.type_of)(instance),
            );
            (python.release)(key);
            (python.release)(kind);
            (!entry.is_null() && (python.tuple_item)(entry, 0) == kind)
                .then(|| (python.tuple_item)(entry, 1))
        }
    }
}
