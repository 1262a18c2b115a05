//! Reads optrace's databases as AMD's tools do: through the views.
//!
//! A view silently drops a row that refers to something missing, so each must show as many rows as
//! its tables hold.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use optrace::support::files::files_under;
use optrace::support::terminal::count;
use rusqlite::{Connection, OpenFlags, Row};
use serde_json::{Map, Value};

use super::recording::{Listing, is_annotation};
use super::{Activity, Marker, Range, Recording};
use crate::model::Work;

/// Each view of records, and its table's name without the suffix.
const VIEWS: [(&str, &str); 6] = [
    ("regions", "rocpd_region"),
    ("samples", "rocpd_sample"),
    ("kernels", "rocpd_kernel_dispatch"),
    ("memory_copies", "rocpd_memory_copy"),
    ("memory_allocations", "rocpd_memory_allocate"),
    ("pmc_events", "rocpd_pmc_event"),
];
const TEXT_KEYS: [&str; 6] = ["message", "overload", "layer", "shapes", "dtypes", "source"];
const FLAG_KEYS: [&str; 4] = ["unfinished", "unpaired", "autotuning", "unknown_backend"];
/// The judge does not compare these, but none may be negative.
const KERNEL_NUMBERS: &str = "dispatch_id, grid_x, grid_y, grid_z, workgroup_x, workgroup_y, \
    workgroup_z, lds_size, scratch_size, vgpr_count, accum_vgpr_count, sgpr_count";

/// A process's guid and pid.
type Key = (String, u64);

/// Reads every `*.db` under the folder.
pub fn read(folder: &Path) -> Result<Recording> {
    let cannot_read = |path: &Path| format!("cannot read {}", path.display());
    let mut files = files_under(folder).with_context(|| cannot_read(folder))?;
    files.retain(|file| file.extension().is_some_and(|ending| ending == "db"));
    ensure!(
        !files.is_empty(),
        "{} holds no rocpd database (*.db)",
        folder.display()
    );
    let (mut recording, mut homes) = (Recording::default(), HashMap::new());
    for file in &files {
        for key in add_file(file, &mut recording).with_context(|| cannot_read(file))? {
            if let Some(other) = homes.insert(key, file) {
                let (first, second) = (other.display(), file.display());
                bail!("{first} and {second} hold the same process, which would count twice");
            }
        }
    }
    Ok(recording)
}

/// Returns the processes that it added.
fn add_file(file: &Path, recording: &mut Recording) -> Result<Vec<Key>> {
    let database = Database(Connection::open_with_flags(
        file,
        OpenFlags::SQLITE_OPEN_READ_ONLY,
    )?);
    let suffixes = database.suffixes()?;
    for suffix in &suffixes {
        database.add_metadata(suffix, recording)?;
    }
    database.check(&suffixes)?;
    let sql = "SELECT count(*) FROM rocpd_info_agent \
        WHERE instr(name, 'stand-in') OR instr(product_name, 'stand-in')";
    recording.is_stand_in |= database.number(sql)? > 0;
    let mut keys = Vec::new();
    for (key, listing) in database.listings()? {
        recording.processes.push(listing.join()?);
        keys.push(key);
    }
    Ok(keys)
}

struct Database(Connection);

impl Database {
    fn each(&self, sql: &str, mut take: impl FnMut(&Row) -> Result<()>) -> Result<()> {
        let mut statement = self.0.prepare(sql)?;
        let mut rows = statement.query([])?;
        while let Some(row) = rows.next()? {
            take(row)?;
        }
        Ok(())
    }

    fn number(&self, sql: &str) -> Result<i64> {
        Ok(self.0.query_row(sql, [], |row| row.get(0))?)
    }

