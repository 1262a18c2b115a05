//! Finds one process in several files: `rocprofv3` writes it once for each output format.

use std::cell::OnceCell;
use std::cmp::Reverse;
use std::hash::BuildHasher;
use std::path::PathBuf;

use anyhow::{Result, bail};
use foldhash::quality::FixedState;
use foldhash::{HashMap, HashMapExt, HashSet};

use crate::trace::{About, Process, Region, RegionKind, Tables, Time};

/// From the one that tells least to the one that tells most.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Format {
    /// An analysis database of rocprof-compute's.
    Digest,
    Table,
    Json,
    Parquet,
    Rocpd,
}

/// Two copies of a database may differ, if one was taken while it grew, so the user must choose.
pub fn refuse_repeated_guids(processes: &[(Format, Process)]) -> Result<()> {
    let mut first = HashMap::new();
    for (_, process) in processes.iter().filter(|it| it.0 == Format::Rocpd) {
        if let Some(other) = first.insert((&process.about.guid, process.about.pid), process) {
            bail!(
                "{} and {} hold the same process, which would count twice; remove one",
                other.file.display(),
                process.file.display()
            );
        }
    }
    Ok(())
}

/// A digest is made from other files, and its times need not be theirs, so it counts only by itself.
pub fn remove_digests(processes: &mut Vec<(Format, Process)>, skipped: &mut Vec<String>) {
    if processes.iter().all(|it| it.0 == Format::Digest) {
        return;
    }
    for (_, Process { file, .. }) in processes.extract_if(.., |it| it.0 == Format::Digest) {
        let why = "an analysis database, which may repeat the other files; read it alone";
        skipped.push(format!("{}: {why}", file.display()));
    }
    skipped.dedup();
}

/// CSV files are joined by their names. If those differ, one process's work and its ranges come apart.
pub fn flag_halves(processes: &mut [Process]) {
    let ranges: HashMap<String, PathBuf> = processes
        .iter()
        .filter(|process| process.work.is_empty() && !process.regions.is_empty())
        .filter_map(|process| Some((process.about.guid.clone()?, process.file.clone())))
        .collect();
    for process in processes.iter_mut().filter(|it| it.regions.is_empty()) {
        if let Some(file) = (process.about.guid.as_ref()).and_then(|guid| ranges.get(guid)) {
            process.about.problems.push(format!(
                "its ranges are in {}, which is joined to it only in the same folder and as PREFIX_marker_api_trace.csv, with this file's PREFIX",
                file.display()
            ));
        }
    }
}

/// A process with its times: two processes never have the same ones to the nanosecond.
struct Candidate {
    process: Process,
    format: Format,
    /// In the order of reading.
    place: usize,
    work: Times,
    /// Most processes are told apart without them.
    regions: OnceCell<[Times; 2]>,
}

/// The hashes of records' times, sorted.
struct Times(Vec<u64>);

impl Times {
    /// It leaves out records without a length, which formats file in different ways.
    fn of(times: impl Iterator<Item = Time>) -> Self {
        let long = times.filter(|time| time.ns() != Some(0));
        let mut hashes = Vec::from_iter(long.map(|time| FixedState::default().hash_one(time)));
        hashes.sort_unstable();
        Self(hashes)
    }

    fn has(&self, hash: &u64) -> bool {
        self.0.binary_search(hash).is_ok()
    }

    fn is_within(&self, other: &Self) -> bool {
        self.0.iter().all(|hash| other.has(hash))
    }

    /// Whether `other` has most of them, or for one pid any. `None` if either has no records.
    fn repeats(&self, other: &Self, has_its_pid: bool) -> Option<bool> {
        const SAMPLE: usize = 1024;
        let sample = &self.0[..self.0.len().min(SAMPLE)];
        let shared = sample.iter().filter(|hash| other.has(hash)).count();
        let least = if has_its_pid { 0 } else { sample.len() / 2 };
        (!sample.is_empty() && !other.0.is_empty()).then_some(shared > least)
    }
}

/// `None` unless both are known.
fn equal<T: PartialEq>(a: &Option<T>, b: &Option<T>) -> Option<bool> {
    Some(a.as_ref()? == b.as_ref()?)
}

fn differ(a: &About, b: &About) -> bool {
    let numbers = [equal(&a.pid, &b.pid), equal(&a.rank, &b.rank)];
    numbers.contains(&Some(false)) || equal(&a.guid, &b.guid) == Some(false)
}

