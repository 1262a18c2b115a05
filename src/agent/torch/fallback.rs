//! Records operators where the C++ tier cannot be built, through the functions that libtorch exports.
//!
//! It reads no field of torch's, so it has names only: no sequence numbers, overloads or inputs.

use std::cell::RefCell;
use std::ffi::c_void;
use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::{array, ptr};

use super::RecordFunction;
use super::ranges::{self, Range};
use crate::sys::{self, Library, Text};

/// Values of `at::RecordScope`.
const FUNCTION: usize = 0;
const BACKWARD_FUNCTION: usize = 1;
const TORCHSCRIPT_FUNCTION: usize = 2;
const USER_SCOPE: usize = 7;
const SCOPES: usize = 10;
/// The one kind of node that has no sequence number.
const ACCUMULATOR: &[u8] = b"torch::autograd::AccumulateGrad";
/// No operator shows this number, so a node that is given it is flagged as unpaired.
const UNKNOWN_SEQUENCE: i64 = 0;

static TORCH: OnceLock<Torch> = OnceLock::new();
/// Those of the three callbacks, or 0.
static HANDLES: [AtomicU64; 3] = [const { AtomicU64::new(0) }; 3];

thread_local! {
    /// What the trial's callback has heard on this thread.
    static HEARD: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
}

/// A `std::unique_ptr`. On x86-64, a function that returns one is given its place, and returns that.
type Context = *mut c_void;
type Start = for<'a> extern "C" fn(&'a mut Context, &RecordFunction) -> &'a mut Context;
type End = extern "C" fn(&RecordFunction, Context);

/// `at::RecordFunctionCallback`, which is alike in torch 2.6, 2.11 and 2.16, and in both C++ ABIs.
#[repr(C)]
struct Callback {
    start: Start,
    end: End,
    sampling_probability: f64,
    scopes: [bool; SCOPES],
    /// Inputs, outputs and ids, none of which we need. The rest is for a torch that adds members.
    needs: [bool; 30],
}

struct Torch {
    add: extern "C" fn(Callback) -> u64,
    remove: extern "C" fn(u64),
    name: extern "C" fn(&RecordFunction) -> Option<Text<'_>>,
    is_async: extern "C" fn(&RecordFunction) -> bool,
}

impl Torch {
    #[expect(unsafe_code)]
    fn load(path: &str) -> Result<Self, String> {
        if !cfg!(target_arch = "x86_64") {
            return Err("it works only on x86-64".to_owned());
        }
        let library = Library::open(path)?;
        // SAFETY: each type matches the declaration in ATen/record_function.h.
        unsafe {
            Ok(Self {
                add: library.function(c"_ZN2at17addGlobalCallbackENS_22RecordFunctionCallbackE")?,
                remove: library.function(c"_ZN2at14removeCallbackEm")?,
                name: library.function(c"_ZNK2at14RecordFunction4nameEv")?,
                is_async: library.function(c"_ZNK2at14RecordFunction7isAsyncEv")?,
            })
        }
    }

    fn listen(&self, scopes: &[usize], start: Start, end: End) -> u64 {
        (self.add)(Callback {
            start,
            end,
            sampling_probability: 1.0,
            scopes: array::from_fn(|scope| scopes.contains(&scope)),
            needs: [false; _],
        })
    }

    /// Sees that a callback hears of its own scope, and of no other.
    fn try_out(&self, exercise: extern "C" fn()) -> Result<(), String> {
        for (scope, expected) in [
            (FUNCTION, "(aten::empty)"),
            (BACKWARD_FUNCTION, ""),
            (USER_SCOPE, "(optrace.trial)"),
        ] {
            let handle = self.listen(&[scope], on_trial_start, on_trial_end);
            exercise();
            (self.remove)(handle);
            let heard = HEARD.take();
            if heard != expected.as_bytes() {
                let heard = String::from_utf8_lossy(&heard);
                return Err(format!("a trial heard `{heard}` instead of `{expected}`"));
            }
        }
        Ok(())
    }
}

/// `path` names the `libtorch_cpu.so` which the program has loaded. `exercise` calls `aten::empty`
/// inside a user's range `optrace.trial`.
pub fn start(path: &str, exercise: extern "C" fn()) -> Result<(), String> {
    let torch = Torch::load(path)?;
    TORCH.get_or_init(|| torch).try_out(exercise)?;
    switch(true);
    Ok(())
}

/// Only one call is made at a time.
pub extern "C" fn switch(on: bool) {
    let Some(torch) = TORCH.get() else { return };
    // A record does not tell its scope, so each that matters has a callback of its own.
    let callbacks: [(&[usize], Start); 3] = [
        (&[FUNCTION, TORCHSCRIPT_FUNCTION], on_start::<FUNCTION>),
        (&[BACKWARD_FUNCTION], on_start::<BACKWARD_FUNCTION>),
        (&[USER_SCOPE], on_start::<USER_SCOPE>),
    ];
    for (handle, (scopes, start)) in HANDLES.iter().zip(callbacks) {
        match (on, handle.load(Relaxed)) {
            (true, 0) => handle.store(torch.listen(scopes, start, on_end), Relaxed),
            (false, 1..) => (torch.remove)(handle.swap(0, Relaxed)),
            _ => {}
        }
    }
}

extern "C" fn on_start<'a, const SCOPE: usize>(
    context: &'a mut Context,
    record: &RecordFunction,
) -> &'a mut Context {
    extern "C" fn no_overload(_: &RecordFunction) -> Option<Text<'_>> {
        None
    }
    if let Some(torch) = TORCH.get() {
        let name = (torch.name)(record);
        let is_numbered = SCOPE == BACKWARD_FUNCTION && sys::bytes(name) != ACCUMULATOR;
        ranges::begin(&Range {
            name,
            record,
            overload: no_overload,
            sequence: if is_numbered { UNKNOWN_SEQUENCE } else { -1 },
            sequence_thread: 0,
            origin: 0,
            backward: SCOPE == BACKWARD_FUNCTION,
            asynchronous: (torch.is_async)(record),
            is_users: SCOPE == USER_SCOPE,
        });
    }
    *context = ptr::null_mut();
    context
}

extern "C" fn on_end(record: &RecordFunction, _: Context) {
    ranges::end(record, false);
}

extern "C" fn on_trial_start<'a>(
    context: &'a mut Context,
    record: &RecordFunction,
) -> &'a mut Context {
    if let Some(torch) = TORCH.get() {
        let name = sys::bytes((torch.name)(record));
        HEARD.with_borrow_mut(|heard| heard.extend([b"(", name].concat()));
    }
    *context = ptr::null_mut();
    context
}

extern "C" fn on_trial_end(_: &RecordFunction, _: Context) {
    HEARD.with_borrow_mut(|heard| heard.push(b')'));
}