    /// The ending of each set of tables, fit to stand between backquotes.
    fn suffixes(&self) -> Result<Vec<String>> {
        let mut suffixes = Vec::new();
        self.each(
            "SELECT name FROM sqlite_master WHERE type = 'table'",
            |row| {
                let name: String = row.get(0)?;
                suffixes.extend(
                    name.strip_prefix("rocpd_event")
                        .map(|it| it.replace('`', "``")),
                );
                Ok(())
            },
        )?;
        ensure!(
            !suffixes.is_empty(),
            "it is not a rocpd database: it has no `rocpd_event`"
        );
        Ok(suffixes)
    }

    fn add_metadata(&self, suffix: &str, recording: &mut Recording) -> Result<()> {
        let (mut is_ours, mut is_finished) = (false, false);
        let sql = format!("SELECT tag, value FROM `rocpd_metadata{suffix}`");
        self.each(&sql, |row| {
            let (tag, value): (String, String) = (row.get(0)?, row.get(1)?);
            match &*tag {
                "schema_version" => ensure!(
                    value.split('.').next() == Some("3"),
                    "its schema is version {value}, and the harness reads version 3"
                ),
                "optrace.format" if value == "1" => is_ours = true,
                "optrace.format" => {
                    bail!("it is in optrace's format {value}; upgrade optrace to read it")
                }
                "optrace.problem" => recording.losses.push(value),
                "optrace.warning" => recording.warnings.push(value),
                "optrace.tracer" => recording.is_stand_in |= value.contains("stand-in"),
                "optrace.dropped" => {
                    let dropped: u64 = (value.parse())
                        .with_context(|| format!("{tag} is `{value}`, not a count"))?;
                    let loss = format!("{} dropped", count(dropped, "record"));
                    recording.losses.extend((dropped > 0).then_some(loss));
                    is_finished = true;
                }
                _ => {}
            }
            Ok(())
        })?;
        if is_ours && !is_finished {
            let loss = "the recording was not finished: optrace is still running, or was stopped";
            recording.losses.push(loss.to_owned());
        }
        Ok(())
    }

    fn check(&self, suffixes: &[String]) -> Result<()> {
        self.each("PRAGMA quick_check(1)", |row| {
            let finding: String = row.get(0)?;
            ensure!(finding == "ok", "it is damaged: {finding}");
            Ok(())
        })?;
        self.each("PRAGMA foreign_key_check", |row| {
            let (table, id, target): (String, i64, String) = row.try_into()?;
            bail!("row {id} of {table} refers to a row that {target} lacks")
        })?;
        for (view, table) in VIEWS {
            let mut stored = 0;
            for suffix in suffixes {
                stored += self.number(&format!("SELECT count(*) FROM `{table}{suffix}`"))?;
            }
            let sql = format!("SELECT count(*), count(DISTINCT guid || ' ' || id) FROM {view}");
            let (shown, distinct): (i64, i64) = (self.0.query_row(&sql, [], |row| row.try_into()))
                .map_err(|error| anyhow!("AMD's tools need the view `{view}`: {error}"))?;
            ensure!(
                shown == stored,
                "the view `{view}` shows {}, and the table {table} holds {stored}",
                count(shown, "row")
            );
            ensure!(distinct == shown, "rows of the view `{view}` share an id");
        }
        Ok(())
    }

