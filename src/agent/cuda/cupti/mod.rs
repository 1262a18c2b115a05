//! Finds CUPTI at run time and wraps the calls that we make.
//!
//! CUPTI serves one tool per process. So [`hub`] is that tool, on behalf of both optrace and the
//! program, whose own calls [`stand_ins`] takes over.

#![expect(unsafe_code, reason = "it wraps CUPTI, and stands in for it")]

mod buffers;
pub mod data;
pub mod handover;
pub mod hub;
mod node_flag;
mod relay;
pub mod stand_ins;
mod timestamps;

use std::ffi::{CStr, c_int, c_void};
use std::{env, ptr};

use crate::sys::{self, Library, Text, loader};
use data::{Handle, NodeHandle};
use node_flag::NodeFlag;

/// Overrides the search for the library.
pub const PATH_VARIABLE: &str = "OPTRACE_CUPTI";
/// The start of the library's file name.
const FILE: &str = "libcupti";
/// The API version of CUDA 12.0.
const OLDEST_VERSION: u32 = 18;
pub const DRIVER_DOMAIN: u32 = 1;
pub const RUNTIME_DOMAIN: u32 = 2;
pub const RESOURCE_DOMAIN: u32 = 3;
pub const STATE_DOMAIN: u32 = 6;
/// Callback ids in the resource domain.
pub const MODULE_LOADED: u32 = 6;
pub const MODULE_UNLOADING: u32 = 7;
pub const NODE_CREATED: u32 = 13;
pub const NODE_DESTROYING: u32 = 14;
pub const NODE_CLONED: u32 = 20;
/// A callback id in the state domain. CUPTI shuts itself down after it.
pub const FATAL_ERROR: u32 = 1;
/// Above every callback id.
const CALLBACK_IDS: u32 = 2048;

pub type Status = c_int;
const SUCCESS: Status = 0;
const INVALID_PARAMETER: Status = 1;
const INVALID_OPERATION: Status = 7;
const INSUFFICIENT_PRIVILEGES: Status = 35;
const MULTIPLE_SUBSCRIBERS: Status = 39;

/// The type of the last argument depends on the second, the domain.
type OnCall = unsafe extern "C" fn(usize, u32, u32, *const c_void);
type OnRequest = unsafe extern "C" fn(&mut *mut u8, &mut usize, &mut usize);
type OnComplete = unsafe extern "C" fn(Handle, u32, *mut u8, usize, usize);
type Clock = extern "C" fn() -> u64;

/// A handle from `cuptiSubscribe`.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(transparent)]
struct Subscriber(usize);

/// Why kernels cannot be recorded, and what the user can do about it.
#[derive(Clone)]
pub struct Refusal {
    pub cause: String,
    pub cure: &'static str,
}

const CURE_LIBRARY: &str = "install the CUPTI that matches torch's CUDA, 12.0 or later (pip package \
    nvidia-cuda-cupti, or nvidia-cuda-cupti-cu12), or set OPTRACE_CUPTI to its libcupti.so";

