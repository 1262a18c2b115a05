//! Queries one set of rocpd tables. SQLite takes most of the time, so several threads read a large
//! table, a stretch of its ids at a time.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard};

use anyhow::{Context, Result, ensure};
use foldhash::HashMap;
use indicatif::ProgressBar;
use rayon::ThreadPool;
use rayon::prelude::*;
use rusqlite::Connection;

use super::cells::{Cells, missing};

const MOST_STRINGS: usize = 256;
const MOST_STRETCHES: u64 = 1024;
/// Fewer are not worth a query of their own.
const LEAST_IDS: u64 = 4096;

pub fn lock<T>(shared: &Mutex<T>) -> MutexGuard<'_, T> {
    shared.lock().expect("no other reader has panicked")
}

/// The tables whose names have one ending.
pub struct TableSet<'a> {
    pub connection: &'a mut Connection,
    /// One for each thread of `pool`.
    pub fetchers: &'a mut [Connection],
    pub pool: &'a ThreadPool,
    pub suffix: &'a str,
    pub bar: &'a ProgressBar,
    /// How far the bar moves as a table's ids rise by one.
    pub bytes_per_id: f64,
}

/// The table `rocpd_string`, through one thread's connection.
pub struct Strings<'a> {
    connection: &'a Connection,
    lookup: &'a str,
    /// The first that were asked for. Nearly all rows name a few categories and functions.
    known: RefCell<HashMap<i64, String>>,
}

impl Strings<'_> {
    /// The string whose id is in that column. NULL is empty.
    pub fn get(&self, row: Cells, column: usize) -> Result<String> {
        let Some(id) = row.id(column)? else {
            return Ok(String::new());
        };
        let mut known = self.known.borrow_mut();
        if let Some(string) = known.get(&id) {
            return Ok(string.clone());
        }
        let mut statement = self.connection.prepare_cached(self.lookup)?;
        let mut found = statement.query([id])?;
        let string = found.next()?.ok_or_else(|| missing("rocpd_string", id))?;
        let string = Cells(string).text(0)?.into_owned();
        if known.len() < MOST_STRINGS {
            known.insert(id, string.clone());
        }
        Ok(string)
    }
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

    fn select(&self, table: &str, columns: &str, joins: &str) -> Result<String> {
        let sql = self.complete(&format!("SELECT x.id, {columns} FROM `{table}$` x {joins}"));
        (self.connection.prepare(&sql))
            .with_context(|| format!("its table {table} is not that of schema 3"))?;
        Ok(sql)
    }

    /// Hands each row of a small table to `take`. Its id is column 0, and `columns` follow.
    pub fn each(
        &self,
        table: &str,
        columns: &str,
        take: impl FnMut(Cells) -> Result<()>,
    ) -> Result<()> {
        let sql = self.select(table, columns, "")?;
        scan(self.connection, &sql, table, take).add_to(&mut 0, table)
    }

    /// As [`Self::each`], for a large table, which `joins` call `x`.
    ///
    /// On any thread, `read` adds each row of a stretch to a batch, and may keep what it learns in that
    /// thread's `Memory`. `take` gets the batches in the table's order, and the error is the first in
    /// that order. So the number of threads makes no difference.
    pub fn in_stretches<Memory: Default, Batch: Default + Send>(
        &mut self,
        (table, columns, joins): (&str, &str, &str),
        read: impl Fn(Cells, &Strings, &mut Memory, &mut Batch) -> Result<()> + Sync,
        take: impl FnMut(Batch) + Send,
    ) -> Result<()> {
        let sql = self.select(table, columns, joins)?;
        let lookup = &self.complete("SELECT string FROM `rocpd_string$` WHERE id = ?");
        let counting = self.complete(&format!("SELECT count(*) FROM `{table}$`"));
        let (bar, bytes_per_id) = (self.bar, self.bytes_per_id);
        let left = Mutex::new(self.stretches(table).into_iter().enumerate());
        let next = || lock(&left).next();
        // The stretches that wait for an earlier one, the number of that one, and the rows before it.
        let (mut waiting, mut due, mut done, mut take) = (BTreeMap::new(), 0, 0, take);
        let deliver = Mutex::new(|number, batch, scanned: Scanned| -> Result<()> {
            waiting.insert(number, (batch, scanned));
            while let Some((batch, scanned)) = waiting.remove(&due) {
                scanned.add_to(&mut done, table)?;
                take(batch);
                due += 1;
            }
            Ok(())
        });
        let fetch = |connection: &mut Connection| -> Result<()> {
            let (known, mut memory) = (RefCell::default(), Memory::default());
            let strings = Strings {
                connection,
                lookup,
                known,
            };
            while let Some((number, (condition, ids))) = next() {
                let mut batch = Batch::default();
                let scanned = scan(connection, &format!("{sql} {condition}"), table, |row| {
                    read(row, &strings, &mut memory, &mut batch)
                });
                if scanned.result.is_err() {
                    // No later stretch is needed.
                    lock(&left).by_ref().for_each(drop);
                }
                lock(&deliver)(number, batch, scanned)?;
                bar.inc((ids as f64 * bytes_per_id) as u64);
            }
            Ok(())
        };
        let (fetchers, counter) = (&mut *self.fetchers, &mut *self.connection);
        let (fetched, rows) = self.pool.join(
            || fetchers.par_iter_mut().try_for_each(fetch),
            move || counter.query_row(&counting, [], |row| row.get::<_, i64>(0)),
        );
        fetched?;
        // A search by id passes over a row whose id is damaged, where a plain scan would not.
        let rows = rows.with_context(|| format!("it is damaged: {table} cannot be counted"))?;
        ensure!(
            done == rows,
            "it is damaged: {table} has {rows} rows, but its ids lead to {done}"
        );
        Ok(())
    }

    /// The condition that selects each stretch, and its number of ids.
    fn stretches(&self, table: &str) -> Vec<(String, u64)> {
        let sql = self.complete(&format!(
            "SELECT (SELECT min(rowid) FROM `{table}$`), (SELECT max(rowid) FROM `{table}$`)"
        ));
        let ends = self.connection.query_row(&sql, [], |row| row.try_into());
        let (first, last): (i64, i64) = ends.unwrap_or_default();
        let all = last.abs_diff(first);
        if all < LEAST_IDS {
            return vec![(String::new(), all)];
        }
        let ids = all.div_ceil(MOST_STRETCHES).max(LEAST_IDS);
        let stretch = |start: i64| {
            let end = start.saturating_add_unsigned(ids - 1);
            (format!("WHERE x.rowid BETWEEN {start} AND {end}"), ids)
        };
        (first..=last).step_by(ids as usize).map(stretch).collect()
    }
}

