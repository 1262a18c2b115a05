//! rocprof-compute's analysis database. Its own tables have only kernels and figures about them, so
//! ours add the rest of the trace. `docs/analysis-db.md` describes both.

mod launch;
mod metrics;
mod read;
mod write;

pub use read::{is_one, is_ours, read};
pub use write::write;
