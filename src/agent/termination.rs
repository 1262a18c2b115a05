//! Lets a worker hand over its GPU records when SIGTERM ends it, as pools end their idle workers.
//!
//! The signal then does what it would have done. Python keeps its own table of handlers, so the
//! program does not see ours, and replaces it with any that it sets.

use std::process;
use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::thread::{self, Thread};
use std::time::Duration;

use crate::protocol::records::control;
use crate::spool;
use crate::sys::{self, loader, sigterm};

/// How long the signal waits, in nanoseconds. It may have interrupted a thread that holds a lock.
const PATIENCE: u64 = 2_000_000_000;

static IS_WORKER: AtomicBool = AtomicBool::new(false);
/// The thread that collects GPU records, and its process.
static COLLECTOR: OnceLock<(u32, Thread)> = OnceLock::new();
static ASKED: AtomicBool = AtomicBool::new(false);
static COLLECTED: AtomicBool = AtomicBool::new(false);

pub fn become_worker() {
    spool::set_fact(control::WORKER, 1);
    IS_WORKER.store(true, Relaxed);
    watch();
}

/// Takes SIGTERM in a worker, unless the program handles or ignores it. A DataLoader's handler is
/// no such case: it ends the process at once.
pub fn watch() {
    let is_torchs = |address| loader::path_at(address).is_some_and(|it| it.contains("/libtorch_"));
    if IS_WORKER.load(Relaxed) {
        sigterm::precede(on_signal, is_torchs);
    }
}

/// Waits for that long. If SIGTERM comes meanwhile, runs `collect` before the process ends.
pub fn sleep(period: Duration, collect: impl FnOnce()) {
    COLLECTOR.get_or_init(|| (process::id(), thread::current()));
    thread::park_timeout(period);
    if ASKED.load(Acquire) {
        collect();
        COLLECTED.store(true, Release);
    }
}

/// Returns whether all GPU records are in the spool.
fn collect() -> bool {
    let Some((_, collector)) = COLLECTOR.get().filter(|(pid, _)| *pid == process::id()) else {
        return true;
    };
    ASKED.store(true, Release);
    collector.unpark();
    let deadline = sys::now() + PATIENCE;
    while !COLLECTED.load(Acquire) && sys::now() < deadline {
        thread::sleep(Duration::from_millis(1));
    }
    COLLECTED.load(Acquire)
}

fn on_signal() {
    if collect() {
        spool::set_fact(control::TERMINATED, sys::now());
    }
}
