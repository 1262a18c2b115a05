//! What CUPTI hands to a callback. A reference to one of these lasts only as long as that call.

use std::ffi::{c_int, c_void};
use std::slice;

use crate::sys::{self, Text};

/// An object of the driver's that we only tell from others, such as an executable graph.
pub type Handle = usize;

/// A graph that the driver has given or accepted during this callback.
#[derive(Clone, Copy, Default)]
#[repr(transparent)]
pub struct GraphHandle(Handle);

/// A graph's node that the driver has given or will check, and has not destroyed; or none.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
#[repr(transparent)]
pub struct NodeHandle(Handle);

/// The leading fields of `CUpti_ResourceData`.
#[repr(C)]
pub struct Resource<T> {
    _context: Handle,
    _stream: Handle,
    descriptor: *const T,
}

impl<T> Resource<T> {
    pub fn get(&self) -> Option<&T> {
        // SAFETY: CUPTI leaves the pointer null, or points it at the callback's descriptor.
        unsafe { self.descriptor.as_ref() }
    }
}

/// The leading fields of `CUpti_GraphData`.
#[repr(C)]
pub struct NodeData {
    _graph: Handle,
    _original_graph: Handle,
    pub node: NodeHandle,
    pub original: NodeHandle,
}

/// `CUpti_ModuleResourceData`.
#[repr(C)]
pub struct ModuleData {
    _id: u32,
    size: usize,
    code: *const u8,
}

impl ModuleData {
    pub fn cubin(&self) -> &[u8] {
        if self.code.is_null() {
            return &[];
        }
        // SAFETY: CUPTI gives the module's code and its size.
        unsafe { slice::from_raw_parts(self.code, self.size) }
    }
}

/// `CUpti_StateData`.
#[repr(C)]
pub struct StateData {
    pub status: c_int,
    message: Option<Text<'static>>,
}

impl StateData {
    pub fn message(&self) -> &[u8] {
        sys::bytes(self.message)
    }
}

/// The leading fields of `CUpti_CallbackData`.
#[repr(C)]
pub struct CallData {
    site: u32,
    function_name: Option<Text<'static>>,
    parameters: *const c_void,
    return_value: *const c_int,
    symbol_name: Option<Text<'static>>,
    _context: Handle,
    _context_id: u32,
    _correlation_data: *const u64,
    pub correlation: u32,
}

impl CallData {
    pub fn function_name(&self) -> &[u8] {
        sys::bytes(self.function_name)
    }

    /// The mangled name of the kernel that the call launches. Empty if CUPTI cannot tell.
    ///
    /// # Safety
    /// The call is a kernel's launch: for others the field is not set.
    pub unsafe fn symbol_name(&self) -> &[u8] {
        sys::bytes(self.symbol_name)
    }

    /// # Safety
    /// The call has this argument, and it is a `T`. It and those before it are as wide as a pointer.
    pub unsafe fn argument<T: Copy>(&self, index: usize) -> T {
        // SAFETY: the caller's promise.
        unsafe { *self.parameters.cast::<usize>().add(index).cast() }
    }

    /// `None` on the way into the driver; on the way out, whether the call succeeded.
    pub fn outcome(&self) -> Option<bool> {
        // SAFETY: on the way out, CUPTI points this at the driver's `CUresult`.
        (self.site == 1)
            .then(|| unsafe { self.return_value.as_ref() }.is_none_or(|&result| result == 0))
    }
}
