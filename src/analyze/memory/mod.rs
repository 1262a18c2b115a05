//! The peak of each device's memory, who holds it, and what grows.

mod curve;
mod growth;
mod history;
pub mod json;
mod kinds;
mod sites;

use std::cmp::Reverse;
use std::collections::BTreeMap;

pub use curve::Curve;
pub use growth::Growth;
pub use kinds::{ByKind, Kind};
pub use sites::Site;

use super::steps::{FoundBy, Phase, Step, Steps, Window};
use crate::protocol::note::{ENDED_ABRUPTLY, Topic};
use crate::protocol::records::Fact;
use crate::trace::{About, MemoryEvent, Process, Texts, Time, Trace};
use history::History;
use kinds::Course;
use sites::{Atlas, Sites};

const SEVERAL_LAYERS: &str = "(several layers)";

/// The blocks of one kind that were allocated at one site.
pub struct Holder {
    pub kind: Kind,
    pub site: Site,
    /// It lacks those of which only the allocator's total tells.
    pub blocks: u64,
    pub bytes: u64,
}

/// What was held right after one event.
pub struct Moment {
    pub time: u64,
    pub step: Option<usize>,
    pub phase: Phase,
    pub site: Site,
    pub allocated: u64,
    pub reserved: Option<u64>,
    /// Like `holders`, they add up to `allocated`.
    pub kinds: ByKind,
    /// Largest first.
    pub holders: Vec<Holder>,
}

pub struct Failure {
    pub bytes: u64,
    /// The request was granted, and was the last before the process died.
    pub is_a_kill: bool,
    /// Nothing was allocated afterwards.
    pub is_final: bool,
    /// All that failed, with this one, which is the last.
    pub count: usize,
    pub moment: Moment,
}

/// One process's memory on a GPU, or on the host.
pub struct Device {
    pub rank: Option<u64>,
    pub pid: Option<u64>,
    pub gpu: Option<u32>,
    pub peak: Moment,
    pub most_reserved: Option<u64>,
    pub failure: Option<Failure>,
    /// Largest first.
    pub growth: Vec<Growth>,
    pub curve: Curve,
}

impl Device {
    /// The one that the user needs explained.
    pub fn moment(&self) -> &Moment {
        let fatal = self.failure.as_ref().filter(|it| it.is_final);
        fatal.map_or(&self.peak, |it| &it.moment)
    }

    pub fn growth_per_step(&self) -> u64 {
        let each = self.growth.iter().map(|it| it.bytes_per_step);
        each.fold(0, u64::saturating_add)
    }
}

/// Those that ran out come first, then the GPUs, and then those with the higher peak.
#[derive(Default)]
pub struct Memory(pub Vec<Device>);

impl Memory {
    /// `windows` has one for each process that is not left out.
    pub fn of(trace: &Trace, steps: &Steps, windows: &[Option<Window>]) -> Self {
        let (mut all, mut atlas) = (Vec::new(), None);
        for (index, (process, window)) in trace.processes.iter().zip(windows).enumerate() {
            let (Some(window), false) = (window, process.memory.is_empty()) else {
                continue;
            };
            let track = steps
                .track(index)
                .filter(|it| it.found_by != FoundBy::Whole);
            let atlas = atlas.get_or_insert_with(|| Atlas::new(trace));
            let study = Study {
                process,
                texts: &trace.tables.texts,
                window,
                steps: track.map_or(&[], |it| &it.steps),
                passes: steps.passes(process),
                sites: atlas.sites(process, &trace.tables, steps.phases(index)),
            };
            let mut devices = BTreeMap::<_, Vec<_>>::new();
            for event in &process.memory {
                devices.entry(event.device).or_default().push(event);
            }
            let histories = devices.into_values().map(History::of);
            all.extend(histories.filter_map(|history| study.device(&history)));
        }
        let mut memory = Self(all);
        let [hosts, gpus] = [false, true].map(|it| memory.highest(it).unwrap_or(0));
        // Processes die of many causes, and Linux kills the largest for want of memory.
        let much = (hosts / 2).max(gpus / 10);
        memory.0.sort_by_key(|it| {
            let ran_out = (it.failure.as_ref())
                .filter(|it| it.is_final && (!it.is_a_kill || it.moment.allocated >= much));
            Reverse((
                ran_out.map(|it| !it.is_a_kill),
                it.gpu.is_some(),
                it.peak.allocated,
            ))
        });
        memory
    }

    /// The highest of any GPU, or without one of the host.
    pub fn peak_bytes(&self) -> Option<u64> {
        self.highest(true).or(self.highest(false))
    }

    /// The highest peak of any process, on a GPU or on the host.
    pub fn highest(&self, on_a_gpu: bool) -> Option<u64> {
        let such = self.0.iter().filter(|it| it.gpu.is_some() == on_a_gpu);
        such.map(|it| it.peak.allocated).max()
    }
}

/// A DataLoader may end its workers at any time.
fn is_recorded_to_its_death(about: &About) -> bool {
    let has = |topic| about.note(topic).is_some();
    let had_stopped = has(Topic::WindowClosed) || has(Topic::Window) && !has(Topic::WindowOpen);
    about.problems.iter().any(|it| it == ENDED_ABRUPTLY) && !had_stopped && !has(Topic::Worker)
}

