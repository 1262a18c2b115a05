//! One process in the CSV files of rocprofv3 7.x, and beside them what those have no column for.

use std::collections::BTreeMap;
use std::collections::hash_map::Entry;

use anyhow::Result;
use foldhash::HashMap;

use super::cells::Cells;
use super::sheet::{Cell, Sheet};
use crate::formats::csv::WorkNote;
use crate::formats::identity::counters_by_work;
use crate::formats::rocpd::FORMAT_VERSION;
use crate::trace::rename::Renamer;
use crate::trace::{
    Details, Domain, Extdata, Process, RegionKind, Tables, Time, WorkExtdata, WorkKind,
    nest_by_time,
};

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

/// Gives the file for a kind of record, with that header.
type NewSheet<'a> = &'a dyn Fn(&str, &'static str) -> Sheet;

pub fn write_regions(process: &Process, tables: &Tables, sheet: NewSheet) -> Result<()> {
    let (cells, mut sheets) = (Cells::of(process, tables), BTreeMap::new());
    let mut notes = sheet("optrace_notes", NOTES);
    let mut note = |tag: &str, id: u64, value: &str| {
        notes.row(|column| match column {
            "Optrace_Tag" => Cell::text(tag),
            "Correlation_Id" => Cell::Number(id),
            _ => Cell::text(value),
        })
    };
    note("format", 0, &FORMAT_VERSION.to_string())?;
    note("process", 0, &serde_json::to_string(&process.about)?)?;
    let mut extdata_of = HashMap::default();
    let mut by_time = process.regions.clone();
    nest_by_time(&mut by_time, tables);
    for (index, region) in process.regions.iter().enumerate() {
        let label = tables.label(region);
        let own = sheets.entry(label.kind.domain());
        own.or_insert_with_key(|domain| sheet(&format!("{}_trace", domain.key()), REGIONS))
            .row(|column| cells.region(region, column))?;
        if label.details != Details::default() {
            let extdata = match extdata_of.entry(region.label) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(new) => {
                    let extdata = Extdata::new(&label.details, &tables.texts);
                    new.insert(serde_json::to_string(&extdata)?)
                }
            };
            note("extdata", region.id, extdata)?;
        }
        if region.parent != by_time[index].parent {
            note("parent", region.id, &process.parent_id(index).to_string())?;
        }
        if label.kind == RegionKind::ProcessRange {
            note("start_stop", region.id, "")?;
        }
    }
    for work in &process.work {
        let (activity, Time { start, end }) = (tables.activity(work), work.time);
        let is_copy = activity.kind.domain() == Domain::Copy;
        let bytes = Some(activity.bytes).filter(|&bytes| is_copy && bytes > 0);
        let extdata = process.work_extdata(work, tables);
        if bytes.is_some() || extdata != WorkExtdata::default() {
            note(
                "work",
                work.id,
                &serde_json::to_string(&WorkNote {
                    start,
                    end,
                    bytes,
                    extdata,
                })?,
            )?;
        }
    }
    (sheets.into_values().chain([notes])).try_for_each(Sheet::finish)
}

pub fn write_work(process: &Process, tables: &Tables, rename: bool, sheet: NewSheet) -> Result<()> {
    let (mut sheets, mut counters) = (BTreeMap::new(), sheet("counter_collection", COUNTERS));
    let (cells, counters_of) = (
        Cells::of(process, tables),
        counters_by_work(process, tables),
    );
    let renamer = rename.then(|| Renamer::new(process, tables));
    for (index, work) in process.work.iter().enumerate() {
        let renamed = renamer.as_ref().and_then(|renamer| renamer.name(work));
        let cell = |column: &str| match (column, &renamed) {
            ("Kernel_Name", Some(name)) => Cell::text(&**name),
            _ => cells.work(work, column),
        };
        let (kind, header) = match tables.activity(work).kind {
            WorkKind::Kernel => ("kernel_trace", KERNELS),
            WorkKind::Copy | WorkKind::Fill => ("memory_copy_trace", COPIES),
            WorkKind::Allocation => ("memory_allocation_trace", ALLOCATIONS),
            WorkKind::Scratch => ("scratch_memory_trace", ALLOCATIONS),
        };
        (sheets.entry(kind).or_insert_with(|| sheet(kind, header))).row(cell)?;
        counters.rows(&counters_of(index), cell)?;
    }
    (sheets.into_values().chain([counters])).try_for_each(Sheet::finish)
}
