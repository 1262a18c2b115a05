//! Finds CUPTI at run time and wraps the calls that we make.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::{env, ptr};

use crate::sys::{self, Library};

/// Overrides the search for the library.
pub const PATH_VARIABLE: &str = "OPTRACE_CUPTI";
const DRIVER: &str = "libcuda.so.1";
/// The API version of CUDA 12.0.
const OLDEST_VERSION: u32 = 18;
pub const DRIVER_DOMAIN: u32 = 1;
pub const RUNTIME_DOMAIN: u32 = 2;
pub const RESOURCE_DOMAIN: u32 = 3;
/// Callback ids in the resource domain.
pub const MODULE_UNLOADING: u32 = 7;
pub const NODE_CREATED: u32 = 13;
pub const NODE_CLONED: u32 = 20;
const MULTIPLE_SUBSCRIBERS: Status = 39;
const INSUFFICIENT_PRIVILEGES: Status = 35;
/// Above every driver callback id.
const CALLBACK_IDS: u32 = 4096;

type Status = c_int;
/// The type of the last argument depends on the second, the domain.
pub type OnCall = unsafe extern "C" fn(*mut c_void, u32, u32, *const c_void);
pub type OnRequest = extern "C" fn(&mut *mut u8, &mut usize, &mut usize);
pub type OnComplete = unsafe extern "C" fn(*mut c_void, u32, *mut u8, usize, usize);

/// A handle from [`Cupti::subscribe`].
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Subscriber(usize);

/// The leading fields of `CUpti_ResourceData`, for a callback about a graph's node.
#[repr(C)]
pub struct NodeData {
    _context: *const c_void,
    _stream: *const c_void,
    /// `CUpti_GraphData`: the graph, its original, the node and its original.
    handles: *const [*const c_void; 4],
}

/// The leading fields of `CUpti_CallbackData`.
#[repr(C)]
pub struct CallbackData {
    site: u32,
    function_name: *const c_char,
    _parameters: *const c_void,
    return_value: *const c_int,
    symbol_name: *const c_char,
    _context: *const c_void,
    _context_id: u32,
    _correlation_data: *const u64,
    pub correlation: u32,
}

impl CallbackData {
    pub fn function_name(&self) -> &[u8] {
        // SAFETY: CUPTI points this at a static string.
        unsafe { sys::bytes(self.function_name) }
    }

    /// The mangled name of the kernel that the call launches. Empty if CUPTI cannot tell.
    ///
    /// # Safety
    /// The call is a kernel's launch: for others the field is not set.
    pub unsafe fn symbol_name(&self) -> &[u8] {
        // SAFETY: the caller's promise. The pointer is null, or lasts as long as the callback.
        unsafe { sys::bytes(self.symbol_name) }
    }

    /// `None` on the way into the driver; on the way out, whether the call succeeded.
    pub fn outcome(&self) -> Option<bool> {
        // SAFETY: on the way out, CUPTI points this at the driver's `CUresult`.
        (self.site == 1)
            .then(|| unsafe { self.return_value.as_ref() }.is_none_or(|&result| result == 0))
    }
}

/// Why kernels cannot be recorded, and what the user can do about it.
pub struct Refusal {
    pub cause: String,
    pub cure: &'static str,
}

const CURE_LIBRARY: &str = "install the CUPTI that matches torch's CUDA, 12.0 or later (pip package \
    nvidia-cuda-cupti, or nvidia-cuda-cupti-cu12), or set OPTRACE_CUPTI to its libcupti.so";

pub struct Cupti {
    pub path: String,
    result_string: extern "C" fn(Status, &mut *const c_char) -> Status,
    subscribe: extern "C" fn(&mut Subscriber, OnCall, *mut c_void) -> Status,
    callback_name: extern "C" fn(u32, u32, &mut *const c_char) -> Status,
    enable_callback: extern "C" fn(u32, Subscriber, u32, u32) -> Status,
    enable_domain: extern "C" fn(u32, Subscriber, u32) -> Status,
    node_id: unsafe extern "C" fn(*const c_void, &mut u64) -> Status,
    register_clock: extern "C" fn(extern "C" fn() -> u64) -> Status,
    register_buffers: extern "C" fn(OnRequest, OnComplete) -> Status,
    enable_activity: extern "C" fn(u32) -> Status,
    disable_activity: extern "C" fn(u32) -> Status,
    flush: extern "C" fn(u32) -> Status,
    next_record: unsafe extern "C" fn(*const u8, usize, &mut *const u8) -> Status,
    dropped: unsafe extern "C" fn(*mut c_void, u32, &mut usize) -> Status,
}

