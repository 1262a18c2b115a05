//! CPython's objects and functions, looked up at run time. Every version from 3.10 on has them.
//!
//! At its exit, Python ends daemon threads by unwinding through our frames. So nothing here has a
//! destructor, and a reference is given up with [`Gil::release`].

#![expect(unsafe_code, reason = "it wraps CPython")]

/// Declares a table of CPython's functions, each as a method. The types must match Python.h, where
/// a borrowed reference is a `&Object` and a new one an [`Owned`].
macro_rules! c_functions {
    ($(#[$about:meta])* $scope:vis struct $table:ident; $(
        $(#[$note:meta])*
        $open:vis fn $name:ident $(<$life:lifetime>)? ($($argument:ident: $type:ty),*)
            $(-> $result:ty)? = $symbol:literal;
    )*) => {
        $(#[$about])*
        $scope struct $table {
            $($name: $(for<$life>)? extern "C" fn($($type),*) $(-> $result)?,)*
        }

        impl $table {
            fn find() -> Option<Self> {
                let program = crate::sys::Library::program();
                // SAFETY: each type matches the declaration in Python.h.
                unsafe { Some(Self { $($name: program.function($symbol).ok()?,)* }) }
            }

            $($(#[$note])* #[inline(always)]
            $open fn $name $(<$life>)? (&self, $($argument: $type),*) $(-> $result)? {
                (self.$name)($($argument),*)
            })*
        }
    };
}

pub mod calls;
pub mod frames;
pub mod inlining;
pub mod stack;
pub mod thread_state;

use std::cell::UnsafeCell;
use std::ffi::{CStr, c_int, c_void};
use std::ops::Deref;
use std::ptr;
use std::sync::OnceLock;

use crate::sys::{Library, Text};

/// A Python object. All that can be done with one needs a [`Gil`].
#[repr(C)]
pub struct Object(UnsafeCell<[usize; 0]>);

// SAFETY: see above.
unsafe impl Sync for Object {}

/// A reference of ours to an object.
#[must_use]
#[repr(transparent)]
pub struct Owned(&'static Object);

/// A reference of ours to a weak reference.
#[repr(transparent)]
pub struct WeakReference(pub Owned);

/// The leading fields of an object, in a Python with a GIL. Only a weak reference has the last.
#[repr(C)]
struct Header {
    _count: isize,
    kind: *const Object,
    referent: *const Object,
}

c_functions! {
    /// CPython's functions. A reference to this proves that the thread holds the GIL, or in a
    /// Python without one, that it may run Python. After a `None` or a -1, Python's error is set.
    pub struct Gil;
    pub fn call(callable: &Object) -> Option<Owned> = c"PyObject_CallNoArgs";
    pub fn bind(function: &Object, first: &Object) -> Option<Owned> = c"PyMethod_New";
    pub fn weak_reference(object: &Object, callback: Option<&Object>) -> Option<WeakReference>
        = c"PyWeakref_NewRef";
    /// The object must be an iterator, which CPython does not check.
    pub fn next(iterator: &Object) -> Option<Owned> = c"PyIter_Next";
    pub fn tuple_item<'a>(tuple: &'a Object, index: isize) -> Option<&'a Object>
        = c"PyTuple_GetItem";
    /// It sets no error.
    pub fn dict_item<'a>(dict: &'a Object, key: &Object) -> Option<&'a Object> = c"PyDict_GetItem";
    pub fn bytes<'a>(bytes: &'a Object) -> Option<Text<'a>> = c"PyBytes_AsString";
    pub fn integer(number: Option<&Object>) -> u64 = c"PyLong_AsUnsignedLongLongMask";
    pub fn id(object: &Object) -> Option<Owned> = c"PyLong_FromVoidPtr";
    pub fn error() -> Option<&'static Object> = c"PyErr_Occurred";
    pub fn clear_error() = c"PyErr_Clear";
    pub fn recursion_limit() -> c_int = c"Py_GetRecursionLimit";
    pub fn set_recursion_limit(limit: c_int) = c"Py_SetRecursionLimit";
    fn error_matches(class: &Object) -> c_int = c"PyErr_ExceptionMatches";
    fn test_none(object: Option<&Object>) -> c_int = c"Py_IsNone";
    fn increment(object: &Object) = c"Py_IncRef";
    fn decrement(object: Option<Owned>) = c"Py_DecRef";
    fn new_function(method: *const c_void, bound: &Object, module: Option<&Object>)
        -> Option<Owned> = c"PyCFunction_NewEx";
    fn attribute(object: &Object, name: &Object) -> Option<Owned> = c"PyObject_GetAttr";
    fn utf8(text: &Object, length: &mut isize) -> *const u8 = c"PyUnicode_AsUTF8AndSize";
    fn encode_path(text: &Object) -> Option<Owned> = c"PyUnicode_EncodeFSDefault";
    fn intern(text: Text) -> Option<Owned> = c"PyUnicode_InternFromString";
    fn running_frame() -> Option<&'static Object> = c"PyEval_GetFrame";
    fn frame_back(frame: &Object) -> Option<Owned> = c"PyFrame_GetBack";
    fn frame_code(frame: &Object) -> Owned = c"PyFrame_GetCode";
    fn frame_line(frame: &Object) -> c_int = c"PyFrame_GetLineNumber";
    fn current_thread() -> *mut c_void = c"PyThreadState_Get";
    /// This and the next two need no GIL.
    fn initialized() -> c_int = c"Py_IsInitialized";
    fn thread_state() -> *mut c_void = c"PyGILState_GetThisThreadState";
    fn acquire() -> c_int = c"PyGILState_Ensure";
    fn give_back(state: c_int) = c"PyGILState_Release";
}

static FUNCTIONS: OnceLock<Option<Gil>> = OnceLock::new();

/// Runs `action` with the GIL, unless Python has ended or does not know this thread.
pub fn with_gil<T>(action: impl FnOnce(&Gil) -> Option<T>) -> Option<T> {
    let gil = FUNCTIONS.get_or_init(Gil::find).as_ref()?;
    if !gil.is_running() || gil.thread_state().is_null() {
        return None;
    }
    let state = gil.acquire();
    let result = action(gil);
    gil.give_back(state);
    result
}

/// An object that CPython exports, such as a type.
fn exported(name: &CStr) -> Option<&'static Object> {
    // SAFETY: the symbol's address is that of a static object.
    unsafe { Library::program().function(name).ok() }
}

