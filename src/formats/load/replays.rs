//! Folds the passes of a replayed kernel into one launch.
//!
//! rocprofv3 can run a kernel once for each group of counters. The passes share a dispatch id, and
//! the program launched only one kernel.

use foldhash::{HashMap, HashSet};

use crate::trace::{Id, Process, Tables, Work};

/// The first pass gives the time, and each counter comes from the first pass that has it.
pub fn fold(process: &mut Process, tables: &Tables) {
    if process.counters.is_empty() {
        return;
    }
    let mut dispatches: HashMap<_, Vec<usize>> = HashMap::default();
    for (id, work) in process.kernels(tables) {
        let name = tables.activity(work).name;
        let key = (work.number, work.id, work.launch, work.thread, name);
        dispatches.entry(key).or_default().push(id.index());
    }
    dispatches.retain(|_, passes| passes.len() > 1);
    if dispatches.is_empty() {
        return;
    }
    let mut names = vec![Vec::new(); process.work.len()];
    for counter in &process.counters {
        names[counter.work.index()].push(counter.name.index());
    }
    names.iter_mut().for_each(|names| names.sort_unstable());

    let mut firsts: Vec<usize> = (0..process.work.len()).collect();
    let mut repeated = HashSet::default();
    for (&(number, ..), passes) in &mut dispatches {
        // Launches without a dispatch id of their own, and runs that were joined into one file,
        // share a key too. But each pass of a replay has other counters.
        let groups = passes.iter().map(|&pass| &names[pass]);
        let groups: Vec<_> = groups.filter(|names| !names.is_empty()).collect();
        let is_unnumbered = number == 0 && groups.len() < passes.len();
        let distinct: HashSet<_> = groups.iter().collect();
        if is_unnumbered || groups.is_empty() || distinct.len() < groups.len() {
            continue;
        }
        passes.sort_by_key(|&pass| process.work[pass].time.start);
        let mut seen = HashSet::<usize>::default();
        for &pass in passes.iter() {
            firsts[pass] = passes[0];
            let again = names[pass].iter().filter(|&name| seen.contains(name));
            repeated.extend(again.map(|&name| (pass, name)));
            seen.extend(&names[pass]);
        }
    }
    let (mut kept, mut places) = (Vec::<Work>::new(), Vec::new());
    for (index, work) in process.work.iter().enumerate() {
        places.push(Id::new(kept.len()));
        kept.extend((firsts[index] == index).then_some(work));
    }
    process.work = kept;
    process.counters.retain_mut(|counter| {
        let pass = counter.work.index();
        counter.work = places[firsts[pass]];
        !repeated.contains(&(pass, counter.name.index()))
    });
}
