//! Finds the call of backward that a range on one of autograd's threads works for.
//!
//! Such a range has no parent. Its marker repeats the caller's names, but only the caller's own ranges
//! know their files' folders and the user's lines.

use super::{BACKWARD_CALLS, Outer, Places};
use crate::trace::{Id, Label, Process, Region, Tables};

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Other,
    Caller,
    /// Its marker has a caller among its outer frames.
    InBackward,
}

/// By label.
#[derive(Default)]
pub struct Labels(Vec<Kind>);

impl Labels {
    pub fn learn(&mut self, tables: &Tables) {
        let kind = |label: &Label| {
            let text = tables.messages.text(label.pattern);
            if !BACKWARD_CALLS.iter().any(|call| text.contains(call)) {
                return Kind::Other;
            }
            let frames = tables.marker(label).frames;
            match (frames.iter()).rposition(|frame| BACKWARD_CALLS.contains(&&*frame.name)) {
                Some(at) if at + 1 == frames.len() => Kind::Caller,
                Some(_) => Kind::InBackward,
                None => Kind::Other,
            }
        };
        let new = (self.0.len()..tables.labels.len()).map(Id::new);
        self.0.extend(new.map(|id| kind(&tables.labels[id])));
    }

    pub fn is_in_backward(&self, label: Id<Label>) -> bool {
        self.0[label.index()] == Kind::InBackward
    }
}

/// With their places, by start.
pub struct Callers<'a>(Vec<(&'a Region, Outer)>);

impl<'a> Callers<'a> {
    pub fn of(places: &mut Places, process: &'a Process, tables: &Tables) -> Self {
        let is_caller = |region: &&Region| places.labels.0[region.label.index()] == Kind::Caller;
        let mut regions: Vec<_> = process.regions.iter().filter(is_caller).collect();
        regions.sort_by_key(|region| region.time.start);
        let mut callers = Self(Vec::new());
        for region in regions {
            let parent = |inner: &&Region| Some(process.region(inner.parent?));
            let chain: Vec<_> = std::iter::successors(Some(region), parent).collect();
            let root = chain[chain.len() - 1];
            let is_hung = places.labels.is_in_backward(root.label);
            let outer = callers.around(root).filter(|_| is_hung);
            let place =
                (chain.iter()).rfold(outer, |outer, it| places.inside(outer, it.label, tables));
            callers.0.push((region, place));
        }
        callers
    }

    /// The place of the latest call on another thread that was under way when `region` began.
    pub fn around(&self, region: &Region) -> Outer {
        // The calls between are those that checkpointing makes inside the pass.
        const MOST_BETWEEN: usize = 256;
        let start = region.time.start;
        let after = self.0.partition_point(|(call, _)| call.time.start <= start);
        let mut earlier = self.0[..after].iter().rev().take(MOST_BETWEEN);
        let found = earlier.find(|(call, _)| call.thread != region.thread && start < call.time.end);
        found?.1
    }
}
