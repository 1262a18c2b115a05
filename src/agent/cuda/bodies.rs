//! Finds the launch for the work in a conditional node's body, whose records name only the graph.
//!
//! The launches of one executable run in order, and its other nodes' records do name their launch.
//! So those tell when each launch ran. It does no I/O.

use std::collections::VecDeque;

use super::cupti::data::Handle;
use super::executables::{Kind, Node, graph_of};
use crate::protocol::nesting::hash::Map;
use crate::protocol::nesting::recent::Recent;
use crate::protocol::records::Execution;

/// Of graphs, and of the launches of each.
const MOST: usize = 1 << 16;

/// When the graph's other work runs.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Others {
    Before,
    After,
    Never,
}

struct Graph {
    others: Others,
    /// The correlation id of each launch, and when the host made it.
    launches: VecDeque<(u32, u64)>,
}

#[derive(Default)]
pub struct Bodies {
    ids: Map<Handle, u32>,
    graphs: Recent<u32, Graph, MOST>,
    /// By correlation id: when that launch's first other work started.
    starts: Recent<u32, u64, { 16 * MOST }>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Launch {
    Known(u32),
    /// It may be this one, but records that are still to come will tell.
    Likely(u32),
    Unknown,
}

pub fn has_any(nodes: &[Node]) -> bool {
    nodes.iter().any(|node| node.is_in_body)
}

impl Bodies {
    /// `graph` is the id that the executable's records have.
    pub fn instantiate(&mut self, executable: Handle, graph: u32, nodes: &[Node]) {
        let has =
            |wanted: fn(Kind) -> bool| nodes.iter().any(|it| !it.is_in_body && wanted(it.kind));
        let others = if !has(|kind| matches!(kind, Kind::Kernel(_) | Kind::Transfer)) {
            Others::Never
        } else if has(|kind| kind == Kind::Conditional { is_first: true }) {
            Others::After
        } else {
            Others::Before
        };
        let launches = VecDeque::new();
        self.ids.insert(executable, graph);
        self.graphs.insert(graph, Graph { others, launches });
    }

    pub fn destroy(&mut self, executable: Handle) {
        self.ids.remove(&executable);
    }

    pub fn launch(&mut self, executable: Handle, correlation: u32, time: u64) {
        if let Some(graph) = (self.ids.get(&executable)).and_then(|id| self.graphs.get_mut(id)) {
            if graph.launches.len() == MOST {
                graph.launches.pop_front();
            }
            graph.launches.push_back((correlation, time));
        }
    }

    /// Takes note of a record that names its launch.
    pub fn observe(&mut self, run: Execution) {
        if self.graphs.get(&graph_of(run.node)).is_some() {
            let first = self.starts.get(&run.correlation).unwrap_or(&u64::MAX);
            self.starts.insert(run.correlation, run.start.min(*first));
        }
    }

    pub fn launch_of(&self, run: Execution) -> Launch {
        let Some(graph) = self.graphs.get(&graph_of(run.node)) else {
            return Launch::Unknown;
        };
        // The GPU's clock can be a little behind the host's, so the first launch always counts.
        let made = graph
            .launches
            .partition_point(|launch| launch.1 <= run.start);
        let candidates = graph.launches.iter().take(made.max(1)).rev();
        let mut candidates = candidates.map(|launch| launch.0).peekable();
        let Some(&latest) = candidates.peek() else {
            return Launch::Unknown;
        };
        let start = |launch: &u32| self.starts.get(launch).copied();
        let is_later = |launch: &u32| start(launch).is_none_or(|start| start > run.start);
        let found = match graph.others {
            Others::Never => return Launch::Known(latest),
            Others::Before => candidates.find(|launch| !is_later(launch)),
            Others::After => candidates.take_while(is_later).last(),
        };
        match start(&latest) {
            Some(_) => Launch::Known(found.unwrap_or(latest)),
            None => Launch::Likely(found.unwrap_or(latest)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn run(correlation: u32, start: u64) -> Execution {
        Execution {
            correlation,
            start,
            node: 3 << 32,
            ..Execution::default()
        }
    }

    /// Launches 1 to 3 are made at times 1 to 3, and their other work starts at 100, 200 and 300.
    fn queued(kinds: &[Kind], reported: u32) -> Bodies {
        let node = |&kind| Node {
            id: 0,
            kind,
            depth: 0,
            is_in_body: false,
        };
        let mut bodies = Bodies::default();
        bodies.instantiate(7, 3, &kinds.iter().map(node).collect::<Vec<_>>());
        (1..=3).for_each(|launch| bodies.launch(7, launch, launch.into()));
        (1..=reported).for_each(|launch| bodies.observe(run(launch, 100 * u64::from(launch))));
        bodies
    }

    #[test]
    fn queued_launches_are_told_apart_by_their_other_work() {
        let of = |is_first, reported| {
            let kinds = [Kind::Transfer, Kind::Conditional { is_first }];
            [150, 250].map(|time| queued(&kinds, reported).launch_of(run(0, time)))
        };
        assert_eq!(of(false, 3), [1, 2].map(Launch::Known));
        assert_eq!(of(true, 3), [2, 3].map(Launch::Known));
        assert_eq!(of(false, 1), [1, 1].map(Launch::Likely));
    }

    #[test]
    fn a_graph_with_no_other_work_goes_by_the_hosts_clock() {
        let bodies = queued(&[Kind::Conditional { is_first: true }], 0);
        let launches = [0, 2, 9].map(|time| bodies.launch_of(run(0, time)));
        assert_eq!(launches, [1, 2, 3].map(Launch::Known));
        assert_eq!(Bodies::default().launch_of(run(0, 1)), Launch::Unknown);
    }
}
