//! All processes in rocprof-compute's files: a marker and counter pair, and for stacked markers the two joined.

use std::path::Path;

use anyhow::Result;

use super::cells::Cells;
use super::flat::Flattener;
use super::lanes::Lanes;
use super::{Sheet, text};
use crate::formats::csv::read::PLACEHOLDER_COUNTER;
use crate::formats::identity::counters_by_work;
use crate::protocol::marker::encode;
use crate::trace::marker::{self, Form, Marker};
use crate::trace::{Id, Owner, Process, Region, Tables, Texts, Trace, Work};

const MARKER_FILE: &str = "ml_api_trace_optrace_marker_api_trace";
const COUNTER_FILE: &str = "ml_api_trace_optrace_counter_collection";
const MARKERS: &str = "Domain,Function,Process_Id,Thread_Id,Correlation_Id,GUID,Start_Timestamp,End_Timestamp,Backend";
const COUNTERS: &str = "GPU_ID,GUID,Correlation_Id,Dispatch_ID,PID,Grid_Size,Workgroup_Size,LDS_Per_Workgroup,\
    Scratch_Per_Workitem,Arch_VGPR,Accum_VGPR,SGPR,Kernel_Name,Start_Timestamp,End_Timestamp,Kernel_ID,Counter_Name,\
    Counter_Value";
const CONSOLIDATED: &str = "Operator_Name,Context_Id,Kernel_Name,Counter_Name,Counter_Value,Start_Timestamp_function,\
    End_Timestamp_function,Start_Timestamp_kernel,End_Timestamp_kernel,Backend";
/// rocprof-compute's join drops such kernels. We keep them under this name.
const UNATTRIBUTED: &str = "(unattributed)";

pub fn write_flat(trace: &Trace, folder: &Path) -> Result<()> {
    let (tables, header) = (&trace.tables, MARKERS.trim_end_matches(",Backend"));
    let mut markers = Sheet::new(folder, MARKER_FILE, header).gzipped();
    let mut counters = Sheet::new(folder, COUNTER_FILE, COUNTERS).gzipped();
    let (mut lanes, mut flattener) = (Lanes::new(trace), Flattener::new(tables));
    for process in &trace.processes {
        let cells = Cells::of(process, tables);
        for (range, lane) in lanes.of(process, tables) {
            markers.row(|column| match column {
                "Function" => text(&flattener.marker(range, lane.caller)),
                "Thread_Id" => lane.thread.to_string(),
                _ => cells.region(range, column),
            })?;
        }
        let counters_of = counters_by_work(process, tables);
        for (place, work) in process.kernels(tables) {
            let (id, _) = owner(process, work, tables);
            let cell = |column: &str| cells.work(&Work { id, ..*work }, column);
            counters.rows(&listed(work, counters_of(place.index())), cell)?;
        }
    }
    [markers, counters].into_iter().try_for_each(Sheet::finish)
}

pub fn write_stacked(trace: &Trace, folder: &Path) -> Result<()> {
    let tables = &trace.tables;
    let mut markers = Sheet::new(folder, MARKER_FILE, MARKERS);
    let mut counters = Sheet::new(folder, COUNTER_FILE, COUNTERS);
    let (mut operators, mut joined) = (Texts::default(), Vec::new());
    let of_process = |it| (it, Cells::of(it, tables), counters_by_work(it, tables));
    let processes: Vec<_> = trace.processes.iter().map(of_process).collect();
    for of_process @ (process, cells, counters_of) in &processes {
        let is_range = |region: &&Region| tables.label(region).kind.is_range();
        let mut ranges: Vec<_> = process.regions.iter().filter(is_range).collect();
        ranges.sort_by_key(|range| (range.time.start, range.id));
        for range in ranges {
            markers.row(|column| match column {
                "Function" => text(marker::split_backend(&tables.message(range)).0),
                _ => cells.region(range, column),
            })?;
        }
        for (place, work) in process.kernels(tables) {
            let (id, range) = owner(process, work, tables);
            let operator = operators.text(&stacked(process, range, tables).0);
            joined.push((operator, of_process, place, range));
            let cell = |column: &str| cells.work(&Work { id, ..*work }, column);
            counters.rows(&listed(work, counters_of(place.index())), cell)?;
        }
    }

    let mut consolidated = Sheet::new(folder, "ml_api_trace/consolidated", CONSOLIDATED);
    joined.sort_by_key(|&(operator, ..)| &*operators[operator]);
    for (operator, (process, cells, counters_of), place, range) in joined {
        let (work, contexts) = (
            &process.work[place.index()],
            stacked(process, range, tables).1,
        );
        let range = range.map(|id| process.region(id));
        let cell = |column: &str| match column {
            "Operator_Name" => text(&operators[operator]),
            "Context_Id" => contexts.clone(),
            "Start_Timestamp_function" => range.map_or(0, |it| it.time.start).to_string(),
            "End_Timestamp_function" => range.map_or(0, |it| it.time.end).to_string(),
            "Backend" => range.map_or("unknown".to_owned(), |it| cells.region(it, column)),
            _ => cells.work(work, column),
        };
        consolidated.rows(&listed(work, counters_of(place.index())), cell)?;
    }
    ([markers, counters, consolidated].into_iter()).try_for_each(Sheet::finish)
}

/// A kernel's id, and its range. The pair has no API calls, so a kernel takes its range's id.
fn owner(process: &Process, work: &Work, tables: &Tables) -> (u64, Option<Id<Region>>) {
    match process.owner(work, tables) {
        Owner::Range(range) => (process.region(range).id, Some(range)),
        Owner::OutsideAnyRange => (work.id, None),
        Owner::NoLaunchRecord => (0, None),
    }
}

/// A kernel's counters, or the placeholder if it has none.
fn listed<'a>(work: &Work, mut counters: Vec<(&'a str, f64)>) -> Vec<(&'a str, f64)> {
    if counters.is_empty() {
        counters.push((PLACEHOLDER_COUNTER, work.time.ns().unwrap_or(0) as f64));
    }
    counters
}

/// A range's whole path in the stacked form: the names, and the contexts less their first `#`.
fn stacked(process: &Process, range: Option<Id<Region>>, tables: &Tables) -> (String, String) {
    if range.is_none() {
        return (UNATTRIBUTED.to_owned(), "1@unknown:0".to_owned());
    }
    let (mut names, mut contexts) = (Vec::new(), Vec::new());
    let outwards = process.outwards(range).map(|id| process.region(id));
    for range in outwards.filter(|region| tables.label(region).kind.is_range()) {
        let message = tables.message(range);
        let marker = Marker::parse(&message);
        for frame in marker.frames.iter().rev() {
            names.push(encode(&frame.name));
            let location = match frame.location {
                "" => "unknown:0",
                known => known,
            };
            contexts.push(format!("{}@{location}", frame.call.max(1)));
        }
        if marker.form == Form::Stacked {
            break;
        }
    }
    names.reverse();
    contexts.reverse();
    (names.join("/"), contexts.join("/#"))
}
