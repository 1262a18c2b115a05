//! Queries one set of rocpd tables. SQLite takes most of the time, so several threads fetch a
//! table's rows, a stretch at a time.

use std::sync::mpsc::channel;

use anyhow::{Context, Result, ensure};
use indicatif::ProgressBar;
use rusqlite::Connection;

use super::batch::{Batch, Cells, Repeat, Row};
use super::fetch::Query;
use super::repeats::Records;
use super::stretches::{Queue, STRETCH_ROWS, Stretches};
use crate::formats::relay::{self, Inlet};

pub const EVENT: &str = "LEFT JOIN `rocpd_event$` e ON e.id = x.event_id";

/// A record, as it is taken in.
pub enum Record<'a, M> {
    Whole(Cells<'a>),
    /// With its call counts, and what was made of its model.
    Repeat(&'a Repeat, &'a [u8], &'a M),
}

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
        self.each_of(None, table, columns, joins, |record| match record {
            Record::Whole(row) => take(row),
            Record::Repeat(..) => unreachable!("only records repeat"),
        })
    }

    /// As [`Self::each`], for `records` whose columns are in the order that [`super::repeats`] has.
    /// `take` gives what it needs to know of a row to take its repeats.
    pub fn each_of<M: Copy>(
        &mut self,
        records: Option<Records>,
        table: &str,
        columns: &str,
        joins: &str,
        mut take: impl FnMut(Record<M>) -> Result<M>,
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
            records,
            has_stretches: stretches.is_some(),
        };
        let (queue, (told, turns)) = (&Queue::new(stretches), channel::<usize>());
        let (mut done, mut reached) = (0_u64, 0);
        let consume = |mut inlets: Vec<Inlet<Batch>>| -> Result<()> {
            let mut models: Vec<Vec<M>> = vec![Vec::new(); inlets.len()];
            // At the end each is asked once more, as one that failed may have had no turn.
            for turn in turns.into_iter().chain(0..inlets.len()) {
                while let Some(batch) = inlets[turn]
                    .next()
                    .with_context(|| format!("after {done} rows of {table}"))?
                {
                    take_batch(batch, &query.names, table, &mut models[turn], &mut take)?;
                    done += batch.len() as u64;
                    let step = batch.reached.saturating_sub(reached);
                    reached += step;
                    self.bar.inc((step as f64 * self.bytes_per_id) as u64);
                    if batch.ends_a_stretch {
                        break;
                    }
                }
            }
            Ok(())
        };
        let counting = self.complete(&format!("SELECT count(*) FROM `{table}$`"));
        let counter = &mut *self.connection;
        let threads = stretches.map_or(1, |_| self.fetchers.len());
        let rows = std::thread::scope(|scope| -> Result<_> {
            let count = move || counter.query_row(&counting, [], |row| row.get::<_, i64>(0));
            let count = stretches
                .map(|_| relay::start_thread(scope, count))
                .transpose()?;
            let inlets = (self.fetchers.iter_mut().zip(0..threads)).map(|(connection, thread)| {
                let share = queue.share(thread, told.clone());
                relay::spawn(scope, move |outlet| query.fetch(connection, share, outlet))
            });
            let inlets = inlets.collect::<Result<_>>()?;
            drop(told);
            consume(inlets)?;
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
        let sql = self.complete(&format!(
            "SELECT rowid FROM `{table}$` WHERE rowid >= ? ORDER BY rowid LIMIT 1 OFFSET {STRETCH_ROWS}"
        ));
        let after = |id| self.connection.query_row(&sql, [id], |row| row.get(0)).ok();
        Stretches::new((first, last), bytes.unsigned_abs(), after)
    }
}

/// `models` holds what `take` made of the models from the batch's thread.
fn take_batch<M: Copy>(
    batch: &Batch,
    names: &[String],
    table: &str,
    models: &mut Vec<M>,
    take: &mut impl FnMut(Record<M>) -> Result<M>,
) -> Result<()> {
    for row in batch.rows(names) {
        match row {
            Row::Repeat(repeat, counts) => {
                take(Record::Repeat(
                    repeat,
                    counts,
                    &models[repeat.model as usize],
                ))?;
            }
            Row::Whole(row, number) => {
                let model = take(Record::Whole(row))
                    .with_context(|| format!("row {} of {table}", row.bits(0).unwrap_or(0)))?;
                if let Some(number) = number {
                    models.truncate(number as usize);
                    models.push(model);
                }
            }
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use rusqlite::types::ValueRef;

    use super::*;

    #[test]
    fn a_model_replaces_the_earlier_one_with_its_number() {
        let mut batch = Batch::default();
        for (id, model) in [(10, 0), (11, 1), (12, 0), (13, 1)] {
            batch.push_whole([ValueRef::Integer(id)].into_iter(), Some(model));
            batch.push_repeat(Repeat {
                model,
                id: 0,
                start: 0,
                end: 0,
                number: 0,
                event: 0,
                counts: (0, 0),
            });
        }
        let mut repeated = Vec::new();
        let mut take = |record: Record<u64>| match record {
            Record::Whole(row) => row.number(0),
            Record::Repeat(_, _, &model) => {
                repeated.push(model);
                Ok(model)
            }
        };
        take_batch(&batch, &["id".into()], "rows", &mut Vec::new(), &mut take).unwrap();
        assert_eq!(repeated, [10, 11, 12, 13]);
    }
}
