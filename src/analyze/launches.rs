//! Finds the launch calls whose kernels a trace lacks. Profilers can lose kernels without a word.

use foldhash::{HashMap, HashSet};

use crate::trace::{Domain, Process, Region, RegionKind, Tables};

#[derive(Clone, Copy, PartialEq)]
enum Call {
    Launch,
    BeginCapture,
    EndCapture,
    Other,
}

/// Their starts. A launch into a graph's capture runs nothing, and is not among them.
pub fn without_kernels(process: &Process, tables: &Tables) -> Vec<u64> {
    if !process.has_label(tables, |label| label.kind == RegionKind::Call(Domain::Hip)) {
        return Vec::new();
    }
    let mut known = HashMap::default();
    let mut call = |region: &Region| match tables.label(region) {
        label if label.kind == RegionKind::Call(Domain::Hip) => *known
            .entry(label.pattern)
            .or_insert_with(|| match tables.messages.text(label.pattern) {
                name if name.contains("Launch") && name.contains("Kernel") => Call::Launch,
                name if name.contains("StreamBeginCapture") => Call::BeginCapture,
                name if name.contains("StreamEndCapture") => Call::EndCapture,
                _ => Call::Other,
            }),
        _ => Call::Other,
    };
    let calls = process
        .regions
        .iter()
        .enumerate()
        .map(|(index, region)| (region.time.start, index, call(region)));
    let mut calls: Vec<_> = calls.filter(|&(.., call)| call != Call::Other).collect();
    if calls.is_empty() {
        return Vec::new();
    }
    calls.sort_unstable_by_key(|&(start, ..)| start);

    // One launch can be a call of the runtime around a call of the driver.
    let with_outer = |index: usize| {
        [
            Some(index),
            process.regions[index].parent.map(|parent| parent.index()),
        ]
        .into_iter()
        .flatten()
    };
    let launched: HashSet<usize> = process
        .work
        .iter()
        .filter_map(|work| work.launch)
        .map(|id| id.index())
        .collect();
    let around: HashSet<usize> = launched
        .iter()
        .flat_map(|&index| with_outer(index))
        .collect();
    let is_call = |index: usize| {
        matches!(
            tables.label(&process.regions[index]).kind,
            RegionKind::Call(_)
        )
    };
    let (mut captures, mut starts) = (0_u32, Vec::new());
    for (start, index, call) in calls {
        match call {
            Call::BeginCapture => captures += 1,
            Call::EndCapture => captures = captures.saturating_sub(1),
            _ if captures > 0 || around.contains(&index) => {}
            _ if with_outer(index).any(|outer| is_call(outer) && launched.contains(&outer)) => {}
            _ => starts.push(start),
        }
    }
    starts
}
