//! The faults that the self-test plants in some cases, all of which must then fail, and no other.

use std::collections::HashMap;

use anyhow::Result;

use super::Names;
use super::edits::{Edit, Site};
use crate::evidence::Range;
use crate::model::{Gate, Markers, Promises, Sentinel};

/// torch opens this range around each step of an optimizer.
const STEP: &str = "Optimizer.step#";

/// `None`, with nothing changed, where a case has no place for the fault.
type Planted = Option<Result<()>>;

#[derive(Clone, Copy)]
pub struct Fault {
    pub name: &'static str,
    /// Whether a profiler with these promises must not have it.
    pub breaks: fn(Promises) -> bool,
    pub needs_kernels: bool,
    /// A gate that it must breach too.
    pub gate: Option<Gate>,
    pub plant: Plant,
}

#[derive(Clone, Copy)]
pub enum Plant {
    /// In every other case that has a place for it, so that each victim has clean neighbours.
    Each(fn(&dyn Edit, &Site) -> Planted),
    /// It returns the victims.
    All(fn(&dyn Edit, &[Site]) -> Result<Names>),
}

impl Plant {
    pub fn apply(self, copy: &dyn Edit, sites: &[Site]) -> Result<Names> {
        let plant = match self {
            Self::All(plant) => return plant(copy, sites),
            Self::Each(plant) => plant,
        };
        let (mut victims, mut spare_next) = (Names::new(), false);
        for site in sites {
            spare_next = !spare_next && plant(copy, site).transpose()?.is_some();
            victims.extend(spare_next.then(|| site.name.to_owned()));
        }
        Ok(victims)
    }
}

type InOne = fn(&dyn Edit, &Site) -> Planted;

const fn fault(name: &'static str, breaks: fn(Promises) -> bool, plant: InOne) -> Fault {
    Fault {
        name,
        breaks,
        needs_kernels: false,
        gate: None,
        plant: Plant::Each(plant),
    }
}

const fn kernel_fault(name: &'static str, breaks: fn(Promises) -> bool, plant: InOne) -> Fault {
    Fault {
        needs_kernels: true,
        ..fault(name, breaks, plant)
    }
}

/// In optrace's own database, the sweep of its fields stands for the last three.
#[rustfmt::skip]
pub const FAULTS: [Fault; 14] = [
    fault("a dropped operator", |it| it.idle_operators, |copy, site| Some(copy.lose(&site.idle_leaf()?.0))),
    fault("a doubled operator", |it| it.idle_operators, double_operator),
    fault("a renamed operator", |it| it.idle_operators, |copy, site| rename(copy, &site.idle_leaf()?.0)),
    fault("a reparented operator", |it| it.idle_operators, reparent_operator),
    kernel_fault("a dropped kernel", |_| true, |copy, site| Some(copy.lose_work(site.kernels().next_back()?.0))),
    kernel_fault("an extra kernel", |_| true, |copy, site| Some(copy.repeat_kernel(site.kernels().next_back()?.0))),
    kernel_fault("swapped kernels", |_| true, swap_kernels),
    Fault {
        name: "one launch in eight lost, but no name",
        breaks: |_| true,
        needs_kernels: true,
        gate: None,
        plant: Plant::All(lose_launches),
    },
    fault("a missing structural marker", |it| it.markers != Markers::None, drop_marker),
    fault("a wrong source line", |it| it.markers != Markers::None, misplace_marker),
    Fault {
        name: "no sentinels",
        breaks: |it| it.sentinels,
        needs_kernels: false,
        gate: Some(Gate::Sentinels),
        plant: Plant::All(remove_sentinels),
    },
    kernel_fault("a kernel's operator renamed", |it| !it.fields, rename_owner),
    kernel_fault("a dropped copy or fill", |it| !it.fields && it.copies, drop_copy),
    fault("a renamed record_function range", |it| !it.fields && it.user_ranges && it.idle_operators, rename_step),
];

fn double_operator(copy: &dyn Edit, site: &Site) -> Planted {
    let (mut leaf, _) = site.idle_leaf()?;
    leaf.end = u64::midpoint(leaf.start, leaf.end);
    Some(copy.repeat(&leaf, leaf.end).and_then(|()| copy.save(&leaf)))
}

