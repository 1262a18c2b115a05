//! Queries an export. Its tables and columns differ between versions, and an empty table is left out.

use anyhow::{Context, Result, ensure};

use crate::formats::rocpd::read::cells::{Cells, missing};
use crate::formats::rocpd::read::database::Database;
use crate::trace::Time;

pub struct Export<'a> {
    pub database: &'a Database,
    /// The moment from which times count, since 1970.
    base: u64,
}

impl<'a> Export<'a> {
    pub fn new(database: &'a Database) -> Result<Self> {
        let (export, mut base) = (Self { database, base: 0 }, 0);
        export.each("TARGET_INFO_SESSION_START_TIME", "utcEpochNs?", |row| {
            row.number(0).map(|start| base = start)
        })?;
        Ok(Self { database, base })
    }

    /// Hands each row to `take`, with the cells that `columns` names. One that ends in `?` is NULL if
    /// the table lacks it. `@name` is the string whose id is in that column.
    pub fn each(
        &self,
        table: &str,
        columns: &str,
        mut take: impl FnMut(Cells) -> Result<()>,
    ) -> Result<()> {
        if !self.database.has_table(table) {
            return Ok(());
        }
        let connection = &self.database.connection;
        let (mut cells, mut joins) = (Vec::new(), String::new());
        for column in columns.split(' ') {
            let name = column.trim_matches(['@', '?']);
            let is_there = connection.column_exists(None, table, name)?;
            ensure!(
                is_there || column.ends_with('?'),
                "its table {table} has no column {name}"
            );
            cells.push(if !is_there {
                format!("NULL AS `{name}`")
            } else if column.starts_with('@') {
                joins += &format!(" LEFT JOIN StringIds `{name}` ON `{name}`.id = x.`{name}`");
                format!("`{name}`.value AS `{name}`")
            } else {
                format!("x.`{name}` AS `{name}`")
            });
        }
        let sql = format!("SELECT {} FROM `{table}` x{joins}", cells.join(", "));
        let statement = connection.prepare(&sql);
        let mut statement =
            statement.with_context(|| format!("its table {table} cannot be read"))?;
        for (result, number) in statement
            .query_and_then([], |row| take(Cells(row)))?
            .zip(1_u64..)
        {
            result.with_context(|| format!("row {number} of {table}"))?;
        }
        Ok(())
    }

    /// `None` for NULL. With `--ts-normalize`, the export has counted from 1970 itself.
    pub fn moment(&self, row: Cells, column: usize) -> Result<Option<u64>> {
        let absolute = |time: i64| match u64::try_from(time) {
            Ok(time) if time >= self.base => time,
            _ => self.base.saturating_add_signed(time),
        };
        Ok(row.id(column)?.map(absolute))
    }

    /// From the first two columns.
    pub fn time(&self, row: Cells) -> Result<Time> {
        let moment = |column| {
            self.moment(row, column)?
                .ok_or_else(|| row.fault(column, "empty"))
        };
        Ok(Time::between(moment(0)?, moment(1)?))
    }
}

/// The error for a name whose id is in `column`, and not among the strings.
pub fn lost_name(row: Cells, column: usize) -> anyhow::Error {
    match row.id(column) {
        Ok(Some(id)) => missing("StringIds", id),
        _ => row.fault(column, "empty"),
    }
}

/// A `globalTid` or a `globalPid`: 24 bits of the thread, 24 of the process, and then the machine.
#[derive(Clone, Copy)]
pub struct Global(pub u64);

impl Global {
    const BITS: u32 = 24;
    const MASK: u64 = (1 << Self::BITS) - 1;

    pub fn at(row: Cells, column: usize) -> Result<Self> {
        row.bits(column).map(Self)
    }

    /// The same for all threads of a process, and 0 if the export does not tell it.
    pub fn process(self) -> u64 {
        self.0 >> Self::BITS
    }

    pub fn pid(self) -> Option<u64> {
        Some(self.process() & Self::MASK).filter(|&pid| pid != 0)
    }

    pub fn thread(self) -> u32 {
        (self.0 & Self::MASK) as u32
    }
}
