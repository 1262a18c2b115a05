//! Remembers what was made of a row's shared columns. Nearly all records differ from an earlier one
//! only in their ids, times and call counts, and then nothing needs to be parsed or looked up.

use std::borrow::Cow;
use std::hash::BuildHasher;
use std::ops::Range;

use anyhow::Result;
use foldhash::fast::RandomState;
use indexmap::IndexMap;
use rusqlite::types::ValueRef;

use crate::formats::input::MOST_FIELD_BYTES;
use crate::trace::marker::{Form, Marker};
use crate::trace::{Borrowed, Extdata, take_numbers};

/// Beyond this, all is forgotten: a trace may never repeat itself.
const MOST_BYTES: usize = 8 << 20;
/// What a key takes besides its own bytes.
const BYTES_PER_KEY: usize = 128;

struct Known<T> {
    /// Of its key in `keys`.
    place: Range<usize>,
    /// The index of the one that followed it last time, which mostly follows again.
    next: usize,
    value: T,
}

/// Both lists are in the order of first sight. Programs loop, so rows then visit memory in order, which
/// makes the reader much faster than a plain map of keys does.
pub struct Repeats<T> {
    /// By the hash of the key.
    known: IndexMap<u64, Known<T>, RandomState>,
    keys: Vec<u8>,
    /// The index of the one that was recalled last.
    last: usize,
    /// Of the last row.
    key: Vec<u8>,
}

impl<T> Default for Repeats<T> {
    fn default() -> Self {
        Self {
            known: IndexMap::default(),
            keys: Vec::new(),
            last: 0,
            key: Vec::new(),
        }
    }
}

impl<T: Copy> Repeats<T> {
    /// What `read` gives for this row, or gave for an earlier one with the same `shared` cells.
    pub fn without_marker<'a>(
        &mut self,
        shared: impl Iterator<Item = ValueRef<'a>>,
        read: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        self.start_key(shared);
        match self.recall() {
            Some(known) => Ok(known),
            None => read().inspect(|&new| self.remember(new)),
        }
    }

    /// As [`Self::without_marker`], where the earlier row's `extdata` may have had other numbers in its
    /// marker. Then this row's are appended to `numbers`.
    pub fn with_marker<'a>(
        &mut self,
        shared: impl Iterator<Item = ValueRef<'a>>,
        extdata: ValueRef<'a>,
        numbers: &mut Vec<u8>,
        read: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let stored = match extdata {
            ValueRef::Text(stored) if stored.len() <= MOST_FIELD_BYTES => stored,
            _ => return self.without_marker(shared.chain([extdata]), read),
        };
        self.start_key(shared);
        // This tag tells the key from those of `without_marker`.
        self.key.push(u8::MAX);
        let (pattern, before) = (self.key.len(), numbers.len());
        let form = take_numbers(stored, &mut self.key, numbers);
        let (end, has_numbers) = (self.key.len(), numbers.len() > before);
        self.key.push(has_numbers.into());
        if let Some(known) = self.recall() {
            return Ok(known);
        }
        numbers.truncate(before);
        let new = read()?;
        if !has_numbers || has_numbers_only_in_marker(&self.key[pattern..end], form) {
            self.remember(new);
        }
        Ok(new)
    }

    fn start_key<'a>(&mut self, cells: impl Iterator<Item = ValueRef<'a>>) {
        self.key.clear();
        for cell in cells {
            let (tag, word) = match cell {
                ValueRef::Null => (0, 0),
                ValueRef::Integer(number) => (1, number.cast_unsigned()),
                ValueRef::Real(number) => (2, number.to_bits()),
                ValueRef::Text(bytes) | ValueRef::Blob(bytes) => (3, bytes.len() as u64),
            };
            let mut tagged = [tag; 9];
            tagged[1..].copy_from_slice(&word.to_ne_bytes());
            self.key.extend_from_slice(&tagged);
            if let ValueRef::Text(bytes) | ValueRef::Blob(bytes) = cell {
                self.key.extend_from_slice(bytes);
            }
        }
    }

    fn hash(&self) -> u64 {
        self.known.hasher().hash_one(&self.key)
    }

    fn recall(&mut self) -> Option<T> {
        let has_key = |&index: &usize| self.keys[self.known[index].place.clone()] == self.key;
        let expected = self.known.get_index(self.last)?.1.next;
        let index = (Some(expected).filter(has_key))
            .or_else(|| self.known.get_index_of(&self.hash()).filter(has_key))?;
        self.known[self.last].next = index;
        self.last = index;
        Some(self.known[index].value)
    }

    fn remember(&mut self, value: T) {
        if self.keys.len() + self.known.len() * BYTES_PER_KEY > MOST_BYTES {
            self.known.clear();
            self.keys.clear();
            self.last = 0;
        }
        let place = self.keys.len()..self.keys.len() + self.key.len();
        self.keys.extend_from_slice(&self.key);
        let next = 0;
        self.known.insert(self.hash(), Known { place, next, value });
    }
}

