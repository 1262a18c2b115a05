//! Tells a change from noise.
//!
//! Two runs differ by more than their steps do, because the machine's speed and load change between
//! them. So a test that only counts steps, such as a t-test, calls most pairs of equal runs different.

/// A figure in each step.
#[derive(Debug, Clone)]
pub struct Sample {
    in_order: Vec<f64>,
    sorted: Vec<f64>,
}

impl Sample {
    /// There is at least one value.
    pub fn new(in_order: Vec<f64>) -> Self {
        let mut sorted = in_order.clone();
        sorted.sort_by(f64::total_cmp);
        Self { in_order, sorted }
    }

    pub fn values(&self) -> &[f64] {
        &self.in_order
    }

    pub fn quantile(&self, share: f64) -> f64 {
        quantile(&self.sorted, share)
    }

    pub fn median(&self) -> f64 {
        self.quantile(0.5)
    }

    pub fn mean(&self) -> f64 {
        self.sorted.iter().sum::<f64>() / self.count()
    }

    /// The width of the middle half. A few steps understate that, so there it is the width of all.
    pub fn spread(&self) -> f64 {
        let edge = if self.sorted.len() < 5 { 0.0 } else { 0.25 };
        self.quantile(1.0 - edge) - self.quantile(edge)
    }

    /// Weights for the middle half of the values, with which their mean is the median. Medians of
    /// parts do not add up, but means with these weights do.
    pub fn weights(&self) -> Vec<f64> {
        let (median, outer) = (self.median(), self.sorted.len() / 4);
        let halves = [
            self.sorted[outer]..=median,
            median..=self.sorted[self.sorted.len() - 1 - outer],
        ];
        let [(low, lows), (high, highs)] = halves.each_ref().map(|half| {
            let inside = self.sorted.iter().filter(|value| half.contains(value));
            let count = inside.clone().count() as f64;
            (inside.sum::<f64>() / count, count)
        });
        let lower = if high > low {
            ((high - median) / (high - low)).clamp(0.0, 1.0)
        } else {
            0.5
        };
        let weight = |value: &f64| {
            let parts = halves.iter().zip([lower / lows, (1.0 - lower) / highs]);
            parts
                .filter(|(half, _)| half.contains(value))
                .map(|it| it.1)
                .sum()
        };
        self.in_order.iter().map(weight).collect()
    }

    fn count(&self) -> f64 {
        self.sorted.len() as f64
    }

    fn deviation(&self) -> f64 {
        let mean = self.mean();
        let squares = self.sorted.iter().map(|value| (value - mean).powi(2));
        (squares.sum::<f64>() / self.count()).sqrt()
    }

    /// The places of the values above `limit`.
    fn above(&self, limit: f64) -> Vec<usize> {
        let places = 0..self.in_order.len();
        places
            .filter(|&place| self.in_order[place] > limit)
            .collect()
    }
}

fn quantile(sorted: &[f64], share: f64) -> f64 {
    let place = share * (sorted.len() - 1) as f64;
    let [below, above] = [place.floor(), place.ceil()].map(|it| sorted[it as usize]);
    below + (above - below) * place.fract()
}

/// What one run shows of the machine that it ran on.
pub struct Conditions {
    pub walls: Sample,
    /// The step if each of its parts took its lower quartile. Other programs interrupt another part
    /// in each step, so this is what is left without them.
    pub undisturbed: f64,
    /// The part of a typical step that a slower processor would lengthen.
    pub on_host: f64,
}

/// How a figure came about, which decides how much noise it has.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// A step's wall time, or all of the host's time in it.
    Step,
    /// A part of either.
    Part,
    /// Durations that the GPU measured.
    Gpu,
}

/// The fewest small operators that can tell the machine's speed.
const LEAST_GAUGES: usize = 5;
/// Runs whose steps spread by 1% may differ by this many percent. A quiet machine is a steady one.
const BETWEEN_RUNS: f64 = 10.0;
/// The most by which one operator's time differs between runs, beyond the machine's speed.
const MOST_OWN_DRIFT: f64 = 0.5;
/// The most by which a GPU's clock differs between runs of one program.
const MOST_CLOCK_DRIFT: f64 = 0.03;
/// The fewest slow steps that are more than accidents.
const LEAST_STALLS: usize = 3;

pub struct Noise {
    /// How much slower the host may have been in each run than in the other: 0.1 for 10%.
    pub slowness: [f64; 2],
    /// What a part may differ by besides, as a share of it.
    own_drift: f64,
    /// What interruptions add to each run's median step.
    disturbance: [f64; 2],
    pub on_host: [f64; 2],
    slowest_step: f64,
}

impl Noise {
    /// `gauges` holds B's time over A's for each operator that does too little to depend on its input.
    pub fn of(runs: &[Conditions; 2], mut gauges: Vec<f64>) -> Self {
        let [a, b] = runs
            .each_ref()
            .map(|run| run.walls.spread() / run.walls.median().max(1.0));
        let unrest = BETWEEN_RUNS * a.max(b);
        gauges.sort_by(f64::total_cmp);
        let ratios = match gauges.len() {
            ..LEAST_GAUGES => [1.0; 2],
            _ => [1.0 / quantile(&gauges, 0.25), quantile(&gauges, 0.75)],
        };
        Self {
            slowness: ratios.map(|ratio| (ratio - 1.0).clamp(0.0, unrest)),
            own_drift: unrest.min(MOST_OWN_DRIFT),
            disturbance: runs
                .each_ref()
                .map(|run| (run.walls.median() - run.undisturbed).max(0.0)),
            on_host: runs.each_ref().map(|run| run.on_host),
            slowest_step: runs[0].walls.quantile(1.0),
        }
    }

