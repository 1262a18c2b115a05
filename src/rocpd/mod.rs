//! rocpd, the SQLite format of AMD's profilers: its schema 3, a writer and a reader.

mod reader;
mod schema;
pub mod writer;

pub use reader::{find, read};

/// Our own facts are rows of `rocpd_metadata` whose tags start with this.
const TAG_PREFIX: &str = "optrace.";
/// The version of those rows and of our `extdata` keys.
const FORMAT_VERSION: u32 = 1;
/// rocpd has no table for fills, so they are copies under this name.
const FILL_NAME: &str = "MEMORY_FILL";
