//! Compares one process of a user's program with its two reference runs.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::iter;

use super::repeats::Repeats;
use super::{fields, observer, place};
use crate::evidence::{Marker, Process, Range};
use crate::judge::case::describe;
use crate::judge::details::Recorded;
use crate::judge::pairing::Pairing;
use crate::judge::profiled::{Profiled, Trace};
use crate::judge::reference::{GraphNames, Reference, USER_SCOPE, is_replay};
use crate::judge::tree::{self, Extent, Observation, Span};
use crate::judge::{paths, times};
use crate::model::{
    CaseLog, Device, END_PREFIX, Event, EventKind, Failure, PROGRAM, Promises, Seen, SkipCategory,
    Subject, Verdict,
};

const LOADER: &str = "enumerate(DataLoader)#_MultiProcessingDataLoaderIter.__next__";
const CROSSING_PATHS: &str = "the paths of markers, as ranges cross";
const VARYING_FIELDS: &str = "all but the operators, their GPU work and the frames on their own threads, as the reference runs differ";

pub struct Judge<'a> {
    pub name: &'a str,
    pub device: Device,
    pub promises: Promises,
    pub recorded: Recorded,
}

fn incomplete(reason: impl Into<String>) -> Verdict {
    SkipCategory::ReferenceIncomplete.because(reason).into()
}

impl Judge<'_> {
    pub fn compare(
        &self,
        logs: [&CaseLog; 2],
        process: &Process,
        seen: &mut Seen,
    ) -> Result<(), Verdict> {
        let crossing: BTreeSet<_> = logs.iter().flat_map(|it| crossing(&it.events)).collect();
        for name in &crossing {
            let what =
                format!("where the range `{name}` lies, as it crosses another or never ends");
            seen.checks.leave_out(&what, Some(self.name));
        }
        let events = logs.map(|it| only_counting(&crossing, observer::programs_own(&it.events)));
        let [first, second] = events
            .each_ref()
            .map(|events| Reference::build(events, PROGRAM, Extent::Whole, self.promises.graphs));
        let mut references = [first.map_err(incomplete)?, second.map_err(incomplete)?];
        let process = [bounded(process)];
        let mut profiled = self.cut_out(&process, &references)?;
        let hole = iter::zip(&references, logs).find_map(|(it, logged)| hole(it, logged));
        let [first, second] = &mut references;
        for side in [&mut first.seen, &mut second.seen, &mut profiled.seen] {
            free_batches(side);
            if hole.is_some() {
                side.nodes.iter_mut().for_each(|node| node.work.clear());
            }
        }
        let repeats = Repeats::of([&first.seen, &second.seen]);
        for what in repeats.left_out([(&*first, logs[0]), (&*second, logs[1])]) {
            seen.checks.leave_out(&what, Some(self.name));
        }
        for side in [&mut first.seen, &mut second.seen, &mut profiled.seen] {
            repeats.keep(side);
        }
        describe(first, seen);
        seen.operators.retain(|name| !name.starts_with(END_PREFIX));
        seen.profiled_kernels = profiled.seen.kernels();
        if let Err(failure) = repeats.compare(&first.seen, &profiled.seen) {
            let place = place::of_difference(first, logs[0], &profiled);
            return Err(Verdict::Fail(
                place.into_iter().chain([place::excerpt(failure)]).collect(),
            ));
        }
        times::check_causes(&profiled, self.device == Device::Cuda)?;
        if let Some(hole) = hole {
            return Err(incomplete(hole));
        }
        if seen.operators.is_empty() && !repeats.is_all() {
            return Err(incomplete(
                "none of its operators repeats in the two reference runs",
            ));
        }
        seen.checks.note(Subject::FirstCalls, true);
        let links = repeats.is_all();
        let pairings = references
            .each_ref()
            .map(|it| Pairing::new(&profiled, it).with_loose_jobs());
        match crossing.is_empty() {
            true => paths::check_with_jobs(
                &pairings[0],
                Promises {
                    links,
                    ..self.promises
                },
            )?,
            false => seen.checks.leave_out(CROSSING_PATHS, Some(self.name)),
        }
        if !links {
            seen.checks.leave_out(VARYING_FIELDS, Some(self.name));
            return Ok(());
        }
        fields::check(
            self.name,
            self.recorded,
            &pairings,
            logs[0],
            &mut seen.checks,
        )?;
        if self.device == Device::Cuda {
            fields::check_gpu(self.name, self.recorded, &pairings, seen)?;
        }
        Ok(())
    }

    fn cut_out<'a>(
        &self,
        process: &'a [Process],
        references: &[Reference; 2],
    ) -> Result<Profiled<'a>, Failure> {
        let sides = references.iter();
        let either = Observation {
            asynchronous: sides.flat_map(|it| it.seen.asynchronous.clone()).collect(),
            ..Observation::default()
        };
        let kernels: BTreeSet<_> = references
            .iter()
            .flat_map(Reference::kernel_names)
            .collect();
        Trace::new(process, self.promises).case(
            PROGRAM,
            Extent::Whole,
            &either,
            &Vec::from_iter(kernels),
        )
    }
}

