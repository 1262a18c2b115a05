//! What a record has in each column of AMD's tables.

use super::sheet::Cell;
use crate::formats::identity::{Symbols, guid};
use crate::trace::{Process, Region, Tables, Time, Work, marker};

pub struct Cells<'a> {
    process: &'a Process,
    tables: &'a Tables,
    symbols: Symbols,
}

impl<'a> Cells<'a> {
    pub fn of(process: &'a Process, tables: &'a Tables) -> Self {
        Self {
            process,
            tables,
            symbols: Symbols::of(process, tables),
        }
    }

    pub fn region(&self, region: &Region, column: &str) -> Cell<'a> {
        let (tables, label) = (self.tables, self.tables.label(region));
        match column {
            "Domain" => Cell::text(&*tables.texts[label.category]),
            "Function" => Cell::Text(tables.message(region)),
            "Backend" => match tables.backend(label) {
                known if marker::BACKENDS.contains(&known) => Cell::text(known),
                _ => Cell::text("unknown"),
            },
            _ => self.common(region.id, region.thread, region.time, column),
        }
    }

    pub fn work(&self, work: &Work, column: &str) -> Cell<'a> {
        let activity = self.tables.activity(work);
        let (shape, product) = (&activity.shape, |sizes: [u64; 3]| {
            sizes.into_iter().fold(1, u64::saturating_mul)
        });
        let axis = || usize::from(column.as_bytes()[column.len() - 1] - b'X');
        let agent = |number| Cell::text(format!("Agent {number}"));
        let number = match column {
            "Kind" => return Cell::text(activity.kind.domain().name()),
            "Kernel_Name" | "Direction" | "Operation" => {
                return Cell::text(&*self.tables.texts[activity.name]);
            }
            "Agent_Id" | "Destination_Agent_Id" => return agent(activity.agent),
            "Source_Agent_Id" => return agent(activity.source),
            "Address" => return Cell::text(format!("{:#018x}", work.number)),
            "GPU_ID" => activity.agent.into(),
            "Queue_Id" => activity.queue,
            "Stream_Id" => activity.stream,
            "Allocation_Size" => activity.bytes,
            "Dispatch_Id" | "Dispatch_ID" => work.number,
            "Kernel_Id" | "Kernel_ID" => self.symbols.id(activity),
            "LDS_Block_Size" | "LDS_Per_Workgroup" => shape.lds,
            "Scratch_Size" | "Scratch_Per_Workitem" => shape.scratch,
            "VGPR_Count" | "Arch_VGPR" => shape.registers.vector,
            "Accum_VGPR_Count" | "Accum_VGPR" => shape.registers.accumulator,
            "SGPR_Count" | "SGPR" => shape.registers.scalar,
            "Grid_Size" => product(shape.grid),
            "Workgroup_Size" => product(shape.workgroup),
            _ if column.starts_with("Grid_Size_") => shape.grid[axis()],
            _ if column.starts_with("Workgroup_Size_") => shape.workgroup[axis()],
            _ => return self.common(work.id, work.thread, work.time, column),
        };
        Cell::Number(number)
    }

    fn common(&self, id: u64, thread: u32, time: Time, column: &str) -> Cell<'a> {
        Cell::Number(match column {
            "GUID" => return Cell::text(guid(self.process)),
            "Process_Id" | "PID" => self.process.about.pid.unwrap_or(0),
            "Thread_Id" => thread.into(),
            "Correlation_Id" => id,
            "Start_Timestamp" | "Start_Timestamp_kernel" => time.start,
            "End_Timestamp" | "End_Timestamp_kernel" => time.end,
            _ => unreachable!("no header has the column {column}"),
        })
    }
}
