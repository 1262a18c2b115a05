//! Ranges merged by path.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::cost::{Clock, Cost, Own, merge};
use super::counters::Counters;

/// All ranges with one path.
#[derive(Debug, Default)]
pub struct Node {
    pub name: Arc<str>,
    children: BTreeMap<Arc<str>, usize>,
    /// The source lines that it was called from.
    pub locations: BTreeSet<Arc<str>>,
    pub own: Own,
    /// Its own and that of all below it.
    pub total: Cost,
    /// The part of `total` that backward passes used.
    pub backward: Cost,
    /// Its own and those of all below it.
    pub counters: Counters,
    /// It or a node below it passes the filter.
    is_selected: bool,
}

impl Node {
    /// Its ranges' summed duration; for a node without any, its children's.
    pub fn host_ns(&self) -> u64 {
        if self.own.calls.count > 0 {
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

    /// It has no range of its own, and is only a forward frame that labels a backward path.
    pub fn is_label(&self) -> bool {
        self.own.calls.count == 0 && self.total == self.backward
    }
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
    pub is_backward: bool,
    /// If not, only its calls count, and only if it is the way to something that is selected.
    pub is_selected: bool,
}

impl Tree {
    pub fn root(&self) -> &Node {
        &self.nodes[0]
    }

    /// `path` holds each frame's name and location.
    pub fn add(
        &mut self,
        path: impl IntoIterator<Item = (Arc<str>, Option<Arc<str>>)>,
        share: Share,
    ) {
        let mut index = 0;
        self.pass(index, share);
        for (name, location) in path {
            let next = self.nodes.len();
            index = *self.nodes[index]
                .children
                .entry(name.clone())
                .or_insert(next);
            if index == next {
                self.nodes.push(Node {
                    name,
                    ..Node::default()
                });
            }
            self.nodes[index].locations.extend(location);
            self.pass(index, share);
        }
        let own = &mut self.nodes[index].own;
        if share.is_selected {
            *own += share.own;
        } else {
            own.calls += share.own.calls;
            own.unfinished += share.own.unfinished;
        }
    }

    fn pass(&mut self, index: usize, share: Share) {
        if share.is_selected {
            let node = &mut self.nodes[index];
            node.is_selected = true;
            node.total += share.own.cost;
            if share.is_backward {
                node.backward += share.own.cost;
            }
            merge(&mut node.counters, &share.own.counters);
        }
    }

    /// Every selected node with its depth (from 0), parents first, and siblings by descending GPU time,
    /// then host time.
    pub fn walk(&self) -> Vec<(usize, &Node)> {
        let mut order = Vec::new();
        let mut pending = vec![(0, self.root())];
        while let Some((depth, node)) = pending.pop() {
            let children = node
                .children
                .values()
                .rev()
                .map(|&index| &self.nodes[index]);
            let mut children: Vec<_> = children.filter(|child| child.is_selected).collect();
            children.sort_by_key(|child| (child.ns(Clock::Gpu), child.host_ns()));
            pending.extend(children.into_iter().map(|child| (depth + 1, child)));
            order.extend(usize::checked_sub(depth, 1).map(|depth| (depth, node)));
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
