//! Takes the program's own calls of CUPTI, such as torch.profiler's and Proton's, to the hub.
//!
//! The functions here stand in for CUPTI's, in its table of symbols and in the tables of the
//! libraries that are linked against it. A second copy of CUPTI would find the driver taken, so all
//! its functions lead to the first.

use std::ffi::{c_char, c_int, c_void};
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::{env, mem};

use super::data::Handle;
use super::hub::{Client, DOMAINS, Hub};
use super::{
    Clock, FILE, INVALID_OPERATION, INVALID_PARAMETER, OnCall, OnComplete, OnRequest,
    PATH_VARIABLE, Refusal, SUCCESS, Status, Subscriber,
};
use crate::protocol::nesting::hash::Map;
use crate::sys::{dlopen, loader};

/// Proton opens a CUPTI of its own when it starts.
const PROTON: &str = "libproton";

/// CUPTI's functions, at the addresses that they had.
static ORIGINALS: OnceLock<Map<Box<[u8]>, usize>> = OnceLock::new();

/// Loads CUPTI if need be, and takes over the calls of all the libraries that are loaded by now.
pub fn take_over() -> Result<&'static Hub, Refusal> {
    let hub = Hub::load().as_ref().map_err(Refusal::clone)?;
    let originals = ORIGINALS.get_or_init(|| {
        let mut found = Map::default();
        loader::each(|object| {
            if object.holds(hub.cupti.subscribe as usize) {
                found.extend((object.exports()).map(|(name, address)| (name.into(), address)));
            }
        });
        found
    });
    let target = |name: &[u8]| {
        let original = name.starts_with(b"cupti").then(|| originals.get(name))??;
        Some(stand_in(name).unwrap_or(*original))
    };
    // SAFETY: a function has the same type in every release of CUPTI, and so has its stand-in.
    loader::each(|object| unsafe {
        if object.is_named(FILE) || object.holds(hub.cupti.subscribe as usize) {
            object.redirect_exports(target);
        } else if object.needs(FILE) {
            object.redirect_imports(target);
        }
        if object.is_named(PROTON) {
            object
                .redirect_imports(|name| (name == b"dlopen").then_some(open as *const () as usize));
        }
    });
    Ok(hub)
}

pub fn are_in_place() -> bool {
    ORIGINALS.get().is_some()
}

/// Like [`take_over`], but a machine without a GPU never searches for CUPTI.
pub fn take_over_if_present() {
    if env::var_os(PATH_VARIABLE).is_some() || loader::path_of(FILE).is_some() {
        let _ = take_over();
    }
}

/// # Safety
/// As for `dlopen`.
unsafe extern "C" fn open(path: *const c_char, flags: c_int) -> *mut c_void {
    // SAFETY: the caller's promise.
    let library = unsafe { dlopen(path, flags) };
    if !library.is_null() {
        take_over_if_present();
    }
    library
}

fn hub() -> &'static Hub {
    Hub::get().expect("stand-ins are put in place after the hub is loaded")
}

/// Up to six arguments, each an integer or a pointer. What a function does not take, it ignores.
type Arguments = [usize; 6];

/// # Safety
/// The arguments are the program's for that function, which CUPTI has.
pub unsafe fn original(name: &str, [a, b, c, d, e, f]: Arguments) -> Status {
    type Function = unsafe extern "C" fn(usize, usize, usize, usize, usize, usize) -> Status;
    let Some(&address) = ORIGINALS.get().and_then(|all| all.get(name.as_bytes())) else {
        return INVALID_OPERATION;
    };
    // SAFETY: the caller's promise.
    unsafe { mem::transmute::<usize, Function>(address)(a, b, c, d, e, f) }
}

type Pass<'a> = &'a dyn Fn() -> Status;

/// Makes `stand_in`. Each handler names the leading arguments of its functions, with their types in
/// cupti.h. It also gets the hub, and a closure that passes the call on.
macro_rules! stand_ins {
    (|$hub:ident, $pass:ident| $($($name:literal)|+: $typed:tt => $handler:expr,)+) => {
        fn stand_in(name: &[u8]) -> Option<usize> {
            $($(if name == $name.as_bytes() {
                extern "C" fn call(
                    a: usize, b: usize, c: usize, d: usize, e: usize, f: usize,
                ) -> Status {
                    // SAFETY: the program calls this as it would CUPTI's function.
                    let $pass: Pass = &|| unsafe { original($name, [a, b, c, d, e, f]) };
                    let ($hub, _) = (hub(), $pass);
                    // Without us, CUPTI would not have started in the parent.
                    if $hub.is_inherited() {
                        return SUCCESS;
                    }
                    stand_ins!([a, b, c, d] as $typed);
                    $handler
                }
                return Some(call as *const () as usize);
            })+)+
            None
        }
    };
    ([$($word:ident),*] as ()) => {};
    ([$word:ident $(, $words:ident)*] as ($argument:tt: $type:ty $(, $($rest:tt)*)?)) => {
        // SAFETY: the argument has this type, which is the word's low end.
        let $argument: $type = unsafe { mem::transmute_copy(&$word) };
        stand_ins!([$($words),*] as ($($($rest)*)?));
    };
}

