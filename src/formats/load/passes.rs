//! Matches up the passes of a counter collection. Each is a run of the same command, with other
//! counters, so the first stands for all, and its kernels get the others' counters.

use std::collections::BTreeSet;
use std::hash::BuildHasher;

use foldhash::quality::FixedState;
use foldhash::{HashMap, HashSet};

use crate::support::terminal::count;
use crate::trace::{Counter, Id, Owner, Process, Tables, Work, descend};

/// A process's kernels in the order of their launches, by all that a rerun leaves the same.
type Kernels = HashMap<u64, Vec<Id<Work>>>;

struct Pass {
    process: Process,
    kernels: Kernels,
    /// Its own counters, and then those of each pass that it stands for.
    taken: Vec<BTreeSet<usize>>,
}

/// Leaves out each process that is a later pass of another, and notes it in `skipped`.
pub fn merge(processes: Vec<Process>, tables: &Tables, skipped: &mut Vec<String>) -> Vec<Process> {
    let sets: Vec<_> = processes.iter().map(Process::counter_names).collect();
    let distinct: HashSet<_> = sets.iter().filter(|set| !set.is_empty()).collect();
    if distinct.len() < 2 {
        return processes;
    }
    let (mut kept, mut later_folders) = (Vec::<Pass>::new(), BTreeSet::new());
    for (process, counters) in processes.into_iter().zip(sets) {
        let pass = Pass {
            kernels: kernels(&process, tables),
            taken: vec![counters],
            process,
        };
        // Of equals, the last wins, so this is the first.
        let candidates = kept
            .iter_mut()
            .rev()
            .filter_map(|first| Some((first.likeness(&pass)?, first)));
        match candidates.max_by_key(|&(likeness, _)| likeness) {
            Some((_, first)) => {
                skipped.push(format!(
                    "{}: a pass of the process in {}, which has its counters",
                    pass.process.file.display(),
                    first.process.file.display()
                ));
                later_folders.insert(pass.process.file.with_file_name(""));
                first.take(pass);
            }
            None => kept.push(pass),
        }
    }
    for pass in kept.iter().filter(|pass| !pass.taken[0].is_empty()) {
        later_folders.remove(&pass.process.file.with_file_name(""));
    }
    let mut kept: Vec<_> = kept.into_iter().map(|pass| pass.process).collect();
    // The command's other processes ran once in each pass too.
    let is_repeat = |process: &mut Process| {
        process.kernels(tables).next().is_none()
            && process.about.problems.is_empty()
            && later_folders.contains(&process.file.with_file_name(""))
    };
    for Process { file, .. } in kept.extract_if(.., is_repeat) {
        let why = "a process without kernels, in a later pass";
        skipped.push(format!("{}: {why}", file.display()));
    }
    kept
}

fn kernels(process: &Process, tables: &Tables) -> Kernels {
    let mut kernels = Kernels::default();
    if process.counters.is_empty() {
        return kernels;
    }
    let mut names = HashMap::default();
    let paths = descend(&process.regions, |outer: Option<u64>, index| {
        let region = &process.regions[index];
        let name = *names.entry(region.label).or_insert_with(|| {
            let marker = tables.marker(tables.label(region));
            let frames: Vec<&str> = marker.frames.iter().map(|frame| &*frame.name).collect();
            FixedState::default().hash_one(frames)
        });
        FixedState::default().hash_one((outer, name))
    });
    let paths = paths.expect("a finished process is not nested too deep");
    let mut order: Vec<_> = process.kernels(tables).collect();
    order.sort_by_key(|(_, work)| (work.number, work.time.start));
    for (id, work) in order {
        let path = match process.owner(work, tables) {
            Owner::Range(range) => paths[range.index()],
            _ => None,
        };
        let activity = tables.activity(work);
        let shape = (activity.shape.grid, activity.shape.workgroup);
        let key = FixedState::default().hash_one((path, activity.name, activity.agent, shape));
        kernels.entry(key).or_default().push(id);
    }
    kernels
}

impl Pass {
    fn launches(&self) -> usize {
        self.kernels.values().map(Vec::len).sum()
    }

    /// How many kernels both have, if `later` can be another pass of this process: most must match.
    fn likeness(&self, later: &Self) -> Option<usize> {
        let (a, b) = (&self.process.about, &later.process.about);
        let is_one_run = a.run.is_some()
            && a.run == b.run
            && self.process.file.parent() == later.process.file.parent();
        if self.taken.contains(&later.taken[0]) || a.rank != b.rank || is_one_run {
            return None;
        }
        let shared =
            |(key, ours): (_, &Vec<_>)| Some(ours.len().min(later.kernels.get(key)?.len()));
        let shared = self.kernels.iter().filter_map(shared).sum();
        (2 * shared > self.launches().max(later.launches())).then_some(shared)
    }

    fn take(&mut self, later: Self) {
        let mut partners = HashMap::default();
        for (key, theirs) in &later.kernels {
            let ours = self.kernels.get(key).into_iter().flatten();
            partners.extend(theirs.iter().copied().zip(ours.copied()));
        }
        let (lacking, extra) = (
            self.launches() - partners.len(),
            later.launches() - partners.len(),
        );
        let is_new = |it: &&Counter| !self.taken.iter().any(|set| set.contains(&it.name.index()));
        let new = later.process.counters.iter().filter(is_new);
        self.process.counters.extend(new.filter_map(|counter| {
            let work = *partners.get(&counter.work)?;
            Some(Counter { work, ..*counter })
        }));
        self.taken.extend(later.taken);

        let (about, file) = (&mut self.process.about, later.process.file.display());
        if lacking + extra > 0 {
            about.warnings.push(format!(
                "the pass in {file} ran other kernels: its counters are missing for {}, and left out for {} that only it ran",
                count(lacking, "kernel"),
                count(extra, "kernel")
            ));
        }
        let told = &later.process.about;
        let mut warnings = told.warnings.clone();
        warnings.retain(|warning| !about.warnings.contains(warning));
        about.warnings.extend(in_pass(&later.process, &warnings));
        about
            .problems
            .extend(in_pass(&later.process, &told.problems));
        about.dropped = about.dropped.saturating_add(told.dropped);
    }
}

/// What a later pass says, for the one that stands for it.
pub fn in_pass(later: &Process, notes: &[String]) -> impl Iterator<Item = String> {
    (notes.iter()).map(|note| format!("in the pass in {}, {note}", later.file.display()))
}
