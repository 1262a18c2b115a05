//! The trace model: what every reader produces, and what every view and export consumes.
//!
//! A record is a few numbers. All that repeats, such as names and launch shapes, is in [`Tables`].

pub mod counter;
mod cut;
mod details;
mod intern;
pub mod kernel_name;
mod link;
pub mod marker;
mod memory;
mod messages;
mod order;
mod outline;
pub mod quantity;
mod records;
pub mod rename;
mod roofs;
mod shed;
mod workers;

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::protocol::note::{Overhead, Topic};
pub use crate::protocol::step_time::StepTime;
pub use details::{Borrowed, Details, Extdata, WorkExtdata};
pub use intern::{Id, Interner, Text, Texts};
pub use link::{Draft, MOST_DEPTH, Nesting, descend, nest_by_time};
use marker::{Form, Marker};
pub use memory::{MemoryEvent, MemoryExtdata};
use messages::Messages;
pub use messages::{Message, take_numbers};
pub use order::{search_near, sort_nearly_sorted};
pub use records::*;
pub use roofs::{ROOFS_ENDING, Roofs};
pub use workers::hang;

#[derive(Default)]
pub struct Trace {
    pub tables: Tables,
    pub processes: Vec<Process>,
    /// All that it was read from.
    pub files: Vec<PathBuf>,
    /// Files that were passed over, each with the reason.
    pub skipped: Vec<String>,
    /// Those that are stored with it.
    pub roofs: Vec<Roofs>,
}

#[derive(Default)]
pub struct Tables {
    pub texts: Texts,
    pub messages: Messages,
    pub labels: Interner<Label>,
    pub activities: Interner<Activity>,
    /// By counter name, where the input has one.
    pub units: foldhash::HashMap<Text, Text>,
}

/// One recorded process. Ids and thread numbers mean something only within it.
#[derive(Default)]
pub struct Process {
    pub file: PathBuf,
    pub about: About,
    pub regions: Vec<Region>,
    pub work: Vec<Work>,
    pub counters: Vec<Counter>,
    /// In the order of their numbers.
    pub memory: Vec<MemoryEvent>,
    /// Until it is finished: the id of each one's range.
    memory_ranges: Vec<u64>,
    /// By absolute index.
    pub agents: BTreeMap<u32, Agent>,
    /// The parent ids that no region has, by the index of the region that names them.
    lost_parents: BTreeMap<usize, u64>,
    /// Until it is finished: stretches of `work`, each with the id of the range that replayed it.
    replays: Vec<(Range<usize>, u64)>,
    /// Whether launch calls were traced, so that all work should have one.
    has_launch_calls: bool,
}

/// What is known of a process besides its records. Exports carry it in this form.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct About {
    pub guid: Option<String>,
    pub pid: Option<u64>,
    pub host: Option<String>,
    pub rank: Option<u64>,
    /// Tells one `optrace profile` from another.
    pub run: Option<String>,
    pub command: Vec<String>,
    /// Records known to be lost.
    pub dropped: u64,
    /// Why the trace is partial; empty if it is whole.
    pub problems: Vec<String>,
    pub warnings: Vec<String>,
    /// Those that have no field of their own.
    pub notes: Vec<(Topic, String)>,
    /// With `--every`, all steps in order, recorded or not.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub steps: Vec<StepTime>,
    /// How many records the input has of each kind that we cannot read.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub unread: BTreeMap<String, u64>,
    /// Only the Parquet store has it, for the database that stands for its recording.
    #[serde(skip)]
    pub origin: Option<Origin>,
}

/// What the collector knows of a process, and no view shows.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Origin {
    pub parent_pid: u64,
    pub start: u64,
    pub end: u64,
    pub machine: String,
    /// The system's name, release, version, hardware and domain.
    pub system: [Option<String>; 5],
}

impl About {
    pub fn note(&self, topic: Topic) -> Option<&str> {
        let found = self.notes.iter().find(|note| note.0 == topic);
        found.map(|note| &*note.1)
    }

    /// It is the same in all processes that use that GPU, whatever index they give it.
    pub fn gpu_uuid(&self, agent: u32) -> Option<&str> {
        let notes = self.notes.iter().filter(|note| note.0 == Topic::Gpu);
        let mut gpus = notes.filter_map(|note| note.1.split_once(' '));
        gpus.find(|gpu| gpu.0.parse() == Ok(agent)).map(|gpu| gpu.1)
    }

    /// All 0 if it was not measured, as in other tools' traces.
    pub fn overhead(&self) -> Overhead {
        let notes = self.notes.iter().filter(|note| note.0 == Topic::Overhead);
        Overhead::read(notes.map(|note| &*note.1))
    }

