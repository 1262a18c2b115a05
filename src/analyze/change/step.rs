//! What changed in one step, and what explains it.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::names::{OUTSIDE, delta, is_layer};
use super::noise::{Conditions, Kind, Noise, Sample};
use super::usage::{Measure, Series, Table, Usage};
use crate::analyze::Clock;
use crate::analyze::steps::{Phase, Steps, Use};
use crate::trace::kernel_name;

/// An operator that takes less of the host's time for a call does no work on its input.
const SMALL_OPERATOR_NS: f64 = 20_000.0;
/// A smaller share of the step is never called a change.
const LEAST_SHARE: f64 = 0.001;

/// One thing's figures in a typical step of each trace.
#[derive(Debug, Clone, Default)]
pub struct Row {
    pub name: String,
    pub ns: [u64; 2],
    /// The part of `ns` in which the GPU ran its work.
    pub gpu_ns: [u64; 2],
    pub calls: [f64; 2],
    pub is_significant: bool,
}

impl Row {
    pub fn delta(&self) -> i64 {
        delta(self.ns)
    }
}

/// A name, and what it used in each trace.
pub type Pair<'a> = (&'a str, [Option<&'a Series>; 2]);

/// The steady steps of two traces.
pub struct Runs<'a> {
    pub usages: [&'a Usage; 2],
    pub walls: [Sample; 2],
    pub noise: Noise,
}

impl<'a> Runs<'a> {
    fn of(usages: [&'a Usage; 2]) -> Self {
        let conditions = usages.map(conditions);
        Self {
            usages,
            noise: Noise::of(&conditions, gauges(usages)),
            walls: conditions.map(|it| it.walls),
        }
    }

    /// One step on each side has no spread.
    pub fn show_noise(&self) -> bool {
        self.usages.iter().any(|usage| usage.rounds() > 1)
    }

    pub fn samples(&self, series: [Option<&Series>; 2], measure: Measure) -> [Sample; 2] {
        self.each(series, |usage, series| usage.sample(series, measure))
    }

    pub fn means(&self, series: [Option<&Series>; 2], measure: Measure) -> [f64; 2] {
        self.each(series, |usage, series| usage.mean(series, measure))
    }

    /// The names of both traces' rows, with their series.
    pub fn pairs(&self, table: fn(&Usage) -> &Table) -> Vec<Pair<'a>> {
        let tables = self.usages.map(table);
        let names: BTreeSet<_> = tables.into_iter().flat_map(BTreeMap::keys).collect();
        let pair = |name: &'a String| (&**name, tables.map(|table| table.get(name)));
        names.into_iter().map(pair).collect()
    }

    /// Nothing if neither trace has a layer, as the rows would only repeat the operators'.
    pub fn layers(&self) -> Vec<Pair<'a>> {
        let pairs = self.pairs(|usage| &usage.layers);
        if pairs.iter().any(|pair| is_layer(pair.0)) {
            pairs
        } else {
            Vec::new()
        }
    }

    /// However the two traces spell them.
    fn kernels(&self) -> Vec<Pair<'a>> {
        let mut pairs: BTreeMap<_, Pair> = BTreeMap::new();
        for (side, usage) in self.usages.into_iter().enumerate() {
            let mut spellings: BTreeMap<_, usize> = BTreeMap::new();
            for (name, series) in &usage.kernels {
                let key = kernel_name::comparable(name);
                let spelling = *spellings
                    .entry(key.clone())
                    .and_modify(|it| *it += 1)
                    .or_default();
                pairs.entry((key, spelling)).or_insert((name, [None; 2])).1[side] = Some(series);
            }
        }
        pairs.into_values().collect()
    }

    fn each<T>(
        &self,
        series: [Option<&Series>; 2],
        figure: impl Fn(&Usage, &Series) -> T,
    ) -> [T; 2] {
        let none = Series::default();
        [0, 1].map(|side| figure(self.usages[side], series[side].unwrap_or(&none)))
    }

    fn row(&self, (name, series): Pair, measure: Measure, kind: Kind) -> Row {
        let typical = |measure| {
            self.each(series, |usage, it| {
                usage.typical(it, measure).round() as u64
            })
        };
        let mut row = Row {
            name: name.to_owned(),
            ns: typical(measure),
            gpu_ns: typical(Measure::Exposed),
            calls: self.means(series, Measure::Calls),
            is_significant: false,
        };
        let moved = |kind, measure| {
            self.noise
                .median_moved(kind, &self.samples(series, measure))
        };
        let is_the_gpus = delta(row.gpu_ns) as f64 / row.delta() as f64 > 0.5;
        row.is_significant = self.show_noise()
            && row.delta().unsigned_abs() as f64 > LEAST_SHARE * self.walls[0].median()
            && (moved(kind, measure) || (is_the_gpus && moved(Kind::Gpu, Measure::Gpu)));
        row
    }

    /// Parts of the step's wall time. What rounding leaves over goes to the largest.
    fn parts(&self, pairs: Vec<Pair>) -> Vec<Row> {
        let rows = pairs
            .into_iter()
            .map(|pair| self.row(pair, Measure::Wall, Kind::Part));
        let mut rows: Vec<_> = rows.collect();
        for (side, walls) in self.walls.iter().enumerate() {
            let sum = rows
                .iter()
                .map(|row| row.ns[side])
                .fold(0, u64::saturating_add);
            if let Some(largest) = rows.iter_mut().max_by_key(|row| row.ns[side]) {
                largest.ns[side] =
                    largest.ns[side].saturating_add_signed(delta([sum, walls.median() as u64]));
            }
        }
        rows
    }
}

