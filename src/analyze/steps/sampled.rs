//! The steps of a run with `--every`, between which nothing was recorded.

use super::bounds::Bounds;
use super::device::{Device, Job};
use super::host::Stretch;
use crate::trace::{Process, Time};

/// The times of steps that follow one another, in order and apart.
#[derive(Debug, Clone)]
pub struct Bursts(Vec<Time>);

impl Bursts {
    /// Those in which recording was on. There are none if the process has no step times.
    pub(super) fn of(process: &Process) -> Self {
        let recorded = process.about.steps.iter().filter(|it| it.recorded.is_so());
        Self::joining(recorded.map(|it| Time::between(it.start, it.end)))
    }

    pub fn joining(steps: impl Iterator<Item = Time>) -> Self {
        let mut times = Vec::from_iter(steps);
        times.dedup_by(|next, last| {
            let follows = next.start <= last.end;
            last.end = if follows { next.end } else { last.end };
            follows
        });
        Self(times)
    }

    /// The place of the last that began by then.
    fn at(&self, moment: u64) -> Option<usize> {
        (self.0.partition_point(|it| it.start <= moment)).checked_sub(1)
    }

    pub fn have(&self, moment: u64) -> bool {
        self.at(moment)
            .is_some_and(|burst| moment < self.0[burst].end)
    }

    /// No step reaches back into a time that was not recorded.
    pub(super) fn confine(&self, mut bounds: Bounds) -> Bounds {
        for step in &mut bounds.steps {
            let burst = self.at(step.end.saturating_sub(1));
            step.start = burst.map_or(step.start, |it| step.start.max(self.0[it].start));
        }
        bounds
    }

    /// The parts of the stretches that were recorded. One that is cut must keep `least_ns`.
    pub fn clip(&self, stretches: &[Stretch], least_ns: u64) -> impl Iterator<Item = Stretch> {
        stretches.iter().flat_map(move |&stretch| {
            let bursts = self.0[self.at(stretch.time.start).unwrap_or(0)..].iter();
            let bursts = bursts.take_while(move |it| it.start < stretch.time.end);
            let times = bursts.map(move |&burst| stretch.time.within(burst));
            let times = times.filter(move |&it| it == stretch.time || it.ns() >= Some(least_ns));
            times.map(move |time| Stretch { time, ..stretch })
        })
    }

    /// Gives the function that moves a moment back by the unrecorded time before it.
    pub fn closing_gaps(&self) -> impl Fn(u64) -> u64 {
        let gaps = self.0.windows(2).scan(0, |sum, pair| {
            *sum += pair[1].start - pair[0].end;
            Some(*sum)
        });
        let gaps: Vec<_> = [0].into_iter().chain(gaps).collect();
        move |moment| self.at(moment).map_or(0, |burst| gaps[burst])
    }
}

/// A step lasts until the GPU has finished it. The first of a burst begins while the GPU is still at the
/// step before, which was not recorded, and is taken to have had as much left as this one has at its end.
pub fn pace(steps: &[Time], device: &Device) -> Vec<Time> {
    let (mut paced, mut last) = (Vec::<Time>::new(), None);
    for (step, finish) in steps.iter().zip(device.finishes(steps)) {
        let reached = paced.last().map_or(0, |it| it.end);
        let start = if last.replace(step.end) == Some(step.start) {
            reached
        } else {
            let is_earlier = |job: &Job| job.time.start < step.start.max(reached);
            let first = device.jobs.get(device.jobs.partition_point(is_earlier));
            let guess = step.start + (finish - step.end);
            (first.map_or(guess, |job| job.time.start.min(guess))).max(reached)
        };
        paced.push(Time::between(start, finish));
    }
    paced
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analyze::steps::Use;
    use crate::trace::Id;

    fn times(pairs: &[(u64, u64)]) -> Vec<Time> {
        pairs.iter().map(|it| Time::between(it.0, it.1)).collect()
    }

    #[test]
    fn the_gpus_work_for_an_unrecorded_step_is_not_taken_for_idle_time() {
        let jobs = times(&[(170, 265), (1070, 1160), (1160, 1270)]).into_iter();
        let device = Device {
            jobs: Vec::from_iter((0..).zip(jobs).map(|(index, time)| Job {
                time,
                work: Id::new(index),
                kind: Use::Compute,
            })),
            launches: vec![168, 1069, 1150],
        };
        let paced = pace(&times(&[(100, 200), (1000, 1100), (1100, 1200)]), &device);
        assert_eq!(paced, times(&[(165, 265), (1060, 1160), (1160, 1270)]));
    }

    #[test]
    fn a_stall_across_a_gap_keeps_its_recorded_ends() {
        let bursts = Bursts::joining(times(&[(10, 20), (20, 30), (100, 130)]).into_iter());
        let stretches = times(&[(15, 25), (29, 110)])
            .into_iter()
            .map(|time| Stretch {
                time,
                site: 0,
                overhead_ns: 0,
            });
        let stretches = Vec::from_iter(stretches);
        let clipped = Vec::from_iter(bursts.clip(&stretches, 2).map(|it| it.time));
        assert_eq!(clipped, times(&[(15, 25), (100, 110)]));
        assert_eq!([5, 30, 99, 100].map(bursts.closing_gaps()), [0, 0, 0, 70]);
    }
}