    /// Counts records that we cannot read, and warns of them.
    pub fn add_unread(&mut self, kind: &str, number: u64) {
        let warning = self.count_unread(kind, number, "record");
        self.warnings.push(warning);
    }

    /// The same for what may be a device's work, without which the trace is partial.
    pub fn add_unread_work(&mut self, kind: &str, number: u64) {
        let problem = self.count_unread(kind, number, "device event");
        self.problems.push(problem);
    }

    fn count_unread(&mut self, kind: &str, number: u64, noun: &str) -> String {
        *self.unread.entry(kind.to_owned()).or_default() += number;
        let records = crate::support::terminal::count(number, noun);
        format!("no view shows {records} of the unknown kind `{kind}`")
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Agent {
    pub is_gpu: bool,
    /// On AMD, the architecture: `gfx942`.
    pub name: String,
    /// Empty if it is not known.
    pub product: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Owner {
    /// The innermost range at its launch.
    Range(Id<Region>),
    OutsideAnyRange,
    NoLaunchRecord,
}

/// A region as a reader finds it.
pub struct Found {
    pub kind: RegionKind,
    pub category: Text,
    pub message: Message,
    pub details: Details,
    pub id: u64,
    pub thread: u32,
    pub time: Time,
}

impl Tables {
    pub fn region(&mut self, found: Found) -> Region {
        let Message { pattern, numbers } = found.message;
        // AMD files a range that took no time among the marks, but no mark names an operator.
        let kind = match found.kind {
            RegionKind::Mark if self.messages.form(pattern) != Form::Plain => RegionKind::Range,
            kind => kind,
        };
        Region {
            time: found.time,
            id: found.id,
            thread: found.thread,
            label: self.labels.add(Label {
                kind,
                category: found.category,
                pattern,
                details: found.details,
            }),
            numbers,
            parent: None,
        }
    }

    /// Gives a region's marker other numbers, as [`take_numbers`] lists them.
    pub fn recount(&mut self, region: &mut Region, list: &[u8]) {
        if let Some(numbers) = self.messages.store(list) {
            region.numbers = numbers;
            return;
        }
        let mut label = *self.label(region);
        let text = messages::spell(self.messages.text(label.pattern), list);
        label.pattern = self.messages.literal(&text);
        (region.label, region.numbers) = (self.labels.add(label), Default::default());
    }

    /// The numbers of a region's marker, as [`Self::recount`] takes them.
    pub fn numbers(&self, region: &Region) -> &[u8] {
        self.messages.list(region.numbers)
    }

    pub fn label(&self, region: &Region) -> &Label {
        &self.labels[region.label]
    }

    pub fn activity(&self, work: &Work) -> &Activity {
        &self.activities[work.activity]
    }

    pub fn is_kernel(&self, work: &Work) -> bool {
        self.activity(work).kind == WorkKind::Kernel
    }

    /// A marker's whole text, or a call's function.
    pub fn message(&self, region: &Region) -> Cow<'_, str> {
        self.messages.get(Message {
            pattern: self.label(region).pattern,
            numbers: region.numbers,
        })
    }

    /// The marker that regions with this label have, but for its call counts.
    pub fn marker(&self, label: &Label) -> Marker<'_> {
        Marker::parse(self.messages.text(label.pattern))
    }

    /// A stacked marker without a suffix is from a time when torch was the only backend.
    pub fn backend(&self, label: &Label) -> &str {
        match marker::split_backend(self.messages.text(label.pattern)).1 {
            Some(backend) => backend,
            None if self.messages.form(label.pattern) != Form::Stacked => "user",
            None if label.details.unknown_backend => "unknown",
            None => "torch",
        }
    }

    pub fn edit_details(&mut self, region: &mut Region, edit: impl FnOnce(&mut Details)) {
        let mut label = *self.label(region);
        edit(&mut label.details);
        region.label = self.labels.add(label);
    }
}

impl Process {
    pub fn new(file: &Path, about: About) -> Self {
        Self {
            file: file.to_owned(),
            about,
            ..Self::default()
        }
    }

    pub fn region(&self, id: Id<Region>) -> &Region {
        &self.regions[id.index()]
    }

    /// That region, and then those around it.
    pub fn outwards(&self, from: Option<Id<Region>>) -> impl Iterator<Item = Id<Region>> {
        std::iter::successors(from, |&id| self.region(id).parent)
    }

