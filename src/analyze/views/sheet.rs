//! The rows and columns of a view, before they are spelled out.

use std::cmp::Reverse;

use bytesize::ByteSize;

use super::Sort;
use crate::support::terminal::{Table, duration, scaled, share};

#[derive(Debug, Clone)]
pub enum Cell {
    Text(String),
    Count(u64),
    Time(u64),
    /// A part, and the whole.
    Share(u64, u64),
    Bytes(u64),
    BytesPerSecond(f64),
    /// A counter's value, and its text.
    Reading(f64, String),
    /// The row has no such thing.
    Blank,
    Unknown,
}

impl Cell {
    pub fn text(text: &str) -> Self {
        Self::Text(text.to_owned())
    }

    pub fn time(ns: Option<u64>) -> Self {
        ns.map_or(Self::Unknown, Self::Time)
    }

    /// So many in a second.
    pub fn flops(rate: f64) -> Self {
        Self::Reading(rate.round(), scaled(rate))
    }

    pub fn fraction(fraction: f64) -> Self {
        Self::Share((1e6 * fraction) as u64, 1_000_000)
    }

    fn spelled(self) -> String {
        match self {
            Self::Text(text) | Self::Reading(_, text) => text,
            Self::Count(number) => number.to_string(),
            Self::Time(ns) => duration(ns),
            Self::Share(part, whole) => share(part, whole),
            Self::Bytes(bytes) => ByteSize(bytes).display().si().to_string(),
            Self::BytesPerSecond(rate) => format!("{}/s", ByteSize(rate as u64).display().si()),
            Self::Blank => String::new(),
            Self::Unknown => "N/A".to_owned(),
        }
    }
}

pub struct Column {
    /// As [`Table::new`] takes it; empty for a column that only a file has.
    pub heading: String,
    /// Its name in a file; empty for a column that only text has.
    pub field: String,
}

/// What a row is sorted by.
#[derive(Default)]
pub struct Keys {
    pub time: u64,
    pub own: u64,
    pub host: u64,
    pub calls: u64,
    pub name: String,
}

impl Keys {
    fn size(&self, sort: Sort) -> u64 {
        match sort {
            Sort::Time => self.time,
            Sort::Own => self.own,
            Sort::Host => self.host,
            Sort::Calls => self.calls,
            Sort::Mean => self.time.checked_div(self.calls).unwrap_or(0),
            Sort::Name => 0,
        }
    }
}

pub struct Row {
    /// In a tree, from 0. Parents come first.
    pub depth: usize,
    pub keys: Keys,
    pub cells: Vec<Cell>,
}

#[derive(Default)]
pub struct Sheet {
    pub title: String,
    pub columns: Vec<Column>,
    pub rows: Vec<Row>,
    /// Text indents the last column.
    pub is_tree: bool,
    /// Unless it is sorted, it is cut to its first rows, and not to its largest.
    pub is_sequence: bool,
    hidden: usize,
}

impl Sheet {
    pub fn new(title: String) -> Self {
        Self {
            title,
            ..Self::default()
        }
    }

    /// Each of `cells` has its column's heading and field. All rows must name the same columns.
    pub fn add(&mut self, depth: usize, keys: Keys, cells: Vec<(&str, &str, Cell)>) {
        if self.columns.is_empty() {
            let columns = cells.iter().map(|&(heading, field, _)| Column {
                heading: heading.to_owned(),
                field: field.to_owned(),
            });
            self.columns = columns.collect();
        }
        let cells = cells.iter().map(|(.., cell)| cell.clone()).collect();
        self.rows.push(Row { depth, keys, cells });
    }

    /// Keeps the `most` largest rows, none of which lacks its parent.
    pub(super) fn arranged(mut self, sort: Option<Sort>, most: usize) -> Self {
        if let Some(sort) = sort {
            self.sort(sort);
        }
        if most != usize::MAX {
            let usual = if self.is_sequence {
                Sort::Name
            } else {
                Sort::Time
            };
            let is_shown = self.largest(sort.unwrap_or(usual), most);
            self.hidden = is_shown.iter().filter(|&&is_shown| !is_shown).count();
            let mut is_shown = is_shown.into_iter();
            self.rows.retain(|_| is_shown.next() == Some(true));
        }
        self
    }

    /// Of each row.
    fn parents(&self) -> Vec<Option<usize>> {
        let mut outer = Vec::new();
        let parents = self.rows.iter().enumerate().map(|(index, row)| {
            outer.truncate(row.depth);
            let parent = outer.last().copied();
            outer.push(index);
            parent
        });
        parents.collect()
    }

    /// Among siblings.
    fn sort(&mut self, sort: Sort) {
        let mut order: Vec<_> = (0..self.rows.len()).collect();
        match sort {
            Sort::Name => order.sort_by_key(|&index| &self.rows[index].keys.name),
            _ => order.sort_by_key(|&index| Reverse(self.rows[index].keys.size(sort))),
        }
        let (parents, mut pending) = (self.parents(), Vec::new());
        let mut children = vec![Vec::new(); order.len()];
        for index in order.into_iter().rev() {
            let siblings = parents[index].map_or(&mut pending, |parent| &mut children[parent]);
            siblings.push(index);
        }
        let mut rows: Vec<_> = self.rows.drain(..).map(Some).collect();
        while let Some(index) = pending.pop() {
            self.rows.extend(rows[index].take());
            pending.append(&mut children[index]);
        }
    }

    /// Whether each row is among them.
    fn largest(&self, sort: Sort, most: usize) -> Vec<bool> {
        let mut sizes: Vec<_> = self.rows.iter().map(|row| row.keys.size(sort)).collect();
        // A row is as large as any below it, which needs it to be shown.
        for (index, parent) in self.parents().into_iter().enumerate().rev() {
            if let Some(parent) = parent {
                sizes[parent] = sizes[parent].max(sizes[index]);
            }
        }
        let mut order: Vec<_> = (0..sizes.len()).collect();
        order.sort_by_key(|&index| (Reverse(sizes[index]), self.rows[index].depth));
        let hides_empty = self.is_tree && sizes.iter().any(|&size| size > 0);
        let mut is_shown = vec![false; sizes.len()];
        for index in order.into_iter().take(most) {
            is_shown[index] = sizes[index] > 0 || !hides_empty;
        }
        is_shown
    }

    pub(super) fn text(self) -> String {
        let headings = self.columns.iter().map(|column| &*column.heading);
        let headings: Vec<_> = headings.filter(|heading| !heading.is_empty()).collect();
        let mut table = Table::new(&self.title, &headings, self.rows.len() + self.hidden);
        for row in self.rows {
            let cells = row.cells.into_iter().zip(&self.columns);
            let cells = cells.filter(|(_, column)| !column.heading.is_empty());
            let mut cells: Vec<_> = cells.map(|(cell, _)| cell.spelled()).collect();
            if let Some(name) = cells.last_mut() {
                name.insert_str(0, &"  ".repeat(row.depth));
            }
            table.row(cells);
        }
        table.render()
    }
}
