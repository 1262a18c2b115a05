//! What a profiler recorded, whatever the format of its files, and the join of work to ranges.

use std::collections::HashMap;
use std::iter;

use anyhow::{Result, ensure};

use super::Marker;
use crate::model::Work;

/// Python's own stack ends sooner.
const MOST_DEPTH: usize = 1024;

#[derive(Debug, Clone, Default)]
pub struct Recording {
    /// Why the files cannot be read. There is nothing else then.
    pub unreadable: Option<String>,
    pub processes: Vec<Process>,
    /// Why it is partial; empty if it is whole.
    pub losses: Vec<String>,
    pub warnings: Vec<String>,
    /// Its GPU work was made up by the tests' stand-in for a vendor's tracer.
    pub is_stand_in: bool,
}

/// Ids and thread numbers mean something only within one process.
#[derive(Debug, Clone, Default)]
pub struct Process {
    pub ranges: Vec<Range>,
    pub activities: Vec<Activity>,
}

#[derive(Debug, Clone)]
pub struct Range {
    pub id: u64,
    /// The id of the range around it on its thread, or 0.
    pub parent: u64,
    pub thread: u64,
    pub start: u64,
    pub end: u64,
    pub marker: Marker,
    /// The process ended inside this range.
    pub unfinished: bool,
}

/// One run of a kernel, a copy or a fill.
#[derive(Debug, Clone)]
pub struct Activity {
    pub work: Work,
    /// A kernel's name as the linker has it.
    pub symbol: String,
    /// The index, in [`Process::ranges`], of the innermost range at its launch.
    pub owner: Option<usize>,
    pub start: u64,
    pub end: u64,
}

impl Recording {
    pub fn ranges(&self) -> impl Iterator<Item = &Range> {
        self.processes.iter().flat_map(|process| &process.ranges)
    }
}

impl Range {
    pub fn name(&self) -> &str {
        &self.marker.own().name
    }

    pub fn holds(&self, time: u64) -> bool {
        (self.start..self.end).contains(&time)
    }
}

/// A process as its tables list it, where ids tie the records together.
#[derive(Default)]
pub struct Listing {
    pub ranges: Vec<Range>,
    /// The id and parent id of each API call and mark.
    pub others: Vec<(u64, u64)>,
    /// Each with the id of the call or range that launched it.
    pub activities: Vec<(u64, Activity)>,
}

/// Whether a record of this category is one of ROCTX's ranges or marks, and not a call of some API.
pub fn is_annotation(category: &str) -> bool {
    matches!(category.split('_').next(), Some("MARKER" | "ROCTX" | ""))
        && !category.contains("_CONTROL_")
        && !category.contains("_NAME_")
}

impl Listing {
    /// Gives each activity its owner.
    pub fn join(self) -> Result<Process> {
        let of_ranges = self.ranges.iter().map(|range| (range.id, range.parent));
        let links: Vec<_> = of_ranges.chain(self.others).collect();
        let mut places = HashMap::new();
        for (place, &(id, _)) in links.iter().enumerate() {
            ensure!(id != 0, "a range or call has no id");
            ensure!(
                places.insert(id, place).is_none(),
                "{} ranges or calls share the id {id}",
                links.iter().filter(|link| link.0 == id).count()
            );
        }
        let outward = |id| {
            let first = places.get(&id).copied();
            iter::successors(first, |&place| places.get(&links[place].1).copied())
        };
        for &(id, _) in &links {
            ensure!(
                outward(id).nth(MOST_DEPTH).is_none(),
                "the range with id {id} is its own ancestor, or nested more than {MOST_DEPTH} deep"
            );
        }
        for range in &self.ranges {
            check_time(range.id, range.start, range.end)?;
            ensure!(
                range.marker.frames.len() <= MOST_DEPTH,
                "a marker is nested more than {MOST_DEPTH} deep"
            );
        }
        let mut activities = Vec::new();
        for (id, activity) in self.activities {
            check_time(id, activity.start, activity.end)?;
            let owner = outward(id).find(|&place| place < self.ranges.len());
            activities.push(Activity { owner, ..activity });
        }
        Ok(Process {
            ranges: self.ranges,
            activities,
        })
    }
}

fn check_time(id: u64, start: u64, end: u64) -> Result<()> {
    ensure!(
        start <= end,
        "a record with id {id} ends at {end}, before its start at {start}"
    );
    Ok(())
}
