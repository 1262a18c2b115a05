//! Queries one set of rocpd tables. SQLite takes most of the time, so several threads fetch a
//! table's rows, a stretch each in turn.

use anyhow::{Context, Result, ensure};
use indicatif::ProgressBar;
use rusqlite::Connection;

use super::batch::{Batch, Cells};
use super::fetch::{Query, Stretches};
use crate::read::relay::{self, Inlet};

pub const EVENT: &str = "LEFT JOIN `rocpd_event$` e ON e.id = x.event_id";

/// The tables whose names have one ending.
pub struct TableSet<'a> {
    pub connection: &'a mut Connection,
    pub fetchers: &'a mut [Connection],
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
        let stretches = self.stretches(table);
        let query = &Query {
            sql,
            lookup,
            names,
            stretches,
        };
        let (mut done, mut reached) = (0_u64, 0);
        let mut consume = |mut inlets: Vec<Inlet<Batch>>| -> Result<()> {
            let (mut turn, threads) = (0, inlets.len());
            while let Some(batch) = inlets[turn]
                .next()
                .with_context(|| format!("after {done} rows of {table}"))?
            {
                let before = reached;
                for row in batch.rows(&query.names) {
                    let id = row.bits(0).unwrap_or(0);
                    take(row).with_context(|| format!("row {id} of {table}"))?;
                    (done, reached) = (done + 1, id.max(reached));
                }
                self.bar
                    .inc(((reached - before) as f64 * self.bytes_per_id) as u64);
                turn = (turn + usize::from(batch.ends_a_stretch)) % threads;
            }
            Ok(())
        };
        let counting = self.complete(&format!("SELECT count(*) FROM `{table}$`"));
        let (counter, threads) = (&mut *self.connection, self.fetchers.len());
        let rows = std::thread::scope(|scope| -> Result<_> {
            let count = move || counter.query_row(&counting, [], |row| row.get::<_, i64>(0));
            let count = stretches.map(|_| scope.spawn(count));
            let inlets = (self.fetchers.iter_mut().zip(0..)).map(|(connection, turn)| {
                relay::spawn(scope, move |outlet| {
                    query.fetch(connection, (turn, threads), outlet)
                })
            });
            consume(inlets.collect())?;
            let rows = count.map(|count| count.join().expect("counting does not panic"));
            (rows.transpose()).with_context(|| format!("it is damaged: {table} cannot be counted"))
        })?;
        // A search by id passes over a row whose id is damaged, where a plain scan would not.
        if let Some(rows) = rows.map(i64::unsigned_abs) {
            ensure!(
                done == rows,
                "it is damaged: {table} has {rows} rows, but its ids lead to {done}"
            );
        }
        Ok(())
    }

    /// `None` if the table is better read in one go.
    fn stretches(&self, table: &str) -> Option<Stretches> {
        let sql = ["min(rowid)", "max(rowid)"]
            .map(|what| format!("(SELECT {what} FROM `{table}$`)"))
            .join(", ");
        let sql = self.complete(&format!(
            "SELECT {sql}, page_count * page_size FROM pragma_page_count, pragma_page_size"
        ));
        let found = self.connection.query_row(&sql, [], |row| row.try_into());
        let (first, last, bytes): (i64, i64, i64) = found.ok()?;
        Stretches::new(first, last, bytes.unsigned_abs())
    }
}
