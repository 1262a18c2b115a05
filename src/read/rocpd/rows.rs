//! Queries one set of rocpd tables.
//!
//! SQLite takes about half the time of reading a database, so it runs on a thread of its own, and hands
//! its rows over in batches.

use std::borrow::Cow;
use std::collections::hash_map::Entry;
use std::sync::mpsc::{SyncSender, sync_channel};
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::{Context, Result, anyhow, bail, ensure};
use foldhash::HashMap;
use indicatif::ProgressBar;
use rusqlite::functions::FunctionFlags;
use rusqlite::types::ValueRef;
use rusqlite::{Connection, OptionalExtension, Statement};

use crate::read::MOST_FIELD_BYTES;

const BATCH_ROWS: usize = 2048;
const BATCH_BYTES: usize = 1 << 20;

/// The tables whose names have one ending.
pub struct TableSet<'a> {
    pub connection: &'a mut Connection,
    pub suffix: &'a str,
    pub bar: &'a ProgressBar,
    /// For the bar.
    pub bytes_per_row: u64,
}

pub fn missing(table: &str, id: i64) -> anyhow::Error {
    anyhow!("it refers to row {id} of {table}, which is missing")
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
        let sql = self.complete(&format!("SELECT x.id, {columns} FROM `{table}$` x {joins}"));
        let lookup = self.complete("SELECT string FROM `rocpd_string$` WHERE id = ?");
        let prepared = self
            .connection
            .prepare(&sql)
            .with_context(|| format!("its table {table} is not that of schema 3"))?;
        let names: Vec<String> = prepared.column_names().map(String::from).collect();
        drop(prepared);
        let (connection, names) = (&mut *self.connection, &names);
        std::thread::scope(|scope| {
            let (sender, batches) = sync_channel::<Batch>(4);
            let producer =
                scope.spawn(move || produce(connection, [&sql, &lookup], names, &sender));
            let mut done = 0;
            for batch in batches {
                for cells in batch.cells.chunks(names.len()) {
                    let row = Cells {
                        cells,
                        bytes: &batch.bytes,
                        names,
                    };
                    take(row)
                        .with_context(|| format!("row {} of {table}", row.bits(0).unwrap_or(0)))?;
                    done += 1;
                }
                self.bar
                    .inc((batch.cells.len() / names.len()) as u64 * self.bytes_per_row);
            }
            let produced = producer
                .join()
                .unwrap_or_else(|panic| std::panic::resume_unwind(panic));
            produced.with_context(|| format!("after {done} rows of {table}"))
        })
    }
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

#[derive(Default)]
struct Batch {
    cells: Vec<Cell>,
    bytes: Vec<u8>,
}

impl Batch {
    fn new(columns: usize) -> Self {
        Self {
            cells: Vec::with_capacity(BATCH_ROWS * columns),
            bytes: Vec::with_capacity(BATCH_BYTES / 2),
        }
    }

    fn cell(&mut self, value: ValueRef) -> Cell {
        match value {
            ValueRef::Null => Cell::Null,
            ValueRef::Integer(number) => Cell::Integer(number),
            ValueRef::Real(number) => Cell::Real(number),
            ValueRef::Text(bytes) | ValueRef::Blob(bytes) if bytes.len() > MOST_FIELD_BYTES => {
                Cell::TooLong
            }
            ValueRef::Text(bytes) | ValueRef::Blob(bytes) => {
                let start = self.bytes.len() as u32;
                self.bytes.extend_from_slice(bytes);
                Cell::Text(start, self.bytes.len() as u32)
            }
        }
    }

    /// Replaces the ids in a column with their strings.
    fn look_up_strings(
        &mut self,
        column: usize,
        width: usize,
        lookup: &mut Statement,
    ) -> rusqlite::Result<()> {
        let mut known = HashMap::default();
        for place in (column..self.cells.len()).step_by(width) {
            let Cell::Integer(id) = self.cells[place] else {
                continue;
            };
            self.cells[place] = match known.entry(id) {
                Entry::Occupied(entry) => *entry.get(),
                Entry::Vacant(entry) => {
                    let found = lookup.query_row([id], |row| Ok(self.cell(row.get_ref(0)?)));
                    *entry.insert(found.optional()?.unwrap_or(Cell::MissingString(id)))
                }
            };
        }
        Ok(())
    }
}

/// Stops early if the receiver has.
///
/// Fetching a row's columns one by one costs more than finding the row. So a function in the query's
/// condition takes each row as its arguments, and lets the query yield only when a batch is full.
fn produce(
    connection: &Connection,
    [sql, lookup]: [&str; 2],
    names: &[String],
    sender: &SyncSender<Batch>,
) -> Result<()> {
    let width = names.len();
    let shared = Arc::new(Mutex::new(Batch::new(width)));
    let filling = shared.clone();
    let flags = FunctionFlags::SQLITE_UTF8 | FunctionFlags::SQLITE_DIRECTONLY;
    connection.create_scalar_function("fills_batch", -1, flags, move |row| {
        let mut batch = filling.lock().unwrap_or_else(PoisonError::into_inner);
        for column in 0..width {
            let cell = batch.cell(row.get_raw(column));
            batch.cells.push(cell);
        }
        Ok(batch.cells.len() >= BATCH_ROWS * width || batch.bytes.len() >= BATCH_BYTES)
    })?;
    let columns: Vec<_> = (0..width).map(|column| format!("c{column}")).collect();
    let columns = columns.join(", ");
    let mut statement = connection.prepare(&format!(
        "WITH found ({columns}) AS ({sql}) SELECT 1 FROM found WHERE fills_batch({columns})"
    ))?;
    let (mut full_batches, mut lookup) = (statement.query([])?, connection.prepare(lookup)?);
    loop {
        let is_last = full_batches.next()?.is_none();
        let mut batch = std::mem::replace(
            &mut *shared.lock().unwrap_or_else(PoisonError::into_inner),
            Batch::new(width),
        );
        for column in (0..width).filter(|&column| names[column] == "string") {
            batch.look_up_strings(column, width, &mut lookup)?;
        }
        if sender.send(batch).is_err() || is_last {
            return Ok(());
        }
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

    /// Whether the cell has this very text. That is quicker than reading it.
    pub fn holds(self, column: usize, text: &str) -> bool {
        matches!(self.cells[column], Cell::Text(start, end) if &self.bytes[start as usize..end as usize] == text.as_bytes())
    }

    #[cold]
    pub fn fault(self, column: usize, what: &str) -> anyhow::Error {
        anyhow!("its `{}` is {what}", self.names[column])
    }
}
