//! Reads what a row says of a kernel, a copy or an allocation.

use std::borrow::Cow;

use anyhow::Result;

use super::columns::{Column, Kind, Row};
use super::rows::without_apostrophe;
use crate::trace::{Activity, Registers, Shape, Tables, WorkKind};

pub fn activity(row: Row, tables: &mut Tables) -> Result<Activity> {
    use Column::*;
    let capitals = |column| anyhow::Ok(row.required_text(column)?.trim().to_ascii_uppercase());
    let is_scratch = row.text(Kind).trim().eq_ignore_ascii_case("SCRATCH_MEMORY");
    let (kind, name): (_, Cow<str>) = match row.columns.kind {
        self::Kind::Copies => match capitals(Direction)? {
            name if name.starts_with("MEMORY_") => (WorkKind::of_copy(&name), name.into()),
            // ROCm 6.2 leaves the prefix out.
            name => (WorkKind::Copy, format!("MEMORY_COPY_{name}").into()),
        },
        self::Kind::Allocations if is_scratch => (WorkKind::Scratch, capitals(Operation)?.into()),
        self::Kind::Allocations => (WorkKind::Allocation, capitals(Operation)?.into()),
        _ => (
            WorkKind::Kernel,
            without_apostrophe(row.text(KernelName)).into(),
        ),
    };
    let three = |[x, y, z]: [Column; 3]| {
        Ok::<_, anyhow::Error>([
            row.number(x)?,
            row.optional(y)?.unwrap_or(1),
            row.optional(z)?.unwrap_or(1),
        ])
    };
    Ok(Activity {
        agent: row.agent(if row.columns.has(Agent) { Agent } else { Gpu })?,
        source: row.agent(SourceAgent)?,
        queue: row.number(Queue)?,
        stream: row.number(Stream)?,
        bytes: row.number(Bytes)?,
        shape: Shape {
            grid: three([GridX, GridY, GridZ])?,
            workgroup: three([WorkgroupX, WorkgroupY, WorkgroupZ])?,
            lds: row.number(Lds)?,
            scratch: row.number(Scratch)?,
            registers: Registers {
                vector: row.number(Vgpr)?,
                accumulator: row.number(AccumVgpr)?,
                scalar: row.number(Sgpr)?,
            },
        },
        ..Activity::new(kind, tables.texts.text(&name))
    })
}
