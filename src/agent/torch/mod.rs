//! The tiers that see operators: the C++ tier, and its fallback.

pub mod collectives;
mod cxx;
pub mod dtypes;
pub mod fallback;
pub mod hand_offs;
pub mod layout;
mod library;
pub mod probe;
mod ranges;
mod restore;
mod shapes;
pub mod tier;
pub mod torchscript;
