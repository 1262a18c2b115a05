//! A marker's frames, as a list that shares its tail with its parent's.

use std::rc::Rc;
use std::{iter, ptr};

use super::limits::{MOST_FRAMES, MOST_PATH_BYTES};
use super::text::Text;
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
    pub name: Text,
    pub call: u64,
    pub location: Text,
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
    pub layer: Option<Text>,
    pub source: Option<Text>,
    pub user_source: Option<Text>,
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

    /// The number of its frames.
    pub fn depth(&self) -> usize {
        self.size().frames
    }

    pub fn is_cut(&self) -> bool {
        self.size().is_cut
    }

    /// Adds a frame. If there is no room for it, frames from the middle give way.
    #[inline]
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

    #[inline]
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

    #[allow(dead_code, reason = "only the collector takes paths apart")]
    pub fn innermost(&self) -> Option<&Frame> {
        self.0.as_ref().map(|node| &node.frame)
    }

    /// How many leading frames the two have in common.
    #[inline]
    pub fn common(&self, other: &Self) -> usize {
        let mut common = self.depth().min(other.depth());
        let [ours, theirs] = [self, other].map(|path| path.outermost(common).nodes());
        for (ours, theirs) in iter::zip(ours, theirs).take_while(|&(a, b)| !ptr::eq(a, b)) {
            if ours.frame != theirs.frame {
                common = ours.size.frames - 1;
            }
        }
        common
    }

    /// Gives `take` each frame but the `skipped` outermost ones, outermost first.
    #[inline]
    pub fn each_beyond(&self, skipped: usize, mut take: impl FnMut(&Frame)) {
        /// So many frames wait on the stack. A path with more is walked again for each such stretch.
        const STRETCH: usize = 16;
        for from in (skipped..self.depth()).step_by(STRETCH) {
            let (mut frames, stretch) = ([None; STRETCH], self.outermost(from + STRETCH));
            let frames = &mut frames[..stretch.depth() - from];
            for (place, node) in iter::zip(frames.iter_mut().rev(), stretch.nodes()) {
                *place = Some(&node.frame);
            }
            frames.iter().flatten().for_each(|frame| take(frame));
        }
    }

    /// Appends a forward operator's path, less the leading frames that the two have in common.
    pub fn spliced(&self, forward: &Self) -> Self {
        let mut path = self.clone();
        forward.each_beyond(self.common(forward), |it| path = path.with(it.clone()));
        path
    }

    /// The length of [`Self::marker`].
    #[allow(dead_code, reason = "only the collector keeps a size limit")]
    pub fn marker_bytes(&self, backend: &str) -> usize {
        let calls = self.nodes().map(|node| node.frame.call);
        marker::length(self.size().bytes, calls, backend)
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
                if let Some(&known) = numbers.get(&ptr::from_ref(node)) {
                    number = known;
                    break;
                }
                new.push(node);
            }
            for node in new.into_iter().rev() {
                nodes.push((node.frame.clone(), number));
                number = nodes.len();
                numbers.insert(ptr::from_ref(node), number);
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
    #[inline]
    fn drop(&mut self) {
        while let Some(node) = self.0.as_mut().and_then(Rc::get_mut) {
            self.0 = node.around.0.take();
        }
    }
}
