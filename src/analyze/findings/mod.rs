//! Says what makes a step slow, and what a fix could gain. `docs/slow-steps.md` gives the method.

mod replay;
mod slow_operators;
mod suspects;
mod words;

use std::cmp::Reverse;
use std::collections::BTreeMap;

use rayon::prelude::*;

use super::roofline::Runs;
use super::steps::{Cause, FoundBy, Job, Site, Split, Steps, TIME_SLICE_NS, Track, Use};
use crate::support::terminal::count;
use crate::trace::{Id, Region, Time, Trace};
use replay::Replay;
use suspects::{Sums, Suspect, common_layer};

/// A gain is worth a finding from this share of the step, and from this time.
const LEAST_SHARE: f64 = 0.03;
const LEAST_NS: f64 = 100_000.0;
/// Each costs one replay.
const MOST_SUSPECTS: usize = 12;

#[derive(Debug, Clone)]
pub struct Finding {
    pub cause: Cause,
    /// The rank at fault; `None` if all are.
    pub rank: Option<u64>,
    pub layer: Option<String>,
    /// The user's own line, or else the library's.
    pub location: Option<String>,
    /// Only if it is another.
    pub library_location: Option<String>,
    /// The most that a fix could save in one step.
    pub gain_ns: u64,
    pub text: String,
    pub advice: String,
}

/// Those of one process, by itself.
pub fn of_track(trace: &Trace, steps: &Steps, track: &Track, runs: &Runs) -> Vec<Finding> {
    Trial::new(trace, steps, track).findings(runs)
}

/// Largest first. `own` is by process, and `others` are those that compare the ranks.
pub fn join(steps: &Steps, own: &[Vec<Finding>], others: Vec<Finding>) -> Vec<Finding> {
    let mut same: BTreeMap<_, Vec<&Finding>> = BTreeMap::new();
    for finding in steps.tracks.iter().flat_map(|track| &own[track.process]) {
        let what = (finding.location.is_none() || finding.cause == Cause::SlowOperator)
            .then(|| finding.text.split(' ').next());
        let key = (
            finding.cause,
            &finding.location,
            &finding.library_location,
            what,
        );
        same.entry(key).or_default().push(finding);
    }
    let merged = same
        .into_values()
        .map(|group| merge(group, steps.tracks.len()));
    let mut findings: Vec<_> = merged.collect();
    // Mending one rank gains nothing beyond the time that the others wait for it.
    for straggler in others.iter().filter(|it| it.cause == Cause::Straggler) {
        for own in findings.iter_mut().filter(|it| it.rank == straggler.rank) {
            own.gain_ns = own.gain_ns.min(straggler.gain_ns);
        }
    }
    findings.extend(others);
    findings.sort_by_key(|finding| (Reverse(finding.gain_ns), finding.cause));
    findings
}

/// One finding out of those of several processes.
fn merge(mut group: Vec<&Finding>, tracks: usize) -> Finding {
    group.sort_by_key(|finding| Reverse(finding.gain_ns));
    let (worst, middle) = (group[0], group[group.len() / 2]);
    if tracks > 1 && group.len() >= tracks && middle.gain_ns >= worst.gain_ns / 2 {
        return Finding {
            rank: None,
            ..middle.clone()
        };
    }
    worst.clone()
}

struct Trial<'a> {
    trace: &'a Trace,
    steps: &'a Steps,
    track: &'a Track,
    replay: Replay,
    /// The time of each step without the recording's overhead.
    usual: Vec<f64>,
    least_ns: f64,
}

impl<'a> Trial<'a> {
    fn new(trace: &'a Trace, steps: &'a Steps, track: &'a Track) -> Self {
        let replay = match track.is_sampled {
            true => Replay::of(&track.without_gaps()),
            false => Replay::of(track),
        };
        let wall_ns = Split::of(track.steady()).map_or(0, |split| split.wall_ns);
        Self {
            trace,
            steps,
            track,
            usual: replay.run(&[], replay.own_share),
            replay,
            least_ns: LEAST_NS.max(LEAST_SHARE * wall_ns as f64),
        }
    }

