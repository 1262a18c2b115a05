//! The open ranges of one thread or task. Any of them can end first, at a bounded cost.

use std::collections::BTreeMap;
use std::rc::Rc;

use super::forward::Link;
use super::limits::MOST_FRAMES;
use super::path::{Context, Frame, KEPT_INNERMOST, KEPT_OUTERMOST, Path};
use super::{Details, Range};

/// How a range's end is recognised.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
#[cfg_attr(not(agent), derive(serde::Serialize, serde::Deserialize))]
pub enum Key {
    Operator(u64),
    Python {
        hand_off: u32,
    },
    /// A range that the program has pushed, and will pop.
    Annotation,
}

/// Where a range hangs in the tree of ids.
#[derive(Clone, Copy, Default)]
#[cfg_attr(not(agent), derive(serde::Serialize, serde::Deserialize))]
pub struct Lineage {
    pub ancestors: u32,
    /// The id of its outermost ancestor, or 0.
    pub root: u64,
}

#[cfg_attr(not(agent), derive(serde::Serialize, serde::Deserialize))]
pub struct Open {
    pub(super) key: Key,
    pub id: u64,
    pub(super) parent: u64,
    #[cfg_attr(not(agent), serde(default))]
    pub(super) lineage: Lineage,
    pub(super) thread: u64,
    pub start: u64,
    pub(super) frame: Frame,
    pub(super) context: Context,
    /// Its path now, if a range around it has ended first; otherwise empty.
    #[cfg_attr(not(agent), serde(skip))]
    pub(super) moved: Path,
    pub(super) backend: Rc<str>,
    pub(super) details: Details,
    /// The autograd node that it may make.
    pub(super) link: Option<Link>,
}

impl Open {
    /// The frames around a range that opens inside this one now.
    pub(super) fn inner_path(&self) -> &Path {
        if self.moved.is_empty() {
            self.path()
        } else {
            &self.moved
        }
    }

    #[allow(dead_code, reason = "only the agent has live ranges")]
    pub fn details(&self) -> &Details {
        &self.details
    }

    pub fn path(&self) -> &Path {
        &self.context.path
    }

    pub fn marker(&self) -> String {
        self.path().marker(&self.backend)
    }

    pub(super) fn close(self, end: u64) -> Range {
        Range {
            id: self.id,
            parent: self.parent,
            thread: self.thread,
            start: self.start,
            end,
            message: self.marker(),
            details: self.details,
        }
    }
}

/// By id, which is outermost first.
#[derive(Default)]
pub struct Stack(pub BTreeMap<u64, Open>);

impl Stack {
    pub fn top(&self) -> Option<&Open> {
        self.0.last_key_value().map(|(_, open)| open)
    }

    /// Takes a range out, and its frame out of the paths of what opens from now on.
    ///
    /// Those that are further inside than a path is long get their new paths when they come to the
    /// top, or within that reach.
    pub fn remove(&mut self, id: u64) -> Option<Open> {
        let removed = self.0.remove(&id)?;
        if self.top().is_some_and(|top| top.id > id) {
            let mut path = match self.0.range(..id).next_back() {
                Some((_, below)) => below.inner_path().clone(),
                None => removed.inner_path().around().clone(),
            };
            for (_, open) in self.0.range_mut(id..).take(MOST_FRAMES) {
                path = path.with(open.frame.clone());
                open.moved = path.clone();
            }
        }
        if self.0.len() > MOST_FRAMES {
            self.move_deep_top();
        }
        Some(removed)
    }

    fn move_deep_top(&mut self) -> Option<()> {
        let outer = self.0.values().nth(KEPT_OUTERMOST)?.inner_path();
        let inner = self.0.values().rev().take(KEPT_INNERMOST);
        let inner: Vec<_> = inner.map(|open| &open.frame).collect();
        let path = outer.cut_to(&inner);
        self.0.last_entry()?.get_mut().moved = path;
        Some(())
    }
}

/// A stack is saved as the list of its ranges.
#[cfg(not(agent))]
mod saved {
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    use super::{Open, Stack};

    impl Serialize for Stack {
        fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
            serializer.collect_seq(self.0.values())
        }
    }

    impl<'a> Deserialize<'a> for Stack {
        fn deserialize<D: Deserializer<'a>>(deserializer: D) -> Result<Self, D::Error> {
            let all = Vec::<Open>::deserialize(deserializer)?;
            Ok(Self(all.into_iter().map(|open| (open.id, open)).collect()))
        }
    }
}
