//! What the GPUs of an export did: kernels, copies, fills and graphs.

use anyhow::Result;

use super::Processes;
use super::process::Origin;
use super::query::{Export, Global, lost_name};
use crate::formats::device::{End, Operation};
use crate::formats::rocpd::read::cells::Cells;
use crate::trace::{Activity, Shape, Tables, Work, kernel_name};

const PREFIX: &str = "CUPTI_ACTIVITY_KIND_";
/// The tables with that prefix that are read, and those that hold no work.
const KNOWN: &str = "KERNEL MEMCPY MEMSET GRAPH_TRACE RUNTIME SYNCHRONIZATION CUDA_EVENT OVERHEAD";
/// Each query begins with these.
const COMMON: &str = "start end globalPid? correlationId? graphNodeId? deviceId? streamId?";
/// The first column after them.
const OWN: usize = 7;
const WHOLE_GRAPHS: &str = "each replay of a CUDA graph counts as one kernel; record with `--cuda-graph-trace=node` to see inside";

pub fn read(export: &Export, processes: &mut Processes, tables: &mut Tables) -> Result<()> {
    let mut add = |table: &str, own: &str, activity: fn(Cells, &mut Tables) -> Result<Activity>| {
        export.each(
            &format!("{PREFIX}{table}"),
            &format!("{COMMON} {own}"),
            |row| {
                let activity = activity(row, tables)?;
                let work = Work::new(tables.activities.add(activity), export.time(row)?);
                let traced = processes.of(Global::at(row, 2)?);
                traced.work.push((work, row.bits(3)?, row.bits(4)?));
                let warnings = &mut traced.process.about.warnings;
                if table == "GRAPH_TRACE" && warnings.is_empty() {
                    warnings.push(WHOLE_GRAPHS.to_owned());
                }
                Ok(())
            },
        )
    };
    let kernels = "@demangledName? @mangledName? @shortName? demangledName? gridX? gridY? gridZ? blockX? blockY? blockZ? \
        staticSharedMemory? dynamicSharedMemory? registersPerThread? localMemoryPerThread?";
    add("KERNEL", kernels, kernel)?;
    add(
        "MEMCPY",
        "bytes? copyKind? srcKind? dstKind? srcDeviceId? dstDeviceId?",
        copy,
    )?;
    add("MEMSET", "bytes?", |row, tables| {
        sized(Operation::Fill, row, tables)
    })?;
    add("GRAPH_TRACE", "graphId?", |row, tables| {
        let name = format!("CUDAGraph_{}", row.bits(OWN)?);
        placed(Operation::Kernel(&name), row, tables)
    })?;
    read_nodes(export, processes)?;
    name_unknown(export, processes)
}

fn placed(operation: Operation, row: Cells, tables: &mut Tables) -> Result<Activity> {
    operation.activity(row.number(5)?, row.bits(6)?, tables)
}

fn sized(operation: Operation, row: Cells, tables: &mut Tables) -> Result<Activity> {
    let bytes = row.number(OWN)?;
    placed(operation, row, tables).map(|activity| Activity { bytes, ..activity })
}

fn kernel(row: Cells, tables: &mut Tables) -> Result<Activity> {
    let [whole, symbol, short] = [row.text(OWN)?, row.text(OWN + 1)?, row.text(OWN + 2)?];
    let stored = [&whole, &symbol, &short]
        .into_iter()
        .find(|name| !name.is_empty());
    let name = kernel_name::readable(stored.ok_or_else(|| lost_name(row, OWN + 3))?);
    let number = |column| row.number(OWN + column);
    let three = |x| anyhow::Ok([number(x)?, number(x + 1)?, number(x + 2)?]);
    let shared = number(10)?.saturating_add(number(11)?);
    let mut activity = placed(Operation::Kernel(&name), row, tables)?;
    activity.shape = Shape::of_blocks(three(4)?, three(7)?, shared, number(12)?);
    activity.shape.scratch = number(13)?;
    if !symbol.is_empty() {
        activity.symbol = tables.texts.text(&symbol);
    }
    Ok(activity)
}

fn copy(row: Cells, tables: &mut Tables) -> Result<Activity> {
    const PAGEABLE: Option<i64> = Some(0);
    let device = |column| anyhow::Ok(End::Device(row.id(OWN + column)?.map(i64::cast_unsigned)));
    // The numbers are those of `ENUM_CUDA_MEMCPY_OPER`. An array is on the device.
    let ends = match row.id(OWN + 1)? {
        Some(1 | 3 | 11) => Some([End::Host, End::Device(None)]),
        Some(2 | 4 | 12) => Some([End::Device(None), End::Host]),
        Some(5..=8 | 10 | 13) => Some([device(4)?, device(5)?]),
        Some(9) => Some([End::Host; 2]),
        _ => None,
    };
    let has_pageable_end = [row.id(OWN + 2)?, row.id(OWN + 3)?].contains(&PAGEABLE);
    sized(
        Operation::Copy {
            ends,
            has_pageable_end,
        },
        row,
        tables,
    )
}

/// With `--cuda-graph-trace=node`, each node has an event when it is made or copied.
fn read_nodes(export: &Export, processes: &mut Processes) -> Result<()> {
    let columns = "start? globalTid? graphNodeId? originalGraphNodeId?";
    export.each("CUDA_GRAPH_NODE_EVENTS", columns, |row| {
        let (id, node) = (Global::at(row, 1)?, row.bits(2)?);
        if let Some(traced) = processes.known(id).filter(|_| node != 0) {
            match (row.bits(3)?, export.moment(row, 0)?) {
                (original @ 1.., _) => _ = traced.nodes.insert(node, Origin::CloneOf(original)),
                (0, Some(time)) => {
                    _ = traced
                        .nodes
                        .entry(node)
                        .or_insert(Origin::Captured(id.thread(), time))
                }
                (0, None) => {}
            }
        }
        Ok(())
    })
}

fn name_unknown(export: &Export, processes: &mut Processes) -> Result<()> {
    for table in &export.database.tables {
        let is_unknown = |kind| !KNOWN.split(' ').any(|known| known == kind);
        if table.strip_prefix(PREFIX).is_some_and(is_unknown)
            && let rows @ 1.. = export.database.rows(table)?
            && let Some(first) = processes.0.values_mut().next()
        {
            first.process.about.add_unread(table, rows);
        }
    }
    Ok(())
}
