//! CUPTI's one subscriber, and the owner of its buffers. A callback or a kind of record is on while
//! optrace or the program wants it, and each is told only of what it asked for.
//!
//! The program can call CUPTI from inside a callback, so no lock is held while a switch is thrown.

use std::ffi::c_void;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicIsize, AtomicU8, AtomicU32};
use std::sync::{Mutex, OnceLock};
use std::{process, ptr, slice};

use super::buffers::{self, Buffers};
use super::data::Handle;
use super::relay::Relay;
use super::{
    CALLBACK_IDS, Cupti, INVALID_PARAMETER, MULTIPLE_SUBSCRIBERS, OnCall, Refusal, SUCCESS, Status,
    Subscriber,
};
use crate::cuda::activity::{CONCURRENT_KERNEL, SERIAL_KERNEL};
use crate::sys;
use crate::sys::sync::{Leaked, lock};

pub(super) const DOMAINS: u32 = 16;
const KINDS: u32 = 128;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Client {
    Optrace = 1,
    Program = 2,
}

/// optrace's side of the hub.
pub trait Listener: Sync {
    /// # Safety
    /// `data` is CUPTI's, for a callback with this domain and id.
    unsafe fn on_call(&self, domain: u32, id: u32, data: *const c_void);
    fn on_records(&self, records: &[&[u8]], dropped: usize);
    /// The program has changed what it asks of CUPTI, or is about to.
    fn on_program_switch(&self);
    /// The correlation id of the latest launch, if launches are being watched.
    fn last_launch(&self) -> Option<u32>;
}

/// The clients that want something.
#[derive(Default)]
struct Wish(AtomicU8);

impl Wish {
    fn has(&self, client: Client) -> bool {
        self.0.load(Acquire) & client as u8 != 0
    }

    fn set(&self, client: Client, on: bool) {
        if on {
            self.0.fetch_or(client as u8, AcqRel);
        } else {
            self.0.fetch_and(!(client as u8), AcqRel);
        }
    }

    fn is_wanted(&self) -> bool {
        self.0.load(Acquire) != 0
    }
}

/// Throws a switch until it agrees with a wish that another thread may be changing.
fn settle(wanted: impl Fn() -> bool, throw: impl Fn(bool) -> Status) -> Status {
    loop {
        let on = wanted();
        let status = throw(on);
        if status != SUCCESS || wanted() == on {
            return status;
        }
    }
}

pub struct Hub {
    pub cupti: Cupti,
    listener: OnceLock<&'static dyn Listener>,
    subscriber: Mutex<Option<Subscriber>>,
    /// The program's callback and its first argument. Leaked, as a call may be under way.
    program: Leaked<(OnCall, usize)>,
    /// By domain, and then by id.
    callbacks: Vec<Wish>,
    kinds: Vec<Wish>,
    /// The kinds that optrace has ever turned on.
    shared_kinds: Vec<AtomicBool>,
    /// How many things the program has under way that cannot run beside our kernel records.
    conflicts: AtomicU32,
    supplies_buffers: Mutex<bool>,
    buffers: Buffers,
    buffers_out: AtomicIsize,
    /// The process that started CUPTI, or 0. Its thread does not survive a fork.
    pid: AtomicU32,
    /// The program's own state may be gone, so it gets records only when it asks.
    exiting: AtomicBool,
    /// The program has CUPTI's records to itself, for good.
    retreated: AtomicBool,
    pub(super) relay: Relay,
}

static HUB: OnceLock<Result<Hub, Refusal>> = OnceLock::new();

fn defaults<T: Default>(count: u32) -> Vec<T> {
    (0..count).map(|_| T::default()).collect()
}

