//! `optrace analyze`: the ledger and the call tree of a trace.

pub mod json;
pub mod text;

use std::collections::{BTreeMap, BTreeSet};

use crate::trace::{Owner, Process, WorkKind};
use crate::wire::Marker;

/// How many there were of something, and their summed duration.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Tally {
    pub count: u64,
    pub ns: u64,
}

impl Tally {
    fn add(&mut self, ns: u64) {
        self.count += 1;
        self.ns = self.ns.saturating_add(ns);
    }
}

/// Accounts for every kernel: `kernels` is `attributed` plus the two kinds of unattributed.
#[derive(Debug, Default)]
pub struct Ledger {
    pub processes: usize,
    pub ranges: u64,
    pub kernels: Tally,
    pub attributed: Tally,
    pub outside_any_range: Tally,
    pub no_launch_record: Tally,
    pub copies: Tally,
    pub fills: Tally,
    pub dropped: u64,
    /// Why the trace is partial.
    pub problems: Vec<String>,
    pub warnings: Vec<String>,
}

impl Ledger {
    pub fn unattributed(&self) -> u64 {
        self.outside_any_range.count + self.no_launch_record.count
    }

    pub fn is_partial(&self) -> bool {
        self.dropped > 0 || !self.problems.is_empty()
    }
}

/// All ranges with one path. GPU figures include the node's descendants.
#[derive(Debug, Default)]
pub struct Node {
    pub name: String,
    parent: Option<usize>,
    children: BTreeMap<String, usize>,
    /// Its own ranges. None for a forward frame that only labels a backward path.
    pub calls: Tally,
    pub unfinished: u64,
    /// The source lines that it was called from.
    pub locations: BTreeSet<String>,
    pub kernels: Tally,
    pub copies: Tally,
    pub fills: Tally,
    /// The kernels that it launched itself, by name.
    pub own_kernels: BTreeMap<String, Tally>,
    /// Its ranges' summed duration; for a node without any, its children's.
    pub host_ns: u64,
}

impl Node {
    /// Kernels, copies and fills together.
    pub fn device_ns(&self) -> u64 {
        self.kernels
            .ns
            .saturating_add(self.copies.ns)
            .saturating_add(self.fills.ns)
    }
}

#[derive(Debug)]
pub struct Analysis {
    pub ledger: Ledger,
    pub kernels: BTreeMap<String, Tally>,
    pub unattributed_kernels: BTreeMap<String, Tally>,
    /// A parent comes before its children. The first is the root, which stands for no range.
    nodes: Vec<Node>,
}

impl Analysis {
    pub fn of(processes: &[Process]) -> Self {
        let mut analysis = Self {
            ledger: Ledger {
                processes: processes.len(),
                ..Ledger::default()
            },
            kernels: BTreeMap::new(),
            unattributed_kernels: BTreeMap::new(),
            nodes: vec![Node::default()],
        };
        for process in processes {
            analysis.add(process);
        }
        let runs: BTreeSet<_> = processes
            .iter()
            .filter_map(|process| process.run.as_ref())
            .collect();
        if runs.len() > 1 {
            analysis.ledger.warnings.push(format!(
                "these databases come from {} runs of `optrace profile`, and are added together",
                runs.len()
            ));
        }
        for index in (1..analysis.nodes.len()).rev() {
            let Node {
                parent, host_ns, ..
            } = analysis.nodes[index];
            let parent = &mut analysis.nodes[parent.expect("only the root has no parent")];
            if parent.calls.count == 0 {
                parent.host_ns = parent.host_ns.saturating_add(host_ns);
            }
        }
        analysis
    }

    pub fn root(&self) -> &Node {
        &self.nodes[0]
    }

    /// Every node with its depth (from 0), parents first, and siblings by descending GPU time, then
    /// host time.
    pub fn walk(&self) -> Vec<(usize, &Node)> {
        let mut order = Vec::new();
        let mut pending = vec![(0, self.root())];
        while let Some((depth, node)) = pending.pop() {
            let mut children: Vec<_> = node
                .children
                .values()
                .rev()
                .map(|&index| &self.nodes[index])
                .collect();
            children.sort_by_key(|child| (child.device_ns(), child.host_ns));
            pending.extend(children.into_iter().map(|child| (depth + 1, child)));
            order.extend(usize::checked_sub(depth, 1).map(|depth| (depth, node)));
        }
        order
    }

