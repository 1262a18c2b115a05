//! Hears from the processes that cannot make a spool, through a pipe, which needs no disk space.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use rustix::fs::{CWD, Mode, OFlags, mkfifoat, open};

use crate::protocol::settings::UNRECORDED;

pub struct FailurePipe(Option<File>);

impl FailurePipe {
    /// On a file system without named pipes, only the processes' own warnings tell.
    pub fn open(spool: &Path) -> Self {
        let path = spool.join(UNRECORDED);
        let flags = OFlags::RDWR | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let pipe = mkfifoat(CWD, &path, Mode::RUSR | Mode::WUSR)
            .and_then(|()| open(&path, flags, Mode::empty()));
        Self(pipe.ok().map(File::from))
    }

    /// The pid and the problem of each one that is new.
    pub fn take(&mut self) -> Vec<(u32, String)> {
        let mut bytes = Vec::new();
        // It ends with an error once the pipe is empty.
        let _ = self.0.as_mut().map(|pipe| pipe.read_to_end(&mut bytes));
        let entry = |line: &str| {
            let (pid, cause) = line.split_once(' ')?;
            let problem = format!("the process is not recorded: it cannot make a spool: {cause}");
            Some((pid.parse().ok()?, problem))
        };
        let text = String::from_utf8_lossy(&bytes);
        text.lines().filter_map(entry).collect()
    }
}
