//! The rules on a process's kernels, copies and fills.

use std::collections::{HashMap, HashSet};

use optrace::support::terminal::duration;

use super::{Rule, SLACK_NS, Tally};
use crate::evidence::{Activity, Listing, Range};

pub const LONGEST_DELAY_NS: u64 = 10_000_000_000;
const EARLIER: &str = "work that may have been launched before the trace began";
const UNTIED: &str = "work that names no launch";
const LATER: &str = "launches at the trace's end, whose kernels may have run after it";

/// A piece of work, and the call that launched it.
type Launched<'a> = (&'a Activity, Option<&'a Range>);

fn by_id(records: &[Range]) -> HashMap<u64, &Range> {
    let known = records.iter().filter(|it| it.id != 0);
    known.map(|it| (it.id, it)).collect()
}

fn launches_a_kernel(call: &Range) -> bool {
    let has = |part| call.name().contains(part);
    has("Launch") && has("Kernel") || has("GraphLaunch")
}

fn is_a_wait(call: &Range) -> bool {
    call.name().contains("DeviceSynchronize") || call.name().contains("CtxSynchronize")
}

pub fn apply(listing: &Listing, tally: &mut Tally) {
    let (calls, ranges) = (by_id(&listing.calls), by_id(&listing.ranges));
    let mut listed = HashSet::new();
    for (id, work) in &listing.activities {
        let place = (work.agents, work.stream, work.start, work.end);
        let is_new = listed.insert((id, &work.work, place));
        tally.test(Rule::ListedOnce, is_new, |it| it.work(work));
        if work.work.kernel().is_some() {
            tally.test(Rule::KernelLength, work.start != work.end, |it| {
                it.work(work)
            });
        }
        if let Some(launch) = calls.get(id).or(ranges.get(id)) {
            let lead = launch.start.saturating_sub(work.start);
            tally.test(Rule::AfterLaunch, lead <= SLACK_NS, |it| {
                format!(
                    "{} starts {} before {}",
                    it.work(work),
                    duration(lead),
                    it.range(launch)
                )
            });
        }
    }
    let mut all: Vec<Launched> = (listing.activities.iter())
        .map(|(id, work)| (work, calls.get(id).copied()))
        .collect();
    all.sort_by_key(|(work, _)| (work.start, work.end));
    one_clock(&all, tally);
    if listing.has_all_work {
        ends_with_the_host(listing, tally);
    }
    if listing.has_streams {
        streams(&all, tally);
    }
    before_waits(listing, &all, tally);
    // Some tools tie work to ranges, or to nothing, and not to calls.
    let is_tied = |(work, call): &Launched| work.work.kernel().is_some() && call.is_some();
    let has_ids = listing.activities.iter().any(|it| it.0 != 0);
    if all.iter().any(is_tied) || listing.has_all_work && (has_ids || all.is_empty()) {
        have_launches(listing, &calls, &ranges, tally);
        have_kernels(listing, tally);
    }
}

fn one_clock(all: &[Launched], tally: &mut Tally) {
    let mut busy_until = 0;
    for &(work, call) in all {
        if let Some(call) = call {
            let delay = work.start.saturating_sub(call.end.max(busy_until));
            tally.test(Rule::OneClock, delay <= LONGEST_DELAY_NS, |it| {
                format!(
                    "{} starts {} after its launch and all other work",
                    it.work(work),
                    duration(delay)
                )
            });
        }
        busy_until = busy_until.max(work.end);
    }
}

/// Such a tool stops both sides together.
fn ends_with_the_host(listing: &Listing, tally: &mut Tally) {
    let host = listing.calls.iter().chain(&listing.ranges);
    let last = listing
        .activities
        .iter()
        .map(|it| &it.1)
        .max_by_key(|it| it.end);
    if let Some((end, work)) = host.map(|it| it.end).max().zip(last) {
        let excess = work.end.saturating_sub(end);
        tally.test(Rule::OneClock, excess <= LONGEST_DELAY_NS, |it| {
            format!(
                "{} ends {} after all that the host did",
                it.work(work),
                duration(excess)
            )
        });
    }
}

