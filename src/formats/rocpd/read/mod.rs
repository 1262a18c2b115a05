//! Reads rocpd databases, ours or AMD's.
//!
//! It reads the tables and not the views, which silently drop a row that refers to something missing.

mod batch;
mod counters;
mod fetch;
mod info;
mod records;
mod repeats;
mod rows;
mod stretches;

use std::path::Path;

use anyhow::Result;
use indicatif::ProgressBar;

use crate::formats::sqlite::Database;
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
        let unknown = database.unknown_tables(suffix)?;
        let mut set = TableSet {
            connection: &mut database.connection,
            fetchers: &mut database.fetchers,
            suffix,
            bar,
            bytes_per_id: 0.0,
        };
        let mut info = info::Info::read(&mut set, path, tables)?;
        for (table, rows) in unknown {
            info.drafts[0].process.about.add_unread(&table, rows);
        }
        let ids = records::LARGE_TABLES.map(|table| set.last_id(table).unwrap_or(0) as f64);
        let bytes = crate::formats::input::size(path) / suffixes.len() as u64;
        set.bytes_per_id = bytes as f64 / ids.iter().sum::<f64>().max(1.0);
        drafts.extend(records::read(&mut set, info, tables)?);
    }
    Ok(drafts)
}
