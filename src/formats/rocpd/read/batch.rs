//! Rows on their way from the thread that fetches them to the one that reads them.

use std::borrow::Cow;
use std::collections::hash_map::Entry::{Occupied, Vacant};

use anyhow::{Result, anyhow, bail, ensure};
use foldhash::HashMap;
use rusqlite::types::ValueRef;
use rusqlite::{OptionalExtension, Statement};

use crate::formats::input::MOST_FIELD_BYTES;

const FULL_ROWS: usize = 8 << 10;
const FULL_CELLS: usize = 16 << 10;
const FULL_BYTES: usize = 1 << 20;

pub fn missing(table: &str, id: i64) -> anyhow::Error {
    anyhow!("it refers to row {id} of {table}, which is missing")
}

#[derive(Clone, Copy)]
enum Cell {
    Null,
    Integer(i64),
    Real(f64),
    /// Its start and its end in the batch's bytes.
    Text(u32, u32),
    TooLong,
    MissingString(i64),
}

impl Cell {
    #[inline(always)]
    fn new(value: ValueRef, all_bytes: &mut Vec<u8>) -> Self {
        match value {
            ValueRef::Null => Self::Null,
            ValueRef::Integer(number) => Self::Integer(number),
            ValueRef::Real(number) => Self::Real(number),
            ValueRef::Text(bytes) | ValueRef::Blob(bytes) if bytes.len() > MOST_FIELD_BYTES => {
                Self::TooLong
            }
            ValueRef::Text(bytes) | ValueRef::Blob(bytes) => {
                let start = all_bytes.len() as u32;
                all_bytes.extend_from_slice(bytes);
                Self::Text(start, all_bytes.len() as u32)
            }
        }
    }
}

/// A record that is like an earlier row from the same thread, but for these values.
pub struct Repeat {
    /// That row's number.
    pub model: u32,
    pub id: u64,
    pub start: u64,
    pub end: u64,
    /// A region's parent, or a kernel's dispatch id.
    pub number: u64,
    /// Only of work.
    pub event: i64,
    /// Their start and their end in the batch's bytes.
    pub counts: (u32, u32),
}

enum Entry {
    /// Its cells are the next ones.
    Whole(Option<u32>),
    Repeat(Repeat),
}

pub enum Row<'a> {
    /// With its number as a model, which replaces that of any earlier row and all above it.
    Whole(Cells<'a>, Option<u32>),
    /// With its call counts.
    Repeat(&'a Repeat, &'a [u8]),
}

#[derive(Default)]
pub struct Batch {
    /// The next rows may come from another thread.
    pub ends_a_stretch: bool,
    /// The id of one of the last rows.
    pub reached: u64,
    entries: Vec<Entry>,
    cells: Vec<Cell>,
    bytes: Vec<u8>,
}

