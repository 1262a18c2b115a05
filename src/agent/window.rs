//! Turns recording on and off, for a run that asked for a window or for standby, and off for good
//! once the run has reached its size limit.
//!
//! While it is off, neither PyTorch nor CUPTI tells us of operators or launches.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;
use std::{fs, process, ptr, thread};

use crate::protocol::records::control;
use crate::protocol::settings::{ATTACHED_UNTIL, Window};
use crate::spool::allowance;
use crate::{cuda, emit, spool, sys};

const POLL_PERIOD: Duration = Duration::from_millis(50);

pub static OPEN: AtomicBool = AtomicBool::new(true);
static OPERATORS: OnceLock<extern "C" fn(bool)> = OnceLock::new();
/// Leaked, and replaced in a forked child, whose parent's threads may have held the lock.
static FOLLOWER: AtomicPtr<Follower> = AtomicPtr::new(ptr::null_mut());

struct Follower {
    pid: u32,
    window: Option<Window>,
    switching: Mutex<()>,
}

#[inline]
pub fn is_open() -> bool {
    OPEN.load(Relaxed)
}

/// Starts following the run's window, if it has one and this process does not yet.
pub fn follow() {
    follower();
}

/// Takes the C++ tier's switch, which is on.
pub fn control_operators(switch: extern "C" fn(bool)) {
    join(|| {
        let _ = OPERATORS.set(switch);
    });
}

/// Starts a source of records, and brings it into line with the others. The window waits meanwhile.
pub fn join(start: impl FnOnce()) {
    let follower = follower();
    let _held = follower.lock();
    start();
    if follower.window.is_some() || allowance::is_spent() {
        apply(is_open());
    }
}

pub fn steps_finished(steps: u64) {
    let follower = follower();
    if let Some(Window::Steps { from, to }) = follower.window {
        follower.set((from..to).contains(&steps));
    }
}

/// Stops recording for good. Another thread does it, as the caller is in the middle of a record,
/// inside a callback of PyTorch's or CUPTI's.
pub fn stop_soon() {
    static STOPPING: AtomicU32 = AtomicU32::new(0);
    let stop = || follower().stop();
    let pid = process::id();
    if STOPPING.swap(pid, Relaxed) != pid && sys::spawn("optrace-stop", stop).is_err() {
        STOPPING.store(0, Relaxed);
    }
}

fn follower() -> &'static Follower {
    let known = FOLLOWER.load(Acquire);
    // SAFETY: the pointer is null, or came from a box that is never freed.
    let inherited = unsafe { known.as_ref() };
    if let Some(own) = inherited.filter(|follower| follower.pid == process::id()) {
        return own;
    }
    let fresh: &Follower = Box::leak(Box::new(Follower {
        pid: process::id(),
        window: inherited.map_or_else(Window::wanted, |parent| parent.window),
        switching: Mutex::new(()),
    }));
    let pointer = ptr::from_ref(fresh).cast_mut();
    if FOLLOWER
        .compare_exchange(known, pointer, AcqRel, Acquire)
        .is_err()
    {
        return follower();
    }
    fresh.start(inherited.is_some());
    fresh
}

impl Follower {
    fn start(&'static self, forked: bool) {
        if allowance::is_spent() {
            return self.stop();
        }
        let Some(window) = self.window else { return };
        spool::note(format!("window={window}").as_bytes());
        match window {
            Window::Steps { from, .. } => self.switch((!forked).then_some(from == 0)),
            Window::Time { from, to } => self.watch(move || (from..to).contains(&sys::now())),
            Window::Standby => {
                let link = spool::root().unwrap_or("".as_ref()).join(ATTACHED_UNTIL);
                let until = move || fs::read_link(&link).ok()?.to_str()?.parse::<u64>().ok();
                self.watch(move || until().is_some_and(|until| sys::now() < until));
            }
        }
    }

    fn watch(&'static self, wanted: impl Fn() -> bool + Send + 'static) {
        self.switch(Some(wanted()));
        if let Err(error) = sys::spawn("optrace-window", move || {
            while !allowance::is_spent() {
                thread::sleep(POLL_PERIOD);
                self.set(wanted());
            }
            stop_soon();
        }) {
            spool::problem(&format!("the window will not open or close: {error}"));
        }
    }

    fn set(&self, open: bool) {
        if allowance::is_spent() {
            stop_soon();
        } else if open != is_open() {
            if !open && self.window != Some(Window::Standby) {
                emit::end_window();
            }
            self.switch(Some(open));
        }
    }

    fn stop(&self) {
        self.switch(Some(false));
        allowance::stop_outside_tool();
        spool::set_fact(control::STOPPED, sys::now());
    }

    fn lock(&self) -> MutexGuard<'_, ()> {
        self.switching
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
    }

    fn switch(&self, open: Option<bool>) {
        let _held = self.lock();
        apply(open.unwrap_or_else(is_open));
    }
}

/// Launches are noted only while operators are, or they would land on some outer range.
fn apply(wanted: bool) {
    let open = wanted && !allowance::is_spent();
    let operators = || OPERATORS.get().inspect(|switch| switch(open));
    if open {
        cuda::switch(true);
        operators();
        OPEN.store(true, Relaxed);
    } else {
        OPEN.store(false, Relaxed);
        operators();
        cuda::switch(false);
    }
    spool::mark_window(open);
}
