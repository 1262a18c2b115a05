//! Turns recording on and off, for a run that asked for a window or for standby, and off for good
//! once the run has reached its size limit.
//!
//! While it is off, neither PyTorch nor CUPTI tells us of operators or launches. Only a graph's
//! capture has its operators recorded all the same, as a later window may replay it.

mod schedule;

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::sync::{Mutex, OnceLock};
use std::time::Duration;
use std::{mem, process, thread};

use crate::protocol::note::{self, Topic};
use crate::protocol::records::{Record, control};
use crate::protocol::settings::{Detail, Window};
use crate::python::stalls;
use crate::spool::{self, IN_WINDOW, RECORDING, allowance, is_in_window, run};
use crate::sys::sync::{Leaked, lock};
use crate::{cuda, emit, memory, sys};
use schedule::Schedule;

pub const POLL_PERIOD: Duration = Duration::from_millis(50);

static OPERATORS: OnceLock<extern "C" fn(bool)> = OnceLock::new();
/// A forked child makes its own.
static FOLLOWER: Leaked<Follower> = Leaked::none();
/// The process that has begun to stop.
static STOPPING: AtomicU32 = AtomicU32::new(0);
/// How many blocks of the program keep the window open in standby.
static HOLDS: AtomicU32 = AtomicU32::new(0);
/// The last count that [`steps_finished`] got.
static STEPS: AtomicU64 = AtomicU64::new(0);

struct Follower {
    pid: u32,
    window: Option<Window>,
    switching: Mutex<()>,
    /// Whether the collector has been told that ranges are outside the window. It is held while they
    /// are switched, and never around a call of CUPTI, whose callbacks take it.
    is_outside: Mutex<bool>,
    schedule: Option<Mutex<Schedule>>,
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
    let _held = lock(&follower.switching);
    start();
    if follower.window.is_some() || run::is_late() || allowance::is_spent() {
        follower.apply(is_in_window());
    }
}

/// Opens or closes the window of a run that this process has joined late.
pub fn switch_late(open: bool) {
    STOPPING.store(0, Relaxed);
    follower().switch(Some(open));
}

/// A block of the program begins or ends. Returns false, and does nothing, unless the run is in standby.
pub fn hold(begins: bool) -> bool {
    let follower = follower();
    let is_in_standby = follower.window == Some(Window::Standby);
    if is_in_standby {
        let change = |holds: u32| holds.checked_add_signed(if begins { 1 } else { -1 });
        let _ = HOLDS.fetch_update(Relaxed, Relaxed, change);
        follower.set(is_asked_for());
    }
    is_in_standby
}

fn is_asked_for() -> bool {
    HOLDS.load(Relaxed) > 0 || run::current().and_then(run::Run::is_attached) == Some(true)
}

pub fn steps_finished(steps: u64) {
    let (follower, is_new) = (follower(), STEPS.swap(steps, Relaxed) != steps);
    if let Some(Window::Steps { from, to }) = follower.window {
        follower.set((from..to).contains(&steps));
    } else if let Some(schedule) = follower.schedule.as_ref().filter(|_| is_new) {
        follower.next_step(&mut lock(schedule));
    }
}

/// Stops recording for good. Another thread does it, as the caller is in the middle of a record,
/// inside a callback of PyTorch's or CUPTI's.
fn stop_soon() {
    let stop = || follower().stop();
    let pid = process::id();
    if STOPPING.swap(pid, Relaxed) != pid && sys::spawn("optrace-stop", stop).is_err() {
        STOPPING.store(0, Relaxed);
    }
}

