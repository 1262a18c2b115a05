//! Runs the checks of times, launch data and details on one case, whose trees are equal.

use super::details::{self, Recorded};
use super::lines::Lines;
use super::pairing::Pairing;
use super::{launches, times, waits};
use crate::evidence::Evidence;
use crate::model::{CaseLog, Device, Failure, Seen};

/// `logged` is the reference's log of the case.
pub fn check(
    evidence: &Evidence,
    recorded: Recorded,
    pairing: &Pairing,
    logged: &CaseLog,
    seen: &mut Seen,
) -> Vec<Result<(), Failure>> {
    let Seen {
        checks, durations, ..
    } = seen;
    let (profiled, own) = (pairing.profiled, &evidence.profiled[&logged.case]);
    let lines = Lines { logged, recorded };
    // ROCm's tracers have never been compared with each other beyond names, counts and owners.
    let is_cuda = evidence.device == Device::Cuda;
    let mut checked = vec![
        details::check(pairing, logged, &own.threads, recorded, checks)
            .and_then(|()| lines.check(pairing, checks)),
        times::check_causes(profiled, is_cuda),
        times::check_ranges(profiled, own),
        times::check_kernels(profiled, own, checks),
    ];
    if is_cuda && pairing.reference.hole.is_none() {
        checked.push(launches::check(pairing, recorded.causes, checks, durations));
        checked.extend(
            recorded
                .causes
                .then(|| waits::check(pairing, &lines, checks)),
        );
    }
    durations.leaves.extend(leaves(pairing));
    checked
}

/// The lengths on both sides of ATen's operators that call no other.
fn leaves<'a>(pairing: &'a Pairing) -> impl Iterator<Item = (u64, u64)> + 'a {
    let scopes = &pairing.profiled.scopes;
    let mut is_leaf: Vec<_> = scopes
        .iter()
        .map(|it| it.name().starts_with("aten::"))
        .collect();
    scopes
        .iter()
        .filter_map(|scope| scope.parent)
        .for_each(|outer| is_leaf[outer] = false);
    let leaves = (0..scopes.len()).filter(move |&it| is_leaf[it]);
    leaves.filter_map(|it| {
        Some((
            pairing.event_of[it]?.length(),
            scopes[it].range.end - scopes[it].range.start,
        ))
    })
}
