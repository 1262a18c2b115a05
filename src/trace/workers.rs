//! Puts what autograd's own threads ran under the range that waited for it.

use std::cmp::Reverse;

use foldhash::{HashMap, HashMapExt};

use super::marker::Form;
use super::{Id, Label, MOST_DEPTH, Process, Region, Tables};

/// Flat markers do not repeat the caller's path on autograd's threads. So a worker's tree goes under
/// the deepest range that holds it on the thread that called backward, or else on the forward thread.
pub(super) fn hang_workers(process: &mut Process, tables: &Tables) {
    let is_flat = |label: &Label| tables.messages.form(label.pattern) == Form::Flat;
    if !process.has_label(tables, is_flat) {
        return;
    }
    let (regions, mut threads_of) = (&mut process.regions, HashMap::<_, [Option<u32>; 3]>::new());
    for region in regions.iter().filter(|it| is_flat(tables.label(it))) {
        threads_of.entry(region.label).or_insert_with(|| {
            let marker = tables.marker(tables.label(region));
            ["tid", "ftid", "ltid"].map(|key| marker.field(key)?.parse().ok())
        });
    }
    let mut system_thread = HashMap::new();
    for region in regions.iter() {
        if let Some(&[Some(logical), ..]) = threads_of.get(&region.label) {
            system_thread.insert(logical, region.thread);
        }
    }
    hang(regions, tables, |_, region| {
        let &[_, forward, launcher] = threads_of.get(&region.label)?;
        let forward = || system_thread.get(&forward.filter(|&thread| thread != 0)?);
        (launcher.filter(|&thread| thread != 0)).or_else(|| forward().copied())
    });
}

/// Puts each outermost region under the deepest range that holds it on the thread that `caller` gives.
pub fn hang(
    regions: &mut [Region],
    tables: &Tables,
    caller: impl Fn(usize, &Region) -> Option<u32>,
) {
    let called_from = |(index, region): (usize, &Region)| {
        let thread = region.parent.is_none().then(|| caller(index, region))??;
        (thread != region.thread).then_some((index, thread))
    };
    let callers: Vec<_> = regions.iter().enumerate().filter_map(called_from).collect();
    if callers.is_empty() {
        return;
    }
    let key =
        |(index, it): (usize, &Region)| (it.thread, it.time.start, Reverse(it.time.end), index);
    let mut by_start: Vec<_> = regions.iter().enumerate().map(key).collect();
    by_start.sort_unstable();
    let host_of = |&(index, thread): &(usize, u32)| {
        let time = regions[index].time;
        let after = by_start.partition_point(|entry| (entry.0, entry.1) < (thread, time.start));
        let latest = by_start[..after].last().filter(|entry| entry.0 == thread)?;
        std::iter::successors(Some(Id::new(latest.3)), |id: &Id<Region>| {
            regions[id.index()].parent
        })
        .take(MOST_DEPTH)
        .find(|id| {
            let host = &regions[id.index()];
            host.time.end >= time.end && tables.label(host).kind.is_range()
        })
    };
    let hosts: Vec<_> = callers.iter().map(host_of).collect();
    for ((index, _), host) in callers.into_iter().zip(hosts) {
        regions[index].parent = host;
    }
}
