//! Where a range stands in every view: its path, its source line, its layer and its operator.
//!
//! That follows from its label and its parent's place, so it is worked out once for each such pair.

mod callers;
mod numbered;
mod replays;

use std::sync::Arc;

use foldhash::HashMap;

use super::steps::is_line;
use crate::protocol::marker::Sentinel;
use crate::trace::marker::{Form, Frame, Marker, is_engine_step};
use crate::trace::{Id, Interner, Label, Process, Tables, Text, Texts, Trace, descend};
use callers::Callers;
pub use numbered::Families;
use numbered::Numbered;
pub use replays::Homes;

/// Stands for the work of ranges outside any module.
pub const NO_LAYER: &str = "(no layer)";
/// The source line of a tree whose outermost range has none.
const NO_SOURCE: &str = "unknown:0";
pub const BACKWARD_CALLS: [&str; 3] = [
    "torch.Tensor.backward",
    "torch.autograd.backward",
    "torch.autograd.grad",
];

/// Why a frame is in a path.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub enum Role {
    #[default]
    Ran,
    /// It ran earlier, and made the backward node below it.
    Forward,
    /// It ran earlier, while the graph that is replayed above it was captured.
    Captured,
}

/// A frame, with all those around it.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct Step {
    outer: Option<Id<Step>>,
    pub name: Arc<str>,
    /// `file:line`; no sentinel.
    pub location: Option<Arc<str>>,
    /// The user's own line, if `location` is a library's.
    pub user_location: Option<Arc<str>>,
    pub role: Role,
}

impl Step {
    /// One that stands for no range.
    pub fn named(name: Arc<str>) -> Self {
        Self {
            name,
            ..Self::default()
        }
    }
}

/// What tells one row of the table by operator and shape from another.
#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Operator {
    pub name: Arc<str>,
    pub overload: Option<Arc<str>>,
    pub shapes: Option<Arc<str>>,
    pub dtypes: Option<Arc<str>>,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Place {
    step: Id<Step>,
    /// The plain ranges around a stacked marker, which it does not spell out.
    base: Option<Id<Step>>,
    in_stack: bool,
    /// The location of the outermost frame.
    pub source: Arc<str>,
    /// The innermost line that is known, which may be a library's.
    pub line: Option<Arc<str>>,
    /// The innermost line of the user's own code.
    pub user_line: Option<Arc<str>>,
    pub layer: Option<Arc<str>>,
    /// The layer was recorded, and is not made of class names.
    layer_is_named: bool,
    pub backward: bool,
    pub autotuning: bool,
    pub backend: Arc<str>,
    pub operator: Operator,
}

impl Place {
    pub fn layer_name(&self) -> &str {
        let layer = self.layer.as_deref().filter(|layer| !layer.is_empty());
        layer.unwrap_or(NO_LAYER)
    }

    /// The line that the user would look at.
    pub fn best_line(&self) -> Option<&Arc<str>> {
        self.user_line.as_ref().or(self.line.as_ref())
    }

    /// Its ranges last while a collective is under way, and no thread of the program is in them.
    pub fn is_background(&self) -> bool {
        self.operator.name.starts_with("gloo:")
    }
}

/// Where work is summed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Home {
    Place(Id<Place>),
    OutsideAnyRange,
    NoLaunchRecord,
}

/// The place of the range around a range, if there is one.
type Outer = Option<Id<Place>>;

#[derive(Default)]
pub struct Places {
    pub all: Interner<Place>,
    texts: Texts,
    steps: Interner<Step>,
    known: HashMap<(Outer, Id<Label>), Id<Place>>,
    /// By label, the last entry of `known` that was asked for. Most labels have only one.
    latest: Vec<Option<(Outer, Id<Place>)>>,
    numbered: Numbered,
    labels: callers::Labels,
}

impl Places {
    /// With `folds`, ranges such as `step 1` and `step 2` share a place.
    pub fn new(trace: &Trace, folds: bool) -> Self {
        Self {
            numbered: if folds {
                Numbered::of(trace)
            } else {
                Numbered::Apart
            },
            ..Self::default()
        }
    }

