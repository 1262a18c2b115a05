//! Builds one case's tree from torch.profiler's raw events.

mod graph;
mod work;

use std::cmp::Reverse;
use std::collections::HashMap;
use std::iter;

use super::tree::{self, Extent, Node, Observation, Role, Span, only_in};
use crate::model::{Event, EventKind, Failure, Promises, WORKLOAD_PREFIX, Work};
pub use graph::{GraphNames, is_replay};
use work::Placed;

/// Values of `at::RecordScope`.
const FUNCTION_SCOPE: u8 = 0;
const BACKWARD_SCOPE: u8 = 1;
pub const USER_SCOPE: u8 = 7;
/// No operator makes these nodes, so each takes a number that the last operator only showed. They are
/// autograd's node above several roots, and dynamo's stand-in for the history of an input.
const MADE_BY_NO_OPERATOR: [&str; 2] = [
    "torch::autograd::GraphRoot",
    "torch::autograd::DelayedError",
];

pub struct Reference<'a> {
    events: &'a [Event],
    pub extent: Extent,
    pub seen: Observation,
    node_by_id: HashMap<u64, usize>,
    pub asynchronous: Vec<&'a Event>,
    /// The calls of the GPU's runtime and driver, in order.
    pub calls: Vec<&'a Event>,
    pub placed: Vec<Placed<'a>>,
    /// Why its GPU work cannot be trusted, if it cannot. Its operators still can.
    pub hole: Option<String>,
    /// Work that ran during the case, with neither a launch record nor an operator's id.
    orphans: Vec<Work>,
    /// The node of each launch whose kernel it lacks.
    pub lost: Vec<usize>,
}

impl<'a> Reference<'a> {
    /// The error says why not even the operators can be trusted.
    /// With `graphs`, a graph's work goes to the operators that captured it, else to its replay.
    pub fn build(
        events: &'a [Event],
        case: &str,
        extent: Extent,
        graphs: bool,
    ) -> Result<Self, String> {
        let named = |name: String| {
            let mut operators = events
                .iter()
                .filter(|event| event.kind == EventKind::Operator);
            let found = operators.find(|event| event.name == name);
            found.ok_or("torch.profiler did not record the case's range")
        };
        let [first, last] = extent.bounds(case).map(named);
        let time = first?.start..=last?.end;
        let inside = |event: &Event| time.contains(&event.start);

        let mut seen = Observation::of(extent);
        let (mut order, mut asynchronous) = (Vec::new(), Vec::new());
        for (index, event) in events
            .iter()
            .enumerate()
            .filter(|(_, event)| event.kind == EventKind::Operator && inside(event))
        {
            if event.asynchronous {
                *seen.asynchronous.entry(event.name.clone()).or_default() += 1;
                asynchronous.push(event);
            } else {
                order.push(index);
            }
        }
        order.sort_by_key(|&index| {
            (
                events[index].start,
                Reverse(events[index].end),
                events[index].id,
            )
        });
        let spans: Vec<_> = order
            .iter()
            .map(|&index| &events[index])
            .map(|event| Span {
                thread: event.thread,
                start: event.start,
                end: event.end,
            })
            .collect();
        let parents = tree::nest(&spans).map_err(|(a, b)| {
            format!(
                "torch.profiler's {} and {} overlap without nesting",
                events[order[a]].name, events[order[b]].name
            )
        })?;
        for (source, parent) in order.into_iter().zip(parents) {
            let event = &events[source];
            let role = match (event.scope, event.sequence) {
                (BACKWARD_SCOPE, 0..) => Role::Backward,
                (BACKWARD_SCOPE, _) => Role::Engine,
                _ => Role::Operator,
            };
            seen.nodes.push(Node {
                name: event.name.clone(),
                role,
                source,
                parent,
                thread: event.thread,
                work: Vec::new(),
            });
        }
        let ids = seen.nodes.iter().map(|node| events[node.source].id);
        let mut reference = Self {
            events,
            extent,
            node_by_id: ids.zip(0..).collect(),
            seen,
            asynchronous,
            calls: Vec::new(),
            placed: Vec::new(),
            hole: None,
            orphans: Vec::new(),
            lost: Vec::new(),
        };
        reference.place_work(inside, graphs);
        Ok(reference)
    }

