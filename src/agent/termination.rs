//! Lets a worker hand over its GPU records when SIGTERM ends it, as pools end their idle workers.
//!
//! The signal then does what it would have done. Python keeps its own table of handlers, so the
//! program does not see ours, and replaces it with any that it sets.

use std::ffi::{c_int, c_void};
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize};
use std::thread::{self, Thread};
use std::time::Duration;
use std::{mem, process};

use crate::cuda::cupti::loader;
use crate::protocol::records::control;
use crate::{spool, sys};

/// How long the signal waits, in nanoseconds. It may have interrupted a thread that holds a lock.
const PATIENCE: u64 = 2_000_000_000;
const SIGTERM: c_int = 15;
const SIG_DFL: usize = 0;
const SA_SIGINFO_ONSTACK: c_int = 0x0800_0004;

type Handler = unsafe extern "C" fn(c_int, *mut c_void, *mut c_void);

/// `struct sigaction`.
#[derive(Default)]
#[repr(C)]
struct Action {
    handler: usize,
    mask: [u64; 16],
    flags: c_int,
    restorer: usize,
}

unsafe extern "C" {
    fn sigaction(signal: c_int, new: Option<&Action>, old: Option<&mut Action>) -> c_int;
    safe fn raise(signal: c_int) -> c_int;
}

static IS_WORKER: AtomicBool = AtomicBool::new(false);
static PREVIOUS: AtomicUsize = AtomicUsize::new(SIG_DFL);
/// The process that has GPU records, and the thread that collects them, once that runs.
static OWNER: AtomicU32 = AtomicU32::new(0);
static COLLECTOR: OnceLock<Thread> = OnceLock::new();
static ASKED: AtomicBool = AtomicBool::new(false);
static COLLECTED: AtomicBool = AtomicBool::new(false);

/// Says that this process works for a parent, which may end it with SIGTERM once it is idle.
#[unsafe(no_mangle)]
pub extern "C" fn optrace_become_worker() {
    spool::mark_worker();
    IS_WORKER.store(true, Relaxed);
    watch();
}

/// Says that this process has GPU records, and that a thread of it will call [`sleep`].
pub fn expect_collector() {
    OWNER.store(process::id(), Release);
    watch();
}

/// Takes SIGTERM in a worker, unless the program handles or ignores it. A DataLoader's handler is
/// no such case: it ends the process at once.
fn watch() {
    let mut current = Action::default();
    // SAFETY: this only reads.
    unsafe { sigaction(SIGTERM, None, Some(&mut current)) };
    let is_torchs = |address| loader::path_at(address).is_some_and(|it| it.contains("/libtorch_"));
    if IS_WORKER.load(Relaxed) && (current.handler == SIG_DFL || is_torchs(current.handler)) {
        PREVIOUS.store(current.handler, Release);
        let ours = Action {
            handler: on_signal as Handler as usize,
            flags: SA_SIGINFO_ONSTACK,
            ..Action::default()
        };
        // SAFETY: the handler uses only atomics, the clock and system calls.
        unsafe { sigaction(SIGTERM, Some(&ours), None) };
    }
}

/// Waits for that long. If SIGTERM comes meanwhile, runs `collect` before the process ends.
pub fn sleep(period: Duration, collect: impl FnOnce()) {
    COLLECTOR.get_or_init(thread::current);
    thread::park_timeout(period);
    if ASKED.load(Acquire) {
        collect();
        COLLECTED.store(true, Release);
    }
}

/// Returns whether all GPU records are in the spool.
fn collect() -> bool {
    if OWNER.load(Acquire) != process::id() {
        return true;
    }
    ASKED.store(true, Release);
    let deadline = sys::now() + PATIENCE;
    while !COLLECTED.load(Acquire) && sys::now() < deadline {
        COLLECTOR.get().inspect(|collector| collector.unpark());
        thread::sleep(Duration::from_millis(1));
    }
    COLLECTED.load(Acquire)
}

/// # Safety
/// The kernel calls this as SIGTERM's handler.
unsafe extern "C" fn on_signal(signal: c_int, details: *mut c_void, context: *mut c_void) {
    if collect() {
        spool::set_fact(control::TERMINATED, sys::now());
    }
    // SAFETY: torch's handler takes these three arguments. A raised signal waits for our return.
    unsafe {
        match PREVIOUS.load(Acquire) {
            SIG_DFL => {
                sigaction(signal, Some(&Action::default()), None);
                raise(signal);
            }
            torchs => mem::transmute::<usize, Handler>(torchs)(signal, details, context),
        }
    }
}
