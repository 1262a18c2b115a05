//! What one side saw in one case, in the form in which the two are compared.

use std::collections::BTreeMap;
use std::fmt::Write;

use crate::model::{BEGIN_PREFIX, CASE_PREFIX, END_PREFIX, Failure, Work};

/// How much of a case a tree holds.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Extent {
    /// The range of its measured round, and all inside.
    Measured,
    /// All from the empty range with which it begins, to the one with which it ends.
    Whole,
}

impl Extent {
    /// The names of its first range, and of the one that ends last.
    pub fn bounds(self, case: &str) -> [String; 2] {
        let prefixes = match self {
            Self::Measured => [CASE_PREFIX; 2],
            Self::Whole => [BEGIN_PREFIX, END_PREFIX],
        };
        prefixes.map(|prefix| format!("{prefix}{case}"))
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Role {
    /// An operator or a user's range.
    Operator,
    /// An autograd node with a sequence number.
    Backward,
    /// An autograd node without one.
    Engine,
}

#[derive(Debug, Clone)]
pub struct Node {
    pub name: String,
    pub role: Role,
    /// Its index among its side's events or ranges.
    pub source: usize,
    /// An index into [`Observation::nodes`]; `None` at the top of a thread.
    pub parent: Option<usize>,
    pub thread: u64,
    pub work: Vec<Work>,
}

/// The first node is the first range of its [`Extent`]. Each thread's nodes are in the order that they started.
#[derive(Debug, Clone, Default)]
pub struct Observation {
    /// Over several rounds, how workers share their jobs is chance, so each job stands for a thread.
    pub is_by_job: bool,
    pub nodes: Vec<Node>,
    /// Records that may end on another thread have no place in a tree: only their counts.
    pub asynchronous: BTreeMap<String, usize>,
    /// The reference's names that the profiler need not have, and whether each is asynchronous.
    pub unpromised: BTreeMap<String, bool>,
}

/// A node as it is compared: its depth, name, role, and sorted GPU work.
pub type Line<'a> = (usize, &'a str, Role, Vec<&'a Work>);

impl Observation {
    pub fn of(extent: Extent) -> Self {
        Self {
            is_by_job: extent == Extent::Whole,
            ..Self::default()
        }
    }

    /// The indexes of the nodes, a list per thread. The case's own thread is first; which worker
    /// took a job is chance, so the others are sorted by content.
    pub fn threads(&self) -> Vec<Vec<usize>> {
        let (mut by_thread, mut jobs) = (BTreeMap::<_, Vec<usize>>::new(), Vec::new());
        for (index, node) in self.nodes.iter().enumerate() {
            let is_a_job = self.is_by_job && node.thread != self.nodes[0].thread;
            jobs.push(
                node.parent
                    .map_or(if is_a_job { index } else { 0 }, |parent| jobs[parent]),
            );
            by_thread
                .entry((node.thread, jobs[index]))
                .or_default()
                .push(index);
        }
        let mut threads: Vec<_> = by_thread.into_values().collect();
        threads.sort_by_cached_key(|thread| {
            (
                thread[0] != 0,
                self.lines(thread, false),
                self.lines(thread, true),
                thread[0],
            )
        });
        threads
    }

    pub fn lines(&self, thread: &[usize], with_work: bool) -> Vec<Line<'_>> {
        let line = |&index: &usize| {
            let node = &self.nodes[index];
            let depth =
                std::iter::successors(node.parent, |&parent| self.nodes[parent].parent).count();
            let mut work: Vec<_> = node.work.iter().filter(|_| with_work).collect();
            work.sort();
            (depth, &*node.name, node.role, work)
        };
        thread.iter().map(line).collect()
    }

    fn shape(&self, with_work: bool) -> Vec<Vec<Line<'_>>> {
        self.threads()
            .iter()
            .map(|thread| self.lines(thread, with_work))
            .collect()
    }

    /// Drops the GPU work that `partial` lacks, so that what is left must still be all of its work.
    /// Returns what it dropped, each piece with its node in `partial`.
    pub fn keep_only_work_of(&mut self, partial: &Self) -> Vec<(usize, Work)> {
        let mut dropped = Vec::new();
        for (ours, theirs) in std::iter::zip(self.threads().concat(), partial.threads().concat()) {
            let work = &mut self.nodes[ours].work;
            let expected = &partial.nodes[theirs].work;
            dropped.extend(only_in(work, expected).into_iter().map(|it| (theirs, it)));
            *work = in_both(work, expected);
        }
        dropped
    }

