//! Plays the steps again with some causes taken out, to tell what that would save.
//!
//! The host dispatches operators and passes through its stretches. The GPU is one queue, whose work
//! cannot start before its launch. A wait lasts until the work that it waited for has ended.

use std::cell::Cell;
use std::num::NonZeroU32;

use crate::analyze::steps::{Cause, Job, SKEW_NS, Step, Stretch, Track, Use};
use crate::trace::{Time, search_near};

/// The GPU needs about this long between two queued kernels.
const TURN_NS: u64 = 1_000;
const NO_SITE: u32 = u32::MAX;

/// A moment on the host.
#[derive(Clone, Copy)]
struct Position {
    /// How many stretches have ended.
    passed: u32,
    /// The time spent dispatching since then.
    ns: f32,
}

/// What a job adds to the GPU's busy time.
struct Piece {
    launch: Position,
    /// From the launch to its earliest start.
    delay: f32,
    ns: f32,
    /// The stretch in which it was launched, or the copy that it is.
    site: u32,
    /// It goes with that site.
    is_part: bool,
    step: u32,
}

/// A stretch.
struct Hold {
    /// The time spent dispatching before it.
    lead: f64,
    /// Of a wait, what follows the end of the GPU's work.
    ns: f64,
    site: u32,
    /// For a wait, one more than the number of pieces that must have ended.
    needs: Option<NonZeroU32>,
}

pub struct Replay {
    pieces: Vec<Piece>,
    holds: Vec<Hold>,
    /// Of each steady step, after that of the step before them.
    ends: Vec<Position>,
    /// The part of the time spent dispatching that is not the recording's.
    pub own_share: f64,
}

/// The stretches within `time`.
struct Clock<'a> {
    stretches: &'a [Stretch],
    time: Time,
    /// The answer of the last search among them. The next is mostly the same, or the one after it.
    passed: Cell<usize>,
}

impl Clock<'_> {
    /// A moment inside a stretch stands at its start, and comes with it.
    fn position(&self, at: u64) -> (Position, Option<&Stretch>) {
        let passed = search_near(self.stretches, self.passed.get(), |it| it.time.end <= at);
        self.passed.set(passed);
        let inside = self.stretches.get(passed).filter(|it| it.time.start <= at);
        let at = inside.map_or(at, |it| it.time.start);
        let ns = at.saturating_sub(self.resumed(passed)) as f32;
        let passed = passed as u32;
        (Position { passed, ns }, inside)
    }

    fn resumed(&self, passed: usize) -> u64 {
        (passed.checked_sub(1)).map_or(self.time.start, |last| self.stretches[last].time.end)
    }
}

fn is_wait(cause: Option<Cause>) -> bool {
    matches!(cause, Some(Cause::HostSync | Cause::Copy))
}

impl Replay {
    pub fn of(track: &Track) -> Self {
        let (steps, time): (Vec<&Step>, _) = (track.steady().collect(), track.steady_time());
        let stretches = track.stretches_in(time);
        let clock = Clock {
            stretches,
            time,
            passed: Cell::new(0),
        };
        let ends = [time.start]
            .into_iter()
            .chain(steps.iter().map(|step| step.host.end));
        let ends: Vec<u64> = ends.collect();
        let parts = parts(track, time.start).filter(|(_, job)| track.device.launch(job) < time.end);
        let (mut unneeded, mut needed) = (parts.clone().peekable(), NonZeroU32::MIN);
        let holds = stretches.iter().enumerate().map(|(index, stretch)| {
            let Time { mut start, end } = stretch.time.within(time);
            let lead = start.saturating_sub(clock.resumed(index)) as f64;
            let needs = is_wait(track.cause(stretch)).then(|| {
                while let Some((part, _)) = unneeded.next_if(|(part, job)| {
                    part.end <= end.saturating_add(SKEW_NS) && track.device.launch(job) < end
                }) {
                    (needed, start) = (needed.saturating_add(1), start.max(part.end));
                }
                needed
            });
            Hold {
                lead,
                ns: end
                    .saturating_sub(start)
                    .saturating_sub(stretch.overhead_ns) as f64,
                site: stretch.site,
                needs,
            }
        });
        let holds = holds.collect();
        let held = stretches.iter().filter_map(|it| it.time.within(time).ns());
        let dispatch = (time.end - time.start - held.sum::<u64>()).max(1) as f64;
        let overhead: f64 = steps.iter().map(|step| step.overhead_ns as f64).sum();
        let overhead = overhead
            - stretches
                .iter()
                .map(|it| it.overhead_ns as f64)
                .sum::<f64>();
        Self {
            pieces: pieces(track, &clock, parts, &ends),
            holds,
            ends: ends.iter().map(|&end| clock.position(end).0).collect(),
            own_share: (1.0 - overhead / dispatch).clamp(0.0, 1.0),
        }
    }

