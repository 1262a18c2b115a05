//! The columns of a chart of steps.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::analyze::steps::{Phase, Split, Step, Steps, Use};

pub const MOST_BARS: usize = 200;

/// Each part's name and time.
pub type Parts = Vec<(&'static str, u64)>;

/// The mean of some steps.
#[derive(Serialize)]
pub struct Bar {
    name: String,
    ns: u64,
    warmup: bool,
    phases: Parts,
    gpu: Option<Parts>,
}

impl Bar {
    pub fn new(name: String, split: Split) -> Self {
        Self {
            name,
            ns: split.wall_ns,
            warmup: false,
            phases: Phase::ALL
                .map(Phase::name)
                .into_iter()
                .zip(split.phases)
                .collect(),
            gpu: (split.gpu).map(|gpu| Use::ALL.map(Use::name).into_iter().zip(gpu).collect()),
        }
    }
}

/// A bar holds the ranks' steps of one number, or of several numbers if there are too many.
pub fn of(steps: &Steps) -> Vec<Bar> {
    let mut rounds: BTreeMap<usize, Vec<&Step>> = BTreeMap::new();
    for step in steps.tracks.iter().flat_map(|track| &track.steps) {
        rounds.entry(step.index).or_default().push(step);
    }
    let rounds: Vec<_> = rounds.into_values().collect();
    let is_warmup = |round: &Vec<&Step>| round.iter().all(|step| step.warmup);
    let (warmup, steady) = rounds.split_at(rounds.iter().take_while(|it| is_warmup(it)).count());
    let size = rounds.len().div_ceil(MOST_BARS).max(1);
    let bar = |rounds: &[Vec<&Step>]| {
        let name = match [&rounds[0], &rounds[rounds.len() - 1]].map(|round| round[0].index) {
            [first, last] if first == last => format!("step {first}"),
            [first, last] => format!("steps {first} to {last}"),
        };
        Some(Bar {
            warmup: is_warmup(&rounds[0]),
            ..Bar::new(name, Split::of(rounds.iter().flatten().copied())?)
        })
    };
    warmup
        .chunks(size)
        .chain(steady.chunks(size))
        .filter_map(bar)
        .collect()
}
