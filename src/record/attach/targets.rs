//! Finds the processes of a job that was started without us, and refuses those out of our reach.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::{fs, process};

use anyhow::{Context, Result, ensure};
use procfs::process::Process;

use super::settings::OWNER_ONLY;
use crate::record::launcher::users_command;
use crate::record::processes::{self, has_mapped};

/// Those that have loaded torch: `pid`, and all below it.
pub fn find(pid: u32) -> Result<Vec<u32>> {
    check(pid)?;
    let mut children = BTreeMap::<_, Vec<_>>::new();
    for other in processes::all().filter(|&other| other != process::id()) {
        if let Ok(stat) = processes::stat(other) {
            children
                .entry(stat.ppid.cast_unsigned())
                .or_default()
                .push(other);
        }
    }
    let (mut pending, mut found) = (vec![pid], Vec::new());
    while let Some(next) = pending.pop() {
        pending.extend(children.remove(&next).unwrap_or_default());
        if has_mapped(next, ["libtorch_python.so"]) == [true] && users_command(next).is_some() {
            found.push(next);
        }
    }
    ensure!(
        !found.is_empty(),
        "process {pid} does not run under optrace, and neither it nor any process below it has imported torch"
    );
    Ok(found)
}

/// The process must be our user's, and see the files, processes and sockets that we see.
pub fn check(pid: u32) -> Result<()> {
    let status = Process::new(pid.cast_signed()).and_then(|process| process.status());
    let status = status.with_context(|| format!("cannot look into process {pid}"))?;
    let user = rustix::process::geteuid().as_raw();
    ensure!(
        [status.ruid, status.euid] == [user; 2],
        "process {pid} is another user's: {OWNER_ONLY}"
    );
    ensure!(
        status.tgid.cast_unsigned() == pid,
        "{pid} is a thread. Cure: attach to its process, {}",
        status.tgid
    );
    ensure!(
        !status.state.starts_with(['T', 't']),
        "process {pid} is stopped. Cure: let it go on first"
    );
    let own = process::id();
    ensure!(
        ["mnt", "pid", "net"]
            .iter()
            .all(|kind| namespace(pid, kind) == namespace(own, kind)),
        "process {pid} is in another container. Cure: run `optrace attach` inside it"
    );
    Ok(())
}

/// 0 where the kernel has none.
pub fn namespace(pid: u32, kind: &str) -> u64 {
    fs::metadata(format!("/proc/{pid}/ns/{kind}")).map_or(0, |facts| facts.ino())
}

/// The processor time that it has used, in ticks.
pub fn ticks(pid: u32) -> u64 {
    processes::stat(pid).map_or(0, |stat| stat.utime + stat.stime)
}
