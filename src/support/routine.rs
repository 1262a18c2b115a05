//! A map for keys that mostly come in the same order as before, as those of a program's steps do.

use std::hash::Hash;

use indexmap::{Equivalent, IndexMap};

/// It first tries the key that followed the last one before. That needs no hash, and reads its memory
/// in order, which counts when the caches are cold.
pub struct Routine<K, V> {
    /// Each value is beside the index of the entry that was last sought after it.
    entries: IndexMap<K, (V, usize), foldhash::fast::RandomState>,
    last: usize,
}

impl<K, V> Default for Routine<K, V> {
    fn default() -> Self {
        Self {
            entries: IndexMap::default(),
            last: 0,
        }
    }
}

impl<K: Hash + Eq, V: Copy> Routine<K, V> {
    pub fn count(&self) -> usize {
        self.entries.len()
    }

    #[inline]
    pub fn get(&mut self, key: &(impl Hash + Equivalent<K>)) -> Option<V> {
        let (_, &(_, next)) = self.entries.get_index(self.last)?;
        match self.entries.get_index(next) {
            Some((guess, _)) if key.equivalent(guess) => self.last = next,
            _ => self.go_to(self.entries.get_index_of(key)?),
        }
        Some(self.entries[self.last].0)
    }

    pub fn insert(&mut self, key: K, value: V) {
        let (index, _) = self.entries.insert_full(key, (value, 0));
        self.go_to(index);
    }

    fn go_to(&mut self, index: usize) {
        self.entries[self.last].1 = index;
        self.last = index;
    }
}

#[cfg(test)]
mod tests {
    use super::Routine;

    #[test]
    fn keys_are_found_in_any_order() {
        let mut routine = Routine::default();
        for key in [1, 2, 3] {
            assert_eq!(routine.get(&key), None);
            routine.insert(key, 10 * key);
        }
        for key in [1, 2, 3, 1, 2, 2, 4, 3, 2, 1] {
            assert_eq!(routine.get(&key), (key < 4).then_some(10 * key));
        }
    }
}
