//! Finds the ranks that the others wait for.

use super::Member;
use super::delay::{self, Delay};
use super::names::Names;
use crate::analyze::findings::Finding;
use crate::analyze::steps::{Cause, Phase, Steps, Track};
use crate::support::terminal::duration;
use crate::trace::Trace;

/// Each costs a pass over two processes.
const MOST_STRAGGLERS: usize = 4;
/// Of a step. With too few steps to show their spread, it takes more.
const LEAST_SHARE: f64 = 0.05;
const LEAST_SHARE_OF_FEW: f64 = 0.2;
/// How many standard errors the lateness must exceed.
const LEAST_ERRORS: f64 = 2.5;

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
        let late = format!("{who} is {} late each step", duration(self.gain_ns));
        // Then too little of the delay is explained.
        if self.extra_ns < self.gain_ns / 4 {
            return format!(
                "{late}, and most of that in the phase `{}`.",
                self.phase.name()
            );
        }
        let (extra, phase) = (duration(self.extra_ns), self.phase.name());
        format!("{late}: it spends {extra} more in {} ({phase}).", self.what)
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

/// Worst first. `tracks` are those of `members`.
pub fn find(
    trace: &Trace,
    steps: &Steps,
    members: &[Member],
    tracks: &[&Track],
    names: &Names,
) -> Vec<Straggler> {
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
        let Delay { key, phase, ns } = delay::between(trace, steps, names, pair, gain_ns);
        Straggler {
            rank: pair[0].rank,
            pid: pair[0].pid,
            gain_ns,
            phase,
            layer: key.layer,
            location: key.location,
            what: key.what,
            extra_ns: ns,
            cause: key.cause,
        }
    };
    late.into_iter().map(explain).collect()
}

/// `None` unless `typical` waits for `member`, beyond doubt.
fn gain(member: &Member, typical: &Member) -> Option<u64> {
    let gain = typical.exposed_ns() - member.exposed_ns();
    let steps = member.steps.min(typical.steps);
    let error = (member.spread_ns + typical.spread_ns) / (steps as f64).sqrt();
    let share = if steps > 2 {
        LEAST_SHARE
    } else {
        LEAST_SHARE_OF_FEW
    };
    let least = (share * typical.wall_ns as f64).max(LEAST_ERRORS * error);
    (gain as f64 > least && typical.waiting_ns >= gain / 2).then_some(gain)
}
