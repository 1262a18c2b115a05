//! The faults that the self-test plants.

use std::collections::HashMap;
use std::mem;

use super::Names;
use super::recording::{Recording, Site, edit_frames, is_marker, lose};
use crate::gates::Gate;
use crate::recorded::{Process, Range, WorkKind};

#[derive(Clone, Copy)]
pub struct Fault {
    pub name: &'static str,
    pub needs_kernels: bool,
    /// A gate that it must breach too.
    pub gate: Option<Gate>,
    /// Returns the cases that must now fail.
    pub plant: fn(&mut Recording) -> Names,
}

const fn fault(name: &'static str, plant: fn(&mut Recording) -> Names) -> Fault {
    Fault {
        name,
        needs_kernels: false,
        gate: None,
        plant,
    }
}

const fn kernel_fault(name: &'static str, plant: fn(&mut Recording) -> Names) -> Fault {
    Fault {
        needs_kernels: true,
        ..fault(name, plant)
    }
}

pub const FAULTS: [Fault; 11] = [
    fault("a dropped operator", |it| it.in_some_cases(drop_operator)),
    fault("a doubled operator", |it| it.in_some_cases(double_operator)),
    fault("a renamed operator", |it| it.in_some_cases(rename_operator)),
    fault("a reparented operator", |it| {
        it.in_some_cases(reparent_operator)
    }),
    kernel_fault("a dropped kernel", |it| it.in_some_cases(drop_kernel)),
    kernel_fault("an extra kernel", |it| it.in_some_cases(add_kernel)),
    kernel_fault("swapped kernels", |it| it.in_some_cases(swap_kernels)),
    kernel_fault("one launch in eight lost, but no name", lose_launches),
    fault("a missing structural marker", |it| {
        it.in_some_cases(drop_marker)
    }),
    fault("a wrong source line", |it| {
        it.in_some_cases(misplace_marker)
    }),
    Fault {
        gate: Some(Gate::Sentinels),
        ..fault("no sentinels", remove_sentinels)
    },
];

fn drop_operator(process: &mut Process, site: &Site) -> Option<()> {
    lose(process, site.idle_leaf(process)?.0);
    Some(())
}

fn double_operator(process: &mut Process, site: &Site) -> Option<()> {
    let (leaf, _) = site.idle_leaf(process)?;
    let id = process.ranges.iter().map(|range| range.id).max()? + 1;
    let first = &mut process.ranges[leaf];
    let middle = u64::midpoint(first.start, first.end);
    let second = Range {
        id,
        start: middle,
        ..first.clone()
    };
    first.end = middle;
    process.ranges.push(second);
    Some(())
}

fn rename_operator(process: &mut Process, site: &Site) -> Option<()> {
    let (leaf, _) = site.idle_leaf(process)?;
    edit_frames(&mut process.ranges[leaf], |frames| {
        let own = frames.len() - 1;
        frames[own].name += "_";
    });
    Some(())
}

/// The last operator inside another becomes its next sibling. Names, order and counts all stay.
fn reparent_operator(process: &mut Process, site: &Site) -> Option<()> {
    let (leaf, parent) = site.idle_leaf(process)?;
    let ranges = &mut process.ranges;
    let start = ranges[leaf].start;
    let is_last = site
        .ranges
        .iter()
        .all(|&other| !(start + 1..ranges[parent].end).contains(&ranges[other].start));
    (is_last && parent != site.ranges[0] && ranges[parent].parent != 0).then_some(())?;
    ranges[parent].end = start;
    ranges[leaf].parent = ranges[parent].parent;
    edit_frames(&mut ranges[leaf], |frames| {
        drop(frames.remove(frames.len() - 2))
    });
    Some(())
}

fn drop_kernel(process: &mut Process, site: &Site) -> Option<()> {
    process.work.remove(site.kernels(process).pop()?);
    Some(())
}

fn add_kernel(process: &mut Process, site: &Site) -> Option<()> {
    let twin = process.work[site.kernels(process).pop()?].clone();
    process.work.push(twin);
    Some(())
}

/// Two operators of a case get each other's kernels.
fn swap_kernels(process: &mut Process, site: &Site) -> Option<()> {
    let kernels = site.kernels(process);
    let work = &mut process.work;
    let first = *kernels.first()?;
    let differs = |&&other: &&usize| {
        work[other].owner != work[first].owner
            && kernel_name(&work[other].kind) != kernel_name(&work[first].kind)
    };
    let second = *kernels.iter().find(differs)?;
    let owner = work[first].owner;
    work[first].owner = mem::replace(&mut work[second].owner, owner);
    Some(())
}

fn kernel_name(kind: &WorkKind) -> Option<String> {
    match kind {
        WorkKind::Kernel(name) => Some(name.display.clone()),
        _ => None,
    }
}

/// A test that pools names over the run, or only asks that they overlap, cannot see this.
fn lose_launches(recording: &mut Recording) -> Names {
    let mut launches = Vec::new();
    let mut left: HashMap<_, usize> = HashMap::new();
    for site in &recording.cases {
        let process = &recording.processes[site.process];
        for kernel in site.kernels(process) {
            let name = kernel_name(&process.work[kernel].kind);
            *left.entry(name.clone()).or_default() += 1;
            launches.push((site, kernel, name));
        }
    }
    let mut lost = Vec::new();
    for (seen, (site, kernel, name)) in launches.into_iter().enumerate() {
        let left = left.entry(name).or_default();
        if lost.len() < (seen + 1) / 8 && *left > 1 {
            *left -= 1;
            lost.push((kernel, site));
        }
    }
    lost.sort_by_key(|&(kernel, _)| kernel);
    for &(kernel, site) in lost.iter().rev() {
        recording.processes[site.process].work.remove(kernel);
    }
    lost.iter().map(|(_, site)| site.name.clone()).collect()
}

fn drop_marker(process: &mut Process, site: &Site) -> Option<()> {
    let (own, expected) = (site.own_marker(process)?, site.marker.as_ref()?);
    site.edit_frames(process, |frames| {
        frames.retain(|frame| !is_marker(frame, expected))
    });
    lose(process, own);
    Some(())
}

fn misplace_marker(process: &mut Process, site: &Site) -> Option<()> {
    let expected = site.marker.as_ref()?;
    site.edit_frames(process, |frames| {
        for frame in frames.iter_mut().filter(|frame| is_marker(frame, expected)) {
            frame.location = "structural.py:1";
        }
    });
    Some(())
}

fn remove_sentinels(recording: &mut Recording) -> Names {
    for range in recording
        .processes
        .iter_mut()
        .flat_map(|process| &mut process.ranges)
    {
        edit_frames(range, |frames| {
            for frame in frames.iter_mut().filter(|frame| frame.sentinel().is_some()) {
                frame.location = "workload.py:1";
            }
        });
    }
    recording
        .cases
        .iter()
        .map(|site| site.name.clone())
        .collect()
}
