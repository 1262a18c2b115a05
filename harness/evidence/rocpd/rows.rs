//! Turns the rows of a database's views into each process's records.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use anyhow::{Context, Result, bail, ensure};
use rusqlite::Row;
use serde_json::{Map, Value};

use super::{Database, Rules};
use crate::evidence::recording::{Extdata, Listing, is_annotation};
use crate::evidence::{Activity, Agent, Marker, Range};
use crate::model::{Launch, Work};

/// The keys of `extdata` that the judge checks, with the test of each one's type.
const KEYS: [(&str, TypeTest); 3] = [
    (
        "message overload layer shapes dtypes strides scalars source user_source stalled_at group \
        compiled reason",
        Value::is_string,
    ),
    (
        "unfinished unpaired autotuning unknown_backend annotation pageable",
        Value::is_boolean,
    ),
    ("bytes group_size replayed_in", Value::is_u64),
];
const KERNEL_COLUMNS: &str = "name, stream_id, agent_type, agent_type_index, kernel_id, grid_x, grid_y, \
    grid_z, workgroup_x, workgroup_y, workgroup_z, vgpr_count, lds_size, scratch_size, dispatch_id, \
    accum_vgpr_count, sgpr_count";
const COPY_COLUMNS: &str = "name, stream_id, src_agent_type, src_agent_type_index, \
    dst_agent_type, dst_agent_type_index, size";

type TypeTest = fn(&Value) -> bool;
/// A process's guid and pid.
pub type Key = (String, u64);

