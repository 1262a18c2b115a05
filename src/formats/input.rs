//! What all readers say of a file, and the limit that they share.

use std::path::Path;
use std::{fmt, fs};

/// The longest name, marker, CSV row or JSON record that is read.
pub const MOST_FIELD_BYTES: usize = 4 << 20;
pub const UNFINISHED: &str =
    "the recording was not finished: optrace is still running, or was stopped";
pub const NO_THREAD: &str = "cannot start a thread (check the limits on processes and memory)";

/// Says that a file is sound, but holds no trace. In a folder, such a file is passed over.
#[derive(Debug)]
pub enum NotATrace {
    /// It is a profiler's file, which somebody may take for a trace.
    LookAlike(String),
    /// It may hold a trace, in a wrapping or of a kind that we do not read.
    Unread(String),
    Other(String),
}

impl NotATrace {
    pub fn look_alike(what: &str) -> Self {
        Self::LookAlike(format!("it holds {what}, and no trace"))
    }
}

impl fmt::Display for NotATrace {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let (Self::LookAlike(why) | Self::Unread(why) | Self::Other(why)) = self;
        formatter.write_str(why)
    }
}

impl std::error::Error for NotATrace {}

pub fn cannot_read(path: &Path) -> String {
    format!("cannot read {}", path.display())
}

pub fn size(path: &Path) -> u64 {
    fs::metadata(path).map_or(0, |file| file.len())
}