    fn findings(&self, runs: &Runs) -> Vec<Finding> {
        let all = suspects::of(self.trace, self.track);
        let tried = all
            .iter()
            .filter(|it| !self.is_noise(it))
            .take(MOST_SUSPECTS);
        let tried = Vec::from_iter(tried.filter(|it| !self.is_too_short(it))).into_par_iter();
        let mut gains: Vec<_> = tried.map(|it| (it.clone(), self.gain(it))).collect();
        for cause in [Cause::HostSync, Cause::Copy] {
            self.join_waits(cause, &all, &mut gains);
        }
        gains.retain(|(_, gain)| *gain >= self.least_ns);
        let findings = gains.into_iter().map(|(suspect, gain)| {
            let words = words::of_suspect(&suspect, self.count());
            self.finding(suspect.cause, suspect.site, gain, words)
        });
        let findings = findings.chain(self.launch_bound(&all));
        findings.chain(self.slow_operators(runs)).collect()
    }

    /// Of the steady steps, if there are steps.
    fn count(&self) -> Option<u64> {
        (self.track.found_by != FoundBy::Whole).then_some(self.usual.len() as u64)
    }

    /// On a busy machine the host loses its core now and then, at any line.
    fn is_noise(&self, suspect: &Suspect) -> bool {
        let sums = suspect.sums;
        suspect.cause == Cause::HostCode
            && 2 * sums.count <= self.usual.len() as u64
            && sums.ns / sums.count < TIME_SLICE_NS
    }

    /// No fix gains more than the time that it takes out. Waits are tried all the same, as they may be joined.
    fn is_too_short(&self, suspect: &Suspect) -> bool {
        let ns = suspect.sums.ns as f64 / self.usual.len() as f64;
        // The half allows for the steps that `saving` leaves out.
        matches!(suspect.cause, Cause::HostCode | Cause::Input) && ns < self.least_ns / 2.0
    }

    /// What operators could gain at their roofs. The replay spreads each one's saving over all GPU work.
    fn slow_operators(&self, runs: &Runs) -> Vec<Finding> {
        let gpu_ns: u64 = (self.track.steady().filter_map(|it| it.gpu))
            .map(|uses| uses.iter().sum::<u64>() - uses[Use::Idle as usize])
            .sum();
        let all = slow_operators::of(self.trace, self.track, runs).into_iter();
        let gains = all.map(|it| {
            let gain = match gpu_ns {
                0 => it.spare_ns() / self.usual.len() as f64,
                _ => {
                    let pace = (1.0 - it.spare_ns() / gpu_ns as f64).max(0.0);
                    saving(
                        &self.usual,
                        &self.replay.run_at(&[], self.replay.own_share, pace),
                        false,
                    )
                }
            };
            (it, gain)
        });
        let worthy = gains.take_while(|(_, gain)| *gain >= self.least_ns);
        let finding = |(slow, gain): (slow_operators::Slow, f64)| {
            let (calls, spare): (Vec<_>, Vec<_>) = slow.calls.iter().copied().unzip();
            let site = self.costliest_line(&calls, spare);
            self.finding(Cause::SlowOperator, site, gain, slow.words())
        };
        worthy.map(finding).collect()
    }

