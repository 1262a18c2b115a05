//! Reads a table's rows straight from the pages of a SQLite file, several times faster than a query.
//!
//! It knows only the plain case of <https://sqlite.org/fileformat2.html>. For anything else, damage
//! included, it gives `None`, and the caller asks SQLite.

use std::fs::File;
use std::os::unix::fs::FileExt;

use rusqlite::types::ValueRef;

const INTERIOR: u8 = 5;
const LEAF: u8 = 13;
/// By a value's serial type, for those that are not texts or blobs.
static NUMBER_BYTES: [u8; 10] = [0, 1, 2, 3, 4, 6, 8, 8, 0, 0];
/// SQLite's own limit.
const MOST_LEVELS: usize = 20;
const MOST_RECORD_BYTES: usize = 2 * crate::read::MOST_FIELD_BYTES;

/// Those of a database in UTF-8. Nobody may write to it, and its write-ahead log must be empty.
pub struct Pages {
    file: File,
    size: usize,
    /// Of each page, without the bytes that are reserved at its end.
    usable: usize,
    count: u32,
}

impl Pages {
    /// A file of another kind has no pages.
    pub fn new(file: File) -> Self {
        let mut header = [0; 100];
        let is_utf8 = file.read_exact_at(&mut header, 0).is_ok() && word(&header, 56) == Some(1);
        let size = match half(&header, 16) {
            Some(1) | None => 1 << 16,
            Some(size) => size,
        };
        let usable = size.saturating_sub(header[20].into());
        let count = word(&header, 28).filter(|_| is_utf8 && usable >= 480);
        Self {
            file,
            size,
            usable,
            count: count.unwrap_or(0),
        }
    }

    fn read(&self, number: u32, bytes: &mut Vec<u8>) -> Option<()> {
        // Page 1 is the schema's.
        (2..=self.count).contains(&number).then_some(())?;
        bytes.resize(self.usable, 0);
        let offset = u64::from(number - 1) * self.size as u64;
        self.file.read_exact_at(bytes, offset).ok()
    }

    /// A leaf cell's id and record. `spill` takes a record that continues on other pages.
    #[inline(always)]
    fn row<'a>(&self, mut cell: &'a [u8], spill: &'a mut Vec<u8>) -> Option<Row<'a>> {
        let length = usize::try_from(varint(&mut cell)?).ok()?;
        let id = varint(&mut cell)?.cast_signed();
        let record = if length <= self.usable - 35 {
            cell.get(..length)?
        } else {
            self.gather(cell, length, spill)?;
            spill
        };
        Some(Row { id, record })
    }

    fn gather(&self, start: &[u8], length: usize, record: &mut Vec<u8>) -> Option<()> {
        (length <= MOST_RECORD_BYTES).then_some(())?;
        let least = (self.usable - 12) * 32 / 255 - 23;
        let local = Some(least + (length - least) % (self.usable - 4))
            .filter(|&local| local <= self.usable - 35)
            .unwrap_or(least);
        start.get(..local)?.clone_into(record);
        let (mut next, mut page) = (word(start, local)?, Vec::new());
        while record.len() < length {
            self.read(next, &mut page)?;
            next = word(&page, 0)?;
            record.extend_from_slice(&page[4..self.usable.min(4 + length - record.len())]);
        }
        Some(())
    }
}

/// A page of a table's tree.
#[derive(Default)]
struct Node {
    /// 0 if it holds none.
    number: u32,
    bytes: Vec<u8>,
    cells: usize,
    is_leaf: bool,
}

impl Node {
    fn load(&mut self, pages: &Pages, number: u32) -> Option<()> {
        if number == 0 || self.number != number {
            *self = Self {
                bytes: std::mem::take(&mut self.bytes),
                ..Self::default()
            };
            pages.read(number, &mut self.bytes)?;
            let (kind, cells) = (self.bytes[0], half(&self.bytes, 3)?);
            ([INTERIOR, LEAF].contains(&kind) && cells > 0).then_some(())?;
            (self.number, self.cells, self.is_leaf) = (number, cells, kind == LEAF);
        }
        Some(())
    }

    /// From the cell's start to the page's end.
    #[inline]
    fn cell(&self, index: usize) -> Option<&[u8]> {
        let pointers = if self.is_leaf { 8 } else { 12 };
        let start = half(&self.bytes, pointers + 2 * index)?;
        (index < self.cells && start >= pointers + 2 * self.cells).then_some(())?;
        self.bytes.get(start..)
    }

    /// A row's id, or the highest that a child may hold.
    #[inline]
    fn id(&self, index: usize) -> Option<i64> {
        let mut cell = self.cell(index)?;
        if self.is_leaf {
            varint(&mut cell)?;
        } else {
            cell = cell.get(4..)?;
        }
        varint(&mut cell).map(u64::cast_signed)
    }

    /// There is one more than there are cells.
    fn child(&self, index: usize) -> Option<u32> {
        if index == self.cells {
            word(&self.bytes, 8)
        } else {
            word(self.cell(index)?, 0)
        }
    }

    /// The first cell whose id is not below this one.
    fn search(&self, id: i64) -> Option<usize> {
        let (mut low, mut high) = (0, self.cells);
        while low < high {
            let middle = low.midpoint(high);
            if self.id(middle)? < id {
                low = middle + 1;
            } else {
                high = middle;
            }
        }
        Some(low)
    }
}