    /// The place of each range. Calls and marks have that of the range around them, if there is one.
    pub fn of(
        &mut self,
        process: &Process,
        tables: &Tables,
    ) -> impl Fn(usize) -> Option<Id<Place>> + use<> {
        self.latest.resize(tables.labels.len(), None);
        self.labels.learn(tables);
        let mut callers = None;
        // One more than the place's index, which halves the room that each takes.
        let pack = |place: Outer| Id::<()>::new(place.map_or(0, |place| place.index() + 1));
        let unpack = |packed: Option<Id<()>>| packed?.index().checked_sub(1).map(Id::new);
        let places = descend(&process.regions, |outer, index| {
            let (mut outer, region) = (unpack(outer), &process.regions[index]);
            if region.parent.is_none() && self.labels.is_in_backward(region.label) {
                let callers = callers.get_or_insert_with(|| Callers::of(self, process, tables));
                outer = callers.around(region);
            }
            pack(self.inside(outer, region.label, tables))
        });
        let places = places.expect("reading has checked the depth");
        move |index| unpack(places[index])
    }

    /// Frees all that [`Self::path`] does not need.
    pub fn keep_only_paths(&mut self) {
        *self = Self {
            steps: std::mem::take(&mut self.steps),
            ..Self::default()
        };
    }

    /// Outermost first.
    pub fn path(&self, place: &Place) -> Vec<&Step> {
        let ids = self.steps_from(None, place.step);
        ids.into_iter().map(|id| &self.steps[id]).collect()
    }

    /// Those below `base`, down to `last`.
    fn steps_from(&self, base: Option<Id<Step>>, last: Id<Step>) -> Vec<Id<Step>> {
        let ids = std::iter::successors(Some(last), |&id| self.steps[id].outer);
        let mut ids: Vec<_> = ids.take_while(|&id| Some(id) != base).collect();
        ids.reverse();
        ids
    }

    fn inside(&mut self, outer: Outer, label: Id<Label>, tables: &Tables) -> Option<Id<Place>> {
        match self.latest[label.index()] {
            Some((latest, place)) if latest == outer => return Some(place),
            _ if !tables.labels[label].kind.is_range() => return outer,
            _ => {}
        }
        let place = self.known.get(&(outer, label)).copied().unwrap_or_else(|| {
            let around = outer.map(|id| self.all[id].clone());
            let place = self.place(around.as_ref(), &tables.labels[label], tables);
            let place = self.all.add(place);
            self.known.insert((outer, label), place);
            place
        });
        self.latest[label.index()] = Some((outer, place));
        Some(place)
    }

    fn shared(&mut self, text: &str) -> Arc<str> {
        let id = self.texts.text(text);
        self.texts[id].clone()
    }

    /// The step from which a marker goes on, and how many of its frames lead there. Those are taken
    /// from the outer range, which knows more of them than their names.
    fn start(&self, outer: &Place, marker: &Marker) -> (Option<Id<Step>>, usize) {
        if marker.form != Form::Stacked {
            return (Some(outer.step), 0);
        }
        let steps = self.steps_from(outer.base, outer.step);
        let pairs = steps.iter().zip(&marker.frames[..marker.frames.len() - 1]);
        let is_same = |&(&id, frame): &(&Id<Step>, &Frame)| {
            let name = &*self.steps[id].name;
            name == frame.name || name == self.numbered.fold(&frame.name)
        };
        let common = pairs.take_while(is_same).count();
        (steps[..common].last().copied().or(outer.base), common)
    }