    /// Takes out what the profiler does not claim to record.
    pub fn keep_promised(&mut self, promises: Promises) {
        let (events, seen) = (self.events, &mut self.seen);
        if !promises.copies {
            let is_kernel = |work: &Work| work.kernel().is_some();
            seen.nodes
                .iter_mut()
                .for_each(|node| node.work.retain(is_kernel));
            self.orphans.retain(is_kernel);
        }
        let asynchronous: Vec<_> = seen.asynchronous.keys().cloned().collect();
        if !promises.user_ranges {
            let names: Vec<_> = seen.nodes.iter().map(|node| node.name.clone()).collect();
            seen.unpromised
                .extend(names.into_iter().zip(iter::repeat(false)));
            let is_heard = |event: &Event| {
                [FUNCTION_SCOPE, BACKWARD_SCOPE].contains(&event.scope)
                    || event.name.starts_with(WORKLOAD_PREFIX)
            };
            let places = seen.retain(|_, node| is_heard(&events[node.source]));
            for node in &seen.nodes {
                seen.unpromised.remove(&node.name);
            }
            self.lost = self.lost.iter().filter_map(|&node| places[node]).collect();
            seen.asynchronous.retain(|name, _| {
                events
                    .iter()
                    .any(|event| event.asynchronous && event.name == *name && is_heard(event))
            });
        }
        if !promises.idle_operators {
            seen.drop_idle_nodes();
            seen.asynchronous.clear();
        }
        let gone = (asynchronous.into_iter()).filter(|name| !seen.asynchronous.contains_key(name));
        seen.unpromised.extend(gone.zip(iter::repeat(true)));
        if !promises.roles {
            seen.nodes
                .iter_mut()
                .for_each(|node| node.role = Role::Operator);
        }
    }

    /// Orphans included.
    pub fn kernel_names(&self) -> Vec<&str> {
        self.seen
            .work()
            .chain(&self.orphans)
            .filter_map(Work::kernel)
            .collect()
    }

    pub fn event(&self, node: usize) -> &'a Event {
        &self.events[self.seen.nodes[node].source]
    }

    /// What fell into the hole must be among `left_over`, which is the profiler's work that no
    /// record of the reference accounts for, each piece with its node.
    pub fn check_hole(&self, left_over: &[(usize, Work)]) -> Result<(), Failure> {
        let kernels = left_over.iter().filter(|(_, work)| work.kernel().is_some());
        // A kernel whose launch is unknown may be that of a launch without a kernel.
        let unlaunched = self
            .placed
            .iter()
            .filter(|it| it.call.is_none())
            .map(|it| it.node);
        let found: Vec<_> = kernels.map(|(node, _)| *node).chain(unlaunched).collect();
        if let Some(&node) = only_in(&self.lost, &found).first() {
            let range = self.seen.nodes[node].name.clone();
            return Err(Failure::LostKernel { range });
        }
        self.check_orphans(left_over.iter().map(|(_, work)| work.clone()).collect())
    }

    /// Nothing says whose an orphan is, but the profiler must have it.
    fn check_orphans(&self, left_over: Vec<Work>) -> Result<(), Failure> {
        match only_in(&self.orphans, &left_over).into_iter().next() {
            Some(expected) => Err(Failure::MissingOrphan { expected }),
            None => Ok(()),
        }
    }

    /// The profiler's kernels, whoever owns them, must include all of these.
    pub fn check_kernels(&self, profiled: &Observation) -> Result<(), Failure> {
        let [placed, profiled]: [Vec<_>; 2] =
            [&self.seen, profiled].map(|side| side.work().cloned().collect());
        if let Some(expected) = only_in(&placed, &profiled).into_iter().next() {
            return Err(Failure::MissingWork { expected });
        }
        let left_over = only_in(&profiled, &placed);
        if left_over.len() < self.lost.len() {
            let range = self.seen.nodes[0].name.clone();
            return Err(Failure::LostKernel { range });
        }
        self.check_orphans(left_over)
    }

    /// The node of the operator that made this backward node: the last to show its number.
    pub fn forward_of(&self, backward: usize) -> Option<usize> {
        let node = &self.events[self.seen.nodes[backward].source];
        if MADE_BY_NO_OPERATOR.contains(&&*node.name) {
            return None;
        }
        self.seen.nodes[..backward].iter().rposition(|candidate| {
            let event = &self.events[candidate.source];
            // The engine's own records borrow their node's number and forward thread.
            event.forward_thread == 0
                && (event.thread, event.sequence) == (node.forward_thread, node.sequence)
        })
    }
}
