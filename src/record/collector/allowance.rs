//! The launcher's side of the file from which the run's processes pay for what they write.

use std::fs::{self, File};
use std::io;
use std::path::Path;
use std::slice;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use memmap2::MmapRaw;

use crate::protocol::settings::allowance::{
    FILE, GROWTH, LEFT, LIMIT, STOPPED, TOOL, WORDS, WRITTEN,
};

pub struct Allowance(MmapRaw);

impl Allowance {
    /// `tool` is the value of the word [`TOOL`].
    pub fn create(spool: &Path, limit: u64, tool: u64) -> io::Result<Self> {
        let path = spool.join(FILE);
        // Written out, so that a full disk is an error here and not a SIGBUS later.
        fs::write(&path, [0; WORDS * 8])?;
        let file = File::options().read(true).write(true).open(path)?;
        let allowance = Self(MmapRaw::map_raw(&file)?);
        allowance.word(LIMIT).store(limit, Relaxed);
        allowance.word(TOOL).store(tool, Relaxed);
        Ok(allowance)
    }

    fn word(&self, index: usize) -> &AtomicU64 {
        // SAFETY: the map is page-aligned, this long, and lives as long as `self`. All processes
        // reach it only through atomics.
        let words: &[AtomicU64] = unsafe { slice::from_raw_parts(self.0.as_ptr().cast(), WORDS) };
        &words[index]
    }

    pub(super) fn limit(&self) -> u64 {
        self.word(LIMIT).load(Relaxed)
    }

    pub(super) fn written(&self) -> u64 {
        self.word(WRITTEN).load(Relaxed)
    }

    pub(super) fn renew(&self, left: u64, growth: u64) {
        self.word(GROWTH).store(growth, Relaxed);
        self.word(LEFT).store(left.min(i64::MAX as u64), Relaxed);
    }

    pub(super) fn stopped(&self) -> Option<u64> {
        Some(self.word(STOPPED).load(Relaxed)).filter(|&time| time != 0)
    }

    /// An earlier stop stands.
    pub(super) fn stop(&self, time: u64) {
        let earlier = |known| (known == 0 || time < known).then_some(time);
        let _ = self.word(STOPPED).fetch_update(Relaxed, Relaxed, earlier);
    }
}
