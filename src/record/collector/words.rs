//! A file of words that the agent has mapped too.

use std::fs::File;
use std::io;
use std::ops::Deref;
use std::sync::atomic::{AtomicU64, Ordering, fence};

use memmap2::{MmapOptions, MmapRaw};

pub struct Words(MmapRaw);

impl Words {
    pub fn writable(file: &File) -> io::Result<Self> {
        MmapRaw::map_raw(file).map(Self)
    }

    pub fn read_only(file: &File) -> io::Result<Self> {
        MmapOptions::new().map_raw_read_only(file).map(Self)
    }

    /// A load that read-only memory allows, which an acquiring one need not be.
    pub fn acquire(&self, index: usize) -> u64 {
        let value = self[index].load(Ordering::Relaxed);
        fence(Ordering::Acquire);
        value
    }
}

impl Deref for Words {
    type Target = [AtomicU64];

    #[allow(unsafe_code, reason = "no safe call gives shared memory as atomics")]
    fn deref(&self) -> &[AtomicU64] {
        // SAFETY: the map is page-aligned and lives as long as `self`. All processes change it only
        // through atomics, and none resizes the file.
        unsafe { std::slice::from_raw_parts(self.0.as_ptr().cast(), self.0.len() / 8) }
    }
}