fn follower() -> &'static Follower {
    let inherited = FOLLOWER.get();
    if let Some(own) = inherited.filter(|follower| follower.pid == process::id()) {
        return own;
    }
    let window = inherited.map_or_else(Window::wanted, |parent| parent.window);
    let fresh = Follower {
        pid: process::id(),
        window,
        switching: Mutex::new(()),
        is_outside: Mutex::new(false),
        schedule: match window {
            Some(Window::Every(steps)) => Some(Mutex::new(Schedule::new(steps, sys::now()))),
            _ => None,
        },
    };
    let Some(fresh) = FOLLOWER.replace(inherited, fresh) else {
        return follower();
    };
    if inherited.is_none() {
        allowance::when_spent(stop_soon);
        if Detail::Graphs.is_wanted() {
            let _ = cuda::ON_CAPTURE.set(|| follower().switch_ranges(None));
        }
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
        spool::note(Topic::Window, &window.to_string());
        match window {
            Window::Steps { from, .. } => self.switch((!forked).then_some(from == 0)),
            // A DataLoader's worker makes no step, which would close its parent's window.
            Window::Every(steps) => self.switch(Some(steps == 1)),
            Window::Time { from, to } => self.watch(move || (from..to).contains(&sys::now())),
            Window::Standby => {
                // A child would never see the end of its parent's block.
                if forked {
                    HOLDS.store(0, Relaxed);
                }
                self.watch(is_asked_for);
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

    fn next_step(&self, schedule: &mut Schedule) {
        if allowance::is_spent() {
            return stop_soon();
        }
        let step = schedule.finish(sys::now(), allowance::has_room());
        let switches = schedule.records() != step.recorded.is_so();
        if switches {
            self.set(schedule.records());
        }
        let text = note::encode(Topic::Step, &step.to_string());
        spool::record(|stream| {
            let result = stream.write_with_text(Record::Note, text.as_bytes());
            stream.take_pause();
            result
        });
        if switches {
            if schedule.records() {
                stalls::expect();
            }
            schedule.begin_at(sys::now());
        }
    }

    fn set(&self, open: bool) {
        if allowance::is_spent() {
            stop_soon();
        } else if open != is_in_window() {
            if !open && !self.window.is_some_and(Window::recurs) && emit::is_live() {
                // The live ranges that are still open would otherwise own all later work.
                spool::note(Topic::WindowClosed, &sys::now().to_string());
                emit::end_window();
            }
            self.switch(Some(open));
        }
    }

    fn stop(&self) {
        self.switch(Some(false));
        allowance::stop_outside_tool();
        spool::mark_time(control::STOPPED);
    }

    fn switch(&self, open: Option<bool>) {
        let _held = lock(&self.switching);
        // A block may have begun since the caller looked.
        self.apply(open.unwrap_or_else(is_in_window) || HOLDS.load(Relaxed) > 0);
    }

    /// Launches are noted only while operators are, or they would land on some outer range.
    fn apply(&self, wanted: bool) {
        let open = wanted && !allowance::is_spent();
        if open {
            cuda::switch(true);
            memory::switch(true);
            self.switch_ranges(Some(true));
        } else {
            self.switch_ranges(Some(false));
            memory::switch(false);
            cuda::switch(false);
        }
        spool::set_fact(control::WINDOW_OPEN, open.into());
    }

    /// `open` is `None` if the window stays as it is.
    fn switch_ranges(&self, open: Option<bool>) {
        let mut is_outside = lock(&self.is_outside);
        let open = open.unwrap_or_else(is_in_window);
        let wants_graphs = cuda::ON_CAPTURE.get().is_some() && self.may_open();
        let on = open || wants_graphs && cuda::is_capturing();
        // A range can still begin just after they are switched off, so only a window ends that state.
        if on && mem::replace(&mut *is_outside, !open) == open {
            spool::note(Topic::Outside, &(!open).to_string());
        }
        let operators = || OPERATORS.get().inspect(|switch| switch(on));
        if on {
            operators();
        }
        IN_WINDOW.store(open, Relaxed);
        RECORDING.store(on, Relaxed);
        if !on {
            operators();
        }
    }

    fn may_open(&self) -> bool {
        !allowance::is_spent()
            && match self.window {
                Some(Window::Steps { to, .. }) => STEPS.load(Relaxed) < to,
                Some(Window::Time { to, .. }) => sys::now() < to,
                window => window.is_some(),
            }
    }
}
