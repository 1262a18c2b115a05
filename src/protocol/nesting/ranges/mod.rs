//! The ranges that are open, and what a new one takes from those around it and, if it is a backward
//! node, from its forward operator.

mod facts;
mod homes;

use std::collections::BTreeMap;
use std::mem;

use self::homes::Homes;
use super::forward::{Forward, Link};
use super::hash::Map;
use super::limits::{Cuts, MOST_ANCESTORS, MOST_FRAMES};
use super::names::{Line, Name, Names};
use super::path::{Context, Frame, Path};
use super::stack::{Key, Lineage, Open, Stack};
use super::tasks::{StackId, Tasks};
use super::text::Text;
use super::{Details, Range};
use crate::protocol::marker::Sentinel;
use crate::protocol::records::{Event, Operator, PythonFrame, Switch};

/// Autograd's range around a node, which also holds the sums of that node's gradients.
const ENGINE_RANGE: &str = "autograd::engine::evaluate_function";
/// The key of all scopes that no other thread can work for.
const PLAIN_SCOPE: Key = Key::Python { hand_off: 0 };

/// A range's stack, and its id.
type Place = (StackId, u64);

#[derive(Default)]
#[cfg_attr(not(agent), derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(not(agent), serde(default))]
pub struct Ranges {
    /// A task's is here only while it has a range open.
    stacks: BTreeMap<StackId, Stack>,
    tasks: Tasks,
    #[cfg_attr(not(agent), serde(skip))]
    homes: Homes,
    /// Ranges that hold nothing more, and only wait for their ends, by token.
    detached: BTreeMap<u64, Box<Open>>,
    /// What each stream has said about its next range or call.
    announced: Map<u32, Option<Box<Details>>>,
    pub nodes: Forward,
    /// In place of `nodes`, a checkpoint of format 1 has a capacity and a list.
    #[cfg_attr(not(agent), serde(skip_serializing))]
    forward: (usize, Vec<(Link, Context)>),
    pub cuts: Cuts,
    last_id: u64,
    #[cfg_attr(not(agent), serde(skip))]
    shared: SharedTexts,
}

/// The sentinels and the backend, which all operators share.
struct SharedTexts([Text; 4], Text);

impl Default for SharedTexts {
    fn default() -> Self {
        Self(Sentinel::ALL.map(|it| it.location().into()), "torch".into())
    }
}

impl Ranges {
    pub fn next_id(&mut self) -> u64 {
        self.last_id += 1;
        self.last_id
    }

    /// The id of the innermost range of the stream's current task.
    pub fn innermost(&self, stream: u32) -> Option<u64> {
        self.top(stream).map(|open| open.id)
    }

    pub fn switch(&mut self, stream: u32, to: &Switch) {
        let left = self.stacks.get(&self.tasks.current(stream));
        let is_in_use = left.and_then(Stack::top).is_some();
        self.tasks.switch(stream, to, is_in_use);
    }

    pub fn begin(&mut self, event: &Event, operator: Operator, names: &Names) {
        let name = names.get(event.stream, operator.name);
        let mut around = self.surroundings(event, operator.origin);
        let mut details = self.take_announced(event.stream);
        details.overload = name.overload.clone();
        self.cuts.texts += u64::from(name.short.is_some());
        let link =
            (operator.sequence >= 0).then_some((operator.sequence_thread, operator.sequence));
        let sentinel = match (operator.backward, link) {
            (true, Some(link)) => {
                self.pair(event.stream, link, &mut around, &mut details);
                Sentinel::Backward
            }
            (true, None) => Sentinel::Engine,
            (false, _) if around.path.is_empty() => Sentinel::Top,
            (false, _) => Sentinel::Nested,
        };
        let SharedTexts(sentinels, torch) = &self.shared;
        let frame = Frame {
            name: name.encoded.clone(),
            call: 1,
            location: sentinels[sentinel as usize].clone(),
        };
        let (key, backend) = (Key::Operator(operator.token), torch.clone());
        let mut open = self.open(event, key, around, frame, backend, details);
        if operator.asynchronous {
            self.detached.insert(operator.token, open);
        } else {
            open.link = link.filter(|_| !operator.backward);
            self.put(event.stream, open);
        }
    }

    /// Gives a backward node, and the engine's range around it, its forward operator's place.
    fn pair(&mut self, stream: u32, link: Link, around: &mut Context, details: &mut Details) {
        let Some(forward) = self.nodes.get(link) else {
            details.unpaired = true;
            self.cuts.links += u64::from(self.nodes.has_forgotten(link));
            return;
        };
        around.path = around.path.spliced(&forward.path);
        let engine = (self.stacks.get_mut(&self.tasks.current(stream))).and_then(Stack::top_mut);
        let engine = engine.filter(|open| open.frame.name.starts_with(ENGINE_RANGE));
        for details in engine
            .map(|open| &mut *open.details)
            .into_iter()
            .chain([details])
        {
            details.layer = forward.layer.clone();
            details.source = forward.source.clone();
            details.user_source = forward.user_source.clone();
        }
        (around.layer, around.source, around.user_source) = (None, None, None);
    }

