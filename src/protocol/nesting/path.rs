//! A marker's frames, as a list that shares its tail with its parent's.

use std::iter;
use std::rc::Rc;

use super::limits::{MOST_FRAMES, MOST_PATH_BYTES};
use crate::protocol::marker;

/// A path that passes a limit keeps so many frames at each end, and has [`CUT`] for the rest.
pub const KEPT_OUTERMOST: usize = 4;
pub const KEPT_INNERMOST: usize = 3;
/// It then grows to this many frames before it is cut again, so that most ranges still have their
/// parent's path.
const MOST_FRAMES_ONCE_CUT: usize = 20;
/// That frame's name and location.
const CUT: (&str, &str) = ("<cut>", "optrace:0");

#[derive(Debug, Clone, PartialEq, Eq)]
#[cfg_attr(not(agent), derive(serde::Serialize, serde::Deserialize))]
pub struct Frame {
    /// Escaped for the wire.
    pub name: Rc<str>,
    pub call: u64,
    pub location: Rc<str>,
}

impl Frame {
    fn bytes(&self) -> usize {
        self.name.len() + self.location.len()
    }
}

/// Where in the program a range is: its frames, and the innermost layer and line among them.
#[derive(Clone, Default)]
#[cfg_attr(not(agent), derive(serde::Serialize, serde::Deserialize))]
pub struct Context {
    #[cfg_attr(not(agent), serde(skip))]
    pub path: Path,
    pub layer: Option<Rc<str>>,
    pub source: Option<Rc<str>>,
    pub user_source: Option<Rc<str>>,
    pub autotuning: bool,
}

#[derive(Clone, Default)]
pub struct Path(Option<Rc<Node>>);

struct Node {
    frame: Frame,
    around: Path,
    size: Size,
}

/// Of a whole path.
#[derive(Clone, Copy, Default)]
struct Size {
    frames: usize,
    bytes: usize,
    is_cut: bool,
}

impl Path {
    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    pub fn is_cut(&self) -> bool {
        self.size().is_cut
    }

    /// Adds a frame. If there is no room for it, frames from the middle give way.
    pub fn with(&self, frame: Frame) -> Self {
        let size = self.size();
        let most = if size.is_cut {
            MOST_FRAMES_ONCE_CUT
        } else {
            MOST_FRAMES
        };
        if size.frames < most && size.bytes + frame.bytes() <= MOST_PATH_BYTES {
            return self.linked(frame);
        }
        let inner = self.nodes().take(KEPT_INNERMOST);
        let inner: Vec<_> = inner.map(|node| &node.frame).collect();
        self.cut_to(&inner).linked(frame)
    }

    /// Its outermost frames, [`CUT`], and then `inner`, which is innermost first.
    pub fn cut_to(&self, inner: &[&Frame]) -> Self {
        let outer = self.outermost(KEPT_OUTERMOST).linked(Frame {
            name: CUT.0.into(),
            call: 1,
            location: CUT.1.into(),
        });
        (inner.iter().rev()).fold(outer, |path, &frame| path.linked(frame.clone()))
    }

    /// Without its innermost frame.
    pub fn around(&self) -> &Self {
        self.0.as_ref().map_or(self, |node| &node.around)
    }

    pub fn outermost(&self, frames: usize) -> &Self {
        (frames..self.size().frames).fold(self, |path, _| path.around())
    }

    fn size(&self) -> Size {
        self.0.as_ref().map_or_else(Size::default, |node| node.size)
    }

    fn linked(&self, frame: Frame) -> Self {
        let around = self.size();
        let size = Size {
            frames: around.frames + 1,
            bytes: around.bytes + frame.bytes(),
            is_cut: around.is_cut || (&*frame.name, &*frame.location) == CUT,
        };
        Self(Some(Rc::new(Node {
            frame,
            around: self.clone(),
            size,
        })))
    }

    /// Innermost first.
    fn nodes(&self) -> impl Iterator<Item = &Node> {
        iter::successors(self.0.as_deref(), |node| node.around.0.as_deref())
    }

    /// Outermost first.
    pub fn frames(&self) -> Vec<&Frame> {
        let mut frames = Vec::with_capacity(self.size().frames);
        frames.extend(self.nodes().map(|node| &node.frame));
        frames.reverse();
        frames
    }

    /// How many leading frames the two have in common, and this one's frames after those.
    pub fn beyond(&self, other: &Self) -> (usize, Vec<&Frame>) {
        let mut frames = self.frames();
        let common = iter::zip(&frames, other.frames())
            .take_while(|(ours, theirs)| **ours == *theirs)
            .count();
        frames.drain(..common);
        (common, frames)
    }

    /// Appends a forward operator's path, less the leading frames that the two have in common.
    pub fn spliced(&self, forward: &Self) -> Self {
        let (_, own) = forward.beyond(self);
        (own.into_iter()).fold(self.clone(), |path, frame| path.with(frame.clone()))
    }

    pub fn marker(&self, backend: &str) -> String {
        marker::join(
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
                nodes.push((node.frame.clone(), number));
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
            made.push(made.get(parent)?.linked(frame));
        }
        let mut numbers = self.paths.into_iter();
        for place in places {
            *place = made.get(numbers.next()?)?.clone();
        }
        numbers.next().is_none().then_some(())
    }
}

impl Drop for Path {
    /// A loop, as a recursive drop could overflow the small stack of one of the program's threads.
    fn drop(&mut self) {
        let mut next = self.0.take();
        while let Some(mut node) = next.and_then(Rc::into_inner) {
            next = node.around.0.take();
        }
    }
}
