//! What changed over the whole of two traces.
//!
//! Operators and layers are compared by their own time, less that of those inside them, so that the
//! rows add up to the whole. Operators go by name, as two profilers' paths differ.

use std::collections::{BTreeMap, BTreeSet};

use crate::analyze::change::names::{UNATTRIBUTED, is_layer, layer_name};
use crate::analyze::{Analysis, Clock, Kernels, Own, Tally};
use crate::trace::kernel_name;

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

pub struct Totals {
    pub total: Change,
    /// Each holds only what changed, largest effect first.
    pub operators: Vec<Change>,
    pub layers: Vec<Change>,
    pub kernels: Vec<Change>,
}

impl Totals {
    pub fn of(traces: [&Analysis; 2], clock: Clock) -> Self {
        let total = |trace: &Analysis| Side {
            ns: trace.total_ns(clock),
            calls: 0,
            kernels: trace.ledger.selected.count,
        };
        let mut layers = traces.map(layers);
        if !layers
            .iter()
            .flat_map(BTreeMap::keys)
            .any(|it| is_layer(it))
        {
            layers = Default::default();
        }
        Self {
            total: Change {
                name: "total".to_owned(),
                sides: traces.map(|trace| Some(total(trace))),
                kernels: Vec::new(),
            },
            operators: changes(traces.map(operators), clock),
            layers: changes(layers, clock),
            kernels: kernels(traces),
        }
    }
}

fn unattributed(analysis: &Analysis) -> impl Iterator<Item = &Own> {
    let all = analysis.unattributed.iter();
    all.filter(|own| own.cost != Default::default())
}

fn operators(analysis: &Analysis) -> BTreeMap<String, Own> {
    let mut by_name: BTreeMap<String, Own> = BTreeMap::new();
    let named = (analysis.operators.iter()).map(|(operator, own)| (&*operator.name, own));
    for (name, own) in named.chain(unattributed(analysis).map(|own| (UNATTRIBUTED, own))) {
        *by_name.entry(name.to_owned()).or_default() += own;
    }
    by_name
}

fn layers(analysis: &Analysis) -> BTreeMap<String, Own> {
    let mut by_name: BTreeMap<String, Own> = BTreeMap::new();
    for (path, node) in analysis.layers.paths() {
        *by_name.entry(layer_name(&path.join("."))).or_default() += &node.own;
    }
    for own in unattributed(analysis) {
        *by_name.entry(UNATTRIBUTED.to_owned()).or_default() += own;
    }
    by_name.retain(|_, own| own.cost != Default::default());
    by_name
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
        let none = Kernels::default();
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
        for (name, &tally) in kernels.iter() {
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