impl Gil {
    /// # Safety
    /// The thread holds the GIL for all of `'a`.
    pub unsafe fn start<'a>() -> Option<&'a Self> {
        FUNCTIONS.get_or_init(Self::find).as_ref()
    }

    /// For code that CPython calls.
    ///
    /// # Safety
    /// As for [`Self::start`].
    #[inline(always)]
    pub unsafe fn held<'a>() -> &'a Self {
        let Some(Some(gil)) = FUNCTIONS.get() else {
            unreachable!("the functions are found before CPython is given any of ours");
        };
        gil
    }

    pub fn is_running(&self) -> bool {
        self.initialized() != 0
    }

    pub fn is_none(&self, object: Option<&Object>) -> bool {
        self.test_none(object) != 0
    }

    pub fn retain(&self, object: &Object) -> Owned {
        self.increment(object);
        // SAFETY: the count keeps the object alive until the result is released.
        Owned(unsafe { &*ptr::from_ref(object) })
    }

    #[inline(always)]
    pub fn release(&self, reference: impl Into<Option<Owned>>) {
        self.decrement(reference.into());
    }

    /// Returns whether Python's error was a `RecursionError`.
    pub fn clear_recursion_error(&self) -> bool {
        // SAFETY: the symbol is a variable that points to the class.
        let class = unsafe { Library::program().function::<&&Object>(c"PyExc_RecursionError") };
        let is_raised = class.is_ok_and(|class| self.error_matches(class) != 0);
        if is_raised {
            self.clear_error();
        }
        is_raised
    }

    /// The object's type, in a Python with a GIL.
    #[inline(always)]
    pub fn kind<'a>(&self, object: &'a Object) -> &'a Object {
        // SAFETY: the stable ABI puts the type after the count.
        unsafe { &*(*object.header()).kind }
    }

    /// `None` if the object is no plain weak reference.
    pub fn as_weak_reference(&self, object: &Object) -> Option<WeakReference> {
        (self.kind(object).address() == exported(c"_PyWeakref_RefType")?.address())
            .then(|| WeakReference(self.retain(object)))
    }

    /// In a Python with a GIL. Were the layout to change, no object would be found to be its own
    /// reference's referent. That of a dead reference is `None`.
    #[inline(always)]
    pub fn referent(&self, reference: &WeakReference) -> *const Object {
        // SAFETY: a weak reference has that many words.
        unsafe { (*reference.0.header()).referent }
    }
}

impl Object {
    #[inline(always)]
    pub fn address(&self) -> usize {
        self.header().addr()
    }

    #[inline(always)]
    fn header(&self) -> *mut Header {
        self.0.get().cast()
    }
}

impl Owned {
    /// The object, for parts of it that are kept beside this reference.
    ///
    /// # Safety
    /// Nothing that comes from the result is used after this is released.
    pub unsafe fn lend(&self) -> &'static Object {
        self.0
    }
}

impl Deref for Owned {
    type Target = Object;

    #[inline(always)]
    fn deref(&self) -> &Object {
        self.0
    }
}

/// State that only the thread with the GIL can reach. A Python without a GIL must have none.
pub struct Guarded<T>(OnceLock<T>);

// SAFETY: the GIL lets one thread at a time use it.
unsafe impl<T: Send> Sync for Guarded<T> {}

impl<T> Guarded<T> {
    pub const fn new() -> Self {
        Self(OnceLock::new())
    }

    #[inline(always)]
    pub fn get(&self, _: &Gil) -> Option<&T> {
        self.0.get()
    }

    /// Only the first call does anything.
    pub fn set(&self, _: &Gil, value: T) {
        let _ = self.0.set(value);
    }
}
