//! Gives torch.profiler's GPU work to the operators that launched it.

use std::collections::{HashMap, HashSet};
use std::iter;

use super::{Reference, USER_SCOPE, graph};
use crate::judge::tree::Extent;
use crate::model::{Event, EventKind};

pub struct Placed<'a> {
    pub node: usize,
    pub work: &'a Event,
    /// The call that launched it; for a graph's work, the replay.
    pub call: Option<&'a Event>,
}

impl<'a> Reference<'a> {
    fn of_kind(&self, kind: EventKind) -> impl Iterator<Item = &'a Event> + use<'a> {
        self.events.iter().filter(move |event| event.kind == kind)
    }

    /// With `graphs`, a graph's work goes to the operators that captured it, else to its replay.
    pub(super) fn place_work(&mut self, inside: impl Fn(&Event) -> bool, graphs: bool) {
        let all_calls = || self.of_kind(EventKind::Runtime).filter(|it| it.is_a_call());
        let launches: HashMap<_, _> = all_calls().map(|call| (call.id, call)).collect();
        self.calls = all_calls().filter(|call| inside(call)).collect();
        self.calls.sort_by_key(|call| call.start);
        let outside = self.of_kind(EventKind::Operator).filter(|it| !inside(it));
        let elsewhere: HashSet<_> = outside.map(|operator| operator.id).collect();
        let mut by_launch = HashMap::<u64, Vec<&Event>>::new();
        for work in self.of_kind(EventKind::Gpu) {
            by_launch.entry(work.id).or_default().push(work);
            let call = launches.get(&work.id).copied();
            let is_ours = match call {
                Some(call) => inside(call) && !(graphs && graph::is_replay(call)),
                None => !elsewhere.contains(&work.linked),
            };
            if is_ours {
                self.place(work, self.owner(work.linked, call), call, inside(work));
            }
        }
        let captures = graph::captures(&self.calls);
        let names = graph::GraphNames::of(self.events);
        let captured: HashSet<_> = captures
            .iter()
            .flat_map(|it| &it.1)
            .map(|call| call.id)
            .collect();
        for call in self.calls.clone() {
            if graphs && graph::is_replay(call) {
                let replayed = by_launch.remove(&call.id).unwrap_or_default();
                self.place_replay(call, replayed, graph::replayed_by(call, &captures, &names));
            } else if call.launches_a_kernel()
                && !by_launch.contains_key(&call.id)
                && !captured.contains(&call.id)
            {
                self.lost.extend(self.owner(call.linked, Some(call)));
                self.hole = Some(format!(
                    "torch.profiler has a {} without its kernel",
                    call.name
                ));
            }
        }
    }

    fn place_replay(
        &mut self,
        replay: &'a Event,
        mut work: Vec<&'a Event>,
        captured: &[&'a Event],
    ) {
        let owner = |call: &Event| self.owner(call.linked, Some(call));
        let owners: Vec<_> = captured.iter().map(|call| owner(call)).collect();
        if work.len() != captured.len() || captured.is_empty() {
            let kernels = iter::zip(captured, owners).filter(|(call, _)| call.launches_a_kernel());
            self.lost.extend(kernels.filter_map(|(_, owner)| owner));
            self.hole = Some(format!(
                "torch.profiler has a graph of {} captured calls, and {} records of its replay",
                captured.len(),
                work.len()
            ));
            return;
        }
        work.sort_by_key(|work| work.start);
        for (work, owner) in iter::zip(work, owners) {
            self.place(work, owner, Some(replay), true);
        }
    }

    fn place(
        &mut self,
        work: &'a Event,
        owner: Option<usize>,
        call: Option<&'a Event>,
        is_inside: bool,
    ) {
        // Outside the measured round, a library may launch work outside any range.
        let at_the_top = (self.extent == Extent::Whole && call.is_some()).then_some(0);
        let Some(node) = owner.or(at_the_top) else {
            self.orphans
                .extend((call.is_none() && is_inside).then(|| work.as_work()));
            self.hole = Some(format!("torch.profiler gives no owner for {}", work.name));
            return;
        };
        self.seen.nodes[node].work.push(work.as_work());
        self.placed.push(Placed { node, work, call });
    }

    /// torch.profiler links work to operators but never to users' ranges. Those, and work that it
    /// left unlinked, are placed by the time of the launch.
    pub fn owner(&self, linked: u64, launch: Option<&Event>) -> Option<usize> {
        let around = launch.and_then(|launch| {
            let nodes = &self.seen.nodes;
            let begun =
                nodes.partition_point(|node| self.events[node.source].start <= launch.start);
            let last = (0..begun).rfind(|&node| self.event(node).os_thread == launch.os_thread);
            let mut outward = iter::successors(last, |&node| nodes[node].parent);
            outward.find(|&node| launch.start < self.event(node).end)
        });
        let linked = self
            .node_by_id
            .get(&linked)
            .copied()
            .filter(|_| linked != 0);
        let users = around.filter(|&node| self.event(node).scope == USER_SCOPE);
        users.or(linked).or(around)
    }
}
