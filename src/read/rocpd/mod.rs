//! Reads rocpd databases, ours or AMD's.
//!
//! It reads the tables and not the views, which silently drop a row that refers to something missing.

mod info;
mod records;

use std::borrow::Cow;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use indicatif::ProgressBar;
use rusqlite::Row;
use rusqlite::types::ValueRef;

use super::MOST_FIELD_BYTES;
use super::sqlite::Database;
use crate::trace::{Draft, Tables};

pub fn read(
    path: &Path,
    database: &Database,
    tables: &mut Tables,
    bar: &ProgressBar,
) -> Result<Vec<Draft>> {
    let suffixes = database.suffixes();
    let mut drafts = Vec::new();
    for suffix in &suffixes {
        let mut set = TableSet {
            database,
            suffix,
            bar,
            bytes_per_row: 0,
        };
        let events = set.last_id("rocpd_event")?.max(1);
        set.bytes_per_row = super::size(path) / suffixes.len() as u64 / events;
        let info = info::Info::read(&set, path, tables)?;
        drafts.extend(records::read(&set, info, tables)?);
    }
    Ok(drafts)
}

/// The tables whose names have one ending.
struct TableSet<'a> {
    database: &'a Database,
    suffix: &'a str,
    bar: &'a ProgressBar,
    bytes_per_row: u64,
}

impl TableSet<'_> {
    /// Fills in the ending, for which `sql` has `$` within a quoted name.
    fn complete(&self, sql: &str) -> String {
        sql.replace("$`", &format!("{}`", self.suffix.replace('`', "``")))
    }

    fn last_id(&self, table: &str) -> Result<u64> {
        let sql = self.complete(&format!("SELECT max(id) FROM `{table}$`"));
        let last: Option<i64> = self
            .database
            .connection
            .query_row(&sql, [], |row| row.get(0))?;
        Ok(last.map_or(0, i64::unsigned_abs))
    }

    /// Runs `SELECT x.id, {columns} FROM {table} x {joins}`.
    fn each(
        &self,
        table: &str,
        columns: &str,
        joins: &str,
        mut take: impl FnMut(Cells) -> Result<()>,
    ) -> Result<()> {
        const ROWS_PER_TICK: u64 = 4096;
        let sql = self.complete(&format!("SELECT x.id, {columns} FROM `{table}$` x {joins}"));
        let mut statement = (self.database.connection.prepare(&sql))
            .with_context(|| format!("its table {table} is not that of schema 3"))?;
        let mut rows = statement.query([])?;
        let mut done = 0;
        while let Some(row) = rows
            .next()
            .with_context(|| format!("after {done} rows of {table}"))?
        {
            take(Cells(row))
                .with_context(|| format!("row {} of {table}", row.get(0).unwrap_or(0_i64)))?;
            done += 1;
            if done % ROWS_PER_TICK == 0 {
                self.bar.inc(ROWS_PER_TICK * self.bytes_per_row);
            }
        }
        Ok(())
    }
}

#[derive(Clone, Copy)]
struct Cells<'a>(&'a Row<'a>);

impl<'a> Cells<'a> {
    fn id(self, column: usize) -> Result<Option<i64>> {
        match self.0.get_ref(column)? {
            ValueRef::Integer(value) => Ok(Some(value)),
            ValueRef::Null => Ok(None),
            _ => bail!("its `{}` is not a whole number", self.name(column)),
        }
    }

    /// NULL is 0.
    fn number(self, column: usize) -> Result<u64> {
        let value = self.id(column)?.unwrap_or(0);
        u64::try_from(value)
            .map_err(|_| anyhow::anyhow!("its `{}` is negative: {value}", self.name(column)))
    }

    /// A handle or an address, whose top bit SQLite takes for a sign.
    fn bits(self, column: usize) -> Result<u64> {
        Ok(self.id(column)?.unwrap_or(0).cast_unsigned())
    }

    fn small(self, column: usize) -> Result<u32> {
        u32::try_from(self.number(column)?)
            .with_context(|| format!("its `{}` is too large", self.name(column)))
    }

    /// NULL is empty, and invalid UTF-8 is replaced.
    fn text(self, column: usize) -> Result<Cow<'a, str>> {
        let bytes = match self.0.get_ref(column)? {
            ValueRef::Text(bytes) | ValueRef::Blob(bytes) => bytes,
            ValueRef::Integer(value) => return Ok(value.to_string().into()),
            ValueRef::Real(value) => return Ok(value.to_string().into()),
            ValueRef::Null => b"",
        };
        ensure!(
            bytes.len() <= MOST_FIELD_BYTES,
            "its `{}` is longer than {} MiB",
            self.name(column),
            MOST_FIELD_BYTES >> 20
        );
        Ok(str::from_utf8(bytes).map_or_else(|_| String::from_utf8_lossy(bytes), Cow::Borrowed))
    }

    fn name(self, column: usize) -> &'a str {
        self.0.as_ref().column_name(column).unwrap_or_default()
    }
}
