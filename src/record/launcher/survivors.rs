//! Finds the processes that outlive the command, whether or not they have recorded anything yet.
//!
//! They have new parents by then, so they are known by the spool's path in their environment.

use std::path::Path;
use std::time::Duration;
use std::{fs, process, thread};

use super::escaped::is_torch_helper;
use super::processes::{self, Status};

/// A process has no environment for a moment during `exec`. We look this many times.
const LOOKS: usize = 50;

pub fn any(spool: &Path) -> bool {
    let since = Status::of(process::id()).map_or(0, |ours| ours.started);
    let is_ours = |&pid: &u32| {
        for _ in 0..LOOKS {
            let status = Status::of(pid).filter(|status| status.started >= since);
            let Some(status) = status else { break };
            match fs::read(format!("/proc/{pid}/environ")) {
                Ok(variables) if !variables.is_empty() => {
                    return processes::spool_in(&variables) == Some(spool);
                }
                Ok(_) if status.is_busy => thread::sleep(Duration::from_millis(1)),
                _ => break,
            }
        }
        false
    };
    let may_record = |pid| processes::command(pid).is_some_and(|words| !is_torch_helper(&words));
    processes::all().filter(is_ours).any(may_record)
}
