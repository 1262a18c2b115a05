//! Lays a process's records out on lanes, as timeline formats need them: in order, and well nested.
//!
//! A record that partly overlaps another goes on a further lane, and so does a range that lies
//! within another task's. No time is cut or moved.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

use foldhash::HashMap;

use crate::trace::marker::Form;
use crate::trace::{Activity, Domain, Id, Label, Process, RegionKind, Tables, Time, WorkKind};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Record {
    Region(usize),
    Work(usize),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Edge {
    Begin(Record),
    End,
    Mark(Record),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Track {
    Thread(u32),
    Stream { agent: u32, stream: u64 },
    Allocations { agent: u32 },
}

pub struct Lane {
    pub track: Track,
    /// From 0, within its track.
    pub number: usize,
    pub edges: Vec<(u64, Edge)>,
    /// The records that are open, each with its end.
    open: Vec<(u64, Record)>,
}

/// What a record may be drawn inside of.
#[derive(Clone, Copy, Default)]
struct Role {
    is_mark: bool,
    parent: Option<Record>,
    /// Its marker spells out what is around it, so only its parent may hold it.
    is_stacked: bool,
}

impl Lane {
    pub fn name(&self) -> String {
        let track = match self.track {
            Track::Thread(thread) => format!("Thread {thread}"),
            Track::Stream { agent, stream } => format!("Agent {agent}, stream {stream}"),
            Track::Allocations { agent } => format!("Agent {agent}, allocations"),
        };
        if self.number == 0 {
            track
        } else {
            format!("{track} ({})", self.number + 1)
        }
    }

    fn close_until(&mut self, time: u64) {
        while let Some((end, _)) = self.open.pop_if(|(end, _)| *end <= time) {
            self.edges.push((end, Edge::End));
        }
    }
}

/// Records of one sort have the same name, domain and details.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Sort {
    Region(Id<Label>),
    Work(Id<Activity>),
}

impl Record {
    pub fn sort(self, process: &Process) -> Sort {
        match self {
            Self::Region(index) => Sort::Region(process.regions[index].label),
            Self::Work(index) => Sort::Work(process.work[index].activity),
        }
    }

    pub fn domain(self, process: &Process, tables: &Tables) -> Domain {
        match self {
            Self::Region(index) => tables.label(&process.regions[index]).kind.domain(),
            Self::Work(index) => tables.activity(&process.work[index]).kind.domain(),
        }
    }

    /// Of a range, only its own frame: the timeline shows those around it.
    pub fn name<'a>(self, process: &Process, tables: &'a Tables) -> Cow<'a, str> {
        match self {
            Self::Region(index) => {
                let mut marker = tables.marker(tables.label(&process.regions[index]));
                marker.frames.pop().expect("a marker has a frame").name
            }
            Self::Work(index) => {
                Cow::Borrowed(&tables.texts[tables.activity(&process.work[index]).name])
            }
        }
    }
}

/// A record that ends before it starts takes no time.
pub fn lanes(process: &Process, tables: &Tables) -> Vec<Lane> {
    let mut tracks: BTreeMap<Track, Vec<(Time, u64, Record)>> = BTreeMap::new();
    let mut add = |track, mut time: Time, id, record| {
        time.end = time.end.max(time.start);
        tracks.entry(track).or_default().push((time, id, record));
    };
    for (index, region) in process.regions.iter().enumerate() {
        let track = Track::Thread(region.thread);
        add(track, region.time, region.id, Record::Region(index));
    }
    for (index, work) in process.work.iter().enumerate() {
        let activity = tables.activity(work);
        let (mut agent, stream) = (activity.agent, activity.stream);
        // A copy to the host runs on its source.
        if activity.kind == WorkKind::Copy && !process.agents[&agent].is_gpu {
            agent = activity.source;
        }
        let track = match activity.kind {
            WorkKind::Allocation | WorkKind::Scratch => Track::Allocations { agent },
            _ => Track::Stream { agent, stream },
        };
        add(track, work.time, work.id, Record::Work(index));
    }
    let role = |record| {
        let Record::Region(index) = record else {
            return Role::default();
        };
        let region = &process.regions[index];
        let label = tables.label(region);
        Role {
            is_mark: label.kind == RegionKind::Mark,
            parent: region.parent.map(|parent| Record::Region(parent.index())),
            is_stacked: tables.messages.form(label.pattern) == Form::Stacked,
        }
    };
    tracks
        .into_iter()
        .flat_map(|(track, records)| lay_out(track, records, role))
        .collect()
}

