//! Records operators of a torch whose layout is unknown, through the functions that it exports.
//!
//! It reads no field of torch's, so it has names only: no sequence numbers, overloads or inputs.

use std::cell::RefCell;
use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::cxx::callbacks::{
    BACKWARD_FUNCTION, Callback, Callbacks, FUNCTION, Listener, RecordFunction,
    TORCHSCRIPT_FUNCTION, USER_SCOPE,
};
use super::ranges::{self, Range};
use crate::sys::{self, Library};

/// The one kind of node that has no sequence number.
const ACCUMULATOR: &[u8] = b"torch::autograd::AccumulateGrad";
/// No operator shows this number, so a node that is given it is flagged as unpaired.
const UNKNOWN_SEQUENCE: i64 = 0;

static TORCH: OnceLock<Callbacks> = OnceLock::new();
/// Those of the three callbacks, or 0.
static HANDLES: [AtomicU64; 3] = [const { AtomicU64::new(0) }; 3];

thread_local! {
    /// What the trial's callback has heard on this thread.
    static HEARD: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
}

/// `path` names the `libtorch_cpu.so` which the program has loaded. `exercise` calls `aten::empty`
/// inside a user's range `optrace.trial`.
pub fn start(path: &str, exercise: extern "C" fn()) -> Result<(), String> {
    let torch = Callbacks::load(&Library::open(path)?)?;
    TORCH.get_or_init(|| torch);
    // A callback must hear of its own scope, and of no other.
    for (scope, expected) in [
        (FUNCTION, "(aten::empty)"),
        (BACKWARD_FUNCTION, ""),
        (USER_SCOPE, "(optrace.trial)"),
    ] {
        torch.try_out(Callback::of::<Trial>(&[scope]), || exercise());
        let heard = HEARD.take();
        if heard != expected.as_bytes() {
            let heard = String::from_utf8_lossy(&heard);
            return Err(format!("a trial heard `{heard}` instead of `{expected}`"));
        }
    }
    switch(true);
    Ok(())
}

/// Only one call is made at a time.
pub extern "C" fn switch(on: bool) {
    let Some(torch) = TORCH.get() else { return };
    // A record does not tell its scope, so each that matters has a callback of its own.
    let callbacks = [
        Callback::of::<Names<FUNCTION>>(&[FUNCTION, TORCHSCRIPT_FUNCTION]),
        Callback::of::<Names<BACKWARD_FUNCTION>>(&[BACKWARD_FUNCTION]),
        Callback::of::<Names<USER_SCOPE>>(&[USER_SCOPE]),
    ];
    for (handle, callback) in HANDLES.iter().zip(callbacks) {
        match (on, handle.load(Relaxed)) {
            (true, 0) => handle.store((torch.add)(callback), Relaxed),
            (false, 1..) => (torch.remove)(handle.swap(0, Relaxed)),
            _ => {}
        }
    }
}

struct Names<const SCOPE: u8>;

impl<const SCOPE: u8> Listener for Names<SCOPE> {
    fn begin(record: &RecordFunction) {
        let Some(torch) = TORCH.get() else { return };
        let name = (torch.name)(record);
        let is_numbered = SCOPE == BACKWARD_FUNCTION && sys::bytes(name) != ACCUMULATOR;
        let range = Range {
            name,
            record,
            sequence: if is_numbered { UNKNOWN_SEQUENCE } else { -1 },
            sequence_thread: 0,
            origin: 0,
            backward: SCOPE == BACKWARD_FUNCTION,
            asynchronous: (torch.is_async)(record),
            is_users: SCOPE == USER_SCOPE,
        };
        ranges::begin(&range, || None);
    }

    fn end(record: &RecordFunction) {
        ranges::end(record, false);
    }
}

struct Trial;

impl Listener for Trial {
    fn begin(record: &RecordFunction) {
        if let Some(torch) = TORCH.get() {
            let name = sys::bytes((torch.name)(record));
            HEARD.with_borrow_mut(|heard| heard.extend([b"(", name].concat()));
        }
    }

    fn end(_: &RecordFunction) {
        HEARD.with_borrow_mut(|heard| heard.push(b')'));
    }
}
