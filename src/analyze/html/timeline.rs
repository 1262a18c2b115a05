//! Chooses the steps that the page draws, and sorts what happens in each into lanes.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::lanes::{Item, Row, stack};
use crate::analyze::Analysis;
use crate::analyze::steps::{Gap, Phase, Step, Track};
use crate::support::terminal::duration;
use crate::trace::{Process, RegionKind, Tables, Time, Trace, WorkKind};

const MOST_TRACKS: usize = 4;
const MOST_THREADS: usize = 6;
const MOST_STREAMS: usize = 16;
const MOST_DEPTH: usize = 24;
/// Of the work that runs side by side on one stream, as in a graph.
const MOST_OVERLAP: usize = 6;

/// The numbers are indices: of the process's regions and work, and of the timeline's gaps.
#[derive(Debug, Clone, Copy)]
pub enum What {
    Phase(Phase),
    Region(u32),
    Work(u32),
    Gap(u32),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Holds {
    Phases,
    Work,
    Gaps,
    Ranges,
}

pub struct Lane {
    pub name: String,
    pub holds: Holds,
    pub thread: Option<u32>,
    pub rows: Vec<Row<What>>,
}

pub struct Timeline<'a> {
    pub name: String,
    pub track: &'a Track,
    pub time: Time,
    pub gaps: Vec<Gap>,
    pub lanes: Vec<Lane>,
    /// The items for which there was no lane or row.
    pub left_out: usize,
}

/// A typical step of the first ranks, stragglers first, and then a step that is far slower.
pub fn chosen<'a>(trace: &Trace, analysis: &'a Analysis) -> Vec<Timeline<'a>> {
    let steps = &analysis.steps;
    let mut tracks: Vec<_> = steps.tracks.iter().collect();
    let stragglers = &analysis.exchange.stragglers;
    let lateness = |track: &Track| {
        stragglers
            .iter()
            .position(|it| (it.rank, it.pid) == (track.rank, track.pid))
    };
    tracks.sort_by_key(|track| lateness(track).unwrap_or(usize::MAX));
    let adjective = if steps.are_found() { "Typical" } else { "" };
    let mut chosen: Vec<_> = (tracks.iter().take(MOST_TRACKS))
        .map(|&it| (adjective, it, it.typical()))
        .collect();
    let all = tracks
        .iter()
        .flat_map(|&track| track.steady().map(move |step| (track, step)));
    if let Some((track, step)) = all.max_by_key(|(_, step)| step.wall_ns())
        && step.wall_ns() / 3 > track.typical().wall_ns() / 2
    {
        chosen.push(("Slowest", track, step));
    }
    chosen.retain(|(_, _, step)| step.wall_ns() > 0);
    let timeline = |(adjective, track, step): (&str, &'a Track, &Step)| {
        let which = match adjective {
            "" => "The whole trace".to_owned(),
            _ => format!("{adjective}: step {}", step.index),
        };
        let whose = match steps.tracks.len() {
            1 => String::new(),
            _ => format!(" of {}", track_name(track)),
        };
        Timeline::of(
            format!("{which}{whose}, {}", duration(step.wall_ns())),
            trace,
            track,
            step,
        )
    };
    chosen.into_iter().map(timeline).collect()
}

pub fn track_name(track: &Track) -> String {
    match (track.rank, track.pid) {
        (Some(rank), _) => format!("rank {rank}"),
        (_, Some(pid)) => format!("process {pid}"),
        _ => format!("process {}", track.process),
    }
}

