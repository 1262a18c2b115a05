//! Finds one process in several files: `rocprofv3` writes it once for each output format.

use std::hash::BuildHasher;

use anyhow::{Result, bail};
use foldhash::quality::FixedState;
use foldhash::{HashMap, HashMapExt};

use crate::trace::{Process, Tables, Time, WorkKind};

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
}

/// The same in any order.
fn digest(times: impl Iterator<Item = Time>) -> Option<u64> {
    let hashes = times
        .filter(|time| time.end > 0)
        .map(|time| FixedState::default().hash_one(time));
    hashes.reduce(u64::wrapping_add)
}

fn are_one((a, in_a): (&Process, &Contents), (b, in_b): (&Process, &Contents)) -> bool {
    /// `None` unless both are known.
    fn equal<T: PartialEq>(a: &Option<T>, b: &Option<T>) -> Option<bool> {
        Some(a.as_ref()? == b.as_ref()?)
    }
    let guids = equal(&a.about.guid, &b.about.guid);
    let names = [
        guids,
        equal(&a.about.pid, &b.about.pid),
        equal(&a.about.rank, &b.about.rank),
    ];
    let [kernels, ranges] = [0, 1].map(|kind| equal(&in_a.digests[kind], &in_b.digests[kind]));
    let alike = match guids {
        // A counter file may have only some of the kernels, or none of their times.
        Some(true) => {
            [kernels, ranges].contains(&Some(true))
                || (in_a.counts[0] == in_b.counts[0] && kernels.or(ranges).is_none())
        }
        _ => kernels.or(ranges) == Some(true),
    };
    alike && !names.contains(&Some(false))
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
        let same = kept
            .iter_mut()
            .find(|(_, other, its)| are_one((&process, &contents), (its, other)));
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
        // The copy that is kept may be in a format that cannot tell of losses.
        if its.about.dropped == 0 && its.about.problems.is_empty() {
            (its.about.dropped, its.about.problems) =
                (process.about.dropped, process.about.problems);
        }
    }
    kept.sort_by_key(|(place, ..)| *place);
    kept.into_iter().map(|(_, _, process)| process).collect()
}
