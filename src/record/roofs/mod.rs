//! Has torch measure a device's roofs, and stores them with a trace.

mod benchmark;
mod traced;

pub use benchmark::{Benchmark, store};
pub use traced::{Measuring, copy_cached, provide};
