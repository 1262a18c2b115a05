//! Finds where the steps of a process end.

use std::cmp::Reverse;
use std::fmt;

use foldhash::HashMap;

use super::kinds::Phase;
use super::outline::{Outline, sort_key};
use super::rhythm::{period, round_end};
use super::roles::{Classes, Role, folded};
use crate::support::glob::Patterns;
use crate::trace::{Id, Process, Region, Tables, Time, Work, WorkKind};

/// Of optimizers that take turns.
const LONGEST_CYCLE: usize = 8;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum FoundBy {
    /// The name of the first range that the user's pattern matches, or of the user's marks.
    Pattern(String),
    ProfilerStep,
    Optimizer,
    /// `--every` has timed them.
    Every,
    Range(String),
    /// The operators or kernels repeat.
    Rhythm,
    /// Nothing repeats, so one step stands for the whole trace.
    Whole,
}

impl FoundBy {
    /// How surely these are the steps of the job, and not the loop of one of its helpers.
    pub(super) fn weight(&self) -> u8 {
        match self {
            Self::Pattern(_) | Self::ProfilerStep | Self::Optimizer | Self::Every => 3,
            Self::Range(_) => 2,
            Self::Rhythm => 1,
            Self::Whole => 0,
        }
    }
}

impl fmt::Display for FoundBy {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(match self {
            Self::Pattern(name) | Self::Range(name) => name,
            Self::ProfilerStep => "ProfilerStep",
            Self::Optimizer => "optimizer steps",
            Self::Every => "--every",
            Self::Rhythm => "repeating work",
            Self::Whole => "nothing",
        })
    }
}

pub struct Bounds {
    pub found_by: FoundBy,
    pub thread: u32,
    /// In order and apart.
    pub steps: Vec<Time>,
}

pub struct Search<'a> {
    pub process: &'a Process,
    pub tables: &'a Tables,
    pub classes: &'a Classes,
    pub outline: &'a Outline,
}

