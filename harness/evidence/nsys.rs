//! Reads the SQLite export of an Nsight Systems report.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result};
use rusqlite::{Connection, OpenFlags, Row};

use super::kineto::CALL;
use super::{Activity, Agent, Listing, Marker, Range};
use crate::model::Work;

/// Its times count from the start of the session, and some lie before that.
const ORIGIN: i64 = 1 << 50;
const WORK: &str = "start, end, globalPid, correlationId, deviceId, streamId";
/// Each table, and its columns. The types of NVTX events are those of pushed ranges.
const RANGES: (&str, &str) = (
    "NVTX_EVENTS",
    "start, end, globalTid, domainId, coalesce(text, (SELECT value FROM StringIds WHERE id = textId), '') \
    FROM NVTX_EVENTS WHERE eventType = 59 AND end IS NOT NULL",
);
const CALLS: (&str, &str) = (
    "CUPTI_ACTIVITY_KIND_RUNTIME",
    "start, end, globalTid, correlationId, (SELECT value FROM StringIds WHERE id = nameId) \
    FROM CUPTI_ACTIVITY_KIND_RUNTIME ORDER BY start",
);
/// Each table of work, and the name of a row.
const KINDS: [(&str, &str); 4] = [
    (
        "KERNEL",
        "(SELECT value FROM StringIds WHERE id = demangledName)",
    ),
    ("GRAPH_TRACE", "'a whole graph'"),
    ("MEMCPY", "''"),
    ("MEMSET", "''"),
];

pub fn open(file: &Path) -> Result<Connection> {
    Ok(Connection::open_with_flags(
        file,
        OpenFlags::SQLITE_OPEN_READ_ONLY,
    )?)
}

fn each(
    database: &Connection,
    (table, columns): (&str, &str),
    mut take: impl FnMut(&Row) -> Result<()>,
) -> Result<()> {
    if database.table_exists(None, table)? {
        let mut statement = database.prepare(&format!("SELECT {columns}"))?;
        let mut rows = statement.query([])?;
        while let Some(row) = rows.next()? {
            take(row).with_context(|| format!("a row of {table} is damaged"))?;
        }
    }
    Ok(())
}

fn number(row: &Row, column: usize) -> Result<u64> {
    Ok(row
        .get::<_, Option<i64>>(column)?
        .unwrap_or(0)
        .cast_unsigned())
}

fn time(row: &Row) -> Result<(u64, u64)> {
    let moment = |column| anyhow::Ok(row.get::<_, i64>(column)?.saturating_add(ORIGIN).max(0));
    Ok((moment(0)?.cast_unsigned(), moment(1)?.cast_unsigned()))
}

/// A global id has its process above its thread, in 24 bits each.
fn process_and_thread(row: &Row) -> Result<(u64, u64)> {
    let global = number(row, 2)?;
    Ok((global >> 24, global & 0xff_ffff))
}

pub fn listings(database: &Connection) -> Result<Vec<Listing>> {
    let mut all = BTreeMap::<u64, Listing>::new();
    each(database, RANGES, |row| {
        let (process, thread) = process_and_thread(row)?;
        let ranges = &mut all.entry(process).or_default().ranges;
        // Each domain has a stack of its own.
        let (id, thread) = (ranges.len() as u64 + 1, thread | number(row, 3)? << 24);
        let marker = Marker::parse_any(row.get_ref(4)?.as_str()?);
        ranges.push(Range::new(id, thread, time(row)?, marker));
        Ok(())
    })?;
    each(database, CALLS, |row| {
        let (process, thread) = process_and_thread(row)?;
        let calls = &mut all.entry(process).or_default().calls;
        let marker = Marker::parse(row.get_ref(4)?.as_str()?);
        let call = Range::new(number(row, 3)? | CALL, thread, time(row)?, marker);
        // A call of the driver inside one of the runtime has the same id.
        let is_inside = |outer: &Range| outer.id == call.id && outer.name() != call.name();
        if call.id != CALL && !calls.iter().rev().take(64).any(is_inside) {
            calls.push(call);
        }
        Ok(())
    })?;
    for (kind, name) in KINDS {
        let table = format!("CUPTI_ACTIVITY_KIND_{kind}");
        let columns = format!("{WORK}, {name} FROM {table}");
        each(database, (&table, &columns), |row| {
            let (start, end) = time(row)?;
            let activity = Activity {
                work: match kind {
                    "MEMCPY" => Work::Copy,
                    "MEMSET" => Work::Fill,
                    _ => Work::Kernel(row.get(6)?),
                },
                start,
                end,
                agents: [Agent::Gpu(number(row, 4)?); 2],
                stream: number(row, 5)?,
                ..Activity::default()
            };
            let listing = all.entry(process_and_thread(row)?.0).or_default();
            listing.activities.push((number(row, 3)? | CALL, activity));
            Ok(())
        })?;
    }
    for listing in all.values_mut() {
        (listing.has_streams, listing.has_all_work) = (true, true);
    }
    Ok(all.into_values().collect())
}
