//! The faults that the self-test plants.

use std::collections::HashMap;
use std::mem;

use super::Names;
use super::edits::{Site, Sites, is_marker, lose};
use crate::evidence::{Process, Range};
use crate::model::Gate;

#[derive(Clone, Copy)]
pub struct Fault {
    pub name: &'static str,
    pub needs_kernels: bool,
    /// A gate that it must breach too.
    pub gate: Option<Gate>,
    /// Returns the cases that must now fail.
    pub plant: fn(&mut Sites) -> Names,
}

const fn fault(name: &'static str, plant: fn(&mut Sites) -> Names) -> Fault {
    Fault {
        name,
        needs_kernels: false,
        gate: None,
        plant,
    }
}

const fn kernel_fault(name: &'static str, plant: fn(&mut Sites) -> Names) -> Fault {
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
    process.ranges[leaf].marker.frames.last_mut()?.name += "_";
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
    let frames = &mut ranges[leaf].marker.frames;
    frames.remove(frames.len() - 2);
    Some(())
}

fn drop_kernel(process: &mut Process, site: &Site) -> Option<()> {
    process.activities.remove(site.kernels(process).pop()?);
    Some(())
}

fn add_kernel(process: &mut Process, site: &Site) -> Option<()> {
    let twin = process.activities[site.kernels(process).pop()?].clone();
    process.activities.push(twin);
    Some(())
}

/// Two operators of a case get each other's kernels.
fn swap_kernels(process: &mut Process, site: &Site) -> Option<()> {
    let kernels = site.kernels(process);
    let work = &mut process.activities;
    let first = *kernels.first()?;
    let differs = |&&other: &&usize| {
        work[other].owner != work[first].owner && work[other].work != work[first].work
    };
    let second = *kernels.iter().find(differs)?;
    let owner = work[first].owner;
    work[first].owner = mem::replace(&mut work[second].owner, owner);
    Some(())
}

/// A test that pools names over the run, or only asks that they overlap, cannot see this.
fn lose_launches(sites: &mut Sites) -> Names {
    let mut launches = Vec::new();
    let mut left: HashMap<_, usize> = HashMap::new();
    for site in &sites.cases {
        let process = &sites.processes[site.process];
        for kernel in site.kernels(process) {
            let name = process.activities[kernel].work.clone();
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
        sites.processes[site.process].activities.remove(kernel);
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
            frame.location = "structural.py:1".to_owned();
        }
    });
    Some(())
}

fn remove_sentinels(sites: &mut Sites) -> Names {
    let ranges = sites.processes.iter_mut().flat_map(|it| &mut it.ranges);
    let frames = ranges.flat_map(|range| &mut range.marker.frames);
    for frame in frames.filter(|frame| frame.sentinel().is_some()) {
        frame.location = "workload.py:1".to_owned();
    }
    sites.cases.iter().map(|site| site.name.clone()).collect()
}