    fn add(&mut self, process: &Process) {
        let file = process
            .file
            .file_name()
            .unwrap_or_default()
            .to_string_lossy();
        self.ledger.dropped = self.ledger.dropped.saturating_add(process.dropped);
        self.ledger.ranges += process.ranges.len() as u64;
        self.ledger.problems.extend(
            process
                .problems
                .iter()
                .map(|text| format!("{file}: {text}")),
        );
        self.ledger.warnings.extend(
            process
                .warnings
                .iter()
                .map(|text| format!("{file}: {text}")),
        );

        let mut node_of = Vec::with_capacity(process.ranges.len());
        for range in &process.ranges {
            let index = self.node_for(&Marker::parse(&range.message));
            let node = &mut self.nodes[index];
            node.calls.add(range.end - range.start);
            node.host_ns = node.calls.ns;
            node.unfinished += u64::from(range.unfinished);
            node_of.push(index);
        }

        for work in &process.work {
            let ns = work.end - work.start;
            let owner = if let Owner::Range(range) = work.owner {
                Some(node_of[range])
            } else {
                None
            };
            let tally_of: fn(&mut Node) -> &mut Tally = match &work.kind {
                WorkKind::Kernel(name) => {
                    self.add_kernel(&name.display, ns, work.owner, owner);
                    |node| &mut node.kernels
                }
                WorkKind::Copy => {
                    self.ledger.copies.add(ns);
                    |node| &mut node.copies
                }
                WorkKind::Fill => {
                    self.ledger.fills.add(ns);
                    |node| &mut node.fills
                }
            };
            let mut next = owner;
            while let Some(index) = next {
                tally_of(&mut self.nodes[index]).add(ns);
                next = self.nodes[index].parent;
            }
        }
    }

    fn add_kernel(&mut self, name: &str, ns: u64, owner: Owner, node: Option<usize>) {
        self.ledger.kernels.add(ns);
        match owner {
            Owner::Range(_) => self.ledger.attributed.add(ns),
            Owner::OutsideAnyRange => self.ledger.outside_any_range.add(ns),
            Owner::NoLaunchRecord => self.ledger.no_launch_record.add(ns),
        }
        let home = node.map_or(&mut self.unattributed_kernels, |index| {
            &mut self.nodes[index].own_kernels
        });
        for by_name in [home, &mut self.kernels] {
            match by_name.get_mut(name) {
                Some(tally) => tally.add(ns),
                None => by_name.entry(name.to_owned()).or_default().add(ns),
            }
        }
    }

    fn node_for(&mut self, marker: &Marker) -> usize {
        marker.frames.iter().fold(0, |parent, frame| {
            let index = self.nodes[parent]
                .children
                .get(&*frame.name)
                .copied()
                .unwrap_or_else(|| {
                    let index = self.nodes.len();
                    self.nodes[parent]
                        .children
                        .insert(frame.name.to_string(), index);
                    self.nodes.push(Node {
                        name: frame.name.to_string(),
                        parent: Some(parent),
                        ..Node::default()
                    });
                    index
                });
            let locations = &mut self.nodes[index].locations;
            if frame.sentinel().is_none()
                && !frame.location.is_empty()
                && !locations.contains(frame.location)
            {
                locations.insert(frame.location.to_owned());
            }
            index
        })
    }
}

/// Largest total first.
pub fn ranked(kernels: &BTreeMap<String, Tally>) -> Vec<(&str, Tally)> {
    let mut ranked: Vec<_> = kernels
        .iter()
        .map(|(name, &tally)| (&**name, tally))
        .collect();
    ranked.sort_by_key(|(_, tally)| std::cmp::Reverse(tally.ns));
    ranked
}

#[cfg(test)]
mod tests;
