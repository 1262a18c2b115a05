//! Stands between torch's allocators and the functions through which they report to torch.profiler.
//!
//! The host's allocator reports only while that profiler runs, so we take the calls before that
//! check. Every call is passed on. Their names spell their types, so no layout is needed.

#![expect(unsafe_code, reason = "it redirects calls between C++ functions")]

use std::ffi::CStr;
use std::sync::OnceLock;

use crate::protocol::records::{Fact, HOST, Memory, Place};
use crate::sys::{Library, loader};

const NEW: &CStr = c"_ZN3c1025ProfiledCPUMemoryReporter3NewEPvm";
const DELETE: &CStr = c"_ZN3c1025ProfiledCPUMemoryReporter6DeleteEPv";
const REFUSE: &CStr = c"_ZN3c1025ProfiledCPUMemoryReporter11OutOfMemoryEm";
const USAGE: &CStr = c"_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE";
const FAILURE: &CStr = c"_ZN3c1027reportOutOfMemoryToProfilerElmmNS_6DeviceE";

static CALLS: OnceLock<Calls> = OnceLock::new();

/// `c10::Device`.
#[repr(C)]
#[derive(Clone, Copy)]
struct Device {
    kind: i8,
    index: i8,
}

impl Device {
    fn place(self) -> Option<Place> {
        match self.kind {
            0 => Some(HOST),
            // CUDA, and HIP.
            1 | 6 => self.index.try_into().ok(),
            _ => None,
        }
    }
}

struct Calls {
    listener: fn(Fact, Memory),
    new: extern "C" fn(usize, u64, u64),
    delete: extern "C" fn(usize, u64),
    refuse: extern "C" fn(usize, u64),
    usage: extern "C" fn(u64, i64, u64, u64, Device),
    failure: extern "C" fn(i64, u64, u64, Device),
}

/// Call it once. The error names a library whose allocator will not be heard.
pub fn listen(listener: fn(Fact, Memory)) -> Result<(), String> {
    let library = Library::open(&loader::path_of("libc10.so").ok_or("libc10.so is not loaded")?)?;
    // SAFETY: each type is the one that its name spells.
    let calls = unsafe {
        Calls {
            listener,
            new: library.function(NEW)?,
            delete: library.function(DELETE)?,
            refuse: library.function(REFUSE)?,
            usage: library.function(USAGE)?,
            failure: library.function(FAILURE)?,
        }
    };
    CALLS.get_or_init(|| calls);
    let inside = [
        (NEW, new as *const ()),
        (DELETE, delete as *const ()),
        (REFUSE, refuse as *const ()),
    ];
    let outside = [(USAGE, usage as *const ()), (FAILURE, failure as *const ())];
    let mut result = Ok(());
    loader::each(|object| {
        let is_base = object.is_named("libc10.so");
        if !is_base && !object.needs("libc10.so") {
            return;
        }
        let all: &[_] = if is_base { &inside } else { &outside };
        let target = |name: &[u8]| Some(all.iter().find(|it| it.0.to_bytes() == name)?.1.addr());
        // SAFETY: each stand-in has its function's type, and the agent is never unloaded.
        let done = unsafe { object.redirect_calls(is_base, target) };
        let mut allocators = ["libc10.so", "libc10_cuda.so", "libc10_hip.so"].into_iter();
        if let Some(name) = allocators.find(|name| object.is_named(name) && done < all.len()) {
            result = Err(format!("this build of {name} cannot be listened to"));
        }
    });
    result
}

#[inline(always)]
fn tell(fact: Fact, place: Option<Place>, block: [u64; 2], totals: [u64; 2]) -> &'static Calls {
    let calls = CALLS.get().expect("it is set before any call comes here");
    if let Some(place) = place {
        // What the host's mapped files report as totals is only their own size.
        let [allocated, reserved] = if place == HOST { [0; 2] } else { totals };
        let block = Memory {
            place,
            address: block[0],
            bytes: block[1],
            allocated,
            reserved,
            ..Memory::default()
        };
        (calls.listener)(fact, block);
    }
    calls
}

extern "C" fn new(reporter: usize, address: u64, bytes: u64) {
    let place = (bytes > 0).then_some(HOST);
    (tell(Fact::Allocated, place, [address, bytes], [0; 2]).new)(reporter, address, bytes);
}

extern "C" fn delete(reporter: usize, address: u64) {
    (tell(Fact::Freed, Some(HOST), [address, 0], [0; 2]).delete)(reporter, address);
}

extern "C" fn refuse(reporter: usize, bytes: u64) {
    (tell(Fact::Failed, Some(HOST), [0, bytes], [0; 2]).refuse)(reporter, bytes);
}

extern "C" fn usage(address: u64, change: i64, allocated: u64, reserved: u64, device: Device) {
    let fact = match change {
        ..0 => Fact::Freed,
        _ => Fact::Allocated,
    };
    let place = device.place().filter(|_| change != 0);
    let block = [address, change.unsigned_abs()];
    let calls = tell(fact, place, block, [allocated, reserved]);
    (calls.usage)(address, change, allocated, reserved, device);
}

extern "C" fn failure(bytes: i64, allocated: u64, reserved: u64, device: Device) {
    let block = [0, bytes.unsigned_abs()];
    let calls = tell(Fact::Failed, device.place(), block, [allocated, reserved]);
    (calls.failure)(bytes, allocated, reserved, device);
}