/// Where to look, best first. The copy that torch brought is already mapped.
fn candidates() -> Vec<String> {
    if let Ok(path) = env::var(PATH_VARIABLE) {
        return vec![path];
    }
    let toolkit = env::var("CUDA_HOME").unwrap_or_else(|_| "/usr/local/cuda".into());
    let installed = ["libcupti.so.13", "libcupti.so.12", "libcupti.so"].map(String::from);
    let in_toolkit =
        ["lib64", "extras/CUPTI/lib64"].map(|folder| format!("{toolkit}/{folder}/libcupti.so"));
    sys::mapped_library("libcupti")
        .into_iter()
        .chain(installed)
        .chain(in_toolkit)
        .collect()
}

impl Cupti {
    pub fn load() -> Result<Self, Refusal> {
        let refusal = |cause| Refusal {
            cause,
            cure: CURE_LIBRARY,
        };
        let mut errors = Vec::new();
        for path in candidates() {
            match Library::open(&path) {
                Ok(library) => {
                    return Self::bind(&library, &path)
                        .map_err(|why| refusal(format!("CUPTI at {path} is unusable: {why}")));
                }
                Err(error) => errors.push(error),
            }
        }
        Err(refusal(format!("CUPTI is missing ({})", errors.join("; "))))
    }

    fn bind(library: &Library, path: &str) -> Result<Self, String> {
        // SAFETY: each type matches the declaration in NVIDIA's cupti.h.
        unsafe {
            let get_version: extern "C" fn(&mut u32) -> Status =
                library.function(c"cuptiGetVersion")?;
            let mut version = 0;
            get_version(&mut version);
            if version < OLDEST_VERSION {
                return Err(format!(
                    "it is too old (API version {version}; we need {OLDEST_VERSION})"
                ));
            }
            Ok(Self {
                path: path.to_owned(),
                result_string: library.function(c"cuptiGetResultString")?,
                subscribe: library.function(c"cuptiSubscribe")?,
                callback_name: library.function(c"cuptiGetCallbackName")?,
                enable_callback: library.function(c"cuptiEnableCallback")?,
                enable_domain: library.function(c"cuptiEnableDomain")?,
                node_id: library.function(c"cuptiGetGraphNodeId")?,
                register_clock: library.function(c"cuptiActivityRegisterTimestampCallback")?,
                register_buffers: library.function(c"cuptiActivityRegisterCallbacks")?,
                enable_activity: library.function(c"cuptiActivityEnable")?,
                disable_activity: library.function(c"cuptiActivityDisable")?,
                flush: library.function(c"cuptiActivityFlushAll")?,
                next_record: library.function(c"cuptiActivityGetNextRecord")?,
                dropped: library.function(c"cuptiActivityGetNumDroppedRecords")?,
            })
        }
    }

    fn check(&self, call: &str, status: Status) -> Result<(), Refusal> {
        if status == 0 {
            return Ok(());
        }
        let mut text = ptr::null();
        (self.result_string)(status, &mut text);
        // SAFETY: CUPTI leaves the pointer null or sets it to a static string.
        let text = String::from_utf8_lossy(unsafe { sys::bytes(text) });
        Err(Refusal {
            cause: format!(
                "CUPTI at {} refused {call}: {text} (status {status})",
                self.path
            ),
            cure: match status {
                MULTIPLE_SUBSCRIBERS => {
                    "CUPTI serves one tool per process; run without torch.profiler, nsys, ncu or a debugger"
                }
                INSUFFICIENT_PRIVILEGES => {
                    "run as root, or load the nvidia module with NVreg_RestrictProfilingToAdminUsers=0"
                }
                _ => {
                    "check that the driver supports this CUPTI and GPU, or set OPTRACE_CUPTI to another libcupti.so"
                }
            },
        })
    }

    /// The id and name of every driver function that CUPTI can report.
    pub fn driver_functions(&self) -> impl Iterator<Item = (u32, &'static [u8])> {
        (1..CALLBACK_IDS).filter_map(|id| Some((id, self.driver_function(id)?.to_bytes())))
    }

