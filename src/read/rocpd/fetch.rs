//! One thread's share of a query's rows, fetched in batches.

use std::sync::{Arc, Mutex, PoisonError};

use anyhow::Result;
use rusqlite::functions::FunctionFlags;
use rusqlite::{Connection, params_from_iter};

use super::batch::Batch;
use crate::read::relay::Outlet;

/// Few enough for a thread to hand over a whole stretch while another's is being read.
const STRETCH_IDS: usize = 4096;

/// A table's row ids, cut into equal parts.
#[derive(Clone, Copy)]
pub struct Stretches {
    first: i64,
    last: i64,
}

impl Stretches {
    /// With more ids than the file has bytes, nearly all stretches would be empty.
    pub fn new(first: i64, last: i64, file_bytes: u64) -> Option<Self> {
        let ids = last.abs_diff(first);
        let is_worth_it = ids > STRETCH_IDS as u64 && ids < file_bytes;
        is_worth_it.then_some(Self { first, last })
    }

    /// The first and the last id of each.
    fn bounds(self) -> impl Iterator<Item = Vec<i64>> {
        let starts = (self.first..=self.last).step_by(STRETCH_IDS);
        starts.map(|start| vec![start, start.saturating_add(STRETCH_IDS as i64 - 1)])
    }
}

pub struct Query {
    /// It calls its table `x`, and has no condition.
    pub sql: String,
    /// Finds a string by its id.
    pub lookup: String,
    /// Of the columns.
    pub names: Vec<String>,
    pub stretches: Option<Stretches>,
}

impl Query {
    /// Of every `threads` stretches, fetches number `turn`. Without stretches, all rows are one.
    ///
    /// Fetching a row's columns one by one costs more than finding the row. So a function in the
    /// condition takes each row as its arguments, and lets the query yield only when a batch is full.
    pub fn fetch(
        &self,
        connection: &Connection,
        (turn, threads): (usize, usize),
        outlet: &Outlet<Batch>,
    ) -> Result<()> {
        let width = self.names.len();
        let shared = Arc::new(Mutex::new(Batch::default()));
        let filling = shared.clone();
        let flags = FunctionFlags::SQLITE_UTF8 | FunctionFlags::SQLITE_DIRECTONLY;
        connection.create_scalar_function("fills_batch", -1, flags, move |row| {
            let mut batch = filling.lock().unwrap_or_else(PoisonError::into_inner);
            batch.push((0..width).map(|column| row.get_raw(column)));
            Ok(batch.is_full())
        })?;
        let (condition, all_bounds) = match self.stretches {
            Some(stretches) => (
                "WHERE x.rowid BETWEEN ? AND ?",
                stretches.bounds().collect(),
            ),
            None => ("", vec![Vec::new()]),
        };
        let columns: Vec<_> = (0..width).map(|column| format!("c{column}")).collect();
        let (sql, columns) = (&self.sql, columns.join(", "));
        let mut statement = connection.prepare(&format!(
            "WITH found ({columns}) AS ({sql} {condition}) SELECT 1 FROM found WHERE fills_batch({columns})"
        ))?;
        let mut lookup = connection.prepare(&self.lookup)?;
        for bounds in all_bounds.iter().skip(turn).step_by(threads) {
            let mut full_batches = statement.query(params_from_iter(bounds))?;
            let mut is_last = false;
            while !is_last {
                is_last = full_batches.next()?.is_none();
                let mut batch = shared.lock().unwrap_or_else(PoisonError::into_inner);
                for column in (0..width).filter(|&column| self.names[column] == "string") {
                    batch.look_up_strings(column, width, &mut lookup)?;
                }
                batch.ends_a_stretch = is_last;
                outlet.pass(&mut batch)?;
                batch.clear();
            }
        }
        Ok(())
    }
}
