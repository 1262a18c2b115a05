//! The wall times of all steps of one process.

use std::ops::Range;

use crate::analyze::steps::{Selection, Step, Track};
use crate::protocol::step_time::{Recorded, is_slow};
use crate::trace::{Process, StepTime};

/// A run has at most so many blocks, each of at least so many steps.
const MOST_BLOCKS: usize = 10;
const LEAST_BLOCK: usize = 16;

pub struct Series {
    pub rank: Option<u64>,
    pub pid: Option<u64>,
    /// In order. There is at least one.
    pub steps: Vec<StepTime>,
    /// The figures are of the steps that were not recorded, which recording did not slow down.
    pub is_undisturbed: bool,
    /// The median.
    pub usual_ns: u64,
    /// By block: the larger of the medians of the two blocks beside it. So a lasting change makes no step slow.
    around_ns: Vec<u64>,
    /// How many times as long a recorded step takes.
    recording: f64,
    /// The steps before this one have lost their records to the size limit.
    pub detail_from: Option<u64>,
}

/// Some steps in a row.
pub struct Period {
    pub first: u64,
    pub last: u64,
    /// From the start of the series.
    pub since_ns: u64,
    pub median_ns: u64,
    pub slowest: StepTime,
    pub slow: usize,
    pub recorded: usize,
}

pub(super) fn median(values: impl Iterator<Item = u64>) -> Option<u64> {
    let mut values: Vec<_> = values.collect();
    let middle = values.len().checked_sub(1)? / 2;
    Some(*values.select_nth_unstable(middle).1)
}

impl Series {
    /// Without step times of its own, a process has the steps that were found in its records.
    pub(super) fn of(
        process: &Process,
        track: Option<&Track>,
        selection: Option<Selection>,
        time: &Range<u64>,
    ) -> Option<Self> {
        let found = |step: &Step| StepTime {
            index: step.index as u64,
            start: step.time.start,
            end: step.time.end,
            recorded: Recorded::Regular,
        };
        let mut steps = process.about.steps.clone();
        if steps.is_empty() {
            steps.extend(track?.steps.iter().map(found));
        }
        steps.retain(|step| {
            let is_selected = match selection {
                Some(Selection::Between(first, last)) => {
                    (first..=last).contains(&(step.index as usize))
                }
                _ => true,
            };
            is_selected && time.start <= step.start && step.end <= time.end
        });
        let unrecorded = steps.iter().filter(|it| !it.recorded.is_so()).count();
        let whole = process.detail_from().map(|from| {
            let mut later = process.about.steps.iter().filter(|it| it.start >= from);
            later
                .next()
                .map_or(process.about.steps.len() as u64, |it| it.index)
        });
        let mut series = Self {
            rank: process.about.rank,
            pid: process.about.pid,
            is_undisturbed: 2 * unrecorded >= steps.len(),
            usual_ns: 0,
            around_ns: Vec::new(),
            recording: 1.0,
            detail_from: whole,
            steps,
        };
        series.usual_ns = series.median_ns(&series.steps)?;
        series.learn_what_is_usual();
        Some(series)
    }

    fn learn_what_is_usual(&mut self) {
        let blocks = self.steps.chunks(self.block());
        let medians: Vec<_> = blocks.filter_map(|it| self.median_ns(it)).collect();
        let beside = |block: usize| {
            let both = [block.wrapping_sub(1), block + 1].map(|it| medians.get(it));
            *both.into_iter().flatten().max().unwrap_or(&self.usual_ns)
        };
        self.around_ns = (0..medians.len()).map(beside).collect();
        let regular = self
            .steps
            .iter()
            .enumerate()
            .filter(|it| it.1.recorded == Recorded::Regular);
        let percents = regular.map(|(at, step)| {
            step.wall_ns().saturating_mul(100) / medians[at / self.block()].max(1)
        });
        self.recording = median(percents).map_or(1.0, |percent| (percent as f64 / 100.0).max(1.0));
    }

