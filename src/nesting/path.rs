//! A marker's frames, as a list that shares its tail with its parent's.

use std::iter;
use std::rc::Rc;

use crate::wire;

#[derive(Debug, Clone, PartialEq, Eq)]
#[cfg_attr(not(agent), derive(serde::Serialize, serde::Deserialize))]
pub struct Frame {
    /// Escaped for the wire.
    pub name: Rc<str>,
    pub call: u64,
    pub location: Rc<str>,
}

#[derive(Clone, Default)]
pub struct Path(Option<Rc<(Frame, Path)>>);

impl Path {
    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    pub fn with(&self, frame: Frame) -> Self {
        Self(Some(Rc::new((frame, self.clone()))))
    }

    /// Outermost first.
    pub fn frames(&self) -> Vec<&Frame> {
        let nodes = iter::successors(self.0.as_deref(), |(_, parent)| parent.0.as_deref());
        let mut frames: Vec<_> = nodes.map(|(frame, _)| frame).collect();
        frames.reverse();
        frames
    }

    /// Appends a forward operator's path, less the leading frames that the two have in common.
    pub fn spliced(&self, forward: &Self) -> Self {
        let forward = forward.frames();
        let common = iter::zip(self.frames(), &forward)
            .take_while(|(ours, theirs)| ours == *theirs)
            .count();
        forward[common..]
            .iter()
            .fold(self.clone(), |path, &frame| path.with(frame.clone()))
    }

    pub fn marker(&self, backend: &str) -> String {
        wire::join(
            self.frames()
                .iter()
                .map(|frame| (&*frame.name, frame.call, &*frame.location)),
            backend,
        )
    }
}

impl Drop for Path {
    /// A loop, as a program that never closes its ranges would overflow a recursive drop.
    fn drop(&mut self) {
        let mut next = self.0.take();
        while let Some((_, mut parent)) = next.and_then(Rc::into_inner) {
            next = parent.0.take();
        }
    }
}
