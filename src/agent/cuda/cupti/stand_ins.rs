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

/// Makes `stand_in`. Each handler gets the program's arguments, and a closure that passes the call on.
macro_rules! stand_ins {
    ($($($name:literal)|+ => $handler:expr,)+) => {
        fn stand_in(name: &[u8]) -> Option<usize> {
            $($(if name == $name.as_bytes() {
                unsafe extern "C" fn call(
                    a: usize, b: usize, c: usize, d: usize, e: usize, f: usize,
                ) -> Status {
                    // SAFETY: the program calls this as it would CUPTI's function.
                    let pass = || unsafe { original($name, [a, b, c, d, e, f]) };
                    // Without us, CUPTI would not have started in the parent.
                    if hub().is_inherited() {
                        return SUCCESS;
                    }
                    let handler: Handler = $handler;
                    // SAFETY: as above.
                    unsafe { handler(hub(), [a, b, c, d, e, f], &pass) }
                }
                return Some(call as *const () as usize);
            })+)+
            None
        }
    };
}

/// The arguments must be those of the function that it is listed for.
type Handler = unsafe fn(&Hub, Arguments, Pass) -> Status;
type Pass<'a> = &'a dyn Fn() -> Status;

stand_ins! {
    "cuptiSubscribe" | "cuptiSubscribe_v2" => subscribe,
    "cuptiUnsubscribe" => |hub, [subscriber, ..], _| as_subscriber(hub, subscriber, || {
        hub.unsubscribe_program();
        SUCCESS
    }),
    "cuptiEnableCallback" => |hub, [on, subscriber, domain, id, ..], _| {
        let switch = || hub.switch_callback(Client::Program, domain as u32, id as u32, on as u32 != 0);
        as_subscriber(hub, subscriber, switch)
    },
    "cuptiEnableDomain" => |hub, [on, subscriber, domain, ..], _| {
        let switch = || hub.switch_domain(Client::Program, domain as u32, on as u32 != 0);
        as_subscriber(hub, subscriber, switch)
    },
    "cuptiEnableAllDomains" => |hub, [on, subscriber, ..], _| as_subscriber(hub, subscriber, || {
        for domain in 1..DOMAINS {
            hub.switch_domain(Client::Program, domain, on as u32 != 0);
        }
        SUCCESS
    }),
    "cuptiGetCallbackState" => callback_state,
    "cuptiActivityRegisterCallbacks" => register_buffers,
    "cuptiActivityRegisterTimestampCallback" => register_clock,
    "cuptiGetTimestamp" => timestamp,
    "cuptiActivityEnable" | "cuptiActivityEnableAndDump" =>
        |hub, [kind, ..], pass| hub.switch_program_kind(kind as u32, true, pass),
    "cuptiActivityDisable" =>
        |hub, [kind, ..], pass| hub.switch_program_kind(kind as u32, false, pass),
    "cuptiActivityEnableContext" =>
        |hub, [_, kind, ..], pass| hub.switch_program_kind(kind as u32, true, pass),
    "cuptiActivityDisableContext" =>
        |hub, [_, kind, ..], pass| hub.switch_program_kind(kind as u32, false, pass),
    "cuptiActivityFlushAll" | "cuptiActivityFlush" => |hub, _, pass| flush(hub, pass),
    "cuptiActivityFlushPeriod" => |hub, [period, ..], pass| {
        hub.relay.periodic.store(period as u32 != 0, Relaxed);
        pass()
    },
    "cuptiActivityGetNumDroppedRecords" => dropped_records,
    "cuptiFinalize" => |hub, _, _| finalize(hub),
    "cuptiPCSamplingEnable" | "cuptiProfilerBeginSession" | "cuptiRangeProfilerEnable" =>
        |hub, _, pass| start_conflict(hub, pass),
    "cuptiPCSamplingDisable" | "cuptiProfilerEndSession" | "cuptiRangeProfilerDisable" =>
        |hub, _, pass| {
            let status = pass();
            hub.count_conflict(false);
            status
        },
    "cuptiActivityRegisterCallbacks_v2" | "cuptiActivitySetAttribute_v2" | "cuptiActivityEnable_v2" =>
        |hub, _, pass| {
            hub.retreat();
            pass()
        },
}

/// Writes an answer where the program asked for it.
///
/// # Safety
/// `place` is 0, or the address of a `T`.
unsafe fn answer<T>(place: usize, value: T) -> Status {
    // SAFETY: the caller's promise.
    let place = unsafe { (place as *mut T).as_mut() };
    place.map_or(INVALID_PARAMETER, |place| {
        *place = value;
        SUCCESS
    })
}

fn as_subscriber(hub: &Hub, subscriber: Handle, act: impl FnOnce() -> Status) -> Status {
    match hub.is_programs(Subscriber(subscriber)) {
        true => act(),
        false => INVALID_PARAMETER,
    }
}

unsafe fn subscribe(hub: &Hub, [place, call, data, ..]: Arguments, _: Pass) -> Status {
    unsafe extern "C" fn ignore(_: usize, _: u32, _: u32, _: *const c_void) {}
    if place == 0 {
        return INVALID_PARAMETER;
    }
    // SAFETY: see `Handler`.
    unsafe {
        let call = mem::transmute::<usize, Option<OnCall>>(call).unwrap_or(ignore);
        (hub.subscribe_program(call, data)).map_or_else(|status| status, |it| answer(place, it))
    }
}

unsafe fn callback_state(
    hub: &Hub,
    [place, subscriber, domain, id, ..]: Arguments,
    _: Pass,
) -> Status {
    let is_on = hub.wants_callback(Client::Program, domain as u32, id as u32);
    // SAFETY: see `Handler`.
    as_subscriber(hub, subscriber, || unsafe {
        answer(place, u32::from(is_on))
    })
}

unsafe fn register_buffers(hub: &Hub, [request, complete, ..]: Arguments, pass: Pass) -> Status {
    if hub.has_retreated() || request == 0 || complete == 0 {
        return pass();
    }
    // SAFETY: see `Handler`.
    unsafe {
        let request = mem::transmute::<usize, OnRequest>(request);
        (hub.relay).set_buffers(request, mem::transmute::<usize, OnComplete>(complete));
    }
    // Proton turns its kinds on first.
    hub.relay.deliver(false, hub.program_is_tracing());
    hub.supply_buffers()
}

unsafe fn register_clock(hub: &Hub, [clock, ..]: Arguments, pass: Pass) -> Status {
    if hub.has_retreated() || clock == 0 {
        return pass();
    }
    // SAFETY: see `Handler`.
    (hub.relay).set_clock(unsafe { mem::transmute::<usize, Clock>(clock) });
    SUCCESS
}

unsafe fn timestamp(hub: &Hub, [place, ..]: Arguments, pass: Pass) -> Status {
    if hub.has_retreated() {
        return pass();
    }
    // SAFETY: see `Handler`.
    unsafe { answer(place, hub.relay.clock()()) }
}

unsafe fn dropped_records(hub: &Hub, [_, _, place, ..]: Arguments, pass: Pass) -> Status {
    if hub.has_retreated() {
        return pass();
    }
    // SAFETY: see `Handler`.
    unsafe { answer(place, hub.relay.dropped.swap(0, Relaxed)) }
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
