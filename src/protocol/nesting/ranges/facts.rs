//! What a stream says about its ranges, besides their two ends.

use super::Ranges;
use crate::protocol::nesting::Details;
use crate::protocol::nesting::names::{Name, Names};
use crate::protocol::nesting::stack::Open;
use crate::protocol::records::{Attribute, Collective, Turn};

impl Ranges {
    /// A description of inputs that is too long is left out, as a part of it would not be JSON.
    pub fn announce(&mut self, stream: u32, kind: Attribute, value: &Name) {
        let (text, is_cut) = match kind {
            Attribute::Shapes | Attribute::Dtypes | Attribute::Strides | Attribute::Scalars => {
                ((!value.is_cut).then(|| value.plain.clone()), value.is_cut)
            }
            _ => (Some(value.brief().clone()), value.short.is_some()),
        };
        self.cuts.texts += u64::from(is_cut);
        let place = match kind {
            Attribute::Shapes => Some(&mut self.next(stream).shapes),
            Attribute::Dtypes => Some(&mut self.next(stream).dtypes),
            Attribute::Strides => Some(&mut self.next(stream).strides),
            Attribute::Scalars => Some(&mut self.next(stream).scalars),
            Attribute::Source => Some(&mut self.next(stream).source),
            Attribute::UserSource => Some(&mut self.next(stream).user_source),
            Attribute::Compiled => Some(&mut self.next(stream).compiled),
            Attribute::StalledAt => self.after_python(stream).map(|it| &mut it.stalled_at),
            Attribute::Reason => (self.details(stream, |open| open.details.compiled.is_some()))
                .map(|it| &mut it.reason)
                .filter(|reason| reason.is_none()),
        };
        if let Some(place) = place {
            *place = text;
        }
    }

    pub fn announce_turn(&mut self, stream: u32, turn: Turn) {
        let details = self.next(stream);
        (details.call_kind, details.passed_over) = (Some(turn.kind), turn.is_passed_over);
    }

    /// What the stream has said about the range or call that now begins.
    #[inline]
    pub fn take_announced(&mut self, stream: u32) -> Box<Details> {
        (self.announced.get_mut(&stream).and_then(Option::take)).unwrap_or_default()
    }

    pub fn describe_collective(&mut self, stream: u32, collective: Collective, names: &Names) {
        // An operator that was called before the window opened has no range.
        let is_collective = |open: &Open| open.frame.name.starts_with("c10d::");
        if let Some(details) = self.details(stream, is_collective) {
            let group = names.get(stream, collective.group).brief();
            details.group = (!group.is_empty()).then(|| group.clone());
            details.group_size = Some(collective.group_size).filter(|&size| size > 0);
            details.bytes = collective.bytes;
        }
    }

    #[inline]
    fn next(&mut self, stream: u32) -> &mut Details {
        (self.announced.entry(stream).or_default()).get_or_insert_default()
    }

    /// Those of the innermost range, unless the time before it was an operator's own.
    fn after_python(&mut self, stream: u32) -> Option<&mut Details> {
        let outer = self.all_around(stream).nth_back(1);
        let is_in_operator = outer.is_some_and(|(_, open)| open.details.overload.is_some());
        self.details(stream, |_| true).filter(|_| !is_in_operator)
    }

    /// Those of the stream's innermost wanted range.
    fn details(&mut self, stream: u32, wanted: impl Fn(&Open) -> bool) -> Option<&mut Details> {
        let (home, id) = self.search(stream, wanted)?;
        Some(&mut self.stacks.get_mut(&home)?.starting_at(id).next()?.details)
    }
}