    fn listings(&self) -> Result<BTreeMap<Key, Listing>> {
        let mut listings = BTreeMap::new();
        self.each("SELECT guid, pid FROM processes", |row| {
            let is_new = listings.insert(key(row)?, Listing::default()).is_none();
            ensure!(is_new, "it names one process twice");
            Ok(())
        })?;
        ensure!(!listings.is_empty(), "it names no process");
        let mut each = |view: &str,
                        columns: &str,
                        add: &dyn Fn(&Row, &mut Listing) -> Result<()>| {
            let sql = format!("SELECT guid, pid, id, stack_id, start, end, {columns} FROM {view}");
            self.each(&format!("{sql} ORDER BY id"), |row| {
                let id: i64 = row.get(2)?;
                let mut add_row = || {
                    let listing = listings.get_mut(&key(row)?);
                    add(
                        row,
                        listing.context("the view `processes` lacks its process")?,
                    )
                };
                add_row().with_context(|| format!("row {id} of `{view}`"))
            })
        };
        let columns = "parent_stack_id, tid, category, name, extdata";
        each("regions", columns, &|row, it| add_region(row, it, false))?;
        each("sample_regions", columns, &|row, it| {
            add_region(row, it, true)
        })?;

        let mut symbols = HashMap::<(String, i64), String>::new();
        self.each("SELECT guid, id, kernel_name FROM kernel_symbols", |row| {
            symbols.insert((row.get(0)?, row.get(1)?), row.get(2)?);
            Ok(())
        })?;
        let columns = format!("name, kernel_id, {KERNEL_NUMBERS}");
        each("kernels", &columns, &|row, listing| {
            (8..row.as_ref().column_count()).try_for_each(|at| number(row, at).map(drop))?;
            let symbol = symbols.get(&(row.get(0)?, row.get(7)?));
            let symbol = symbol.context("the view `kernel_symbols` lacks its kernel")?;
            add_activity(row, listing, Work::Kernel(row.get(6)?), symbol)
        })?;
        each("memory_copies", "name", &|row, listing| {
            // rocpd has no table for fills.
            let is_fill = row.get::<_, String>(6)? == "MEMORY_FILL";
            add_activity(
                row,
                listing,
                if is_fill { Work::Fill } else { Work::Copy },
                "",
            )
        })?;
        Ok(listings)
    }
}

fn key(row: &Row) -> Result<Key> {
    Ok((row.get(0)?, number(row, 1)?))
}

/// NULL is 0.
fn number(row: &Row, column: usize) -> Result<u64> {
    match row.get::<_, Option<i64>>(column)?.unwrap_or(0).try_into() {
        Ok(number) => Ok(number),
        Err(_) => bail!("its {} is negative", row.as_ref().column_name(column)?),
    }
}

/// SQLite takes an id's top bit for a sign.
fn id(row: &Row, column: usize) -> Result<u64> {
    Ok(row
        .get::<_, Option<i64>>(column)?
        .unwrap_or(0)
        .cast_unsigned())
}

fn add_region(row: &Row, listing: &mut Listing, is_sample: bool) -> Result<()> {
    let (id, parent, start, end) = (id(row, 3)?, id(row, 6)?, number(row, 4)?, number(row, 5)?);
    let (category, function): (String, String) = (row.get(8)?, row.get(9)?);
    if !is_annotation(&category) || function == "roctxGetThreadId" {
        listing.others.push((id, parent));
        return Ok(());
    }
    let extdata: Map<String, Value> =
        serde_json::from_str(&row.get::<_, String>(10)?).context("its extdata is not valid")?;
    for (key, value) in &extdata {
        let is_wrong = TEXT_KEYS.contains(&&**key) && !value.is_string()
            || FLAG_KEYS.contains(&&**key) && !value.is_boolean();
        ensure!(!is_wrong, "its extdata is not valid: `{key}` is {value}");
    }
    let message = extdata.get("message").and_then(Value::as_str);
    let marker = Marker::parse(message.unwrap_or(&function));
    // AMD files a range that took no time among the marks, but no mark spells out a path.
    if (is_sample || function == "roctxMarkA") && marker.is_plain() {
        listing.others.push((id, parent));
        return Ok(());
    }
    listing.ranges.push(Range {
        id,
        parent,
        thread: number(row, 7)?,
        start,
        end,
        marker,
        unfinished: extdata.get("unfinished") == Some(&Value::Bool(true)),
    });
    Ok(())
}

fn add_activity(row: &Row, listing: &mut Listing, work: Work, symbol: &str) -> Result<()> {
    let activity = Activity {
        work,
        symbol: symbol.to_owned(),
        owner: None,
        start: number(row, 4)?,
        end: number(row, 5)?,
    };
    listing.activities.push((id(row, 3)?, activity));
    Ok(())
}
