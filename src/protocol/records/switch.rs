//! The text of a `Record::Switch`.

/// Where a thread runs now. Each number tells one thing from all others that are alive.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Switch {
    /// Its greenlet, and then each context of `contextvars` that it has entered, outermost first.
    pub keys: Vec<u64>,
    /// The coroutines that are running.
    pub coroutines: Vec<u64>,
}

impl Switch {
    /// The key of the greenlet in which the thread was first seen. Most threads have no other.
    pub const THREAD: u64 = 0;

    pub fn text(&self) -> Vec<u8> {
        let words = self.keys.iter().chain(&self.coroutines);
        words.flat_map(|word| word.to_ne_bytes()).collect()
    }

    pub fn read(keys: u32, text: &[u8]) -> Self {
        let mut words = (text.as_chunks().0.iter()).map(|&word| u64::from_ne_bytes(word));
        Self {
            keys: words.by_ref().take(keys as usize).collect(),
            coroutines: words.collect(),
        }
    }
}
