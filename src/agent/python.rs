//! Calls a Python function inside a scope, as one native step.
//!
//! Python runs signal handlers only between bytecodes. Done here, no `KeyboardInterrupt` can fall
//! between the push and its pop, and a scope costs a fraction of what it would in Python.
//! Only functions of CPython's stable ABI (3.10 on) are used, looked up at run time.

use std::cell::Cell;
use std::ffi::{c_char, c_int, c_void};
use std::ptr;
use std::sync::OnceLock;

use crate::sys::Library;

pub type Object = *mut c_void;
pub type Push = unsafe extern "C" fn(*const c_char, u32, *const c_char, u32, *const c_char, u32);
pub type Pop = unsafe extern "C" fn();

const METH_FASTCALL: c_int = 0x80;
/// Flags of a label; see `Label` in `_optrace/scopes.py`.
const HANDS_OFF: u64 = 1;
const ANY_LINE: u64 = 2;

macro_rules! interpreter {
    ($($field:ident = $symbol:literal: fn($($argument:ty),*) $(-> $result:ty)?;)*) => {
        struct Interpreter {
            $($field: unsafe extern "C" fn($($argument),*) $(-> $result)?,)*
        }

        impl Interpreter {
            fn find() -> Option<Self> {
                let program = Library::program();
                // SAFETY: each type matches the declaration in Python.h.
                unsafe { Some(Self { $($field: program.function($symbol).ok()?,)* }) }
            }
        }
    };
}

interpreter! {
    new_function = c"PyCFunction_NewEx": fn(*const Method, Object, Object) -> Object;
    call = c"PyObject_Call": fn(Object, Object, Object) -> Object;
    attribute = c"PyObject_GetAttr": fn(Object, Object) -> Object;
    item = c"PyObject_GetItem": fn(Object, Object) -> Object;
    next = c"PyIter_Next": fn(Object) -> Object;
    tuple_item = c"PyTuple_GetItem": fn(Object, isize) -> Object;
    bytes = c"PyBytes_AsString": fn(Object) -> *const c_char;
    integer = c"PyLong_AsUnsignedLongLongMask": fn(Object) -> u64;
    from_pointer = c"PyLong_FromVoidPtr": fn(*mut c_void) -> Object;
    to_pointer = c"PyLong_AsVoidPtr": fn(Object) -> *mut c_void;
    intern = c"PyUnicode_InternFromString": fn(*const c_char) -> Object;
    current_frame = c"PyEval_GetFrame": fn() -> Object;
    caller_frame = c"PyFrame_GetBack": fn(Object) -> Object;
    frame_code = c"PyFrame_GetCode": fn(Object) -> Object;
    frame_line = c"PyFrame_GetLineNumber": fn(Object) -> c_int;
    retain = c"Py_IncRef": fn(Object);
    release = c"Py_DecRef": fn(Object);
    error = c"PyErr_Occurred": fn() -> Object;
    bad_argument = c"PyErr_BadArgument": fn() -> c_int;
}

/// `PyMethodDef`.
#[repr(C)]
struct Method {
    name: *const c_char,
    function: unsafe extern "C" fn(Object, *const Object, isize) -> Object,
    flags: c_int,
    documentation: *const c_char,
}

/// What one `call` function is bound to. It is leaked, and so are its references.
struct Sink {
    method: Method,
    push: Push,
    pop: Pop,
    /// Maps a source file's path to its base name as bytes, which are empty for a framework's.
    base_names: Object,
    co_filename: Object,
}

/// Where a call came from. The name belongs to `base_names`; see `_optrace/location.py`.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Place {
    file: *const c_char,
    line: u32,
}

const NO_USER_FRAME: Place = Place {
    file: c"python.dispatch".as_ptr(),
    line: 0,
};

static INTERPRETER: OnceLock<Option<Interpreter>> = OnceLock::new();

thread_local! {
    /// The key and place of this thread's innermost call.
    static INNERMOST: Cell<(u64, Place)> = const { Cell::new((0, NO_USER_FRAME)) };
}

