//! What the harness borrows to find other people's tools, and to read their files.
//!
//! Nothing here may read what optrace itself writes: a mistake that the profiler and its judge
//! shared would go unseen.

pub mod ncu {
    pub use crate::formats::ncu::{DURATION, FLAGS, Range, Report, read};
    pub use crate::record::tracers::ncu::{MISSING, Ncu};
}

pub mod rocprofv3 {
    pub use crate::record::tracers::find::Torch;
    pub use crate::record::tracers::rocprofv3::{MISSING, Rocprofv3};
}
