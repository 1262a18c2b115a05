//! Counts the times that the host has waited for a GPU, however briefly.

use std::collections::{BTreeMap, BTreeSet};

use super::roles::{Classes, Role};
use super::select::Window;
use super::sites::Sites;
use crate::trace::{Id, Process, Region, RegionKind, Tables};

/// For one that was launched outside any range.
const READBACK: &str = "a copy to pageable memory";

/// By the line, and the outermost operator or else the call.
pub type HostSyncs = BTreeMap<(Option<String>, String), u64>;

pub fn count(
    process: &Process,
    tables: &Tables,
    classes: &Classes,
    window: &Window,
    into: &mut HostSyncs,
) {
    let is_call = |region: &Region| matches!(tables.label(region).kind, RegionKind::Call(_));
    let is_operator = |&id: &Id<Region>| classes.role(process.region(id)).is_operator();
    // A call of the runtime counts as its operator, which may copy and then wait.
    let owner = |id: Id<Region>| {
        let region = process.region(id);
        (region
            .parent
            .filter(|id| is_call(region) && is_operator(id)))
        .unwrap_or(id)
    };
    let calls = (process.regions.iter().enumerate())
        .filter(|(_, region)| classes.role(region) == Role::Sync && is_call(region))
        .map(|(index, _)| Id::new(index));
    let mut waits: Vec<_> = calls.collect();
    for (index, work) in process.work.iter().enumerate() {
        let activity = tables.activity(work);
        if activity.pageable && tables.texts[activity.name].ends_with("DEVICE_TO_HOST") {
            match work.launch {
                Some(id) => waits.push(id),
                None if window.has_work(index, work) => {
                    *into.entry((None, READBACK.to_owned())).or_default() += 1;
                }
                None => {}
            }
        }
    }
    let (mut sites, mut seen) = (Sites::new(process, tables, classes), BTreeSet::new());
    let mut counts = BTreeMap::<u32, u64>::new();
    for id in waits {
        let is_new = !is_operator(&id) || seen.insert(owner(id).index());
        if is_new && window.has(process.region(id).time.start) {
            *counts.entry(sites.of_region(None, id, id)).or_default() += 1;
        }
    }
    for (index, calls) in counts {
        let site = &sites.all[index as usize];
        *into
            .entry((site.location.clone(), site.what.clone()))
            .or_default() += calls;
    }
}
