//! Finds the steps of each process, and splits their time. `docs/slow-steps.md` gives the rules.

mod bounds;
mod copies;
mod device;
mod host;
mod kinds;
mod outline;
mod rhythm;
mod roles;
mod sampled;
mod select;
mod sites;
mod track;
mod waits;

use std::ops::Range;

use anyhow::{Result, bail};
use foldhash::HashMap;

pub use bounds::FoundBy;
pub use copies::SKEW_NS;
pub use device::Job;
pub use host::{Stretch, TIME_SLICE_NS};
pub use kinds::{Cause, Phase, Use};
pub use roles::{is_collective_kernel, is_line};
pub use select::{Choice, Selection, Window};
pub use sites::Site;
pub use track::{Gap, Step, Track};
pub use waits::HostSyncs;

use crate::protocol::note::Topic;
use crate::support::threads;
use crate::trace::{Id, Process, Region, Time, Trace};
use bounds::Search;
use device::Device;
use outline::Outline;
use roles::{Classes, Role};
use sampled::Bursts;
use sites::Sites;

#[derive(Default)]
pub struct Steps {
    /// By rank. Processes that only help, such as a DataLoader's workers, have none.
    pub tracks: Vec<Track>,
    /// By process and region.
    phases: Vec<Vec<Phase>>,
    /// By process, into `tracks`.
    track_of: HashMap<usize, usize>,
    classes: Classes,
    /// Of the process that has the most, before any were selected.
    most: usize,
    /// That of all tracks, here and in the trace's other parts.
    weight: Weight,
    /// Only other parts of the trace have tracks, and those have steps.
    are_elsewhere: bool,
}

/// How surely a track is of the job: by what found its steps, and then by whether it has GPU work.
pub type Weight = Option<(u8, bool)>;

/// The mean of some steps. Both lists add up to `wall_ns`.
#[derive(Debug, Clone, Copy)]
pub struct Split {
    pub wall_ns: u64,
    pub phases: [u64; 5],
    pub gpu: Option<[u64; 4]>,
    pub overhead_ns: u64,
}

impl Steps {
    /// `windows` has, for each process, the time in which a step must lie; `None` leaves it out.
    pub fn of(trace: &Trace, choice: &Choice, windows: &[Option<Range<u64>>]) -> Self {
        Self::of_part(trace, choice, windows, None)
    }

    /// `others` is the best weight in the other parts of the trace.
    pub fn of_part(
        trace: &Trace,
        choice: &Choice,
        windows: &[Option<Range<u64>>],
        others: Weight,
    ) -> Self {
        threads::prepare();
        let (tables, classes) = (&trace.tables, Classes::of(&trace.tables));
        let found = trace.processes.iter().enumerate().map(|(index, process)| {
            let (mut outline, device) = rayon::join(
                || Outline::of(process, &classes),
                || Device::of(process, tables),
            );
            if process.about.note(Topic::Worker).is_some() {
                outline.phases.fill(Phase::Input);
                return (outline.phases, None);
            }
            let search = Search {
                process,
                tables,
                classes: &classes,
                outline: &outline,
            };
            let bounds = windows[index]
                .as_ref()
                .and_then(|_| search.run(&choice.marker));
            let track = bounds.map(|bounds| Track::new(index, &search, bounds, device));
            (outline.phases, track)
        });
        let (phases, tracks): (Vec<_>, Vec<_>) = found.unzip();
        let mut tracks: Vec<Track> = tracks.into_iter().flatten().collect();
        let weight = |track: &Track| (track.found_by.weight(), !track.device.jobs.is_empty());
        let best = tracks.iter().map(weight).max().max(others);
        tracks.retain(|track| Some(weight(track)) == best);
        let are_elsewhere =
            tracks.is_empty() && best.is_some_and(|it| it.0 > FoundBy::Whole.weight());
        let found = tracks
            .iter()
            .filter(|track| track.found_by != FoundBy::Whole);
        let most = found
            .filter_map(|track| Some(track.steps.last()?.index + 1))
            .max();
        for track in &mut tracks {
            let window = windows[track.process].clone().unwrap_or_default();
            track.steps.retain(|step| {
                let is_selected = match choice.selection {
                    Some(Selection::Steady) => !step.warmup,
                    Some(Selection::Between(first, last)) => (first..=last).contains(&step.index),
                    None => true,
                };
                is_selected && window.start <= step.host.start && step.host.end <= window.end
            });
        }
        tracks.retain(|track| !track.steps.is_empty());
        let mut steps = Self {
            tracks,
            track_of: HashMap::default(),
            phases,
            classes,
            most: most.unwrap_or(0),
            weight: best,
            are_elsewhere,
        };
        steps.sort();
        steps
    }

    pub fn weight(&self) -> Weight {
        self.weight
    }

    /// Keeps the steps, and drops all that follows single records.
    pub fn shed(&mut self) {
        (self.phases, self.classes) = Default::default();
        self.tracks.iter_mut().for_each(Track::shed);
    }

    /// Adds the steps of a part whose first process is `first`. [`Self::sort`] must follow the last.
    pub fn absorb(&mut self, mut other: Self, first: usize) {
        (other.tracks.iter_mut()).for_each(|track| track.process += first);
        self.tracks.append(&mut other.tracks);
        self.most = self.most.max(other.most);
    }

    pub fn sort(&mut self) {
        (self.tracks).sort_by_key(|track| (track.rank.is_none(), track.rank));
        self.track_of = self.tracks.iter().map(|it| it.process).zip(0..).collect();
    }

