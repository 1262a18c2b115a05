//! Reads rocpd databases, ours or AMD's, into the trace model. It never changes them.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::{fs, io};

use anyhow::{Context, Result, bail, ensure};
use rusqlite::{Connection, OpenFlags, Row};
use serde::Deserialize;

use super::{FILL_NAME, FORMAT_VERSION, TAG_PREFIX};
use crate::trace::{KernelName, Owner, Process, Range, Work, WorkKind};

/// Every `*.db` under `folder`, in order of name. Links to folders are not followed.
pub fn find(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let path = entry.path();
        if entry.file_type()?.is_dir() {
            // Spools and other hidden folders hold no results, and may be another user's.
            if !entry.file_name().as_encoded_bytes().starts_with(b".") {
                found.extend(find(&path)?);
            }
        } else if path.extension().is_some_and(|ending| ending == "db") {
            found.push(path);
        }
    }
    found.sort();
    Ok(found)
}

/// Reads a database, or all those under a folder.
pub fn read(path: &Path) -> Result<Vec<Process>> {
    let cannot_read = |path: &Path| format!("cannot read {}", path.display());
    let is_folder = fs::metadata(path)
        .with_context(|| cannot_read(path))?
        .is_dir();
    let files = if is_folder {
        find(path).with_context(|| cannot_read(path))?
    } else {
        vec![path.to_owned()]
    };
    ensure!(
        !files.is_empty(),
        "{} holds no rocpd database (*.db)",
        path.display()
    );
    let mut processes = Vec::new();
    let mut first_file = HashMap::new();
    for file in files {
        for (guid, process) in read_file(&file).with_context(|| cannot_read(&file))? {
            if let Some(other) = first_file.insert(guid, file.clone()) {
                bail!(
                    "{} and {} hold the same process, which would count twice; remove one",
                    other.display(),
                    file.display()
                );
            }
            processes.push(process);
        }
    }
    Ok(processes)
}

fn read_file(file: &Path) -> Result<Vec<(String, Process)>> {
    // An absolute path, as SQLite would take a name that starts with `file:` for a URI.
    let connection =
        Connection::open_with_flags(std::path::absolute(file)?, OpenFlags::SQLITE_OPEN_READ_ONLY)?;
    // One snapshot, in case the collector is still writing.
    connection.execute_batch("BEGIN")?;
    let is_rocpd: bool = connection.query_row(
        "SELECT count(*) FROM sqlite_master WHERE name = 'rocpd_event'",
        [],
        |row| row.get(0),
    )?;
    ensure!(
        is_rocpd,
        "it is not a rocpd database: it has no `rocpd_event`"
    );

    let template = Process {
        file: file.to_owned(),
        ..metadata(&connection)?
    };
    let mut builders: HashMap<String, Builder> = HashMap::new();
    each_row(&connection, "SELECT guid FROM rocpd_info_process", |row| {
        builders.insert(
            row.get(0)?,
            Builder {
                process: template.clone(),
                ..Builder::default()
            },
        );
        Ok(())
    })?;
    for (table, sql, add) in QUERIES {
        let mut seen = 0;
        each_row(&connection, sql, |row| {
            seen += 1;
            let builder = builders
                .get_mut(row.get_ref(0)?.as_str()?)
                .context("it belongs to no process")?;
            add(builder, row)
                .with_context(|| format!("row {} of {table}", row.get(1).unwrap_or(0_i64)))
        })?;
        // The views silently drop rows that refer to something missing.
        let stored: i64 =
            connection.query_row(&format!("SELECT count(*) FROM {table}"), [], |row| {
                row.get(0)
            })?;
        ensure!(
            seen == stored,
            "it is damaged: only {seen} of the {stored} rows of {table} have all that they refer to"
        );
    }
    let mut processes: Vec<_> = builders
        .into_iter()
        .map(|(guid, builder)| (guid, builder.process))
        .collect();
    processes.sort_by(|a, b| a.0.cmp(&b.0));
    ensure!(!processes.is_empty(), "it is damaged: it names no process");
    Ok(processes)
}

type Add = fn(&mut Builder, &Row) -> Result<()>;

/// Each query starts with the same five columns. Regions come first, as the others refer to them.
const QUERIES: [(&str, &str, Add); 3] = [
    (
        "rocpd_region",
        "SELECT guid, id, start, end, stack_id, parent_stack_id, tid, category, name, extdata FROM regions",
        Builder::region,
    ),
    (
        "rocpd_kernel_dispatch",
        "SELECT k.guid, k.id, k.start, k.end, k.stack_id, k.kernel_id, k.name, s.kernel_name FROM kernels k \
         JOIN rocpd_info_kernel_symbol s ON s.id = k.kernel_id AND s.guid = k.guid",
        Builder::kernel,
    ),
    (
        "rocpd_memory_copy",
        "SELECT guid, id, start, end, stack_id, name FROM memory_copies",
        Builder::copy,
    ),
];

