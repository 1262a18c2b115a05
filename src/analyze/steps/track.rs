//! The steps of one process, and how their time splits.

use foldhash::HashMap;

use super::bounds::{Bounds, FoundBy, Search};
use super::device::{Device, Job};
use super::host::{Host, STALL_NS, Stretch};
use super::kinds::{Cause, Phase, Use};
use super::sampled::{self, Bursts};
use super::sites::Site;
use crate::protocol::step_time::Recorded;
use crate::trace::{Id, Time, Work, search_near};

/// A compile after so many steps is no longer part of the warm-up.
const COMPILED_BY: usize = 3;

#[derive(Debug, Clone)]
pub struct Step {
    /// From 0, warm-up included.
    pub index: usize,
    /// Its wall time.
    pub time: Time,
    /// When the host ran it. That is `time`, unless the host runs far ahead of the GPU.
    pub host: Time,
    pub warmup: bool,
    /// `--every` recorded it only because one before it was slow.
    pub is_extra: bool,
    /// By [`Phase`]. They add up to the wall time.
    pub phases: [u64; 5],
    /// By [`Use`]. They add up to the wall time.
    pub gpu: Option<[u64; 4]>,
    /// What recording added on the host; 0 if that is not known.
    pub overhead_ns: u64,
}

impl Step {
    pub fn wall_ns(&self) -> u64 {
        self.time.end - self.time.start
    }
}

pub struct Track {
    /// Its index in the trace.
    pub process: usize,
    pub rank: Option<u64>,
    pub pid: Option<u64>,
    /// The thread that steps.
    pub thread: u32,
    pub found_by: FoundBy,
    /// Only some of its steps were recorded.
    pub is_sampled: bool,
    /// Those that the user has selected.
    pub steps: Vec<Step>,
    /// In order and apart.
    pub stretches: Vec<Stretch>,
    pub sites: Vec<Site>,
    /// The site of each large copy between the host and the GPU.
    pub copy_sites: HashMap<Id<Work>, u32>,
    pub device: Device,
    /// When each phase began.
    changes: Vec<(u64, Phase)>,
}

/// Time in which the GPU was idle.
#[derive(Debug, Clone, Copy)]
pub struct Gap {
    pub time: Time,
    pub cause: Cause,
    pub site: Option<u32>,
    /// The work after it had been launched in time, so the host is not at fault.
    pub was_queued: bool,
}

impl Track {
    pub(super) fn new(index: usize, search: &Search, bounds: Bounds, device: Device) -> Self {
        let process = search.process;
        let is_sampled = process.about.steps.iter().any(|it| !it.recorded.is_so());
        let bursts = Bursts::of(process);
        let bounds = bursts.confine(bounds);
        let on_gpu = || {
            let changes = device.phase_changes(process, &search.outline.phases);
            let paced = match is_sampled && !device.jobs.is_empty() {
                true => Some(sampled::pace(&bounds.steps, &device)),
                false => paced_by_gpu(&bounds.steps, &device),
            };
            (changes, paced)
        };
        let (mut host, (gpu_changes, paced)) =
            rayon::join(|| Host::of(search, bounds.thread, &device), on_gpu);
        if is_sampled && bounds.found_by != FoundBy::Whole {
            host.stretches = bursts.clip(&host.stretches, STALL_NS).collect();
        }
        let waits = host.stretches.iter().filter(|stretch| {
            let cause = host.sites[stretch.site as usize].cause;
            matches!(cause, Some(Cause::HostSync | Cause::Copy))
        });
        let waits = match paced {
            Some(_) => device.busy(),
            None => waits.map(|stretch| stretch.time).collect(),
        };
        let times = paced.as_ref().unwrap_or(&bounds.steps).iter();
        let steps = times.zip(&bounds.steps).enumerate();
        let timed = &process.about.steps;
        let timed = |host: Time| timed.get(timed.partition_point(|it| it.end < host.end));
        let steps = steps.map(|(place, (&time, &host))| Step {
            index: (timed(host).filter(|_| bounds.found_by == FoundBy::Every))
                .map_or(place, |it| it.index as usize),
            is_extra: timed(host).is_some_and(|it| it.recorded == Recorded::AfterSlow),
            time,
            host,
            warmup: false,
            phases: [0; 5],
            gpu: (!device.jobs.is_empty()).then_some([0; 4]),
            overhead_ns: 0,
        });
        let mut track = Self {
            process: index,
            rank: process.about.rank,
            pid: process.about.pid,
            thread: bounds.thread,
            steps: steps.collect(),
            found_by: bounds.found_by,
            is_sampled,
            changes: splice(&host.changes, &gpu_changes, &waits),
            stretches: host.stretches,
            sites: host.sites,
            copy_sites: host.copy_sites,
            device,
        };
        track.split();
        track.count_overhead(search);
        track.mark_warmup();
        track
    }

