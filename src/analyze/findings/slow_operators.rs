//! The operators that lose most time against their roofs.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use crate::analyze::roofline::{Effort, Run, Runs};
use crate::analyze::steps::Track;
use crate::trace::{Id, Region, Trace};

const MOST: usize = 3;
/// No real kernel stays at its roof, so one above this share of it is no finding.
const GOOD_SHARE: f64 = 0.6;

/// All steady calls of one operator.
#[derive(Default)]
pub struct Slow {
    name: String,
    effort: Effort,
    /// Each call, and the time that it could save.
    pub calls: Vec<(Id<Region>, u64)>,
}

/// Largest first.
pub fn of(trace: &Trace, track: &Track, runs: &Runs) -> Vec<Slow> {
    let (process, steady) = (&trace.processes[track.process], track.steady_times());
    let (mut names, mut by_name) = (BTreeMap::new(), BTreeMap::<String, Slow>::new());
    let is_steady = |run: &&Run| steady.have(run.start(process));
    for run in runs.in_process(track.process).iter().filter(is_steady) {
        let Some(spare_ns) = run.effort.spare_ns() else {
            continue;
        };
        let region = process.region(run.region);
        let name = || {
            trace
                .tables
                .marker(trace.tables.label(region))
                .name()
                .to_owned()
        };
        let name = names.entry(region.label.index()).or_insert_with(name);
        let slow = by_name.entry(name.clone()).or_default();
        slow.effort += run.effort;
        slow.calls.push((run.region, spare_ns));
    }
    let all = by_name
        .into_iter()
        .map(|(name, slow)| Slow { name, ..slow });
    let mut slow: Vec<_> = all.filter(|it| it.share() < GOOD_SHARE).collect();
    slow.sort_by_key(|it| Reverse(it.effort.spare_ns()));
    slow.truncate(MOST);
    slow
}

impl Slow {
    pub fn spare_ns(&self) -> f64 {
        self.effort.spare_ns().unwrap_or(0) as f64
    }

    fn share(&self) -> f64 {
        (self.effort.against_roofs()).map_or(1.0, |(least, real)| least as f64 / real as f64)
    }

    /// The finding's text and advice.
    pub fn words(&self) -> (String, &'static str) {
        let (limiter, percent) = (
            self.effort.limiter().unwrap_or_default(),
            100.0 * self.share(),
        );
        let text = format!(
            "{} reaches {percent:.0}% of its {limiter} roof; --by roofline has its shapes.",
            self.name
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
