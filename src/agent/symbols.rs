//! The names that kernels had as they were launched.
//!
//! CUPTI 13.0 remembers a kernel's name by its handle, which the driver hands out again once the
//! module is unloaded. Its records then carry the old name, while its launch callback has the right
//! one. Copying that costs time, so it starts at the first unload.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, PoisonError};

use crate::nesting::hash::Map;
use crate::nesting::recent::Recent;

/// Of launches that await their record, and of graph nodes. Older ones keep the record's name.
const MOST: usize = 1 << 20;

pub type Symbol = &'static [u8];

#[derive(Default)]
pub struct Symbols {
    needed: AtomicBool,
    tables: Mutex<Tables>,
}

pub struct Tables {
    /// Each name is kept once and for good, as CUPTI keeps its own.
    known: Map<Symbol, Symbol>,
    launches: Recent<u32, Symbol>,
    nodes: Recent<u64, Symbol>,
    /// Since the first unload, a node may have got its kernel without a launch that we saw.
    has_unseen_nodes: bool,
}

/// Where a kernel's name is to come from.
#[derive(Debug, PartialEq, Eq)]
pub enum Source {
    Launch(Symbol),
    Record,
    /// There is only the record's, and it may be stale.
    DoubtfulRecord,
}

impl Default for Tables {
    fn default() -> Self {
        Self {
            known: Map::default(),
            launches: Recent::new(MOST),
            nodes: Recent::new(MOST),
            has_unseen_nodes: false,
        }
    }
}

impl Symbols {
    pub fn distrust_records(&self) {
        self.needed.store(true, Relaxed);
    }

    /// Does nothing while the records' own names are right.
    #[inline]
    pub fn with<R>(&self, work: impl FnOnce(&mut Tables) -> R) -> Option<R> {
        let lock = || self.tables.lock().unwrap_or_else(PoisonError::into_inner);
        self.needed.load(Relaxed).then(|| work(&mut lock()))
    }
}

impl Tables {
    pub fn launch(&mut self, correlation: u32, name: &[u8]) {
        if name.is_empty() {
            return;
        }
        let symbol = self.known.get(name).copied().unwrap_or_else(|| {
            let kept: Symbol = Box::leak(name.into());
            self.known.insert(kept, kept);
            kept
        });
        self.launches.insert(correlation, symbol);
    }

    /// The launch became a graph's node, and will have no record of its own.
    pub fn capture(&mut self, node: u64, correlation: u32) {
        if let Some(symbol) = self.launches.remove(&correlation) {
            self.nodes.insert(node, symbol);
        }
    }

    pub fn copy(&mut self, node: u64, original: u64) {
        if let Some(&symbol) = self.nodes.get(&original) {
            self.nodes.insert(node, symbol);
        }
    }

    pub fn doubt_unseen_nodes(&mut self) {
        self.has_unseen_nodes = true;
    }

    /// Some node may now run another kernel than the one that it captured.
    pub fn forget_nodes(&mut self) {
        self.nodes = Recent::new(MOST);
        self.doubt_unseen_nodes();
    }

    /// The launch has had its answer. `node` is 0 outside graphs.
    pub fn settle(&mut self, correlation: u32, node: u64) -> Source {
        let symbol = match node {
            0 => self.launches.remove(&correlation),
            _ => self.nodes.get(&node).copied(),
        };
        match symbol {
            Some(symbol) => Source::Launch(symbol),
            None if node != 0 && self.has_unseen_nodes => Source::DoubtfulRecord,
            None => Source::Record,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_is_kept_before_an_unload() {
        let symbols = Symbols::default();
        assert_eq!(symbols.with(|_| ()), None);
        symbols.distrust_records();
        assert_eq!(symbols.with(|_| ()), Some(()));
    }

    #[test]
    fn a_launch_is_named_once_and_a_node_at_every_replay() {
        let mut tables = Tables::default();
        for (correlation, name) in [(1, "plain"), (2, "captured"), (3, ""), (4, "plain")] {
            tables.launch(correlation, name.as_bytes());
        }
        tables.capture(10, 2);
        tables.copy(11, 10);
        for (correlation, node, source) in [
            (1, 0, Source::Launch(b"plain")),
            (1, 0, Source::Record),
            (2, 0, Source::Record),
            (3, 0, Source::Record),
            (5, 11, Source::Launch(b"captured")),
            (6, 11, Source::Launch(b"captured")),
            (6, 12, Source::Record),
        ] {
            assert_eq!(tables.settle(correlation, node), source);
        }
        assert_eq!(tables.known.len(), 2);
    }

    #[test]
    fn only_nodes_without_a_launch_that_still_holds_are_doubted() {
        let mut tables = Tables::default();
        tables.launch(1, b"captured");
        tables.capture(10, 1);
        tables.doubt_unseen_nodes();
        assert_eq!(
            [0, 10, 11].map(|node| tables.settle(2, node)),
            [
                Source::Record,
                Source::Launch(b"captured"),
                Source::DoubtfulRecord
            ]
        );
        tables.forget_nodes();
        assert_eq!(tables.settle(3, 10), Source::DoubtfulRecord);
    }
}
