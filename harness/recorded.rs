//! What a profiler recorded, as the judge needs it.

pub use crate::rocpd::read;
pub use crate::trace::*;
