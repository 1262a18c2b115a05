//! Asks a job to record, for a few seconds at a time. So it stops even if we are killed.

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::Duration;
use std::{fs, io};

use crate::protocol::settings::ATTACHED_UNTIL;
use crate::record::collector;

pub const TERM: Duration = Duration::from_secs(5);

/// A thread renews it until it is dropped.
pub struct Lease {
    spool: PathBuf,
    renewal: Option<(Sender<()>, JoinHandle<()>)>,
}

impl Lease {
    pub fn take(spool: &Path) -> io::Result<Self> {
        renew(spool)?;
        let ((stop, stopped), folder) = (mpsc::channel(), spool.to_owned());
        let thread = thread::Builder::new().spawn(move || {
            while stopped.recv_timeout(TERM / 25) == Err(RecvTimeoutError::Timeout) {
                // It may work again before the term is over. If not, the job notices.
                let _ = renew(&folder);
            }
        })?;
        Ok(Self {
            spool: spool.to_owned(),
            renewal: Some((stop, thread)),
        })
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.renewal.take() {
            drop(stop);
            let _ = thread.join();
        }
        let _ = fs::remove_file(self.spool.join(ATTACHED_UNTIL));
    }
}

fn renew(spool: &Path) -> io::Result<()> {
    let draft = spool.join("attached-until.draft");
    let _ = fs::remove_file(&draft);
    let until = collector::now() + TERM.as_nanos() as u64;
    symlink(until.to_string(), &draft)?;
    fs::rename(draft, spool.join(ATTACHED_UNTIL))
}