impl<'a> Timeline<'a> {
    fn of(name: String, trace: &Trace, track: &'a Track, step: &Step) -> Self {
        let process = &trace.processes[track.process];
        let mut timeline = Self {
            name,
            track,
            time: step.time,
            gaps: track.gaps(step),
            lanes: Vec::new(),
            left_out: 0,
        };
        let phases = track.phase_spans(step).into_iter();
        let phases = phases.filter_map(|(time, phase)| timeline.item(time, What::Phase(phase)));
        timeline.add("Phase".to_owned(), Holds::Phases, None, phases.collect());
        let gaps = timeline.gaps.iter().zip(0..);
        let gaps = gaps
            .filter_map(|(gap, index)| timeline.item(gap.time, What::Gap(index)))
            .collect();
        let title = if step.gpu.is_some() {
            "GPU idle, by cause"
        } else {
            "Waits, by cause"
        };
        timeline.add(title.to_owned(), Holds::Gaps, None, gaps);
        timeline.add_streams(process, &trace.tables);
        timeline.add_threads(process, &trace.tables);
        timeline
    }

    /// `None` if it is not in the step.
    fn item(&self, time: Time, what: What) -> Option<Item<What>> {
        let (start, end) = (time.start.max(self.time.start), time.end.min(self.time.end));
        let time = Time { start, end };
        (start < end).then_some(Item {
            time,
            what,
            count: 1,
            filled: 100,
        })
    }

    fn add(&mut self, name: String, holds: Holds, thread: Option<u32>, items: Vec<Item<What>>) {
        let (rows, left_out) = stack(
            items,
            if holds == Holds::Ranges {
                MOST_DEPTH
            } else {
                MOST_OVERLAP
            },
        );
        self.left_out += left_out;
        if !rows.is_empty() {
            self.lanes.push(Lane {
                name,
                holds,
                thread,
                rows,
            });
        }
    }

    /// The `most` groups that are busiest, in their own order.
    fn busiest<K: Ord + Copy>(
        &mut self,
        groups: BTreeMap<K, Vec<Item<What>>>,
        most: usize,
    ) -> Vec<(K, Vec<Item<What>>)> {
        let mut groups: Vec<_> = groups.into_iter().collect();
        let busy = |items: &[Item<What>]| items.iter().map(Item::ns).fold(0, u64::saturating_add);
        groups.sort_by_cached_key(|(_, items)| Reverse(busy(items)));
        let others = groups.split_off(most.min(groups.len()));
        self.left_out += others.iter().map(|(_, items)| items.len()).sum::<usize>();
        groups.sort_by_key(|group| group.0);
        groups
    }

    fn add_streams(&mut self, process: &Process, tables: &Tables) {
        let mut streams: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (work, index) in process.work.iter().zip(0..) {
            let activity = tables.activity(work);
            if let Some(item) = self.item(work.time, What::Work(index))
                && matches!(
                    activity.kind,
                    WorkKind::Kernel | WorkKind::Copy | WorkKind::Fill
                )
            {
                let is_to_host =
                    !process.agents[&activity.agent].is_gpu && activity.kind == WorkKind::Copy;
                let agent = if is_to_host {
                    activity.source
                } else {
                    activity.agent
                };
                streams
                    .entry((agent, activity.stream))
                    .or_default()
                    .push(item);
            }
        }
        for ((agent, stream), items) in self.busiest(streams, MOST_STREAMS) {
            let name = format!("GPU {}, stream {stream}", process.type_index(agent));
            self.add(name, Holds::Work, None, items);
        }
    }

    fn add_threads(&mut self, process: &Process, tables: &Tables) {
        let mut threads: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (region, index) in process
            .regions
            .iter()
            .zip(0..process.regions.len() as u32)
            .rev()
        {
            if let Some(item) = self.item(region.time, What::Region(index))
                && tables.label(region).kind != RegionKind::Mark
            {
                let key = (region.thread != self.track.thread, region.thread);
                threads.entry(key).or_default().push(item);
            }
        }
        let own = threads.remove_entry(&(false, self.track.thread));
        for ((is_other, thread), items) in own
            .into_iter()
            .chain(self.busiest(threads, MOST_THREADS - 1))
        {
            let name = format!(
                "Host, {}thread {thread}",
                if is_other { "" } else { "main " }
            );
            self.add(name, Holds::Ranges, Some(thread), items);
        }
    }
}