    fn without<'s>(&self, suspects: impl IntoIterator<Item = &'s Suspect>) -> Vec<bool> {
        let mut gone = vec![false; self.track.sites.len()];
        for &site in suspects.into_iter().flat_map(|suspect| &suspect.sites) {
            gone[site] = true;
        }
        gone
    }

    fn gain(&self, suspect: &Suspect) -> f64 {
        let times = self
            .replay
            .run(&self.without([suspect]), self.replay.own_share);
        saving(&self.usual, &times, suspect.cause == Cause::Compile)
    }

    /// To remove one wait gains little if the next one follows. Then they are one finding.
    fn join_waits(&self, cause: Cause, all: &[Suspect], gains: &mut Vec<(Suspect, f64)>) {
        let is_wait = |suspect: &Suspect| suspect.cause == cause;
        let waits: Vec<_> = all.iter().filter(|it| is_wait(it)).collect();
        let [first, rest @ ..] = &waits[..] else {
            return;
        };
        let alone = gains.iter().filter(|it| is_wait(&it.0));
        let best = alone.clone().max_by(|a, b| a.1.total_cmp(&b.1));
        let best = best
            .filter(|it| it.1 >= self.least_ns)
            .map_or(*first, |it| &it.0);
        let mut joint = best.clone();
        joint.sites = waits.iter().flat_map(|it| it.sites.clone()).collect();
        let gain = self.gain(&joint);
        if !rest.is_empty() && gain > 2.0 * alone.map(|it| it.1).sum::<f64>() {
            joint.site.what += &format!(", with {},", count(rest.len(), "other place"));
            joint.sums = Sums::default();
            waits.iter().for_each(|it| joint.sums.add(it.sums));
            gains.retain(|it| !is_wait(&it.0));
            gains.push((joint, gain));
        }
    }

    /// What is left to gain from dispatching, once the other causes are gone. A wait that comes only
    /// once a step stays, as most loops need one.
    fn launch_bound(&self, all: &[Suspect]) -> Option<Finding> {
        let process = &self.trace.processes[self.track.process];
        if self.track.device.jobs.is_empty() || process.regions.is_empty() {
            return None;
        }
        let stays =
            |it: &Suspect| it.cause == Cause::HostSync && it.sums.count <= self.usual.len() as u64;
        let gone = self.without(all.iter().filter(|it| !stays(it)));
        let [before, after] = [self.replay.own_share, 0.0].map(|pace| self.replay.run(&gone, pace));
        let gain = Some(saving(&before, &after, false)).filter(|&gain| gain >= self.least_ns)?;
        let (step, device) = (self.track.typical().host, &self.track.device);
        let is_in_step = |job: &&Job| (step.start..step.end).contains(&device.launch(job));
        let jobs: Vec<_> = device.jobs.iter().filter(is_in_step).collect();
        let kernels = jobs.iter().filter(|job| job.kind != Use::Copy);
        let (number, ns) = (
            kernels.clone().count(),
            kernels.filter_map(|job| job.time.ns()),
        );
        let mean_ns = ns.fold(0, u64::saturating_add).checked_div(number as u64)?;
        let site = self.slowest_line(step.start, &jobs);
        Some(self.finding(
            Cause::LaunchBound,
            site,
            gain,
            words::of_launches(number, mean_ns),
        ))
    }

    /// The line whose launches the GPU waited for longest, among these jobs from `reached` on.
    fn slowest_line(&self, mut reached: u64, jobs: &[&Job]) -> Site {
        let (mut owners, mut gaps) = (Vec::new(), Vec::new());
        for job in jobs {
            let work = &self.trace.processes[self.track.process].work[job.work.index()];
            let gap = Time::between(reached, job.time.start);
            if let Some((ns, owner)) = gap.ns().zip(work.replayed_in.or(work.launch)) {
                let held = self.track.stretches_in(gap).iter();
                gaps.push(ns - held.filter_map(|it| it.time.within(gap).ns()).sum::<u64>());
                owners.push(owner);
            }
            reached = reached.max(job.time.end);
        }
        self.costliest_line(&owners, gaps)
    }

    /// The line whose regions have the largest sum of these times.
    fn costliest_line(&self, regions: &[Id<Region>], times: Vec<u64>) -> Site {
        let (sites, indices) = self.steps.locate(self.trace, self.track, regions);
        let mut lines = BTreeMap::new();
        for (index, ns) in indices.into_iter().zip(times) {
            let site = &sites[index as usize];
            let key = (&site.location, &site.library_location);
            let (sum, known) = lines.entry(key).or_insert_with(|| (0, site.clone()));
            *sum += ns;
            known.layer = common_layer(known.layer.take(), site.layer.as_deref());
        }
        let most = lines
            .into_values()
            .max_by_key(|(ns, site)| (site.location.is_some(), *ns));
        most.map(|(_, site)| site).unwrap_or_default()
    }

    fn finding(&self, cause: Cause, site: Site, gain: f64, words: (String, &str)) -> Finding {
        Finding {
            cause,
            rank: self.track.rank,
            layer: site.layer,
            location: site.location,
            library_location: site.library_location,
            gain_ns: gain as u64,
            text: words.0,
            advice: words.1.to_owned(),
        }
    }
}

/// The mean over the steps. Unless `takes_one_off`, the first is left out, as it also fills the GPU's
/// queue; and none counts for more than the second best, so that one checkpoint or hiccup is no finding.
fn saving(before: &[f64], after: &[f64], takes_one_off: bool) -> f64 {
    let mut savings: Vec<f64> = before.iter().zip(after).map(|(a, b)| a - b).collect();
    if savings.len() > 1 && !takes_one_off {
        savings.swap_remove(0);
        savings.sort_by(f64::total_cmp);
        if let [least, second_least, .., second, most] = &mut savings[..] {
            (*least, *most) = (*second_least, *second);
        }
    }
    savings.iter().sum::<f64>() / savings.len() as f64
}