fn conditions(usage: &Usage) -> Conditions {
    // The lower quartile of the others is 0.
    let usual = (usage.operators.values()).filter(|series| 2 * series.rounds() > usage.rounds());
    let typical = |series, measure| usage.typical(series, measure);
    let walls = usage.sample(&usage.step, Measure::Wall);
    let exposed: f64 = usage
        .operators
        .values()
        .map(|it| typical(it, Measure::Exposed))
        .sum();
    let waiting = typical(&usage.phases[Phase::Input as usize], Measure::Wall)
        + usage
            .operators
            .get(OUTSIDE)
            .map_or(0.0, |it| typical(it, Measure::Wall));
    Conditions {
        undisturbed: usual
            .map(|it| usage.sample(it, Measure::Wall).quantile(0.25))
            .sum(),
        on_host: (walls.median() - exposed - waiting).max(0.0),
        walls,
    }
}

/// B's time over A's, for each small operator that both call equally often.
fn gauges([a, b]: [&Usage; 2]) -> Vec<f64> {
    let small = |usage: &Usage, name: &str| {
        let series = usage
            .operators
            .get(name)
            .filter(|it| it.rounds() == usage.rounds())?;
        let ns = usage.sample(series, Measure::Host).quantile(0.25);
        Some((ns, usage.sample(series, Measure::Calls).median())).filter(|_| ns > 0.0)
    };
    let ratio = |name: &String| {
        let ((a, calls), (b, same)) = (small(a, name)?, small(b, name)?);
        (calls == same && a.min(b) < calls * SMALL_OPERATOR_NS).then_some(b / a)
    };
    a.operators.keys().filter_map(ratio).collect()
}

/// A rank's steps in the two traces.
pub struct RankChange {
    pub rank: u64,
    pub walls: [Sample; 2],
}

pub struct StepChange<'a> {
    pub runs: Runs<'a>,
    /// The median step.
    pub step: Row,
    /// By how much noise alone may move it.
    pub noise_ns: u64,
    /// The rows of each of these four add up to `step`.
    pub phases: Vec<Row>,
    pub gpu: Vec<Row>,
    pub layers: Vec<Row>,
    pub operators: Vec<Row>,
    /// By their summed time.
    pub kernels: Vec<Row>,
    pub waits: Vec<Row>,
    /// Those that both traces have, if they are several.
    pub ranks: Vec<RankChange>,
}

