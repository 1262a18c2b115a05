//! Records a job that is already running: one in standby, or one that was started without us.

mod late;
mod lease;
mod listener;
mod settings;
mod standby;
mod targets;

use std::ffi::OsStr;
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use procfs::ProcError;
use rustix::io::Errno;

pub use self::late::serve_block;
use self::settings::OWNER_ONLY;
pub use self::settings::Settings;
use super::collector::run;
use super::processes;
use crate::protocol::records::SPOOL_VARIABLE;

pub fn attach(settings: &Settings) -> Result<()> {
    match find_spool(settings.pid)? {
        Some(spool) => standby::attach(&spool, settings),
        None => late::attach(settings),
    }
}

/// The launcher and each recorded process keep a file of the spool open. The job's other processes
/// have its path in their environment.
fn find_spool(pid: u32) -> Result<Option<PathBuf>> {
    let cannot_look = || format!("cannot look into process {pid}: {OWNER_ONLY}");
    let environment = match processes::environment(pid) {
        Err(ProcError::NotFound(_)) => bail!("there is no process {pid}"),
        Err(ProcError::PermissionDenied(_)) => bail!("{}: {}", cannot_look(), Errno::ACCESS),
        other => other.with_context(cannot_look)?,
    };
    // A process that has joined a run late opens its files for moments.
    let is_launched = |spool: &PathBuf| run::describe(spool).is_ok_and(|run| !run.is_late);
    let open_file = processes::open_files(pid)
        .filter_map(|file| Some(file.ancestors().find(|it| run::is_spool(it))?.to_owned()))
        .find(is_launched);
    let inherited = || environment.get(OsStr::new(SPOOL_VARIABLE)).map(Into::into);
    Ok(open_file.or_else(inherited))
}
