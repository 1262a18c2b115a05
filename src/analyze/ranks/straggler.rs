//! Finds the ranks that the others wait for.

use super::Member;
use super::delay::{self, Delay, Workload};
use crate::analyze::findings::Finding;
use crate::analyze::steps::{Cause, Phase, Track};
use crate::support::terminal::duration;

/// Each costs a pass over two processes.
const MOST_STRAGGLERS: usize = 4;
/// Of a step. With too few steps to show their spread, it takes more.
const LEAST_SHARE: f64 = 0.05;
const LEAST_SHARE_OF_FEW: f64 = 0.2;
/// How many standard errors the lateness must exceed.
const LEAST_ERRORS: f64 = 3.5;
/// Or else it must be late in so many steps, and as good as never early.
const LEAST_LATE_STEPS: usize = 3;

pub struct Straggler {
    pub rank: Option<u64>,
    pub pid: Option<u64>,
    /// How much more of a step the typical other rank loses to collectives.
    pub gain_ns: u64,
    pub phase: Phase,
    pub layer: Option<String>,
    pub location: Option<String>,
    /// What takes longer than on that rank, and by how much.
    pub what: String,
    pub extra_ns: u64,
    /// `None` if it is its operators or kernels.
    cause: Option<Cause>,
}

impl Straggler {
    pub fn text(&self) -> String {
        let who = match (self.rank, self.pid) {
            (Some(rank), _) => format!("Rank {rank}"),
            (None, pid) => format!("Process {}", pid.unwrap_or(0)),
        };
        let (extra, what) = (duration(self.extra_ns), &self.what);
        let why = match self.cause {
            _ if what.is_empty() => "no one cause stands out".to_owned(),
            Some(Cause::Input) => format!("it waits {extra} longer for its input"),
            _ => format!("it spends {extra} more on {what}"),
        };
        let phase = match self.phase {
            Phase::Input | Phase::Other => String::new(),
            phase => format!(", mostly in {}", phase.name()),
        };
        format!(
            "{who} is {} late each step: {why}{phase}.",
            duration(self.gain_ns)
        )
    }

    pub fn finding(&self) -> Finding {
        let advice = match self.cause {
            Some(Cause::Input) => {
                "look at this rank's storage, its DataLoader workers and its share of the data"
            }
            Some(Cause::Compile) => "give all ranks the same shapes, so that none compiles alone",
            Some(_) => "move what only this rank does off the loop's thread, or do it less often",
            None => {
                "give all ranks equal batches and lengths; if they have them, check this rank's device"
            }
        };
        Finding {
            cause: Cause::Straggler,
            rank: self.rank,
            layer: self.layer.clone(),
            location: self.location.clone(),
            library_location: None,
            gain_ns: self.gain_ns,
            text: self.text(),
            advice: advice.to_owned(),
        }
    }
}

/// Worst first. `tracks` are those of `members`. `None` if `workload` gives none for a process.
pub fn find(
    members: &[Member],
    tracks: &[&Track],
    workload: impl Fn(usize) -> Option<Workload>,
) -> Option<Vec<Straggler>> {
    let mut order: Vec<_> = members.iter().zip(tracks).collect();
    order.sort_by_key(|(member, _)| (member.round, member.exposed_ns()));
    let mut late = Vec::new();
    for job in order.chunk_by(|a, b| a.0.round == b.0.round) {
        // For those before it, this is the median of the others.
        let middle = job.len().div_ceil(2);
        let Some(&(typical, peer)) = job.get(middle) else {
            continue;
        };
        let gains =
            (job[..middle].iter()).map(|&(it, track)| Some((gain(it, typical)?, [*track, *peer])));
        late.extend(gains.flatten());
    }
    late.sort_by_key(|&(gain_ns, _)| std::cmp::Reverse(gain_ns));
    late.truncate(MOST_STRAGGLERS);
    let explain = |(gain_ns, pair): (u64, [&Track; 2])| {
        let [late, typical] = pair.map(|track| workload(track.process));
        let Delay { key, phase, ns } = delay::between([&late?, &typical?], gain_ns);
        Some(Straggler {
            rank: pair[0].rank,
            pid: pair[0].pid,
            gain_ns,
            phase,
            layer: key.layer,
            location: key.location,
            what: key.what,
            extra_ns: ns,
            cause: key.cause,
        })
    };
    late.into_iter().map(explain).collect()
}

/// `None` unless `typical` waits for `member`, beyond doubt.
fn gain(member: &Member, typical: &Member) -> Option<u64> {
    let gain = typical.exposed_ns() - member.exposed_ns();
    let pairs = typical.exposed.iter().zip(&member.exposed);
    let lateness: Vec<_> = pairs.map(|(&a, &b)| a as f64 - b as f64).collect();
    let share = if lateness.len() > 2 {
        LEAST_SHARE
    } else {
        LEAST_SHARE_OF_FEW
    };
    let is_large = gain as f64 > share * typical.wall_ns as f64;
    (is_large && typical.waiting_ns >= gain / 2 && is_steady(&lateness)).then_some(gain)
}

/// Whether the lateness in each step is more than chance.
fn is_steady(lateness: &[f64]) -> bool {
    let count = lateness.len() as f64;
    let mean = lateness.iter().sum::<f64>() / count;
    let squares: f64 = lateness.iter().map(|ns| (ns - mean).powi(2)).sum();
    let error = (squares / (count - 1.0).max(1.0) / count).sqrt();
    let early: f64 = lateness.iter().map(|ns| -ns.min(0.0)).sum();
    let often = lateness.iter().filter(|&&ns| ns > 2.0 * mean).count() >= LEAST_LATE_STEPS;
    mean > LEAST_ERRORS * error || (often && early / count < mean / 10.0)
}