    /// Takes out the other nodes, whose children and work move up. The case's own range stays, and
    /// so does a node whose work would have nowhere to go. Returns each old node's place among the new
    /// ones, or else that of the nearest around it.
    pub fn retain(&mut self, is_wanted: impl Fn(usize, &Node) -> bool) -> Vec<Option<usize>> {
        let mut places: Vec<Option<usize>> = Vec::new();
        for (index, mut node) in std::mem::take(&mut self.nodes).into_iter().enumerate() {
            node.parent = node.parent.and_then(|parent| places[parent]);
            let is_needed = index == 0 || node.parent.is_none() && !node.work.is_empty();
            if is_needed || is_wanted(index, &node) {
                places.push(Some(self.nodes.len()));
                self.nodes.push(node);
            } else {
                places.push(node.parent);
                if let Some(parent) = node.parent {
                    self.nodes[parent].work.append(&mut node.work);
                }
            }
        }
        places
    }

    /// Takes out the nodes that have no work, of their own or inside them.
    pub fn drop_idle_nodes(&mut self) {
        let mut is_busy = vec![false; self.nodes.len()];
        for (index, node) in self.nodes.iter().enumerate().rev() {
            is_busy[index] |= !node.work.is_empty();
            if let Some(parent) = node.parent {
                is_busy[parent] |= is_busy[index];
            }
        }
        self.retain(|index, _| is_busy[index]);
    }

    pub fn work(&self) -> impl Iterator<Item = &Work> {
        self.nodes.iter().flat_map(|node| &node.work)
    }

    pub fn kernels(&self) -> Vec<String> {
        self.work()
            .filter_map(Work::kernel)
            .map(str::to_owned)
            .collect()
    }

    /// This one is the reference's, and the two must agree exactly.
    pub fn compare(&self, profiled: &Self) -> Result<(), Failure> {
        if self.shape(true) == profiled.shape(true) && self.asynchronous == profiled.asynchronous {
            return Ok(());
        }
        let both = |with_work| (self.render(with_work), profiled.render(with_work));
        if self.shape(false) != profiled.shape(false) || self.asynchronous != profiled.asynchronous
        {
            let (expected, got) = both(false);
            return Err(Failure::Operators { expected, got });
        }
        let (expected, got) = both(true);
        Err(Failure::GpuWork { expected, got })
    }

    pub fn render(&self, with_work: bool) -> String {
        let mut text = String::new();
        for (number, thread) in self.shape(with_work).into_iter().enumerate() {
            if number > 0 {
                text += "(another thread)\n";
            }
            for (depth, name, role, work) in thread {
                let indent = "  ".repeat(depth + usize::from(number > 0));
                let role = match role {
                    Role::Operator => "",
                    Role::Backward => " [autograd.bwd]",
                    Role::Engine => " [autograd.engine]",
                };
                let _ = writeln!(text, "{indent}{name}{role}");
                for work in work {
                    let _ = writeln!(text, "{indent}  * {work}");
                }
            }
        }
        for (name, count) in &self.asynchronous {
            let _ = writeln!(text, "(asynchronous) {name} x{count}");
        }
        text
    }
}

/// The items of `ours` that `theirs` has too, each no more often than it has them.
pub fn in_both<T: Clone + PartialEq>(ours: &[T], theirs: &[T]) -> Vec<T> {
    let mut unmatched: Vec<&T> = theirs.iter().collect();
    let mut common = Vec::new();
    for item in ours {
        if let Some(index) = unmatched.iter().position(|&other| other == item) {
            unmatched.swap_remove(index);
            common.push(item.clone());
        }
    }
    common
}

/// The items of `ours` that are left once each of `theirs` has taken one that equals it.
pub fn only_in<T: Clone + PartialEq>(ours: &[T], theirs: &[T]) -> Vec<T> {
    let mut left = ours.to_vec();
    for item in theirs {
        if let Some(index) = left.iter().position(|other| other == item) {
            left.remove(index);
        }
    }
    left
}

/// A stretch of time on a thread.
#[derive(Clone, Copy)]
pub struct Span {
    pub thread: u64,
    pub start: i64,
    pub end: i64,
}

/// The position of the span around each one. They must be in order of start, outer ones first.
/// The error is a pair that overlaps without nesting.
pub fn nest(spans: &[Span]) -> Result<Vec<Option<usize>>, (usize, usize)> {
    let mut stacks: BTreeMap<u64, Vec<usize>> = BTreeMap::new();
    let mut parents = Vec::new();
    for (index, span) in spans.iter().enumerate() {
        let stack = stacks.entry(span.thread).or_default();
        while stack
            .pop_if(|&mut open| spans[open].end <= span.start)
            .is_some()
        {}
        let parent = stack.last().copied();
        if let Some(parent) = parent.filter(|&parent| spans[parent].end < span.end) {
            return Err((parent, index));
        }
        parents.push(parent);
        stack.push(index);
    }
    Ok(parents)
}
