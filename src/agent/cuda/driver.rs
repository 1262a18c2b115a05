//! What we ask the CUDA driver itself. Inside a callback, only that of an API call may ask.

#![expect(unsafe_code, reason = "it wraps the CUDA driver")]

use std::ffi::{CStr, c_int};
use std::marker::PhantomData;
use std::{ptr, slice};

use super::cupti::data::{GraphHandle, Handle, NodeHandle};
use super::symbols::{self, Symbol};
use crate::sys::{self, Library, Text, loader};

const FILE: &str = "libcuda.so.1";
/// `CUgraphNodeType`.
pub const KERNEL_NODE: u32 = 0;
pub const COPY_NODE: u32 = 1;
pub const FILL_NODE: u32 = 2;
pub const CHILD_NODE: u32 = 4;
pub const CONDITIONAL_NODE: u32 = 13;

/// `CUDA_KERNEL_NODE_PARAMS_v2`, in words. It has a function, or else a kernel.
type KernelWords = [usize; 9];
const KERNEL_WORD: usize = 7;

/// A kernel node's parameters, which the driver has given or accepted. Their first version is
/// shorter, but always has a function.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct KernelParameters<'a>(*const usize, PhantomData<&'a KernelWords>);

/// `CUgraphNodeParams` that the driver has accepted: the node's type, and then that type's own.
#[repr(C)]
pub struct NodeParameters {
    kind: u32,
    _reserved: [u32; 3],
    words: KernelWords,
}

/// What an edit gives a node.
pub enum NewContent<'a> {
    Kernel(KernelParameters<'a>),
    Child(GraphHandle),
    Other,
}

impl NodeParameters {
    pub fn content(&self) -> NewContent<'_> {
        let words = self.words.as_ptr();
        match self.kind {
            KERNEL_NODE => NewContent::Kernel(KernelParameters(words, PhantomData)),
            // SAFETY: the graph is the first of a child node's parameters.
            CHILD_NODE => NewContent::Child(unsafe { *words.cast() }),
            _ => NewContent::Other,
        }
    }

    /// Those of a conditional node that the driver has just made.
    pub fn bodies(&self) -> Option<&[GraphHandle]> {
        // `CUDA_CONDITIONAL_NODE_PARAMS`.
        let [_, type_and_count, graphs, ..] = self.words;
        // SAFETY: the driver has pointed it at that many graphs.
        (self.kind == CONDITIONAL_NODE && graphs != 0)
            .then(|| unsafe { slice::from_raw_parts(graphs as *const _, type_and_count >> 32) })
    }
}

type GetName = extern "C" fn(&mut Option<Text>, Handle) -> c_int;
type GetList<T> = extern "C" fn(T, *mut NodeHandle, &mut usize) -> c_int;
type GetEdges = extern "C" fn(NodeHandle, *mut NodeHandle, *mut u64, &mut usize) -> c_int;
type Get<T> = extern "C" fn(NodeHandle, &mut T) -> c_int;

