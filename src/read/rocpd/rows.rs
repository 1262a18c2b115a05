//! Queries one set of rocpd tables. A thread of its own fetches the rows, and hands them over in batches.

use std::sync::{Arc, Mutex, PoisonError};

use anyhow::{Context, Result};
use indicatif::ProgressBar;
use rusqlite::functions::FunctionFlags;
use rusqlite::{Connection, Statement};

use super::batch::{Batch, Cells};
use crate::read::relay::{Outlet, relay};

pub const EVENT: &str = "LEFT JOIN `rocpd_event$` e ON e.id = x.event_id";

/// The tables whose names have one ending.
pub struct TableSet<'a> {
    pub connection: &'a mut Connection,
    pub suffix: &'a str,
    pub bar: &'a ProgressBar,
    /// How far the bar moves as a table's ids rise by one.
    pub bytes_per_id: f64,
}

impl TableSet<'_> {
    /// Fills in the ending, for which `sql` has `$` within a quoted name.
    fn complete(&self, sql: &str) -> String {
        sql.replace("$`", &format!("{}`", self.suffix.replace('`', "``")))
    }

    pub fn last_id(&self, table: &str) -> Result<u64> {
        let sql = self.complete(&format!("SELECT max(id) FROM `{table}$`"));
        let last: Option<i64> = self.connection.query_row(&sql, [], |row| row.get(0))?;
        Ok(last.map_or(0, i64::unsigned_abs))
    }

    /// Runs `SELECT x.id, {columns} FROM {table} x {joins}`. A column named `string` holds an id of
    /// `rocpd_string`, and arrives as that text.
    pub fn each(
        &mut self,
        table: &str,
        columns: &str,
        joins: &str,
        mut take: impl FnMut(Cells) -> Result<()>,
    ) -> Result<()> {
        let columns = format!("x.id, {columns}");
        let sql = self.complete(&format!("SELECT {columns} FROM `{table}$` x {joins}"));
        let lookup = self.complete("SELECT string FROM `rocpd_string$` WHERE id = ?");
        let prepared = self
            .connection
            .prepare(&sql)
            .with_context(|| format!("its table {table} is not that of schema 3"))?;
        let names: Vec<String> = prepared.column_names().map(String::from).collect();
        drop(prepared);
        let (connection, names) = (&mut *self.connection, &names);
        relay(
            move |outlet| {
                let lookup = connection.prepare(&lookup)?;
                produce(
                    connection,
                    &sql,
                    Finisher {
                        names,
                        lookup,
                        outlet,
                    },
                )
            },
            |mut inlet| {
                let (mut done, mut reached) = (0_u64, 0);
                while let Some(batch) = inlet
                    .next()
                    .with_context(|| format!("after {done} rows of {table}"))?
                {
                    let before = reached;
                    for row in batch.rows(names) {
                        let id = row.bits(0).unwrap_or(0);
                        take(row).with_context(|| format!("row {id} of {table}"))?;
                        (done, reached) = (done + 1, id.max(reached));
                    }
                    self.bar
                        .inc(((reached - before) as f64 * self.bytes_per_id) as u64);
                }
                Ok(())
            },
        )
    }
}

/// Fills in a batch's strings on its way out.
struct Finisher<'a> {
    /// Of the columns.
    names: &'a [String],
    /// Finds a string by its id.
    lookup: Statement<'a>,
    outlet: &'a Outlet<Batch>,
}

impl Finisher<'_> {
    /// Leaves `batch` empty.
    fn pass_on(&mut self, batch: &mut Batch) -> Result<()> {
        let width = self.names.len();
        for column in (0..width).filter(|&column| self.names[column] == "string") {
            batch.look_up_strings(column, width, &mut self.lookup)?;
        }
        self.outlet.pass(batch)?;
        batch.clear();
        Ok(())
    }
}

/// Fetching a row's columns one by one costs more than finding the row. So a function in the query's
/// condition takes each row as its arguments, and lets the query yield only when a batch is full.
fn produce(connection: &Connection, sql: &str, mut finisher: Finisher) -> Result<()> {
    let width = finisher.names.len();
    let shared = Arc::new(Mutex::new(Batch::default()));
    let filling = shared.clone();
    let flags = FunctionFlags::SQLITE_UTF8 | FunctionFlags::SQLITE_DIRECTONLY;
    connection.create_scalar_function("fills_batch", -1, flags, move |row| {
        let mut batch = filling.lock().unwrap_or_else(PoisonError::into_inner);
        batch.push((0..width).map(|column| row.get_raw(column)));
        Ok(batch.is_full())
    })?;
    let columns: Vec<_> = (0..width).map(|column| format!("c{column}")).collect();
    let columns = columns.join(", ");
    let mut statement = connection.prepare(&format!(
        "WITH found ({columns}) AS ({sql}) SELECT 1 FROM found WHERE fills_batch({columns})"
    ))?;
    let mut full_batches = statement.query([])?;
    loop {
        let is_last = full_batches.next()?.is_none();
        finisher.pass_on(&mut shared.lock().unwrap_or_else(PoisonError::into_inner))?;
        if is_last {
            return Ok(());
        }
    }
}
