//! The tiers that see operators: the C++ tier, which is in `shim.cpp`, and its fallback.

pub mod collectives;
pub mod fallback;
pub mod ranges;
pub mod torchscript;

use std::cell::UnsafeCell;

/// An `at::RecordFunction`, which only torch can read.
#[repr(C)]
pub struct RecordFunction(UnsafeCell<[usize; 0]>);

impl RecordFunction {
    /// Pairs the range's two ends.
    #[inline(always)]
    fn token(&self) -> u64 {
        self.0.get().addr() as u64
    }
}
