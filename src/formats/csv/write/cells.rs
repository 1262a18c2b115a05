//! What a record has in each column of AMD's tables.

use super::text;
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

    pub fn region(&self, region: &Region, column: &str) -> String {
        let (tables, label) = (self.tables, self.tables.label(region));
        match column {
            "Domain" => text(&tables.texts[label.category]),
            "Function" => text(&tables.message(region)),
            "Backend" => match tables.backend(label) {
                known if marker::BACKENDS.contains(&known) => known.to_owned(),
                _ => "unknown".to_owned(),
            },
            _ => self.common(region.id, region.thread, region.time, column),
        }
    }

    pub fn work(&self, work: &Work, column: &str) -> String {
        let activity = self.tables.activity(work);
        let (shape, product) = (&activity.shape, |sizes: [u64; 3]| {
            sizes.into_iter().fold(1, u64::saturating_mul)
        });
        let axis = || usize::from(column.as_bytes()[column.len() - 1] - b'X');
        let number = match column {
            "Kind" => return activity.kind.domain().name().to_owned(),
            "Kernel_Name" | "Direction" | "Operation" => {
                return text(&self.tables.texts[activity.name]);
            }
            "Agent_Id" | "Destination_Agent_Id" => return format!("Agent {}", activity.agent),
            "Source_Agent_Id" => return format!("Agent {}", activity.source),
            "Address" => return format!("{:#018x}", work.number),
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
        number.to_string()
    }

    fn common(&self, id: u64, thread: u32, time: Time, column: &str) -> String {
        match column {
            "GUID" => text(guid(self.process)),
            "Process_Id" | "PID" => self.process.about.pid.unwrap_or(0).to_string(),
            "Thread_Id" => thread.to_string(),
            "Correlation_Id" => id.to_string(),
            "Start_Timestamp" | "Start_Timestamp_kernel" => time.start.to_string(),
            "End_Timestamp" | "End_Timestamp_kernel" => time.end.to_string(),
            _ => unreachable!("no header has the column {column}"),
        }
    }
}
