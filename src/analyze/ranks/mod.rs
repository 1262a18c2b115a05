//! Compares the ranks of a job: their collectives, who waits in them, and for whom.
//! `docs/analysis.md` gives the method. No clock is compared across ranks.

mod calls;
mod cover;
mod delay;
mod evidence;
pub mod json;
mod matching;
mod names;
mod straggler;

use std::collections::BTreeMap;

use foldhash::HashMap;

use super::steps::{FoundBy, Step, Steps, Track};
use crate::trace::{Texts, Time, Trace};
use calls::Call;
use cover::Cover;
pub use delay::Workload;
pub use evidence::Evidence;
pub use straggler::Straggler;

/// Of the steady steps. It is empty for a trace without collectives.
#[derive(Default)]
pub struct Exchange {
    /// By rank.
    pub members: Vec<Member>,
    /// Most time first.
    pub collectives: Vec<Collective>,
    /// Worst first.
    pub stragglers: Vec<Straggler>,
    /// Into `members`, by process.
    indices: HashMap<usize, usize>,
}

/// A process that ran collectives. Its times are means for one step, and the others add up to `wall_ns`.
pub struct Member {
    /// Its index in the trace.
    pub process: usize,
    pub steps: usize,
    pub wall_ns: u64,
    /// All but the time in which it ran collectives and nothing else.
    pub work_ns: u64,
    pub waiting_ns: u64,
    pub moving_ns: u64,
    /// In collectives that no other process shows, which cannot be split.
    pub unmatched_ns: u64,
    /// Of all its steps.
    pub collectives: u64,
    pub arrived_last: u64,
    /// The time that each step loses to collectives.
    exposed: Vec<u64>,
    /// From [`matching::rounds`].
    round: usize,
}

/// The calls of one kind, group and size from one line, summed over the ranks.
#[derive(Default)]
pub struct Collective {
    pub name: &'static str,
    pub group: Option<String>,
    /// Of the group, or else those that the trace shows, if they are several.
    pub ranks: Option<u32>,
    pub bytes: Option<u64>,
    pub location: Option<String>,
    pub calls: u64,
    pub ns: u64,
    /// The two times are of these calls, and count what compute hides too.
    pub matched: u64,
    pub waiting_ns: u64,
    pub moving_ns: u64,
}

impl Collective {
    /// Bytes a second. Without a match the waiting counts too, so it is too low.
    pub fn bandwidth(&self) -> Option<f64> {
        let (calls, ns) = match self.matched {
            0 => (self.calls, self.ns),
            matched => (matched, self.moving_ns),
        };
        let bytes = self.bytes.filter(|_| ns > 0)?;
        Some(bytes as f64 * calls as f64 * 1e9 / ns as f64)
    }

    /// What each link carries, which does not depend on the number of ranks.
    pub fn bus_bandwidth(&self) -> Option<f64> {
        let others = || Some(1.0 - 1.0 / f64::from(self.ranks.filter(|&ranks| ranks > 1)?));
        let factor = match self.name {
            "all_reduce" => 2.0 * others()?,
            "all_gather" | "reduce_scatter" | "all_to_all" | "gather" | "scatter" => others()?,
            _ => 1.0,
        };
        Some(factor * self.bandwidth()?)
    }
}

impl Exchange {
    /// It needs no records of `trace`. `None` if `workload` gives none for a process with steps and calls.
    pub fn of(
        trace: &Trace,
        steps: &Steps,
        evidence: Evidence,
        workload: impl Fn(usize) -> Option<Workload>,
    ) -> Option<Self> {
        let Evidence {
            mut calls,
            computes,
            texts,
        } = evidence;
        let rounds = matching::rounds(trace, &calls);
        matching::run(&mut calls, &rounds);

        let has_calls = |track: &&Track| !calls[track.process].is_empty();
        let tracks: Vec<_> = steps.tracks.iter().filter(has_calls).collect();
        let firsts = tracks.iter().filter_map(|track| track.steady().next());
        let first = firsts.map(|step| step.index).max().unwrap_or(0);
        // By round: how many tracks have each step, and how many there are.
        let mut holders = HashMap::<_, usize>::default();
        for track in tracks.iter().filter(|track| track.is_sampled) {
            for index in track.steady().map(|step| Some(step.index)).chain([None]) {
                *holders.entry((rounds[track.process], index)).or_default() += 1;
            }
        }
        let periods = |track: &Track| {
            let holders = |index| holders.get(&(rounds[track.process], index));
            let is_shared = |step: &Step| match track.is_sampled {
                true => holders(Some(step.index)) == holders(None),
                false => step.index >= first,
            };
            periods(track, is_shared, &calls[track.process])
        };
        let members = tracks.iter().map(|track| {
            let (process, calls) = (track.process, &calls[track.process]);
            Member::of(
                process,
                rounds[process],
                calls,
                &computes[process],
                &periods(track),
            )
        });
        let steady = tracks
            .iter()
            .flat_map(|&it| within(&calls[it.process], periods(it)));
        let members: Vec<_> = members.collect();
        Some(Self {
            collectives: collectives(steady, &texts),
            stragglers: straggler::find(&members, &tracks, workload)?,
            indices: members.iter().map(|it| it.process).zip(0..).collect(),
            members,
        })
    }

