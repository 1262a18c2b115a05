//! The torch that the C++ tier runs on.

use std::sync::OnceLock;

use super::cxx::Reader;
use super::cxx::callbacks::Callbacks;
use super::cxx::debug_info::DebugInfo;
use super::cxx::state::States;
use super::cxx::values::Values;
use super::layout::Layout;
use super::torchscript::IsInterpreting;
use crate::sys::Library;

/// It is set once it has passed the probe.
pub static TORCH: OnceLock<Torch> = OnceLock::new();

pub struct Torch {
    pub values: Values,
    pub callbacks: Callbacks,
    /// The sequence number that this thread's next autograd node will get.
    pub next_sequence: extern "C" fn() -> u64,
    pub states: States,
    pub debug_info: DebugInfo,
    /// Torch exports this, but has it in none of its headers.
    pub is_interpreting: Option<IsInterpreting>,
}

impl Torch {
    /// It reads carefully, as its layout is unproven.
    #[expect(unsafe_code)]
    pub fn load(library: &Library, layout: Layout) -> Result<Self, String> {
        // SAFETY: both take nothing, and return what their types say.
        let (next_sequence, is_interpreting) = unsafe {
            (
                library.function(c"_ZN2at15sequence_number4peekEv")?,
                library.function(c"_ZN5torch3jit22in_torchscript_runtimeEv"),
            )
        };
        let debug_info = DebugInfo::load(library, layout.debug_slot)?;
        let reader = Reader {
            layout,
            is_careful: true,
        };
        Ok(Self {
            values: Values::load(library, reader)?,
            callbacks: Callbacks::load(library)?,
            next_sequence,
            states: States::load(library)?,
            debug_info,
            is_interpreting: is_interpreting.ok(),
        })
    }

    #[inline(always)]
    pub fn reader(&self) -> &Reader {
        &self.values.reader
    }
}