/// A function is `None` in a driver that is too old for it.
pub struct Driver {
    device_name: Option<extern "C" fn(*mut u8, c_int, c_int) -> c_int>,
    device_uuid: Option<extern "C" fn(&mut [u8; 16], c_int) -> c_int>,
    current_device: Option<extern "C" fn(&mut c_int) -> c_int>,
    function_attribute: Option<extern "C" fn(&mut u32, u32, Handle) -> c_int>,
    kernel_attribute: Option<extern "C" fn(&mut u32, u32, Handle, c_int) -> c_int>,
    function_name: Option<GetName>,
    kernel_name: Option<GetName>,
    nodes: Option<GetList<GraphHandle>>,
    dependencies: Option<GetList<NodeHandle>>,
    /// From CUDA 12.3 on, the other refuses edges that carry data.
    edges: Option<GetEdges>,
    node_type: Option<Get<u32>>,
    child: Option<Get<GraphHandle>>,
    kernel_parameters: Option<Get<KernelWords>>,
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

/// This thread's context, or 0. `None` if the driver has not started; asking does not start it.
pub fn context() -> Option<Handle> {
    let driver = Library::open(&loader::path_of("libcuda.so")?).ok()?;
    // SAFETY: the type matches the declaration in cuda.h.
    let get: extern "C" fn(&mut Handle) -> c_int =
        unsafe { driver.function(c"cuCtxGetCurrent") }.ok()?;
    let mut context = 0;
    (get(&mut context) == 0).then_some(context)
}

/// Asks for the length, and then for the handles.
fn list(get: impl Fn(*mut NodeHandle, &mut usize) -> c_int) -> Option<Vec<NodeHandle>> {
    let mut count = 0;
    (get(ptr::null_mut(), &mut count) == 0).then_some(())?;
    let mut handles = vec![NodeHandle::default(); count];
    (count == 0 || get(handles.as_mut_ptr(), &mut count) == 0).then_some(handles)
}

fn ask<T: Default>(get: Option<Get<T>>, node: NodeHandle) -> Option<T> {
    let mut answer = T::default();
    (get?(node, &mut answer) == 0).then_some(answer)
}

impl Driver {
    pub fn load() -> Self {
        // SAFETY: each type matches the declaration in cuda.h.
        unsafe {
            Self {
                device_name: function(c"cuDeviceGetName"),
                device_uuid: function(c"cuDeviceGetUuid_v2"),
                current_device: function(c"cuCtxGetDevice"),
                function_attribute: function(c"cuFuncGetAttribute"),
                kernel_attribute: function(c"cuKernelGetAttribute"),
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
            let status = self.device_name?(name.as_mut_ptr(), name.len() as c_int, index);
            (status == 0).then(|| name.into_iter().take_while(|&byte| byte != 0).collect())
        };
        (0..).map_while(name).collect()
    }

    /// Each slice of a partitioned GPU has its own.
    pub fn device_uuid(&self, index: u32) -> Option<u128> {
        let mut uuid = [0; 16];
        (self.device_uuid?(&mut uuid, index as c_int) == 0).then(|| u128::from_be_bytes(uuid))
    }

    /// A thread's local memory, in a function or a kernel that has just been launched.
    pub fn local_bytes(&self, function: Handle) -> Option<u32> {
        const LOCAL_SIZE_BYTES: u32 = 3;
        let (mut bytes, mut device) = (0, 0);
        let is_known = self.function_attribute?(&mut bytes, LOCAL_SIZE_BYTES, function) == 0
            || (self.current_device?(&mut device) == 0
                && self.kernel_attribute?(&mut bytes, LOCAL_SIZE_BYTES, function, device) == 0);
        is_known.then_some(bytes)
    }

    pub fn nodes(&self, graph: GraphHandle) -> Option<Vec<NodeHandle>> {
        let get = self.nodes?;
        list(|handles, count| get(graph, handles, count))
    }

    pub fn dependencies(&self, node: NodeHandle) -> Option<Vec<NodeHandle>> {
        list(|handles, count| {
            // An edge's data take a word.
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

    pub fn node_type(&self, node: NodeHandle) -> Option<u32> {
        ask(self.node_type, node)
    }

    pub fn child(&self, node: NodeHandle) -> Option<GraphHandle> {
        ask(self.child, node)
    }

    /// The mangled name of a kernel node's kernel.
    pub fn node_kernel(&self, node: NodeHandle) -> Option<Symbol> {
        let words = ask(self.kernel_parameters, node)?;
        self.kernel(KernelParameters(words.as_ptr(), PhantomData))
    }

    /// The mangled name of the kernel in a node's parameters.
    pub fn kernel(&self, parameters: KernelParameters) -> Option<Symbol> {
        // SAFETY: see `KernelParameters`.
        let word = |index| unsafe { *parameters.0.add(index) };
        // The driver tells the two kinds of handle apart.
        let (handle, getters) = match word(0) {
            0 => (word(KERNEL_WORD), [self.kernel_name, None]),
            function => (function, [self.function_name, self.kernel_name]),
        };
        let mut name = None;
        (getters.into_iter().flatten()).find(|get| get(&mut name, handle) == 0)?;
        Some(symbols::keep(sys::bytes(name)))
    }
}

/// A byte on the GPU, and a stream that waits for no other. Both stay, as freeing them could wait.
pub struct Filler {
    fill: extern "C" fn(u64, u8, usize, Handle) -> c_int,
    address: u64,
    stream: Handle,
}

impl Filler {
    /// `None` if this thread has no context that works.
    pub fn new() -> Option<Self> {
        const NON_BLOCKING: u32 = 1;
        let (mut address, mut stream) = (0, 0);
        // SAFETY: each type matches the declaration in cuda.h.
        unsafe {
            let create: extern "C" fn(&mut Handle, u32) -> c_int = function(c"cuStreamCreate")?;
            let allocate: extern "C" fn(&mut u64, usize) -> c_int = function(c"cuMemAlloc_v2")?;
            let fill = function(c"cuMemsetD8Async")?;
            (create(&mut stream, NON_BLOCKING) == 0 && allocate(&mut address, 1) == 0).then_some(
                Self {
                    fill,
                    address,
                    stream,
                },
            )
        }
    }

    /// Returns whether the fill was launched.
    pub fn fill(&self) -> bool {
        (self.fill)(self.address, 0, 1, self.stream) == 0
    }
}
