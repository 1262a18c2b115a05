//! One thread's share of a query's rows, fetched in batches.

use std::cell::RefCell;

use anyhow::Result;
use rusqlite::functions::{Context, FunctionFlags};
use rusqlite::{Connection, Statement, ffi, params_from_iter};

use super::batch::Batch;
use super::repeats::{Records, Spotted, Spotter, Values};
use crate::formats::relay::Outlet;

/// How often a row's id is noted, to show progress.
const ROWS_PER_NOTE: usize = 256;

thread_local! {
    /// Where a query's function puts the rows. The function cannot borrow, and a lock would cost at each row.
    static FILLING: RefCell<(Batch, Option<Spotter>)> = RefCell::default();
}

pub struct Query {
    /// It calls its table `x`, and has no condition.
    pub sql: String,
    /// Finds a string by its id.
    pub lookup: String,
    /// Of the columns.
    pub names: Vec<String>,
    /// What its rows are, if they can be repeats.
    pub records: Option<Records>,
    pub has_stretches: bool,
}

impl Query {
    /// Fetches the stretches with these bounds.
    ///
    /// Fetching a row's columns one by one costs more than finding the row. So a function in the
    /// condition takes each row as its arguments, and lets the query yield only when a batch is full.
    pub fn fetch(
        &self,
        connection: &Connection,
        stretches: impl Iterator<Item = Vec<i64>>,
        outlet: &Outlet<Batch>,
    ) -> Result<()> {
        let width = self.names.len();
        FILLING.set((Batch::default(), self.records.map(Spotter::new)));
        let flags = FunctionFlags::SQLITE_UTF8 | FunctionFlags::SQLITE_DIRECTONLY;
        connection.create_scalar_function("fills_batch", -1, flags, |row| Ok(fills_batch(row)))?;
        let condition = if self.has_stretches {
            "WHERE x.rowid BETWEEN ? AND ?"
        } else {
            ""
        };
        let columns: Vec<_> = (0..width).map(|column| format!("c{column}")).collect();
        // Last first: `extdata` ends its row, and SQLite then decodes that row's header in one go.
        let arguments = Vec::from_iter(columns.iter().rev().cloned()).join(", ");
        let (sql, columns) = (&self.sql, columns.join(", "));
        let mut statement = connection.prepare(&format!(
            "WITH found ({columns}) AS ({sql} {condition}) SELECT 1 FROM found WHERE fills_batch({arguments})"
        ))?;
        let mut lookup = connection.prepare(&self.lookup)?;
        for bounds in stretches {
            let mut full_batches = statement.query(params_from_iter(bounds))?;
            let mut is_last = false;
            while !is_last {
                let step = full_batches.next().map(|row| row.is_none());
                is_last = step == Ok(true);
                // The rows before a failure are passed on too, so that the error does not depend on
                // where a batch began.
                FILLING.with_borrow_mut(|(batch, _)| -> Result<()> {
                    let looked_up = self.look_up_strings(batch, &mut lookup);
                    batch.ends_a_stretch = is_last && looked_up.is_ok();
                    outlet.pass(batch)?;
                    batch.clear();
                    Ok(looked_up?)
                })?;
                step?;
            }
        }
        Ok(())
    }

    /// On failure, the batch keeps the rows before the first whose strings cannot be read.
    fn look_up_strings(&self, batch: &mut Batch, lookup: &mut Statement) -> rusqlite::Result<()> {
        let (width, mut result) = (self.names.len(), Ok(()));
        for column in (0..width).filter(|&column| self.names[column] == "string") {
            // A further failure is in an earlier row.
            result = batch.look_up_strings(column, width, lookup).and(result);
        }
        result
    }
}

/// Adds a row, and tells whether the batch is full.
#[inline]
fn fills_batch(row: &Context) -> bool {
    FILLING.with_borrow_mut(|(batch, spotter)| {
        if batch.len().is_multiple_of(ROWS_PER_NOTE) {
            batch.reached = row.integer(0).flatten().unwrap_or(0).cast_unsigned();
        }
        let spotted = spotter.as_mut().map(|spotter| spotter.spot(row, batch));
        match spotted.unwrap_or(Spotted::Whole(None)) {
            Spotted::Repeat(repeat) => batch.push_repeat(repeat),
            Spotted::Whole(model) => {
                batch.push_whole((0..row.len()).rev().map(|at| row.get_raw(at)), model)
            }
        }
        batch.is_full()
    })
}

/// `get_raw` would cost more than SQLite takes to decode a value, so these ask SQLite itself.
impl Values for Context<'_> {
    fn width(&self) -> usize {
        self.len()
    }

    #[inline(always)]
    fn integer(&self, column: usize) -> Option<Option<i64>> {
        let value = argument(self, column);
        // SAFETY: it is an argument of the function that is running.
        unsafe {
            match ffi::sqlite3_value_type(value) {
                ffi::SQLITE_INTEGER => Some(Some(ffi::sqlite3_value_int64(value))),
                ffi::SQLITE_NULL => Some(None),
                _ => None,
            }
        }
    }

    #[inline(always)]
    fn bytes(&self, column: usize) -> Option<&[u8]> {
        let value = argument(self, column);
        // SAFETY: as above. SQLite keeps that many bytes there until the function returns or the value
        // is converted. It is only ever asked for as the type that it has, and text only as UTF-8.
        unsafe {
            let start = match ffi::sqlite3_value_type(value) {
                ffi::SQLITE_TEXT => ffi::sqlite3_value_text(value),
                ffi::SQLITE_BLOB => ffi::sqlite3_value_blob(value).cast(),
                _ => return None,
            };
            let length = usize::try_from(ffi::sqlite3_value_bytes(value)).ok()?;
            (!start.is_null()).then(|| std::slice::from_raw_parts(start, length))
        }
    }
}

/// rusqlite's `RawValue` is a transparent `sqlite3_value`.
#[inline(always)]
fn argument(row: &Context, column: usize) -> *mut ffi::sqlite3_value {
    std::ptr::from_ref(&row[row.len() - 1 - column])
        .cast_mut()
        .cast()
}
