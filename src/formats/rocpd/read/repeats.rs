//! Spots the records that differ from an earlier one only in their ids, times and call counts. Nearly
//! all do, and the thread that takes the rows in then has nothing to parse or look up.

use indexmap::IndexMap;

use super::batch::{Batch, Repeat};
use crate::formats::input::MOST_FIELD_BYTES;
use crate::trace::{Counts, Gap};

/// The columns with which a query for records begins. Those after them are shared with other records.
pub const EVENT_ID: usize = 1;
pub const STACK_ID: usize = 2;
pub const START: usize = 3;
pub const END: usize = 4;
/// A region's parent, or a kernel's dispatch id.
pub const NUMBER: usize = 5;
const FIRST_SHARED: usize = 6;

/// Beyond this, all is forgotten: a trace may never repeat itself.
const MOST_BYTES: usize = 8 << 20;
/// What a key takes besides its own bytes, here and as a model.
const BYTES_PER_KEY: usize = 192;

#[derive(Clone, Copy, PartialEq)]
pub enum Records {
    /// The last column is their `extdata`.
    Regions,
    Work,
}

/// A row that SQLite still holds.
pub trait Values {
    fn width(&self) -> usize;
    /// `Some(None)` for NULL, and `None` for any other type.
    fn integer(&self, column: usize) -> Option<Option<i64>>;
    fn bytes(&self, column: usize) -> Option<&[u8]>;
}

pub enum Spotted {
    Repeat(Repeat),
    /// It must be read in full. Later rows may name it as their model, by that number.
    Whole(Option<u32>),
}

/// Of the rows with one key.
struct Known {
    /// `None` if they can differ in more than counts.
    model: Option<u32>,
    /// Where their counts stand.
    gaps: Vec<Gap>,
    /// The index of the key that followed last time. Programs loop, so it mostly follows again.
    next: usize,
}

pub struct Spotter {
    records: Records,
    known: IndexMap<Box<[u8]>, Known, foldhash::fast::RandomState>,
    /// The index of the last row's key.
    last: usize,
    models: u32,
    bytes: usize,
    /// The shared columns, what is left of `extdata` without its counts, and whether it had any.
    key: Vec<u8>,
    counts: Counts,
}

impl Spotter {
    pub fn new(records: Records) -> Self {
        Self {
            records,
            known: IndexMap::default(),
            last: 0,
            models: 0,
            bytes: 0,
            key: Vec::new(),
            counts: Counts::default(),
        }
    }

    /// A row with anything unusual in it is never a repeat, so that reading it names any fault.
    /// A repeat's counts are added to `batch`.
    #[inline]
    pub fn spot(&mut self, row: &impl Values, batch: &mut Batch) -> Spotted {
        self.try_spot(row, batch).unwrap_or(Spotted::Whole(None))
    }

    #[inline]
    fn try_spot(&mut self, row: &impl Values, batch: &mut Batch) -> Option<Spotted> {
        let number = |column| u64::try_from(row.integer(column)?.unwrap_or(0)).ok();
        let id = row.integer(STACK_ID)??.cast_unsigned();
        let (start, end, number) = (number(START)?, number(END)?, number(NUMBER)?);
        let (event, marker) = match self.records {
            Records::Regions => (0, Some(row.width() - 1)),
            Records::Work => (row.integer(EVENT_ID)??, None),
        };
        self.key.clear();
        let mut nulls = 0_u32;
        for column in FIRST_SHARED..marker.unwrap_or(row.width()) {
            let value = row.integer(column)?;
            self.key.extend(value.unwrap_or(0).to_ne_bytes());
            nulls = nulls << 1 | u32::from(value.is_none());
        }
        self.key.extend(nulls.to_ne_bytes());
        let stored = match marker {
            Some(column) => (row.bytes(column)).filter(|bytes| bytes.len() <= MOST_FIELD_BYTES)?,
            None => &[],
        };
        let is_new = self.guess(stored).is_none() && self.look_up(stored).is_none();
        let model = self.known[self.last].model;
        if is_new {
            return Some(Spotted::Whole(model));
        }
        Some(Spotted::Repeat(Repeat {
            model: model?,
            id,
            start,
            end,
            number,
            event,
            counts: batch.add_bytes(|bytes| self.counts.write(bytes)),
        }))
    }

    /// Moves on to the key that is expected, if the row has it. `self.key` holds only its shared columns.
    #[inline]
    fn guess(&mut self, stored: &[u8]) -> Option<()> {
        let next = self.known.get_index(self.last)?.1.next;
        let (key, known) = self.known.get_index(next)?;
        let (_, rest) = key.strip_prefix(&*self.key)?.split_last()?;
        self.counts.split_as(stored, rest, &known.gaps)?;
        self.last = next;
        Some(())
    }

