//! The ranges that are open, and what a new one takes from those around it and, if it is a backward
//! node, from its forward operator.

use std::collections::BTreeMap;
use std::mem;
use std::rc::Rc;

use super::hash::Map;
use super::names::Names;
use super::path::{Frame, Path};
use super::recent::Recent;
use super::{Details, Range};
use crate::layout::{Attribute, Entry, Operator, PythonFrame};
use crate::wire::Sentinel;

/// A backward node finds its forward operator if at most this many nodes were made in between.
const FORWARD_PATHS: usize = 1 << 17;
/// Autograd's range around a node, which also holds the sums of that node's gradients.
const ENGINE_RANGE: &str = "autograd::engine::evaluate_function";

/// How a range's end is recognised.
#[derive(Clone, Copy, PartialEq, Eq)]
#[cfg_attr(not(agent), derive(serde::Serialize, serde::Deserialize))]
enum Key {
    Operator(u64),
    Python { hand_off: u32 },
}

/// PyTorch's thread id, and a sequence number on that thread.
type Link = (u32, i64);

/// Where in the program a range is: its frames, and the innermost layer and line among them.
#[derive(Clone, Default)]
#[cfg_attr(not(agent), derive(serde::Serialize, serde::Deserialize))]
struct Context {
    #[cfg_attr(not(agent), serde(skip))]
    path: Path,
    layer: Option<Rc<str>>,
    source: Option<Rc<str>>,
    autotuning: bool,
}

#[cfg_attr(not(agent), derive(serde::Serialize, serde::Deserialize))]
pub struct Open {
    key: Key,
    pub id: u64,
    parent: u64,
    thread: u64,
    pub start: u64,
    frame: Frame,
    context: Context,
    /// Its path now, if a range around it has ended first; otherwise empty.
    #[cfg_attr(not(agent), serde(skip))]
    moved: Path,
    backend: Rc<str>,
    details: Details,
    /// The autograd node that it may make.
    link: Option<Link>,
}

impl Open {
    /// The frames around a range that opens inside this one now.
    fn inner_path(&self) -> &Path {
        if self.moved.is_empty() {
            self.path()
        } else {
            &self.moved
        }
    }

    pub fn path(&self) -> &Path {
        &self.context.path
    }

    pub fn marker(&self) -> String {
        self.path().marker(&self.backend)
    }

    fn close(self, end: u64, unfinished: bool) -> Range {
        Range {
            id: self.id,
            parent: self.parent,
            thread: self.thread,
            start: self.start,
            end,
            message: self.marker(),
            unfinished,
            details: self.details,
        }
    }
}

#[cfg_attr(not(agent), derive(serde::Serialize, serde::Deserialize))]
pub struct Ranges {
    /// The open ranges of each stream, outermost first.
    stacks: BTreeMap<u32, Vec<Open>>,
    /// Asynchronous ranges hold nothing, so they stay off the stacks.
    detached: BTreeMap<u64, Open>,
    /// What each stream has said about its next operator.
    announced: Map<u32, Details>,
    forward: Recent<Link, Context>,
    last_id: u64,
    sentinels: [Rc<str>; 4],
    torch: Rc<str>,
}

impl Default for Ranges {
    fn default() -> Self {
        Self {
            stacks: BTreeMap::new(),
            detached: BTreeMap::new(),
            announced: Map::default(),
            forward: Recent::new(FORWARD_PATHS),
            last_id: 0,
            sentinels: Sentinel::ALL.map(|sentinel| sentinel.location().into()),
            torch: "torch".into(),
        }
    }
}

impl Ranges {
    pub fn next_id(&mut self) -> u64 {
        self.last_id += 1;
        self.last_id
    }

    /// The id of the stream's innermost range.
    pub fn innermost(&self, stream: u32) -> Option<u64> {
        self.top(stream).map(|open| open.id)
    }

    pub fn announce(&mut self, stream: u32, kind: Attribute, value: Rc<str>) {
        let details = self.announced.entry(stream).or_default();
        *match kind {
            Attribute::Shapes => &mut details.shapes,
            Attribute::Dtypes => &mut details.dtypes,
            Attribute::Source => &mut details.source,
        } = Some(value);
    }

    pub fn begin(&mut self, entry: &Entry, operator: Operator, names: &Names) {
        let name = names.get(entry.stream, operator.name);
        let mut around = self.surroundings(entry.stream, operator.origin);
        let mut details = self.announced.remove(&entry.stream).unwrap_or_default();
        details.overload = name.overload.clone();
        let link =
            (operator.sequence >= 0).then_some((operator.sequence_thread, operator.sequence));
        let sentinel = match (operator.backward, link) {
            (true, Some(link)) => {
                self.pair(entry.stream, link, &mut around, &mut details);
                Sentinel::Backward
            }
            (true, None) => Sentinel::Engine,
            (false, _) if around.path.is_empty() => Sentinel::Top,
            (false, _) => Sentinel::Nested,
        };
        let frame = Frame {
            name: name.encoded.clone(),
            call: 1,
            location: self.sentinels[sentinel as usize].clone(),
        };
        let (key, backend) = (Key::Operator(operator.token), self.torch.clone());
        let mut open = self.open(entry, key, around, frame, backend, details);
        if operator.asynchronous {
            self.detached.insert(operator.token, open);
        } else {
            open.link = link.filter(|_| !operator.backward);
            self.stacks.entry(entry.stream).or_default().push(open);
        }
    }

