//! Keeps the ranges that captured a graph, when the others of their time are not kept. It does no I/O.

use std::collections::{BTreeSet, VecDeque};

use serde::{Deserialize, Serialize};

use crate::formats::rocpd::writer::Row;
use crate::protocol::nesting::Range;
use crate::protocol::nesting::path::Path;
use crate::protocol::nesting::recent::Recent;
use crate::protocol::note::Topic;

/// A range of a capture ends before so many more windows have opened.
const MOST_PERIODS: usize = 16;
/// A range is held while at most this many newer ones are.
const MOST_HELD: usize = 1 << 18;

#[derive(Default, Serialize, Deserialize)]
pub struct Captures {
    /// When ranges were recorded only for the sake of graphs. The latest comes first.
    outside: VecDeque<std::ops::Range<u64>>,
    /// The open ranges that are known to hold a graph's node.
    holders: BTreeSet<u64>,
    /// Those that have ended, by id, each with the time of its row.
    held: Recent<u64, (u64, Range), MOST_HELD>,
}

impl Captures {
    /// A node is captured inside this range.
    pub fn add_node(&mut self, range: Option<u64>) {
        self.holders.extend(range);
    }

    /// Returns whether the row, which a record of `time` gave, is stored. With `may_shed`, it may
    /// have to be stored again.
    pub fn sift(&mut self, row: &mut Row, time: u64, may_shed: bool) -> bool {
        match row {
            Row::Note(Topic::Outside, begins) => {
                if begins == "true" {
                    self.outside.truncate(MOST_PERIODS);
                    self.outside.push_front(time..u64::MAX);
                } else if let Some(latest) = self.outside.front_mut() {
                    latest.end = time;
                }
                false
            }
            Row::Range(range) => {
                let is_outside = self.outside.iter().any(|it| it.contains(&range.start));
                if !self.holders.remove(&range.id) {
                    return !is_outside;
                }
                self.add_node(Some(range.parent).filter(|&id| id != 0));
                range.details.capture_only = is_outside;
                if may_shed {
                    self.held.insert(range.id, (time, range.clone()));
                }
                true
            }
            _ => true,
        }
    }

    /// A checkpoint saves them apart, with those of the open ranges.
    pub fn paths(&mut self) -> impl Iterator<Item = &mut Path> {
        self.held.values_mut().map(|(_, range)| &mut range.path)
    }

    /// The rows up to `cut` are about to go. Gives those of them that must be stored again, at `now`.
    pub fn rescue(&mut self, cut: u64, now: u64) -> impl Iterator<Item = Row> {
        let lost = self.held.values_mut().filter(move |held| held.0 <= cut);
        lost.map(move |(time, range)| {
            (*time, range.details.capture_only) = (now, true);
            Row::Range(range.clone())
        })
    }
}