impl Hub {
    pub(super) fn load() -> &'static Result<Self, Refusal> {
        HUB.get_or_init(|| {
            Ok(Self {
                cupti: Cupti::load()?,
                listener: OnceLock::new(),
                subscriber: Mutex::new(None),
                program: Leaked::none(),
                callbacks: defaults(DOMAINS * CALLBACK_IDS),
                kinds: defaults(KINDS),
                shared_kinds: defaults(KINDS),
                conflicts: AtomicU32::new(0),
                supplies_buffers: Mutex::new(false),
                buffers: Buffers::default(),
                buffers_out: AtomicIsize::new(0),
                pid: AtomicU32::new(0),
                exiting: AtomicBool::new(false),
                retreated: AtomicBool::new(false),
                relay: Relay::default(),
            })
        })
    }

    #[inline]
    pub(super) fn get() -> Option<&'static Self> {
        HUB.get()?.as_ref().ok()
    }

    /// Whether CUPTI was started by a parent. A flush would then never return.
    pub fn is_inherited(&self) -> bool {
        ![0, process::id()].contains(&self.pid.load(Relaxed))
    }

    /// Subscribes for optrace, and supplies CUPTI with buffers.
    pub fn start(&self, listener: &'static dyn Listener) -> Result<(), Refusal> {
        let subscribed = self.subscriber().err().unwrap_or(SUCCESS);
        self.cupti.check("cuptiSubscribe", subscribed)?;
        let _ = self.listener.set(listener);
        (self.cupti).check("cuptiActivityRegisterCallbacks", self.supply_buffers())
    }

    pub(super) fn subscriber(&self) -> Result<Subscriber, Status> {
        let mut known = lock(&self.subscriber);
        if let Some(subscriber) = *known {
            return Ok(subscriber);
        }
        self.pid.store(process::id(), Relaxed);
        let mut subscriber = Subscriber(0);
        match (self.cupti.subscribe)(&mut subscriber, on_call, 0) {
            SUCCESS => Ok(*known.insert(subscriber)),
            status => Err(status),
        }
    }

    pub(super) fn supply_buffers(&self) -> Status {
        let mut supplies = lock(&self.supplies_buffers);
        if *supplies || self.has_retreated() {
            return SUCCESS;
        }
        self.pid.store(process::id(), Relaxed);
        let status = match (self.cupti.register_clock)(sys::now) {
            SUCCESS => (self.cupti.register_buffers)(on_buffer_request, on_buffer_complete),
            status => status,
        };
        *supplies = status == SUCCESS;
        status
    }

    /// As without us, the program can have only one subscriber.
    pub(super) fn subscribe_program(
        &self,
        call: OnCall,
        data: usize,
    ) -> Result<Subscriber, Status> {
        let subscriber = self.subscriber()?;
        (self.program.replace(None, (call, data)))
            .map_or(Err(MULTIPLE_SUBSCRIBERS), |_| Ok(subscriber))
    }

    pub(super) fn is_programs(&self, subscriber: Subscriber) -> bool {
        self.program.get().is_some() && *lock(&self.subscriber) == Some(subscriber)
    }

    pub(super) fn unsubscribe_program(&self) {
        for domain in 0..DOMAINS {
            if (self.domain(domain).iter()).any(|wish| wish.has(Client::Program)) {
                self.switch_domain(Client::Program, domain, false);
            }
        }
        self.program.clear();
    }

    #[inline]
    fn domain(&self, domain: u32) -> &[Wish] {
        let mut domains = self.callbacks.chunks(CALLBACK_IDS as usize);
        domains.nth(domain as usize).unwrap_or_default()
    }

    pub(super) fn wants_callback(&self, client: Client, domain: u32, id: u32) -> bool {
        (self.domain(domain).get(id as usize)).is_some_and(|wish| wish.has(client))
    }

    /// No callback has the id 0, but Proton's lists are padded with it. Passed on, it would switch
    /// off the other client's callbacks too.
    pub fn switch_callback(&self, client: Client, domain: u32, id: u32, on: bool) -> Status {
        if id == 0 {
            return SUCCESS;
        }
        let (Some(wish), Ok(subscriber)) =
            (self.domain(domain).get(id as usize), self.subscriber())
        else {
            return INVALID_PARAMETER;
        };
        wish.set(client, on);
        let throw = |on: bool| (self.cupti.enable_callback)(on.into(), subscriber, domain, id);
        let status = settle(|| wish.is_wanted(), throw);
        if status != SUCCESS {
            wish.set(client, false);
        }
        status
    }

    pub fn switch_domain(&self, client: Client, domain: u32, on: bool) -> Status {
        let (wishes, Ok(subscriber)) = (self.domain(domain), self.subscriber()) else {
            return INVALID_PARAMETER;
        };
        wishes.iter().for_each(|wish| wish.set(client, on));
        if on || !wishes.iter().any(Wish::is_wanted) {
            return (self.cupti.enable_domain)(on.into(), subscriber, domain);
        }
        let ids = |wanted| {
            (1..)
                .zip(&wishes[1..])
                .filter(move |(_, it)| it.is_wanted() == wanted)
        };
        let throw = |(id, _)| self.switch_callback(client, domain, id, false);
        let is_named = |&(id, _): &_| self.cupti.function(domain, id).is_some();
        if ids(true).any(|wish| is_named(&wish)) {
            // One at a time, so that the other client misses no launch.
            ids(false).filter(is_named).map(throw).for_each(drop);
        } else {
            // Only functions have names, which tell the ids that CUPTI has.
            (self.cupti.enable_domain)(0, subscriber, domain);
            ids(true).map(throw).for_each(drop);
        }
        SUCCESS
    }

    /// Whether CUPTI has forgotten a callback that we turned on, as it does when it is shut down.
    pub fn has_forgotten(&self, domain: u32, id: u32) -> bool {
        let (Ok(subscriber), mut is_on) = (self.subscriber(), 0) else {
            return false;
        };
        self.wants_callback(Client::Optrace, domain, id)
            && ((self.cupti.callback_state)(&mut is_on, subscriber, domain, id) != 0 || is_on == 0)
    }

    pub fn wants_kind(&self, client: Client, kind: u32) -> bool {
        (self.kinds.get(kind as usize)).is_some_and(|wish| wish.has(client))
    }

    pub(super) fn program_kinds(&self) -> impl Iterator<Item = u32> {
        (0..KINDS).filter(|&kind| self.wants_kind(Client::Program, kind))
    }

    pub(super) fn program_is_tracing(&self) -> bool {
        self.program_kinds().next().is_some()
    }

    /// Whether something that the program does keeps CUPTI from recording kernels for us.
    pub fn is_kept_from_kernels(&self) -> bool {
        self.conflicts.load(Acquire) > 0
    }

    pub fn has_retreated(&self) -> bool {
        self.retreated.load(Acquire)
    }

    /// Whether CUPTI records this kind for our sake. Serial kernel records serve us too.
    pub(super) fn holds_kind(&self, kind: u32) -> bool {
        let is_barred =
            self.is_kept_from_kernels() || self.wants_kind(Client::Program, SERIAL_KERNEL);
        self.wants_kind(Client::Optrace, kind)
            && !(kind == CONCURRENT_KERNEL && is_barred)
            && !self.has_retreated()
    }

    fn settle_kind(&self, kind: u32) -> Status {
        let wanted = || self.holds_kind(kind) || self.wants_kind(Client::Program, kind);
        settle(wanted, |on| match on {
            true => (self.cupti.enable_activity)(kind),
            false => (self.cupti.disable_activity)(kind),
        })
    }

    /// Turns a kind on or off for optrace.
    pub fn switch_kind(&self, kind: u32, on: bool) -> Status {
        if self.has_retreated() {
            return SUCCESS;
        }
        self.shared_kinds[kind as usize].fetch_or(on, Release);
        self.kinds[kind as usize].set(Client::Optrace, on);
        self.settle_kind(kind)
    }

    /// Turns a kind on or off for the program. `throw` is the call that it made.
    pub(super) fn switch_program_kind(
        &self,
        kind: u32,
        on: bool,
        throw: impl Fn() -> Status,
    ) -> Status {
        let Some(wish) = self.kinds.get(kind as usize) else {
            return throw();
        };
        let listener = self.listener.get();
        let mark = |on| {
            let launch = listener.and_then(|listener| listener.last_launch());
            self.relay.switch(kind, on, launch);
            wish.set(Client::Program, on);
            listener.inspect(|listener| listener.on_program_switch());
        };
        // CUPTI has either kind of kernel record, but not both.
        let make_way = || {
            if kind == SERIAL_KERNEL && self.wants_kind(Client::Optrace, CONCURRENT_KERNEL) {
                self.settle_kind(CONCURRENT_KERNEL);
            }
        };
        mark(on);
        if on {
            make_way();
        }
        let status = if self.holds_kind(kind) {
            SUCCESS
        } else {
            throw()
        };
        if on && status != SUCCESS {
            mark(false);
        }
        if !wish.has(Client::Program) {
            make_way();
        } else {
            self.relay.deliver(false, true);
        }
        // Our window may have opened or closed meanwhile.
        if self.shared_kinds[kind as usize].load(Acquire) && !self.has_retreated() {
            self.settle_kind(kind);
        }
        status
    }

    /// The program starts or ends something that needs the GPU's kernels to itself.
    pub(super) fn count_conflict(&self, starts: bool) {
        let change = |count: u32| count.checked_add_signed(if starts { 1 } else { -1 });
        let _ = self.conflicts.fetch_update(AcqRel, Acquire, change);
        if self.wants_kind(Client::Optrace, CONCURRENT_KERNEL) {
            self.settle_kind(CONCURRENT_KERNEL);
        }
        (self.listener.get()).inspect(|listener| listener.on_program_switch());
    }

    /// Leaves the records to a program that wants them in a layout of its own.
    pub(super) fn retreat(&self) {
        if self.retreated.swap(true, AcqRel) {
            return;
        }
        for kind in (0..KINDS).filter(|&kind| self.wants_kind(Client::Optrace, kind)) {
            self.settle_kind(kind);
        }
        if *lock(&self.supplies_buffers) {
            (self.cupti.flush)(1);
            (self.cupti.register_clock)(self.relay.clock());
        }
        (self.listener.get()).inspect(|listener| listener.on_program_switch());
    }

    pub fn holds_records(&self) -> bool {
        self.buffers_out.load(Relaxed) > 0 && !self.has_retreated()
    }

    /// Has CUPTI return the buffers whose work has ended; if `forced`, all of them. Whatever a
    /// failure loses shows as launches without a record.
    pub fn flush(&self, forced: bool) {
        if !self.has_retreated() {
            (self.cupti.flush)(forced.into());
        }
    }

    pub fn mark_exit(&self) {
        self.exiting.store(true, Release);
    }
}