fn rename(copy: &dyn Edit, range: &Range) -> Planted {
    let mut range = range.clone();
    range.marker.frames.last_mut()?.name += "_";
    Some(copy.save(&range))
}

fn rename_owner(copy: &dyn Edit, site: &Site) -> Planted {
    let mut owners = site.kernels().map(|(_, owner)| owner);
    rename(copy, owners.find(|it| it.name().starts_with("aten::"))?)
}

fn rename_step(copy: &dyn Edit, site: &Site) -> Planted {
    let mut ranges = site.ranges.iter();
    rename(copy, ranges.find(|it| it.name().starts_with(STEP))?)
}

fn drop_copy(copy: &dyn Edit, site: &Site) -> Planted {
    let (work, _) = site.work.iter().find(|it| it.0.work.kernel().is_none())?;
    Some(copy.lose_work(work))
}

/// The last operator inside another becomes its next sibling. Names, order and counts all stay.
fn reparent_operator(copy: &dyn Edit, site: &Site) -> Planted {
    let (mut leaf, parent) = site.idle_leaf()?;
    let is_last = site
        .ranges
        .iter()
        .all(|other| !(leaf.start + 1..parent.end).contains(&other.start));
    // Another profiler may not promise the range around it.
    let is_judged = site.promises.fields
        || parent.name().starts_with("aten::")
        || site.promises.user_ranges && parent.name().starts_with(STEP);
    (is_last && is_judged && parent.id != site.ranges[0].id && parent.parent != 0).then_some(())?;
    leaf.parent = parent.parent;
    if let Some(outer) = leaf.marker.frames.len().checked_sub(2) {
        leaf.marker.frames.remove(outer);
    }
    let parent = Range {
        end: leaf.start,
        ..parent.clone()
    };
    Some(copy.save(&parent).and_then(|()| copy.save(&leaf)))
}

/// Two operators of a case get each other's kernels.
fn swap_kernels(copy: &dyn Edit, site: &Site) -> Planted {
    let first = site.kernels().next()?;
    let second = site
        .kernels()
        .find(|(it, owner)| owner.id != first.1.id && it.work != first.0.work)?;
    Some((copy.give(first.0, second.1)).and_then(|()| copy.give(second.0, first.1)))
}

/// A test that pools names over the run, or only asks that they overlap, cannot see this.
fn lose_launches(copy: &dyn Edit, sites: &[Site]) -> Result<Names> {
    let launches = || {
        sites
            .iter()
            .flat_map(|site| site.kernels().map(move |it| (site, it.0)))
    };
    let mut left: HashMap<_, usize> = HashMap::new();
    launches().for_each(|(_, kernel)| *left.entry(&kernel.work).or_default() += 1);
    let (mut victims, mut lost) = (Names::new(), 0);
    for (seen, (site, kernel)) in launches().enumerate() {
        let left = left.entry(&kernel.work).or_default();
        if lost < (seen + 1) / 8 && *left > 1 {
            (*left, lost) = (*left - 1, lost + 1);
            copy.lose_work(kernel)?;
            victims.insert(site.name.to_owned());
        }
    }
    Ok(victims)
}

fn drop_marker(copy: &dyn Edit, site: &Site) -> Planted {
    let own = site
        .ranges
        .iter()
        .find(|range| site.is_marker(range.marker.own()))?;
    let edited = site.edit_frames(copy, |frames| frames.retain(|frame| !site.is_marker(frame)));
    Some(edited.and_then(|()| copy.lose(own)))
}

fn misplace_marker(copy: &dyn Edit, site: &Site) -> Planted {
    site.marker?;
    Some(site.edit_frames(copy, |frames| {
        for frame in frames.iter_mut().filter(|frame| site.is_marker(frame)) {
            frame.location = "structural.py:1".to_owned();
        }
    }))
}

fn remove_sentinels(copy: &dyn Edit, sites: &[Site]) -> Result<Names> {
    for sentinel in Sentinel::ALL {
        copy.relocate(sentinel.location(), "workload.py:1")?;
    }
    Ok(sites.iter().map(|site| site.name.to_owned()).collect())
}
