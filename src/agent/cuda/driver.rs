//! What we ask the CUDA driver itself. Inside a callback, only that of an API call may ask.

use std::ffi::{CStr, c_char, c_int};
use std::ptr;

use super::cupti::data::Handle;
use super::symbols::{self, Symbol};
use crate::sys::{self, Library};

const FILE: &str = "libcuda.so.1";
/// `CUgraphNodeType`.
pub const KERNEL_NODE: u32 = 0;
pub const COPY_NODE: u32 = 1;
pub const FILL_NODE: u32 = 2;
pub const CHILD_NODE: u32 = 4;
pub const CONDITIONAL_NODE: u32 = 13;

/// `CUDA_KERNEL_NODE_PARAMS_v2`, in words. It has a function, or else a kernel.
type KernelParameters = [usize; 9];
const KERNEL_WORD: usize = 7;

type GetName = unsafe extern "C" fn(&mut *const c_char, Handle) -> c_int;
type GetList = unsafe extern "C" fn(Handle, *mut Handle, &mut usize) -> c_int;
type GetEdges = unsafe extern "C" fn(Handle, *mut Handle, *mut u64, &mut usize) -> c_int;
type Get<T> = unsafe extern "C" fn(Handle, &mut T) -> c_int;

/// A function is `None` in a driver that is too old for it.
pub struct Driver {
    device_name: Option<unsafe extern "C" fn(*mut u8, c_int, c_int) -> c_int>,
    function_name: Option<GetName>,
    kernel_name: Option<GetName>,
    nodes: Option<GetList>,
    dependencies: Option<GetList>,
    /// From CUDA 12.3 on, the other refuses edges that carry data.
    edges: Option<GetEdges>,
    node_type: Option<Get<u32>>,
    child: Option<Get<Handle>>,
    kernel_parameters: Option<Get<KernelParameters>>,
}

/// # Safety
/// `F` matches the declaration in cuda.h.
unsafe fn function<F: Copy>(name: &CStr) -> Option<F> {
    // SAFETY: the caller's promise.
    unsafe { Library::open(FILE).ok()?.function(name).ok() }
}

/// Whether the driver is there, and has no such function.
pub fn lacks(name: &CStr) -> bool {
    // SAFETY: the function is never called.
    Library::open(FILE).is_ok() && unsafe { function::<extern "C" fn()>(name) }.is_none()
}

/// Asks for the length, and then for the handles.
fn list(get: impl Fn(*mut Handle, &mut usize) -> c_int) -> Option<Vec<Handle>> {
    let mut count = 0;
    (get(ptr::null_mut(), &mut count) == 0).then_some(())?;
    let mut handles = vec![0; count];
    (count == 0 || get(handles.as_mut_ptr(), &mut count) == 0).then_some(handles)
}

/// # Safety
/// The node exists.
unsafe fn ask<T: Default>(get: Option<Get<T>>, node: Handle) -> Option<T> {
    let mut answer = T::default();
    // SAFETY: the caller's promise.
    (unsafe { get?(node, &mut answer) } == 0).then_some(answer)
}

impl Driver {
    pub fn load() -> Self {
        // SAFETY: each type matches the declaration in cuda.h.
        unsafe {
            Self {
                device_name: function(c"cuDeviceGetName"),
                function_name: function(c"cuFuncGetName"),
                kernel_name: function(c"cuKernelGetName"),
                nodes: function(c"cuGraphGetNodes"),
                dependencies: function(c"cuGraphNodeGetDependencies"),
                edges: function(c"cuGraphNodeGetDependencies_v2"),
                node_type: function(c"cuGraphNodeGetType"),
                child: function(c"cuGraphChildGraphNodeGetGraph"),
                kernel_parameters: function(c"cuGraphKernelNodeGetParams_v2"),
            }
        }
    }

    /// The product names of the visible GPUs. Empty if the driver cannot tell.
    pub fn device_names(&self) -> Vec<Vec<u8>> {
        let name = |index| {
            let mut name = [0; 256];
            // SAFETY: the driver writes at most the length that it is given.
            let status =
                unsafe { self.device_name?(name.as_mut_ptr(), name.len() as c_int, index) };
            (status == 0).then(|| name.into_iter().take_while(|&byte| byte != 0).collect())
        };
        (0..).map_while(name).collect()
    }

    /// # Safety
    /// The graph exists.
    pub unsafe fn nodes(&self, graph: Handle) -> Option<Vec<Handle>> {
        let get = self.nodes?;
        // SAFETY: the caller's promise.
        list(|handles, count| unsafe { get(graph, handles, count) })
    }

    /// # Safety
    /// The node exists.
    pub unsafe fn dependencies(&self, node: Handle) -> Option<Vec<Handle>> {
        // SAFETY: the caller's promise. An edge's data take a word.
        list(|handles, count| unsafe {
            let mut data = vec![0; *count];
            let data = if handles.is_null() {
                ptr::null_mut()
            } else {
                data.as_mut_ptr()
            };
            match (self.edges, self.dependencies) {
                (Some(get), _) => get(node, handles, data, count),
                (None, get) => get.map_or(1, |get| get(node, handles, count)),
            }
        })
    }

    /// # Safety
    /// The node exists.
    pub unsafe fn node_type(&self, node: Handle) -> Option<u32> {
        // SAFETY: the caller's promise.
        unsafe { ask(self.node_type, node) }
    }

    /// # Safety
    /// The node exists.
    pub unsafe fn child(&self, node: Handle) -> Option<Handle> {
        // SAFETY: the caller's promise.
        unsafe { ask(self.child, node) }
    }

    /// The mangled name of a kernel node's kernel.
    ///
    /// # Safety
    /// The node exists.
    pub unsafe fn node_kernel(&self, node: Handle) -> Option<Symbol> {
        // SAFETY: the caller's promise.
        unsafe { self.kernel(ask(self.kernel_parameters, node)?.as_ptr()) }
    }

    /// The mangled name of the kernel in a node's parameters.
    ///
    /// # Safety
    /// The driver has given or accepted the parameters. Their first version always has a function.
    pub unsafe fn kernel(&self, parameters: *const usize) -> Option<Symbol> {
        // SAFETY: the caller's promise. The driver tells the two kinds of handle apart.
        unsafe {
            let (handle, getters) = match *parameters {
                0 => (*parameters.add(KERNEL_WORD), [self.kernel_name, None]),
                function => (function, [self.function_name, self.kernel_name]),
            };
            let mut name = ptr::null();
            (getters.into_iter().flatten()).find(|get| get(&mut name, handle) == 0)?;
            Some(symbols::keep(sys::bytes(name)))
        }
    }
}
