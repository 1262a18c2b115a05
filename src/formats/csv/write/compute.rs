//! All processes in rocprof-compute's files: a marker and counter pair, and for stacked markers the two joined.

use std::path::Path;

use anyhow::Result;
use foldhash::HashMap;
use foldhash::fast::RandomState;
use indexmap::IndexMap;

use super::cells::Cells;
use super::flat::Flattener;
use super::lanes::Lanes;
use super::sheet::{Cell, Sheet};
use crate::formats::csv::read::PLACEHOLDER_COUNTER;
use crate::formats::identity::counters_by_work;
use crate::protocol::marker::encode;
use crate::trace::marker::{self, Form, Frame, Marker};
use crate::trace::{Id, Owner, Process, Region, Tables, Trace, Work, sort_nearly_sorted};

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
                "Function" => Cell::text(flattener.marker(range, lane.caller)),
                "Thread_Id" => Cell::Number(lane.thread.into()),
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
    let (markers, kernels) = rayon::join(
        || write_markers(trace, folder),
        || write_kernels(trace, folder),
    );
    markers.and(kernels)
}

fn write_markers(trace: &Trace, folder: &Path) -> Result<()> {
    let (tables, mut markers) = (&trace.tables, Sheet::new(folder, MARKER_FILE, MARKERS));
    for process in &trace.processes {
        let is_range = |region: &&Region| tables.label(region).kind.is_range();
        let mut ranges: Vec<_> = process.regions.iter().filter(is_range).collect();
        sort_nearly_sorted(&mut ranges, |range| (range.time.start, range.id));
        let cells = Cells::of(process, tables);
        for range in ranges {
            let message = tables.message(range);
            markers.row(|column| match column {
                "Function" => Cell::text(marker::split_backend(&message).0),
                _ => cells.region(range, column),
            })?;
        }
    }
    markers.finish()
}

/// Their counters, and the joined file.
fn write_kernels(trace: &Trace, folder: &Path) -> Result<()> {
    let (tables, mut counters) = (&trace.tables, Sheet::new(folder, COUNTER_FILE, COUNTERS));
    let of_process = |it| (it, Cells::of(it, tables), counters_by_work(it, tables));
    let processes: Vec<_> = trace.processes.iter().map(of_process).collect();
    let mut operators = IndexMap::<_, Vec<_>, RandomState>::default();
    // A stacked marker's label tells the whole path.
    let mut known = HashMap::default();
    for of_process @ (process, cells, counters_of) in &processes {
        for (place, work) in process.kernels(tables) {
            let (id, range) = owner(process, work, tables);
            let mut operator = || {
                let entry = operators.entry(names(process, range, tables));
                let index = entry.index();
                entry.or_default();
                index
            };
            let index = match range.map(|id| process.region(id)) {
                Some(range) if is_stacked(range, tables) => {
                    *known.entry(range.label).or_insert_with(operator)
                }
                _ => operator(),
            };
            operators[index].push((of_process, place, range));
            let cell = |column: &str| cells.work(&Work { id, ..*work }, column);
            counters.rows(&listed(work, counters_of(place.index())), cell)?;
        }
    }

    let mut consolidated = Sheet::new(folder, "ml_api_trace/consolidated", CONSOLIDATED);
    operators.sort_unstable_keys();
    for (operator, kernels) in &operators {
        for &((process, cells, counters_of), place, range) in kernels {
            let (work, contexts) = (
                &process.work[place.index()],
                contexts(process, range, tables),
            );
            let range = range.map(|id| process.region(id));
            let cell = |column: &str| match column {
                "Operator_Name" => Cell::text(operator),
                "Context_Id" => Cell::text(&contexts),
                "Start_Timestamp_function" => Cell::Number(range.map_or(0, |it| it.time.start)),
                "End_Timestamp_function" => Cell::Number(range.map_or(0, |it| it.time.end)),
                "Backend" => range.map_or(Cell::text("unknown"), |it| cells.region(it, column)),
                _ => cells.work(work, column),
            };
            consolidated.rows(&listed(work, counters_of(place.index())), cell)?;
        }
    }
    counters.finish().and(consolidated.finish())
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

fn is_stacked(range: &Region, tables: &Tables) -> bool {
    tables.messages.form(tables.label(range).pattern) == Form::Stacked
}

/// Hands each frame of a range's whole path to `take`, outermost first.
fn each_frame(process: &Process, range: Id<Region>, tables: &Tables, mut take: impl FnMut(&Frame)) {
    let mut messages = Vec::new();
    let outwards = process.outwards(Some(range)).map(|id| process.region(id));
    for range in outwards.filter(|region| tables.label(region).kind.is_range()) {
        messages.push(tables.message(range));
        if is_stacked(range, tables) {
            break;
        }
    }
    for message in messages.iter().rev() {
        Marker::parse(message).frames.iter().for_each(&mut take);
    }
}

/// Those of a range's whole path, as in the stacked form.
fn names(process: &Process, range: Option<Id<Region>>, tables: &Tables) -> String {
    let Some(range) = range else {
        return UNATTRIBUTED.to_owned();
    };
    let mut names = Vec::new();
    each_frame(process, range, tables, |it| names.push(encode(&it.name)));
    names.join("/")
}

/// As [`names`], less their first `#`.
fn contexts(process: &Process, range: Option<Id<Region>>, tables: &Tables) -> String {
    const NO_LINE: &str = "unknown:0";
    let Some(range) = range else {
        return format!("1@{NO_LINE}");
    };
    let (mut text, mut digits) = (String::with_capacity(256), itoa::Buffer::new());
    each_frame(process, range, tables, |frame| {
        let start = if text.is_empty() { "" } else { "/#" };
        let location = Some(frame.location).filter(|it| !it.is_empty());
        let call = digits.format(frame.call.max(1));
        text.extend([start, call, "@", location.unwrap_or(NO_LINE)]);
    });
    text
}
