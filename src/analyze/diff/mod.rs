//! `optrace diff`: what changed from one trace to another.
//!
//! Operators and layers are compared by their own time, less that of those inside them, so that the
//! rows add up to the whole. Operators go by name, as two profilers' paths differ.

pub mod json;
pub mod text;

use std::collections::{BTreeMap, BTreeSet};

use super::{Analysis, Clock, Kernels, Own, Rank, Tally};
use crate::trace::kernel_name;

/// Stands for the kernels that no operator owns.
const UNATTRIBUTED: &str = "(unattributed)";

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Side {
    pub ns: u64,
    pub calls: u64,
    pub kernels: u64,
}

/// A kernel's launches in the two traces.
#[derive(Debug)]
pub struct KernelChange {
    pub name: String,
    pub launches: [u64; 2],
}

#[derive(Debug)]
pub struct Change {
    pub name: String,
    /// `None` where a trace lacks it.
    pub sides: [Option<Side>; 2],
    pub kernels: Vec<KernelChange>,
}

impl Change {
    pub fn ns(&self) -> [u64; 2] {
        self.sides.map(|side| side.map_or(0, |side| side.ns))
    }

    pub fn delta(&self) -> i128 {
        i128::from(self.ns()[1]) - i128::from(self.ns()[0])
    }

    pub fn status(&self) -> &'static str {
        match self.sides {
            [None, _] => "appeared",
            [_, None] => "vanished",
            _ if self.delta() > 0 => "slower",
            _ if self.delta() < 0 => "faster",
            _ => "same time",
        }
    }
}

/// When a change counts as a regression. Both are percentages.
#[derive(Debug, Clone, Copy)]
pub struct Threshold {
    /// Of the thing's own time in the first trace.
    pub growth: f64,
    /// Of the first trace's whole time.
    pub least_effect: f64,
}

pub struct Diff {
    pub clock: Clock,
    pub total: Change,
    /// Each holds only what changed, largest effect first.
    pub operators: Vec<Change>,
    pub layers: Vec<Change>,
    pub kernels: Vec<Change>,
    /// Why the two cannot be fairly compared.
    pub doubts: Vec<String>,
    pub warnings: Vec<String>,
}

impl Diff {
    pub fn of(traces: [&Analysis; 2]) -> Self {
        let (mut doubts, mut warnings) = (Vec::new(), Vec::new());
        let clock = if traces.iter().all(|trace| trace.clock() == Clock::Gpu) {
            Clock::Gpu
        } else {
            Clock::Host
        };
        for (trace, name) in traces.iter().zip(["A", "B"]) {
            if trace.clock() != clock {
                doubts.push(format!(
                    "only {name} has GPU work, so host time is compared"
                ));
            }
            if clock == Clock::Gpu
                && trace.ledger.kernels.count == 0
                && traces.iter().any(|any| any.ledger.kernels.count > 0)
            {
                doubts.push(format!("{name} has no kernels"));
            }
            doubts.extend(trace.ledger.doubt().map(|doubt| format!("{name} {doubt}")));
            if trace.total_ns(clock) == 0 {
                doubts.push(format!("{name} has no {} time to compare", clock.name()));
            }
            let notes = trace
                .ledger
                .problems
                .iter()
                .chain(&trace.ledger.warnings)
                .chain(&trace.skipped);
            warnings.extend(notes.map(|note| format!("{name}: {note}")));
        }
        let at_work = |rank: &&Rank| {
            if clock == Clock::Gpu {
                rank.ledger.kernels.count > 0
            } else {
                rank.ledger.ranges > 0
            }
        };
        let [a, b] = traces.map(|trace| trace.ranks.iter().filter(at_work).count());
        if a != b && a.min(b) > 0 {
            doubts.push(format!(
                "A has {a} ranks or processes at work, and B has {b}"
            ));
        }
        let total = |trace: &Analysis| Side {
            ns: trace.total_ns(clock),
            calls: 0,
            kernels: trace.ledger.selected.count,
        };
        Self {
            clock,
            total: Change {
                name: "total".to_owned(),
                sides: traces.map(|trace| Some(total(trace))),
                kernels: Vec::new(),
            },
            operators: changes(traces.map(operators), clock),
            layers: changes(traces.map(layers), clock),
            kernels: kernels(traces),
            doubts,
            warnings,
        }
    }