    pub fn push(&mut self, event: &Event, python: PythonFrame, names: &Names) {
        let ids = [python.name, python.file, python.layer, python.backend];
        let texts = ids.map(|id| names.get(event.stream, id));
        self.cuts.texts += texts.iter().filter(|text| text.short.is_some()).count() as u64;
        let [name, file, layer, backend] = texts;
        let Line { location, whole } = file.line(python.line);
        let source = Some(whole).filter(|whole| *whole != location);
        let user_source = (python.user_line != 0).then(|| {
            let file = names.get(event.stream, python.user_file);
            file.line(python.user_line).whole
        });
        let frame = Frame {
            name: name.encoded.clone(),
            call: python.call.into(),
            location,
        };
        let mut details = self.take_announced(event.stream);
        details.layer = Some(layer.brief().clone()).filter(|layer| !layer.is_empty());
        (details.autotuning, details.annotation) = (python.autotuning, python.annotation);
        (details.source, details.user_source) = (source, user_source);
        let mut around = self.surroundings(event, 0);
        if python.line > 0 {
            around.source = Some(frame.location.clone());
        }
        let key = match python.is_loose {
            true => Key::Annotation,
            false => Key::Python {
                hand_off: python.hand_off,
            },
        };
        let open = self.open(event, key, around, frame, backend.brief().clone(), details);
        self.put(event.stream, open);
    }

    /// An operator shows the number of the next node, whether it makes that node or not. The maker
    /// is the first of them to end after the number was used: the innermost.
    #[inline]
    pub fn end(&mut self, event: &Event, token: u64, made_node: bool) -> Option<Range> {
        let open = self.take_operator(event.stream, token)?;
        if let Some(link) = open.link.filter(|_| made_node) {
            self.nodes.insert(link, &open.context);
        }
        Some(open.close(event.time))
    }

    pub fn pop(&mut self, event: &Event) -> Option<Range> {
        let place = self.search(event.stream, |open| matches!(open.key, Key::Python { .. }))?;
        Some(self.take(place)?.close(event.time))
    }

    pub fn pop_annotation(&mut self, event: &Event) -> Option<Range> {
        let place = self.search(event.stream, |open| open.key == Key::Annotation)?;
        Some(self.take(place)?.close(event.time))
    }

    /// The stream has left this operator and those inside it. They end elsewhere, or have by now.
    pub fn suspend(&mut self, stream: u32, token: u64) {
        let ours = |&(stack, _): &Place| self.tasks.stacks(stream).any(|own| own == stack);
        let Some((home, id)) = self.homes.places(Key::Operator(token)).find(ours) else {
            return;
        };
        let inside = (self.stacks.get_mut(&home).into_iter()).flat_map(|it| it.starting_at(id));
        let left: Vec<_> = (inside
            .rev()
            .filter(|open| matches!(open.key, Key::Operator(_))))
        .map(|open| open.id)
        .collect();
        for id in left {
            self.detach(Some((home, id)));
        }
    }

    /// The stream's innermost `record_function` range with this name now belongs to a future.
    pub fn hand_over(&mut self, stream: u32, name: &Name) {
        let wanted =
            |open: &Open| matches!(open.key, Key::Operator(_)) && open.frame.name == name.encoded;
        self.detach(self.search(stream, wanted));
    }

    /// The stream has ended. What it left open may still end on another.
    pub fn forget(&mut self, stream: u32) {
        self.announced.remove(&stream);
        self.tasks.forget(stream);
        if self.top(stream).is_none() {
            self.stacks.remove(&stream.into());
        }
    }

    #[allow(dead_code, reason = "only the collector waits for ranges to end")]
    pub fn are_all_closed(&self) -> bool {
        self.detached.is_empty() && self.stacks.values().all(|stack| stack.top().is_none())
    }

    /// Closes, at `end`, the ranges that the process left open.
    pub fn unfinished(&mut self, end: u64) -> impl Iterator<Item = Range> {
        self.homes = Homes::default();
        (mem::take(&mut self.stacks).into_values())
            .flat_map(Stack::into_ranges)
            .chain(mem::take(&mut self.detached).into_values())
            .map(move |mut open| {
                open.details.unfinished = true;
                open.close(end)
            })
    }

    /// The ranges that the stream is in, outermost first. Past the limit of a path, only the
    /// innermost follows.
    #[allow(dead_code, reason = "only the agent has live ranges")]
    pub fn around(&self, stream: u32) -> impl Iterator<Item = &Open> {
        let mut all = self.all_around(stream).map(|(_, open)| open);
        let innermost = all.next_back();
        all.take(MOST_FRAMES - 1).chain(innermost)
    }

    /// Every path, in an order that a saved copy keeps. Paths share their tails, which serde would
    /// repeat, so they are saved apart.
    pub fn paths(&mut self) -> impl Iterator<Item = &mut Path> {
        (self.stacks.values_mut())
            .flat_map(|stack| stack.starting_at(0))
            .chain(self.detached.values_mut().map(Box::as_mut))
            .flat_map(|open| [&mut open.context.path, &mut open.moved])
            .chain(self.nodes.paths())
            .chain((self.forward.1.iter_mut()).map(|(_, context)| &mut context.path))
    }