impl Search<'_> {
    pub fn run(&self, marker: &Patterns) -> Option<Bounds> {
        if marker.is_set() {
            return self.by_pattern(marker);
        }
        if !self.process.about.steps.is_empty() {
            return self.by_step_times().or_else(|| self.whole());
        }
        let updates = self.outermost(Role::Optimizer);
        (self.by_marks())
            .or_else(|| self.by_profiler_step(&updates))
            .or_else(|| self.by_replay(&updates))
            .or_else(|| self.by_optimizer(&updates))
            .or_else(|| self.by_repeated_range())
            .or_else(|| self.by_operators())
            .or_else(|| self.by_kernels())
            .or_else(|| self.whole())
    }

    fn seen(&self) -> impl Iterator<Item = &Region> {
        self.outline.order.iter().map(|&id| self.process.region(id))
    }

    fn outermost(&self, role: Role) -> Vec<&Region> {
        let Outline { order, roles, .. } = self.outline;
        let found = order.iter().filter(|id| roles[id.index()] == role);
        apart(found.map(|&id| self.process.region(id)))
    }

    /// Those of the outline that start within `time`.
    fn during(&self, time: Time) -> &[Id<Region>] {
        let order = &self.outline.order;
        let before = |at| order.partition_point(|&id| self.process.region(id).time.start < at);
        &order[before(time.start)..before(time.end.max(time.start))]
    }

    fn name(&self, region: &Region) -> String {
        let marker = self.tables.marker(self.tables.label(region));
        match self.classes.role(region) {
            Role::Module => marker.name().to_owned(),
            _ => folded(marker.name()).into_owned(),
        }
    }

    fn by_pattern(&self, pattern: &Patterns) -> Option<Bounds> {
        let (regions, mut known) = (&self.process.regions, HashMap::default());
        let mut matches = |region: &Region| {
            let label = self.tables.label(region);
            let test = || pattern.match_any(&[self.tables.marker(label).name()]);
            label.kind.is_range()
                && !label.details.capture_only
                && *known.entry(label.pattern).or_insert_with(test)
        };
        let mut found: Vec<_> = regions.iter().filter(|it| matches(it)).collect();
        found.sort_by_key(|region| sort_key(region, self.classes));
        let ends = apart(found);
        self.ending_with(FoundBy::Pattern(self.name(ends.first()?)), &ends)
    }

    /// A step without records was dropped, or was cut out of an export.
    fn by_step_times(&self) -> Option<Bounds> {
        let recorded = (self.process.about.steps.iter()).filter(|it| it.recorded.is_so());
        let from = self.process.detail_from().unwrap_or(0);
        let mut steps = Vec::from_iter(recorded.map(|it| Time::between(it.start, it.end)));
        steps.retain(|&time| time.start >= from && !self.during(time).is_empty());
        // The last range of a step is the optimizer's, or the program's mark.
        let ending = self
            .during(*steps.first()?)
            .iter()
            .map(|&id| self.process.region(id));
        let ending =
            ending.filter(|it| matches!(self.classes.role(it), Role::Optimizer | Role::StepMark));
        Some(Bounds {
            found_by: FoundBy::Every,
            thread: busiest(ending).or_else(|| busiest(self.seen()))?,
            steps,
        })
    }

    /// Each `optrace.step()` ends a step, but for one that comes before all work.
    fn by_marks(&self) -> Option<Bounds> {
        let marks = self.outermost(Role::StepMark);
        let before = self.during(Time::between(0, marks.first()?.time.start));
        let first = self
            .first_of_a_step(before)
            .or(before.first().map(|&id| self.process.region(id)));
        let ends = marks.iter().map(|mark| mark.time.end);
        let bounds: Vec<_> = first
            .map(|it| it.time.start)
            .into_iter()
            .chain(ends)
            .collect();
        (bounds.len() > 1).then(|| Bounds {
            found_by: FoundBy::Pattern(self.name(marks[0])),
            thread: marks[0].thread,
            steps: bounds
                .windows(2)
                .map(|it| Time::between(it[0], it[1]))
                .collect(),
        })
    }

    /// What comes before it builds the model.
    fn first_of_a_step(&self, among: &[Id<Region>]) -> Option<&Region> {
        let begins = |&&id: &&Id<Region>| {
            self.outline.phases[id.index()] == Phase::Forward
                || self.classes.role(self.process.region(id)) == Role::Loader
        };
        among.iter().find(begins).map(|&id| self.process.region(id))
    }

    fn by_profiler_step(&self, updates: &[&Region]) -> Option<Bounds> {
        let mut steps = self.outermost(Role::ProfilerStep);
        // The profiler opens one more as the loop ends.
        let size = |step: &Region| self.during(step.time).len();
        if let [.., before, last] = steps[..]
            && 10 * size(last) < size(before).max(11)
            && size(before) > 1
        {
            steps.pop();
        }
        // A program may run torch.profiler for a few of its steps.
        let (first, last) = (steps.first()?.time, steps.last()?.time);
        let is_outside = |it: &&&Region| !(first.start..last.end).contains(&it.time.start);
        let outside = updates.iter().filter(is_outside).count();
        (outside <= 1).then(|| Bounds {
            found_by: FoundBy::ProfilerStep,
            thread: steps[0].thread,
            steps: steps.iter().map(|step| step.time).collect(),
        })
    }

    /// A step that is captured whole calls its optimizer only until then.
    fn by_replay(&self, updates: &[&Region]) -> Option<Bounds> {
        let last = updates.last()?.time.end;
        let mut replays = self.outermost(Role::Replay);
        replays.retain(|replay| replay.time.start > last);
        (replays.len() >= updates.len().max(3)).then_some(())?;
        self.ending_with(FoundBy::Range(self.name(replays[0])), &replays)
    }

    fn by_optimizer(&self, updates: &[&Region]) -> Option<Bounds> {
        let is_of_model = |id: &Id<Region>| {
            matches!(
                self.outline.phases[id.index()],
                Phase::Forward | Phase::Backward
            )
        };
        let has_model = self.outline.order.iter().any(is_of_model);
        // Optimizers with no use of the model between them make one update.
        let mut ends: Vec<&Region> = Vec::new();
        for &update in updates {
            let since = ends.last().map_or(0, |last| last.time.end);
            let between = self.during(Time::between(since, update.time.end));
            if has_model && !between.iter().any(is_of_model) {
                ends.pop();
            }
            ends.push(update);
        }
        if let [only] = ends[..] {
            let before = self.during(Time::between(0, only.time.end));
            let is_backward = |id: &Id<Region>| self.outline.phases[id.index()] == Phase::Backward;
            before.iter().any(is_backward).then_some(())?;
        }
        // Those that take turns, as in a GAN, differ in their lines or in their sizes.
        let call = |update: &&Region| {
            let marker = self.tables.marker(self.tables.label(update));
            (self.name(update), marker.innermost().location)
        };
        let size = |update: &&Region| self.during(update.time).len();
        let cycle = period(&Vec::from_iter(ends.iter().map(call)), LONGEST_CYCLE)
            .filter(|&cycle| cycle > 1)
            .or_else(|| period(&Vec::from_iter(ends.iter().map(size)), 2))
            .unwrap_or(1);
        let ends: Vec<_> = ends.into_iter().skip(cycle - 1).step_by(cycle).collect();
        self.ending_with(FoundBy::Optimizer, &ends)
    }

    /// Of the outermost ranges that repeat, the one that takes the most time. Backward comes first.
    fn by_repeated_range(&self) -> Option<Bounds> {
        let (mut names, mut groups) = (HashMap::default(), HashMap::default());
        let mut repeats: Vec<Vec<&Region>> = Vec::new();
        for region in self.seen() {
            let role = self.classes.role(region);
            if role.holds_python() || role == Role::Replay {
                let group = *groups.entry(region.label).or_insert_with(|| {
                    let layer = self.tables.label(region).details.layer;
                    let next = names.len();
                    *names.entry((self.name(region), layer)).or_insert(next)
                });
                repeats.resize(names.len(), Vec::new());
                repeats[group].push(region);
            }
        }
        let repeats: Vec<_> = repeats.into_iter().map(apart).collect();
        let all_ns = repeats.iter().map(|group| total_ns(group)).max()?;
        let is_loop = |group: &&Vec<&Region>| {
            let outer = |it: &Region| {
                it.parent
                    .map(|id| self.classes.role(self.process.region(id)))
            };
            // A module that one call of the model uses twice is no loop.
            let is_part = outer(group[0]) == Some(Role::Module) && total_ns(group) < all_ns / 2;
            group.len() >= 2 && !is_part && total_ns(group) >= all_ns / 20
        };
        let loops = repeats.iter().filter(|it| !it.is_empty()).filter(is_loop);
        let best = loops.max_by_key(|group| {
            let is_backward = self.classes.role(group[0]) == Role::Backward;
            (group.len() > 2, is_backward, total_ns(group))
        })?;
        self.ending_with(FoundBy::Range(self.name(best[0])), best)
    }

    fn by_operators(&self) -> Option<Bounds> {
        let thread = busiest(self.seen())?;
        let ranges = || {
            let is_range = |it: &&Region| self.tables.label(it).kind.is_range();
            (self.seen().filter(is_range)).filter(move |it| it.thread == thread)
        };
        let last = round_end(ranges().map(|it| it.label))?;
        let ends = apart(ranges().filter(|it| it.label == last));
        self.in_rhythm(thread, ends.iter().map(|it| it.time.end).collect())
    }

    /// For a trace of kernels alone.
    fn by_kernels(&self) -> Option<Bounds> {
        (self.seen().all(|it| !self.tables.label(it).kind.is_range())).then_some(())?;
        let kernels = self.process.work.iter().filter(|work| {
            self.tables.activity(work).kind == WorkKind::Kernel && work.time.ns() > Some(0)
        });
        let mut kernels: Vec<_> = kernels.collect();
        kernels.sort_by_key(|work| work.time.start);
        let name = |work: &Work| self.tables.activity(work).name;
        let last = round_end(kernels.iter().copied().map(name))?;
        kernels.retain(|work| name(work) == last);
        let mut ends: Vec<_> = kernels.iter().map(|work| work.time.end).collect();
        ends.sort_unstable();
        self.in_rhythm(kernels[0].thread, ends)
    }

    /// Nothing tells where the first round begins, so it is left out. Rounds of unlike lengths are more
    /// likely the layers of one step.
    fn in_rhythm(&self, thread: u32, ends: Vec<u64>) -> Option<Bounds> {
        let mut lengths: Vec<_> = ends.windows(2).map(|pair| pair[1] - pair[0]).collect();
        lengths.sort_unstable();
        let fifth = |count: usize| lengths[(lengths.len() - 1) * count / 5];
        let steps = ends.windows(2).map(|pair| Time::between(pair[0], pair[1]));
        (lengths.len() > 1 && fifth(4) / 2 <= fifth(1)).then(|| Bounds {
            found_by: FoundBy::Rhythm,
            thread,
            steps: steps.collect(),
        })
    }

    fn whole(&self) -> Option<Bounds> {
        let mut span = self.process.span()?;
        if self.classes.have_capture_only() {
            span.start = self.seen().next()?.time.start;
        }
        Some(Bounds {
            found_by: FoundBy::Whole,
            thread: busiest(self.seen()).unwrap_or(0),
            steps: vec![Some(span).filter(|span| span.ns() > Some(0))?],
        })
    }

    /// Each step runs from the end of one range to the end of the next.
    fn ending_with(&self, found_by: FoundBy, ends: &[&Region]) -> Option<Bounds> {
        let first = ends.first()?;
        let mut start = first.time.start;
        if matches!(self.classes.role(first), Role::Optimizer | Role::Backward) {
            let found = self.first_of_a_step(self.during(Time::between(0, start)));
            start = found.map_or(start, |region| region.time.start);
        }
        let steps = ends.iter().map(|region| {
            let end = region.time.end;
            Time::between(std::mem::replace(&mut start, end), end)
        });
        Some(Bounds {
            found_by,
            thread: first.thread,
            steps: steps.collect(),
        })
    }
}

fn total_ns(regions: &[&Region]) -> u64 {
    regions.iter().filter_map(|it| it.time.ns()).sum()
}

/// The thread that has the most of them.
fn busiest<'a>(regions: impl Iterator<Item = &'a Region>) -> Option<u32> {
    let mut counts = HashMap::<u32, usize>::default();
    regions.for_each(|region| *counts.entry(region.thread).or_default() += 1);
    let most = counts
        .into_iter()
        .max_by_key(|&(thread, count)| (count, Reverse(thread)));
    most.map(|(thread, _)| thread)
}

/// Of regions in order, those on the busiest thread that overlap no earlier one.
fn apart<'a>(regions: impl IntoIterator<Item = &'a Region>) -> Vec<&'a Region> {
    let mut regions: Vec<_> = regions.into_iter().collect();
    let (thread, mut reached) = (busiest(regions.iter().copied()), 0);
    regions.retain(|region| {
        let time = region.time;
        let is_kept =
            Some(region.thread) == thread && reached <= time.start && time.start < time.end;
        reached = if is_kept { time.end } else { reached };
        is_kept
    });
    regions
}
