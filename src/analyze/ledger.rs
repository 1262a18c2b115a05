//! The account of all that a trace holds.

use std::collections::BTreeMap;
use std::ops::AddAssign;

use super::cost::Tally;
use super::places::Home;
use crate::support::terminal::{count, share};
use crate::trace::{RegionKind, Time, WorkKind};

/// Accounts for every kernel: `kernels` is `attributed` plus the two kinds of unattributed.
#[derive(Debug, Clone, Default)]
pub struct Ledger {
    pub processes: u64,
    pub ranges: u64,
    pub marks: u64,
    pub api_calls: u64,
    pub kernels: Tally,
    pub attributed: Tally,
    pub outside_any_range: Tally,
    pub no_launch_record: Tally,
    /// Those of the attributed that a compiler launched to choose among them.
    pub autotuning: Tally,
    /// Those that the views show.
    pub selected: Tally,
    /// The time in which a GPU ran at least one kernel, summed over the GPUs.
    pub busy_ns: u64,
    /// The time in outermost ranges, summed over threads, but for that of collectives in the background.
    pub host_ns: u64,
    pub copies: Tally,
    pub fills: Tally,
    pub allocations: u64,
    /// Records that end before they start.
    pub reversed: u64,
    /// Kernels that end before they start, or have no timestamps.
    pub untimed: u64,
    /// Launch calls whose kernel is not in the trace.
    pub missing_kernels: u64,
    /// Of the kernels that the views show, those with an estimated counter, and those that lack a
    /// counter because too few like them ran.
    pub estimated_kernels: u64,
    pub incomplete_kernels: u64,
    pub dropped: u64,
    /// Records of kinds that we cannot read, by kind.
    pub unread: BTreeMap<String, u64>,
    /// Why the trace is partial.
    pub problems: Vec<String>,
    pub warnings: Vec<String>,
}

impl Ledger {
    pub fn unattributed(&self) -> u64 {
        self.outside_any_range.count + self.no_launch_record.count
    }

    pub fn is_partial(&self) -> bool {
        self.dropped > 0 || !self.problems.is_empty()
    }

    /// Why the trace does not show that `percent` of its kernels' time is attributed, if it does not.
    pub fn falls_short_of(&self, percent: f64) -> Option<String> {
        let reached = self.attributed.ns as f64 * 100.0 / self.kernels.ns as f64;
        if self.kernels.ns == 0 {
            Some("the trace has no kernel time to attribute".to_owned())
        } else if reached < percent || (percent >= 100.0 && self.unattributed() > 0) {
            Some(format!(
                "{} of the kernels' time is attributed",
                share(self.attributed.ns, self.kernels.ns)
            ))
        } else {
            self.doubt().map(|doubt| {
                format!("the trace {doubt}, so the share that is attributed is not known")
            })
        }
    }

    /// Why its times may be too low: "the trace ...".
    pub fn doubt(&self) -> Option<String> {
        if self.is_partial() {
            Some("is partial".to_owned())
        } else if self.missing_kernels > 0 {
            Some(format!(
                "lacks the kernel of {}",
                count(self.missing_kernels, "launch call")
            ))
        } else {
            (self.untimed > 0)
                .then(|| format!("has {} without a valid time", count(self.untimed, "kernel")))
        }
    }

    pub(super) fn add_region(&mut self, kind: RegionKind, time: Time) {
        self.reversed += u64::from(time.ns().is_none());
        *match kind {
            RegionKind::Range | RegionKind::ProcessRange => &mut self.ranges,
            RegionKind::Mark => &mut self.marks,
            RegionKind::Call(_) => &mut self.api_calls,
        } += 1;
    }

    pub(super) fn add_work(&mut self, kind: WorkKind, time: Time, home: Home) {
        self.reversed += u64::from(time.ns().is_none());
        let tally = Tally::of(time);
        match kind {
            WorkKind::Kernel => {
                self.untimed += u64::from(time.ns().is_none() || time.end == 0);
                self.kernels += tally;
                *match home {
                    Home::Place(_) => &mut self.attributed,
                    Home::OutsideAnyRange => &mut self.outside_any_range,
                    Home::NoLaunchRecord => &mut self.no_launch_record,
                } += tally;
            }
            WorkKind::Copy => self.copies += tally,
            WorkKind::Fill => self.fills += tally,
            WorkKind::Allocation | WorkKind::Scratch => self.allocations += 1,
        }
    }
}

impl AddAssign<&Self> for Ledger {
    fn add_assign(&mut self, other: &Self) {
        for (ours, theirs) in [
            (&mut self.processes, other.processes),
            (&mut self.ranges, other.ranges),
            (&mut self.marks, other.marks),
            (&mut self.api_calls, other.api_calls),
            (&mut self.busy_ns, other.busy_ns),
            (&mut self.host_ns, other.host_ns),
            (&mut self.allocations, other.allocations),
            (&mut self.reversed, other.reversed),
            (&mut self.untimed, other.untimed),
            (&mut self.missing_kernels, other.missing_kernels),
            (&mut self.estimated_kernels, other.estimated_kernels),
            (&mut self.incomplete_kernels, other.incomplete_kernels),
            (&mut self.dropped, other.dropped),
        ] {
            *ours = ours.saturating_add(theirs);
        }
        self.kernels += other.kernels;
        self.attributed += other.attributed;
        self.outside_any_range += other.outside_any_range;
        self.no_launch_record += other.no_launch_record;
        self.autotuning += other.autotuning;
        self.selected += other.selected;
        self.copies += other.copies;
        self.fills += other.fills;
        for (kind, &number) in &other.unread {
            let all = self.unread.entry(kind.clone()).or_default();
            *all = all.saturating_add(number);
        }
        self.problems.extend_from_slice(&other.problems);
        self.warnings.extend_from_slice(&other.warnings);
    }
}