    /// The time of each step, if the sites that are `gone` took none, and dispatching took `pace` times
    /// as long.
    pub fn run(&self, gone: &[bool], pace: f64) -> Vec<f64> {
        self.run_at(gone, pace, 1.0)
    }

    /// The same, if the GPU's work also took `gpu_pace` times as long.
    pub fn run_at(&self, gone: &[bool], pace: f64, gpu_pace: f64) -> Vec<f64> {
        let is_gone = |site: u32| gone.get(site as usize) == Some(&true);
        // When the host went on after each number of stretches.
        let mut resumed = Vec::with_capacity(self.holds.len() + 1);
        resumed.push(0.0);
        let at = |resumed: &[f64], position: Position| {
            resumed[(position.passed as usize).min(resumed.len() - 1)]
                + pace * f64::from(position.ns)
        };
        let (mut done, mut free, mut played) = (vec![0.0_f64; self.ends.len()], 0.0_f64, 0);
        let mut play = |resumed: &[f64], count: usize| {
            for piece in &self.pieces[std::mem::replace(&mut played, count)..count] {
                let (delay, ns) = match (is_gone(piece.site), piece.is_part) {
                    (true, true) => continue,
                    (true, false) => (0.0, piece.ns),
                    (false, _) => (piece.delay, piece.ns),
                };
                free = free.max(at(resumed, piece.launch) + f64::from(delay))
                    + gpu_pace * f64::from(ns);
                done[piece.step as usize] = free;
            }
            free
        };
        for (index, hold) in self.holds.iter().enumerate() {
            let start = resumed[index] + pace * hold.lead;
            let end = match hold.needs {
                _ if is_gone(hold.site) => start,
                Some(count) => start.max(play(&resumed, count.get() as usize - 1)) + hold.ns,
                None => start + hold.ns,
            };
            resumed.push(end);
        }
        play(&resumed, self.pieces.len());
        let mut reached = 0.0_f64;
        let times = self.ends.iter().zip(done).map(|(&end, done)| {
            let before = reached;
            reached = reached.max(done).max(at(&resumed, end));
            reached - before
        });
        times.collect::<Vec<_>>().split_off(1)
    }
}

/// The GPU's busy time, in order and apart, each part with the job that fills it. A large copy has only
/// what nothing else fills, as no more would go with it.
fn parts(track: &Track, mut reached: u64) -> impl Iterator<Item = (Time, &Job)> + Clone {
    let mut copy = None::<&Job>;
    let jobs = track.device.jobs.iter().map(Some).chain([None]);
    let spans = jobs.flat_map(move |job| {
        let until = Time::between(0, job.map_or(u64::MAX, |job| job.time.start));
        let before = copy.map(|copy| (copy.time.within(until), copy));
        let large =
            job.filter(|job| job.kind == Use::Copy && track.copy_sites.contains_key(&job.work));
        if large.is_some_and(|job| copy.is_none_or(|copy| copy.time.end < job.time.end)) {
            copy = large;
        }
        let own = job.filter(|_| large.is_none()).map(|job| (job.time, job));
        before.into_iter().chain(own)
    });
    spans.filter_map(move |(time, job)| {
        let start = time.start.max(reached);
        (time.end > start).then(|| {
            reached = time.end;
            (Time::between(start, time.end), job)
        })
    })
}

fn pieces<'a>(
    track: &Track,
    clock: &Clock,
    parts: impl Iterator<Item = (Time, &'a Job)>,
    ends: &[u64],
) -> Vec<Piece> {
    let (mut reached, mut step) = (clock.time.start, 0);
    let piece = |(time, job): (Time, &Job)| {
        let launch = track.device.launch(job);
        let (position, inside) = clock.position(launch.max(clock.time.start));
        let cause = inside.and_then(|stretch| track.cause(stretch));
        let since = inside.map_or(launch, |stretch| stretch.time.start);
        let launch = if is_wait(cause) { since } else { launch };
        // A gap before work that was already queued is the GPU's own.
        let (ready, start) = if launch < reached {
            (launch, reached)
        } else {
            let start = time.start.saturating_sub(TURN_NS).max(reached);
            (start, start)
        };
        reached = time.end;
        let is_copy = job.kind == Use::Copy;
        let copy = is_copy
            .then(|| track.copy_sites.get(&job.work).copied())
            .flatten();
        step = search_near(ends, step, |&end| end <= launch);
        Piece {
            launch: position,
            delay: ready.saturating_sub(since) as f32,
            ns: (time.end - start) as f32,
            site: copy.or(inside.map(|it| it.site)).unwrap_or(NO_SITE),
            is_part: copy.is_some() || cause == Some(Cause::Compile) || is_copy && is_wait(cause),
            step: step as u32,
        }
    };
    parts.map(piece).collect()
}
