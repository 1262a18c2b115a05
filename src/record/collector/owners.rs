//! Finds the range that a piece of GPU work belongs to: the one that launched it or, in a graph,
//! the one that captured it.

use serde::{Deserialize, Serialize};

use crate::formats::rocpd::writer::Owner;
use crate::protocol::nesting::recent::Recent;

/// GPU work finds its launch if at most this many others were launched before its record came.
const LAUNCHES: usize = 1 << 20;
/// A copy can give several records. The others find it while at most this many launches are answered.
const ANSWERED: usize = 1 << 16;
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
    /// Those that have had no record yet, and those of graphs, which can have any number more.
    launches: Recent<u32, Launch, LAUNCHES>,
    answered: Recent<u32, Owner, ANSWERED>,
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
        let Some(launch) = self.launches.get_mut(&correlation) else {
            return self
                .answered
                .get(&correlation)
                .map(|&owner| self.through(node, owner));
        };
        launch.due = false;
        let owner = launch.owner;
        if node == 0 {
            self.launches.remove(&correlation);
            self.answered.insert(correlation, owner);
        }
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
