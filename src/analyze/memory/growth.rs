//! What is held at the end of each step, and was not at the end of the last.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use super::history::History;
use super::kinds::Kind;
use super::sites::Sites;
use crate::analyze::steps::Phase;
use crate::protocol::records::Fact;
use crate::trace::Texts;

pub struct Growth {
    pub bytes_per_step: u64,
    /// What allocates it.
    pub operator: Option<Arc<str>>,
    pub line: Option<Arc<str>>,
    /// A variable, with the line that adds to it.
    pub keeper: Option<Arc<str>>,
    /// That variable holds it through a tensor's autograd graph.
    pub is_in_a_graph: bool,
}

#[derive(Default)]
struct Tally {
    /// By step.
    changes: BTreeMap<usize, i128>,
    keeper: Option<Arc<str>>,
    is_forward: bool,
}

impl Tally {
    /// The bytes that it has gained, if it keeps gaining: in half of the steps, or as with a log
    /// of every tenth step, at least three times over half of them.
    fn gain(&self, steps: usize) -> Option<u64> {
        let rises = Vec::from_iter(self.changes.iter().filter(|it| *it.1 > 0));
        let span = rises.last()?.0 - rises[0].0;
        let is_steady = rises.len() >= steps.div_ceil(2).max(2);
        let is_periodic = rises.len() >= 3 && 2 * span >= steps;
        let net: i128 = self.changes.values().sum();
        // A size that goes up and down is no growth.
        let stays = 2 * net > rises.iter().map(|it| it.1).sum();
        u64::try_from(net)
            .ok()
            .filter(|_| (is_steady || is_periodic) && stays)
    }
}

/// `ends` are those of the steps.
pub fn of(
    history: &History,
    kinds: &[Kind],
    sites: &Sites,
    ends: &[u64],
    texts: &Texts,
) -> Vec<Growth> {
    let (mut tallies, mut graph) = (BTreeMap::<_, Tally>::new(), None);
    for (block, &kind) in history.blocks.iter().zip(kinds) {
        let (born, freed) = history.life(block);
        let [born, freed] = [born, freed].map(|time| ends.partition_point(|&end| end < time));
        if born == freed {
            continue;
        }
        let site = sites.site(block.origin);
        let tally = tallies.entry((&site.operator, &site.line)).or_default();
        for (step, sign) in [(born, 1), (freed, -1)] {
            if (1..ends.len()).contains(&step) {
                *tally.changes.entry(step).or_default() += sign * i128::from(block.bytes);
            }
        }
        tally.is_forward |= block
            .origin
            .is_some_and(|it| sites.phase(it) == Phase::Forward);
        if let Some(keeper) = block.keeper.filter(|_| kind == Kind::Other) {
            let name = keeper.label.map(|text| texts[text].clone());
            graph = graph.or(name.clone().filter(|_| keeper.fact == Fact::KeptWithGraph));
            tally.keeper = tally.keeper.take().or(name);
        }
    }
    let steps = ends.len().saturating_sub(1);
    let growing = tallies.into_iter().filter_map(|((operator, line), tally)| {
        let net = tally.gain(steps)?;
        let is_in_a_graph = tally.is_forward
            && graph.is_some()
            && (tally.keeper.is_none() || tally.keeper == graph);
        Some(Growth {
            bytes_per_step: net / steps as u64,
            operator: operator.clone(),
            line: line.clone(),
            keeper: if is_in_a_graph {
                graph.clone()
            } else {
                tally.keeper
            },
            is_in_a_graph,
        })
    });
    let mut growing: Vec<_> = growing.collect();
    growing.sort_by_key(|it| Reverse(it.bytes_per_step));
    growing
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_keeps_rising_and_stays_is_growth() {
        let gain = |changes: &[(usize, i128)]| {
            let tally = Tally {
                changes: changes.iter().copied().collect(),
                ..Tally::default()
            };
            tally.gain(30)
        };
        assert_eq!(gain(&[(10, 5), (20, 5), (30, 5)]), Some(15));
        assert_eq!(gain(&[(1, 5), (2, 5), (3, 5)]), None, "a warm-up");
        assert_eq!(gain(&[(1, 5), (30, 5)]), None);
        assert_eq!(gain(&[(5, 5), (6, -5), (15, 5), (16, -5), (30, 5)]), None);
        assert_eq!(gain(&[]), None);
    }
}