/// A table whose rows are stored by their id.
pub struct Tree<'a> {
    pages: &'a Pages,
    root: u32,
    /// The pages that were visited last, from the root down.
    path: [Node; MOST_LEVELS],
    /// The level and the cell of the row that was found last.
    found: (usize, usize),
    spill: Vec<u8>,
}

impl<'a> Tree<'a> {
    pub fn new(pages: &'a Pages, root: u32) -> Self {
        Self {
            pages,
            root,
            path: Default::default(),
            found: (0, 0),
            spill: Vec::new(),
        }
    }

    /// Gives all rows in order of id, until `take` gives `None`.
    pub fn scan(mut self, mut take: impl FnMut(Row) -> Option<()>) -> Option<()> {
        // Rising ids also prove that no page comes twice.
        let mut last = None;
        self.scan_below(self.root, 0, &mut |row| {
            (last.replace(row.id) < Some(row.id)).then_some(())?;
            take(row)
        })
    }

    fn scan_below(
        &mut self,
        page: u32,
        level: usize,
        take: &mut impl FnMut(Row) -> Option<()>,
    ) -> Option<()> {
        let node = self.path.get_mut(level)?;
        node.load(self.pages, page)?;
        if node.is_leaf {
            return (0..node.cells)
                .try_for_each(|index| take(self.pages.row(node.cell(index)?, &mut self.spill)?));
        }
        (0..=node.cells)
            .try_for_each(|index| self.scan_below(self.path[level].child(index)?, level + 1, take))
    }

    /// Quickest for the row after the last one.
    #[inline]
    pub fn find(&mut self, id: i64) -> Option<Row<'_>> {
        let (leaf, next) = (&self.path[self.found.0], self.found.1 + 1);
        self.found = if leaf.is_leaf && leaf.id(next) == Some(id) {
            (self.found.0, next)
        } else {
            self.descend(id)?
        };
        let cell = self.path[self.found.0].cell(self.found.1)?;
        self.pages
            .row(cell, &mut self.spill)
            .filter(|row| row.id == id)
    }

    fn descend(&mut self, id: i64) -> Option<(usize, usize)> {
        let mut page = self.root;
        for (level, node) in self.path.iter_mut().enumerate() {
            node.load(self.pages, page)?;
            let index = node.search(id)?;
            if node.is_leaf {
                return Some((level, index));
            }
            page = node.child(index)?;
        }
        None
    }
}

#[derive(Clone, Copy)]
pub struct Row<'a> {
    pub id: i64,
    record: &'a [u8],
}

impl<'a> Row<'a> {
    /// `places` has an entry for each of the table's columns. `take` gets the values of those that
    /// have a place. A row that was written before a column was added is not plain.
    #[inline]
    pub fn values(
        self,
        places: &[Option<usize>],
        mut take: impl FnMut(usize, ValueRef<'a>),
    ) -> Option<()> {
        let mut types = self.record;
        let (header, mut body) = self
            .record
            .split_at_checked(usize::try_from(varint(&mut types)?).ok()?)?;
        types = header.get(self.record.len() - types.len()..)?;
        for &place in places {
            let kind = usize::try_from(varint(&mut types)?).ok()?;
            let length = match kind {
                0..10 => NUMBER_BYTES[kind].into(),
                _ => kind.checked_sub(12)? / 2,
            };
            let bytes;
            (bytes, body) = body.split_at_checked(length)?;
            let Some(place) = place else {
                continue;
            };
            match kind {
                0 => take(place, ValueRef::Null),
                1..7 => take(place, ValueRef::Integer(signed(bytes))),
                7 => {
                    let number = f64::from_bits(signed(bytes).cast_unsigned());
                    take(
                        place,
                        ValueRef::Real(Some(number).filter(|number| !number.is_nan())?),
                    );
                }
                8 | 9 => take(place, ValueRef::Integer(i64::from(kind == 9))),
                _ if kind % 2 == 0 => take(place, ValueRef::Blob(bytes)),
                _ => take(place, ValueRef::Text(bytes)),
            }
        }
        (types.is_empty() && body.is_empty()).then_some(())
    }
}

#[inline]
fn signed(bytes: &[u8]) -> i64 {
    let first = i64::from(bytes[0].cast_signed());
    bytes[1..]
        .iter()
        .fold(first, |number, &byte| number << 8 | i64::from(byte))
}

#[inline]
fn half(bytes: &[u8], at: usize) -> Option<usize> {
    Some(u16::from_be_bytes(*bytes.get(at..)?.first_chunk()?).into())
}

fn word(bytes: &[u8], at: usize) -> Option<u32> {
    Some(u32::from_be_bytes(*bytes.get(at..)?.first_chunk()?))
}

/// Seven bits from each byte, highest first, but all eight from the ninth.
#[inline(always)]
fn varint(bytes: &mut &[u8]) -> Option<u64> {
    let mut number = u64::from(*bytes.split_off_first()?);
    if number < 0x80 {
        return Some(number);
    }
    number &= 0x7f;
    for _ in 1..8 {
        let byte = *bytes.split_off_first()?;
        number = number << 7 | u64::from(byte & 0x7f);
        if byte < 0x80 {
            return Some(number);
        }
    }
    Some(number << 8 | u64::from(*bytes.split_off_first()?))
}

#[cfg(test)]
mod tests;
