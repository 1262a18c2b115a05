//! Finds one process in several files: `rocprofv3` writes it once for each output format.

use std::hash::BuildHasher;

use anyhow::{Result, bail};
use foldhash::quality::FixedState;
use foldhash::{HashMap, HashMapExt};

use crate::trace::{About, Process, Tables, Time, WorkKind};

/// From the one that tells least to the one that tells most.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Format {
    Table,
    Json,
    Rocpd,
}

/// Two copies of a database may differ, if one was taken while it grew, so the user must choose.
pub fn refuse_repeated_guids(processes: &[(Format, Process)]) -> Result<()> {
    let mut first = HashMap::new();
    for (_, process) in processes
        .iter()
        .filter(|(format, _)| *format == Format::Rocpd)
    {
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

/// What a process holds. Two processes never have the same times to the nanosecond.
struct Contents {
    /// Digests of the kernels' times and of the ranges', where there are any.
    digests: [Option<u64>; 2],
    /// Of work, regions and counter values.
    counts: [usize; 3],
}

impl Contents {
    fn of(process: &Process, tables: &Tables) -> Self {
        let kernels = process
            .work
            .iter()
            .filter(|work| tables.activity(work).kind == WorkKind::Kernel);
        let ranges = process
            .regions
            .iter()
            .filter(|region| tables.label(region).kind.is_range());
        Self {
            digests: [
                digest(kernels.map(|work| work.time)),
                digest(
                    ranges
                        .filter(|region| region.time.ns() != Some(0))
                        .map(|region| region.time),
                ),
            ],
            counts: [
                process.work.len(),
                process.regions.len(),
                process.counters.len(),
            ],
        }
    }

    fn matches(&self, other: &Self) -> bool {
        let mut pairs = self.digests.iter().zip(other.digests);
        pairs.any(|(&ours, theirs)| ours.is_some() && ours == theirs)
    }
}

/// The same in any order.
fn digest(times: impl Iterator<Item = Time>) -> Option<u64> {
    let hashes = times
        .filter(|time| time.end > 0)
        .map(|time| FixedState::default().hash_one(time));
    hashes.reduce(u64::wrapping_add)
}

fn may_be_one(a: &About, b: &About) -> bool {
    fn agree<T: PartialEq>(a: &Option<T>, b: &Option<T>) -> bool {
        a.is_none() || b.is_none() || a == b
    }
    agree(&a.guid, &b.guid) && agree(&a.pid, &b.pid) && agree(&a.rank, &b.rank)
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
    let mut all: Vec<_> = (0_usize..)
        .zip(all)
        .map(|(place, (format, process))| (place, format, Contents::of(&process, tables), process))
        .collect();
    all.sort_by_key(|(_, format, contents, process)| {
        let [work, regions, counters] = contents.counts;
        let is_ours = !process.about.notes.is_empty();
        std::cmp::Reverse((work, regions, counters > 0, *format, is_ours))
    });
    let mut kept: Vec<(usize, Contents, Process)> = Vec::new();
    for (place, _, contents, process) in all {
        let same = kept.iter_mut().find(|(_, other, its)| {
            // Kernels without times have no digest.
            let is_named = its.about.guid.is_some()
                && its.about.guid == process.about.guid
                && other.counts[0] == contents.counts[0];
            (contents.matches(other) || is_named) && may_be_one(&process.about, &its.about)
        });
        let Some((_, fuller, its)) = same else {
            kept.push((place, contents, process));
            continue;
        };
        let (file, other) = (process.file.display(), its.file.display());
        skipped.push(format!("{file}: the same process as in {other}"));
        let [_, regions, counters] = contents.counts;
        if regions > fuller.counts[1] || (counters > 0 && fuller.counts[2] == 0) {
            let warning = format!(
                "{file} has more markers, calls or counters of this process; read it alone to see them"
            );
            its.about.warnings.push(warning);
        }
    }
    kept.sort_by_key(|(place, ..)| *place);
    kept.into_iter().map(|(_, _, process)| process).collect()
}