    /// Completes the key, and moves on to it. `None` if it is new.
    fn look_up(&mut self, stored: &[u8]) -> Option<()> {
        let shared = self.key.len();
        self.counts.split(stored, &mut self.key);
        self.key.push(self.counts.is_empty().into());
        let found = self.known.get_index_of(&*self.key);
        let index = found.unwrap_or_else(|| self.learn(shared));
        if let Some((_, before)) = self.known.get_index_mut(self.last) {
            before.next = index;
        }
        self.last = index;
        let (known, gaps) = (&mut self.known[index], self.counts.gaps());
        if gaps.len() > known.gaps.len() {
            self.bytes += (gaps.len() - known.gaps.len()) * size_of::<Gap>();
            known.gaps = gaps.collect();
        }
        found.map(drop)
    }

    /// Gives the key's index. The shared columns take that many of its bytes.
    #[cold]
    fn learn(&mut self, shared: usize) -> usize {
        if self.bytes > MOST_BYTES {
            self.known.clear();
            (self.models, self.bytes) = (0, 0);
        }
        let rest = &self.key[shared..self.key.len() - 1];
        let is_model = self.counts.is_empty() || self.counts.are_of_message(rest);
        let known = Known {
            model: is_model.then_some(self.models),
            gaps: Vec::new(),
            next: 0,
        };
        self.models += u32::from(is_model);
        self.bytes += self.key.len() + BYTES_PER_KEY;
        self.known.insert_full(self.key.as_slice().into(), known).0
    }
}

#[cfg(test)]
mod tests {
    use rusqlite::types::Value::{self, Integer, Null, Real, Text};

    use super::*;

    impl Values for Vec<Value> {
        fn width(&self) -> usize {
            self.len()
        }

        fn integer(&self, column: usize) -> Option<Option<i64>> {
            match self[column] {
                Integer(value) => Some(Some(value)),
                Null => Some(None),
                _ => None,
            }
        }

        fn bytes(&self, column: usize) -> Option<&[u8]> {
            match &self[column] {
                Text(text) => Some(text.as_bytes()),
                _ => None,
            }
        }
    }

    fn region(marker: &str) -> Vec<Value> {
        let mut row = Vec::from([9, 8, 7, 10, 20, 6, 0, 5].map(Integer));
        row.push(Text(format!(r#"{{"message":"{marker}"}}"#)));
        row
    }

    fn spot(spotter: &mut Spotter, row: &Vec<Value>) -> String {
        match spotter.spot(row, &mut Batch::default()) {
            Spotted::Repeat(repeat) => format!("like {}", repeat.model),
            Spotted::Whole(Some(model)) => format!("model {model}"),
            Spotted::Whole(None) => "whole".to_owned(),
        }
    }

    #[test]
    fn markers_repeat_if_only_their_counts_differ() {
        let mut spotter = Spotter::new(Records::Regions);
        for (marker, expected) in [
            ("a:#7@x:1", "model 0"),
            ("a:#8@x:1", "like 0"),
            ("a:#8@x:2", "model 1"),
            ("a:#1@x:2", "model 2"),
            ("a:#1@x:2", "like 2"),
            ("a:#9@x:2", "like 1"),
            ("plain/name:#7@", "whole"),
            ("plain/name:#8@", "whole"),
            ("a:#300@x:1", "like 0"),
            ("plain/name:#1@", "model 3"),
        ] {
            assert_eq!(spot(&mut spotter, &region(marker)), expected, "{marker}");
        }
    }

    #[test]
    fn a_loop_needs_no_search_from_its_third_round() {
        let mut spotter = Spotter::new(Records::Regions);
        for round in 2..6 {
            for (model, name) in ["a", "b", "c"].into_iter().enumerate() {
                let seen = spot(&mut spotter, &region(&format!("{name}:#{round}@x:1")));
                assert!(seen.ends_with(&format!(" {model}")), "{seen}");
                // Only a search adds the marker to the key.
                assert!(round < 4 || !spotter.key.contains(&b'@'));
            }
        }
    }

    #[test]
    fn an_unusual_row_is_no_repeat() {
        let mut spotter = Spotter::new(Records::Regions);
        let usual = region("a:#7@x:1");
        spot(&mut spotter, &usual);
        for (column, value, expected) in [
            (NUMBER, Null, "like 0"),
            (STACK_ID, Integer(-1), "like 0"),
            (STACK_ID, Null, "whole"),
            (START, Integer(-1), "whole"),
            (END, Real(1.5), "whole"),
            (NUMBER, Text("6".into()), "whole"),
            (FIRST_SHARED, Text("0".into()), "whole"),
            (FIRST_SHARED, Null, "model 1"),
            (FIRST_SHARED + 1, Integer(4), "model 2"),
            (8, Null, "whole"),
            (8, Text(" ".repeat(MOST_FIELD_BYTES + 1)), "whole"),
        ] {
            let mut row = usual.clone();
            row[column] = value;
            assert_eq!(spot(&mut spotter, &row), expected, "column {column}");
        }
    }

    #[test]
    fn numbers_start_anew_when_all_is_forgotten() {
        let mut spotter = Spotter::new(Records::Regions);
        let long = |name: &str| region(&name.repeat(MOST_BYTES / 3));
        let seen = ["a", "b", "a", "c", "d", "a", "d"].map(|name| spot(&mut spotter, &long(name)));
        assert_eq!(
            seen.join(", "),
            "model 0, model 1, like 0, model 2, model 0, model 1, like 0"
        );
    }
}
