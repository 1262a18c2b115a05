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

/// `ends` are those of the steps. A site grows if it does so in half of them, and in two.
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
        let rises = tally.changes.values().filter(|&&it| it > 0).count();
        let net = u64::try_from(tally.changes.values().sum::<i128>()).ok()?;
        let is_in_a_graph = tally.is_forward
            && graph.is_some()
            && (tally.keeper.is_none() || tally.keeper == graph);
        // A size that goes up and down is no growth.
        let gained: i128 = tally.changes.values().filter(|&&it| it > 0).sum();
        (rises >= steps.div_ceil(2).max(2) && 2 * i128::from(net) > gained).then(|| Growth {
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
