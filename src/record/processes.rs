//! What `/proc` says about processes.
//!
//! procfs takes command lines and paths for UTF-8, which they need not be, so those are read as bytes.

use std::collections::HashMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, thread};

use procfs::process::{Process, Stat};
use procfs::{FromRead, ProcError, ProcResult};
use rustix::io::Errno;

use crate::support::files::listing;
use crate::support::secrets;

/// A process has no environment for a moment during `exec`. We look this many times.
const LOOKS: usize = 50;

/// Unlike procfs's list, this opens nothing for each process.
pub fn all() -> impl Iterator<Item = u32> {
    listing("/proc").filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

pub fn stat(pid: impl Into<u64>) -> ProcResult<Stat> {
    Stat::from_file(format!("/proc/{}/stat", pid.into()))
}

pub fn own_stat() -> ProcResult<Stat> {
    Process::myself()?.stat()
}

/// If we cannot tell, it is: the files of a process that has ended are deleted.
pub fn is_running(pid: u64) -> bool {
    match stat(pid) {
        Ok(stat) => !matches!(stat.state, 'Z' | 'X'),
        Err(ProcError::NotFound(_) | ProcError::PermissionDenied(_)) => false,
        Err(ProcError::Io(error, _)) => Errno::from_io_error(&error) != Some(Errno::SRCH),
        Err(_) => true,
    }
}

pub fn environment(pid: u32) -> ProcResult<HashMap<OsString, OsString>> {
    Process::new(pid.cast_signed())?.environ()
}

/// Those that have inherited a variable which we set to `path`. They may have new parents by now.
pub fn heirs_of(variable: &str, path: &Path) -> impl Iterator<Item = u32> {
    let since = own_stat().map_or(0, |ours| ours.starttime);
    let name = OsString::from(variable);
    all().filter(move |&pid| {
        for _ in 0..LOOKS {
            let stat = stat(pid).ok().filter(|stat| stat.starttime >= since);
            let Some(stat) = stat else { break };
            match environment(pid) {
                Ok(set) if !set.is_empty() => return set.get(&name).is_some_and(|it| it == path),
                Ok(_) if matches!(stat.state, 'R' | 'D') => thread::sleep(Duration::from_millis(1)),
                _ => break,
            }
        }
        false
    })
}

/// Its command line, with spaces between the words and its secrets masked.
pub fn command(pid: u32) -> Option<String> {
    let arguments = fs::read(format!("/proc/{pid}/cmdline")).ok()?;
    Some(secrets::mask(&String::from_utf8_lossy(&arguments)).replace('\0', " "))
}

pub fn open_files(pid: u32) -> impl Iterator<Item = PathBuf> {
    listing(format!("/proc/{pid}/fd")).flat_map(|entry| fs::read_link(entry.path()))
}

/// Which of these names are among what it has mapped. A process that has ended has none.
pub fn has_mapped<const N: usize>(pid: u32, names: [&str; N]) -> [bool; N] {
    let maps = fs::read(format!("/proc/{pid}/maps")).unwrap_or_default();
    names.map(|name| memchr::memmem::find(&maps, name.as_bytes()).is_some())
}