impl<'a> StepChange<'a> {
    pub fn of(usages: [&'a Usage; 2], clock: Clock) -> Self {
        let runs = Runs::of(usages);
        let phases = Phase::ALL.map(|it| {
            (
                it.name(),
                usages.map(|usage| Some(&usage.phases[it as usize])),
            )
        });
        let gpu = Use::ALL.map(|it| (it.name(), usages.map(|usage| Some(&usage.gpu[it as usize]))));
        let rows = |pairs: Vec<Pair>, measure, kind| {
            by_effect(
                pairs
                    .into_iter()
                    .map(|pair| runs.row(pair, measure, kind))
                    .collect(),
            )
        };
        let mut change = Self {
            step: Row {
                name: "step".to_owned(),
                ns: runs.walls.each_ref().map(|walls| walls.median() as u64),
                ..Row::default()
            },
            noise_ns: runs.noise.allowance(Kind::Step, &runs.walls) as u64,
            phases: runs.parts(phases.into()),
            gpu: if clock == Clock::Gpu {
                runs.parts(gpu.into())
            } else {
                Vec::new()
            },
            layers: by_effect(runs.parts(runs.layers())),
            operators: by_effect(runs.parts(runs.pairs(|usage| &usage.operators))),
            kernels: rows(runs.kernels(), Measure::Gpu, Kind::Gpu),
            waits: rows(runs.pairs(|usage| &usage.waits), Measure::Wall, Kind::Part),
            ranks: Vec::new(),
            runs,
        };
        change.step.is_significant = change.runs.show_noise()
            && (change
                .runs
                .noise
                .median_moved(Kind::Step, &change.runs.walls)
                || change.is_explained());
        change
    }

    pub fn with_ranks(self, steps: [&Steps; 2]) -> Self {
        Self {
            ranks: ranks(steps),
            ..self
        }
    }

    /// Whether operators that have changed beyond their own noise make up most of the step's change.
    fn is_explained(&self) -> bool {
        let sure = self.operators.iter().filter(|row| row.is_significant);
        let step = self.step.delta() as f64;
        let [a, b] = &self.runs.walls;
        step.abs() > a.spread().min(b.spread()) + self.runs.noise.clock_drift() * a.median()
            && sure.map(|row| row.delta() as f64).sum::<f64>() / step > 0.5
    }

    pub fn verdict(&self) -> &'static str {
        match (self.step.is_significant, self.step.delta()) {
            _ if !self.runs.show_noise() => "one step on each side cannot show the noise",
            (false, _) => "within the noise",
            (true, 0..) => "slower beyond the noise",
            (true, _) => "faster beyond the noise",
        }
    }
}

fn by_effect(mut rows: Vec<Row>) -> Vec<Row> {
    rows.retain(|row| row.ns != [0; 2]);
    rows.sort_by_key(|row| Reverse(row.delta().unsigned_abs()));
    rows
}

fn ranks(steps: [&Steps; 2]) -> Vec<RankChange> {
    let [a, mut b] = steps.map(|steps| {
        let mut walls: BTreeMap<u64, Vec<f64>> = BTreeMap::new();
        for (rank, track) in steps.tracks.iter().filter_map(|it| Some((it.rank?, it))) {
            walls
                .entry(rank)
                .or_default()
                .extend(track.steady().map(|it| it.wall_ns() as f64));
        }
        walls
    });
    let pair = |(rank, a)| {
        let walls = [a, b.remove(&rank)?].map(Sample::new);
        Some(RankChange { rank, walls })
    };
    let ranks: Vec<_> = a.into_iter().filter_map(pair).collect();
    if ranks.len() > 1 { ranks } else { Vec::new() }
}