    /// The steps in each.
    fn block(&self) -> usize {
        let blocks = (self.steps.len() / LEAST_BLOCK).clamp(1, MOST_BLOCKS);
        self.steps.len().div_ceil(blocks)
    }

    /// What a step takes in this one's part of the run.
    pub(super) fn usual_near(&self, step: &StepTime) -> u64 {
        let place = step.index.saturating_sub(self.steps[0].index) as usize;
        *self
            .around_ns
            .get(place / self.block())
            .unwrap_or(&self.usual_ns)
    }

    /// The first that ends then or later.
    pub(super) fn at(&self, moment: u64) -> Option<&StepTime> {
        self.steps
            .get(self.steps.partition_point(|it| it.end < moment))
    }

    /// The first step holds the program's start, so it counts only if no other does.
    fn telling<'a>(&self, steps: &'a [StepTime]) -> impl Iterator<Item = &'a StepTime> {
        let is_undisturbed = self.is_undisturbed;
        let tells = move |it: &&StepTime| it.index > 0 && !(is_undisturbed && it.recorded.is_so());
        let takes_all = !steps.iter().any(|it| tells(&it));
        steps.iter().filter(move |it| takes_all || tells(it))
    }

    fn median_ns(&self, steps: &[StepTime]) -> Option<u64> {
        median(self.telling(steps).map(StepTime::wall_ns))
    }

    pub fn total_ns(&self) -> u64 {
        self.steps[self.steps.len() - 1]
            .end
            .saturating_sub(self.steps[0].start)
    }

    pub fn count(&self, recorded: impl Fn(Recorded) -> bool) -> usize {
        self.steps.iter().filter(|it| recorded(it.recorded)).count()
    }

    pub fn is_slow(&self, step: &StepTime) -> bool {
        let times = if step.recorded.is_so() {
            self.recording
        } else {
            1.0
        };
        step.index > 0
            && is_slow(
                step.wall_ns(),
                (times * self.usual_near(step) as f64) as u64,
            )
    }

    pub fn slow(&self) -> impl Iterator<Item = &StepTime> + Clone {
        self.steps.iter().filter(|it| self.is_slow(it))
    }

    /// What the slow steps took beyond the usual.
    pub fn lost_ns(&self) -> u64 {
        let excess = self
            .slow()
            .map(|it| it.wall_ns().saturating_sub(self.usual_near(it)));
        excess.fold(0, u64::saturating_add)
    }

    /// The medians of the first quarter and of the last.
    pub fn early_and_late(&self) -> Option<[u64; 2]> {
        let quarter = Some(self.steps.len() / 4).filter(|&steps| steps > 1)?;
        let [early, late] = [0, self.steps.len() - quarter]
            .map(|first| self.median_ns(&self.steps[first..][..quarter]));
        Some([early?, late?])
    }

    /// At most so many, of equal numbers of steps. They leave out the first step.
    pub fn periods(&self, most: usize) -> Vec<Period> {
        let steps = match &self.steps[..] {
            [first, rest @ ..] if first.index == 0 && !rest.is_empty() => rest,
            all => all,
        };
        let (all, count) = (steps.len(), most.min(steps.len()));
        let parts = (0..count).map(|it| &steps[it * all / count..(it + 1) * all / count]);
        let period = |steps: &[StepTime]| {
            Some(Period {
                first: steps.first()?.index,
                last: steps.last()?.index,
                since_ns: steps[0].start.saturating_sub(self.steps[0].start),
                median_ns: self.median_ns(steps)?,
                slowest: *steps.iter().max_by_key(|it| it.wall_ns())?,
                slow: steps.iter().filter(|it| self.is_slow(it)).count(),
                recorded: steps.iter().filter(|it| it.recorded.is_so()).count(),
            })
        };
        parts.filter_map(period).collect()
    }
}
