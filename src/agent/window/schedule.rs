//! Chooses the steps that `--every` records. It does no I/O.

use std::collections::VecDeque;

use crate::protocol::step_time::{Recorded, StepTime, is_slow};

/// So many steps are recorded after a slow one.
const BURST: u64 = 3;
/// A job earns a burst for each regular step, and can save so many. Without a limit, one whose every
/// tenth step is slow would be recorded a third of the time.
const MOST_BURSTS: u64 = 5;
/// The usual time is the median of so many of the latest steps.
const LEAST_KNOWN: usize = 4;
const MOST_KNOWN: usize = 31;
/// After so many slow steps in a row, their time is the usual one.
const NEW_PACE: u64 = 3 * BURST + 1;

pub struct Schedule {
    every: u64,
    /// The step that is running. It has no end yet.
    current: StepTime,
    /// The latest wall times. Recording takes time, so those of the regular steps stand apart.
    known: [VecDeque<u64>; 2],
    slow_in_a_row: u64,
    burst: u64,
    bursts: u64,
}

impl Schedule {
    pub fn new(every: u64, now: u64) -> Self {
        let mut schedule = Self {
            every,
            current: StepTime {
                index: 0,
                start: now,
                end: now,
                recorded: Recorded::No,
            },
            known: Default::default(),
            slow_in_a_row: 0,
            burst: 0,
            bursts: MOST_BURSTS,
        };
        schedule.choose(true);
        schedule
    }

    pub fn records(&self) -> bool {
        self.current.recorded.is_so()
    }

    /// Ends the running step, and gives it. The next begins at once, unless [`Self::begin_at`] follows.
    pub fn finish(&mut self, now: u64, has_room: bool) -> StepTime {
        let step = StepTime {
            end: now.max(self.current.start),
            ..self.current
        };
        // The first step holds the program's start.
        if step.index > 0 && self.learn(&step) && self.burst == 0 && self.bursts > 0 {
            (self.burst, self.bursts) = (BURST, self.bursts - 1);
        }
        (self.current.index, self.current.start) = (step.index + 1, step.end);
        self.choose(has_room);
        step
    }

    pub fn begin_at(&mut self, now: u64) {
        self.current.start = now;
    }

    /// Returns whether it was slow.
    fn learn(&mut self, step: &StepTime) -> bool {
        let is_regular = step.recorded == Recorded::Regular;
        let [unrecorded, regular] = &self.known;
        let usual = match step.recorded {
            Recorded::No | Recorded::NoRoom => median(unrecorded),
            Recorded::Regular => median(regular).map(|ns| ns.max(median(unrecorded).unwrap_or(0))),
            Recorded::AfterSlow => median(regular).max(median(unrecorded)),
        };
        let is_slow = usual.is_some_and(|usual| is_slow(step.wall_ns(), usual));
        self.slow_in_a_row = if is_slow { self.slow_in_a_row + 1 } else { 0 };
        if self.slow_in_a_row == NEW_PACE {
            self.known = Default::default();
            return false;
        }
        if step.recorded != Recorded::AfterSlow {
            let known = &mut self.known[usize::from(is_regular)];
            known.push_front(step.wall_ns());
            known.truncate(MOST_KNOWN);
        }
        is_slow
    }

    /// It takes the last step of each N. Programs save and evaluate right after that, or after the first.
    fn choose(&mut self, has_room: bool) {
        let is_regular = (self.current.index + 1).is_multiple_of(self.every);
        self.current.recorded = match (is_regular, self.burst) {
            (false, 0) => Recorded::No,
            _ if !has_room => Recorded::NoRoom,
            (true, _) => Recorded::Regular,
            (false, _) => Recorded::AfterSlow,
        };
        self.burst = self.burst.saturating_sub(1);
        self.bursts = MOST_BURSTS.min(self.bursts + u64::from(is_regular));
    }
}

fn median(known: &VecDeque<u64>) -> Option<u64> {
    let mut walls = Vec::from(known.clone());
    (walls.len() >= LEAST_KNOWN).then(|| *walls.select_nth_unstable(known.len() / 2).1)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The recorded steps of a job whose steps take `ms`, which also learns whether one is recorded.
    fn recorded(every: u64, steps: u64, ms: impl Fn(u64, bool) -> u64) -> Vec<u64> {
        let (mut schedule, mut now) = (Schedule::new(every, 0), 0);
        let steps = (0..steps).map(|index| {
            now += 1_000_000 * ms(index, schedule.records());
            schedule.finish(now, true)
        });
        let recorded = steps.filter(|step| step.recorded.is_so());
        recorded.map(|step| step.index).collect()
    }

    #[test]
    fn one_step_in_n_is_recorded_however_slow_that_makes_it() {
        let ms = |_, is_recorded| if is_recorded { 100 } else { 20 };
        assert_eq!(recorded(10, 65, ms), [9, 19, 29, 39, 49, 59]);
        assert_eq!(recorded(1, 3, ms), [0, 1, 2]);
    }

    #[test]
    fn the_steps_after_a_slow_one_are_recorded() {
        let slow_at = |at, usual, slow| move |index, _| if index == at { slow } else { usual };
        assert_eq!(recorded(50, 60, slow_at(20, 20, 41)), [21, 22, 23, 49]);
        assert_eq!(recorded(50, 60, slow_at(20, 20, 40)), [49]);
        assert_eq!(recorded(50, 60, slow_at(20, 1, 10)), [49]);
        assert_eq!(recorded(50, 60, slow_at(0, 20, 5000)), [49]);
        let after_a_recorded_one = recorded(10, 65, slow_at(59, 20, 100));
        assert_eq!(after_a_recorded_one[5..], [59, 60, 61, 62]);
    }

    #[test]
    fn a_new_pace_soon_becomes_the_usual_one() {
        let steps = recorded(50, 120, |index, _| if index < 60 { 20 } else { 90 });
        assert_eq!(steps, [49, 61, 62, 63, 64, 65, 66, 67, 68, 69, 99]);
    }

    #[test]
    fn a_job_that_is_often_slow_is_still_seldom_recorded() {
        let ms = |index, _| if index % 10 == 0 { 500 } else { 20 };
        let steps = recorded(100, 10_000, ms).len() as u64;
        assert_eq!(steps, 100 + BURST * (MOST_BURSTS + 99));
    }

    #[test]
    fn a_step_without_room_is_only_timed() {
        let mut schedule = Schedule::new(2, 0);
        schedule.finish(1, false);
        assert!(!schedule.records());
        schedule.begin_at(3);
        assert_eq!(schedule.finish(7, true).to_string(), "1 3 4 no_room");
    }
}