struct Study<'a> {
    process: &'a Process,
    texts: &'a Texts,
    window: &'a Window<'a>,
    steps: &'a [Step],
    /// The backward passes, and the optimizers' steps.
    passes: [Vec<Time>; 2],
    sites: Sites<'a>,
}

impl Study<'_> {
    /// `None` if it held nothing in the window, and asked for nothing.
    fn device(&self, history: &History) -> Option<Device> {
        let (events, about) = (&history.events, &self.process.about);
        let is_inside = |event: &&MemoryEvent| self.window.has(event.time);
        let first = events.iter().position(is_inside)?;
        let inside = first.saturating_sub(1)..=events.iter().rposition(is_inside)?;
        let last = |fact| (first..=*inside.end()).rfind(|&index| events[index].fact == fact);
        let is_killed = is_recorded_to_its_death(about) && *inside.end() + 1 == events.len();
        let (gpu, allocated) = (events[0].device, last(Fact::Allocated));
        let refused = last(Fact::Failed);
        let killed = allocated.filter(|_| is_killed && gpu.is_none() && refused < allocated);
        let failed = killed.or(refused);
        let refusals = events.iter().filter(|it| it.fact == Fact::Failed);
        let death = is_killed.then(|| &events[killed.unwrap_or(*inside.end())]);
        let kinds = self.kinds(history, refusals.chain(death).map(|it| it.time).collect());

        let highest = inside
            .clone()
            .min_by_key(|&it| Reverse(history.levels[it].allocated))?;
        let peak = self.moment(history, &kinds, highest);
        let failure = failed.map(|index| Failure {
            bytes: events[index].bytes,
            is_a_kill: killed.is_some(),
            is_final: allocated <= failed,
            count: events[inside.clone()]
                .iter()
                .filter(|it| it.fact == Fact::Failed)
                .count(),
            moment: self.moment(history, &kinds, index),
        });
        let steady = self.steps.iter().find(|it| !it.warmup);
        let ends: Vec<_> = self.steps.iter().map(|it| it.host.end).collect();
        let fatal = failure
            .as_ref()
            .filter(|it| it.is_final)
            .map(|it| &it.moment);
        let step = self.step_at(fatal.unwrap_or(&peak).time);
        let (time, step) = match step.or(steady.filter(|_| fatal.is_none())) {
            Some(step) => (step.host, Some(step.index)),
            None => (
                Time::between(events[first].time, events[*inside.end()].time),
                None,
            ),
        };
        (peak.allocated > 0 || failure.is_some()).then(|| Device {
            rank: about.rank,
            pid: about.pid,
            gpu,
            most_reserved: history.levels[inside]
                .iter()
                .filter_map(|it| it.reserved)
                .max(),
            peak,
            failure,
            growth: growth::of(history, &kinds, &self.sites, &ends, self.texts),
            curve: curve::of(history, &kinds, time, step),
        })
    }

    fn kinds(&self, history: &History, cuts: Vec<u64>) -> Vec<Kind> {
        let named = history.events.iter();
        let named = named.filter(|it| matches!(it.fact, Fact::Gradient | Fact::OptimizerState));
        let [backwards, optimizer_steps] = self.passes.clone();
        let course = Course {
            backwards,
            optimizer_steps,
            steps: self.steps.iter().map(|it| it.host).collect(),
            censuses: named.map(|it| it.time).collect(),
            cuts,
        };
        let kind = |block| course.kind(block, history, &self.sites);
        history.blocks.iter().map(kind).collect()
    }

    fn step_at(&self, time: u64) -> Option<&Step> {
        let index = self.steps.partition_point(|it| it.host.end < time);
        self.steps.get(index).filter(|it| it.host.start <= time)
    }

    fn moment(&self, history: &History, kinds: &[Kind], index: usize) -> Moment {
        let (event, level) = (history.events[index], history.levels[index]);
        let mut sums = BTreeMap::<(Kind, Site), (u64, u64)>::new();
        let mut unseen = level.allocated;
        for (block, &kind) in history
            .blocks
            .iter()
            .zip(kinds)
            .filter(|it| it.0.is_held_after(index))
        {
            let mut site = self.sites.site(block.origin).clone();
            match block.purpose {
                _ if block.is_shared => site.layer = SEVERAL_LAYERS.into(),
                Some((_, Some(layer))) => site.layer = self.texts[layer].clone(),
                _ => {}
            }
            let sum = sums.entry((kind, site)).or_default();
            *sum = (sum.0 + 1, sum.1.saturating_add(block.bytes));
            unseen = unseen.saturating_sub(block.bytes);
        }
        if unseen > 0 {
            sums.entry((Kind::Earlier, Site::default())).or_default().1 += unseen;
        }
        let (mut by_kind, mut holders) = (ByKind::default(), Vec::new());
        for ((kind, site), (blocks, bytes)) in sums {
            by_kind[kind as usize] = by_kind[kind as usize].saturating_add(bytes);
            holders.push(Holder {
                kind,
                site,
                blocks,
                bytes,
            });
        }
        holders.sort_by_key(|it| Reverse(it.bytes));
        Moment {
            time: event.time,
            step: self.step_at(event.time).map(|it| it.index),
            phase: self.sites.phase(event),
            site: self.sites.site(Some(event)).clone(),
            allocated: level.allocated,
            reserved: level.reserved,
            kinds: by_kind,
            holders,
        }
    }
}
