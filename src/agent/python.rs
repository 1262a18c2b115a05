//! Calls a Python function inside a scope, as one native step.
//!
//! Python runs signal handlers only between bytecodes. Done here, no `KeyboardInterrupt` can fall
//! between the push and its pop, and a scope costs a fraction of what it would in Python.

use std::cell::Cell;
use std::ffi::{c_char, c_int};
use std::ptr;

use crate::interpreter::{Interpreter, Object, Place};
use crate::window;

/// A Python-tier scope; see `_Scope` in `_optrace/agent.py`. Each pointer is null or a C string.
#[repr(C)]
pub struct Scope {
    pub name: *const c_char,
    pub file: *const c_char,
    pub backend: *const c_char,
    pub layer: *const c_char,
    pub call: u32,
    pub line: u32,
    pub autotuning: bool,
}

/// The second argument is nonzero if other threads can work for the scope.
pub type Push = unsafe extern "C" fn(&Scope, u32);
pub type Pop = unsafe extern "C" fn();

const METH_FASTCALL: c_int = 0x80;
/// Flags of a label; see `Label` in `_optrace/scopes.py`.
const HANDS_OFF: u64 = 1;
const ANY_LINE: u64 = 2;
const AUTOTUNING: u64 = 4;

/// `PyMethodDef`.
#[repr(C)]
struct Method {
    name: *const c_char,
    function: unsafe extern "C" fn(Object, *const Object, isize) -> Object,
    flags: c_int,
    documentation: *const c_char,
}

/// What one `call` function is bound to. It is leaked.
struct Sink {
    method: Method,
    push: Push,
    pop: Pop,
}

#[derive(Clone, Copy)]
struct Call {
    key: u64,
    /// The frame that made the call. A search for the user's place that comes to it need go no further.
    frame: Object,
    place: Option<Place>,
    /// Counts the calls on this thread that did not end innermost first, as greenlets' may.
    crossings: u32,
}

impl Call {
    const fn none(crossings: u32) -> Self {
        Self {
            key: 0,
            frame: ptr::null_mut(),
            place: None,
            crossings,
        }
    }
}

thread_local! {
    static INNERMOST: Cell<Call> = const { Cell::new(Call::none(0)) };
}

/// Makes the Python function `call(function, args, kwargs, label)`. Null on failure.
///
/// # Safety
/// See [`Interpreter::start`].
pub unsafe fn new_call(push: Push, pop: Pop, roots: Object) -> Object {
    // SAFETY: the caller's promise. The method's definition is leaked, so it outlives the function.
    unsafe {
        let Some(python) = Interpreter::start(roots) else {
            return ptr::null_mut();
        };
        let sink = Box::into_raw(Box::new(Sink {
            method: Method {
                name: c"call".as_ptr(),
                function: call,
                flags: METH_FASTCALL,
                documentation: ptr::null(),
            },
            push,
            pop,
        }));
        (python.new_function)(
            (&raw const (*sink).method).cast(),
            (python.from_pointer)(sink.cast()),
            ptr::null_mut(),
        )
    }
}

/// # Safety
/// CPython calls this as the function from [`new_call`], with a tuple for `args`, a dict for
/// `kwargs`, and a label as for [`in_scope`].
unsafe extern "C" fn call(bound: Object, arguments: *const Object, count: isize) -> Object {
    let Some(python) = Interpreter::get() else {
        return ptr::null_mut();
    };
    // SAFETY: we hold the GIL, the arguments are borrowed for this whole call, and `bound` holds
    // the address of a leaked sink.
    unsafe {
        if count != 4 {
            (python.bad_argument)();
            return ptr::null_mut();
        }
        let [function, args, kwargs, label] = *arguments.cast::<[Object; 4]>();
        if !window::is_open() {
            return (python.call)(function, args, kwargs);
        }
        let sink = &*(python.to_pointer)(bound).cast::<Sink>();
        in_scope(python, (sink.push, sink.pop), label, || {
            (python.call)(function, args, kwargs)
        })
    }
}

/// Runs a call of Python's in a scope. This frame and its callers hold nothing with a destructor: at
/// its exit, Python ends daemon threads by unwinding through them.
///
/// # Safety
/// The caller holds the GIL, and the label has an `itertools.count`.
#[inline(always)]
pub unsafe fn in_scope(
    python: &Interpreter,
    (push, pop): (Push, Pop),
    label: Object,
    run: impl FnOnce() -> Object,
) -> Object {
    // SAFETY: the caller's promise. CPython checks the label's types, and reports into `error`.
    unsafe {
        // Making the frame's object can run the garbage collector, and so replace the label.
        (python.retain)(label);
        let frame = (python.current_frame)();
        let fields = [0, 1, 2, 3, 4, 5].map(|index| (python.tuple_item)(label, index));
        if fields.contains(&ptr::null_mut()) {
            (python.release)(label);
            return ptr::null_mut();
        }
        let [name, backend, layer] = [0, 1, 5].map(|index| (python.bytes)(fields[index]));
        let [key, flags] = [3, 4].map(|index| (python.integer)(fields[index]));
        if !(python.error)().is_null() {
            (python.release)(label);
            return ptr::null_mut();
        }

        let outer = INNERMOST.get();
        let place = python.user_place(frame, (outer.frame, outer.place));
        INNERMOST.set(Call {
            key,
            frame,
            place,
            ..outer
        });
        let repeated =
            key != 0 && key == outer.key && (flags & ANY_LINE != 0 || place == outer.place);
        if !repeated {
            let drawn = (python.next)(fields[2]);
            let scope = Scope {
                name,
                file: place.map_or(c"python.dispatch".as_ptr(), |place| place.file),
                backend,
                layer,
                call: (python.integer)(drawn) as u32,
                line: place.map_or(0, |place| place.line),
                autotuning: flags & AUTOTUNING != 0,
            };
            (python.release)(drawn);
            push(&scope, (flags & HANDS_OFF) as u32);
        }
        (python.release)(label);
        let result = run();
        if !repeated {
            pop();
        }
        // After a crossing the outer call may have ended, and its frame with it.
        let last = INNERMOST.get();
        INNERMOST.set(
            if (last.frame, last.crossings) == (frame, outer.crossings) {
                outer
            } else {
                Call::none(last.crossings.wrapping_add(1))
            },
        );
        result
    }
}
