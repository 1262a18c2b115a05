//! A thread's `RecordFunctionTLS`: its own callbacks, and whether it records at all.

use std::cell::UnsafeCell;
use std::sync::atomic::AtomicUsize;

use super::Reader;
use crate::sys::{Library, loader};

#[repr(C)]
pub struct State(UnsafeCell<[usize; 0]>);

pub type Set = extern "C" fn(&State);

pub struct States {
    pub own: extern "C" fn() -> &'static State,
    pub set: Set,
}

impl States {
    pub fn load(torch: &Library) -> Result<Self, String> {
        // SAFETY: each type matches the declaration in ATen/record_function.h.
        unsafe {
            Ok(Self {
                own: torch.function(c"_ZN2at24get_record_function_tls_Ev")?,
                set: torch
                    .function(c"_ZN2at24set_record_function_tls_ERKNS_17RecordFunctionTLSE")?,
            })
        }
    }

    /// The entry through which torch itself calls `set`. Only a [`Set`] may be stored there.
    pub fn import(&self) -> Option<&'static AtomicUsize> {
        // SAFETY: torch is never unloaded.
        loader::own_import(self.set as usize).map(|entry| unsafe { entry.as_ref() })
    }
}

impl Reader {
    #[inline(always)]
    pub fn has_callbacks(&self, state: &State) -> bool {
        let [start, end]: [usize; 2] = self.read(state.0.get().expose_provenance());
        start != end
    }

    #[inline(always)]
    pub fn is_enabled(&self, state: &State) -> bool {
        self.read::<u8>(state.0.get().expose_provenance() + self.layout.state_enabled) != 0
    }
}
