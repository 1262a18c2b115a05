//! The buffers that CUPTI fills. They are kept as they come back, so that the thread that launches a
//! kernel need not fault new pages in.
//!
//! They are lent clear, as the program can tell CUPTI to rely on that.

use std::sync::Mutex;

use crate::sys::sync::lock;

const WORDS: usize = (1 << 20) / 8;
pub const BYTES: usize = 8 * WORDS;
const MOST_SPARE: usize = 4;

type Buffer = Box<[u64; WORDS]>;

#[derive(Default)]
pub struct Buffers(Mutex<Vec<Buffer>>);

impl Buffers {
    /// [`BYTES`] long. Null if there is no memory: CUPTI then counts what it drops.
    pub fn lend(&self) -> *mut u8 {
        let spare = lock(&self.0).pop();
        let fresh = || {
            let mut words = Vec::new();
            words.try_reserve_exact(WORDS).ok()?;
            words.resize(WORDS, 0);
            Buffer::try_from(words).ok()
        };
        spare
            .or_else(fresh)
            .map_or(std::ptr::null_mut(), |buffer| Box::into_raw(buffer).cast())
    }

    /// # Safety
    /// `buffer` came from [`Self::lend`], is not null, and is no longer used.
    pub unsafe fn take_back(&self, buffer: *mut u8, filled: usize) {
        // SAFETY: the caller's promise.
        let mut buffer: Buffer = unsafe { Box::from_raw(buffer.cast()) };
        buffer[..filled.div_ceil(8).min(WORDS)].fill(0);
        let mut spare = lock(&self.0);
        if spare.len() < MOST_SPARE {
            spare.push(buffer);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_buffer_is_lent_again_only_after_it_came_back() {
        let buffers = Buffers::default();
        let [first, second] = [buffers.lend(), buffers.lend()];
        assert_ne!(first, second);
        // SAFETY: it was lent, and is not used afterwards.
        unsafe {
            first.add(8).write(1);
            buffers.take_back(first, 9);
        }
        assert!(lock(&buffers.0)[0].iter().all(|&word| word == 0));
        assert_eq!(lock(&buffers.0).len(), 1);
        assert_eq!(buffers.lend(), first);
        assert!(lock(&buffers.0).is_empty());
    }
}
