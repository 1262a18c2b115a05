//! The stack of each range that can be sought from elsewhere.

use std::collections::BTreeMap;

use super::Place;
use crate::protocol::nesting::stack::Key;
use crate::protocol::nesting::tasks::StackId;

/// Most ranges end soon, and are never sought. So up to this many of the latest are only listed.
const MOST_LISTED: usize = 32;

#[derive(Default)]
pub struct Homes {
    /// By key and id.
    sorted: BTreeMap<(Key, u64), StackId>,
    latest: Vec<((Key, u64), StackId)>,
}

impl Homes {
    /// The id must be the latest.
    #[inline]
    pub fn insert(&mut self, key: Key, (home, id): Place) {
        if self.latest.len() == MOST_LISTED {
            self.sorted.extend(self.latest.drain(..));
        }
        self.latest.push(((key, id), home));
    }

    /// For ranges that come in any order, and before all others.
    pub fn restore(&mut self, key: Key, (home, id): Place) {
        self.sorted.insert((key, id), home);
    }

    #[inline]
    pub fn remove(&mut self, key: Key, id: u64) {
        if self.latest.pop_if(|((_, last), _)| *last == id).is_some() {
            return;
        }
        match self.latest.iter().rposition(|((_, other), _)| *other == id) {
            Some(index) => drop(self.latest.remove(index)),
            None => drop(self.sorted.remove(&(key, id))),
        }
    }

    /// Oldest first. A token's next use can seem to come just before its end on another thread.
    pub fn places(&self, key: Key) -> impl Iterator<Item = Place> {
        let latest = self.latest.iter().map(|(range, home)| (range, home));
        (self.sorted.range((key, 0)..=(key, u64::MAX)))
            .chain(latest.filter(move |((other, _), _)| *other == key))
            .map(|(&(_, id), &home)| (home, id))
    }
}
