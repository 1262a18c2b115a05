//! The GPU's side of a process: its work in order, with the time of each launch.

use foldhash::HashMap;

use super::kinds::{Phase, Use};
use super::roles::is_collective_kernel;
use crate::trace::{Id, Process, RegionKind, Tables, Time, Work, WorkKind};

/// A longer gap before work with no known launch is the host's doing.
const QUEUE_GAP_NS: u64 = 10_000;
/// A launch that much before the one ahead of it on its stream is a graph's capture.
const MOST_DISORDER_NS: u64 = 1_000_000;

/// A kernel, copy or fill that took time.
#[derive(Debug, Clone, Copy)]
pub struct Job {
    pub time: Time,
    pub work: Id<Work>,
    pub kind: Use,
}

#[derive(Default)]
pub struct Device {
    /// By start.
    pub jobs: Vec<Job>,
    /// By work. Without launch calls, it is the end of the owner, or the work's start if that is earlier.
    pub launches: Vec<u64>,
}

impl Device {
    pub fn of(process: &Process, tables: &Tables) -> Self {
        let (mut device, mut kinds) = (Self::default(), HashMap::default());
        device.launches.reserve_exact(process.work.len());
        device.jobs.reserve_exact(process.work.len());
        for (index, work) in process.work.iter().enumerate() {
            device.launches.push(launch(work, process, tables));
            let kind = kinds
                .entry(work.activity)
                .or_insert_with(|| kind(work, tables));
            if let Some(kind) = kind.filter(|_| work.time.ns() > Some(0)) {
                device.jobs.push(Job {
                    time: work.time,
                    work: Id::new(index),
                    kind,
                });
            }
        }
        device.jobs.sort_by_key(|job| job.time.start);
        device.guess_launches(process, tables);
        device
    }

    /// Work whose launch is not known was either queued with that before it, or launched as it started.
    fn guess_launches(&mut self, process: &Process, tables: &Tables) {
        let mut streams = HashMap::<_, (u64, u64)>::default();
        for job in &self.jobs {
            let work = &process.work[job.work.index()];
            let (activity, launch) = (tables.activity(work), &mut self.launches[job.work.index()]);
            let (ahead, reached) = streams
                .entry((activity.agent, activity.stream))
                .or_default();
            if work.launch.is_none() || *launch < ahead.saturating_sub(MOST_DISORDER_NS) {
                let was_queued =
                    *ahead > 0 && job.time.start.saturating_sub(*reached) < QUEUE_GAP_NS;
                *launch = if was_queued { *ahead } else { job.time.start };
            }
            (*ahead, *reached) = (*launch, job.time.end);
        }
    }

    pub fn launch(&self, job: &Job) -> u64 {
        self.launches[job.work.index()]
    }

    /// Whether the work after an idle time was launched before it, or long before its end.
    pub fn was_queued(&self, gap: Time) -> bool {
        let next = self.jobs.partition_point(|job| job.time.start < gap.end);
        let early = (gap.end - gap.start).div_ceil(2).max(10 * QUEUE_GAP_NS);
        let launch = self.jobs.get(next).map(|job| self.launch(job));
        launch.is_some_and(|launch| launch < gap.start || launch < gap.end.saturating_sub(early))
    }

    /// For each step, when all work that was launched before its end had finished, or else that end.
    pub fn finishes(&self, steps: &[Time]) -> Vec<u64> {
        let mut finishes: Vec<u64> = steps.iter().map(|step| step.end).collect();
        for job in &self.jobs {
            let step = steps.partition_point(|step| step.end < self.launch(job));
            if let Some(finish) = finishes.get_mut(step) {
                *finish = job.time.end.max(*finish);
            }
        }
        for index in 1..finishes.len() {
            finishes[index] = finishes[index].max(finishes[index - 1]);
        }
        finishes
    }

    /// All time from 0 on, in order, each stretch with the first use that it has.
    pub fn uses(&self, mut take: impl FnMut(Time, Use)) {
        let (mut now, mut reached) = (0, [0, 0, 0, u64::MAX]);
        let mut advance = |to: u64, reached: &[u64; 4]| {
            for kind in Use::ALL {
                let end = reached[kind as usize].min(to);
                if end > now {
                    take(Time::between(std::mem::replace(&mut now, end), end), kind);
                }
            }
        };
        for job in &self.jobs {
            advance(job.time.start, &reached);
            reached[job.kind as usize] = job.time.end.max(reached[job.kind as usize]);
        }
        advance(u64::MAX, &reached);
    }

    /// When the GPU began to work for another phase. `phases` are those of the regions.
    pub fn phase_changes(&self, process: &Process, phases: &[Phase]) -> Vec<(u64, Phase)> {
        let mut changes = vec![(0, Phase::Other)];
        for job in &self.jobs {
            let launch = process.work[job.work.index()].launch;
            let phase = launch.map_or(Phase::Other, |id| phases[id.index()]);
            if changes.last().is_some_and(|last| last.1 != phase) {
                changes.push((job.time.start, phase));
            }
        }
        changes
    }

    /// The times in which it was busy, bridging the gaps of queued work.
    pub fn busy(&self) -> Vec<Time> {
        let mut busy: Vec<Time> = Vec::new();
        for job in &self.jobs {
            match busy.last_mut() {
                Some(last) if job.time.start.saturating_sub(last.end) < QUEUE_GAP_NS => {
                    last.end = last.end.max(job.time.end);
                }
                _ => busy.push(job.time),
            }
        }
        busy
    }
}

fn launch(work: &Work, process: &Process, tables: &Tables) -> u64 {
    let Some(region) = work
        .replayed_in
        .or(work.launch)
        .map(|id| process.region(id))
    else {
        return work.time.start;
    };
    match tables.label(region).kind {
        RegionKind::Call(_) => region.time.start,
        // Before the end, which may be that of the step too.
        _ => (region.time.end.saturating_sub(1).min(work.time.start)).max(region.time.start),
    }
}

fn kind(work: &Work, tables: &Tables) -> Option<Use> {
    let activity = tables.activity(work);
    match activity.kind {
        WorkKind::Kernel if is_collective_kernel(&tables.texts[activity.name]) => {
            Some(Use::Communication)
        }
        WorkKind::Kernel => Some(Use::Compute),
        WorkKind::Copy | WorkKind::Fill => Some(Use::Copy),
        WorkKind::Allocation | WorkKind::Scratch => None,
    }
}
