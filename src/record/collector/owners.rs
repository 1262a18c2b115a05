//! Finds the range that a piece of GPU work belongs to: the one that launched it or, in a graph,
//! the one that captured it.

use serde::{Deserialize, Serialize};

use crate::formats::rocpd::writer::Owner;
use crate::protocol::nesting::recent::Recent;

/// GPU work finds its launch if at most this many others were launched before its record came.
const LAUNCHES: usize = 1 << 20;
/// A copy can give several records. The others find it while at most this many launches are answered.
const ANSWERED: usize = 1 << 16;
/// A graph's launch is kept while at most this many others have had a record since its last.
const REPLAYS: usize = 1 << 14;
/// A graph's node keeps its range while at most this many others are made.
const NODES: usize = 1 << 22;

#[derive(Serialize, Deserialize)]
struct Launch {
    owner: Owner,
    /// A record of it must still come.
    due: bool,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Owners {
    /// Those that have had no record yet.
    launches: Recent<u32, Launch, LAUNCHES>,
    answered: Recent<u32, Owner, ANSWERED>,
    #[serde(default)]
    replays: Recent<u32, Owner, REPLAYS>,
    forgotten: u64,
    nodes: Recent<u64, Option<u64>, NODES>,
}

impl Owners {
    pub fn launch(&mut self, correlation: u32, owner: Owner, due: bool) {
        let forgotten = self.launches.insert(correlation, Launch { owner, due });
        self.forgotten += u64::from(forgotten.is_some_and(|launch| launch.due));
    }

    pub fn capture(&mut self, node: u64, range: Option<u64>) {
        self.nodes.insert(node, range);
    }

    /// Instantiating a graph copies its nodes, and replays name the copies.
    pub fn copy(&mut self, node: u64, original: u64) {
        self.capture(node, self.captor(original));
    }

    fn captor(&self, node: u64) -> Option<u64> {
        *self.nodes.get(&node)?
    }

    /// The launch has had its answer. `node` is 0 outside graphs.
    pub fn settle(&mut self, correlation: u32, node: u64) -> Option<Owner> {
        let first = self.launches.remove(&correlation).map(|it| it.owner);
        let answered = || self.answered.get(&correlation).copied();
        if node == 0 {
            let replay = || self.replays.get(&correlation).copied();
            let owner = first.or_else(answered).or_else(replay)?;
            first.map(|owner| self.answered.insert(correlation, owner));
            return Some(self.through(node, owner));
        }
        let owner = (first.or(self.replays.remove(&correlation))).or_else(answered)?;
        self.replays.insert(correlation, owner);
        Some(self.through(node, owner))
    }

    fn through(&self, node: u64, launcher: Owner) -> Owner {
        let captor = self.captor(node).filter(|_| node != 0);
        Owner {
            stack_id: captor.unwrap_or(launcher.stack_id),
            replayed_in: captor.and(launcher.replayed_in),
            ..launcher
        }
    }

    /// How many kernels were launched and never reported.
    pub fn unanswered(&mut self) -> u64 {
        self.forgotten
            + self
                .launches
                .values_mut()
                .filter(|launch| launch.due)
                .count() as u64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_replay_is_kept_as_long_as_its_records_keep_coming() {
        let mut owners = Owners::default();
        let last = 3 * REPLAYS as u32;
        for correlation in 1..=last {
            let owner = Owner {
                stack_id: correlation.into(),
                thread: 1,
                replayed_in: None,
            };
            owners.launch(correlation, owner, false);
            for launch in [correlation, 1] {
                assert_eq!(
                    owners.settle(launch, 7).unwrap().stack_id,
                    u64::from(launch)
                );
            }
        }
        assert_eq!(owners.launches.count() + owners.replays.count(), REPLAYS);
        assert!(owners.settle(2, 7).is_none() && owners.settle(last, 0).is_some());
    }
}