fn each_row(
    connection: &Connection,
    sql: &str,
    mut take: impl FnMut(&Row) -> Result<()>,
) -> Result<()> {
    let mut statement = connection.prepare(sql)?;
    let mut rows = statement.query([])?;
    while let Some(row) = rows.next()? {
        take(row)?;
    }
    Ok(())
}

fn metadata(connection: &Connection) -> Result<Process> {
    let mut process = Process::default();
    let (mut ours, mut finished) = (false, false);
    each_row(
        connection,
        "SELECT tag, value FROM rocpd_metadata ORDER BY id",
        |row| {
            let (tag, value): (String, String) = (row.get(0)?, row.get(1)?);
            match tag.strip_prefix(TAG_PREFIX) {
                None if tag == "schema_version" => {
                    ensure!(
                        value.split('.').next() == Some("3"),
                        "its schema is version {value}, and this optrace reads version 3"
                    );
                }
                Some("format") => {
                    ensure!(
                        value.parse() == Ok(FORMAT_VERSION),
                        "it is in optrace's format {value}; upgrade optrace to read it"
                    );
                    ours = true;
                }
                Some("run") => process.run = Some(value),
                Some("problem") => process.problems.push(value),
                Some("warning") => process.warnings.push(value),
                Some("dropped") => {
                    process.dropped += value
                        .parse::<u64>()
                        .with_context(|| format!("{tag} is `{value}`, not a count"))?;
                    finished = true;
                }
                _ => {}
            }
            Ok(())
        },
    )?;
    if ours && !finished {
        process.problems.push(
            "the recording was not finished: optrace is still running, or was stopped".to_owned(),
        );
    }
    Ok(process)
}

#[derive(Default)]
struct Builder {
    process: Process,
    /// Where each marker's id is in `process.ranges`.
    markers: HashMap<u64, usize>,
    /// The parent of each traced API call, which stands between a kernel and its marker.
    api_calls: HashMap<u64, u64>,
    kernels: HashMap<i64, Rc<KernelName>>,
}

#[derive(Deserialize)]
struct Extdata {
    message: Option<String>,
    #[serde(default)]
    unfinished: bool,
}

fn number(row: &Row, column: usize) -> Result<u64> {
    let value = row.get::<_, Option<i64>>(column)?.unwrap_or(0);
    u64::try_from(value).with_context(|| format!("{value} is no time or id"))
}

fn span(row: &Row) -> Result<(u64, u64)> {
    let (start, end) = (number(row, 2)?, number(row, 3)?);
    ensure!(
        start <= end,
        "it ends at {end}, before its start at {start}"
    );
    Ok((start, end))
}

impl Builder {
    fn region(&mut self, row: &Row) -> Result<()> {
        let (id, parent) = (number(row, 4)?, number(row, 5)?);
        if !row
            .get_ref(7)?
            .as_str_or_null()?
            .is_some_and(|category| category.starts_with("MARKER_CORE"))
        {
            self.api_calls.insert(id, parent);
            return Ok(());
        }
        let (start, end) = span(row)?;
        let extdata: Extdata = serde_json::from_slice(row.get_ref(9)?.as_bytes()?)
            .context("its extdata is not valid")?;
        let message = extdata.message.map_or_else(|| row.get(8), Ok)?;
        self.markers.insert(id, self.process.ranges.len());
        self.process.ranges.push(Range {
            id,
            parent,
            thread: number(row, 6)?,
            start,
            end,
            message,
            unfinished: extdata.unfinished,
        });
        Ok(())
    }

    fn kernel(&mut self, row: &Row) -> Result<()> {
        let id = row.get(5)?;
        if let std::collections::hash_map::Entry::Vacant(entry) = self.kernels.entry(id) {
            entry.insert(Rc::new(KernelName {
                display: row.get(6)?,
                symbol: row.get(7)?,
            }));
        }
        self.work(row, WorkKind::Kernel(self.kernels[&id].clone()))
    }

    fn copy(&mut self, row: &Row) -> Result<()> {
        self.work(
            row,
            if row.get_ref(5)?.as_str()? == FILL_NAME {
                WorkKind::Fill
            } else {
                WorkKind::Copy
            },
        )
    }

    fn work(&mut self, row: &Row, kind: WorkKind) -> Result<()> {
        let (start, end) = span(row)?;
        let owner = match number(row, 4)? {
            0 => Owner::NoLaunchRecord,
            id => std::iter::successors(Some(id), |id| self.api_calls.get(id).copied())
                .take(self.api_calls.len() + 1)
                .find_map(|id| self.markers.get(&id))
                .map_or(Owner::OutsideAnyRange, |&index| Owner::Range(index)),
        };
        self.process.work.push(Work {
            kind,
            owner,
            start,
            end,
        });
        Ok(())
    }
}
