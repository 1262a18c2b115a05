//! Warns of records that cannot be right.

use crate::support::terminal::count;
use crate::trace::{Process, Region, RegionKind, Tables};

/// More than the clocks of a host and its GPU ever differ.
const MOST_SKEW_NS: u64 = 1_000_000_000;

pub fn flag(process: &mut Process, tables: &Tables) {
    let found = [
        reversed(process),
        early(process),
        on_other_threads(process, tables),
    ];
    for (phrase, warning) in found.into_iter().flatten() {
        // An export has brought its own warning along.
        process.about.warnings.retain(|old| !old.contains(phrase));
        process.about.warnings.push(warning);
    }
}

/// The words by which any warning of a kind is known, and the warning.
type Finding = (&'static str, String);

fn reversed(process: &Process) -> Option<Finding> {
    let regions = (process.regions.iter()).map(|region| (region.id, region.time));
    let work = process.work.iter().map(|work| (work.id, work.time));
    let mut reversed = regions.chain(work).filter(|(_, time)| time.ns().is_none());
    let (id, time) = reversed.next()?;
    let (records, start, end) = (count(1 + reversed.count(), "record"), time.start, time.end);
    let phrase = "with an end before its start";
    let warning = format!(
        "{records} {phrase}, counted without any time; the first has id {id}, start {start} and end {end}"
    );
    Some((phrase, warning))
}

/// Work cannot run before its launch, so that id is of another run. The work loses it.
fn early(process: &mut Process) -> Option<Finding> {
    let mut found = 0_u64;
    for work in (process.work.iter_mut()).filter(|work| work.time.ns() > Some(0)) {
        let launched = (work.launch).map_or(0, |id| process.regions[id.index()].time.start);
        if work.time.start < launched.saturating_sub(MOST_SKEW_NS) {
            (work.id, work.launch) = (0, None);
            found += 1;
        }
    }
    let phrase = "ran before the range or call with its id began";
    let warning = format!(
        "GPU work that {phrase} is left unattributed: {}",
        count(found, "record")
    );
    (found > 0).then_some((phrase, warning))
}

/// Only in our own traces can that be right: a graph may be replayed on another thread than its capture.
fn on_other_threads(process: &Process, tables: &Tables) -> Option<Finding> {
    if !process.about.notes.is_empty() {
        return None;
    }
    let is_foreign = |launch: &Region, thread| {
        launch.thread != thread
            && launch.thread != 0
            && tables.label(launch).kind != RegionKind::ProcessRange
    };
    let foreign = process.work.iter().filter(|work| {
        work.launch
            .is_some_and(|id| is_foreign(process.region(id), work.thread))
    });
    let found = foreign.count();
    let phrase = "with the id of a range or call on another thread";
    let warning = format!(
        "{} of GPU work {phrase}, and may have the wrong owner",
        count(found, "record")
    );
    (found > 0).then_some((phrase, warning))
}