    /// Of each region. Work has the phase of its launch.
    pub fn phases(&self, process: usize) -> &[Phase] {
        &self.phases[process]
    }

    pub fn track(&self, process: usize) -> Option<&Track> {
        self.track_of.get(&process).map(|&own| &self.tracks[own])
    }

    /// When its backward passes ran, and its optimizers' steps. Each list is in order and apart.
    pub fn passes(&self, process: &Process) -> [Vec<Time>; 2] {
        [[Role::Backward, Role::Node], [Role::Optimizer; 2]].map(|roles| {
            let all = process
                .regions
                .iter()
                .filter(|it| roles.contains(&self.classes.role(it)));
            let mut times: Vec<_> = all.map(|it| it.time).collect();
            times.sort_unstable_by_key(|it| it.start);
            times.dedup_by(|next, last| {
                let overlaps = next.start <= last.end;
                last.end = last.end.max(if overlaps { next.end } else { 0 });
                overlaps
            });
            times
        })
    }

    pub fn are_found(&self) -> bool {
        self.are_elsewhere || (self.tracks.iter()).any(|track| track.found_by != FoundBy::Whole)
    }

    pub fn steady(&self) -> impl Iterator<Item = &Step> + Clone {
        self.tracks.iter().flat_map(Track::steady)
    }

    /// Of the steady steps, sorted.
    pub fn walls(&self) -> Vec<u64> {
        let mut walls: Vec<_> = self.steady().map(Step::wall_ns).collect();
        walls.sort_unstable();
        walls
    }

    pub fn median_ns(&self) -> Option<u64> {
        let walls = self.walls();
        let high = *walls.get(walls.len() / 2)?;
        Some(high.midpoint(walls[(walls.len() - 1) / 2]))
    }

    /// Of the steady steps.
    pub fn split(&self) -> Option<Split> {
        Split::of(self.steady())
    }

    /// Refuses a choice that leaves no step.
    pub fn check(&self, choice: &Choice) -> Result<()> {
        let is_chosen = choice.marker.is_set() || choice.selection.is_some();
        match self.most {
            _ if self.are_found() || !is_chosen => Ok(()),
            0 if choice.marker.is_set() => bail!("--step matches the name of no range"),
            0 => bail!("the trace has no steps to select; --step names the range that ends one"),
            most => bail!(
                "the filters leave none of the trace's steps, 0 to {}",
                most - 1
            ),
        }
    }

    /// Cuts a process's `time` to the selected steps, in which a helper follows the process that it works
    /// for. With `steady` it is cut to the steady ones among them, and a helper has none.
    pub fn window(
        &self,
        trace: &Trace,
        process: usize,
        time: Range<u64>,
        steady: bool,
    ) -> Option<Window<'_>> {
        let about = &trace.processes[process].about;
        let own = self.track(process);
        let is_served = |track: &&Track| {
            let other = &trace.processes[track.process].about;
            (&other.host, &other.run) == (&about.host, &about.run)
                && (about.rank.is_none() || other.rank == about.rank)
        };
        let track = own.or_else(|| self.tracks.iter().filter(|_| !steady).find(is_served))?;
        let all = Time::between(track.steps[0].host.start, track.steps.last()?.host.end);
        let host = match steady {
            true => track.steady_times(),
            false => Bursts::joining([all].into_iter()),
        };
        Some(Window {
            time,
            steps: Some((host, own.map_or(&[], |track| &track.device.launches))),
        })
    }

    /// `windows` has one for each process that is not left out.
    pub fn host_syncs(&self, trace: &Trace, windows: &[Option<Window>]) -> HostSyncs {
        let mut all = HostSyncs::new();
        for (process, window) in trace.processes.iter().zip(windows) {
            if let Some(window) = window {
                waits::count(process, &trace.tables, &self.classes, window, &mut all);
            }
        }
        all
    }

    /// Where in the program these regions of a track are: all the sites, and the index of each region's.
    pub fn locate(
        &self,
        trace: &Trace,
        track: &Track,
        regions: &[Id<Region>],
    ) -> (Vec<Site>, Vec<u32>) {
        let mut sites = Sites::new(
            &trace.processes[track.process],
            &trace.tables,
            &self.classes,
        );
        let indices = regions.iter().map(|&id| sites.of_region(None, id, id));
        let indices = indices.collect();
        (sites.all, indices)
    }
}

impl Split {
    pub fn of<'a>(steps: impl Iterator<Item = &'a Step> + Clone) -> Option<Self> {
        let count = Some(steps.clone().count() as u128).filter(|&count| count > 0)?;
        let phases = means(steps.clone().map(|step| step.phases), count);
        let has_gpu = steps.clone().all(|step| step.gpu.is_some());
        Some(Self {
            wall_ns: phases.iter().sum(),
            phases,
            gpu: has_gpu.then(|| means(steps.clone().filter_map(|step| step.gpu), count)),
            overhead_ns: means(steps.map(|step| [step.overhead_ns]), count)[0],
        })
    }
}

/// Rounded so that they add up to the mean of the sums.
fn means<const N: usize>(rows: impl Iterator<Item = [u64; N]>, count: u128) -> [u64; N] {
    let mut sums = [0_u128; N];
    for row in rows {
        (sums.iter_mut().zip(row)).for_each(|(sum, ns)| *sum += u128::from(ns));
    }
    let mut total = 0;
    sums.map(|sum| {
        total += sum;
        (total / count - (total - sum) / count) as u64
    })
}
