//! The buffers that CUPTI fills. They are cleared and kept as they come back, on CUPTI's thread or
//! ours, so that the thread that launches a kernel neither clears one nor faults its pages in.

use std::sync::{Mutex, MutexGuard, PoisonError};

const WORDS: usize = (1 << 20) / 8;
pub const BYTES: usize = 8 * WORDS;
const MOST_SPARE: usize = 4;

type Buffer = Box<[u64; WORDS]>;

#[derive(Default)]
pub struct Buffers(Mutex<Vec<Buffer>>);

impl Buffers {
    /// [`BYTES`] zeros. Null if there is no memory: CUPTI then counts what it drops.
    pub fn lend(&self) -> *mut u8 {
        let spare = self.spare().pop();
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
    pub unsafe fn take_back(&self, buffer: *mut u8) {
        // SAFETY: the caller's promise.
        let mut buffer: Buffer = unsafe { Box::from_raw(buffer.cast()) };
        buffer.fill(0);
        let mut spare = self.spare();
        if spare.len() < MOST_SPARE {
            spare.push(buffer);
        }
    }

    fn spare(&self) -> MutexGuard<'_, Vec<Buffer>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_buffer_is_lent_again_with_nothing_of_its_last_records() {
        let buffers = Buffers::default();
        let first = buffers.lend();
        // SAFETY: each buffer is this long, and is not used after it is given back.
        unsafe {
            first.write_bytes(7, BYTES);
            buffers.take_back(first);
            let second = buffers.lend();
            assert_eq!(first, second);
            assert!(
                std::slice::from_raw_parts(second, BYTES)
                    .iter()
                    .all(|&byte| byte == 0)
            );
            buffers.take_back(second);
        }
    }
}
