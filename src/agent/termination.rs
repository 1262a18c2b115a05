//! Lets a worker hand over its GPU records when SIGTERM ends it, as pools end their idle workers.
//!
//! The signal then does what it would have done. Python keeps its own table of handlers, so the
//! program does not see ours, and replaces it with any that it sets.

use std::process;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::thread::{self, Thread};
use std::time::Duration;

use crate::protocol::records::control;
use crate::spool;
use crate::sys::{self, loader, sigterm};

/// How long the signal waits, in nanoseconds. It may have interrupted a thread that holds a lock.
const PATIENCE: u64 = 5_000_000_000;

static IS_WORKER: AtomicBool = AtomicBool::new(false);
/// The process that has GPU records, and the thread that collects them, once that runs.
static OWNER: AtomicU32 = AtomicU32::new(0);
static COLLECTOR: OnceLock<Thread> = OnceLock::new();
static ASKED: AtomicBool = AtomicBool::new(false);
static COLLECTED: AtomicBool = AtomicBool::new(false);

pub fn become_worker() {
    // A spawned worker says this before its first record.
    spool::set_fact(control::WORKER, 1);
    IS_WORKER.store(true, Relaxed);
    watch();
}

/// Tells a new run what the earlier ones have learnt.
pub fn tell_of_worker() {
    spool::set_fact(control::WORKER, IS_WORKER.load(Relaxed).into());
}

/// Says that this process has GPU records, and that a thread of it will call [`sleep`].
pub fn expect_collector() {
    OWNER.store(process::id(), Release);
    watch();
}

/// Takes SIGTERM in a worker, unless the program handles or ignores it. A DataLoader's handler is
/// no such case: it ends the process at once.
fn watch() {
    let is_torchs = |address| loader::path_at(address).is_some_and(|it| it.contains("/libtorch_"));
    if IS_WORKER.load(Relaxed) {
        sigterm::precede(on_signal, is_torchs);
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

fn on_signal() {
    if collect() {
        spool::mark_time(control::TERMINATED);
    }
}