fn lay_out(
    track: Track,
    mut records: Vec<(Time, u64, Record)>,
    role: impl Fn(Record) -> Role,
) -> Vec<Lane> {
    records.sort_unstable_by_key(|&(time, id, record)| (time.start, Reverse(time.end), id, record));
    let may_nest = matches!(track, Track::Thread(_));
    let mut lanes: Vec<Lane> = Vec::new();
    // The lanes of the records that are not on the first, and each lane by when it was last known to
    // become empty. With these, thousands of tasks need no search through thousands of lanes.
    let (mut elsewhere, mut by_end) = (HashMap::default(), BinaryHeap::new());
    for (time, _, record) in records {
        let role = role(record);
        let holds = |lane: &mut Lane, wanted: Option<Record>| {
            lane.close_until(time.start);
            lane.open.last().map_or(wanted.is_none(), |&(end, outer)| {
                may_nest && time.end <= end && wanted.map_or(!role.is_stacked, |it| it == outer)
            })
        };
        let at_parent = role.parent.and_then(|parent| {
            let number = elsewhere.get(&parent).copied().unwrap_or(0);
            holds(lanes.get_mut(number)?, Some(parent)).then_some(number)
        });
        let searched = if role.is_stacked { 1 } else { lanes.len() };
        let fitting = at_parent
            .or_else(|| (lanes.iter_mut().take(searched)).position(|lane| holds(lane, None)))
            .or_else(|| {
                while by_end
                    .peek()
                    .is_some_and(|&Reverse((end, _))| end <= time.start)
                {
                    let Reverse((_, number)) = by_end.pop()?;
                    if holds(&mut lanes[number], None) {
                        return Some(number);
                    }
                }
                None
            });
        let number = fitting.unwrap_or(lanes.len());
        if fitting.is_none() {
            lanes.push(Lane {
                track,
                number,
                edges: Vec::new(),
                open: Vec::new(),
            });
        }
        if number > 0 && may_nest {
            elsewhere.insert(record, number);
            if lanes[number].open.is_empty() {
                by_end.push(Reverse((time.end, number)));
            }
        }
        if role.is_mark {
            lanes[number].edges.push((time.start, Edge::Mark(record)));
        } else {
            lanes[number].edges.push((time.start, Edge::Begin(record)));
            lanes[number].open.push((time.end, record));
        }
    }
    lanes.iter_mut().for_each(|lane| lane.close_until(u64::MAX));
    lanes
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_range_is_drawn_only_inside_its_parent() {
        // Two tasks, the second within the first's time, and then an operator of each.
        let ranges = [
            (0, 20, None),
            (1, 10, None),
            (2, 3, Some(0)),
            (4, 5, Some(1)),
        ];
        let records = (ranges.iter().zip(0..))
            .map(|(&(start, end, _), index)| (Time { start, end }, 0, Record::Region(index)));
        let role = |record| {
            let (Record::Region(index) | Record::Work(index)) = record;
            Role {
                parent: ranges[index].2.map(Record::Region),
                is_stacked: true,
                ..Role::default()
            }
        };
        let lanes = lay_out(Track::Thread(1), records.collect(), role);
        let times = |lane: &Lane| lane.edges.iter().map(|edge| edge.0).collect::<Vec<_>>();
        let times: Vec<_> = lanes.iter().map(times).collect();
        assert_eq!(times, [[0, 2, 3, 20], [1, 4, 5, 10]]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn every_record_keeps_its_times(spans in prop::collection::vec((0..30_u64, 0..12_u64), 0..25), on_thread: bool) {
            let times: Vec<_> = spans.iter().map(|&(start, length)| Time { start, end: start + length }).collect();
            let records = times.iter().enumerate().map(|(index, &time)| (time, 0, Record::Work(index))).collect();
            let track = if on_thread { Track::Thread(1) } else { Track::Stream { agent: 1, stream: 0 } };
            let mut seen = vec![None; times.len()];
            for lane in lay_out(track, records, |_| Role::default()) {
                prop_assert!(lane.edges.is_sorted_by_key(|&(time, _)| time));
                let mut open = Vec::new();
                for (time, edge) in lane.edges {
                    if let Edge::Begin(Record::Work(index)) = edge {
                        open.push((index, time));
                        prop_assert!(on_thread || open.len() == 1);
                    } else {
                        let (index, start) = open.pop().unwrap();
                        seen[index] = Some(Time { start, end: time });
                    }
                }
            }
            prop_assert_eq!(seen, times.into_iter().map(Some).collect::<Vec<_>>());
        }
    }
}
