//! One process in the CSV files of rocprofv3 7.x, and beside them what those have no column for.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::Result;

use super::{Sheet, product, resources, text};
use crate::formats::identity::{Symbols, counters_by_work};
use crate::formats::rocpd::FORMAT_VERSION;
use crate::trace::rename::Renamer;
use crate::trace::{Details, Extdata, Process, RegionKind, Tables, Time, WorkKind, nest_by_time};

const REGIONS: &str =
    "Domain,Function,Process_Id,Thread_Id,Correlation_Id,Start_Timestamp,End_Timestamp";
const KERNELS: &str = "Kind,Agent_Id,Queue_Id,Stream_Id,Thread_Id,Dispatch_Id,Kernel_Id,Kernel_Name,Correlation_Id,\
    Start_Timestamp,End_Timestamp,LDS_Block_Size,Scratch_Size,VGPR_Count,Accum_VGPR_Count,SGPR_Count,\
    Workgroup_Size_X,Workgroup_Size_Y,Workgroup_Size_Z,Grid_Size_X,Grid_Size_Y,Grid_Size_Z";
const COUNTERS: &str = "Correlation_Id,Dispatch_Id,Agent_Id,Queue_Id,Process_Id,Thread_Id,Grid_Size,Kernel_Id,\
    Kernel_Name,Workgroup_Size,LDS_Block_Size,Scratch_Size,VGPR_Count,Accum_VGPR_Count,SGPR_Count,Counter_Name,\
    Counter_Value,Start_Timestamp,End_Timestamp";
const COPIES: &str = "Kind,Direction,Stream_Id,Source_Agent_Id,Destination_Agent_Id,Correlation_Id,Start_Timestamp,End_Timestamp";
const ALLOCATIONS: &str =
    "Kind,Operation,Agent_Id,Allocation_Size,Address,Correlation_Id,Start_Timestamp,End_Timestamp";
const NOTES: &str = "Optrace_Tag,Correlation_Id,Optrace_Value";

/// `path` gives the file for a kind of record.
pub fn write(
    process: &Process,
    tables: &Tables,
    kernel_rename: bool,
    path: &dyn Fn(&str) -> PathBuf,
) -> Result<()> {
    let pid = process.about.pid.unwrap_or(0);
    let mut notes = Sheet::new(path("optrace_notes"), NOTES);
    notes.row(&[&[&"format", &0, &FORMAT_VERSION]])?;
    notes.row(&[&[&"process", &0, &serde_json::to_string(&process.about)?]])?;
    let mut sheets = BTreeMap::new();
    let mut by_time = process.regions.clone();
    nest_by_time(&mut by_time, tables);
    for (index, region) in process.regions.iter().enumerate() {
        let (label, Time { start, end }) = (tables.label(region), region.time);
        let domain = label.kind.domain();
        let sheet = sheets
            .entry(domain)
            .or_insert_with(|| Sheet::new(path(&format!("{}_trace", domain.key())), REGIONS));
        sheet.row(&[&[
            &text(&tables.texts[label.category]),
            &text(&tables.message(region)),
            &pid,
            &region.thread,
            &region.id,
            &start,
            &end,
        ]])?;
        if label.details != Details::default() {
            notes.row(&[&[
                &"extdata",
                &region.id,
                &serde_json::to_string(&Extdata::new(&label.details, &tables.texts))?,
            ]])?;
        }
        if region.parent != by_time[index].parent {
            notes.row(&[&[&"parent", &region.id, &process.parent_id(index)]])?;
        }
        if label.kind == RegionKind::ProcessRange {
            notes.row(&[&[&"start_stop", &region.id, &""]])?;
        }
    }
    sheets
        .into_values()
        .chain([notes])
        .try_for_each(Sheet::finish)?;

    let mut kernels = Sheet::new(path("kernel_trace"), KERNELS);
    let mut counters = Sheet::new(path("counter_collection"), COUNTERS);
    let mut copies = Sheet::new(path("memory_copy_trace"), COPIES);
    let mut allocations = ["memory_allocation_trace", "scratch_memory_trace"]
        .map(|kind| Sheet::new(path(kind), ALLOCATIONS));
    let (mut symbols, counters_of) = (Symbols::of(process, tables), counters_by_work(process));
    let renamer = kernel_rename.then(|| Renamer::new(process, tables));
    for (index, work) in process.work.iter().enumerate() {
        let (activity, Time { start, end }) = (tables.activity(work), work.time);
        let renamed = renamer.as_ref().and_then(|renamer| renamer.name(work));
        let (kind, name) = (
            activity.kind.domain().name(),
            text(renamed.as_deref().unwrap_or(&tables.texts[activity.name])),
        );
        let [agent, source] =
            [activity.agent, activity.source].map(|index| format!("Agent {index}"));
        let (id, number, thread, queue, stream) = (
            work.id,
            work.number,
            work.thread,
            activity.queue,
            activity.stream,
        );
        match activity.kind {
            WorkKind::Copy | WorkKind::Fill => {
                copies.row(&[&[&kind, &name, &stream, &source, &agent, &id, &start, &end]])?
            }
            WorkKind::Allocation | WorkKind::Scratch => {
                let sheet = &mut allocations[usize::from(activity.kind == WorkKind::Scratch)];
                sheet.row(&[&[
                    &kind,
                    &name,
                    &agent,
                    &activity.bytes,
                    &format!("{number:#018x}"),
                    &id,
                    &start,
                    &end,
                ]])?;
            }
            WorkKind::Kernel => {
                let (symbol, shape) = (symbols.id(activity), activity.shape);
                let ([wx, wy, wz], [gx, gy, gz]) = (shape.workgroup, shape.grid);
                kernels.row(&[
                    &[
                        &kind, &agent, &queue, &stream, &thread, &number, &symbol, &name, &id,
                        &start, &end,
                    ],
                    &resources(&shape),
                    &[&wx, &wy, &wz, &gx, &gy, &gz],
                ])?;
                let (grid, workgroup) = (product(shape.grid), product(shape.workgroup));
                for (counter, value) in counters_of(index) {
                    let counter = text(&tables.texts[counter]);
                    counters.row(&[
                        &[
                            &id, &number, &agent, &queue, &pid, &thread, &grid, &symbol, &name,
                            &workgroup,
                        ],
                        &resources(&shape),
                        &[&counter, &value, &start, &end],
                    ])?;
                }
            }
        }
    }
    allocations
        .into_iter()
        .chain([kernels, counters, copies])
        .try_for_each(Sheet::finish)
}
