//! Finds programs as a shell does, and asks them.

use std::ffi::OsStr;
use std::io;
use std::path::PathBuf;
use std::process::ExitStatus;

/// Every executable file of that name on `PATH`, in order. A name with a slash is a path.
pub fn all(name: impl AsRef<OsStr>) -> impl Iterator<Item = PathBuf> {
    which::which_all(name).into_iter().flatten()
}

pub fn find(name: impl AsRef<OsStr>) -> Option<PathBuf> {
    all(name).next()
}

/// Runs the command without input. Gives its status, and all that it prints on both streams.
pub fn ask(command: &duct::Expression) -> io::Result<(ExitStatus, String)> {
    let command = command.stdin_null().stderr_to_stdout().stdout_capture();
    let output = command.unchecked().run()?;
    Ok((output.status, super::text::decode(&output.stdout).into()))
}
