//! What a profiler recorded, whatever the format of its files, and the join of work to ranges.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::{fmt, iter};

use anyhow::{Result, ensure};
use serde_json::{Map, Value};

use super::Marker;
use crate::model::{Launch, Work};

/// Python's own stack ends sooner.
const MOST_DEPTH: usize = 1024;

#[derive(Debug, Clone, Default)]
pub struct Recording {
    /// Why the files cannot be read. There is nothing else then.
    pub unreadable: Option<String>,
    /// The same by case, for a profiler that leaves a file for each.
    pub unreadable_cases: BTreeMap<String, String>,
    pub processes: Vec<Process>,
    /// Why it is partial; empty if it is whole.
    pub losses: Vec<String>,
    pub warnings: Vec<String>,
    /// Its GPU work was made up by the tests' stand-in for a vendor's tracer.
    pub is_stand_in: bool,
    /// What should hold in any database of optrace's, and does not.
    pub broken_rules: Vec<String>,
    /// The kinds of rows and the keys that it has, and that no judge knows.
    pub unread: BTreeSet<String>,
}

/// Ids and thread numbers mean something only within one process.
#[derive(Debug, Clone, Default)]
pub struct Process {
    pub ranges: Vec<Range>,
    /// Those of the GPU's runtime. Each has its function for a marker.
    pub calls: Vec<Range>,
    pub activities: Vec<Activity>,
    /// What is said of the process itself, such as its `pid`, `host` and `torch`.
    pub facts: BTreeMap<String, String>,
}

/// A record's `extdata`, but for its marker.
#[derive(Debug, Clone, Default)]
pub struct Extdata(pub Map<String, Value>);

impl Extdata {
    pub fn has(&self, key: &str) -> bool {
        self.0.contains_key(key)
    }

    pub fn text(&self, key: &str) -> Option<&str> {
        self.0.get(key)?.as_str()
    }

    pub fn number(&self, key: &str) -> Option<u64> {
        self.0.get(key)?.as_u64()
    }

    pub fn flag(&self, key: &str) -> bool {
        self.0.get(key) == Some(&Value::Bool(true))
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub enum Agent {
    #[default]
    Cpu,
    Gpu(u64),
}

impl fmt::Display for Agent {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Cpu => f.write_str("the CPU"),
            Self::Gpu(index) => write!(f, "GPU {index}"),
        }
    }
}

#[derive(Debug, Clone)]
pub struct Range {
    /// The id of its row in its table, where it has one.
    pub row: u64,
    pub id: u64,
    /// The id of the range around it on its thread, or 0.
    pub parent: u64,
    pub thread: u64,
    pub start: u64,
    pub end: u64,
    pub marker: Marker,
    pub extdata: Extdata,
}

/// One run of a kernel, a copy or a fill. Only optrace's databases fill the fields after its times.
#[derive(Debug, Clone, Default)]
pub struct Activity {
    pub work: Work,
    /// A kernel's name as the linker has it.
    pub symbol: String,
    /// The index, in [`Process::ranges`], of the innermost range at its launch.
    pub owner: Option<usize>,
    pub start: u64,
    pub end: u64,
    /// The id of its row in its table.
    pub row: u64,
    pub thread: u64,
    pub stream: u64,
    /// From where and to where. A kernel's and a fill's are the same.
    pub agents: [Agent; 2],
    pub launch: Launch,
    /// Each thread's local memory.
    pub scratch: u64,
    pub extdata: Extdata,
    /// The index of the innermost range at its graph's replay.
    pub replayed_in: Option<usize>,
}

impl Recording {
    pub fn ranges(&self) -> impl Iterator<Item = &Range> {
        self.processes.iter().flat_map(|process| &process.ranges)
    }
}

impl Range {
    pub fn new(id: u64, thread: u64, (start, end): (u64, u64), marker: Marker) -> Self {
        Self {
            row: 0,
            id,
            parent: 0,
            thread,
            start,
            end,
            marker,
            extdata: Extdata::default(),
        }
    }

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
    pub calls: Vec<Range>,
    /// The id and parent id of each mark, and of each call that controls the tracer.
    pub others: Vec<(u64, u64)>,
    /// Each with the id of the call or range that launched it.
    pub activities: Vec<(u64, Activity)>,
    pub facts: BTreeMap<String, String>,
    /// Python's calls and other spans, which nest apart from the ranges and own no work.
    pub frames: Vec<Range>,
    /// It tells on which stream each kernel ran.
    pub has_streams: bool,
    /// Its tool never records launches without their work.
    pub has_all_work: bool,
}

/// For each range and then each call, the id of the innermost range around its start, or 0.
pub fn parents_by_time(ranges: &[Range], calls: &[Range]) -> Vec<u64> {
    let mut all: Vec<_> = ranges.iter().chain(calls).enumerate().collect();
    all.sort_by_key(|&(index, it)| {
        let is_a_call = index >= ranges.len();
        (it.thread, it.start, is_a_call, Reverse(it.end), it.id)
    });
    let (mut parents, mut open) = (vec![0; all.len()], Vec::<&Range>::new());
    for (index, record) in all {
        let is_over = |it: &mut &Range| it.thread != record.thread || it.end <= record.start;
        while open.pop_if(is_over).is_some() {}
        parents[index] = open.last().map_or(0, |outer| outer.id);
        open.extend((index < ranges.len()).then_some(record));
    }
    parents
}

/// Whether a record of this category is one of ROCTX's ranges or marks, and not a call of some API.
pub fn is_annotation(category: &str) -> bool {
    matches!(category.split('_').next(), Some("MARKER" | "ROCTX" | ""))
        && !category.contains("_CONTROL_")
        && !category.contains("_NAME_")
}

impl Listing {
    /// For a format without parent ids.
    pub fn place_calls(&mut self) {
        let parents = parents_by_time(&self.ranges, &self.calls);
        for (call, &parent) in iter::zip(&mut self.calls, &parents[self.ranges.len()..]) {
            call.parent = parent;
        }
    }

    /// Gives each activity its owner.
    pub fn join(self) -> Result<Process> {
        let of_ranges = self
            .ranges
            .iter()
            .chain(&self.calls)
            .map(|range| (range.id, range.parent));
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
        for range in self.ranges.iter().chain(&self.calls) {
            check_time(range.id, range.start, range.end)?;
            ensure!(
                range.marker.frames.len() <= MOST_DEPTH,
                "a marker is nested more than {MOST_DEPTH} deep"
            );
        }
        let mut activities = Vec::new();
        for (id, activity) in self.activities {
            check_time(id, activity.start, activity.end)?;
            let range_of = |id| outward(id).find(|&place| place < self.ranges.len());
            let replayed_in = activity.extdata.number("replayed_in").and_then(range_of);
            activities.push(Activity {
                owner: range_of(id),
                replayed_in,
                ..activity
            });
        }
        Ok(Process {
            ranges: self.ranges,
            calls: self.calls,
            activities,
            facts: self.facts,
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