    /// The first of these processes that is one.
    pub fn member(&self, processes: &[usize]) -> Option<&Member> {
        let index = processes.iter().find_map(|it| self.indices.get(it))?;
        Some(&self.members[*index])
    }
}

/// The steady steps in which all ranks have warmed up, and which all have recorded. Without steps, the
/// first collective waits for the other ranks to start, and is left out.
fn periods(track: &Track, is_shared: impl Fn(&Step) -> bool, calls: &[Call]) -> Vec<Time> {
    let shares_any = track.steady().any(&is_shared);
    let steps = track.steady().filter(|step| is_shared(step) || !shares_any);
    let mut periods: Vec<_> = steps.map(|step| step.time).collect();
    if let (FoundBy::Whole, [first, _, ..]) = (&track.found_by, calls) {
        periods[0].start = first.time.end.clamp(periods[0].start, periods[0].end);
    }
    periods
}

/// Those that start in the periods.
fn within(calls: &[Call], periods: Vec<Time>) -> impl Iterator<Item = &Call> {
    let at = |time: u64| calls.partition_point(|call| call.time.start < time);
    (periods.into_iter())
        .flat_map(move |period| &calls[at(period.start)..at(period.end.max(period.start))])
}

impl Member {
    fn of(process: usize, round: usize, calls: &[Call], compute: &Cover, periods: &[Time]) -> Self {
        let matched = || calls.iter().filter_map(|it| Some((it.time, it.moving_ns?)));
        let moving = matched().map(|(time, ns)| Time {
            start: time.end - ns,
            ..time
        });
        // Each holds the one before it.
        let covers = [
            Cover::of(moving),
            Cover::of(matched().map(|(time, _)| time)),
            Cover::of(calls.iter().map(|call| call.time)),
        ];
        let exposed = |&period: &Time| covers.each_ref().map(|it| it.outside(compute, period));
        let exposed: Vec<[u64; 3]> = periods.iter().map(exposed).collect();
        let count = periods.len() as u64;
        let [moving, matched, all] =
            [0, 1, 2].map(|at| exposed.iter().map(|step| step[at]).sum::<u64>() / count);
        let walls = periods.iter().map(|time| time.end - time.start);
        let wall_ns = walls.sum::<u64>() / count;
        let calls: Vec<_> = within(calls, periods.to_vec()).collect();
        Self {
            process,
            steps: periods.len(),
            wall_ns,
            work_ns: wall_ns - all,
            waiting_ns: matched - moving,
            moving_ns: moving,
            unmatched_ns: all - matched,
            collectives: calls.len() as u64,
            arrived_last: calls.iter().filter(|call| call.is_last).count() as u64,
            exposed: exposed.iter().map(|step| step[2]).collect(),
            round,
        }
    }

    /// The mean of `exposed`.
    fn exposed_ns(&self) -> u64 {
        self.wall_ns - self.work_ns
    }
}

fn collectives<'a>(calls: impl Iterator<Item = &'a Call>, texts: &Texts) -> Vec<Collective> {
    let mut rows: BTreeMap<_, Collective> = BTreeMap::new();
    for call in calls {
        let [group, location] = [call.group, call.location].map(|it| Some(&*texts[it?]));
        let key = (call.name, group, call.bytes, location);
        let row = rows.entry(key).or_insert_with(|| Collective {
            name: call.name,
            group: group.map(str::to_owned),
            bytes: call.bytes,
            location: location.map(str::to_owned),
            ..Collective::default()
        });
        row.ranks = row.ranks.max(call.ranks);
        row.calls += 1;
        row.ns = row.ns.saturating_add(call.ns());
        if let Some(moving_ns) = call.moving_ns {
            row.matched += 1;
            row.moving_ns = row.moving_ns.saturating_add(moving_ns);
            row.waiting_ns = row.waiting_ns.saturating_add(call.ns() - moving_ns);
        }
    }
    let mut rows: Vec<_> = rows.into_values().collect();
    rows.sort_by_key(|row| std::cmp::Reverse(row.ns));
    rows
}