/// How far a query came.
struct Scanned {
    rows: i64,
    result: Result<()>,
}

impl Scanned {
    /// Adds its rows to those that are `done`. An error of SQLite's has no row, and is placed by them.
    fn add_to(self, done: &mut i64, table: &str) -> Result<()> {
        *done += self.rows;
        match self.result {
            Err(error) if error.is::<rusqlite::Error>() => {
                Err(error.context(format!("after {done} rows of {table}")))
            }
            result => result,
        }
    }
}

fn scan(
    connection: &Connection,
    sql: &str,
    table: &str,
    mut take: impl FnMut(Cells) -> Result<()>,
) -> Scanned {
    let mut rows = 0;
    let mut run = || {
        let mut statement = connection.prepare(sql)?;
        let mut found = statement.query([])?;
        while let Some(row) = found.next()?.map(Cells) {
            take(row).with_context(|| format!("row {} of {table}", row.bits(0).unwrap_or(0)))?;
            rows += 1;
        }
        Ok(())
    };
    let result = run();
    Scanned { rows, result }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Reads the ids of 50,000 rows, with gaps between them, on that many threads.
    fn ids(threads: usize, is_faulty: fn(u64) -> bool) -> Result<Vec<u64>> {
        let file = tempfile::NamedTempFile::new()?;
        let open = || Connection::open(file.path()).unwrap();
        open().execute_batch(
            "CREATE TABLE rows_a (id INTEGER PRIMARY KEY);
             WITH RECURSIVE ids (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM ids WHERE n < 50000)
             INSERT INTO rows_a SELECT 3 * n FROM ids",
        )?;
        let mut set = TableSet {
            connection: &mut open(),
            fetchers: &mut Vec::from_iter((0..threads).map(|_| open())),
            pool: &rayon::ThreadPoolBuilder::new()
                .num_threads(threads)
                .build()?,
            suffix: "_a",
            bar: &ProgressBar::hidden(),
            bytes_per_id: 0.0,
        };
        let mut all = Vec::new();
        let read = |row: Cells, _: &Strings, (): &mut (), batch: &mut Vec<u64>| {
            ensure!(!is_faulty(row.number(0)?), "it is faulty");
            row.number(0).map(|id| batch.push(id))
        };
        set.in_stretches(("rows", "0", ""), read, |batch| all.extend(batch))?;
        Ok(all)
    }

    #[test]
    fn the_rows_and_the_first_fault_are_the_same_on_any_number_of_threads() {
        for threads in [1, 3, 8] {
            let all = ids(threads, |_| false).unwrap();
            assert!(all.into_iter().eq((1..=50_000).map(|n| 3 * n)));
            let error = ids(threads, |id| id >= 81_000).unwrap_err();
            assert_eq!(format!("{error:#}"), "row 81000 of rows: it is faulty");
        }
    }
}
