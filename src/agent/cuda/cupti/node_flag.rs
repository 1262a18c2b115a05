//! Stops a leak in CUPTI 13.0 to 13.3.
//!
//! CUPTI sets a flag in its state of a thread while it prepares a graph's node. Those releases
//! never clear it, so they take each later launch of the thread for that node, and lose 32 bytes of
//! the heap on it, even with all kinds of record off. Releases 12.8, 12.9 and 13.4 clear the flag, and so do we. No function of CUPTI
//! does that, so each build that has the fault is listed here, and no other is touched.

use std::ptr::{self, NonNull};

use super::{SUCCESS, Status};
use crate::sys::loader;

/// The builds for x86-64, by the start of their build id: where the library has the function that
/// gives the thread's state, and where that state has the flag.
const BUILDS: [(u64, usize, usize); 9] = [
    (0xbbad_40f4_d45a_c026, 0x09_5530, 0x20a), // 13.0.48
    (0xa2d7_685d_1c4e_3235, 0x09_5230, 0x20a), // 13.0.85
    (0x971b_d62e_61c1_bb77, 0x0a_1250, 0x21a), // 13.1.75
    (0xa257_0fd3_7b72_6cea, 0x0a_23d0, 0x21a), // 13.1.115
    (0x718f_7218_9503_c318, 0x0f_2450, 0x222), // 13.2.23
    (0x69de_6aa7_41b0_1dcb, 0x0f_25f0, 0x222), // 13.2.75
    (0x21fa_0cea_8c6c_f875, 0x0f_2770, 0x222), // 13.2.86
    (0x043d_acf6_48de_e7c9, 0x10_03a0, 0x202), // 13.3.35
    (0x255b_46b5_5862_a70a, 0x10_08a0, 0x202), // 13.3.75
];

type ThreadState = extern "C" fn(&mut Option<NonNull<u8>>) -> Status;

pub struct NodeFlag {
    state: ThreadState,
    offset: usize,
}

impl NodeFlag {
    /// `inside` is any address in CUPTI, which stays loaded.
    pub fn find(inside: usize) -> Option<Self> {
        let (base, id) = loader::build_at(inside)?;
        let &(_, function, offset) = BUILDS.iter().find(|build| build.0 == id)?;
        let function = ptr::with_exposed_provenance::<()>(base + function);
        // SAFETY: this build has that function there.
        let state = unsafe { std::mem::transmute::<*const (), ThreadState>(function) };
        Some(Self { state, offset })
    }

    /// Only in a callback of CUPTI's, as a call for a graph returns.
    pub fn clear(&self) {
        let mut state = None;
        if let (SUCCESS, Some(state)) = ((self.state)(&mut state), state) {
            // SAFETY: this build has the flag there, and only this thread uses it.
            unsafe { state.add(self.offset).write(0) };
        }
    }
}
