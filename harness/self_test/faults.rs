//! The faults that the self-test plants in some cases, all of which must then fail, and no other.

use std::collections::HashMap;

use anyhow::Result;

use super::Names;
use super::edits::{Copy, Site};
use crate::evidence::{Activity, Range};
use crate::model::Gate;

/// `None`, with nothing changed, where a case has no place for the fault.
type Planted = Option<Result<()>>;

#[derive(Clone, Copy)]
pub struct Fault {
    pub name: &'static str,
    pub needs_kernels: bool,
    /// A gate that it must breach too.
    pub gate: Option<Gate>,
    pub plant: Plant,
}

#[derive(Clone, Copy)]
pub enum Plant {
    /// In every other case that has a place for it, so that each victim has clean neighbours.
    Each(fn(&Copy, &Site) -> Planted),
    /// It returns the victims.
    All(fn(&Copy, &[Site]) -> Result<Names>),
}

impl Plant {
    pub fn apply(self, copy: &Copy, sites: &[Site]) -> Result<Names> {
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

const fn fault(name: &'static str, plant: fn(&Copy, &Site) -> Planted) -> Fault {
    Fault {
        name,
        needs_kernels: false,
        gate: None,
        plant: Plant::Each(plant),
    }
}

const fn kernel_fault(name: &'static str, plant: fn(&Copy, &Site) -> Planted) -> Fault {
    Fault {
        needs_kernels: true,
        ..fault(name, plant)
    }
}

pub const FAULTS: [Fault; 11] = [
    fault("a dropped operator", |copy, site| {
        Some(copy.lose(&site.idle_leaf()?.0))
    }),
    fault("a doubled operator", double_operator),
    fault("a renamed operator", rename_operator),
    fault("a reparented operator", reparent_operator),
    kernel_fault("a dropped kernel", |copy, site| {
        Some(drop_kernel(copy, site.kernels().next_back()?.0))
    }),
    kernel_fault("an extra kernel", add_kernel),
    kernel_fault("swapped kernels", swap_kernels),
    Fault {
        name: "one launch in eight lost, but no name",
        needs_kernels: true,
        gate: None,
        plant: Plant::All(lose_launches),
    },
    fault("a missing structural marker", drop_marker),
    fault("a wrong source line", misplace_marker),
    Fault {
        name: "no sentinels",
        needs_kernels: false,
        gate: Some(Gate::Sentinels),
        plant: Plant::All(remove_sentinels),
    },
];

fn double_operator(copy: &Copy, site: &Site) -> Planted {
    let (mut leaf, _) = site.idle_leaf()?;
    leaf.end = u64::midpoint(leaf.start, leaf.end);
    let (start, id) = (
        format!(", start = {}", leaf.end),
        ", stack_id = stack_id + (1 << 40)",
    );
    Some(
        copy.duplicate("rocpd_region", leaf.row, &start, id)
            .and_then(|_| copy.save(&leaf)),
    )
}

fn rename_operator(copy: &Copy, site: &Site) -> Planted {
    let (mut leaf, _) = site.idle_leaf()?;
    leaf.marker.frames.last_mut()?.name += "_";
    Some(copy.save(&leaf))
}

/// The last operator inside another becomes its next sibling. Names, order and counts all stay.
fn reparent_operator(copy: &Copy, site: &Site) -> Planted {
    let (mut leaf, parent) = site.idle_leaf()?;
    let is_last = site
        .ranges
        .iter()
        .all(|other| !(leaf.start + 1..parent.end).contains(&other.start));
    (is_last && parent.id != site.ranges[0].id && parent.parent != 0).then_some(())?;
    leaf.parent = parent.parent;
    leaf.marker.frames.remove(leaf.marker.frames.len() - 2);
    let parent = Range {
        end: leaf.start,
        ..parent.clone()
    };
    Some(copy.save(&parent).and_then(|()| copy.save(&leaf)))
}

fn drop_kernel(copy: &Copy, kernel: &Activity) -> Result<()> {
    copy.run(
        "DELETE FROM rocpd_kernel_dispatch~ WHERE id = ?",
        [kernel.row.cast_signed()],
    )?;
    Ok(())
}

fn add_kernel(copy: &Copy, site: &Site) -> Planted {
    let (row, change) = (
        site.kernels().next_back()?.0.row,
        ", dispatch_id = dispatch_id + (1 << 40)",
    );
    Some(
        copy.duplicate("rocpd_kernel_dispatch", row, change, "")
            .map(drop),
    )
}

/// Two operators of a case get each other's kernels.
fn swap_kernels(copy: &Copy, site: &Site) -> Planted {
    let first = site.kernels().next()?;
    let second = site
        .kernels()
        .find(|(it, owner)| owner.id != first.1.id && it.work != first.0.work)?;
    let give = |(kernel, owner): (&Activity, &Range)| {
        let sql = "UPDATE rocpd_event~ SET stack_id = ?1, parent_stack_id = ?1 \
            WHERE id = (SELECT event_id FROM rocpd_kernel_dispatch~ WHERE id = ?2)";
        Ok(copy
            .run(sql, [owner.id, kernel.row].map(u64::cast_signed))
            .map(drop)?)
    };
    Some(
        [(first.0, second.1), (second.0, first.1)]
            .into_iter()
            .try_for_each(give),
    )
}

/// A test that pools names over the run, or only asks that they overlap, cannot see this.
fn lose_launches(copy: &Copy, sites: &[Site]) -> Result<Names> {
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
            drop_kernel(copy, kernel)?;
            victims.insert(site.name.to_owned());
        }
    }
    Ok(victims)
}

fn drop_marker(copy: &Copy, site: &Site) -> Planted {
    let own = site
        .ranges
        .iter()
        .find(|range| site.is_marker(range.marker.own()))?;
    let edited = site.edit_frames(copy, |frames| frames.retain(|frame| !site.is_marker(frame)));
    Some(edited.and_then(|()| copy.lose(own)))
}

fn misplace_marker(copy: &Copy, site: &Site) -> Planted {
    site.marker?;
    Some(site.edit_frames(copy, |frames| {
        for frame in frames.iter_mut().filter(|frame| site.is_marker(frame)) {
            frame.location = "structural.py:1".to_owned();
        }
    }))
}

fn remove_sentinels(copy: &Copy, sites: &[Site]) -> Result<Names> {
    for sentinel in crate::model::Sentinel::ALL {
        let sql = "UPDATE rocpd_event~ SET extdata = replace(extdata, '@' || ?, '@workload.py:1')";
        copy.run(sql, [sentinel.location()])?;
    }
    Ok(sites.iter().map(|site| site.name.to_owned()).collect())
}