    /// Adds the marker's frames after the first `common`. Gives them, outermost first.
    fn extend(
        &mut self,
        (mut outer, common): (Option<Id<Step>>, usize),
        marker: &Marker,
        [line, user_line]: [Option<Arc<str>>; 2],
    ) -> Vec<Id<Step>> {
        let last = marker.frames.len() - 1;
        let forward = match marker.frames[last].sentinel() {
            Some(Sentinel::Backward) if common > 0 => common,
            Some(Sentinel::Backward) => (marker.frames.iter())
                .position(|frame| is_engine_step(&frame.name))
                .map_or(last, |engine| engine + 1),
            _ => last,
        };
        let mut added = Vec::new();
        for (index, frame) in marker.frames.iter().enumerate().skip(common) {
            let own = |line: &Option<Arc<str>>| line.clone().filter(|_| index == last);
            let is_written = frame.sentinel().is_none() && !frame.location.is_empty();
            let location = own(&line).or_else(|| is_written.then(|| self.shared(frame.location)));
            let name = self.numbered.fold(&frame.name);
            let step = Step {
                outer,
                name: self.shared(&name),
                user_location: own(&user_line).filter(|user| location.as_ref() != Some(user)),
                location,
                role: if (forward..last).contains(&index) {
                    Role::Forward
                } else {
                    Role::Ran
                },
            };
            outer = Some(self.steps.add(step));
            added.extend(outer);
        }
        added
    }

    fn place(&mut self, outer: Option<&Place>, label: &Label, tables: &Tables) -> Place {
        let (marker, details) = (tables.marker(label), &label.details);
        let detail = |text: Option<Text>| text.map(|text| tables.texts[text].clone());
        let start = outer.map_or((None, 0), |outer| self.start(outer, &marker));
        let lines = [details.source, details.user_source].map(detail);
        let added = self.extend(start, &marker, lines);
        let step = *added.last().expect("a marker has a frame");

        let source = match (outer, self.steps[added[0]].location.clone()) {
            (Some(outer), first) if first.is_none() || start.0.is_some() => outer.source.clone(),
            (_, Some(location)) => location,
            (_, None) => {
                let sentinel = marker.frames[0].sentinel();
                self.shared(sentinel.map_or(NO_SOURCE, Sentinel::location))
            }
        };
        let mut locations = added.iter().map(|&id| &self.steps[id].location);
        let line = locations.rfind(|location| location.as_deref().is_some_and(is_line));
        let in_stack = marker.form == Form::Stacked || outer.is_some_and(|outer| outer.in_stack);
        let inherited = outer.filter(|outer| outer.layer_is_named && !details.unpaired);
        let named = detail(details.layer).or_else(|| inherited?.layer.clone());
        Place {
            step,
            base: if in_stack {
                outer.and_then(|outer| outer.base)
            } else {
                Some(step)
            },
            in_stack,
            source,
            line: line.map_or_else(|| outer?.line.clone(), Clone::clone),
            user_line: detail(details.user_source).or_else(|| outer?.user_line.clone()),
            layer_is_named: named.is_some(),
            layer: named.or_else(|| self.classes(step)),
            backward: outer.is_some_and(|outer| outer.backward) || is_backward(&marker),
            autotuning: outer.is_some_and(|outer| outer.autotuning) || details.autotuning,
            backend: self.shared(tables.backend(label)),
            operator: Operator {
                name: self.steps[step].name.clone(),
                overload: detail(details.overload).filter(|overload| !overload.is_empty()),
                shapes: detail(details.shapes).or_else(|| marker.arguments().map(Arc::from)),
                dtypes: detail(details.dtypes),
            },
        }
    }

    /// They stand in for a layer that was not recorded.
    fn classes(&self, step: Id<Step>) -> Option<Arc<str>> {
        let steps = self.steps_from(None, step).into_iter();
        let classes: Vec<_> = steps.filter_map(|id| class(&self.steps[id].name)).collect();
        (!classes.is_empty()).then(|| classes.join(".").into())
    }
}

/// Of a module's frame.
pub fn class(name: &str) -> Option<&str> {
    name.strip_prefix("nn.Module.")?.strip_suffix(".forward")
}

fn is_backward(marker: &Marker) -> bool {
    let tells = |frame: &Frame| {
        matches!(
            frame.sentinel(),
            Some(Sentinel::Backward | Sentinel::Engine)
        ) || is_engine_step(&frame.name)
            || BACKWARD_CALLS.contains(&&*frame.name)
    };
    marker.frames.iter().any(tells) || marker.field("scope") == Some("BACKWARD_FUNCTION")
}
