//! Reads what a row says of a kernel, a copy or an allocation.

use anyhow::Result;

use super::columns::{Column, Kind, Row};
use super::rows::without_apostrophe;
use crate::trace::{Activity, Registers, Shape, Tables, WorkKind};

pub fn activity(row: Row, tables: &mut Tables) -> Result<Activity> {
    use Column::*;
    let (kind, name) = match row.columns.kind {
        self::Kind::Copies => {
            let name = row.required_text(Direction)?.trim().to_ascii_uppercase();
            // ROCm 6.2 leaves the prefix out.
            let prefix = if name.starts_with("MEMORY_") {
                ""
            } else {
                "MEMORY_COPY_"
            };
            (
                WorkKind::of_copy(&name),
                tables.texts.text(&format!("{prefix}{name}")),
            )
        }
        self::Kind::Allocations => {
            let is_scratch = row.text(Kind).trim().eq_ignore_ascii_case("SCRATCH_MEMORY");
            let name = row.required_text(Operation)?.trim().to_ascii_uppercase();
            (
                if is_scratch {
                    WorkKind::Scratch
                } else {
                    WorkKind::Allocation
                },
                tables.texts.text(&name),
            )
        }
        _ => (
            WorkKind::Kernel,
            tables.texts.text(without_apostrophe(row.text(KernelName))),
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
        ..Activity::new(kind, name)
    })
}