    pub(super) fn shed(&mut self) {
        (self.stretches, self.sites, self.copy_sites) = Default::default();
        (self.device, self.changes) = Default::default();
    }

    /// For a replay: its steady steps, as if no time had passed between them.
    pub fn without_gaps(&self) -> Self {
        let bursts = self.steady_times();
        let gaps = bursts.closing_gaps();
        let moved = |time: Time, by: u64| {
            Time::between(time.start.saturating_sub(by), time.end.saturating_sub(by))
        };
        let steps = self.steady().map(|step| Step {
            time: moved(step.time, gaps(step.host.start)),
            host: moved(step.host, gaps(step.host.start)),
            ..step.clone()
        });
        let stretches = bursts.clip(&self.stretches, 1).map(|stretch| Stretch {
            time: moved(stretch.time, gaps(stretch.time.start)),
            ..stretch
        });
        let jobs = (self.device.jobs.iter()).filter(|job| bursts.have(self.device.launch(job)));
        let jobs = jobs.map(|job| Job {
            time: moved(job.time, gaps(self.device.launch(job))),
            ..*job
        });
        let mut device = Device {
            jobs: jobs.collect(),
            launches: Vec::from_iter(self.device.launches.iter().map(|&it| it - gaps(it))),
        };
        device.jobs.sort_by_key(|job| job.time.start);
        Self {
            found_by: self.found_by.clone(),
            steps: steps.collect(),
            stretches: stretches.collect(),
            sites: self.sites.clone(),
            copy_sites: self.copy_sites.clone(),
            device,
            changes: Vec::new(),
            ..*self
        }
    }

    /// Those after the warm-up that stand for the run, or all if no other is selected.
    pub fn steady(&self) -> impl Iterator<Item = &Step> + Clone {
        let is_steady = |step: &Step| !step.warmup && !step.is_extra;
        let has_any = self.steps.iter().any(is_steady);
        self.steps
            .iter()
            .filter(move |it| is_steady(it) || !has_any)
    }

    /// The host's times in the steady steps.
    pub fn steady_times(&self) -> Bursts {
        match self.is_sampled {
            true => Bursts::joining(self.steady().map(|step| step.host)),
            false => Bursts::joining([self.steady_time()].into_iter()),
        }
    }

    /// The steady step with the median wall time.
    pub fn typical(&self) -> &Step {
        let mut steps: Vec<_> = self.steady().collect();
        steps.sort_by_key(|step| step.wall_ns());
        steps[(steps.len() - 1) / 2]
    }

    /// The host's time from the first steady step to the last.
    pub fn steady_time(&self) -> Time {
        let (first, last) = (self.steady().next(), self.steady().last());
        let (first, last) = first.zip(last).expect("a track has a step");
        Time::between(first.host.start, last.host.end)
    }

    /// They cover the step's time exactly.
    pub fn phase_spans(&self, step: &Step) -> Vec<(Time, Phase)> {
        spans(&self.changes, step.time).collect()
    }

