//! Reads rocpd databases, ours or AMD's.
//!
//! It reads the tables and not the views, which silently drop a row that refers to something missing.

mod info;
mod records;
mod rows;

use std::path::Path;

use anyhow::Result;
use indicatif::ProgressBar;

use super::sqlite::Database;
use crate::trace::{Draft, Tables};
use rows::TableSet;

pub fn read(
    path: &Path,
    mut database: Database,
    tables: &mut Tables,
    bar: &ProgressBar,
) -> Result<Vec<Draft>> {
    let suffixes: Vec<String> = database.suffixes().into_iter().map(String::from).collect();
    let mut drafts = Vec::new();
    for suffix in &suffixes {
        let mut set = TableSet {
            connection: &mut database.connection,
            suffix,
            bar,
            bytes_per_row: 0,
        };
        set.bytes_per_row =
            super::size(path) / suffixes.len() as u64 / set.last_id("rocpd_event")?.max(1);
        let info = info::Info::read(&mut set, path, tables)?;
        drafts.extend(records::read(&mut set, info, tables)?);
    }
    Ok(drafts)
}