    /// By what share a clock may have differed.
    pub fn clock_drift(&self) -> f64 {
        self.own_drift.min(MOST_CLOCK_DRIFT)
    }

    /// The most by which noise alone moves the median, in the direction in which it has moved.
    pub fn allowance(&self, kind: Kind, samples: &[Sample; 2]) -> f64 {
        let [a, b] = samples;
        let spread = a.spread().max(b.spread());
        let slower = usize::from(b.median() >= a.median());
        let (slowness, before) = (self.slowness[slower], samples[1 - slower].median());
        let clock = self.clock_drift() * before;
        match kind {
            Kind::Step => {
                clock + spread + self.disturbance[slower] + slowness * self.on_host[1 - slower]
            }
            Kind::Part => 2.0 * spread + (slowness + self.own_drift) * before,
            // Here the steps differ by their inputs, which more steps average out.
            Kind::Gpu => clock + 2.0 * spread * (10.0 / a.count().min(b.count())).sqrt().min(1.0),
        }
    }

    pub fn median_moved(&self, kind: Kind, samples: &[Sample; 2]) -> bool {
        (samples[1].median() - samples[0].median()).abs() > self.allowance(kind, samples)
    }

    /// Whether the mean grew by what only some of B's steps do, which the median does not show. On the
    /// host, slow steps count only if they come at even intervals, or are too long to be accidents.
    pub fn mean_grew(&self, kind: Kind, samples: &[Sample; 2]) -> bool {
        let ([a, b], allowance) = (samples, self.allowance(kind, samples));
        let chance = 2.0 * a.deviation() / a.count().min(b.count()).sqrt();
        if b.mean() - a.mean() <= chance {
            return false;
        }
        if kind == Kind::Gpu {
            return b.mean() - a.mean() > chance + allowance;
        }
        let halfway = (b.median() + b.quantile(1.0)) / 2.0;
        let slow = b.above(halfway.max(2.0 * (a.quantile(0.75) + allowance)));
        let is_even = slow.len() >= LEAST_STALLS
            && slow[1] - slow[0] > 1
            && slow.windows(2).all(|it| it[1] - it[0] == slow[1] - slow[0])
            && slow[0] <= slow[1] - slow[0]
            && slow[slow.len() - 1] + slow[1] - slow[0] + 1 >= b.sorted.len();
        is_even || b.above(self.slowest_step.max(50.0 * b.median())).len() >= LEAST_STALLS
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn sample(values: &[u32]) -> Sample {
        Sample::new(values.iter().map(|&value| value.into()).collect())
    }

    /// The host does all the work, and small operators take `gauge` times as long in B.
    fn judge(a: &[u32], b: &[u32], gauge: f64) -> (bool, bool) {
        let samples = [sample(a), sample(b)];
        let runs = samples.clone().map(|walls| Conditions {
            undisturbed: walls.quantile(0.25),
            on_host: walls.median(),
            walls,
        });
        let noise = Noise::of(&runs, vec![gauge; LEAST_GAUGES]);
        (
            noise.median_moved(Kind::Step, &samples),
            noise.mean_grew(Kind::Step, &samples),
        )
    }

    #[test]
    fn a_slower_machine_is_noise_only_if_the_steps_show_unrest() {
        let (a, b) = (
            [200, 220, 210, 190, 230, 190, 180],
            [280, 290, 260, 260, 290, 270, 250],
        );
        assert_eq!(judge(&a, &b, 1.0), (true, false));
        assert_eq!(judge(&a, &b, 1.4), (false, false));
        assert_eq!(judge(&b, &a, 1.0 / 1.4), (false, false));
        let (a, b) = (
            [1000, 1001, 1002, 1000, 999],
            [1400, 1401, 1399, 1400, 1402],
        );
        assert_eq!(judge(&a, &b, 1.4), (true, false));
    }

    #[test]
    fn slow_steps_count_at_even_intervals() {
        let a = [10, 11, 10, 9, 10, 11, 10, 10, 9, 10, 11, 10, 10];
        let even = [10, 10, 10, 40, 10, 11, 10, 41, 9, 10, 10, 39, 10];
        let by_chance = [10, 40, 10, 10, 10, 11, 10, 41, 9, 39, 10, 10, 10];
        assert_eq!(judge(&a, &even, 1.0), (false, true));
        assert_eq!(judge(&a, &by_chance, 1.0), (false, false));
        assert_eq!(judge(&even, &even[1..], 1.0), (false, false));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), cases: 300, ..Default::default() })]

        #[test]
        fn the_weighted_mean_is_the_median(values in prop::collection::vec(0..12_u32, 1..14)) {
            let sample = sample(&values);
            let weights = sample.weights();
            let mean: f64 = weights.iter().zip(sample.values()).map(|(weight, value)| weight * value).sum();
            prop_assert!((weights.iter().sum::<f64>() - 1.0).abs() < 1e-9);
            prop_assert!((mean - sample.median()).abs() < 1e-9);
        }
    }
}
