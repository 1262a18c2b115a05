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

    /// Innermost first.
    fn nodes(&self) -> impl Iterator<Item = &(Frame, Path)> {
        iter::successors(self.0.as_deref(), |(_, parent)| parent.0.as_deref())
    }

    /// Outermost first.
    pub fn frames(&self) -> Vec<&Frame> {
        let mut frames = Vec::with_capacity(16);
        frames.extend(self.nodes().map(|(frame, _)| frame));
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

/// Many paths in a form that can be saved, with each shared tail once.
#[cfg(not(agent))]
#[derive(serde::Serialize, serde::Deserialize)]
pub struct Table {
    /// Each with the number of its parent. Numbers count from 1, and 0 is the empty path.
    nodes: Vec<(Frame, usize)>,
    paths: Vec<usize>,
}

#[cfg(not(agent))]
impl Table {
    pub fn of<'a>(paths: impl Iterator<Item = &'a mut Path>) -> Self {
        let (mut nodes, mut numbers) = (Vec::new(), super::hash::Map::default());
        let paths = paths.map(|path| {
            let (mut new, mut number) = (Vec::new(), 0);
            for node in path.nodes() {
                if let Some(&known) = numbers.get(&std::ptr::from_ref(node)) {
                    number = known;
                    break;
                }
                new.push(node);
            }
            for node in new.into_iter().rev() {
                nodes.push((node.0.clone(), number));
                number = nodes.len();
                numbers.insert(std::ptr::from_ref(node), number);
            }
            number
        });
        let paths = paths.collect();
        Self { nodes, paths }
    }

    /// Puts the paths back, in the order in which they were given. `None` if they do not fit.
    pub fn restore<'a>(self, places: impl Iterator<Item = &'a mut Path>) -> Option<()> {
        let mut made = vec![Path::default()];
        for (frame, parent) in self.nodes {
            made.push(made.get(parent)?.with(frame));
        }
        let mut numbers = self.paths.into_iter();
        for place in places {
            *place = made.get(numbers.next()?)?.clone();
        }
        numbers.next().is_none().then_some(())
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