/// CUPTI's own functions, found before [`stand_ins`] takes over their names.
pub struct Cupti {
    pub path: String,
    pub node_flag: Option<NodeFlag>,
    version: extern "C" fn(&mut u32) -> Status,
    result_string: extern "C" fn(Status, &mut Option<Text<'static>>) -> Status,
    subscribe: extern "C" fn(&mut Subscriber, OnCall, usize) -> Status,
    unsubscribe: extern "C" fn(Subscriber) -> Status,
    callback_name: extern "C" fn(u32, u32, &mut Option<Text<'static>>) -> Status,
    callback_state: extern "C" fn(&mut u32, Subscriber, u32, u32) -> Status,
    enable_callback: extern "C" fn(u32, Subscriber, u32, u32) -> Status,
    enable_domain: extern "C" fn(u32, Subscriber, u32) -> Status,
    node_id: extern "C" fn(NodeHandle, &mut u64) -> Status,
    register_clock: extern "C" fn(Clock) -> Status,
    register_buffers: extern "C" fn(OnRequest, OnComplete) -> Status,
    enable_activity: extern "C" fn(u32) -> Status,
    disable_activity: extern "C" fn(u32) -> Status,
    flush: extern "C" fn(u32) -> Status,
    next_record: unsafe extern "C" fn(*const u8, usize, &mut *const u8) -> Status,
    dropped: unsafe extern "C" fn(Handle, u32, &mut usize) -> Status,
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
    loader::path_of(FILE)
        .into_iter()
        .chain(installed)
        .chain(in_toolkit)
        .collect()
}

fn unusable(path: &str, why: &str) -> Refusal {
    Refusal {
        cause: format!("CUPTI at {path} is unusable: {why}"),
        cure: CURE_LIBRARY,
    }
}

impl Cupti {
    /// This calls nothing in the library, which must not start before the driver does.
    fn load() -> Result<Self, Refusal> {
        let mut errors = Vec::new();
        for path in candidates() {
            match Library::open(&path) {
                Ok(library) => {
                    return Self::bind(&library, &path).map_err(|why| unusable(&path, &why));
                }
                Err(error) => errors.push(error),
            }
        }
        Err(Refusal {
            cause: format!("CUPTI is missing ({})", errors.join("; ")),
            cure: CURE_LIBRARY,
        })
    }

    fn bind(library: &Library, path: &str) -> Result<Self, String> {
        // SAFETY: each type matches the declaration in NVIDIA's cupti.h.
        unsafe {
            let version: extern "C" fn(&mut u32) -> Status =
                library.function(c"cuptiGetVersion")?;
            Ok(Self {
                path: path.to_owned(),
                node_flag: NodeFlag::find(version as usize),
                version,
                result_string: library.function(c"cuptiGetResultString")?,
                subscribe: library.function(c"cuptiSubscribe")?,
                unsubscribe: library.function(c"cuptiUnsubscribe")?,
                callback_name: library.function(c"cuptiGetCallbackName")?,
                callback_state: library.function(c"cuptiGetCallbackState")?,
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

    pub fn check_version(&self) -> Result<(), Refusal> {
        let mut version = 0;
        // From 13.3 on it fails without a driver, and then the next call names the cause.
        if (self.version)(&mut version) != SUCCESS || version >= OLDEST_VERSION {
            return Ok(());
        }
        let why = format!("it is too old (API version {version}; we need {OLDEST_VERSION})");
        Err(unusable(&self.path, &why))
    }

    pub fn check(&self, call: &str, status: Status) -> Result<(), Refusal> {
        if status == SUCCESS {
            return Ok(());
        }
        let mut text = None;
        (self.result_string)(status, &mut text);
        let text = String::from_utf8_lossy(sys::bytes(text));
        Err(Refusal {
            cause: format!(
                "CUPTI at {} refused {call}: {text} (status {status})",
                self.path
            ),
            cure: match status {
                MULTIPLE_SUBSCRIBERS => {
                    "CUPTI serves one tool per process; run without nsys, ncu or a debugger"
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

    /// The id and name of every function of the driver or the runtime that CUPTI can report.
    pub fn functions(&self, domain: u32) -> impl Iterator<Item = (u32, &'static CStr)> {
        (1..CALLBACK_IDS).filter_map(move |id| Some((id, self.function(domain, id)?)))
    }

    pub fn function(&self, domain: u32, id: u32) -> Option<&'static CStr> {
        let mut name = None;
        let status = (self.callback_name)(domain, id, &mut name);
        name.filter(|_| status == SUCCESS).map(Text::as_c_str)
    }

    /// The id under which a graph's node is reported.
    pub fn node_id(&self, node: NodeHandle) -> Option<u64> {
        let mut id = 0;
        (node != NodeHandle::default() && (self.node_id)(node, &mut id) == SUCCESS).then_some(id)
    }

    /// The records in a buffer that CUPTI filled. Each reaches to the start of the next.
    fn records<'a>(&self, buffer: &'a [u8]) -> Vec<&'a [u8]> {
        let (mut record, mut starts) = (ptr::null(), Vec::new());
        // SAFETY: CUPTI filled this buffer, and `record` is null or its previous answer.
        while unsafe { (self.next_record)(buffer.as_ptr(), buffer.len(), &mut record) } == SUCCESS {
            starts.push(record.addr().wrapping_sub(buffer.as_ptr().addr()));
        }
        starts.push(buffer.len());
        (starts.windows(2))
            .filter_map(|ends| buffer.get(ends[0]..ends[1]))
            .collect()
    }
}