/// Whether every `extdata` with this pattern parses alike, but for the numbers of its marker.
fn has_numbers_only_in_marker(pattern: &[u8], form: Form) -> bool {
    // An escape could hide a number, and a message that has one is not borrowed.
    let Ok(Extdata {
        message: Some(Borrowed(Cow::Borrowed(message))),
        ..
    }) = serde_json::from_slice(pattern)
    else {
        return false;
    };
    // Each number follows one of these.
    let signs = |text| memchr::memchr2_iter(b'#', b'|', text).count();
    // In a text of another form, the numbers are part of a name.
    signs(message.as_bytes()) == signs(pattern) && Marker::parse(message).form == form
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::trace::{Found, Region, RegionKind, Tables};

    /// For each row, the index of the first one that it was taken to be like.
    fn models(rows: &[(ValueRef, &str)]) -> Vec<usize> {
        let mut repeats = Repeats::default();
        let model = |(index, &(cell, stored)): (usize, &(ValueRef, &str))| {
            let found =
                repeats.with_marker([cell].into_iter(), stored.into(), &mut Vec::new(), || {
                    Ok(index)
                });
            found.unwrap()
        };
        rows.iter().enumerate().map(model).collect()
    }

    #[test]
    fn a_row_repeats_if_only_the_numbers_of_its_marker_differ() {
        for (stored, model) in [
            (r#"{"message":"a/b:#?@x:1/#1@y:2|torch","layer":"fc"}"#, 0),
            (r#"{"message":"a:n/a|seqNr=?|tid=1"}"#, 0),
            (r#"{"message":"a:#1@x:?"}"#, 1),
            (r#"{"message":"a:#1@x:1","layer":"/#?@"}"#, 1),
            (r#"{"message":"a/b:#?@x:1"}"#, 1),
            (r#"{"message":"\u0061:#?@x:1"}"#, 1),
            (r#"{"message":"a:#?@x:1""#, 1),
        ] {
            let texts = ["7", "300"].map(|number| stored.replace('?', number));
            let rows = texts.each_ref().map(|text| (ValueRef::Null, &**text));
            assert_eq!(models(&rows), [0, model], "{stored}");
        }
    }

    #[test]
    fn cells_of_another_value_or_type_are_no_repeat() {
        use ValueRef::{Integer, Null, Real, Text};
        let cells = [
            Integer(0),
            Null,
            Real(0.0),
            Text(b""),
            Integer(4),
            Integer(0),
        ];
        assert_eq!(models(&cells.map(|cell| (cell, "{}"))), [0, 1, 2, 3, 4, 0]);
    }

    #[test]
    fn all_is_forgotten_at_the_limit() {
        let long = ["a", "b", "a", "c", "d", "a", "d"].map(|name| name.repeat(MOST_BYTES / 3));
        let rows = long.each_ref().map(|text| (ValueRef::Null, &**text));
        assert_eq!(models(&rows), [0, 1, 0, 3, 4, 5, 4]);
    }

    fn parse(stored: &str, tables: &mut Tables) -> Result<Region> {
        let extdata: Extdata = serde_json::from_str(stored)?;
        let found = Found {
            kind: RegionKind::Range,
            category: tables.texts.text(""),
            message: (tables.messages).add(extdata.message.as_ref().map_or("", |text| &text.0)),
            details: extdata.details(&mut tables.texts),
            id: 1,
            thread: 1,
            time: Default::default(),
        };
        Ok(tables.region(found))
    }

    /// `N` stands for a number.
    const TEXT: &str =
        r#"(a|/|:#N@|a:#N@|/#N@|:#|1|@|x:1|:n/a|:n/a\|seqNr=N\||\|torch|\\u0023|\\u0032|"){0,6}"#;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), cases: 5000, ..Default::default() })]

        #[test]
        fn a_repeat_equals_what_parsing_gives(
            (text, layer, layer_is_first) in (TEXT, prop::option::of(TEXT), any::<bool>()),
            numbers in prop::collection::vec(prop::sample::select(&["1", "2", "300"][..]), 24),
        ) {
            let mut fields = vec![format!(r#""message":"{text}""#)];
            if let Some(layer) = layer {
                fields.insert(usize::from(!layer_is_first), format!(r#""layer":"{layer}""#));
            }
            let (mut numbers, mut tables, mut repeats) = (numbers.into_iter(), Tables::default(), Repeats::default());
            for _ in 0..2 {
                let (mut stored, mut list) = (format!("{{{}}}", fields.join(",")), Vec::new());
                while let Some(at) = stored.find("#N").or(stored.find("=N")) {
                    stored.replace_range(at + 1..at + 2, numbers.next().unwrap());
                }
                let found = repeats.with_marker([].into_iter(), (*stored).into(), &mut list, || parse(&stored, &mut tables));
                let parsed = parse(&stored, &mut tables);
                prop_assert_eq!(found.is_ok(), parsed.is_ok());
                if let (Ok(mut region), Ok(parsed)) = (found, parsed) {
                    if !list.is_empty() {
                        tables.recount(&mut region, &list);
                    }
                    prop_assert_eq!(region.label, parsed.label);
                    prop_assert_eq!(tables.message(&region), tables.message(&parsed));
                }
            }
        }
    }
}
