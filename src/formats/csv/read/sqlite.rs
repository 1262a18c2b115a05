//! Reads a SQLite file that has only the two views which rocprof-compute queries, stored as tables.

use std::path::Path;

use anyhow::{Context, Result};

use super::Run;
use super::columns::{Columns, Row};
use crate::formats::rocpd::read::cells::Cells;
use crate::formats::rocpd::read::database::Database;
use crate::trace::{Draft, Tables};

/// The link between the two is `stack_id`. Their own correlation id is the external one.
const QUERIES: [(&str, &str); 2] = [
    (
        "regions",
        "category AS Domain, extdata ->> 'message' AS Function, pid, tid, stack_id AS Correlation_Id, guid, \
         start AS Start_Timestamp, end AS End_Timestamp",
    ),
    (
        "counters_collection",
        "agent_id, guid, stack_id AS Correlation_Id, dispatch_id, pid, grid_size, workgroup_size, lds_block_size, \
         scratch_size, vgpr_count, accum_vgpr_count, sgpr_count, kernel_name, start AS Start_Timestamp, \
         end AS End_Timestamp, counter_name, value AS Counter_Value",
    ),
];

pub fn read(path: &Path, database: &Database, tables: &mut Tables) -> Result<Vec<Draft>> {
    let mut run = Run::default();
    for (table, selection) in QUERIES.into_iter().filter(|it| database.has_table(it.0)) {
        let statement = (database.connection).prepare(&format!("SELECT {selection} FROM {table}"));
        let mut statement =
            statement.with_context(|| format!("its table {table} is not rocpd's"))?;
        let names: Vec<String> = statement.column_names().map(String::from).collect();
        let columns = &Columns::new(&names, b',')?;
        let added = statement.query_and_then([], |row| {
            let cells = (0..names.len()).map(|column| Cells(row).text(column));
            let cells = &cells
                .map(|cell| Ok(cell?.into_owned()))
                .collect::<Result<_>>()?;
            run.add(path, Row { columns, cells }, tables)
        })?;
        for (result, number) in added.zip(1_u64..) {
            result.with_context(|| format!("row {number} of {table}"))?;
        }
    }
    Ok(run.finish(path, tables))
}
