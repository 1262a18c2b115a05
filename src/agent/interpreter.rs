//! CPython's functions, looked up at run time, and the user's place on its stack. All are in the
//! stable ABI (3.10 on).

use std::collections::BTreeSet;
use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, OnceLock, PoisonError};
use std::{ptr, slice};

use crate::sys::{self, Library};

pub type Object = *mut c_void;

macro_rules! interpreter {
    ($($field:ident = $symbol:literal: fn($($argument:ty),*) $(-> $result:ty)?;)*) => {
        pub struct Interpreter {
            $(pub $field: unsafe extern "C" fn($($argument),*) $(-> $result)?,)*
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
    new_function = c"PyCFunction_NewEx": fn(*const c_void, Object, Object) -> Object;
    call = c"PyObject_Call": fn(Object, Object, Object) -> Object;
    attribute = c"PyObject_GetAttr": fn(Object, Object) -> Object;
    next = c"PyIter_Next": fn(Object) -> Object;
    tuple_item = c"PyTuple_GetItem": fn(Object, isize) -> Object;
    dict_item = c"PyDict_GetItem": fn(Object, Object) -> Object;
    type_of = c"PyObject_Type": fn(Object) -> Object;
    list_length = c"PyList_Size": fn(Object) -> isize;
    list_item = c"PyList_GetItem": fn(Object, isize) -> Object;
    bytes = c"PyBytes_AsString": fn(Object) -> *const c_char;
    utf8 = c"PyUnicode_AsUTF8AndSize": fn(Object, &mut isize) -> *const c_char;
    path_bytes = c"PyUnicode_EncodeFSDefault": fn(Object) -> Object;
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
    clear_error = c"PyErr_Clear": fn();
    bad_argument = c"PyErr_BadArgument": fn() -> c_int;
    is_running = c"Py_IsInitialized": fn() -> c_int;
    thread_state = c"PyGILState_GetThisThreadState": fn() -> *mut c_void;
    take_gil = c"PyGILState_Ensure": fn() -> c_int;
    return_gil = c"PyGILState_Release": fn(c_int);
}

static INTERPRETER: OnceLock<Option<Interpreter>> = OnceLock::new();
/// The list `roots` of `_optrace/location.py`.
static ROOTS: AtomicPtr<c_void> = AtomicPtr::new(ptr::null_mut());
static CO_FILENAME: AtomicPtr<c_void> = AtomicPtr::new(ptr::null_mut());

/// Where a call came from. The file's base name lasts as long as the frame.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Place {
    pub file: *const c_char,
    pub line: u32,
}

impl Interpreter {
    /// # Safety
    /// The caller holds the GIL, and `roots` is a list of bytes that only grows.
    pub unsafe fn start(roots: Object) -> Option<&'static Self> {
        let python = INTERPRETER.get_or_init(Self::find).as_ref()?;
        // SAFETY: the caller's promise.
        unsafe {
            (python.retain)(roots);
            CO_FILENAME.store((python.intern)(c"co_filename".as_ptr()), Relaxed);
        }
        ROOTS.store(roots, Relaxed);
        Some(python)
    }

    pub fn get() -> Option<&'static Self> {
        INTERPRETER.get()?.as_ref()
    }

    /// The innermost frame of the user's, from `frame` outward. `known` is some frame with the
    /// answer for it. This runs no Python code, so no signal handler can raise in it.
    ///
    /// # Safety
    /// The caller holds the GIL, and `frame` is null or running.
    pub unsafe fn user_place(
        &self,
        mut frame: Object,
        known: (Object, Option<Place>),
    ) -> Option<Place> {
        // SAFETY: the caller's promise. A running frame keeps its callers, its code and that
        // code's file name alive, so the new references can be released at once.
        unsafe {
            while !frame.is_null() {
                if frame == known.0 {
                    return known.1;
                }
                let code = (self.frame_code)(frame);
                let path = (self.attribute)(code, CO_FILENAME.load(Relaxed));
                (self.release)(code);
                (self.release)(path);
                if let Some(file) = self.users_file(self.path(path)) {
                    let line = (self.frame_line)(frame).max(0) as u32;
                    return Some(Place { file, line });
                }
                frame = (self.caller_frame)(frame);
                (self.release)(frame);
            }
        }
        None
    }

    /// The bytes of a file's name, with a NUL after them.
    ///
    /// # Safety
    /// The caller holds the GIL, and `path` is a string that outlives `'a`.
    unsafe fn path<'a>(&self, path: Object) -> &'a [u8] {
        static NOT_UTF8: Mutex<BTreeSet<&CStr>> = Mutex::new(BTreeSet::new());
        let mut length = 0;
        // SAFETY: the caller's promise. A string keeps its UTF-8 form for as long as it lives.
        let name = unsafe {
            let text = (self.utf8)(path, &mut length);
            if !text.is_null() {
                return slice::from_raw_parts(text.cast(), length as usize);
            }
            (self.clear_error)();
            let encoded = (self.path_bytes)(path);
            if encoded.is_null() {
                (self.clear_error)();
                return b"";
            }
            let name = CString::new(sys::bytes((self.bytes)(encoded))).unwrap_or_default();
            (self.release)(encoded);
            name
        };
        let mut kept = NOT_UTF8.lock().unwrap_or_else(PoisonError::into_inner);
        let name = kept
            .get(&*name)
            .copied()
            .unwrap_or_else(|| Box::leak(name.into()));
        kept.insert(name);
        name.to_bytes()
    }

    /// The base name, unless the file is ours or a framework's.
    ///
    /// # Safety
    /// The caller holds the GIL.
    unsafe fn users_file(&self, path: &[u8]) -> Option<*const c_char> {
        let roots = ROOTS.load(Relaxed);
        // SAFETY: the caller's promise, and that made to `start`.
        let is_foreign = unsafe {
            (0..(self.list_length)(roots)).any(|index| {
                path.starts_with(sys::bytes((self.bytes)((self.list_item)(roots, index))))
            })
        };
        if is_foreign {
            return None;
        }
        let name = path.rsplit(|&byte| byte == b'/').next()?;
        (!name.is_empty()).then_some(name.as_ptr().cast())
    }
}

/// The user's `file:line` on this thread, which need not hold the GIL.
pub fn user_line() -> Option<Vec<u8>> {
    let python = Interpreter::get()?;
    // SAFETY: the first two calls need no GIL, and the rest are made with it. Nothing with a
    // destructor is alive while we wait for it: Python may end a daemon thread there.
    unsafe {
        if (python.is_running)() == 0 || (python.thread_state)().is_null() {
            return None;
        }
        let held = (python.take_gil)();
        let place = python.user_place((python.current_frame)(), (ptr::null_mut(), None));
        let text = place.map(|place| {
            [
                sys::bytes(place.file),
                format!(":{}", place.line).as_bytes(),
            ]
            .concat()
        });
        (python.return_gil)(held);
        text
    }
}