/// Whether it is sure, without any record, that none of them is a copy or a half of another.
pub fn are_distinct(processes: &[Process]) -> bool {
    let (mut guids, mut by_pid) = (HashSet::default(), HashMap::<_, Vec<&About>>::new());
    processes.iter().map(|it| &it.about).all(|about| {
        let same = by_pid.entry(about.pid).or_default();
        let is_new = same.iter().all(|other| differ(about, other));
        same.push(about);
        is_new && about.pid.is_some() && about.guid.iter().all(|guid| guids.insert(guid))
    })
}

impl Candidate {
    fn new(place: usize, (format, process): (Format, Process)) -> Self {
        Self {
            work: Times::of(process.work.iter().map(|work| work.time)),
            regions: OnceCell::new(),
            process,
            format,
            place,
        }
    }

    /// Of its ranges, and of its calls.
    fn regions(&self, tables: &Tables) -> &[Times; 2] {
        let is_call = |region: &Region| matches!(tables.label(region).kind, RegionKind::Call(_));
        self.regions.get_or_init(|| {
            [false, true].map(|calls| {
                let some = (self.process.regions.iter()).filter(|it| is_call(it) == calls);
                Times::of(some.map(|region| region.time))
            })
        })
    }

    /// It may have only a part of what `fuller` has, such as some steps, or the kernels with counters.
    fn is_copy_of(&self, fuller: &Self, tables: &Tables) -> bool {
        let (a, b) = (&self.process.about, &fuller.process.about);
        if differ(a, b) {
            return false;
        }
        if self.has_the_guid_of(fuller) {
            return true;
        }
        let has_its_pid = equal(&a.pid, &b.pid) == Some(true);
        if let Some(repeats) = self.work.repeats(&fuller.work, has_its_pid) {
            return repeats;
        }
        let (ours, theirs) = (self.regions(tables), fuller.regions(tables));
        let regions = [0, 1].map(|kind| ours[kind].repeats(&theirs[kind], has_its_pid));
        let has_as_much = equal(&a.guid, &b.guid) == Some(true)
            && self.process.work.len() == fuller.process.work.len();
        regions.contains(&Some(true)) || (has_as_much && regions == [None; 2])
    }

    /// In a store, that tells a process even where one copy has only some of its steps or parts.
    fn has_the_guid_of(&self, other: &Self) -> bool {
        self.format.min(other.format) >= Format::Parquet
            && equal(&self.process.about.guid, &other.process.about.guid) == Some(true)
    }

    fn has_more_than(&self, fuller: &Self) -> bool {
        let (ours, theirs) = (&self.process, &fuller.process);
        let sticks_out = |(a, b): (Time, Time)| a.start < b.start || a.end > b.end;
        ours.regions.len() > theirs.regions.len()
            || ((self.has_the_guid_of(fuller) || ours.work.is_empty())
                && ours.span().zip(theirs.span()).is_some_and(sticks_out))
            || (!ours.counters.is_empty() && theirs.counters.is_empty())
            || !self.work.is_within(&fuller.work)
    }
}

/// Keeps the fullest copy of each process, and notes the others in `skipped`.
pub fn remove(
    all: Vec<(Format, Process)>,
    tables: &Tables,
    skipped: &mut Vec<String>,
) -> Vec<Process> {
    if all.len() < 2 {
        return all.into_iter().map(|(_, process)| process).collect();
    }
    let mut all: Vec<_> = all
        .into_iter()
        .enumerate()
        .map(|(place, each)| Candidate::new(place, each))
        .collect();
    all.sort_by_key(|copy| {
        let process = &copy.process;
        let records = (process.work.len(), process.regions.len());
        let is_ours = !process.about.notes.is_empty();
        Reverse((records, !process.counters.is_empty(), copy.format, is_ours))
    });
    let mut kept: Vec<Candidate> = Vec::new();
    for copy in all {
        let Some(fuller) = kept
            .iter_mut()
            .find(|fuller| copy.is_copy_of(fuller, tables))
        else {
            kept.push(copy);
            continue;
        };
        let file = copy.process.file.display();
        skipped.push(format!(
            "{file}: the same process as in {}",
            fuller.process.file.display()
        ));
        if copy.has_more_than(fuller) {
            let warning = format!(
                "{file} has other records or counters of this process; read it alone to see them"
            );
            fuller.process.about.warnings.push(warning);
        }
        // The copy that is kept may be in a format that cannot tell of losses.
        let can_tell = copy.has_the_guid_of(fuller) && !copy.has_more_than(fuller);
        let (about, told) = (&mut fuller.process.about, copy.process.about);
        if !can_tell && about.dropped == 0 && about.problems.is_empty() {
            (about.dropped, about.problems) = (told.dropped, told.problems);
        }
    }
    kept.sort_by_key(|copy| copy.place);
    kept.into_iter().map(|copy| copy.process).collect()
}