    /// Those that overlap `time`.
    pub fn stretches_in(&self, time: Time) -> &[Stretch] {
        let rest =
            &self.stretches[(self.stretches).partition_point(|it| it.time.end <= time.start)..];
        &rest[..rest.partition_point(|it| it.time.start < time.end)]
    }

    pub fn cause(&self, stretch: &Stretch) -> Option<Cause> {
        self.sites[stretch.site as usize].cause
    }

    /// The GPU's idle times in a step. Without a GPU, the stretches.
    pub fn gaps(&self, step: &Step) -> Vec<Gap> {
        let mut gaps = Vec::new();
        if step.gpu.is_none() {
            let stretches = self.stretches_in(step.time).iter();
            gaps.extend(stretches.map(|stretch| self.gap(stretch.time.within(step.time))));
            return gaps;
        }
        self.device.uses(|time, kind| {
            let time = time.within(step.time);
            if kind == Use::Idle && time.ns() > Some(0) {
                gaps.push(self.gap(time));
            }
        });
        gaps
    }

    /// It is put down to the stretch that fills much of it, or else to the wait that emptied the queue.
    fn gap(&self, time: Time) -> Gap {
        let stretches = self.stretches_in(time);
        let overlap = |stretch: &&Stretch| stretch.time.within(time).ns();
        let longest = stretches.iter().max_by_key(overlap);
        let wait = stretches.first().filter(|it| {
            it.time.start < time.start
                && matches!(self.cause(it), Some(Cause::HostSync | Cause::Copy))
        });
        let blamed = (longest.filter(|it| overlap(it) > time.ns().map(|ns| ns / 3))).or(wait);
        Gap {
            time,
            cause: blamed.map_or(Cause::LaunchBound, |it| {
                self.cause(it).unwrap_or(Cause::Straggler)
            }),
            site: blamed.map(|it| it.site),
            was_queued: self.device.was_queued(time),
        }
    }

    fn split(&mut self) {
        for step in &mut self.steps {
            for (time, phase) in spans(&self.changes, step.time) {
                step.phases[phase as usize] += time.end - time.start;
            }
        }
        let mut first = 0;
        self.device.uses(|time, kind| {
            while (self.steps.get(first)).is_some_and(|step| step.time.end <= time.start) {
                first += 1;
            }
            let steps = self.steps[first..].iter_mut();
            for step in steps.take_while(|step| step.time.start < time.end) {
                if let Some(gpu) = &mut step.gpu {
                    gpu[kind as usize] += time.within(step.time).ns().unwrap_or(0);
                }
            }
        });
    }

    fn count_overhead(&mut self, search: &Search) {
        let cost = search.process.about.overhead();
        if cost.operator == 0 && cost.scope == 0 && cost.launch == 0 {
            return;
        }
        let (mut in_step, mut in_stretch) = (0, 0);
        let mut charge = |at: u64, ns: u64| {
            if let Some(step) = holder(&mut self.steps, |it| it.host, at, &mut in_step) {
                step.overhead_ns = step.overhead_ns.saturating_add(ns).min(step.wall_ns());
            }
            if let Some(it) = holder(&mut self.stretches, |it| it.time, at, &mut in_stretch) {
                it.overhead_ns = it
                    .overhead_ns
                    .saturating_add(ns)
                    .min(it.time.end - it.time.start);
            }
        };
        for region in &search.process.regions {
            let is_scope = search.classes.get(region).is_scope;
            charge(
                region.time.start,
                if is_scope { cost.scope } else { cost.operator },
            );
        }
        // A graph is one launch.
        let work = search.process.work.iter().zip(&self.device.launches);
        for (_, &launch) in work.filter(|(work, _)| work.replayed_in.is_none()) {
            charge(launch, cost.launch);
        }
    }

