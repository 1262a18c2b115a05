//! Reads the cells of a row, and names the column of one that cannot be right.

use std::borrow::Cow;

use anyhow::{Result, anyhow, bail, ensure};
use rusqlite::Row;
use rusqlite::types::ValueRef;

use crate::formats::input::MOST_FIELD_BYTES;
use crate::support::text;

pub fn missing(table: &str, id: i64) -> anyhow::Error {
    anyhow!("it refers to row {id} of {table}, which is missing")
}

#[derive(Clone, Copy)]
pub struct Cells<'a>(pub &'a Row<'a>);

impl<'a> Cells<'a> {
    #[inline]
    pub fn value(self, column: usize) -> ValueRef<'a> {
        self.0.get_ref_unwrap(column)
    }

    #[inline]
    pub fn id(self, column: usize) -> Result<Option<i64>> {
        match self.value(column) {
            ValueRef::Integer(value) => Ok(Some(value)),
            ValueRef::Null => Ok(None),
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
        let value = match self.value(column) {
            ValueRef::Real(value) => value,
            _ => self.id(column)?.unwrap_or(0) as f64,
        };
        ensure!(value.is_finite(), self.fault(column, "not a finite number"));
        Ok(value)
    }

    /// NULL is empty.
    pub fn text(self, column: usize) -> Result<Cow<'a, str>> {
        Ok(match self.value(column) {
            ValueRef::Text(bytes) | ValueRef::Blob(bytes) if bytes.len() > MOST_FIELD_BYTES => {
                let what = format!("longer than {} MiB", MOST_FIELD_BYTES >> 20);
                bail!(self.fault(column, &what))
            }
            ValueRef::Text(bytes) | ValueRef::Blob(bytes) => text::decode(bytes),
            ValueRef::Null => "".into(),
            ValueRef::Integer(value) => value.to_string().into(),
            ValueRef::Real(value) => value.to_string().into(),
        })
    }

    #[cold]
    pub fn fault(self, column: usize, what: &str) -> anyhow::Error {
        let name = self.0.as_ref().column_name(column).unwrap_or_default();
        anyhow!("its `{name}` is {what}")
    }
}
