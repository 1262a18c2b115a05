//! What follows from a launch's counters on either vendor: its FLOPs and bytes, and ratios of them.

use std::collections::BTreeMap;

use foldhash::HashMap;

use crate::trace::counter::without_instance;
use crate::trace::quantity::Quantity::{self, *};
use crate::trace::quantity::Term;
use crate::trace::{Counter, Process, Tables};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Metric {
    Flops,
    Bandwidth,
    L1HitRate,
    L2HitRate,
    Occupancy,
}

impl Metric {
    pub const ALL: [Self; 5] = [
        Self::Flops,
        Self::Bandwidth,
        Self::L1HitRate,
        Self::L2HitRate,
        Self::Occupancy,
    ];

    /// Its name in a file, and its heading.
    pub fn names(self) -> [&'static str; 2] {
        match self {
            Self::Flops => ["flops_per_second", "FLOP/s"],
            Self::Bandwidth => ["bytes_per_second", "bandwidth"],
            Self::L1HitRate => ["l1_hit_rate", "L1 hits"],
            Self::L2HitRate => ["l2_hit_rate", "L2 hits"],
            Self::Occupancy => ["occupancy", "occupancy"],
        }
    }
}

/// Of one launch.
#[derive(Default)]
pub struct Amounts {
    /// By [`Quantity`]. One is `None` if the launch lacks any of its counters.
    values: [Option<Amount>; Quantity::ALL.len()],
    /// By the type whose roof holds for them.
    pub flops: BTreeMap<&'static str, f64>,
}

#[derive(Clone, Copy)]
pub struct Amount {
    pub value: f64,
    pub is_estimated: bool,
}

impl Amounts {
    fn sum(&self, quantities: &[Quantity]) -> Option<Amount> {
        let mut amounts = quantities.iter().map(|&it| self.values[it as usize]);
        let first = amounts.next()??;
        amounts.try_fold(first, |sum, it| {
            Some(Amount {
                value: sum.value + it?.value,
                is_estimated: sum.is_estimated || it?.is_estimated,
            })
        })
    }

    pub fn flops_and_bytes(&self) -> Option<[Amount; 2]> {
        Some([
            self.sum(&[VectorFlops, MatrixFlops])?,
            self.sum(&[ReadBytes, WrittenBytes])?,
        ])
    }

    /// The metric is the first over the second. Each of the two adds up over launches.
    pub fn ratio(&self, metric: Metric, ns: u64) -> Option<(Amount, f64)> {
        let (parts, scale, whole): (&[_], _, _) = match metric {
            Metric::Flops => (&[VectorFlops, MatrixFlops], 1e9, ns as f64),
            Metric::Bandwidth => (&[ReadBytes, WrittenBytes], 1e9, ns as f64),
            Metric::L1HitRate => (&[L1Hits], 1.0, self.sum(&[L1Lookups])?.value),
            Metric::L2HitRate => (&[L2Hits], 1.0, self.sum(&[L2Lookups])?.value),
            Metric::Occupancy => (&[Occupancy], ns as f64 / 100.0, ns as f64),
        };
        let mut part = self.sum(parts).filter(|_| whole > 0.0)?;
        part.value = scale * part.value.max(0.0);
        Some((part, whole))
    }
}

/// By the index of the work. It is empty if the process's counters make up no quantity.
pub fn amounts(
    process: &Process,
    tables: &Tables,
    estimates: &[Counter],
) -> BTreeMap<usize, Amounts> {
    let name = |counter: &Counter| without_instance(&tables.texts[counter.name]);
    let names: foldhash::HashSet<_> = process.counters.iter().map(name).collect();
    let formulas = Quantity::ALL.map(|it| it.formula(|counter| names.contains(counter)));
    let terms = formulas.iter().flatten().flatten();
    let used: foldhash::HashSet<&str> = terms.map(|term| &*term.counter).collect();

    let mut launches: BTreeMap<usize, HashMap<&str, Amount>> = BTreeMap::new();
    for (counters, is_estimated) in [(&process.counters[..], false), (estimates, true)] {
        for counter in counters.iter().filter(|it| used.contains(name(it))) {
            let values = launches.entry(counter.work.index()).or_default();
            let zero = Amount {
                value: 0.0,
                is_estimated,
            };
            values.entry(name(counter)).or_insert(zero).value += counter.value;
        }
    }
    let of_launch = |values: HashMap<&str, Amount>| {
        let mut amounts = Amounts::default();
        let is_whole =
            |terms: &&Vec<Term>| terms.iter().all(|it| values.contains_key(&*it.counter));
        for (quantity, terms) in Quantity::ALL.into_iter().zip(&formulas) {
            for term in terms.iter().filter(is_whole).flatten() {
                let read = values[&*term.counter];
                let zero = Amount { value: 0.0, ..read };
                let sum = amounts.values[quantity as usize].get_or_insert(zero);
                sum.value += term.factor * read.value;
                sum.is_estimated |= read.is_estimated;
                if !term.dtype.is_empty() && read.value > 0.0 {
                    *amounts.flops.entry(term.dtype).or_default() += term.factor * read.value;
                }
            }
        }
        amounts
    };
    (launches.into_iter())
        .map(|(work, values)| (work, of_launch(values)))
        .collect()
}
