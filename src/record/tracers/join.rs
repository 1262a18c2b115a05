//! Finds the range of ours that launched each piece of another tool's work. It does no I/O.
//!
//! The result is a process that holds only what our database lacks, with the ids of that database.

use std::collections::BTreeMap;

use anyhow::Result;

use super::collectives;
use crate::protocol::note::Topic;
use crate::support::glob::Patterns;
use crate::trace::{Id, Process, Region, Tables, Time};

/// Far more than our clock and rocprofv3's differ, in nanoseconds.
const CLOCK_SLACK: u64 = 100_000;

/// Where a launch was.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Place {
    In(Id<Region>),
    OutsideAnyRange,
    Unknown,
}

/// One process's ranges, as we recorded them.
pub struct Ours<'a> {
    pub process: &'a Process,
    pub tables: &'a Tables,
    /// By thread and start.
    order: Vec<Id<Region>>,
    /// No range has this id, or a larger one.
    free_id: u64,
    selection: Patterns,
}

impl<'a> Ours<'a> {
    pub fn new(process: &'a Process, tables: &'a Tables, selection: &[String]) -> Result<Self> {
        let regions = &process.regions;
        let mut order: Vec<Id<Region>> = (0..regions.len()).map(Id::new).collect();
        order.sort_by_key(|&id| {
            let region = process.region(id);
            (region.thread, region.time.start, region.id)
        });
        Ok(Self {
            process,
            tables,
            order,
            free_id: regions.iter().map(|region| region.id).max().unwrap_or(0) + 1,
            selection: Patterns::new(selection)?,
        })
    }

    pub fn is_dataloader_worker(&self) -> bool {
        self.process.about.note(Topic::Worker).is_some()
    }

    /// When the window closed, if it did.
    pub fn closing(&self) -> Option<u64> {
        self.process.about.note(Topic::WindowClosed)?.parse().ok()
    }

    /// Whether there is a selection, and no range matches it.
    pub fn is_deselected(&self) -> bool {
        let mut regions = self.process.regions.iter();
        self.selection.is_set() && !regions.any(|region| self.selects(self.tables, region))
    }

    /// Whether any range matches this one glob.
    pub fn has_match(&self, glob: &str) -> Result<bool> {
        let glob = Patterns::new(&[glob])?;
        let mut labels = foldhash::HashSet::default();
        let regions = self.process.regions.iter();
        let mut unlike = regions.filter(|region| labels.insert(region.label));
        Ok(unlike.any(|region| matches(&glob, self.tables, region)))
    }

    /// Without a selection, all ranges are selected.
    pub fn selects(&self, tables: &Tables, region: &Region) -> bool {
        matches(&self.selection, tables, region)
    }

    /// The name of the outermost collective among the frames of the range's marker.
    pub fn collective(&self, range: &Region) -> Option<String> {
        let marker = self.tables.marker(self.tables.label(range));
        let mut names = marker.frames.iter().map(|frame| &*frame.name);
        names
            .find(|name| collectives::is_operator(name))
            .map(str::to_owned)
    }

    /// How often each collective was called within the selection, outside any other.
    pub fn collectives(&self) -> BTreeMap<String, u64> {
        let mut known = foldhash::HashMap::default();
        let mut name = |range: &Region| {
            let name = known.entry(range.label);
            name.or_insert_with(|| self.collective(range)).clone()
        };
        let mut counts = BTreeMap::new();
        for (index, range) in self.process.regions.iter().enumerate() {
            let outer = range.parent.map(|id| self.process.region(id));
            if let Some(own) = name(range)
                && outer.and_then(&mut name).is_none()
                && self.is_selected(Id::new(index))
            {
                *counts.entry(own).or_default() += 1;
            }
        }
        counts
    }

    /// The last range that `thread` began by `time`, and then those that were open around it.
    fn outward(&self, thread: u32, time: u64) -> impl Iterator<Item = (Id<Region>, &Region)> {
        let after = self.order.partition_point(|&id| {
            let region = self.process.region(id);
            (region.thread, region.time.start) <= (thread, time)
        });
        let last = self.order[..after].last().copied();
        self.process
            .outwards(last)
            .map(|id| (id, self.process.region(id)))
            .take_while(move |(_, region)| region.thread == thread)
    }

    /// The range that `thread` was in at the middle of `time`, as far as our clock can tell.
    pub fn innermost(&self, thread: u32, time: Time) -> Place {
        let middle = time.start.midpoint(time.end);
        let found = self
            .outward(thread, middle)
            .find(|(_, region)| middle <= region.time.end);
        found.map_or(Place::OutsideAnyRange, |(id, _)| Place::In(id))
    }

    /// The range that an NVTX payload names.
    pub fn starting_at(&self, thread: u32, start: u64) -> Place {
        match self.outward(thread, start).next() {
            Some((id, region)) if region.time.start == start => Place::In(id),
            _ => Place::Unknown,
        }
    }

    /// The range that opened a live one with this text, which lies within it. Texts repeat.
    pub fn around(&self, thread: u32, live: Time, text: &str) -> Place {
        // rocpd loses a text's semicolons, and CSV may lose quotes and carriage returns.
        fn kept(text: &str) -> impl Iterator<Item = char> {
            text.chars().filter(|sign| !";\"\r".contains(*sign))
        }
        let middle = live.start.midpoint(live.end);
        let found = self.outward(thread, middle).find(|(_, region)| {
            let Time { start, end } = region.time;
            start <= live.start.saturating_add(CLOCK_SLACK)
                && middle.max(live.end.saturating_sub(CLOCK_SLACK)) <= end
                && kept(&self.tables.message(region)).eq(kept(text))
        });
        found.map_or(Place::Unknown, |(id, _)| Place::In(id))
    }

    /// Whether `thread` had by `time` begun a range that it never ended.
    pub fn has_unfinished(&self, thread: u32, time: u64) -> bool {
        self.outward(thread, time)
            .any(|(_, region)| self.tables.label(region).details.unfinished)
    }

    /// Whether the range, or one around it on its thread, matches the selection.
    pub fn is_selected(&self, range: Id<Region>) -> bool {
        let range = self.process.region(range);
        self.outward(range.thread, range.time.start)
            .any(|(_, region)| self.selects(self.tables, region))
    }

    /// The id that work launched at `place` has in rocpd. `serial` is any number of its own.
    pub fn id(&self, place: Place, serial: u64) -> u64 {
        match place {
            Place::In(range) => self.process.region(range).id,
            Place::OutsideAnyRange => self.free_id.saturating_add(serial),
            Place::Unknown => 0,
        }
    }
}

/// As in the agent, any frame of the marker may match.
fn matches(patterns: &Patterns, tables: &Tables, region: &Region) -> bool {
    let marker = tables.marker(tables.label(region));
    let names: Vec<&str> = marker.frames.iter().map(|frame| &*frame.name).collect();
    patterns.match_any(&names)
}
