//! Runs a function of ours when SIGTERM comes, before the signal does what it would have done.

use std::ffi::{c_int, c_void};
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::{mem, process, ptr};

const SIGTERM: c_int = 15;
const SIG_DFL: usize = 0;
const SA_SIGINFO_ONSTACK: c_int = 0x0800_0004;

/// `siginfo_t`.
type Details = [AtomicU64; 16];
type Handler = extern "C" fn(c_int, *const Details, *mut c_void);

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
    safe fn sigaction(signal: c_int, new: Option<&Action>, old: Option<&mut Action>) -> c_int;
    safe fn raise(signal: c_int) -> c_int;
}

static FIRST: OnceLock<fn()> = OnceLock::new();
static PREVIOUS: AtomicUsize = AtomicUsize::new(SIG_DFL);

/// The process that is putting the signal off, with [`DUE`] once it has come. A forked child is another.
static STATE: AtomicU64 = AtomicU64::new(0);
const DUE: u64 = 1 << 32;
static DETAILS: Details = [const { AtomicU64::new(0) }; 16];

/// If we have taken the signal, it acts only after `work`. Blocking it would not do: another thread
/// would get it, and `work` may need that thread.
pub fn put_off(work: impl FnOnce()) {
    let pid = u64::from(process::id());
    let begin = |state| (state & !DUE != pid).then_some(pid);
    let is_outermost = STATE.fetch_update(AcqRel, Acquire, begin).is_ok();
    work();
    if is_outermost && STATE.swap(0, AcqRel) & DUE != 0 {
        on_signal(SIGTERM, &DETAILS, ptr::null_mut());
    }
}

/// Takes the signal if it has no handler, or one whose address `is_known`. `first` must use only
/// atomics, the clock and system calls.
pub fn precede(first: fn(), is_known: impl FnOnce(usize) -> bool) {
    let mut current = Action::default();
    sigaction(SIGTERM, None, Some(&mut current));
    if current.handler == SIG_DFL || is_known(current.handler) {
        FIRST.get_or_init(|| first);
        PREVIOUS.store(current.handler, Release);
        let ours = Action {
            handler: on_signal as Handler as usize,
            flags: SA_SIGINFO_ONSTACK,
            ..Action::default()
        };
        sigaction(SIGTERM, Some(&ours), None);
    }
}

/// A library that chains to this may give it only the signal, so `details` is read only for a handler that would read it.
extern "C" fn on_signal(signal: c_int, details: *const Details, context: *mut c_void) {
    let is_ours = |state| state & !DUE == u64::from(process::id());
    let is_put_off = is_ours(STATE.load(Acquire));
    if is_put_off && PREVIOUS.load(Acquire) != SIG_DFL {
        // SAFETY: the previous handler would read them too.
        for (kept, word) in DETAILS.iter().zip(unsafe { &*details }) {
            kept.store(word.load(Relaxed), Relaxed);
        }
    }
    let note = |state| is_ours(state).then_some(state | DUE);
    if is_put_off && STATE.fetch_update(AcqRel, Acquire, note).is_ok() {
        return;
    }
    FIRST.get().inspect(|first| first());
    match PREVIOUS.load(Acquire) {
        // In a handler, a raised signal waits for our return.
        SIG_DFL => {
            sigaction(signal, Some(&Action::default()), None);
            raise(signal);
        }
        // SAFETY: a handler takes these three arguments, or ignores the last two.
        known => unsafe { mem::transmute::<usize, Handler>(known)(signal, details, context) },
    }
}
