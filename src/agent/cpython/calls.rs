//! Calls between CPython and the agent, by the vectorcall protocol.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::marker::PhantomData;
use std::ptr;
use std::sync::LazyLock;

use super::{Gil, Object, Owned};

/// The place of `tp_vectorcall_offset` among a type's words, in CPython 3.10 and 3.11.
const OFFSET_WORD: usize = 7;
/// The offset of `tracing` in CPython 3.10's thread state.
const TRACING_OFFSET: usize = 44;
const METH_FASTCALL_KEYWORDS: c_int = 0x82;

/// Takes what is called, and its [`Arguments`].
pub type Vectorcall = extern "C" fn(&Object, Values, Count, Option<&Object>) -> Option<Owned>;

/// The arguments' values. Only CPython makes these, and only with the GIL.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Values<'a>(*const &'a Object, PhantomData<&'a Gil>);

/// The number of positional arguments. Its top bit is a flag.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Count(usize);

/// Those of one call, with the names of its keyword arguments.
#[derive(Clone, Copy)]
pub struct Arguments<'a>(pub Values<'a>, pub Count, pub Option<&'a Object>);

impl<'a> Arguments<'a> {
    pub fn none(_: &'a Gil) -> Self {
        Self(Values(ptr::null(), PhantomData), Count(0), None)
    }

    #[inline(always)]
    pub fn gil(self) -> &'a Gil {
        // SAFETY: see `Values`.
        unsafe { Gil::held() }
    }

    /// The first positional argument, and all the others.
    #[inline(always)]
    pub fn split_first(self) -> Option<(&'a Object, Self)> {
        let Self(Values(values, _), Count(count), keywords) = self;
        let rest = Values(values.wrapping_add(1), PhantomData);
        // SAFETY: there are that many values.
        (count << 1 != 0).then(|| (unsafe { *values }, Self(rest, Count(count - 1), keywords)))
    }

    /// `call` is a vectorcall that the callable has or had.
    #[inline(always)]
    pub fn pass(self, call: Vectorcall, callable: &Object) -> Option<Owned> {
        call(callable, self.0, self.1, self.2)
    }
}

/// `PyMethodDef`.
#[repr(C)]
pub struct Method<Function> {
    name: *const c_char,
    pub function: Function,
    pub flags: c_int,
    documentation: *const c_char,
}

c_functions! {
    /// CPython has both from 3.12 on.
    struct Accessors;
    fn get(callable: &Object) -> Vectorcall = c"PyVectorcall_Function";
    fn set(function: &Object, to: Vectorcall) = c"PyFunction_SetVectorcall";
}

c_functions! {
    /// CPython has both from 3.11 on.
    struct Tracing;
    fn suspend(thread: *mut c_void) = c"PyThreadState_EnterTracing";
    fn resume(thread: *mut c_void) = c"PyThreadState_LeaveTracing";
}

static ACCESSORS: LazyLock<Option<Accessors>> = LazyLock::new(Accessors::find);
static TRACING: LazyLock<Option<Tracing>> = LazyLock::new(Tracing::find);

impl Gil {
    /// Makes a Python function, which gets `bound` in the place of what is called.
    pub fn function(&self, name: &'static CStr, body: Vectorcall, bound: &Object) -> Option<Owned> {
        let method = Box::into_raw(Box::new(Method {
            name: name.as_ptr(),
            function: body,
            flags: METH_FASTCALL_KEYWORDS,
            documentation: ptr::null(),
        }));
        self.new_function(method.cast(), bound, None)
    }

    /// How CPython calls a Python function or a bound method.
    pub fn vectorcall(&self, callable: &Object) -> Vectorcall {
        match &*ACCESSORS {
            Some(accessors) => accessors.get(callable),
            // SAFETY: both types have a vectorcall.
            None => unsafe { *self.slot(callable) },
        }
    }

    /// Has CPython call a Python function through `to`.
    pub fn redirect(&self, function: &Object, to: Vectorcall) {
        match &*ACCESSORS {
            Some(accessors) => accessors.set(function, to),
            // SAFETY: a Python function has a vectorcall.
            None => unsafe { *self.slot(function) = to },
        }
    }

    fn slot(&self, callable: &Object) -> *mut Vectorcall {
        // SAFETY: every type has that word.
        let offset = unsafe {
            *self
                .kind(callable)
                .header()
                .cast::<usize>()
                .add(OFFSET_WORD)
        };
        callable.header().wrapping_byte_add(offset).cast()
    }

    /// Runs `action` as CPython runs a tracer's own code.
    pub fn unobserved(&self, action: &dyn Fn() -> Option<Owned>) -> Option<Owned> {
        let thread = self.current_thread();
        let switch = |suspends: bool| match &*TRACING {
            Some(tracing) if suspends => tracing.suspend(thread),
            Some(tracing) => tracing.resume(thread),
            // SAFETY: this is CPython 3.10, and the state is this thread's own.
            None => unsafe {
                *thread.byte_add(TRACING_OFFSET).cast::<c_int>() += if suspends { 1 } else { -1 };
            },
        };
        switch(true);
        let result = action();
        switch(false);
        result
    }
}