    /// Completes a saved copy that has got its paths back.
    pub fn restore(&mut self) {
        self.tasks.restore();
        for (&home, stack) in &self.stacks {
            for open in stack.iter().filter(|open| open.key != PLAIN_SCOPE) {
                self.homes.restore(open.key, (home, open.id));
            }
        }
        for (link, context) in mem::take(&mut self.forward.1) {
            self.nodes.insert(link, &context);
        }
    }

    fn all_around(&self, stream: u32) -> impl DoubleEndedIterator<Item = (StackId, &Open)> {
        (self.tasks.stacks(stream))
            .filter_map(|home| Some((home, self.stacks.get(&home)?)))
            .flat_map(|(home, stack)| stack.iter().map(move |open| (home, open)))
    }

    #[inline]
    fn top(&self, stream: u32) -> Option<&Open> {
        let top = |home| self.stacks.get(&home)?.top();
        top(self.tasks.current(stream)).or_else(|| self.tasks.stacks(stream).rev().find_map(top))
    }

    /// The stream's innermost wanted range. It need not be the top: users' ranges can cross.
    fn search(&self, stream: u32, wanted: impl Fn(&Open) -> bool) -> Option<Place> {
        let (home, open) = self.all_around(stream).rfind(|(_, open)| wanted(open))?;
        Some((home, open.id))
    }

    /// What is around a new range: its task's ranges, or else the scope that its thread works for.
    #[inline]
    fn surroundings(&self, event: &Event, origin: u32) -> Context {
        let inherited = || {
            let key = (origin != 0).then_some(Key::Python { hand_off: origin })?;
            let (home, id) = self.homes.places(key).next()?;
            // On its own thread, that is the scope of another greenlet.
            (self.stacks.get(&home)?.get(id)).filter(|open| open.thread != event.thread)
        };
        let outer = self.top(event.stream).or_else(inherited);
        outer.map_or_else(Context::default, |open| Context {
            path: open.inner_path().clone(),
            ..open.context.clone()
        })
    }

    #[inline]
    fn open(
        &mut self,
        event: &Event,
        key: Key,
        around: Context,
        frame: Frame,
        backend: Text,
        mut details: Box<Details>,
    ) -> Box<Open> {
        details.autotuning |= around.autotuning;
        let (mut parent, mut lineage) = (0, Lineage::default());
        if let Some(outer) = self.top(event.stream) {
            (parent, lineage) = (outer.id, outer.lineage);
            lineage.ancestors += 1;
            if lineage.root == 0 {
                lineage.root = parent;
            }
        }
        let is_too_deep = lineage.ancestors >= MOST_ANCESTORS;
        if is_too_deep {
            (parent, lineage.ancestors) = (lineage.root, 1);
            details.layer = details.layer.or(around.layer.clone());
        }
        let path = around.path.with(frame.clone());
        self.cuts.paths += u64::from(is_too_deep || path.is_cut());
        Box::new(Open {
            key,
            id: self.next_id(),
            parent,
            lineage,
            thread: event.thread,
            start: event.time,
            context: Context {
                path,
                layer: details.layer.clone().or(around.layer),
                source: details.source.clone().or(around.source),
                user_source: details.user_source.clone().or(around.user_source),
                autotuning: details.autotuning,
            },
            moved: Path::default(),
            frame,
            backend,
            details,
            link: None,
        })
    }

    #[inline]
    fn put(&mut self, stream: u32, open: Box<Open>) {
        let home = self.tasks.current(stream);
        if open.key != PLAIN_SCOPE {
            self.homes.insert(open.key, (home, open.id));
        }
        self.stacks.entry(home).or_default().push(open);
    }

    /// An operator nearly always ends where it began, but it can end in any task, on any thread.
    #[inline]
    fn take_operator(&mut self, stream: u32, token: u64) -> Option<Box<Open>> {
        let (key, home) = (Key::Operator(token), self.tasks.current(stream));
        let top = self.stacks.get(&home).and_then(Stack::top);
        if let Some(top) = top.filter(|top| top.key == key) {
            return self.take((home, top.id));
        }
        self.detached.remove(&token).or_else(|| {
            let place = self.homes.places(key).next()?;
            self.take(place)
        })
    }

    fn detach(&mut self, place: Option<Place>) {
        if let Some(open) = place.and_then(|place| self.take(place))
            && let Key::Operator(token) = open.key
        {
            self.detached.insert(token, open);
        }
    }

    #[inline]
    fn take(&mut self, (home, id): Place) -> Option<Box<Open>> {
        let stack = self.stacks.get_mut(&home)?;
        let open = stack.remove(id)?;
        if open.key != PLAIN_SCOPE {
            self.homes.remove(open.key, id);
        }
        if Tasks::is_task(home) && stack.top().is_none() {
            self.stacks.remove(&home);
            self.tasks.release(home);
        }
        Some(open)
    }
}
