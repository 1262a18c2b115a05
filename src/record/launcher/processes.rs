//! What `/proc` says about other processes.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use crate::protocol::records::SPOOL_VARIABLE;
use crate::support::secrets;

pub fn all() -> impl Iterator<Item = u32> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

pub struct Status {
    pub parent: u32,
    /// In clock ticks since the machine started.
    pub started: u64,
    /// It is running, or waits for a disk.
    pub is_busy: bool,
}

impl Status {
    pub fn of(pid: u32) -> Option<Self> {
        let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
        let stat = String::from_utf8_lossy(&stat);
        let fields: Vec<_> = stat.rsplit_once(") ")?.1.split(' ').collect();
        Some(Self {
            parent: fields.get(1)?.parse().ok()?,
            started: fields.get(19)?.parse().ok()?,
            is_busy: matches!(fields[0], "R" | "D"),
        })
    }
}

/// Its command line, with spaces between the words and its secrets masked.
pub fn command(pid: u32) -> Option<String> {
    let arguments = fs::read(format!("/proc/{pid}/cmdline")).ok()?;
    Some(secrets::mask(&String::from_utf8_lossy(&arguments)).replace('\0', " "))
}

/// The spool that is named in the contents of a process's `environ`.
pub fn spool_in(variables: &[u8]) -> Option<&Path> {
    variables.split(|&byte| byte == 0).find_map(|entry| {
        let value = entry.strip_prefix(SPOOL_VARIABLE.as_bytes())?;
        Some(Path::new(OsStr::from_bytes(value.strip_prefix(b"=")?)))
    })
}