/// `unread` gets the keys of `extdata` that no judge knows.
pub fn listings(
    database: &Database,
    rules: Rules,
    unread: &mut BTreeSet<String>,
) -> Result<BTreeMap<Key, Listing>> {
    let mut listings = BTreeMap::new();
    database.each("SELECT guid, pid FROM processes", |row| {
        let is_new = listings.insert(key(row)?, Listing::default()).is_none();
        ensure!(is_new, "it names one process twice");
        Ok(())
    })?;
    ensure!(!listings.is_empty(), "it names no process");
    let mut symbols = HashMap::<(String, i64), String>::new();
    database.each("SELECT guid, id, kernel_name FROM kernel_symbols", |row| {
        symbols.insert((row.get(0)?, row.get(1)?), row.get(2)?);
        Ok(())
    })?;
    // The views of GPU work leave out its event's `extdata`.
    let extdata_of = |table| {
        format!(
            "(SELECT e.extdata FROM {table} t JOIN rocpd_event e ON (e.id, e.guid) = (t.event_id, t.guid) \
            WHERE (t.id, t.guid) = (x.id, x.guid))"
        )
    };
    let of_regions = "extdata, parent_stack_id, category, name".to_owned();
    for (view, columns) in [
        ("regions", of_regions.clone()),
        ("sample_regions", of_regions),
        (
            "kernels",
            format!("{}, {KERNEL_COLUMNS}", extdata_of("rocpd_kernel_dispatch")),
        ),
        (
            "memory_copies",
            format!("{}, {COPY_COLUMNS}", extdata_of("rocpd_memory_copy")),
        ),
    ] {
        let mut add = |row: &Row| {
            let listing = listings.get_mut(&key(row)?);
            let listing = listing.context("the view `processes` lacks its process")?;
            let extdata = extdata(row, unread).context("its extdata is not valid")?;
            let activity = match view {
                "kernels" => kernel(row, extdata, &symbols)?,
                "memory_copies" => copy(row, extdata)?,
                _ => return add_region(row, extdata, listing, view == "sample_regions", rules),
            };
            listing.activities.push((id(row, 3)?, activity));
            Ok(())
        };
        let sql = format!(
            "SELECT guid, pid, id, stack_id, start, end, tid, {columns} FROM {view} x ORDER BY id"
        );
        database.each(&sql, |row| {
            let id: i64 = row.get(2)?;
            add(row).with_context(|| format!("row {id} of `{view}`"))
        })?;
    }
    Ok(listings)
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

fn extdata(row: &Row, unread: &mut BTreeSet<String>) -> Result<Extdata> {
    let extdata: Map<String, Value> = serde_json::from_str(row.get_ref(7)?.as_str()?)?;
    for (key, value) in &extdata {
        match KEYS
            .iter()
            .find(|(keys, _)| keys.split(' ').any(|known| known == key))
        {
            Some((_, is_right)) => ensure!(is_right(value), "`{key}` is {value}"),
            None => drop(unread.insert(format!("the key `{key}` of extdata"))),
        }
    }
    Ok(Extdata(extdata))
}

fn add_region(
    row: &Row,
    mut extdata: Extdata,
    listing: &mut Listing,
    is_sample: bool,
    rules: Rules,
) -> Result<()> {
    let (category, function): (String, String) = (row.get(9)?, row.get(10)?);
    let message = extdata.0.remove("message");
    let is_foreign = rules == Rules::Foreign;
    let parse = if is_foreign {
        Marker::parse_any
    } else {
        Marker::parse
    };
    if is_foreign && function == "roctxProcessRangeA" {
        extdata.0.insert("asynchronous".to_owned(), true.into());
    }
    let range = Range {
        row: number(row, 2)?,
        id: id(row, 3)?,
        parent: id(row, 8)?,
        thread: number(row, 6)?,
        start: number(row, 4)?,
        end: number(row, 5)?,
        marker: parse(
            message
                .as_ref()
                .and_then(Value::as_str)
                .unwrap_or(&function),
        ),
        extdata,
    };
    // AMD files a range that took no time among the marks, but no mark spells out a path.
    let is_a_mark = (is_sample || function == "roctxMarkA") && range.marker.is_plain();
    if category == "CUDA_RUNTIME_API" || is_foreign && category.starts_with("HIP_") {
        listing.calls.push(range);
    } else if !is_annotation(&category) || function == "roctxGetThreadId" || is_a_mark {
        listing.others.push((range.id, range.parent));
    } else {
        listing.ranges.push(range);
    }
    Ok(())
}

fn agent(row: &Row, column: usize) -> Result<Agent> {
    let is_gpu = row.get_ref(column)?.as_str_or_null()? == Some("GPU");
    Ok(if is_gpu {
        Agent::Gpu(number(row, column + 1)?)
    } else {
        Agent::Cpu
    })
}

/// What kernels and copies have in common.
fn activity(row: &Row, extdata: Extdata) -> Result<Activity> {
    Ok(Activity {
        row: number(row, 2)?,
        start: number(row, 4)?,
        end: number(row, 5)?,
        thread: number(row, 6)?,
        stream: id(row, 9)?,
        agents: [agent(row, 10)?; 2],
        extdata,
        ..Activity::default()
    })
}

fn kernel(
    row: &Row,
    extdata: Extdata,
    symbols: &HashMap<(String, i64), String>,
) -> Result<Activity> {
    let symbol = symbols.get(&(row.get(0)?, row.get(12)?));
    let numbers = (13..row.as_ref().column_count()).map(|column| number(row, column));
    let numbers: Vec<_> = numbers.collect::<Result<_>>()?;
    let block = [0, 1, 2].map(|axis| numbers[3 + axis]);
    Ok(Activity {
        work: Work::Kernel(row.get(8)?),
        symbol: symbol
            .context("the view `kernel_symbols` lacks its kernel")?
            .clone(),
        launch: Launch {
            // rocpd's grid counts threads.
            grid: [0, 1, 2].map(|axis| numbers[axis] / block[axis].max(1)),
            block,
            registers: numbers[6],
            shared: numbers[7],
            bytes: 0,
        },
        scratch: numbers[8],
        ..activity(row, extdata)?
    })
}

fn copy(row: &Row, extdata: Extdata) -> Result<Activity> {
    // rocpd has no table for fills.
    let is_fill = row.get_ref(8)?.as_str()? == "MEMORY_FILL";
    Ok(Activity {
        work: if is_fill { Work::Fill } else { Work::Copy },
        agents: [agent(row, 10)?, agent(row, 12)?],
        launch: Launch {
            bytes: number(row, 14)?,
            ..Launch::default()
        },
        ..activity(row, extdata)?
    })
}