impl Batch {
    pub fn push_whole<'a>(&mut self, row: impl Iterator<Item = ValueRef<'a>>, model: Option<u32>) {
        self.entries.push(Entry::Whole(model));
        self.cells
            .extend(row.map(|value| Cell::new(value, &mut self.bytes)));
    }

    #[inline]
    pub fn push_repeat(&mut self, repeat: Repeat) {
        self.entries.push(Entry::Repeat(repeat));
    }

    /// Gives the start and the end of what `append` adds.
    #[inline]
    pub fn add_bytes(&mut self, append: impl FnOnce(&mut Vec<u8>)) -> (u32, u32) {
        let start = self.bytes.len() as u32;
        append(&mut self.bytes);
        (start, self.bytes.len() as u32)
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    #[inline]
    pub fn is_full(&self) -> bool {
        self.len() >= FULL_ROWS || self.cells.len() >= FULL_CELLS || self.bytes.len() >= FULL_BYTES
    }

    pub fn clear(&mut self) {
        self.entries.clear();
        self.cells.clear();
        self.bytes.clear();
    }

    pub fn rows<'a>(&'a self, names: &'a [String]) -> impl Iterator<Item = Row<'a>> {
        let (mut wholes, bytes) = (self.cells.chunks(names.len()), &*self.bytes);
        self.entries.iter().map(move |entry| match entry {
            Entry::Whole(model) => {
                let cells = wholes.next().expect("each has its cells");
                Row::Whole(
                    Cells {
                        cells,
                        bytes,
                        names,
                    },
                    *model,
                )
            }
            Entry::Repeat(repeat) => {
                let (start, end) = repeat.counts;
                Row::Repeat(repeat, &bytes[start as usize..end as usize])
            }
        })
    }

    /// Replaces the ids in a column with their strings. On failure, the batch ends before that row.
    pub fn look_up_strings(
        &mut self,
        column: usize,
        width: usize,
        lookup: &mut Statement,
    ) -> rusqlite::Result<()> {
        let (mut known, mut last) = (HashMap::default(), None);
        for (whole, cell) in (self.cells.iter_mut().skip(column).step_by(width)).enumerate() {
            let Cell::Integer(id) = *cell else {
                continue;
            };
            *cell = match last {
                Some((last, text)) if last == id => text,
                _ => match known.entry(id) {
                    Occupied(entry) => *entry.get(),
                    Vacant(entry) => {
                        let found = lookup
                            .query_row([id], |row| Ok(Cell::new(row.get_ref(0)?, &mut self.bytes)));
                        match found.optional() {
                            Ok(found) => *entry.insert(found.unwrap_or(Cell::MissingString(id))),
                            Err(error) => {
                                self.end_before(whole, width);
                                return Err(error);
                            }
                        }
                    }
                },
            };
            last = Some((id, *cell));
        }
        Ok(())
    }

    /// Drops the rows from the one that has this index among the whole ones.
    #[cold]
    fn end_before(&mut self, whole: usize, width: usize) {
        let mut wholes = (0..self.len()).filter(|&at| matches!(self.entries[at], Entry::Whole(_)));
        let end = wholes.nth(whole).expect("its cells are there");
        self.entries.truncate(end);
        self.cells.truncate(whole * width);
    }
}

/// One row.
#[derive(Clone, Copy)]
pub struct Cells<'a> {
    cells: &'a [Cell],
    bytes: &'a [u8],
    names: &'a [String],
}

impl<'a> Cells<'a> {
    #[inline]
    pub fn id(self, column: usize) -> Result<Option<i64>> {
        match self.cells[column] {
            Cell::Integer(value) => Ok(Some(value)),
            Cell::Null => Ok(None),
            _ => Err(self.fault(column, "not a whole number")),
        }
    }

    /// NULL is 0.
    #[inline]
    pub fn number(self, column: usize) -> Result<u64> {
        u64::try_from(self.id(column)?.unwrap_or(0)).map_err(|_| self.fault(column, "negative"))
    }

    /// A handle or an address, whose top bit SQLite takes for a sign.
    #[inline]
    pub fn bits(self, column: usize) -> Result<u64> {
        Ok(self.id(column)?.unwrap_or(0).cast_unsigned())
    }

    pub fn small(self, column: usize) -> Result<u32> {
        u32::try_from(self.number(column)?).map_err(|_| self.fault(column, "too large"))
    }

    /// NULL is 0.
    pub fn real(self, column: usize) -> Result<f64> {
        let value = match self.cells[column] {
            Cell::Real(value) => value,
            _ => self.id(column)?.unwrap_or(0) as f64,
        };
        ensure!(value.is_finite(), self.fault(column, "not a finite number"));
        Ok(value)
    }

    /// NULL is empty, and invalid UTF-8 is replaced.
    pub fn text(self, column: usize) -> Result<Cow<'a, str>> {
        Ok(match self.cells[column] {
            Cell::Text(start, end) => {
                let bytes = &self.bytes[start as usize..end as usize];
                str::from_utf8(bytes).map_or_else(|_| String::from_utf8_lossy(bytes), Cow::Borrowed)
            }
            Cell::Null => "".into(),
            Cell::Integer(value) => value.to_string().into(),
            Cell::Real(value) => value.to_string().into(),
            Cell::TooLong => bail!(self.fault(
                column,
                &format!("longer than {} MiB", MOST_FIELD_BYTES >> 20)
            )),
            Cell::MissingString(id) => bail!(missing("rocpd_string", id)),
        })
    }

    /// A text as it is stored, which is quicker than reading it.
    #[inline]
    pub fn bytes(self, column: usize) -> Option<&'a [u8]> {
        match self.cells[column] {
            Cell::Text(start, end) => Some(&self.bytes[start as usize..end as usize]),
            _ => None,
        }
    }

    #[cold]
    #[inline(never)]
    pub fn fault(self, column: usize, what: &str) -> anyhow::Error {
        anyhow!("its `{}` is {what}", self.names[column])
    }
}
