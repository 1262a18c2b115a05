//! The tiers that see operators: the C++ tier, which is in `shim.cpp`, and its fallback.

mod fallback;
pub mod scripts;
