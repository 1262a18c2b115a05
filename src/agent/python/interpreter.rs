//! CPython's functions, looked up at run time. Every version from 3.10 on has them.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr;
use std::sync::OnceLock;

use crate::sys::Library;

pub type Object = *mut c_void;
/// Takes what is called, its arguments, the number of the positional ones, and the others' names.
pub type Vectorcall = unsafe extern "C" fn(Object, *const Object, usize, Object) -> Object;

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
    call = c"PyObject_CallNoArgs": fn(Object) -> Object;
    bind = c"PyMethod_New": fn(Object, Object) -> Object;
    weak_reference = c"PyWeakref_NewRef": fn(Object, Object) -> Object;
    is_none = c"Py_IsNone": fn(Object) -> c_int;
    attribute = c"PyObject_GetAttr": fn(Object, Object) -> Object;
    next = c"PyIter_Next": fn(Object) -> Object;
    tuple_item = c"PyTuple_GetItem": fn(Object, isize) -> Object;
    dict_item = c"PyDict_GetItem": fn(Object, Object) -> Object;
    list_length = c"PyList_Size": fn(Object) -> isize;
    list_item = c"PyList_GetItem": fn(Object, isize) -> Object;
    bytes = c"PyBytes_AsString": fn(Object) -> *const c_char;
    utf8 = c"PyUnicode_AsUTF8AndSize": fn(Object, &mut isize) -> *const c_char;
    path_bytes = c"PyUnicode_EncodeFSDefault": fn(Object) -> Object;
    integer = c"PyLong_AsUnsignedLongLongMask": fn(Object) -> u64;
    from_pointer = c"PyLong_FromVoidPtr": fn(*mut c_void) -> Object;
    intern = c"PyUnicode_InternFromString": fn(*const c_char) -> Object;
    current_frame = c"PyEval_GetFrame": fn() -> Object;
    caller_frame = c"PyFrame_GetBack": fn(Object) -> Object;
    frame_code = c"PyFrame_GetCode": fn(Object) -> Object;
    frame_line = c"PyFrame_GetLineNumber": fn(Object) -> c_int;
    retain = c"Py_IncRef": fn(Object);
    release = c"Py_DecRef": fn(Object);
    error = c"PyErr_Occurred": fn() -> Object;
    clear_error = c"PyErr_Clear": fn();
    error_is = c"PyErr_ExceptionMatches": fn(Object) -> c_int;
    recursion_limit = c"Py_GetRecursionLimit": fn() -> c_int;
    set_recursion_limit = c"Py_SetRecursionLimit": fn(c_int);
    current_thread = c"PyThreadState_Get": fn() -> *mut c_void;
    is_running = c"Py_IsInitialized": fn() -> c_int;
    thread_state = c"PyGILState_GetThisThreadState": fn() -> *mut c_void;
    take_gil = c"PyGILState_Ensure": fn() -> c_int;
    return_gil = c"PyGILState_Release": fn(c_int);
}

/// Takes what it is bound to, its arguments and their number.
type Native = unsafe extern "C" fn(Object, *const Object, isize) -> Object;

const METH_FASTCALL: c_int = 0x80;

/// `PyMethodDef`.
#[repr(C)]
pub struct Method<Function> {
    name: *const c_char,
    pub function: Function,
    pub flags: c_int,
    documentation: *const c_char,
}

static INTERPRETER: OnceLock<Option<Interpreter>> = OnceLock::new();

impl Interpreter {
    pub fn start() -> Option<&'static Self> {
        INTERPRETER.get_or_init(Self::find).as_ref()
    }

    pub fn get() -> Option<&'static Self> {
        INTERPRETER.get()?.as_ref()
    }

    /// Makes a Python function. Null on failure.
    ///
    /// # Safety
    /// The caller holds the GIL, and `bound` is alive.
    pub unsafe fn function(&self, name: &'static CStr, function: Native, bound: Object) -> Object {
        let method = Box::into_raw(Box::new(Method {
            name: name.as_ptr(),
            function,
            flags: METH_FASTCALL,
            documentation: ptr::null(),
        }));
        // SAFETY: the caller's promise. The definition is leaked, so it outlives the function.
        unsafe { (self.new_function)(method.cast(), bound, ptr::null_mut()) }
    }
}

/// Were the layout to change, no object would be found to be its own reference's referent.
///
/// # Safety
/// The weak reference is alive, in a Python with a GIL. Its referent follows its type.
pub unsafe fn referent(reference: Object) -> Object {
    // SAFETY: the caller's promise.
    unsafe { *reference.cast::<Object>().add(2) }
}

/// Where an object names its type.
///
/// # Safety
/// The object is alive, in a Python with a GIL, whose stable ABI puts the type after the count.
pub unsafe fn type_slot(object: Object) -> *mut Object {
    // SAFETY: the caller's promise.
    unsafe { object.cast::<Object>().add(1) }
}