    fn driver_function(&self, id: u32) -> Option<&'static CStr> {
        let mut name = ptr::null();
        let known = (self.callback_name)(DRIVER_DOMAIN, id, &mut name) == 0 && !name.is_null();
        // SAFETY: on success the pointer is to a static string.
        known.then(|| unsafe { CStr::from_ptr(name) })
    }

    pub fn subscribe(&self, on_call: OnCall) -> Result<Subscriber, Refusal> {
        let mut subscriber = Subscriber(0);
        let status = (self.subscribe)(&mut subscriber, on_call, ptr::null_mut());
        self.check("cuptiSubscribe", status).map(|()| subscriber)
    }

    pub fn switch_callback(
        &self,
        subscriber: Subscriber,
        domain: u32,
        id: u32,
        on: bool,
    ) -> Result<(), Refusal> {
        let status = (self.enable_callback)(on.into(), subscriber, domain, id);
        self.check("cuptiEnableCallback", status)
    }

    /// A CUPTI that is newer than the driver refuses the functions that the driver lacks. Nothing
    /// can call those, so that is no loss.
    pub fn switch_driver_function(
        &self,
        subscriber: Subscriber,
        id: u32,
        on: bool,
    ) -> Result<(), Refusal> {
        self.switch_callback(subscriber, DRIVER_DOMAIN, id, on)
            .or_else(|refusal| match self.driver_function(id) {
                Some(name) if driver_lacks(name) => Ok(()),
                name => Err(Refusal {
                    cause: format!(
                        "{} for {}",
                        refusal.cause,
                        name.unwrap_or(c"?").to_string_lossy()
                    ),
                    ..refusal
                }),
            })
    }

    pub fn switch_domain(
        &self,
        subscriber: Subscriber,
        domain: u32,
        on: bool,
    ) -> Result<(), Refusal> {
        let status = (self.enable_domain)(on.into(), subscriber, domain);
        self.check("cuptiEnableDomain", status)
    }

    pub fn supply_buffers(
        &self,
        on_request: OnRequest,
        on_complete: OnComplete,
    ) -> Result<(), Refusal> {
        self.check(
            "cuptiActivityRegisterTimestampCallback",
            (self.register_clock)(sys::now),
        )?;
        self.check(
            "cuptiActivityRegisterCallbacks",
            (self.register_buffers)(on_request, on_complete),
        )
    }

    pub fn switch_activity(&self, kind: u32, on: bool) -> Result<(), Refusal> {
        if on {
            self.check("cuptiActivityEnable", (self.enable_activity)(kind))
        } else {
            self.check("cuptiActivityDisable", (self.disable_activity)(kind))
        }
    }

    /// The id under which the callback's node, or else that node's original, will be reported.
    pub fn node_id(&self, data: &NodeData, of_original: bool) -> Option<u64> {
        let mut id = 0;
        // SAFETY: `data` exists only during CUPTI's callback, in which its handles are valid.
        let status = unsafe {
            let node = data.handles.as_ref()?[2 + usize::from(of_original)].as_ref()?;
            (self.node_id)(node, &mut id)
        };
        (status == 0).then_some(id)
    }

    /// Has CUPTI return the buffers whose work has ended; if `forced`, all of them. Whatever a
    /// failure loses shows as launches without a record.
    pub fn flush(&self, forced: bool) {
        (self.flush)(forced.into());
    }

    /// Each record of a buffer that CUPTI filled, as the bytes from its start on.
    pub fn records<'a>(&self, buffer: &'a [u8]) -> impl Iterator<Item = &'a [u8]> {
        let mut record = ptr::null();
        std::iter::from_fn(move || {
            // SAFETY: CUPTI filled this buffer, and `record` is null or its previous answer.
            let status = unsafe { (self.next_record)(buffer.as_ptr(), buffer.len(), &mut record) };
            buffer.get(
                record
                    .addr()
                    .checked_sub(buffer.as_ptr().addr())
                    .filter(|_| status == 0)?..,
            )
        })
    }

    /// How many records CUPTI has lost since the last call.
    ///
    /// # Safety
    /// The arguments are those that CUPTI passed with a completed buffer.
    pub unsafe fn take_dropped(&self, context: *mut c_void, stream: u32) -> usize {
        let mut count = 0;
        // SAFETY: the caller's promise.
        unsafe { (self.dropped)(context, stream, &mut count) };
        count
    }
}

fn driver_lacks(function: &CStr) -> bool {
    // SAFETY: the function is never called.
    Library::open(DRIVER)
        .is_ok_and(|driver| unsafe { driver.function::<extern "C" fn()>(function) }.is_err())
}

/// The product names of the visible GPUs, from the driver. Empty if it cannot tell.
pub fn device_names() -> Vec<Vec<u8>> {
    type GetName = unsafe extern "C" fn(*mut u8, c_int, c_int) -> c_int;
    // SAFETY: the type matches the declaration in cuda.h.
    let get_name = Library::open(DRIVER)
        .and_then(|driver| unsafe { driver.function::<GetName>(c"cuDeviceGetName") });
    let Ok(get_name) = get_name else {
        return Vec::new();
    };
    (0..)
        .map_while(|index| {
            let mut name = [0; 256];
            // SAFETY: the driver writes at most the length that it is given.
            let status = unsafe { get_name(name.as_mut_ptr(), name.len() as c_int, index) };
            (status == 0).then(|| name.into_iter().take_while(|&byte| byte != 0).collect())
        })
        .collect()
}
