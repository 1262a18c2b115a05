//! Ranges merged by path.

use std::sync::Arc;

use super::cost::{Clock, Cost, Own, Parts, merge};
use super::counters::Counters;
use super::places::{Role, Step};
use crate::trace::{Id, Interner};

/// All ranges with one path.
#[derive(Debug, Clone, Default)]
pub struct Node {
    pub name: Arc<str>,
    /// The source lines that it was called from, in order.
    pub locations: Box<[Arc<str>]>,
    /// The user's own lines, where those are a library's.
    pub user_locations: Box<[Arc<str>]>,
    role: Role,
    pub own: Own,
    /// Its own and that of all below it.
    pub total: Cost,
    /// The parts of `total`, by phase.
    pub phases: Parts,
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

    fn absorb(&mut self, other: &Self) {
        insert(&mut self.locations, &other.locations);
        insert(&mut self.user_locations, &other.user_locations);
        if other.role != Role::Ran {
            self.role = other.role;
        }
        self.own += &other.own;
        self.add_below(other.total, &other.phases, &other.counters);
        self.is_selected |= other.is_selected;
        self.is_cut |= other.is_cut;
    }

    fn add_below(&mut self, cost: Cost, phases: &Parts, counters: &Counters) {
        self.total += cost;
        self.phases += phases;
        merge(&mut self.counters, counters);
    }
}

