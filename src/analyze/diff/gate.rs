//! `--threshold`: which changes are regressions.

use super::Diff;
use super::totals::Totals;
use crate::analyze::Clock;
use crate::analyze::change::names::{NOT_SELECTED, OUTSIDE, UNATTRIBUTED, change, is_layer};
use crate::analyze::change::noise::{Kind, Sample};
use crate::analyze::change::step::{Runs, StepChange};
use crate::analyze::change::usage::Measure;
use crate::support::terminal::duration;

/// When a change counts as a regression. Both are percentages.
#[derive(Debug, Clone, Copy)]
pub struct Threshold {
    /// Of the thing's own time in the first trace.
    pub growth: f64,
    /// Of the first trace's whole time.
    pub least_effect: f64,
}

impl Threshold {
    fn is_passed_by(self, [a, b]: [f64; 2], least: f64) -> bool {
        b - a > a * self.growth / 100.0 && b - a >= least
    }
}

#[derive(Default)]
pub struct Verdict {
    /// All that passes the threshold. A comparison that cannot be trusted does too.
    pub regressions: Vec<String>,
    /// The step passes the threshold, but may do so by noise alone.
    pub unsure: Option<String>,
}

impl Verdict {
    pub fn of(diff: &Diff, threshold: Threshold) -> Self {
        let mut verdict = Self {
            regressions: diff.doubts.clone(),
            unsure: None,
        };
        match &diff.step {
            None => verdict.judge_totals(&diff.totals, threshold),
            Some(step) => {
                if !diff.is_narrowed {
                    verdict.judge_steps(step, threshold);
                }
                verdict.judge_parts(&step.runs, diff.clock, threshold);
            }
        }
        verdict
    }

    fn judge_totals(&mut self, totals: &Totals, threshold: Threshold) {
        let least = totals.total.ns()[0] as f64 * threshold.least_effect / 100.0;
        let mut judge = |name: &str, ns: [u64; 2], least| {
            if threshold.is_passed_by(ns.map(|ns| ns as f64), least) {
                self.regressions.push(format!("{name}: {}", change(ns)));
            }
        };
        judge("the total", totals.total.ns(), 0.0);
        let floats = |ns: [u64; 2]| ns.map(|ns| ns as f64);
        let times = totals
            .layers
            .iter()
            .map(|row| (&*row.name, floats(row.ns())));
        let layers = if are_alike(times, floats(totals.total.ns())) {
            &totals.layers[..]
        } else {
            &[]
        };
        for (kind, rows) in [("operator", &totals.operators[..]), ("layer", layers)] {
            for row in rows {
                judge(&format!("{kind} {}", row.name), row.ns(), least);
            }
        }
    }

    fn judge_steps(&mut self, step: &StepChange, threshold: Threshold) {
        let runs = &step.runs;
        let is_sure = step.step.is_significant;
        if let Some(growth) = growth(runs, Kind::Step, &runs.walls, is_sure, threshold, 0.0) {
            self.regressions.push(format!("the step: {growth}"));
            return;
        }
        if threshold.is_passed_by(step.step.ns.map(|ns| ns as f64), 0.0) {
            self.unsure = Some(format!(
                "the step's {} does not count, as noise alone can move it by {}; for a finer check, record both runs on a quiet machine",
                change(step.step.ns),
                duration(step.noise_ns)
            ));
        }
        for rank in &step.ranks {
            if let Some(growth) = growth(runs, Kind::Step, &rank.walls, false, threshold, 0.0) {
                self.regressions
                    .push(format!("the step of rank {}: {growth}", rank.rank));
            }
        }
    }

    fn judge_parts(&mut self, runs: &Runs, clock: Clock, threshold: Threshold) {
        let measure = Measure::of(clock);
        let (whole, part) = match clock {
            Clock::Gpu => (Kind::Gpu, Kind::Gpu),
            Clock::Host => (Kind::Step, Kind::Part),
        };
        let total = runs.samples(runs.usages.map(|usage| Some(&usage.total)), measure);
        let least = total[0].median() * threshold.least_effect / 100.0;
        if let Some(growth) = growth(runs, whole, &total, false, threshold, 0.0) {
            self.regressions.push(format!("the total: {growth}"));
        }
        // A recording may end in the middle of a step, so one step's work proves nothing.
        let after = runs.usages.map(|usage| usage.gpu_ns_after);
        let notable = total[0].values().iter().sum::<f64>() * threshold.growth / 100.0;
        if clock == Clock::Gpu
            && threshold.is_passed_by(after.map(|ns| ns as f64), notable.max(total[0].median()))
        {
            self.regressions.push(format!(
                "the GPU's work after the last step: {}",
                change(after)
            ));
        }
        let operators = runs.pairs(|usage| &usage.operators);
        let mut layers = runs.layers();
        let times = layers
            .iter()
            .map(|&(name, series)| (name, runs.means(series, measure)));
        if !are_alike(times, total.each_ref().map(Sample::mean)) {
            layers.clear();
        }
        for (kind, pairs) in [("operator", operators), ("layer", layers)] {
            for (name, series) in pairs {
                // No median is above twice the mean.
                let is_repeat = kind == "layer" && [OUTSIDE, UNATTRIBUTED].contains(&name);
                if is_repeat || name == NOT_SELECTED || 2.0 * runs.means(series, measure)[1] < least
                {
                    continue;
                }
                // Counts have no noise.
                let [a, b] = runs.samples(series, Measure::Calls);
                let has_more_calls = kind == "operator" && b.quantile(0.25) > a.quantile(1.0);
                let samples = runs.samples(series, measure);
                if let Some(growth) = growth(runs, part, &samples, has_more_calls, threshold, least)
                {
                    self.regressions.push(format!("{kind} {name}: {growth}"));
                }
            }
        }
    }
}

/// Whether most of each trace's time is outside the layers that the other lacks. If not, one is compiled
/// or comes from a tool that knows no layers, and time has only moved to another name.
fn are_alike<'a>(layers: impl Iterator<Item = (&'a str, [f64; 2])>, totals: [f64; 2]) -> bool {
    let one_sided = layers.filter(|(name, ns)| is_layer(name) && ns.contains(&0.0));
    let [a, b] = one_sided.fold([0.0; 2], |sums, (_, ns)| [sums[0] + ns[0], sums[1] + ns[1]]);
    a <= totals[0] / 2.0 && b <= totals[1] / 2.0
}

/// In words, the growth of the median or else of the mean, if it passes the threshold and the noise.
fn growth(
    runs: &Runs,
    kind: Kind,
    samples: &[Sample; 2],
    is_sure: bool,
    threshold: Threshold,
    least: f64,
) -> Option<String> {
    let [medians, means] =
        [Sample::median, Sample::mean].map(|figure| samples.each_ref().map(figure));
    let words = |ns: [f64; 2]| change(ns.map(|ns| ns as u64));
    if threshold.is_passed_by(medians, least) && (is_sure || runs.noise.median_moved(kind, samples))
    {
        Some(words(medians))
    } else if threshold.is_passed_by(means, least) && runs.noise.mean_grew(kind, samples) {
        Some(format!(
            "{} on average, as some steps are slower",
            words(means)
        ))
    } else {
        None
    }
}
