//! The operators that lose most time against their roofs.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use crate::analyze::roofline::{Effort, Runs};
use crate::analyze::steps::Track;
use crate::trace::{Id, Region, Trace};

const MOST: usize = 3;
/// No real kernel stays at its roof, so one above this share of it is no finding.
const GOOD_SHARE: f64 = 0.6;

/// All steady calls of one operator.
pub struct Slow {
    name: String,
    effort: Effort,
    pub spare_ns: u64,
    /// The call that could save most.
    pub region: Id<Region>,
}

/// Largest first.
pub fn of(trace: &Trace, track: &Track, runs: &Runs) -> Vec<Slow> {
    let (process, time) = (&trace.processes[track.process], track.steady_time());
    let mut by_label = BTreeMap::new();
    for run in runs.in_process(track.process) {
        if run.effort.spare_ns().is_some() && (time.start..time.end).contains(&run.start(process)) {
            let label = process.region(run.region).label.index();
            by_label
                .entry(label)
                .or_insert((run.region, Effort::default()))
                .1 += run.effort;
        }
    }
    let mut groups: Vec<_> = by_label.into_values().collect();
    groups.sort_by_key(|(_, effort)| Reverse(effort.spare_ns()));
    let mut by_name = BTreeMap::new();
    for (region, effort) in groups {
        let name = trace
            .tables
            .marker(trace.tables.label(process.region(region)))
            .name()
            .to_owned();
        by_name.entry(name).or_insert((region, Effort::default())).1 += effort;
    }
    let slow = by_name.into_iter().filter_map(|(name, (region, effort))| {
        let (least, real) = effort.against_roofs()?;
        let spare_ns = effort
            .spare_ns()
            .filter(|_| (least as f64) < GOOD_SHARE * real as f64)?;
        Some(Slow {
            name,
            effort,
            spare_ns,
            region,
        })
    });
    let mut slow: Vec<_> = slow.collect();
    slow.sort_by_key(|it| Reverse(it.spare_ns));
    slow.truncate(MOST);
    slow
}

impl Slow {
    /// The finding's text and advice.
    pub fn words(&self) -> (String, &'static str) {
        let (least, real) = self.effort.against_roofs().unwrap_or((0, 1));
        let limiter = self.effort.limiter().unwrap_or_default();
        let text = format!(
            "{} reaches {}% of its {limiter} roof; --by roofline has its shapes.",
            self.name,
            100 * u128::from(least) / u128::from(real)
        );
        let advice = match limiter {
            "compute" => {
                "larger batches, sizes that are multiples of 64, or channels_last for convolutions"
            }
            _ => {
                "fuse it with its neighbours by torch.compile, or give it larger and contiguous tensors"
            }
        };
        (text, advice)
    }
}
