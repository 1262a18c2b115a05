//! The open ranges of one thread or task. Any of them can end first, at a bounded cost.

use std::collections::BTreeMap;

use super::forward::Link;
use super::limits::MOST_FRAMES;
use super::path::{Context, Frame, KEPT_INNERMOST, KEPT_OUTERMOST, Path};
use super::text::Text;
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
    pub(super) backend: Text,
    pub(super) details: Box<Details>,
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

    #[allow(dead_code, reason = "only the agent has live ranges")]
    pub fn marker(&self) -> String {
        self.path().marker(&self.backend)
    }

    #[inline]
    #[allow(clippy::boxed_local, reason = "its parts move straight out of the box")]
    pub(super) fn close(self: Box<Self>, end: u64) -> Range {
        Range {
            id: self.id,
            parent: self.parent,
            thread: self.thread,
            start: self.start,
            end,
            path: self.context.path,
            backend: self.backend,
            details: self.details,
        }
    }
}

/// Nearly all ranges end innermost first, so up to this many of the innermost are in a plain list.
const MOST_LISTED: usize = 32;

/// By id, which is outermost first.
#[derive(Default)]
pub struct Stack {
    outer: BTreeMap<u64, Box<Open>>,
    #[allow(
        clippy::vec_box,
        reason = "moving a range would cost more than its box"
    )]
    inner: Vec<Box<Open>>,
}

impl Stack {
    #[inline]
    pub fn top(&self) -> Option<&Open> {
        Some((self.inner.last()).or_else(|| self.outer.values().next_back())?)
    }

    pub fn top_mut(&mut self) -> Option<&mut Open> {
        self.starting_at(0).next_back()
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &Open> {
        self.outer.values().chain(&self.inner).map(Box::as_ref)
    }

    /// Those whose ids are `id` or later.
    pub fn starting_at(&mut self, id: u64) -> impl DoubleEndedIterator<Item = &mut Open> {
        let inner = self.inner.iter_mut().filter(move |open| open.id >= id);
        let outer = self.outer.range_mut(id..).map(|(_, open)| open);
        outer.chain(inner).map(Box::as_mut)
    }

    pub fn get(&self, id: u64) -> Option<&Open> {
        Some((self.inner.iter().rfind(|open| open.id == id)).or_else(|| self.outer.get(&id))?)
    }

    pub fn into_ranges(self) -> impl Iterator<Item = Box<Open>> {
        self.outer.into_values().chain(self.inner)
    }

    /// Its id must be the latest.
    #[inline]
    pub fn push(&mut self, open: Box<Open>) {
        if self.inner.len() == MOST_LISTED {
            (self.outer).extend(self.inner.drain(..).map(|open| (open.id, open)));
        }
        self.inner.push(open);
    }

    /// Takes a range out, and its frame out of the paths of what opens from now on.
    ///
    /// Those that are further inside than a path is long get their new paths when they come to the
    /// top, or within that reach.
    #[inline]
    pub fn remove(&mut self, id: u64) -> Option<Box<Open>> {
        if self.outer.is_empty() && self.inner.last()?.id == id {
            return self.inner.pop();
        }
        self.remove_any(id)
    }

    fn remove_any(&mut self, id: u64) -> Option<Box<Open>> {
        let removed = match self.inner.iter().rposition(|open| open.id == id) {
            Some(index) => self.inner.remove(index),
            None => self.outer.remove(&id)?,
        };
        if self.top().is_some_and(|top| top.id > id) {
            let below = (self.inner.iter().rfind(|open| open.id < id))
                .or_else(|| Some(self.outer.range(..id).next_back()?.1));
            let mut path = match below {
                Some(below) => below.inner_path().clone(),
                None => removed.inner_path().around().clone(),
            };
            for open in self.starting_at(id).take(MOST_FRAMES) {
                path = path.with(open.frame.clone());
                open.moved = path.clone();
            }
        }
        if self.outer.len() + self.inner.len() > MOST_FRAMES {
            self.move_deep_top();
        }
        Some(removed)
    }

    fn move_deep_top(&mut self) -> Option<()> {
        let outer = self.iter().nth(KEPT_OUTERMOST)?.inner_path();
        let inner = self.iter().rev().take(KEPT_INNERMOST);
        let inner: Vec<_> = inner.map(|open| &open.frame).collect();
        let path = outer.cut_to(&inner);
        self.top_mut()?.moved = path;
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
            serializer.collect_seq(self.iter())
        }
    }

    impl<'a> Deserialize<'a> for Stack {
        fn deserialize<D: Deserializer<'a>>(deserializer: D) -> Result<Self, D::Error> {
            let (all, mut stack) = (
                Vec::<Box<Open>>::deserialize(deserializer)?,
                Self::default(),
            );
            all.into_iter().for_each(|open| stack.push(open));
            Ok(stack)
        }
    }
}
