//! Registers RecordFunction callbacks. It takes little for granted, so the fallback tier uses it too.

use std::cell::UnsafeCell;

use crate::sys::{Library, Text};

/// Values of `at::RecordScope`.
pub const FUNCTION: u8 = 0;
pub const BACKWARD_FUNCTION: u8 = 1;
pub const TORCHSCRIPT_FUNCTION: u8 = 2;
pub const USER_SCOPE: u8 = 7;

/// An `at::RecordFunction`.
#[repr(C)]
pub struct RecordFunction(UnsafeCell<[usize; 0]>);

impl RecordFunction {
    /// Pairs the range's two ends.
    #[inline(always)]
    pub fn token(&self) -> u64 {
        self.address() as u64
    }

    #[inline(always)]
    pub(super) fn address(&self) -> usize {
        self.0.get().expose_provenance()
    }
}

pub trait Listener {
    fn begin(record: &RecordFunction);
    /// It may be called on any thread.
    fn end(record: &RecordFunction);
}

/// An `at::RecordFunctionCallback`, with room to spare.
#[repr(C)]
pub struct Callback {
    start: usize,
    end: extern "C" fn(&RecordFunction, usize),
    sampling_probability: f64,
    /// One for each scope, and then whether it needs inputs, outputs and ids.
    flags: [bool; 40],
}

impl Callback {
    pub fn of<L: Listener>(scopes: &[u8]) -> Self {
        extern "C" fn end<L: Listener>(record: &RecordFunction, _context: usize) {
            L::end(record);
        }
        Self {
            start: start::<L> as *const () as usize,
            end: end::<L>,
            sampling_probability: 1.0,
            flags: std::array::from_fn(|scope| scopes.contains(&(scope as u8))),
        }
    }

    /// `offset` is the layout's `needs_inputs`.
    pub fn needing_inputs(mut self, offset: usize, needs: bool) -> Self {
        let index = offset.wrapping_sub(std::mem::offset_of!(Self, flags));
        if let Some(flag) = self.flags.get_mut(index) {
            *flag = needs;
        }
        self
    }
}

/// It returns an empty `std::unique_ptr`, for which the caller gives the place.
#[cfg(target_arch = "x86_64")]
extern "C" fn start<'a, L: Listener>(
    context: &'a mut std::mem::MaybeUninit<usize>,
    record: &RecordFunction,
) -> &'a mut usize {
    L::begin(record);
    context.write(0)
}

/// Here that place comes in a register that no Rust parameter can name.
#[cfg(target_arch = "aarch64")]
#[unsafe(naked)]
extern "C" fn start<L: Listener>() {
    extern "C" fn begin<L: Listener>(record: &RecordFunction) {
        L::begin(record);
    }
    std::arch::naked_asm!("str xzr, [x8]", "b {}", sym begin::<L>)
}

#[derive(Clone, Copy)]
pub struct Callbacks {
    /// It gives a handle, which is never 0.
    pub add: extern "C" fn(Callback) -> u64,
    add_to_thread: extern "C" fn(Callback) -> u64,
    pub remove: extern "C" fn(u64),
    pub is_enabled: extern "C" fn() -> bool,
    pub enable: extern "C" fn(bool),
    pub name: extern "C" fn(&RecordFunction) -> Option<Text<'_>>,
    pub is_async: extern "C" fn(&RecordFunction) -> bool,
}

impl Callbacks {
    pub fn load(torch: &Library) -> Result<Self, String> {
        // SAFETY: each type matches the declaration in ATen/record_function.h.
        unsafe {
            Ok(Self {
                add: torch.function(c"_ZN2at17addGlobalCallbackENS_22RecordFunctionCallbackE")?,
                add_to_thread: torch
                    .function(c"_ZN2at22addThreadLocalCallbackENS_22RecordFunctionCallbackE")?,
                remove: torch.function(c"_ZN2at14removeCallbackEm")?,
                is_enabled: torch.function(c"_ZN2at23isRecordFunctionEnabledEv")?,
                enable: torch.function(c"_ZN2at20enableRecordFunctionEb")?,
                name: torch.function(c"_ZNK2at14RecordFunction4nameEv")?,
                is_async: torch.function(c"_ZNK2at14RecordFunction7isAsyncEv")?,
            })
        }
    }

    /// Has the callback hear of `work`, and of nothing that the program's other threads do.
    pub fn try_out(&self, callback: Callback, work: impl FnOnce()) {
        let was_enabled = (self.is_enabled)();
        (self.enable)(true);
        let handle = (self.add_to_thread)(callback);
        work();
        (self.remove)(handle);
        (self.enable)(was_enabled);
    }
}
