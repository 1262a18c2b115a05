//! Reads rocpd databases, ours or AMD's.
//!
//! It reads the tables and not the views, which silently drop a row that refers to something missing.

pub mod cells;
mod counters;
pub mod database;
mod info;
mod records;
mod repeats;
mod table_set;

use std::path::Path;

use anyhow::{Context, Result};
use indicatif::ProgressBar;

use crate::formats::input::{NO_THREAD, size};
use crate::trace::{Draft, Tables};
use database::Database;
use table_set::TableSet;

pub fn read(
    path: &Path,
    mut database: Database,
    tables: &mut Tables,
    bar: &ProgressBar,
) -> Result<Vec<Draft>> {
    database.require_rocpd()?;
    let suffixes: Vec<String> = database.suffixes().into_iter().map(String::from).collect();
    let threads = rayon::ThreadPoolBuilder::new().num_threads(database.fetchers.len());
    let (pool, mut all) = (&threads.build().context(NO_THREAD)?, Vec::new());
    for suffix in &suffixes {
        let unknown = database.unknown_tables(suffix)?;
        let mut set = TableSet {
            connection: &mut database.connection,
            fetchers: &mut database.fetchers,
            pool,
            suffix,
            bar,
            bytes_per_id: 0.0,
        };
        let (info, mut drafts) = info::Info::read(&set, path, tables)?;
        for (table, rows) in unknown {
            drafts[0].process.about.add_unread(&table, rows);
        }
        let ids = records::LARGE_TABLES.map(|table| set.last_id(table).unwrap_or(0) as f64);
        let bytes = size(path) / suffixes.len() as u64;
        set.bytes_per_id = bytes as f64 / ids.iter().sum::<f64>().max(1.0);
        records::read(&mut set, &info, &mut drafts, tables)?;
        all.extend(drafts);
    }
    Ok(all)
}
