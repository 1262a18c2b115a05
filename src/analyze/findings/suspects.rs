//! Gathers a track's sites into the places that a user would fix as one.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use crate::analyze::steps::{Cause, Site, Track};
use crate::trace::Trace;

/// The sites of one cause at one line, in the steady steps.
#[derive(Clone)]
pub struct Suspect {
    pub cause: Cause,
    /// The one with the most time, with a layer that fits them all.
    pub site: Site,
    pub sites: Vec<usize>,
    pub sums: Sums,
}

#[derive(Clone, Copy, Default)]
pub struct Sums {
    pub count: u64,
    /// In its stretches.
    pub ns: u64,
    /// These three are of its copies.
    pub copy_ns: u64,
    pub bytes: u64,
    pub is_pageable: bool,
}

impl Sums {
    pub fn add(&mut self, other: Self) {
        self.count += other.count;
        self.ns = self.ns.saturating_add(other.ns);
        self.copy_ns = self.copy_ns.saturating_add(other.copy_ns);
        self.bytes = self.bytes.saturating_add(other.bytes);
        self.is_pageable |= other.is_pageable;
    }
}

/// The longest first.
pub fn of(trace: &Trace, track: &Track) -> Vec<Suspect> {
    let sums = sums(trace, track);
    let mut order: Vec<usize> = (0..sums.len()).collect();
    order.retain(|&index| sums[index].ns > 0 || sums[index].copy_ns > 0);
    order.sort_by_key(|&index| Reverse(sums[index].ns.max(sums[index].copy_ns)));
    let mut suspects = BTreeMap::new();
    for index in order {
        let site = &track.sites[index];
        let Some(cause) = site.cause else { continue };
        let what = site.location.is_none().then_some(&site.what);
        let key = (cause, &site.location, &site.library_location, what);
        let suspect = suspects.entry(key).or_insert_with(|| Suspect {
            cause,
            site: site.clone(),
            sites: Vec::new(),
            sums: Sums::default(),
        });
        suspect.sites.push(index);
        suspect.sums.add(sums[index]);
        // A stray stall elsewhere does not blur the layer.
        if sums[index].ns >= sums[suspect.sites[0]].ns / 10 {
            suspect.site.layer = common_layer(suspect.site.layer.take(), site.layer.as_deref());
        }
    }
    let mut suspects: Vec<_> = suspects.into_values().collect();
    suspects.sort_by_key(|it| Reverse(it.sums.ns.max(it.sums.copy_ns)));
    suspects
}

/// By site.
fn sums(trace: &Trace, track: &Track) -> Vec<Sums> {
    let (time, mut sums) = (
        track.steady_time(),
        vec![Sums::default(); track.sites.len()],
    );
    let steady = track.steady_times();
    for stretch in steady.clip(track.stretches_in(time), 0) {
        sums[stretch.site as usize].add(Sums {
            count: 1,
            ns: stretch.time.ns().unwrap_or(0),
            ..Sums::default()
        });
    }
    for (work, &site) in &track.copy_sites {
        if steady.have(track.device.launches[work.index()]) {
            let work = &trace.processes[track.process].work[work.index()];
            let activity = trace.tables.activity(work);
            sums[site as usize].add(Sums {
                copy_ns: work.time.ns().unwrap_or(0),
                bytes: activity.bytes,
                is_pageable: activity.pageable,
                ..Sums::default()
            });
        }
    }
    sums
}

/// `blocks.*.mlp` for `blocks.0.mlp` and `blocks.1.mlp`, and else the layer around both.
pub fn common_layer(a: Option<String>, b: Option<&str>) -> Option<String> {
    let is_index = |piece: &str| piece == "*" || piece.parse::<u64>().is_ok();
    let (a, b) = (a?, b?);
    let pieces = a.split('.').zip(b.split('.')).map_while(|(a, b)| {
        (a == b)
            .then_some(a)
            .or((is_index(a) && is_index(b)).then_some("*"))
    });
    Some(pieces.collect::<Vec<_>>().join(".")).filter(|layer| !layer.is_empty() && layer != "*")
}