/// # Safety
/// CUPTI calls this, with the data of the callback.
unsafe extern "C" fn on_call(_: usize, domain: u32, id: u32, data: *const c_void) {
    let Some(hub) = Hub::get() else { return };
    // SAFETY: the caller's promise.
    unsafe {
        if hub.wants_callback(Client::Optrace, domain, id)
            && let Some(listener) = hub.listener.get()
        {
            listener.on_call(domain, id, data);
        }
        if hub.wants_callback(Client::Program, domain, id)
            && let Some(&(call, first)) = hub.program.get()
        {
            call(first, domain, id, data);
        }
    }
}

extern "C" fn on_buffer_request(buffer: &mut *mut u8, size: &mut usize, most_records: &mut usize) {
    (*buffer, *size, *most_records) = (ptr::null_mut(), 0, 0);
    let Some(hub) = Hub::get() else { return };
    *buffer = hub.buffers.lend();
    if !buffer.is_null() {
        *size = buffers::BYTES;
        hub.buffers_out.fetch_add(1, Relaxed);
    }
}

/// # Safety
/// CUPTI calls this to give back a buffer from [`on_buffer_request`], holding `filled` bytes.
unsafe extern "C" fn on_buffer_complete(
    context: Handle,
    stream: u32,
    buffer: *mut u8,
    _size: usize,
    filled: usize,
) {
    let Some(hub) = Hub::get().filter(|_| !buffer.is_null()) else {
        return;
    };
    let mut dropped = 0;
    // SAFETY: the caller's promise.
    let records = unsafe {
        (hub.cupti.dropped)(context, stream, &mut dropped);
        hub.cupti.records(slice::from_raw_parts(buffer, filled))
    };
    (hub.listener.get()).inspect(|listener| listener.on_records(&records, dropped));
    let is_ours =
        |kind: u32| (hub.shared_kinds.get(kind as usize)).is_some_and(|it| it.load(Acquire));
    let is_due = hub.relay.take(&records, is_ours);
    // SAFETY: we lent the buffer, and CUPTI is done with it.
    unsafe { hub.buffers.take_back(buffer, filled) };
    hub.buffers_out.fetch_sub(1, Relaxed);
    let is_tracing = hub.program_is_tracing();
    if is_tracing {
        hub.relay.dropped.fetch_add(dropped, Relaxed);
    }
    if is_due && !hub.exiting.load(Acquire) {
        hub.relay.deliver(false, is_tracing);
    }
}
