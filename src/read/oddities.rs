//! Warns of records that cannot be right.

use crate::output::count;
use crate::trace::{Process, Region, Tables};

/// More than the clocks of a host and its GPU ever differ.
const MOST_SKEW_NS: u64 = 1_000_000_000;

pub fn flag(process: &mut Process, tables: &Tables) {
    let found = [
        reversed(process),
        early(process),
        on_other_threads(process, tables),
    ];
    for (what, details) in found.into_iter().flatten() {
        // An export has brought its own warning along.
        process.about.warnings.retain(|old| !old.contains(what));
        process.about.warnings.push(details.replace("{}", what));
    }
}

/// What is odd, and a warning in which `{}` stands for that.
type Oddity = Option<(&'static str, String)>;

fn reversed(process: &Process) -> Oddity {
    let regions = process
        .regions
        .iter()
        .map(|region| (region.id, region.time));
    let work = process.work.iter().map(|work| (work.id, work.time));
    let mut reversed = regions.chain(work).filter(|(_, time)| time.ns().is_none());
    let (id, time) = reversed.next()?;
    let (records, start, end) = (count(1 + reversed.count(), "record"), time.start, time.end);
    let warning = format!(
        "{records} {{}}, counted without any time; the first has id {id}, start {start} and end {end}"
    );
    Some(("with an end before its start", warning))
}

/// Work cannot run before its launch, so that id is of another run. The work loses it.
fn early(process: &mut Process) -> Oddity {
    let mut found = 0_u64;
    for work in process
        .work
        .iter_mut()
        .filter(|work| work.time.ns() > Some(0))
    {
        let launched = work
            .launch
            .map_or(0, |launch| process.regions[launch.index()].time.start);
        if work.time.start < launched.saturating_sub(MOST_SKEW_NS) {
            (work.id, work.launch) = (0, None);
            found += 1;
        }
    }
    (found > 0).then(|| {
        (
            "ran before the range or call with its id began",
            format!(
                "GPU work that {{}} is left unattributed: {}",
                count(found, "record")
            ),
        )
    })
}

/// Only in our own traces can that be right: a graph may be replayed on another thread than its capture.
fn on_other_threads(process: &Process, tables: &Tables) -> Oddity {
    let is_foreign = |launch: &Region, thread| {
        launch.thread != thread
            && launch.thread != 0
            && tables.label(launch).kind != crate::trace::RegionKind::ProcessRange
    };
    let foreign = process.work.iter().filter(|work| {
        work.launch
            .is_some_and(|id| is_foreign(process.region(id), work.thread))
    });
    let found = foreign.count();
    let warning = format!(
        "{} of GPU work {{}}, and may have the wrong owner",
        count(found, "record")
    );
    (found > 0 && process.about.notes.is_empty())
        .then_some(("with the id of a range or call on another thread", warning))
}
