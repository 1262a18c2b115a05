//! Runs a function of ours when SIGTERM comes, before the signal does what it would have done.

use std::ffi::{c_int, c_void};
use std::mem;
use std::sync::OnceLock;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Release};

const SIGTERM: c_int = 15;
const SIG_DFL: usize = 0;
const SA_SIGINFO_ONSTACK: c_int = 0x0800_0004;

type Handler = extern "C" fn(c_int, *mut c_void, *mut c_void);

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

extern "C" fn on_signal(signal: c_int, details: *mut c_void, context: *mut c_void) {
    FIRST.get().inspect(|first| first());
    match PREVIOUS.load(Acquire) {
        // A raised signal waits for our return.
        SIG_DFL => {
            sigaction(signal, Some(&Action::default()), None);
            raise(signal);
        }
        // SAFETY: a handler takes these three arguments, or ignores the last two.
        known => unsafe { mem::transmute::<usize, Handler>(known)(signal, details, context) },
    }
}