    /// Gives a backward node, and the engine's range around it, its forward operator's place.
    fn pair(&mut self, stream: u32, link: Link, around: &mut Context, details: &mut Details) {
        let Some(forward) = self.forward.get(&link) else {
            details.unpaired = true;
            return;
        };
        around.path = around.path.spliced(&forward.path);
        let engine = self
            .stacks
            .get_mut(&stream)
            .and_then(|stack| stack.last_mut());
        let engine = engine.filter(|open| open.frame.name.starts_with(ENGINE_RANGE));
        for details in engine
            .map(|open| &mut open.details)
            .into_iter()
            .chain([details])
        {
            details.layer = forward.layer.clone();
            details.source = forward.source.clone();
        }
        (around.layer, around.source) = (None, None);
    }

    pub fn push(&mut self, entry: &Entry, python: PythonFrame, names: &Names) {
        let name = |id| names.get(entry.stream, id);
        let frame = Frame {
            name: name(python.name).encoded.clone(),
            call: python.call.into(),
            location: format!("{}:{}", name(python.file).plain, python.line).into(),
        };
        let details = Details {
            layer: Some(name(python.layer).plain.clone()).filter(|layer| !layer.is_empty()),
            autotuning: python.autotuning,
            ..Details::default()
        };
        let mut around = self.surroundings(entry.stream, 0);
        if python.line > 0 {
            around.source = Some(frame.location.clone());
        }
        let key = Key::Python {
            hand_off: python.hand_off,
        };
        let backend = name(python.backend).plain.clone();
        let open = self.open(entry, key, around, frame, backend, details);
        self.stacks.entry(entry.stream).or_default().push(open);
    }

    /// An operator shows the number of the next node, whether it makes that node or not. The maker
    /// is the first of them to end after the number was used: the innermost.
    pub fn end(&mut self, entry: &Entry, token: u64, made_node: bool) -> Option<Range> {
        let open = self.take_operator(entry.stream, token)?;
        if let Some(link) = open.link
            && made_node
            && self.forward.get(&link).is_none()
        {
            self.forward.insert(link, open.context.clone());
        }
        Some(open.close(entry.time, false))
    }

    pub fn pop(&mut self, entry: &Entry) -> Option<Range> {
        let open = self.take(entry.stream, |key| matches!(key, Key::Python { .. }))?;
        Some(open.close(entry.time, false))
    }

    /// The stream has ended. What it left open may still end on another.
    pub fn forget(&mut self, stream: u32) {
        self.announced.remove(&stream);
        if self.top(stream).is_none() {
            self.stacks.remove(&stream);
        }
    }

    /// Closes, at `end`, the ranges that the process left open.
    pub fn unfinished(&mut self, end: u64) -> impl Iterator<Item = Range> {
        let stacked = mem::take(&mut self.stacks).into_values().flatten();
        stacked
            .chain(mem::take(&mut self.detached).into_values())
            .map(move |open| open.close(end, true))
    }

    /// The stream's open ranges, outermost first.
    pub fn stack(&self, stream: u32) -> &[Open] {
        self.stacks.get(&stream).map_or(&[], Vec::as_slice)
    }

    /// Every path, in an order that a saved copy keeps. Paths share their tails, which serde would
    /// repeat, so they are saved apart.
    pub fn paths(&mut self) -> impl Iterator<Item = &mut Path> {
        let open = (self.stacks.values_mut().flatten()).chain(self.detached.values_mut());
        open.flat_map(|open| [&mut open.context.path, &mut open.moved])
            .chain(self.forward.values_mut().map(|context| &mut context.path))
    }

    fn top(&self, stream: u32) -> Option<&Open> {
        self.stack(stream).last()
    }

    /// What is around a new range: its thread's ranges, or else the scope that it works for.
    fn surroundings(&self, stream: u32, origin: u32) -> Context {
        let inherited = || {
            let key = (origin != 0).then_some(Key::Python { hand_off: origin })?;
            self.stacks.values().flatten().find(|open| open.key == key)
        };
        let outer = self.top(stream).or_else(inherited);
        outer.map_or_else(Context::default, |open| Context {
            path: open.inner_path().clone(),
            ..open.context.clone()
        })
    }

    fn open(
        &mut self,
        entry: &Entry,
        key: Key,
        around: Context,
        frame: Frame,
        backend: Rc<str>,
        mut details: Details,
    ) -> Open {
        details.autotuning |= around.autotuning;
        Open {
            key,
            id: self.next_id(),
            parent: self.innermost(entry.stream).unwrap_or(0),
            thread: entry.thread,
            start: entry.time,
            context: Context {
                path: around.path.with(frame.clone()),
                layer: details.layer.clone().or(around.layer),
                source: details.source.clone().or(around.source),
                autotuning: details.autotuning,
            },
            moved: Path::default(),
            frame,
            backend,
            details,
            link: None,
        }
    }

    /// An operator nearly always ends on its own thread, but a future's callback can end it on any.
    fn take_operator(&mut self, stream: u32, token: u64) -> Option<Open> {
        let wanted = |key| key == Key::Operator(token);
        self.take(stream, wanted)
            .or_else(|| self.detached.remove(&token))
            .or_else(|| {
                let (&owner, _) = self
                    .stacks
                    .iter()
                    .find(|(_, stack)| stack.iter().any(|open| wanted(open.key)))?;
                self.take(owner, wanted)
            })
    }

    /// Removes the stream's innermost wanted range. It need not be the top: users' ranges can cross.
    fn take(&mut self, stream: u32, wanted: impl Fn(Key) -> bool) -> Option<Open> {
        let stack = self.stacks.get_mut(&stream)?;
        let position = stack.iter().rposition(|open| wanted(open.key))?;
        let open = stack.remove(position);
        for index in position..stack.len() {
            let below = index.checked_sub(1).map(|below| &stack[below]);
            let around = below.map(Open::inner_path).cloned().unwrap_or_default();
            stack[index].moved = around.with(stack[index].frame.clone());
        }
        Some(open)
    }
}
