//! Which stacks each thread is on. A thread or a greenlet has one, and so has each context of
//! `contextvars` that is entered there, which is how event loops run their tasks.
//!
//! A task is remembered only while it has an open range.

use std::collections::BTreeMap;
use std::iter;

use super::hash::Map;
use crate::protocol::records::Switch;

/// A thread's own stack has its stream's number, and all others one above those.
pub type StackId = u64;

/// A stream, a key of a [`Switch`], and one of the task's coroutines or 0.
type Name = (u32, u64, u64);

#[cfg_attr(not(agent), derive(serde::Serialize, serde::Deserialize))]
struct Running {
    /// Outermost first. Only the last can get new ranges.
    stacks: Vec<StackId>,
    /// The names of the last.
    names: Vec<Name>,
}

#[derive(Default)]
#[cfg_attr(not(agent), derive(serde::Serialize, serde::Deserialize))]
pub struct Tasks {
    /// The streams that have switched.
    running: Map<u32, Running>,
    /// The stacks that were left with a range open.
    waiting: Map<StackId, Vec<Name>>,
    /// The same by name.
    #[cfg_attr(not(agent), serde(skip))]
    named: BTreeMap<Name, StackId>,
    made: u64,
}

impl Tasks {
    /// Whether it is not a thread's own.
    pub fn is_task(stack: StackId) -> bool {
        stack > u32::MAX.into()
    }

    /// The stream's stacks, outermost first.
    pub fn stacks(&self, stream: u32) -> impl DoubleEndedIterator<Item = StackId> {
        let running = self.running.get(&stream);
        let own = running.is_none().then_some(stream.into());
        let stacks = running.into_iter().flat_map(|running| &running.stacks);
        stacks.copied().chain(own)
    }

    /// The stack that takes the stream's new ranges.
    #[inline]
    pub fn current(&self, stream: u32) -> StackId {
        let last = (self.running.get(&stream)).and_then(|running| running.stacks.last());
        last.copied().unwrap_or(stream.into())
    }

    /// `is_in_use` says whether the current stack has a range open.
    pub fn switch(&mut self, stream: u32, to: &Switch, is_in_use: bool) {
        let left = self.current(stream);
        let running = self.running.remove(&stream);
        if let Some(running) = running.filter(|_| is_in_use && Self::is_task(left)) {
            let names = self.waiting.entry(left).or_insert(running.names);
            self.named.extend(names.iter().map(|&name| (name, left)));
        }
        let stacks = to.keys.iter().map(|&key| {
            self.find(stream, key, &to.coroutines).unwrap_or_else(|| {
                self.made += 1;
                StackId::from(u32::MAX) + self.made
            })
        });
        let stacks = stacks.collect();
        let names = match to.keys[..] {
            [_, .., key] if !to.coroutines.is_empty() => (to.coroutines.iter())
                .map(|&coroutine| (stream, key, coroutine))
                .collect(),
            [.., key] => vec![(stream, key, 0)],
            [] => Vec::new(),
        };
        self.running.insert(stream, Running { stacks, names });
    }

    /// The stack's last range has ended.
    pub fn release(&mut self, stack: StackId) {
        for name in self.waiting.remove(&stack).into_iter().flatten() {
            if self.named.get(&name) == Some(&stack) {
                self.named.remove(&name);
            }
        }
    }

    pub fn forget(&mut self, stream: u32) {
        self.running.remove(&stream);
    }

    /// Makes again what is not saved.
    pub fn restore(&mut self) {
        for (&stack, names) in &self.waiting {
            self.named.extend(names.iter().map(|&name| (name, stack)));
        }
    }

    /// Tasks can share a context. They are then told apart by their coroutines.
    fn find(&self, stream: u32, key: u64, coroutines: &[u64]) -> Option<StackId> {
        if key == Switch::THREAD {
            return Some(stream.into());
        }
        let named = |coroutine| self.named.get(&(stream, key, coroutine));
        let any = || {
            let mut all = self.named.range((stream, key, 0)..=(stream, key, u64::MAX));
            Some(all.next().filter(|_| coroutines.is_empty())?.1)
        };
        (coroutines.iter().copied().chain(iter::once(0)))
            .find_map(named)
            .or_else(any)
            .copied()
    }
}