    /// All that passes the threshold. A comparison that cannot be trusted does too.
    pub fn regressions(&self, threshold: Threshold) -> Vec<String> {
        let least = self.total.ns()[0] as f64 * threshold.least_effect / 100.0;
        let passes = |change: &Change| {
            change.delta() as f64 > change.ns()[0] as f64 * threshold.growth / 100.0
        };
        let mut found = self.doubts.clone();
        if passes(&self.total) {
            found.push(format!("the total: {}", text::change(&self.total)));
        }
        for (kind, changes) in [("operator", &self.operators), ("layer", &self.layers)] {
            let large = changes
                .iter()
                .filter(|change| passes(change) && change.delta() as f64 >= least);
            found.extend(
                large.map(|change| format!("{kind} {}: {}", change.name, text::change(change))),
            );
        }
        found
    }
}

fn operators(analysis: &Analysis) -> BTreeMap<String, Own> {
    let mut by_name: BTreeMap<String, Own> = BTreeMap::new();
    let unattributed = analysis
        .unattributed
        .iter()
        .filter(|own| own.cost != Default::default())
        .map(|own| (UNATTRIBUTED, own));
    for (name, own) in analysis
        .operators
        .iter()
        .map(|(operator, own)| (&*operator.name, own))
        .chain(unattributed)
    {
        *by_name.entry(name.to_owned()).or_default() += own;
    }
    by_name
}

fn layers(analysis: &Analysis) -> BTreeMap<String, Own> {
    let all: BTreeMap<_, _> = analysis
        .layers
        .paths()
        .map(|(path, node)| (path.join("."), node.own.clone()))
        .collect();
    // Then it would only repeat the total.
    if all.keys().eq([super::NO_LAYER]) {
        BTreeMap::new()
    } else {
        all
    }
}

fn changes(sides: [BTreeMap<String, Own>; 2], clock: Clock) -> Vec<Change> {
    let names: BTreeSet<&String> = sides.iter().flat_map(BTreeMap::keys).collect();
    let changes = names.into_iter().map(|name| {
        let owns = sides.each_ref().map(|side| side.get(name));
        let side = |own: &Own| Side {
            ns: own.cost.ns(clock),
            calls: own.calls.count,
            kernels: own.cost.kernels.count,
        };
        let none = Kernels::new();
        let kernels =
            paired(owns.map(|own| own.map_or(&none, |own| &own.kernels))).map(|(name, tallies)| {
                KernelChange {
                    name,
                    launches: tallies.map(|tally| tally.count),
                }
            });
        Change {
            name: name.clone(),
            sides: owns.map(|own| own.map(side)),
            kernels: kernels
                .filter(|kernel| kernel.launches[0] != kernel.launches[1])
                .collect(),
        }
    });
    by_effect(changes)
}

fn kernels(traces: [&Analysis; 2]) -> Vec<Change> {
    let side = |tally: Tally| {
        (tally.count > 0).then_some(Side {
            ns: tally.ns,
            calls: tally.count,
            kernels: tally.count,
        })
    };
    let pairs = paired(traces.map(|trace| &trace.kernels));
    by_effect(pairs.map(|(name, tallies)| Change {
        name,
        sides: tallies.map(side),
        kernels: Vec::new(),
    }))
}

/// Each kernel's name and its two tallies, however the two traces spell it.
fn paired(sides: [&Kernels; 2]) -> impl Iterator<Item = (String, [Tally; 2])> + use<> {
    let mut pairs: BTreeMap<String, (String, [Tally; 2])> = BTreeMap::new();
    for (side, kernels) in sides.into_iter().enumerate() {
        for (name, &tally) in kernels {
            let new = || (kernel_name::readable(name).into_owned(), Default::default());
            pairs
                .entry(kernel_name::comparable(name))
                .or_insert_with(new)
                .1[side] += tally;
        }
    }
    pairs.into_values()
}

fn by_effect(all: impl Iterator<Item = Change>) -> Vec<Change> {
    let mut changed: Vec<_> = all
        .filter(|change| change.sides[0] != change.sides[1] || !change.kernels.is_empty())
        .collect();
    changed.sort_by_key(|change| std::cmp::Reverse((change.delta().abs(), change.kernels.len())));
    changed
}