stand_ins! {
    |hub, pass|
    "cuptiSubscribe" | "cuptiSubscribe_v2":
    (place: Option<&mut Subscriber>, call: Option<OnCall>, data: usize) =>
        subscribe(hub, place, call, data),
    "cuptiUnsubscribe": (who: Subscriber) => as_subscriber(hub, who, || {
        hub.unsubscribe_program();
        SUCCESS
    }),
    "cuptiEnableCallback": (on: u32, who: Subscriber, domain: u32, id: u32) =>
        as_subscriber(hub, who, || hub.switch_callback(Client::Program, domain, id, on != 0)),
    "cuptiEnableDomain": (on: u32, who: Subscriber, domain: u32) =>
        as_subscriber(hub, who, || hub.switch_domain(Client::Program, domain, on != 0)),
    "cuptiEnableAllDomains": (on: u32, who: Subscriber) => as_subscriber(hub, who, || {
        for domain in 1..DOMAINS {
            hub.switch_domain(Client::Program, domain, on != 0);
        }
        SUCCESS
    }),
    "cuptiGetCallbackState": (place: Option<&mut u32>, who: Subscriber, domain: u32, id: u32) => {
        let is_on = hub.wants_callback(Client::Program, domain, id);
        as_subscriber(hub, who, || answer(place, is_on.into()))
    },
    "cuptiActivityRegisterCallbacks": (request: Option<OnRequest>, complete: Option<OnComplete>) =>
        register_buffers(hub, request.zip(complete), pass),
    "cuptiActivityRegisterTimestampCallback": (clock: Option<Clock>) => {
        let clock = clock.filter(|_| !hub.has_retreated());
        clock.map(|clock| hub.relay.set_clock(clock)).map_or_else(pass, |()| SUCCESS)
    },
    "cuptiGetTimestamp": (place: Option<&mut u64>) => match hub.has_retreated() {
        true => pass(),
        false => answer(place, hub.relay.clock()()),
    },
    "cuptiActivityEnable" | "cuptiActivityEnableAndDump": (kind: u32) =>
        hub.switch_program_kind(kind, true, pass),
    "cuptiActivityDisable": (kind: u32) => hub.switch_program_kind(kind, false, pass),
    "cuptiActivityEnableContext": (_: Handle, kind: u32) =>
        hub.switch_program_kind(kind, true, pass),
    "cuptiActivityDisableContext": (_: Handle, kind: u32) =>
        hub.switch_program_kind(kind, false, pass),
    "cuptiActivityFlushAll" | "cuptiActivityFlush": () => flush(hub, pass),
    "cuptiActivityFlushPeriod": (period: u32) => {
        hub.relay.periodic.store(period != 0, Relaxed);
        pass()
    },
    "cuptiActivityGetNumDroppedRecords": (_: Handle, _: u32, place: Option<&mut usize>) =>
        match hub.has_retreated() {
            true => pass(),
            false => answer(place, hub.relay.dropped.swap(0, Relaxed)),
        },
    "cuptiFinalize": () => finalize(hub),
    "cuptiPCSamplingEnable" | "cuptiProfilerBeginSession" | "cuptiRangeProfilerEnable": () =>
        start_conflict(hub, pass),
    "cuptiPCSamplingDisable" | "cuptiProfilerEndSession" | "cuptiRangeProfilerDisable": () => {
        let status = pass();
        hub.count_conflict(false);
        status
    },
    "cuptiActivityRegisterCallbacks_v2" | "cuptiActivitySetAttribute_v2" | "cuptiActivityEnable_v2":
    () => {
        hub.retreat();
        pass()
    },
}

/// Writes an answer where the program asked for it.
fn answer<T>(place: Option<&mut T>, value: T) -> Status {
    place.map_or(INVALID_PARAMETER, |place| {
        *place = value;
        SUCCESS
    })
}

fn as_subscriber(hub: &Hub, who: Subscriber, act: impl FnOnce() -> Status) -> Status {
    match hub.is_programs(who) {
        true => act(),
        false => INVALID_PARAMETER,
    }
}

fn subscribe(
    hub: &Hub,
    place: Option<&mut Subscriber>,
    call: Option<OnCall>,
    data: usize,
) -> Status {
    extern "C" fn ignore(_: usize, _: u32, _: u32, _: *const c_void) {}
    if place.is_none() {
        return INVALID_PARAMETER;
    }
    let subscribed = hub.subscribe_program(call.unwrap_or(ignore), data);
    subscribed.map_or_else(|status| status, |subscriber| answer(place, subscriber))
}

fn register_buffers(hub: &Hub, given: Option<(OnRequest, OnComplete)>, pass: Pass) -> Status {
    let Some((request, complete)) = given.filter(|_| !hub.has_retreated()) else {
        return pass();
    };
    hub.relay.set_buffers(request, complete);
    // Proton turns its kinds on first.
    hub.relay.deliver(false, hub.program_is_tracing());
    hub.supply_buffers()
}

fn flush(hub: &Hub, pass: Pass) -> Status {
    if !hub.relay.has_buffers() && !hub.has_retreated() {
        return INVALID_OPERATION;
    }
    let status = pass();
    hub.relay.deliver(true, hub.program_is_tracing());
    status
}

/// CUPTI goes on for us, and starts afresh for the program.
fn finalize(hub: &Hub) -> Status {
    for kind in hub.program_kinds() {
        hub.switch_program_kind(kind, false, || (hub.cupti.disable_activity)(kind));
    }
    hub.unsubscribe_program();
    // Its records that are still on their way would otherwise reach its next session.
    hub.flush(false);
    hub.relay.reset();
    SUCCESS
}

fn start_conflict(hub: &Hub, pass: Pass) -> Status {
    hub.count_conflict(true);
    let status = pass();
    if status != SUCCESS {
        hub.count_conflict(false);
    }
    status
}
