//! A database's file: its name, its connection, and taking a copy of it back to an earlier commit.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rusqlite::Connection;

/// How long a write that cannot be put off waits for readers, and a reader for a writer.
pub const READER_PATIENCE: Duration = Duration::from_secs(600);

/// The last id in each table that has rows.
pub type Lengths = BTreeMap<String, i64>;

/// Creates an empty file for a process of this host, under a name that nothing has yet: pids come
/// round again. `announce` learns the name before the file exists.
pub fn claim(
    folder: &Path,
    pid: u64,
    announce: impl Fn(&str) -> io::Result<()>,
) -> Result<PathBuf> {
    let system = rustix::system::uname();
    let stem = format!(
        "{}_{pid}",
        system.nodename().to_string_lossy().replace('/', "_")
    );
    let mut name = format!("{stem}_results.db");
    for attempt in 2.. {
        let path = folder.join(&name);
        if !path.exists() {
            match announce(&name).and_then(|()| File::create_new(&path)) {
                Ok(_) => break,
                Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
                Err(error) => {
                    return Err(error).with_context(|| format!("cannot create {}", path.display()));
                }
            }
        }
        name = format!("{stem}-{attempt}_results.db");
    }
    Ok(folder.join(name))
}

/// Opens the file, with a transaction begun.
pub fn connect(file: &Path) -> Result<Connection> {
    let connection = Connection::open(file)?;
    // The journal guards against our own death; a power cut is not worth an fsync per batch. Each
    // page is a system call, and each table of a small database takes one.
    connection.execute_batch(
        "PRAGMA page_size = 16384; PRAGMA synchronous = OFF; PRAGMA foreign_keys = OFF; BEGIN",
    )?;
    connection.busy_timeout(Duration::ZERO)?;
    connection.set_prepared_statement_cache_capacity(32);
    Ok(connection)
}

/// Has a file that is still empty shrink whenever rows are deleted.
pub fn let_shrink(file: &Path) -> Result<()> {
    let settings = "PRAGMA page_size = 16384; PRAGMA synchronous = OFF; PRAGMA auto_vacuum = FULL";
    Ok(Connection::open(file)?.execute_batch(settings)?)
}

pub fn lengths(connection: &Connection) -> Result<Lengths> {
    let mut query = connection.prepare("SELECT name, seq FROM sqlite_sequence")?;
    let rows = query.query_map([], |row| Ok((row.get(0)?, row.get(1)?)))?;
    Ok(rows.collect::<Result<_, _>>()?)
}

pub fn beside(path: &Path, ending: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(ending);
    name.into()
}

/// A writer that was killed leaves a log, with which SQLite undoes or completes its transactions.
pub fn copy_with_logs(original: &Path, copy: &Path) -> io::Result<()> {
    for ending in ["", "-wal", "-journal"] {
        match File::open(beside(original, ending)) {
            Err(error) if error.kind() == ErrorKind::NotFound && !ending.is_empty() => {}
            from => drop(io::copy(
                &mut from?,
                &mut File::create(beside(copy, ending))?,
            )?),
        }
    }
    Ok(())
}

/// Copies `original` over `copy`, and deletes there the rows that came after `earlier`.
pub fn rewind(original: &Path, copy: &Path, earlier: &Lengths) -> Result<Connection> {
    copy_with_logs(original, copy)?;
    let connection = connect(copy)?;
    let later = lengths(&connection)?;
    let is_there = |(table, length)| later.get(table) >= Some(length);
    ensure!(earlier.iter().all(is_there), "it lacks rows that it had");
    for table in later.keys() {
        let length = earlier.get(table).unwrap_or(&0);
        let quoted = table.replace('"', "\"\"");
        connection.execute(&format!("DELETE FROM \"{quoted}\" WHERE id > ?"), [length])?;
        let reset = "UPDATE sqlite_sequence SET seq = ? WHERE name = ?";
        connection.execute(reset, (length, table))?;
    }
    Ok(connection)
}
