//! ncu lists the NVTX ranges around each kernel, and the payload of ours is their start.

use super::repeats::{self, Launch};
use crate::formats::ncu::Kernel;
use crate::protocol::settings::CLOSED_RANGE;
use crate::record::tracers::collectives;
use crate::record::tracers::join::{Ours, Place};
use crate::support::terminal::count;
use crate::trace::marker::{Form, Marker};
use crate::trace::{
    Activity, Agent, Counter, Id, Process, Shape, Tables, Time, Work, WorkKind, kernel_name,
};

/// `kernels` are one process's, in order. Their names go into `tables`.
pub fn join(ours: &Ours, kernels: &[&Kernel], tables: &mut Tables) -> Process {
    let mut added = Process::default();
    let mut reached = ours.process.span().map_or(1, |span| span.start);
    let mut names = foldhash::HashMap::default();
    let mut unknown = 0_u64;
    let is_late = |kernel: &Kernel| {
        kernel
            .started
            .iter()
            .any(|range| range.text == CLOSED_RANGE)
    };
    let measured = kernels
        .iter()
        .filter(|it| !is_late(it))
        .map(|kernel| Launch {
            kernel,
            place: place(ours, kernel),
            is_inferred: false,
        });
    let (launches, warnings) = repeats::fill_in(ours, measured.collect());
    added.about.warnings = warnings;
    for (launch, number) in launches.into_iter().zip(1..) {
        let Launch { kernel, place, .. } = launch;
        let mut thread = kernel.thread.unwrap_or(kernel.pid as u32);
        unknown += u64::from(place == Place::Unknown);
        // ncu gives no timestamps, but it runs each kernel alone, before its launch returns.
        if let Place::In(range) = place {
            let range = ours.process.region(range);
            (reached, thread) = (reached.max(range.time.start), range.thread);
        }
        let start = reached;
        reached = start.saturating_add(kernel.ns.unwrap_or(0));
        let name = *names
            .entry(&kernel.symbol)
            .or_insert_with(|| tables.texts.text(&kernel_name::readable(&kernel.symbol)));
        let activity = activity(kernel, Activity::new(WorkKind::Kernel, name), tables);
        added.agents.entry(activity.agent).or_insert_with(|| Agent {
            is_gpu: true,
            name: kernel.device_name.clone(),
            product: kernel.device_name.clone(),
        });
        let work = Id::new(added.work.len());
        let values = kernel.counters.iter().filter(|_| !launch.is_inferred);
        added.counters.extend(values.map(|(name, value)| Counter {
            work,
            name: tables.texts.text(name),
            value: *value,
        }));
        let time = kernel.ns.map(|_| Time::between(start, reached));
        added.work.push(Work {
            id: ours.id(place, number),
            number,
            thread,
            ..Work::new(tables.activities.add(activity), time.unwrap_or_default())
        });
    }
    if unknown > 0 {
        let kernels = count(unknown, "kernel");
        let warning =
            format!("{kernels} in a range that optrace did not record, left unattributed");
        added.about.warnings.push(warning);
    }
    // ncu says nothing of a kernel that it passes over.
    let inside = match collectives::list(&ours.collectives()) {
        list if list.is_empty() => list,
        list => format!("those in {list}, and "),
    };
    added.about.warnings.push(format!(
        "ncu would hang on kernels that wait for another GPU, so they are left out: {inside}any that are named like a collective"
    ));
    added
}

/// The program's own ranges are passed over.
fn place(ours: &Ours, kernel: &Kernel) -> Place {
    let mut ranges = kernel.pushed.iter().rev();
    let innermost = ranges.find_map(|range| {
        range
            .payload
            .filter(|_| Marker::parse(&range.text).form == Form::Stacked)
    });
    match (innermost, kernel.thread) {
        (None, _) => Place::OutsideAnyRange,
        (Some(start), Some(thread)) => ours.starting_at(thread, start),
        (Some(_), None) => Place::Unknown,
    }
}

fn activity(kernel: &Kernel, named: Activity, tables: &mut Tables) -> Activity {
    Activity {
        symbol: tables.texts.text(&kernel.symbol),
        // The host is agent 0.
        agent: kernel.device.saturating_add(1),
        queue: kernel.stream,
        stream: kernel.stream,
        shape: Shape::of_blocks(
            kernel.grid,
            kernel.block,
            kernel.shared_bytes,
            kernel.registers,
        ),
        ..named
    }
}
