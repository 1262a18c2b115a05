//! Ranges merged by path.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::cost::{Clock, Cost, Own, Part, merge};
use super::counters::Counters;
use super::places::{Role, Step};

/// All ranges with one path.
#[derive(Debug, Default)]
pub struct Node {
    pub name: Arc<str>,
    children: BTreeMap<Arc<str>, usize>,
    /// The source lines that it was called from.
    pub locations: BTreeSet<Arc<str>>,
    /// The user's own lines, where those are a library's.
    pub user_locations: BTreeSet<Arc<str>>,
    role: Role,
    pub own: Own,
    /// Its own and that of all below it.
    pub total: Cost,
    /// The parts of `total`, by phase.
    pub phases: [Part; 5],
    /// Its own and those of all below it.
    pub counters: Counters,
    /// It or a node below it passes the filter.
    is_selected: bool,
    /// Its ranges' durations hold time that the views leave out.
    is_cut: bool,
}

impl Node {
    /// Its ranges' summed duration. Without ranges, or with only a part of them selected, the time
    /// of what is selected in it.
    pub fn host_ns(&self) -> u64 {
        if self.own.calls.count > 0 && !self.is_cut {
            self.own.calls.ns
        } else {
            self.total.host_ns
        }
    }

    pub fn ns(&self, clock: Clock) -> u64 {
        match clock {
            Clock::Gpu => self.total.device_ns(),
            Clock::Host => self.host_ns(),
        }
    }

    pub fn role(&self) -> Role {
        match self.own.calls.count {
            0 => self.role,
            _ => Role::Ran,
        }
    }
}

/// A node, as a walk finds it.
pub struct Visit<'a> {
    /// From 0.
    pub depth: usize,
    pub node: &'a Node,
    /// The forward frames that were passed over on the way from the node above, outermost first.
    pub forward: Vec<&'a Node>,
}

#[derive(Debug)]
pub struct Tree {
    /// The first is the root, which stands for no range.
    nodes: Vec<Node>,
}

impl Default for Tree {
    fn default() -> Self {
        Self {
            nodes: vec![Node::default()],
        }
    }
}

/// What the ranges at one place add to a tree.
#[derive(Clone, Copy)]
pub struct Share<'a> {
    pub own: &'a Own,
    pub phases: &'a [Part; 5],
    /// The ranges' durations are no time of the host's.
    pub is_background: bool,
    /// If not, only its calls count, and only if it is the way to something that is selected.
    pub is_selected: bool,
}

impl Tree {
    pub fn root(&self) -> &Node {
        &self.nodes[0]
    }

    pub fn add<'a>(&mut self, path: impl IntoIterator<Item = &'a Step>, share: Share) {
        let mut index = 0;
        self.pass(index, share);
        for step in path {
            let next = self.nodes.len();
            let children = &mut self.nodes[index].children;
            index = *children.entry(step.name.clone()).or_insert(next);
            if index == next {
                self.nodes.push(Node {
                    name: step.name.clone(),
                    ..Node::default()
                });
            }
            let node = &mut self.nodes[index];
            node.locations.extend(step.location.clone());
            node.user_locations.extend(step.user_location.clone());
            if step.role != Role::Ran {
                node.role = step.role;
            }
            self.pass(index, share);
        }
        let node = &mut self.nodes[index];
        node.is_cut |= share.is_background;
        if share.is_selected {
            node.own += share.own;
        } else {
            node.own.calls += share.own.calls;
            node.own.unfinished += share.own.unfinished;
        }
    }

    fn pass(&mut self, index: usize, share: Share) {
        let node = &mut self.nodes[index];
        if share.is_selected {
            node.is_selected = true;
            node.total += share.own.cost;
            (node.phases.iter_mut().zip(share.phases)).for_each(|(sum, &part)| *sum += part);
            merge(&mut node.counters, &share.own.counters);
        } else {
            node.is_cut |= share.own.calls.count > 0;
        }
    }

    /// Every selected node with its depth (from 0), parents first, and siblings by descending GPU time,
    /// then host time.
    pub fn walk(&self) -> Vec<(usize, &Node)> {
        let visits = self.visit(|_| false).into_iter();
        visits.map(|visit| (visit.depth, visit.node)).collect()
    }

    /// As [`Self::walk`], but a backward node takes the place of the forward frames above it.
    pub fn walk_ran(&self) -> Vec<Visit<'_>> {
        self.visit(|node| node.role() == Role::Forward && node.own.cost == Cost::default())
    }

    fn visit(&self, is_passed_over: impl Fn(&Node) -> bool) -> Vec<Visit<'_>> {
        let below = |parent: &Node, depth| {
            let (mut visits, mut ways) = (Vec::new(), vec![(&parent.children, Vec::new())]);
            while let Some((children, forward)) = ways.pop() {
                let children = children.values().rev().map(|&index| &self.nodes[index]);
                for node in children.filter(|child| child.is_selected) {
                    let mut forward = forward.clone();
                    if is_passed_over(node) {
                        forward.push(node);
                        ways.push((&node.children, forward));
                    } else {
                        visits.push(Visit {
                            depth,
                            node,
                            forward,
                        });
                    }
                }
            }
            visits.sort_by_key(|visit| (visit.node.ns(Clock::Gpu), visit.node.host_ns()));
            visits
        };
        let (mut order, mut pending) = (Vec::new(), below(self.root(), 0));
        while let Some(visit) = pending.pop() {
            pending.extend(below(visit.node, visit.depth + 1));
            order.push(visit);
        }
        order
    }

    /// As [`Self::walk`], with each node's names from the outermost to its own.
    pub fn paths(&self) -> impl Iterator<Item = (Vec<&str>, &Node)> {
        let mut path = Vec::new();
        self.walk().into_iter().map(move |(depth, node)| {
            path.truncate(depth);
            path.push(&*node.name);
            (path.clone(), node)
        })
    }
}