    /// Whether one of its regions has such a label. It searches the shorter list, as the labels of a
    /// trace can be far more than the regions of one process, or far fewer.
    pub fn has_label(&self, tables: &Tables, is_wanted: impl Fn(&Label) -> bool) -> bool {
        let mut all = tables.labels.iter();
        (tables.labels.len() > self.regions.len() || all.any(|(_, label)| is_wanted(label)))
            && self.regions.iter().any(|it| is_wanted(tables.label(it)))
    }

    /// Each with its place among all work.
    pub fn kernels(&self, tables: &Tables) -> impl Iterator<Item = (Id<Work>, &Work)> {
        let all = (0..).map(Id::new).zip(&self.work);
        all.filter(|(_, work)| tables.is_kernel(work))
    }

    /// Adds a region whose parent, if it has one, is stored elsewhere under that id.
    pub fn add_region_under(&mut self, region: Region, parent: Option<u64>) {
        self.lost_parents
            .extend(parent.map(|id| (self.regions.len(), id)));
        self.regions.push(Region {
            parent: None,
            ..region
        });
    }

    /// Adds work. [`Draft::finish`] turns the id in `replayed_in` into [`Work::replayed_in`].
    pub fn add_work(&mut self, work: Work, replayed_in: Option<u64>) -> Id<Work> {
        let index = self.work.len();
        self.work.push(work);
        match (self.replays.last_mut(), replayed_in) {
            (_, None) => {}
            (Some((stretch, last)), Some(id)) if (stretch.end, *last) == (index, id) => {
                stretch.end += 1;
            }
            (_, Some(id)) => self.replays.push((index..index + 1, id)),
        }
        Id::new(index)
    }

    pub fn work_extdata(&self, work: &Work, tables: &Tables) -> WorkExtdata {
        WorkExtdata {
            replayed_in: work.replayed_in.map(|range| self.region(range).id),
            pageable: tables.activity(work).pageable,
        }
    }

    /// The id of the region around the one at `index`, or 0.
    pub fn parent_id(&self, index: usize) -> u64 {
        match self.regions[index].parent {
            Some(parent) => self.region(parent).id,
            None => self.lost_parents.get(&index).copied().unwrap_or(0),
        }
    }

    pub fn lacks_launch_record(&self, work: &Work) -> bool {
        work.launch.is_none() && (work.id == 0 || self.has_launch_calls)
    }

    pub fn owner(&self, work: &Work, tables: &Tables) -> Owner {
        if self.lacks_launch_record(work) {
            return Owner::NoLaunchRecord;
        }
        self.outwards(work.launch)
            .find(|&id| tables.label(self.region(id)).kind.is_range())
            .map_or(Owner::OutsideAnyRange, Owner::Range)
    }

    /// The counters that it has, by the indices of their names.
    pub fn counter_names(&self) -> BTreeSet<usize> {
        let counters = self.counters.iter();
        counters.map(|counter| counter.name.index()).collect()
    }

    /// The time of each record.
    pub fn times(&self) -> impl Iterator<Item = Time> + Clone {
        let regions = self.regions.iter().map(|region| region.time);
        regions.chain(self.work.iter().map(|work| work.time))
    }

    /// From its first record to its last.
    pub fn span(&self) -> Option<Time> {
        self.times()
            .filter(|time| time.ns().is_some() && time.end > 0)
            .reduce(|all, time| Time {
                start: all.start.min(time.start),
                end: all.end.max(time.end),
            })
    }

    /// Gives each region an id of its own, if the input did not. Exports tie records together by id.
    pub fn make_ids_unique(&mut self) {
        let mut ids: Vec<_> = self.regions.iter().map(|region| region.id).collect();
        ids.sort_unstable();
        if ids.first() != Some(&0) && ids.windows(2).all(|pair| pair[0] != pair[1]) {
            return;
        }
        self.regions
            .iter_mut()
            .zip(1..)
            .for_each(|(region, id)| region.id = id);
        self.lost_parents.clear();
        let unused = self.regions.len() as u64 + 1..;
        for (work, unused) in self.work.iter_mut().filter(|work| work.id != 0).zip(unused) {
            work.id = work
                .launch
                .map_or(unused, |launch| launch.index() as u64 + 1);
        }
    }

    /// An agent's number among the CPUs, or among the GPUs.
    pub fn type_index(&self, agent: u32) -> usize {
        let is_gpu = self.agents[&agent].is_gpu;
        self.agents
            .range(..agent)
            .filter(|(_, other)| other.is_gpu == is_gpu)
            .count()
    }

    /// For messages: the name of its file.
    pub fn file_name(&self) -> Cow<'_, str> {
        self.file.file_name().unwrap_or_default().to_string_lossy()
    }
}
