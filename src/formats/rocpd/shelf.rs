//! Keeps a database's schema small while many processes are written into it.
//!
//! SQLite searches the whole schema for each new table, and all tables' lengths for each insert. So the
//! entries of finished tables wait outside the schema, while their pages stay where they are.

use rusqlite::{Connection, Result};

pub fn prepare(connection: &Connection) -> Result<()> {
    connection.execute_batch(
        "PRAGMA temp_store = MEMORY;
         CREATE TEMP TABLE shelved_schema (type, name, tbl_name, rootpage, sql);
         CREATE TEMP TABLE shelved_lengths (name, seq)",
    )
}

/// Takes all tables and views out of the schema. The file is not sound until [`restore`].
pub fn shelve(connection: &Connection) -> Result<()> {
    connection.flush_prepared_statement_cache();
    connection.execute_batch(
        "INSERT INTO shelved_lengths SELECT * FROM main.sqlite_sequence;
         DELETE FROM main.sqlite_sequence;
         INSERT INTO shelved_schema SELECT * FROM main.sqlite_master WHERE name != 'sqlite_sequence';
         PRAGMA writable_schema = ON;
         DELETE FROM main.sqlite_master WHERE name != 'sqlite_sequence';
         PRAGMA writable_schema = RESET",
    )
}

/// Only the next connection sees the tables again.
pub fn restore(connection: &Connection) -> Result<()> {
    connection.execute_batch(
        "INSERT INTO main.sqlite_sequence SELECT * FROM shelved_lengths;
         PRAGMA writable_schema = ON;
         INSERT INTO main.sqlite_master SELECT * FROM shelved_schema",
    )
}
