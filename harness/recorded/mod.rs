//! What a profiler recorded, as the judge needs it. It is stricter than `optrace analyze`: only the
//! profiler's own format counts, and a record that ends before it starts is an error.

mod compute;
mod nvtx;

use std::path::Path;
use std::rc::Rc;

use anyhow::{Context, Result, ensure};

use crate::method::Tool;
use crate::{rocm, spelling};
use optrace::trace::{self, Tables, Time};

pub const NCU_LOG: &str = "ncu.csv";

/// One recorded process. Ids and thread numbers mean something only within it.
#[derive(Debug, Clone, Default)]
pub struct Process {
    pub ranges: Vec<Range>,
    pub work: Vec<Work>,
    /// Records known to be lost.
    pub dropped: u64,
    /// Why the trace is partial; empty if it is whole.
    pub problems: Vec<String>,
    pub warnings: Vec<String>,
    /// Its GPU work was made up by the tests' stand-in for a vendor's tracer.
    pub is_stand_in: bool,
}

/// A marker range.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Range {
    pub id: u64,
    /// The range around it on its thread, or 0.
    pub parent: u64,
    pub thread: u64,
    pub start: u64,
    pub end: u64,
    /// The marker, in the wire format.
    pub message: String,
    /// The process ended inside this range.
    pub unfinished: bool,
}

/// A kernel, copy or fill.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Work {
    pub kind: WorkKind,
    pub owner: Owner,
    pub start: u64,
    pub end: u64,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum WorkKind {
    Kernel(Rc<KernelName>),
    Copy,
    Fill,
}

#[derive(Debug, PartialEq, Eq)]
pub struct KernelName {
    pub symbol: String,
    pub display: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Owner {
    /// The index, in [`Process::ranges`], of the innermost range at its launch.
    Range(usize),
    OutsideAnyRange,
    NoLaunchRecord,
}

impl Work {
    /// Spells a kernel as torch.profiler does, to which HIP's own are copies and fills.
    pub fn respell(&mut self) {
        if let WorkKind::Kernel(name) = &self.kind {
            let name = KernelName {
                symbol: spelling::bare(&name.symbol).to_owned(),
                display: spelling::normal(&name.display),
            };
            self.kind = rocm::transfer(&name.display).unwrap_or(WorkKind::Kernel(name.into()));
        }
    }
}

pub fn read(folder: &Path, tool: Tool) -> Result<Vec<Process>> {
    match tool {
        Tool::Optrace => convert_all(&optrace::formats::load::read_databases(folder)?),
        Tool::RocprofCompute => compute::read(folder),
        Tool::EmitNvtx => Ok(nvtx::processes(optrace::formats::ncu::read(
            &folder.join(NCU_LOG),
            &[],
        )?)),
    }
}

fn convert_all(trace: &trace::Trace) -> Result<Vec<Process>> {
    let convert = |process: &trace::Process| {
        convert(process, &trace.tables)
            .with_context(|| format!("cannot read {}", process.file.display()))
    };
    trace.processes.iter().map(convert).collect()
}

fn convert(process: &trace::Process, tables: &Tables) -> Result<Process> {
    let checked = |id: u64, Time { start, end }| {
        ensure!(
            start <= end,
            "a record with id {id} ends at {end}, before its start at {start}"
        );
        Ok((start, end))
    };
    let mut ranges = Vec::new();
    let mut places = vec![0; process.regions.len()];
    for (index, region) in process.regions.iter().enumerate() {
        let label = tables.label(region);
        if label.kind.is_range() {
            let (start, end) = checked(region.id, region.time)?;
            places[index] = ranges.len();
            ranges.push(Range {
                id: region.id,
                parent: process.parent_id(index),
                thread: region.thread.into(),
                start,
                end,
                message: tables.message(region).into_owned(),
                unfinished: label.details.unfinished,
            });
        }
    }
    let mut work = Vec::new();
    for piece in &process.work {
        let activity = tables.activity(piece);
        let kind = match activity.kind {
            trace::WorkKind::Kernel => WorkKind::Kernel(Rc::new(KernelName {
                symbol: tables.texts[activity.symbol].to_string(),
                display: tables.texts[activity.name].to_string(),
            })),
            trace::WorkKind::Copy => WorkKind::Copy,
            trace::WorkKind::Fill => WorkKind::Fill,
            trace::WorkKind::Allocation | trace::WorkKind::Scratch => continue,
        };
        let owner = match process.owner(piece, tables) {
            trace::Owner::Range(range) => Owner::Range(places[range.index()]),
            trace::Owner::OutsideAnyRange => Owner::OutsideAnyRange,
            trace::Owner::NoLaunchRecord => Owner::NoLaunchRecord,
        };
        let (start, end) = checked(piece.id, piece.time)?;
        work.push(Work {
            kind,
            owner,
            start,
            end,
        });
    }
    let about = process.about.clone();
    let tracers = about.notes.iter().filter(|(tag, _)| tag == "tracer");
    let agents = process
        .agents
        .values()
        .flat_map(|agent| [&agent.name, &agent.product]);
    let mut makers = tracers.map(|(_, tracer)| tracer).chain(agents);
    Ok(Process {
        is_stand_in: makers.any(|name| name.contains("stand-in")),
        ranges,
        work,
        dropped: about.dropped,
        problems: about.problems,
        warnings: about.warnings,
    })
}