/// Most nodes have one line, for which a set would take six times the room.
fn insert(lines: &mut Box<[Arc<str>]>, more: &[Arc<str>]) {
    for line in more {
        if let Err(at) = lines.binary_search(line) {
            let mut longer = std::mem::take(lines).into_vec();
            longer.reserve_exact(1);
            longer.insert(at, line.clone());
            *lines = longer.into();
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
    index: usize,
}

pub struct Tree {
    /// The first is the root, which stands for no range. Trees share the nodes in which they agree.
    nodes: Vec<Arc<Node>>,
    /// The parent and the name of each node after the root.
    keys: Interner<(usize, Arc<str>)>,
    /// Of each node.
    links: Vec<Links>,
}

#[derive(Clone, Copy, Default)]
struct Links {
    last_child: Option<Id<Node>>,
    earlier_sibling: Option<Id<Node>>,
}

impl Default for Tree {
    fn default() -> Self {
        Self {
            nodes: vec![Arc::default()],
            keys: Interner::default(),
            links: vec![Links::default()],
        }
    }
}

/// What the ranges at one place add to a tree.
#[derive(Clone, Copy)]
pub struct Share<'a> {
    pub own: &'a Own,
    pub phases: &'a Parts,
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
            index = self.child(index, &step.name);
            if index == self.nodes.len() {
                self.nodes.push(Arc::new(Node {
                    name: step.name.clone(),
                    ..Node::default()
                }));
            }
            let node = self.node(index);
            insert(&mut node.locations, step.location.as_slice());
            insert(&mut node.user_locations, step.user_location.as_slice());
            if step.role != Role::Ran {
                node.role = step.role;
            }
            self.pass(index, share);
        }
        let node = self.node(index);
        node.is_cut |= share.is_background;
        if share.is_selected {
            node.own += share.own;
        } else {
            node.own.calls += share.own.calls;
            node.own.unfinished += share.own.unfinished;
        }
    }

    /// The same paths without their first step.
    pub fn without_first_steps(&self) -> Self {
        let mut tree = Self::default();
        tree.nodes[0] = self.nodes[0].clone();
        // In a fixed order, as sums of floats depend on it.
        (self.by_name(0).into_iter()).for_each(|first| tree.graft(self, first));
        tree
    }

    pub fn absorb(&mut self, other: &Self) {
        self.node(0).absorb(other.root());
        self.graft(other, 0);
    }

    /// Adds all that `other` has below that node to what is below the root.
    fn graft(&mut self, other: &Self, node: usize) {
        let mut pending = vec![(0, node)];
        while let Some((ours, theirs)) = pending.pop() {
            for theirs in other.below(theirs) {
                let node = &other.nodes[theirs];
                let ours = self.child(ours, &node.name);
                match ours == self.nodes.len() {
                    true => self.nodes.push(node.clone()),
                    false => self.node(ours).absorb(node),
                }
                pending.push((ours, theirs));
            }
        }
    }

    /// One that is new gets the next index, and must then be pushed.
    fn child(&mut self, parent: usize, name: &Arc<str>) -> usize {
        let index = self.keys.add((parent, name.clone())).index() + 1;
        if index == self.links.len() {
            let earlier_sibling = self.links[parent].last_child.replace(Id::new(index));
            self.links.push(Links {
                last_child: None,
                earlier_sibling,
            });
        }
        index
    }

    fn below(&self, parent: usize) -> impl Iterator<Item = usize> {
        let earlier = |id: &Id<Node>| self.links[id.index()].earlier_sibling;
        std::iter::successors(self.links[parent].last_child, earlier).map(Id::index)
    }

    /// As [`Self::below`], in order.
    fn by_name(&self, parent: usize) -> Vec<usize> {
        let mut children: Vec<_> = self.below(parent).collect();
        children.sort_by_cached_key(|&index| &*self.keys[Id::new(index - 1)].1);
        children
    }

    fn node(&mut self, index: usize) -> &mut Node {
        Arc::make_mut(&mut self.nodes[index])
    }

    fn pass(&mut self, index: usize, share: Share) {
        let node = self.node(index);
        if share.is_selected {
            node.is_selected = true;
            node.add_below(share.own.cost, share.phases, &share.own.counters);
        } else {
            node.is_cut |= share.own.calls.count > 0;
        }
    }

    /// Every selected node with its depth (from 0), parents first, and siblings by descending GPU time,
    /// then host time.
    pub fn walk(&self) -> Vec<(usize, &Node)> {
        let visits = self.visit(0, |_| false);
        visits.map(|visit| (visit.depth, visit.node)).collect()
    }

    /// As [`Self::walk`], but a backward node takes the place of the forward frames above it.
    pub fn walk_ran(&self) -> Vec<Visit<'_>> {
        let is_way = |it: &Node| it.role() == Role::Forward && it.own.cost == Cost::default();
        self.visit(0, is_way).collect()
    }

    /// Of all below `top`.
    fn visit(
        &self,
        top: usize,
        is_passed_over: fn(&Node) -> bool,
    ) -> impl Iterator<Item = Visit<'_>> {
        let mut pending = self.next_visits(top, 0, is_passed_over);
        std::iter::from_fn(move || {
            let visit = pending.pop()?;
            pending.extend(self.next_visits(visit.index, visit.depth + 1, is_passed_over));
            Some(visit)
        })
    }

    /// The last comes first.
    fn next_visits(
        &self,
        parent: usize,
        depth: usize,
        is_passed_over: fn(&Node) -> bool,
    ) -> Vec<Visit<'_>> {
        let (mut visits, mut ways) = (Vec::new(), vec![(parent, Vec::new())]);
        while let Some((parent, forward)) = ways.pop() {
            let children = self.by_name(parent).into_iter().rev();
            let children = children.map(|at| (at, &*self.nodes[at]));
            for (index, node) in children.filter(|(_, child)| child.is_selected) {
                let mut forward = forward.clone();
                if is_passed_over(node) {
                    forward.push(node);
                    ways.push((index, forward));
                } else {
                    visits.push(Visit {
                        depth,
                        node,
                        forward,
                        index,
                    });
                }
            }
        }
        visits.sort_by_cached_key(|visit| (visit.node.ns(Clock::Gpu), visit.node.host_ns()));
        visits
    }

    /// As [`Self::walk`], with each node's names from the outermost to its own.
    pub fn paths(&self) -> impl Iterator<Item = (Vec<&str>, &Node)> {
        self.paths_below(0)
    }

    /// Each outermost node, with the paths below it.
    pub fn firsts(
        &self,
    ) -> impl Iterator<Item = (&Node, impl Iterator<Item = (Vec<&str>, &Node)>)> {
        let firsts = self.next_visits(0, 0, |_| false).into_iter().rev();
        firsts.map(|first| (first.node, self.paths_below(first.index)))
    }

    fn paths_below(&self, top: usize) -> impl Iterator<Item = (Vec<&str>, &Node)> {
        let mut path = Vec::new();
        self.visit(top, |_| false)
            .map(move |Visit { depth, node, .. }| {
                path.truncate(depth);
                path.push(&*node.name);
                (path.clone(), node)
            })
    }
}
