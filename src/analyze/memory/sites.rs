//! Where in the program a block was allocated or freed.

use std::sync::Arc;

use crate::analyze::NO_LAYER;
use crate::analyze::places::{Place, Places, Role, Step, class};
use crate::analyze::steps::Phase;
use crate::trace::marker::is_engine_step;
use crate::trace::{Id, MemoryEvent, Process, Tables, Trace};

#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Site {
    pub layer: Arc<str>,
    /// The outermost of the operators that called each other, or else the innermost range.
    pub operator: Option<Arc<str>>,
    pub line: Option<Arc<str>>,
}

impl Default for Site {
    fn default() -> Self {
        Self {
            layer: NO_LAYER.into(),
            operator: None,
            line: None,
        }
    }
}

struct Known {
    site: Site,
    /// It is in a module that a backward pass runs again.
    is_recomputing: bool,
    is_a_module: bool,
}

impl Known {
    fn of(place: &Place, places: &Places) -> Self {
        let path = places.path(place);
        let is_operator = |it: &&&Step| it.name.contains("::") && !is_engine_step(&it.name);
        let ran = path.iter().rev().take_while(|it| it.role == Role::Ran);
        let outermost = ran.take_while(is_operator).last().map(|it| &it.name);
        let mut in_node = path.iter().rev().take_while(|it| !is_engine_step(&it.name));
        Self {
            site: Site {
                layer: place.layer_name().into(),
                operator: Some(outermost.unwrap_or(&place.operator.name).clone()),
                line: place.best_line().cloned(),
            },
            is_recomputing: place.backward
                && in_node.any(|it| it.role == Role::Ran && class(&it.name).is_some()),
            is_a_module: class(&place.operator.name).is_some(),
        }
    }
}

/// The places of all processes so far. Starting one reads every label of the trace.
pub struct Atlas {
    places: Places,
    /// By place.
    known: Vec<Known>,
}

impl Atlas {
    pub fn new(trace: &Trace) -> Self {
        Self {
            places: Places::new(trace, true),
            known: Vec::new(),
        }
    }

    pub fn sites<'a>(
        &'a mut self,
        process: &'a Process,
        tables: &Tables,
        phases: &'a [Phase],
    ) -> Sites<'a> {
        let place_of = self.places.of(process, tables);
        let new = (self.known.len()..self.places.all.len()).map(|it| &self.places.all[Id::new(it)]);
        self.known.extend(new.map(|it| Known::of(it, &self.places)));
        Sites {
            process,
            phases,
            places: (0..process.regions.len()).map(place_of).collect(),
            known: &self.known,
            nowhere: Site::default(),
        }
    }
}

pub struct Sites<'a> {
    process: &'a Process,
    phases: &'a [Phase],
    /// By region, into `known`.
    places: Vec<Option<Id<Place>>>,
    known: &'a [Known],
    nowhere: Site,
}

impl Sites<'_> {
    fn known(&self, region: usize) -> Option<&Known> {
        Some(&self.known[self.places[region]?.index()])
    }

    pub fn site(&self, event: Option<&MemoryEvent>) -> &Site {
        let known = event.and_then(|it| self.known(it.range?.index()));
        known.map_or(&self.nowhere, |it| &it.site)
    }

    pub fn phase(&self, event: &MemoryEvent) -> Phase {
        event
            .range
            .map_or(Phase::Other, |it| self.phases[it.index()])
    }

    pub fn is_recomputing(&self, event: &MemoryEvent) -> bool {
        let known = event.range.and_then(|it| self.known(it.index()));
        known.is_some_and(|it| it.is_recomputing)
    }

    /// When the innermost module around it returned.
    pub fn end_of_layer(&self, event: &MemoryEvent) -> u64 {
        let mut around = self.process.outwards(event.range);
        let module = around.find(|it| self.known(it.index()).is_some_and(|it| it.is_a_module));
        module.map_or(u64::MAX, |it| self.process.region(it).time.end)
    }
}