fn streams(all: &[Launched], tally: &mut Tally) {
    let (mut running, mut launched) = (HashMap::new(), HashMap::new());
    for &(work, call) in all.iter().filter(|it| it.0.work.kernel().is_some()) {
        let stream = (work.agents, work.stream);
        if let Some(earlier) = running.insert(stream, work) {
            let overlap = earlier.end.saturating_sub(work.start);
            tally.test(Rule::StreamOverlap, overlap <= SLACK_NS, |it| {
                format!(
                    "{} starts {} before {} ends",
                    it.work(work),
                    duration(overlap),
                    it.work(earlier)
                )
            });
        }
        if let Some(call) = call
            && let Some((earlier, its_call)) = launched.insert((stream, call.thread), (work, call))
        {
            let holds = its_call.start <= call.start || earlier.start == work.start;
            tally.test(Rule::StreamOrder, holds, |it| {
                format!(
                    "{} runs after {}, which was launched later",
                    it.work(work),
                    it.work(earlier)
                )
            });
        }
    }
}

/// A wait is for its thread's current device, which a trace does not tell if there are several.
fn before_waits(listing: &Listing, all: &[Launched], tally: &mut Tally) {
    let kernels = all.iter().filter(|it| it.0.work.kernel().is_some());
    if kernels.map(|it| it.0.agents).collect::<HashSet<_>>().len() > 1 {
        return;
    }
    let mut waits: Vec<_> = listing.calls.iter().filter(|it| is_a_wait(it)).collect();
    waits.sort_by_key(|it| (it.thread, it.start));
    for &(work, call) in all {
        let Some(call) = call else { continue };
        let next = waits.partition_point(|it| (it.thread, it.start) < (call.thread, call.end));
        if let Some(wait) = waits.get(next).filter(|it| it.thread == call.thread) {
            let excess = work.end.saturating_sub(wait.end);
            tally.test(Rule::BeforeWait, excess <= SLACK_NS, |it| {
                format!(
                    "{} ends {} after {}",
                    it.work(work),
                    duration(excess),
                    it.range(wait)
                )
            });
        }
    }
}

fn have_launches(
    listing: &Listing,
    calls: &HashMap<u64, &Range>,
    ranges: &HashMap<u64, &Range>,
    tally: &mut Tally,
) {
    let first = calls.keys().min().copied().unwrap_or(u64::MAX);
    let mut firsts = HashMap::new();
    for (_, work) in listing
        .activities
        .iter()
        .filter(|it| calls.contains_key(&it.0))
    {
        let start = firsts
            .entry((work.agents, work.stream))
            .or_insert(work.start);
        *start = work.start.min(*start);
    }
    for (id, work) in &listing.activities {
        let is_early = (firsts.get(&(work.agents, work.stream))).is_none_or(|&it| work.start <= it);
        match *id {
            0 if calls.is_empty() || work.extdata.flag("spontaneous") => tally.leave_open(UNTIED),
            id if (1..first).contains(&id) && is_early && !ranges.contains_key(&id) => {
                tally.leave_open(EARLIER)
            }
            id => {
                let holds = calls.contains_key(&id) || ranges.contains_key(&id);
                tally.test(Rule::HasLaunch, holds, |it| it.work(work));
            }
        }
    }
}

/// A kernel is due once later work is on record, or a later wait has ended.
fn have_kernels(listing: &Listing, tally: &mut Tally) {
    let ran: HashSet<_> = listing.activities.iter().map(|it| it.0).collect();
    let mut calls: Vec<_> = listing.calls.iter().collect();
    calls.sort_by_key(|it| it.start);
    let is_proof = |call: &&Range| ran.contains(&call.id) || call.name().contains("Synchronize");
    let due = calls.iter().rposition(is_proof).unwrap_or(0);
    let mut is_capturing = false;
    for (index, call) in calls.into_iter().enumerate() {
        let has = |part| call.name().contains(part);
        is_capturing = has("BeginCapture") || is_capturing && !has("EndCapture");
        match ran.contains(&call.id) {
            _ if !launches_a_kernel(call) => {}
            false if is_capturing => {}
            false if index >= due && !ran.is_empty() => tally.leave_open(LATER),
            holds => tally.test(Rule::HasKernel, holds, |it| it.range(call)),
        }
    }
}
