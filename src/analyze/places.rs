//! Where a range stands in every view: its path, its source line, its layer and its operator.
//!
//! That follows from its label and its parent's place, so it is worked out once for each such pair.

use std::sync::Arc;

use foldhash::HashMap;

use crate::protocol::marker::Sentinel;
use crate::trace::marker::{Form, Frame, Marker, is_engine_step};
use crate::trace::{Id, Interner, Label, Process, Tables, Text, Texts, descend};

/// The source line of a tree whose outermost range has none.
const NO_SOURCE: &str = "unknown:0";
const BACKWARD_CALLS: [&str; 3] = [
    "torch.Tensor.backward",
    "torch.autograd.backward",
    "torch.autograd.grad",
];

/// A frame, with all those around it.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Step {
    outer: Option<Id<Step>>,
    pub name: Arc<str>,
    /// `file:line`; no sentinel.
    pub location: Option<Arc<str>>,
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
    pub layer: Option<Arc<str>>,
    /// The layer was recorded, and is not made of class names.
    layer_is_named: bool,
    pub backward: bool,
    pub autotuning: bool,
    pub backend: Arc<str>,
    pub operator: Operator,
}

/// Where work is summed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Home {
    Place(Id<Place>),
    OutsideAnyRange,
    NoLaunchRecord,
}

/// A range's outer place, and its label.
type Origin = (Option<Id<Place>>, Id<Label>);

#[derive(Default)]
pub struct Places {
    pub all: Interner<Place>,
    texts: Texts,
    steps: Interner<Step>,
    known: HashMap<Origin, Id<Place>>,
}

impl Places {
    /// The place of each range. Calls and marks have that of the range around them, if there is one.
    pub fn of(
        &mut self,
        process: &Process,
        tables: &Tables,
    ) -> impl Fn(usize) -> Option<Id<Place>> + use<> {
        let places = descend(&process.regions, |outer: Option<Option<_>>, index| {
            let (outer, label) = (outer.flatten(), process.regions[index].label);
            if !tables.labels[label].kind.is_range() {
                return outer;
            }
            let known = self.known.get(&(outer, label)).copied();
            known.or_else(|| {
                let around = outer.map(|id| self.all[id].clone());
                let place = self.place(around, &tables.labels[label], tables);
                let place = self.all.add(place);
                self.known.insert((outer, label), place);
                Some(place)
            })
        });
        let places = places.expect("reading has checked the depth");
        move |index| places[index].flatten()
    }

    /// Outermost first.
    pub fn path(&self, place: &Place) -> Vec<&Step> {
        let steps = std::iter::successors(Some(&self.steps[place.step]), |step| {
            step.outer.map(|id| &self.steps[id])
        });
        let mut path: Vec<_> = steps.collect();
        path.reverse();
        path
    }

    fn shared(&mut self, text: &str) -> Arc<str> {
        let id = self.texts.text(text);
        self.texts[id].clone()
    }

    fn place(&mut self, outer: Option<Place>, label: &Label, tables: &Tables) -> Place {
        let (marker, outer) = (tables.marker(label), outer.as_ref());
        let detail = |text: Option<Text>| text.map(|text| tables.texts[text].clone());
        let (is_stacked, line) = (marker.form == Form::Stacked, detail(label.details.source));
        let outer_base = outer.and_then(|outer| outer.base);

        let mut step = if is_stacked {
            outer_base
        } else {
            outer.map(|outer| outer.step)
        };
        let mut first_location = None;
        for (index, frame) in marker.frames.iter().enumerate() {
            let written = (frame.sentinel().is_none() && !frame.location.is_empty())
                .then(|| self.shared(frame.location));
            let location = written.or(line.clone().filter(|_| index + 1 == marker.frames.len()));
            if index == 0 {
                first_location.clone_from(&location);
            }
            let name = self.shared(&frame.name);
            step = Some(self.steps.add(Step {
                outer: step,
                name,
                location,
            }));
        }
        let step = step.expect("a marker has a frame");
        let in_stack = is_stacked || outer.is_some_and(|outer| outer.in_stack);
        let source = match (outer, first_location) {
            (Some(outer), None) => outer.source.clone(),
            (Some(outer), _) if !is_stacked || outer_base.is_some() => outer.source.clone(),
            (_, Some(location)) => location,
            (None, None) => self.shared(
                marker.frames[0]
                    .sentinel()
                    .map_or(NO_SOURCE, Sentinel::location),
            ),
        };

        let inherited = outer.filter(|outer| outer.layer_is_named && !label.details.unpaired);
        let named = detail(label.details.layer).or_else(|| inherited?.layer.clone());
        let mut place = Place {
            step,
            base: if in_stack { outer_base } else { Some(step) },
            in_stack,
            source,
            layer_is_named: named.is_some(),
            layer: named,
            backward: outer.is_some_and(|outer| outer.backward) || is_backward(&marker),
            autotuning: outer.is_some_and(|outer| outer.autotuning) || label.details.autotuning,
            backend: self.shared(tables.backend(label)),
            operator: Operator {
                name: self.steps[step].name.clone(),
                overload: detail(label.details.overload).filter(|overload| !overload.is_empty()),
                shapes: detail(label.details.shapes).or_else(|| marker.arguments().map(Arc::from)),
                dtypes: detail(label.details.dtypes),
            },
        };
        if place.layer.is_none() {
            let classes: Vec<_> = self
                .path(&place)
                .into_iter()
                .filter_map(|step| class(&step.name))
                .collect();
            place.layer = (!classes.is_empty()).then(|| classes.join(".").into());
        }
        place
    }
}

fn class(name: &str) -> Option<&str> {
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