    /// The warm-up is the first steps, as long as they are slower than the later ones or compile.
    fn mark_warmup(&mut self) {
        let walls: Vec<_> = self.steps.iter().map(Step::wall_ns).collect();
        let mut later = walls[walls.len() / 2..].to_vec();
        later.sort_unstable();
        let (usual, high) = (
            later[(later.len() - 1) / 2],
            later[(later.len() - 1) * 3 / 4],
        );
        let compiles = |step: &Step| {
            let mut stretches = self.stretches_in(step.host).iter();
            stretches.any(|stretch| self.cause(stretch) == Some(Cause::Compile))
        };
        let is_slow = |step: &Step| step.wall_ns() > high.saturating_add(usual / 4);
        let early = &self.steps[..COMPILED_BY.min(walls.len())];
        let mut count = early.iter().rposition(compiles).map_or(0, |last| last + 1);
        // Nothing marks the start of the first step, so it may be cut short.
        if !matches!(self.found_by, FoundBy::ProfilerStep | FoundBy::Every)
            && walls[0] < later[0] - later[0] / 10
        {
            count = count.max(1);
        }
        let rest = self.steps[count..].iter();
        count += rest
            .take_while(|step| is_slow(step) && !compiles(step))
            .count();
        // These are far apart, and only the first bears the start of the recording.
        if self.is_sampled {
            count = count.min(usize::from(!self.steps[0].is_extra));
        }
        for step in &mut self.steps[..count.min(walls.len() - 1)] {
            step.warmup = true;
        }
    }
}

/// The one of `items` whose time holds `at`. `next` is the first that ended after the last such moment.
fn holder<'a, T>(
    items: &'a mut [T],
    time: impl Fn(&T) -> Time,
    at: u64,
    next: &mut usize,
) -> Option<&'a mut T> {
    *next = search_near(items, *next, |item| time(item).end <= at);
    items.get_mut(*next).filter(|item| time(item).start <= at)
}

/// A host that never waits can queue many steps in the time that the GPU takes for one. Then a step
/// lasts until the GPU has finished it.
fn paced_by_gpu(steps: &[Time], device: &Device) -> Option<Vec<Time>> {
    let mut reached = 0;
    let paced = steps.iter().zip(device.finishes(steps)).map(|(step, end)| {
        Time::between(step.start.max(std::mem::replace(&mut reached, end)), end)
    });
    let paced: Vec<_> = paced.collect();
    let median = |times: &[Time]| {
        let mut walls: Vec<_> = times.iter().filter_map(|time| time.ns()).collect();
        walls.sort_unstable();
        walls[(walls.len() - 1) / 2]
    };
    (median(&paced) - median(&paced) / 5 > median(steps)).then_some(paced)
}

/// Cuts `time` where the phase changes.
fn spans(changes: &[(u64, Phase)], time: Time) -> impl Iterator<Item = (Time, Phase)> {
    let first = changes.partition_point(|change| change.0 <= time.start) - 1;
    let spans = (first..changes.len()).map(move |index| {
        let end = changes.get(index + 1).map_or(u64::MAX, |next| next.0);
        (Time::between(changes[index].0, end), changes[index].1)
    });
    let spans = spans.take_while(move |(span, _)| span.start < time.end);
    let spans = spans.map(move |(span, phase)| (span.within(time), phase));
    spans.filter(|(span, _)| span.start < span.end)
}

/// While the host waits for the GPU, the phase is that of the GPU's work.
fn splice(host: &[(u64, Phase)], gpu: &[(u64, Phase)], waits: &[Time]) -> Vec<(u64, Phase)> {
    let (mut changes, mut now) = (Vec::new(), 0);
    for &wait in waits.iter().chain([&Time::between(u64::MAX, u64::MAX)]) {
        let both = spans(host, Time::between(now, wait.start)).chain(spans(gpu, wait));
        changes.extend(both.map(|(time, phase)| (time.start, phase)));
        now = wait.end;
    }
    changes.dedup_by_key(|change| change.1);
    changes
}
