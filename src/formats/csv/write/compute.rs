//! All processes in rocprof-compute's files: a marker and counter pair, and the two joined.

use std::path::Path;

use anyhow::Result;

use super::{Sheet, product, resources, text};
use crate::formats::csv::read::PLACEHOLDER_COUNTER;
use crate::formats::identity::{Symbols, counters_by_work, guid};
use crate::protocol::marker::encode;
use crate::trace::marker::{self, Form, Marker};
use crate::trace::{Id, Owner, Process, Region, Tables, Text, Texts, Time, Trace, Work, WorkKind};

const MARKERS: &str = "Domain,Function,Process_Id,Thread_Id,Correlation_Id,GUID,Start_Timestamp,End_Timestamp,Backend";
const COUNTERS: &str = "GPU_ID,GUID,Correlation_Id,Dispatch_ID,PID,Grid_Size,Workgroup_Size,LDS_Per_Workgroup,\
    Scratch_Per_Workitem,Arch_VGPR,Accum_VGPR,SGPR,Kernel_Name,Start_Timestamp,End_Timestamp,Kernel_ID,Counter_Name,\
    Counter_Value";
const CONSOLIDATED: &str = "Operator_Name,Context_Id,Kernel_Name,Counter_Name,Counter_Value,Start_Timestamp_function,\
    End_Timestamp_function,Start_Timestamp_kernel,End_Timestamp_kernel,Backend";
/// rocprof-compute's join drops such kernels. We keep them under this name.
const UNATTRIBUTED: &str = "(unattributed)";

pub fn write(trace: &Trace, folder: &Path) -> Result<()> {
    let tables = &trace.tables;
    let mut markers = Sheet::new(
        folder.join("ml_api_trace_optrace_marker_api_trace.csv"),
        MARKERS,
    );
    let mut counters = Sheet::new(
        folder.join("ml_api_trace_optrace_counter_collection.csv"),
        COUNTERS,
    );
    let (mut operators, mut joined) = (Texts::default(), Vec::new());
    let counters_of: Vec<_> = trace.processes.iter().map(counters_by_work).collect();
    for (number, process) in trace.processes.iter().enumerate() {
        let (guid, pid) = (text(guid(process)), process.about.pid.unwrap_or(0));
        let mut ranges: Vec<_> = process
            .regions
            .iter()
            .filter(|region| tables.label(region).kind.is_range())
            .collect();
        ranges.sort_by_key(|range| (range.time.start, range.id));
        for range in ranges {
            let (message, Time { start, end }) = (tables.message(range), range.time);
            let (domain, function) = (
                text(&tables.texts[tables.label(range).category]),
                text(marker::split_backend(&message).0),
            );
            markers.row(&[&[
                &domain,
                &function,
                &pid,
                &range.thread,
                &range.id,
                &guid,
                &start,
                &end,
                &backend(range, tables),
            ]])?;
        }

        let mut symbols = Symbols::of(process, tables);
        for (index, work) in process
            .work
            .iter()
            .enumerate()
            .filter(|(_, work)| tables.activity(work).kind == WorkKind::Kernel)
        {
            // The pair has no API calls, so a kernel takes its range's id.
            let (id, operator) = match process.owner(work, tables) {
                Owner::Range(range) => (
                    process.region(range).id,
                    operators.text(&stacked(process, range, tables).0),
                ),
                Owner::OutsideAnyRange => (work.id, operators.text(UNATTRIBUTED)),
                Owner::NoLaunchRecord => (0, operators.text(UNATTRIBUTED)),
            };
            joined.push((operator, number, index));
            let (activity, Time { start, end }) = (tables.activity(work), work.time);
            let (name, symbol, shape) = (
                text(&tables.texts[activity.name]),
                symbols.id(activity),
                &activity.shape,
            );
            for (counter, value) in listed(work, counters_of[number](index), tables) {
                counters.row(&[
                    &[
                        &activity.agent,
                        &guid,
                        &id,
                        &work.number,
                        &pid,
                        &product(shape.grid),
                        &product(shape.workgroup),
                    ],
                    &resources(shape),
                    &[&name, &start, &end, &symbol, &counter, &value],
                ])?;
            }
        }
    }

    let mut consolidated = Sheet::new(folder.join("ml_api_trace/consolidated.csv"), CONSOLIDATED);
    joined.sort_by_key(|&(operator, ..)| &*operators[operator]);
    for (operator, number, index) in joined {
        let process = &trace.processes[number];
        let work = &process.work[index];
        let (contexts, range, backend) = match process.owner(work, tables) {
            Owner::Range(id) => (
                stacked(process, id, tables).1,
                process.region(id).time,
                backend(process.region(id), tables),
            ),
            _ => ("1@unknown:0".to_owned(), Time::default(), "unknown"),
        };
        let (operator, name) = (
            text(&operators[operator]),
            text(&tables.texts[tables.activity(work).name]),
        );
        for (counter, value) in listed(work, counters_of[number](index), tables) {
            let Time { start, end } = work.time;
            consolidated.row(&[&[
                &operator,
                &contexts,
                &name,
                &counter,
                &value,
                &range.start,
                &range.end,
                &start,
                &end,
                &backend,
            ]])?;
        }
    }
    [markers, counters, consolidated]
        .into_iter()
        .try_for_each(Sheet::finish)
}

fn backend<'a>(range: &Region, tables: &'a Tables) -> &'a str {
    Some(tables.backend(tables.label(range)))
        .filter(|backend| marker::BACKENDS.contains(backend))
        .unwrap_or("unknown")
}

/// A kernel's counters, or the placeholder if it has none.
fn listed(work: &Work, counters: Vec<(Text, f64)>, tables: &Tables) -> Vec<(String, f64)> {
    if counters.is_empty() {
        return vec![(
            PLACEHOLDER_COUNTER.to_owned(),
            work.time.ns().unwrap_or(0) as f64,
        )];
    }
    counters
        .into_iter()
        .map(|(name, value)| (text(&tables.texts[name]), value))
        .collect()
}

/// A range's whole path in the stacked form: the names, and the contexts less their first `#`.
fn stacked(process: &Process, range: Id<Region>, tables: &Tables) -> (String, String) {
    let (mut names, mut contexts) = (Vec::new(), Vec::new());
    let outwards = std::iter::successors(Some(process.region(range)), |region| {
        region.parent.map(|id| process.region(id))
    });
    for range in outwards.filter(|region| tables.label(region).kind.is_range()) {
        let message = tables.message(range);
        let marker = Marker::parse(&message);
        for frame in marker.frames.iter().rev() {
            names.push(encode(&frame.name));
            let location = if frame.location.is_empty() {
                "unknown:0"
            } else {
                frame.location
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
