//! Leaves out what the later passes of `optrace profile --counters` could not match up. They ran
//! the same command again, so their operators would count twice.

use std::path::{Path, PathBuf};

use super::passes::in_pass;
use crate::protocol::note::Topic;
use crate::trace::{Process, Tables};

/// The folder that holds all passes, this one's number, and the counters that it was to collect.
fn pass(process: &Process) -> Option<(&Path, u32, &str)> {
    let folder = process.file.parent()?;
    let number = folder.file_name()?.to_str()?.strip_prefix("pass_")?;
    let counters = process.about.note(Topic::Counters)?;
    Some((folder.parent()?, number.parse().ok()?, counters))
}

/// The earliest pass takes over their problems. Each one is noted in `skipped`.
pub fn remove(processes: &mut Vec<Process>, tables: &Tables, skipped: &mut Vec<String>) {
    let mut removed = Vec::<PathBuf>::new();
    for index in 0..processes.len() {
        let later = &processes[index];
        let Some((all, number, counters)) = pass(later) else {
            continue;
        };
        let earlier = processes.iter().enumerate().filter_map(|(index, first)| {
            let (its_all, its_number, its_counters) = pass(first)?;
            let is_earlier = its_all == all && its_number < number && its_counters != counters;
            is_earlier.then_some((its_number, first.about.rank != later.about.rank, index))
        });
        let Some((.., first)) = earlier.min() else {
            continue;
        };
        let outcome = match later.kernels(tables).next() {
            Some(_) if !later.counters.is_empty() => "ran other kernels",
            _ => "gave no values",
        };
        let file = later.file.display();
        let mut problems = vec![format!(
            "the process in {file} was to collect {counters}, but {outcome}"
        )];
        problems.extend(in_pass(later, &later.about.problems));
        skipped.push(format!("{file}: a later pass that {outcome}"));
        removed.push(later.file.clone());
        processes[first].about.problems.extend(problems);
    }
    processes.retain(|process| !removed.contains(&process.file));
}