fn hole(reference: &Reference, logged: &CaseLog) -> Option<String> {
    let names = GraphNames::of(&logged.events);
    let calls = || (reference.calls.iter()).filter(|call| names.at(call.start).is_none());
    let captures = calls().filter(|call| call.name.contains("StreamBeginCapture"));
    let has_several = captures.count() > 1 && calls().any(|call| is_replay(call));
    let several = "torch.profiler does not tell which of several graphs is replayed";
    has_several
        .then(|| several.to_owned())
        .or(reference.hole.clone())
}

/// The names of the program's own ranges that overlap another without nesting, or never end.
fn crossing(events: &[Event]) -> BTreeSet<&str> {
    let is_nested = |event: &&Event| event.kind == EventKind::Operator && !event.asynchronous;
    let mut order: Vec<_> = events.iter().filter(is_nested).collect();
    order.sort_by_key(|event| (event.start, Reverse(event.end), event.id));
    let span = |event: &&Event| Span {
        thread: event.thread,
        start: event.start,
        end: event.end,
    };
    // torch.profiler calls a range that was never closed asynchronous, and ends it after all others.
    let ended = order.iter().filter(|it| !it.name.starts_with(END_PREFIX));
    let last = ended.map(|it| it.end).max().unwrap_or(i64::MAX);
    let main = order.first().map(|it| it.thread);
    let is_open = |it: &&Event| {
        it.asynchronous && it.scope == USER_SCOPE && it.end > last && Some(it.thread) == main
    };
    let mut names: BTreeSet<_> = events.iter().filter(is_open).map(|it| &*it.name).collect();
    while let Err(pair) = tree::nest(&order.iter().map(span).collect::<Vec<_>>()) {
        let pair = [order[pair.1], order[pair.0]].into_iter();
        let known = names.len();
        names.extend(pair.filter(|it| it.scope == USER_SCOPE).map(|it| &*it.name));
        if names.len() == known {
            break;
        }
        order.retain(|event| !names.contains(&*event.name));
    }
    names
}

/// The ranges of these names then have no place in the tree, as asynchronous records have none.
fn only_counting(names: &BTreeSet<&str>, mut events: Vec<Event>) -> Vec<Event> {
    for event in &mut events {
        event.asynchronous |= names.contains(&*event.name);
    }
    events
}

/// Adds the two empty ranges between which the reference has all of a process.
fn bounded(process: &Process) -> Process {
    let ranges = process.ranges.iter().chain(&process.calls);
    let work = process.activities.iter().map(|it| (it.start, it.end));
    let times = ranges.map(|it| (it.start, it.end)).chain(work);
    let (first, last) = times
        .reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)))
        .unwrap_or((2, 2));
    let [begin, end] = Extent::Whole.bounds(PROGRAM);
    let range = |name: String, id, start: u64| Range {
        row: 0,
        id,
        parent: 0,
        // The main thread has the process's id.
        thread: super::pid_of(process).unwrap_or_default(),
        start,
        end: start.saturating_add(1),
        marker: Marker::parse(&format!("{name}:#1@aten:0|torch")),
        extdata: Default::default(),
    };
    let mut bounded = process.clone();
    bounded.ranges.extend([
        range(begin, u64::MAX, first.saturating_sub(2)),
        range(end, u64::MAX - 1, last.saturating_add(1)),
    ]);
    bounded
}

/// In which of a DataLoader's ranges a worker's batch arrives is chance. So what those ranges hold is
/// compared as the jobs of another thread are, in any order.
fn free_batches(side: &mut Observation) {
    const ELSEWHERE: u64 = u64::MAX;
    for index in 0..side.nodes.len() {
        let Some(parent) = side.nodes[index].parent else {
            continue;
        };
        if side.nodes[parent].thread == ELSEWHERE {
            side.nodes[index].thread = ELSEWHERE;
        } else if side.nodes[parent].name == LOADER {
            (side.nodes[index].thread, side.nodes[index].parent) = (ELSEWHERE, None);
        }
    }
}
