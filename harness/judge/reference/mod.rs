//! Builds one case's tree from torch.profiler's raw events.

mod graph;

use std::cmp::Reverse;

use super::tree::{self, Node, Observation, Role, Span, only_in};
use crate::model::{Event, EventKind, Failure, Promises, WORKLOAD_PREFIX, Work};

/// Values of `at::RecordScope`.
const FUNCTION_SCOPE: u8 = 0;
const BACKWARD_SCOPE: u8 = 1;
const USER_SCOPE: u8 = 7;
/// Autograd's node above several roots. It takes a number that the last operator only showed.
const GRAPH_ROOT: &str = "torch::autograd::GraphRoot";

pub struct Reference<'a> {
    events: &'a [Event],
    pub seen: Observation,
    /// Why its GPU work cannot be trusted, if it cannot. Its operators still can.
    pub hole: Option<String>,
    /// Work that ran during the case, with neither a launch record nor an operator's id.
    orphans: Vec<Work>,
}

impl<'a> Reference<'a> {
    /// The error says why not even the operators can be trusted.
    /// With `graphs`, a graph's work goes to the operators that captured it, else to its replay.
    pub fn build(events: &'a [Event], range_name: &str, graphs: bool) -> Result<Self, String> {
        let own = events
            .iter()
            .find(|event| event.kind == EventKind::Operator && event.name == range_name);
        let own = own.ok_or("torch.profiler did not record the case's range")?;
        let inside = |event: &Event| (own.start..=own.end).contains(&event.start);

        let mut seen = Observation::default();
        let mut order = Vec::new();
        for (index, event) in events
            .iter()
            .enumerate()
            .filter(|(_, event)| event.kind == EventKind::Operator && inside(event))
        {
            if event.asynchronous {
                *seen.asynchronous.entry(event.name.clone()).or_default() += 1;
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
        let mut reference = Self {
            events,
            seen,
            hole: None,
            orphans: Vec::new(),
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
        if !promises.user_ranges {
            let is_heard = |event: &Event| {
                [FUNCTION_SCOPE, BACKWARD_SCOPE].contains(&event.scope)
                    || event.name.starts_with(WORKLOAD_PREFIX)
            };
            seen.retain(|_, node| is_heard(&events[node.source]));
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
        if !promises.sentinels {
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

    /// Nothing says whose an orphan is, but the profiler must have it. `left_over` is the
    /// profiler's work that no operator of the reference accounts for.
    pub fn check_orphans(&self, left_over: &[Work]) -> Result<(), Failure> {
        match only_in(&self.orphans, left_over).into_iter().next() {
            Some(expected) => Err(Failure::MissingOrphan { expected }),
            None => Ok(()),
        }
    }

    /// The profiler's kernels, whoever owns them, must include all of these.
    pub fn check_kernels(&self, profiled: &Observation) -> Result<(), Failure> {
        let [placed, profiled]: [Vec<_>; 2] =
            [&self.seen, profiled].map(|side| side.work().cloned().collect());
        match only_in(&placed, &profiled).into_iter().next() {
            Some(expected) => Err(Failure::MissingWork { expected }),
            None => self.check_orphans(&only_in(&profiled, &placed)),
        }
    }

    fn of_kind(&self, kind: EventKind) -> impl Iterator<Item = &'a Event> + use<'a> {
        self.events.iter().filter(move |event| event.kind == kind)
    }

    fn place_work(&mut self, inside: impl Fn(&Event) -> bool, graphs: bool) {
        let calls = || self.of_kind(EventKind::Runtime).filter(|call| inside(call));
        let captured = graph::captured(calls());
        let mut answered: Vec<&Event> = captured.clone();
        let mut placed = Vec::new();
        let is_paired = |call: &Event| graphs && graph::is_replay(call);
        for launch in calls().filter(|call| is_paired(call)) {
            let replayed = self
                .of_kind(EventKind::Gpu)
                .filter(|work| work.id == launch.id);
            match graph::pair(replayed, &captured) {
                Ok(pairs) => {
                    placed.extend(pairs.map(|(work, call)| (work, call.linked, Some(call))))
                }
                Err(hole) => self.hole = Some(hole),
            }
        }
        for work in self.of_kind(EventKind::Gpu) {
            let launch = self
                .of_kind(EventKind::Runtime)
                .find(|call| call.id == work.id && call.is_a_call());
            answered.extend(launch);
            if launch.is_none_or(|launch| inside(launch) && !is_paired(launch)) {
                placed.push((work, work.linked, launch));
            }
        }
        for (work, linked, launch) in placed {
            match self.owner(linked, launch) {
                Some(owner) => self.seen.nodes[owner].work.push(work.as_work()),
                None => {
                    self.orphans
                        .extend((launch.is_none() && inside(work)).then(|| work.as_work()));
                    self.hole = Some(format!("torch.profiler gives no owner for {}", work.name))
                }
            }
        }
        let is_unanswered = |call: &&Event| answered.iter().all(|other| other.id != call.id);
        let launches = self.of_kind(EventKind::Runtime);
        if let Some(launch) = launches
            .filter(|call| inside(call) && call.launches_a_kernel())
            .find(is_unanswered)
        {
            self.hole = Some(format!(
                "torch.profiler has a {} without its kernel",
                launch.name
            ));
        }
    }

    /// torch.profiler links work to operators but never to users' ranges. Those, and work that it
    /// left unlinked, are placed by the time of the launch.
    fn owner(&self, linked: u64, launch: Option<&Event>) -> Option<usize> {
        let event = |node: &Node| &self.events[node.source];
        let linked = self
            .seen
            .nodes
            .iter()
            .position(|node| linked != 0 && event(node).id == linked);
        let around = launch.and_then(|launch| {
            self.seen.nodes.iter().rposition(|node| {
                event(node).os_thread == launch.os_thread
                    && (event(node).start..event(node).end).contains(&launch.start)
            })
        });
        around
            .filter(|&node| event(&self.seen.nodes[node]).scope == USER_SCOPE)
            .or(linked)
            .or(around)
    }

    /// The node of the operator that made this backward node: the last to show its number.
    pub fn forward_of(&self, backward: usize) -> Option<usize> {
        let node = &self.events[self.seen.nodes[backward].source];
        if node.name == GRAPH_ROOT {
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
