//! A map that forgets its oldest keys, so that the collector's memory stays flat.

use std::collections::VecDeque;
use std::hash::Hash;

use super::hash::Map;

pub struct Recent<K, V, const MOST: usize = { usize::MAX }> {
    /// Oldest first. The oldest is never a removed one.
    entries: VecDeque<(K, Option<V>)>,
    /// Each key's place among all that were ever inserted, wrapping around.
    places: Map<K, u32>,
    oldest: u32,
}

impl<K, V, const MOST: usize> Default for Recent<K, V, MOST> {
    fn default() -> Self {
        Self {
            entries: VecDeque::new(),
            places: Map::default(),
            oldest: 0,
        }
    }
}

impl<K: Copy + Eq + Hash, V, const MOST: usize> Recent<K, V, MOST> {
    /// Returns the value that this one replaced or pushed out, if any.
    pub fn insert(&mut self, key: K, value: V) -> Option<V> {
        if let Some(index) = self.index(&key) {
            return self.entries[index].1.replace(value);
        }
        if self.entries.len() > 2 * self.places.len() {
            self.close_gaps();
        }
        let is_full = self.places.len() == MOST;
        let lost = is_full.then(|| self.remove_oldest()).flatten();
        let place = self.oldest.wrapping_add(self.entries.len() as u32);
        self.places.insert(key, place);
        self.entries.push_back((key, Some(value)));
        lost.map(|(_, value)| value)
    }

    pub fn remove(&mut self, key: &K) -> Option<V> {
        let index = self.places.remove(key)?.wrapping_sub(self.oldest);
        let value = self.entries[index as usize].1.take();
        while self.entries.front().is_some_and(|first| first.1.is_none()) {
            self.entries.pop_front();
            self.oldest = self.oldest.wrapping_add(1);
        }
        value
    }

    pub fn remove_oldest(&mut self) -> Option<(K, V)> {
        let key = self.entries.front()?.0;
        Some((key, self.remove(&key)?))
    }

    /// `None` if the last one has been removed.
    pub fn newest(&self) -> Option<K> {
        let (key, value) = self.entries.back()?;
        value.as_ref().map(|_| *key)
    }

    pub fn count(&self) -> usize {
        self.places.len()
    }

    pub fn get(&self, key: &K) -> Option<&V> {
        self.entries[self.index(key)?].1.as_ref()
    }

    pub fn get_mut(&mut self, key: &K) -> Option<&mut V> {
        let index = self.index(key)?;
        self.entries[index].1.as_mut()
    }

    /// Oldest first.
    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut V> {
        self.entries.iter_mut().filter_map(|entry| entry.1.as_mut())
    }

    fn close_gaps(&mut self) {
        self.entries.retain(|entry| entry.1.is_some());
        self.oldest = 0;
        self.places
            .extend(self.entries.iter().map(|entry| entry.0).zip(0..));
    }

    fn index(&self, key: &K) -> Option<usize> {
        Some(self.places.get(key)?.wrapping_sub(self.oldest) as usize)
    }
}

#[cfg(not(agent))]
mod saved {
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    use super::{Hash, Recent};

    impl<K: Serialize, V: Serialize, const MOST: usize> Serialize for Recent<K, V, MOST> {
        fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
            let kept = self.entries.iter().filter(|entry| entry.1.is_some());
            (MOST, kept.collect::<Vec<_>>()).serialize(serializer)
        }
    }

    impl<'a, K, V, const MOST: usize> Deserialize<'a> for Recent<K, V, MOST>
    where
        K: Copy + Eq + Hash + Deserialize<'a>,
        V: Deserialize<'a>,
    {
        fn deserialize<D: Deserializer<'a>>(deserializer: D) -> Result<Self, D::Error> {
            let (_most, entries): (usize, Vec<(K, V)>) = Deserialize::deserialize(deserializer)?;
            let mut recent = Self::default();
            for (key, value) in entries {
                recent.insert(key, value);
            }
            Ok(recent)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Recent;

    #[test]
    fn the_oldest_key_goes_first() {
        let mut recent = Recent::<_, _, 2>::default();
        let lost =
            [(1, 'a'), (2, 'b'), (2, 'c'), (3, 'd')].map(|(key, value)| recent.insert(key, value));
        assert_eq!(lost, [None, None, Some('b'), Some('a')]);
        assert_eq!(recent.get_mut(&1), None);
        assert_eq!(recent.get_mut(&2), Some(&mut 'c'));
    }

    #[test]
    fn removed_keys_take_no_room_once_the_older_ones_have_gone() {
        let mut recent = Recent::<_, _, 3>::default();
        (1..=3).for_each(|key| assert_eq!(recent.insert(key, key), None));
        assert_eq!(
            [2, 2, 1].map(|key| recent.remove(&key)),
            [Some(2), None, Some(1)]
        );
        let lost = [2, 4, 5].map(|key| recent.insert(key, 10 * key));
        assert_eq!(lost, [None, None, Some(3)]);
        assert!(recent.values_mut().map(|value| *value).eq([20, 40, 50]));
    }

    #[test]
    fn an_old_key_that_stays_does_not_keep_the_room_of_removed_ones() {
        let mut recent = Recent::<_, _, 100>::default();
        recent.insert(0, 0);
        for key in 1..1000 {
            recent.insert(key, key);
            assert_eq!(recent.remove(&key), Some(key));
        }
        assert!(recent.entries.len() < 5);
        assert_eq!(recent.get(&0), Some(&0));
    }
}
