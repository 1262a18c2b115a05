//! Keeps the collector and the processes within the run's size limit. The collector has a quota, and
//! the processes pay for what they write from an allowance in a shared file.

use std::fs::{self, File};
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;
use std::{io, mem};

use super::now;
use super::quota::Quota;
use super::store::Store;
use super::words::Words;
use crate::protocol::settings::allowance::{
    FILE, GROWTH, LEFT, LIMIT, RESERVE, STOPPED, TOOL, WORDS, WRITTEN,
};
use crate::support::terminal::warn;

pub struct SizeLimit {
    allowance: Words,
    pub(super) quota: Quota,
    has_warned: bool,
}

impl SizeLimit {
    /// `tool` is the value of the word [`TOOL`].
    pub fn create(spool: &Path, limit: u64, tool: u64, store: Store) -> io::Result<Self> {
        let path = spool.join(FILE);
        // Written out, so that a full disk is an error here and not a SIGBUS later.
        fs::write(&path, [0; WORDS * 8])?;
        let allowance = Words::writable(&File::options().read(true).write(true).open(path)?)?;
        allowance[LIMIT].store(limit, Relaxed);
        allowance[TOOL].store(tool, Relaxed);
        Ok(Self {
            allowance,
            quota: Quota::new(limit, None, store),
            has_warned: false,
        })
    }

    /// The bytes of records that the processes have paid for.
    pub(super) fn written(&self) -> u64 {
        self.allowance[WRITTEN].load(Relaxed)
    }

    /// The bytes that the records which wait in the spool will take in the databases.
    pub(super) fn backlog(&self) -> u64 {
        let unread = self.written().saturating_sub(self.quota.settled);
        unread.saturating_mul(self.quota.growth())
    }

    /// Lets the databases grow by `room`. The processes of so many launchers may spend `left` on new
    /// records. Each gets a share, as all may spend theirs before any of them looks again.
    pub fn allow(&mut self, room: u64, left: u64, launchers: u64) {
        let left = left / launchers;
        self.quota.room = room;
        self.allowance[RESERVE].store(self.quota.reserve() / launchers, Relaxed);
        self.allowance[GROWTH].store(self.quota.growth(), Relaxed);
        self.allowance[LEFT].store(left.min(i64::MAX as u64), Relaxed);
        if room == 0 {
            self.quota.stop(now());
        }
        self.share_the_stop();
    }

    pub(super) fn is_reached(&self) -> bool {
        self.quota.stopped.is_some()
    }

    /// The processes or the collector may be the first to run out of room. The earlier stop stands.
    pub(super) fn share_the_stop(&mut self) {
        if let time @ 1.. = self.allowance[STOPPED].load(Relaxed) {
            self.quota.stop(time);
        }
        if let Some(time) = self.quota.stopped {
            let earlier = |known| (known == 0 || time < known).then_some(time);
            let _ = self.allowance[STOPPED].fetch_update(Relaxed, Relaxed, earlier);
            if !mem::replace(&mut self.has_warned, true) {
                warn(&self.quota.problem());
            }
        }
    }
}
