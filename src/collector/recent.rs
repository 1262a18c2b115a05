//! A map that forgets its oldest keys, so that the collector's memory stays flat.

use std::collections::VecDeque;
use std::hash::Hash;

use foldhash::HashMap;

pub struct Recent<K, V> {
    values: HashMap<K, V>,
    order: VecDeque<K>,
    capacity: usize,
}

impl<K: Copy + Eq + Hash, V> Recent<K, V> {
    pub fn new(capacity: usize) -> Self {
        Self {
            values: HashMap::default(),
            order: VecDeque::new(),
            capacity,
        }
    }

    /// Returns the value that this one replaced or pushed out, if any.
    pub fn insert(&mut self, key: K, value: V) -> Option<V> {
        if let Some(replaced) = self.values.insert(key, value) {
            return Some(replaced);
        }
        self.order.push_back(key);
        let oldest = if self.order.len() > self.capacity {
            self.order.pop_front()
        } else {
            None
        };
        self.values.remove(&oldest?)
    }

    pub fn get(&self, key: &K) -> Option<&V> {
        self.values.get(key)
    }

    pub fn get_mut(&mut self, key: &K) -> Option<&mut V> {
        self.values.get_mut(key)
    }

    pub fn values(&self) -> impl Iterator<Item = &V> {
        self.values.values()
    }
}

#[cfg(test)]
mod tests {
    use super::Recent;

    #[test]
    fn the_oldest_key_goes_first() {
        let mut recent = Recent::new(2);
        let lost =
            [(1, 'a'), (2, 'b'), (2, 'c'), (3, 'd')].map(|(key, value)| recent.insert(key, value));
        assert_eq!(lost, [None, None, Some('b'), Some('a')]);
        assert_eq!(recent.get_mut(&1), None);
        assert_eq!(recent.get_mut(&2), Some(&mut 'c'));
    }
}
