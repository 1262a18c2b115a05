//! Turns a process's records into nested ranges with their markers.
//!
//! The collector and the agent both compile this folder, so a live range has the very text that
//! the database gets. That is why it has no dependencies, apart from serde outside the agent.

pub mod forward;
pub mod hash;
pub mod limits;
pub mod names;
pub mod path;
pub mod ranges;
pub mod recent;
pub mod stack;
mod tasks;
pub mod text;

use super::details::DetailsOf;
use super::records::{Event, Record, Switch};
use names::Names;
use path::Path;
use ranges::Ranges;
use text::Text;

/// A marker range that has closed.
#[derive(Clone)]
#[cfg_attr(not(agent), derive(serde::Serialize, serde::Deserialize))]
pub struct Range {
    pub id: u64,
    /// The range around it on its thread, or 0.
    pub parent: u64,
    pub thread: u64,
    pub start: u64,
    pub end: u64,
    /// Its marker's frames. Only a store that needs the text spells it out.
    #[cfg_attr(not(agent), serde(skip))]
    pub path: Path,
    pub backend: Text,
    pub details: Box<Details>,
}

impl Range {
    /// In the wire format.
    #[allow(dead_code, reason = "the agent marks only open ranges")]
    pub fn marker(&self) -> String {
        self.path.marker(&self.backend)
    }
}

pub type Details = DetailsOf<Text>;

#[derive(Default)]
#[cfg_attr(not(agent), derive(serde::Serialize, serde::Deserialize))]
pub struct Nesting {
    pub names: Names,
    pub ranges: Ranges,
}

impl Nesting {
    /// Takes the next record, and returns the range that it closes, if any.
    #[inline]
    pub fn apply(&mut self, event: &Event) -> Option<Range> {
        let Self { names, ranges } = self;
        let (stream, text) = (event.stream, || String::from_utf8_lossy(&event.text));
        match event.record {
            Record::Name(id) => names.define(stream, id, &text()),
            Record::Demangled(id) => names.demangle(stream, id, &text()),
            Record::Attribute(kind, value) => {
                ranges.announce(stream, kind, names.get(stream, value))
            }
            Record::Collective(it) => ranges.describe_collective(stream, it, names),
            Record::Turn(turn) => ranges.announce_turn(stream, turn),
            Record::Switch { keys } => ranges.switch(stream, &Switch::read(keys, &event.text)),
            Record::Suspend { token } => ranges.suspend(stream, token),
            Record::HandOver(name) => ranges.hand_over(stream, names.get(stream, name)),
            Record::Begin(operator) => ranges.begin(event, operator, names),
            Record::Push(frame) => ranges.push(event, frame, names),
            Record::End { token, made_node } => return ranges.end(event, token, made_node),
            Record::Pop => return ranges.pop(event),
            Record::PopAnnotation => return ranges.pop_annotation(event),
            _ => {}
        }
        None
    }

    /// Frees what was kept for a stream that has ended.
    pub fn forget(&mut self, stream: u32) {
        self.names.forget(stream);
        self.ranges.forget(stream);
    }
}
