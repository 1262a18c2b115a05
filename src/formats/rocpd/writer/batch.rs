//! Rows of one table that wait to be inserted together. A statement costs more than its row.

use rusqlite::Connection;
use rusqlite::types::ValueRef;

const ROWS: usize = 128;

/// Each row is some integers, and then perhaps a text.
pub struct Batch {
    /// The statements for one row, and for [`ROWS`].
    sql: [String; 2],
    integers: Vec<i64>,
    /// UTF-8.
    text: Vec<u8>,
    /// Where each row ends in the two.
    ends: Vec<(usize, usize)>,
}

impl Batch {
    /// `fixed` are the columns that have one value in all rows.
    pub fn new(table: &str, fixed: &[(&str, i64)], columns: &str) -> Self {
        let names: String = fixed.iter().map(|(name, _)| format!("{name}, ")).collect();
        let values = fixed.iter().map(|(_, value)| value.to_string());
        let places = columns.split(',').map(|_| "?".to_owned());
        let row = format!("({})", values.chain(places).collect::<Vec<_>>().join(","));
        // `OR FAIL` spares SQLite a journal of its own for each statement.
        let statement = |rows| {
            let rows = vec![row.as_str(); rows].join(",");
            format!("INSERT OR FAIL INTO {table} ({names}{columns}) VALUES {rows}")
        };
        Self {
            sql: [1, ROWS].map(statement),
            integers: Vec::new(),
            text: Vec::new(),
            ends: Vec::new(),
        }
    }

    /// The text of the row that is added next goes at the end of this.
    pub fn text(&mut self) -> &mut Vec<u8> {
        &mut self.text
    }

    pub fn add(
        &mut self,
        connection: &Connection,
        integers: impl IntoIterator<Item = i64>,
    ) -> rusqlite::Result<()> {
        self.integers.extend(integers);
        self.ends.push((self.integers.len(), self.text.len()));
        if self.ends.len() == ROWS {
            self.flush(connection)?;
        }
        Ok(())
    }

    pub fn flush(&mut self, connection: &Connection) -> rusqlite::Result<()> {
        let is_full = self.ends.len() == ROWS;
        let mut start = (0, 0);
        for rows in self.ends.chunks(if is_full { ROWS } else { 1 }) {
            let mut statement = connection.prepare_cached(&self.sql[usize::from(is_full)])?;
            let mut place = 0;
            for &end in rows {
                for &integer in &self.integers[start.0..end.0] {
                    place += 1;
                    statement.raw_bind_parameter(place, integer)?;
                }
                if end.1 > start.1 {
                    place += 1;
                    let text = ValueRef::Text(&self.text[start.1..end.1]);
                    statement.raw_bind_parameter(place, text)?;
                }
                start = end;
            }
            statement.raw_execute()?;
        }
        self.integers.clear();
        self.text.clear();
        self.ends.clear();
        Ok(())
    }
}