/// Makes the Python function `call(function, args, kwargs, label)`. Null on failure.
///
/// # Safety
/// The caller holds the GIL, and `base_names` is an object that keeps its values for ever.
pub unsafe fn new_call(push: Push, pop: Pop, base_names: Object) -> Object {
    let Some(python) = INTERPRETER.get_or_init(Interpreter::find) else {
        return ptr::null_mut();
    };
    // SAFETY: the caller's promise. The method's definition is leaked, so it outlives the function.
    unsafe {
        (python.retain)(base_names);
        let sink = Box::into_raw(Box::new(Sink {
            method: Method {
                name: c"call".as_ptr(),
                function: call,
                flags: METH_FASTCALL,
                documentation: ptr::null(),
            },
            push,
            pop,
            base_names,
            co_filename: (python.intern)(c"co_filename".as_ptr()),
        }));
        (python.new_function)(
            &raw const (*sink).method,
            (python.from_pointer)(sink.cast()),
            ptr::null_mut(),
        )
    }
}

/// This frame holds nothing with a destructor: at its exit, Python ends daemon threads by
/// unwinding through it.
///
/// # Safety
/// CPython calls this as the function from [`new_call`], with a tuple for `args`, a dict for
/// `kwargs`, and an `itertools.count` in the label.
unsafe extern "C" fn call(bound: Object, arguments: *const Object, count: isize) -> Object {
    let Some(Some(python)) = INTERPRETER.get() else {
        return ptr::null_mut();
    };
    // SAFETY: we hold the GIL, the arguments are borrowed for this whole call, and `bound` holds
    // the address of a leaked sink. CPython checks the label's types, and reports into `error`.
    unsafe {
        if count != 4 {
            (python.bad_argument)();
            return ptr::null_mut();
        }
        let sink = &*(python.to_pointer)(bound).cast::<Sink>();
        let [function, args, kwargs, label] = *arguments.cast::<[Object; 4]>();
        let fields = [0, 1, 2, 3, 4].map(|index| (python.tuple_item)(label, index));
        if fields.contains(&ptr::null_mut()) {
            return ptr::null_mut();
        }
        let [name, backend] = [fields[0], fields[1]].map(|text| (python.bytes)(text));
        let [key, flags] = [fields[3], fields[4]].map(|value| (python.integer)(value));
        if !(python.error)().is_null() {
            return ptr::null_mut();
        }
        let Some(place) = user_place(python, sink) else {
            return ptr::null_mut();
        };

        let outer = INNERMOST.replace((key, place));
        let repeated = key != 0 && key == outer.0 && (flags & ANY_LINE != 0 || place == outer.1);
        if !repeated {
            let drawn = (python.next)(fields[2]);
            let number = (python.integer)(drawn) as u32;
            (python.release)(drawn);
            (sink.push)(
                name,
                number,
                place.file,
                place.line,
                backend,
                (flags & HANDS_OFF) as u32,
            );
        }
        let result = (python.call)(function, args, kwargs);
        if !repeated {
            (sink.pop)();
        }
        INNERMOST.set(outer);
        result
    }
}

/// The innermost frame of the user's. `None` if Python raised an exception.
///
/// # Safety
/// The caller holds the GIL.
unsafe fn user_place(python: &Interpreter, sink: &Sink) -> Option<Place> {
    // SAFETY: the caller's promise. Each new reference is released once, and `Py_DecRef` takes null.
    unsafe {
        let mut frame = (python.current_frame)();
        (python.retain)(frame);
        while !frame.is_null() {
            let code = (python.frame_code)(frame);
            let path = (python.attribute)(code, sink.co_filename);
            let name = if path.is_null() {
                path
            } else {
                (python.item)(sink.base_names, path)
            };
            let file = if name.is_null() {
                ptr::null()
            } else {
                (python.bytes)(name)
            };
            for object in [code, path, name] {
                (python.release)(object);
            }
            if file.is_null() || *file != 0 {
                let line = (python.frame_line)(frame).max(0) as u32;
                (python.release)(frame);
                return (!file.is_null()).then_some(Place { file, line });
            }
            let caller = (python.caller_frame)(frame);
            (python.release)(frame);
            frame = caller;
        }
    }
    Some(NO_USER_FRAME)
}
