//! The named sets of counters: what each means on a GPU, and how AMD's fit into passes.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail};

use crate::trace::quantity::Quantity::{self, *};

/// Each with what a GPU must count for it, and what it adds where it can.
const SETS: [(&str, &[Quantity], &[Quantity]); 3] = [
    (
        "roofline",
        &[VectorFlops, MatrixFlops, ReadBytes, WrittenBytes],
        &[],
    ),
    (
        "memory",
        &[ReadBytes, WrittenBytes, L2Hits, L2Lookups],
        &[L1Hits, L1Lookups],
    ),
    ("occupancy", &[Occupancy], &[]),
];

/// What a tool lists of a GPU's counters.
pub struct Listed<'a> {
    pub names: BTreeSet<&'a str>,
    /// The command that lists them.
    pub command: &'static str,
}

pub fn is_set(name: &str) -> bool {
    SETS.iter().any(|set| set.0 == name)
}

impl Listed<'_> {
    /// What follows a dot is not listed.
    fn has(&self, counter: &str) -> bool {
        self.names.contains(base(counter))
    }

    /// The error for a name that is neither a counter nor a set.
    pub fn unknown(&self, name: &str) -> anyhow::Error {
        let sets = SETS.map(|set| set.0);
        if let [set] = similar::get_close_matches(&*name.to_lowercase(), &sets, 1, 0.6)[..] {
            return anyhow::anyhow!(
                "there is no counter or set {name} (the nearest set is {set}). Cure: choose from {}, or from `{}`",
                sets.join(", "),
                self.command
            );
        }
        anyhow::anyhow!(
            "this GPU has no counter {name}{}. Cure: choose from `{}`, or a set: {}",
            self.nearest(name),
            self.command,
            sets.join(", ")
        )
    }

    fn nearest(&self, counter: &str) -> String {
        let names = Vec::from_iter(self.names.iter().copied());
        let wanted = if names
            .iter()
            .any(|name| name.contains('.') && name.starts_with(base(counter)))
        {
            counter
        } else {
            base(counter)
        };
        match similar::get_close_matches(wanted, &names, 3, 0.8).join(", ") {
            near if near.is_empty() => near,
            near => format!(" (it has {near})"),
        }
    }

    /// The user's `groups` without their sets, and then those sets' further counters, in groups that
    /// each fit one pass on AMD.
    pub fn expand(&self, groups: &[Vec<String>]) -> Result<Vec<Vec<String>>> {
        let mut seen: BTreeSet<String> = groups.concat().into_iter().collect();
        let mut further = Vec::new();
        for (set, needed, optional) in SETS.iter().filter(|set| seen.contains(set.0)) {
            for quantity in needed.iter().chain(*optional) {
                match quantity.formula(|counter| self.has(counter)) {
                    Some(terms) => further.extend(terms.into_iter().map(|term| term.counter)),
                    None if needed.contains(quantity) => {
                        let counter = self.first_lacking(*quantity);
                        bail!(
                            "this GPU lacks the counters of the set {set}, such as {counter}{}. Cure: choose another set, or from `{}`",
                            self.nearest(&counter),
                            self.command
                        );
                    }
                    None => {}
                }
            }
        }
        further.retain(|counter| seen.insert(counter.clone()));
        let mut groups = groups.to_vec();
        for group in &mut groups {
            group.retain(|name| !is_set(name));
        }
        groups.retain(|group| !group.is_empty());
        groups.extend(pack(further));
        Ok(groups)
    }

    /// Of this vendor's formula that comes nearest.
    fn first_lacking(&self, quantity: Quantity) -> String {
        let is_nvidias = |name: &str| name.contains("__");
        let is_nvidia = self.names.iter().any(|name| is_nvidias(name));
        let lacking = quantity.formulas().into_iter().map(|terms| {
            let counters = terms.into_iter().map(|term| term.counter);
            Vec::from_iter(counters.filter(|counter| !self.has(counter)))
        });
        let own = lacking.filter(|names| is_nvidias(&names[0]) == is_nvidia);
        own.min_by_key(Vec::len).unwrap_or_default().swap_remove(0)
    }
}

fn base(counter: &str) -> &str {
    counter.split('.').next().unwrap_or_default()
}

/// The block that counts it, and the most of that block's registers that it takes on any GPU.
fn registers(counter: &str) -> (&str, usize) {
    match counter {
        "FETCH_SIZE" => ("TCC", 4),
        "WRITE_SIZE" => ("TCC", 2),
        "OccupancyPercent" => ("SQ", 2),
        _ => match counter.split('_').next().unwrap_or_default() {
            "GL2C" => ("TCC", 1),
            block => (block, 1),
        },
    }
}

/// Puts each counter into the first pass whose block has room. ncu replays a kernel by itself, so
/// its blocks have no limit.
fn pack(counters: Vec<String>) -> Vec<Vec<String>> {
    let mut passes: Vec<(Vec<String>, BTreeMap<&str, usize>)> = Vec::new();
    for counter in &counters {
        let (block, needed) = registers(counter);
        let room = match block {
            "SQ" => 8,
            "TCC" | "TCP" => 4,
            _ => usize::MAX,
        };
        let mut used = passes.iter().map(|pass| pass.1.get(block).unwrap_or(&0));
        let at = used.position(|used| used + needed <= room);
        let at = at.unwrap_or_else(|| {
            passes.push(Default::default());
            passes.len() - 1
        });
        passes[at].0.push(counter.clone());
        *passes[at].1.entry(block).or_default() += needed;
    }
    passes.into_iter().map(|pass| pass.0).collect()
}
