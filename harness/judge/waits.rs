//! Compares the calls that wait for the GPU with torch.profiler's record of the runtime's calls.

use std::collections::HashSet;
use std::iter;

use super::lines::Lines;
use super::pairing::Pairing;
use super::times::GPU_SLACK_NS;
use crate::evidence::Range;
use crate::model::{Checks, Failure, Subject};

const WAITS: [&str; 8] = [
    DEVICE_WAIT,
    "cudaStreamSynchronize",
    "cudaEventSynchronize",
    "cudaFree",
    "cudaMemcpy",
    "cudaMemcpy2D",
    "cudaMemcpy3D",
    "cudaMemcpyPeer",
];
const DEVICE_WAIT: &str = "cudaDeviceSynchronize";
/// It waits if its copy is pageable.
const COPY: &str = "cudaMemcpyAsync";
const OTHERS: &str = "calls of the driver, and calls of the runtime that do not wait";

pub fn check(pairing: &Pairing, lines: &Lines, checks: &mut Checks) -> Result<(), Failure> {
    let Pairing {
        profiled,
        reference,
        ..
    } = pairing;
    // With --api-calls, the trace has every call, and so every copy's.
    let has_all = profiled
        .calls
        .iter()
        .any(|call| call.name().starts_with("cudaLaunch") || call.name() == "cudaGetDevice");
    let is_a_wait = |name: &str| WAITS.contains(&name) || name == COPY && !has_all;
    let (got, others): (Vec<&Range>, Vec<_>) = profiled
        .calls
        .iter()
        .partition(|call| is_a_wait(call.name()));
    if !others.is_empty() {
        checks.leave_out(OTHERS, None);
    }
    let pageable = reference
        .placed
        .iter()
        .filter(|it| it.work.name.contains("Pageable"));
    let pageable: HashSet<_> = pageable.map(|it| it.work.id).collect();
    let expected = reference.calls.iter().filter_map(|call| {
        let name = call.name.split('_').next()?;
        let owner = reference.owner(call.linked, Some(call)).unwrap_or(0);
        (is_a_wait(name) && (name != COPY || pageable.contains(&call.id)))
            .then(|| (pairing.owner(pairing.scope_of[owner]), name))
    });
    let mut sides: [Vec<_>; 2] = [
        expected.collect(),
        got.iter()
            .map(|call| (pairing.owner(pairing.node_around(call.parent)), call.name()))
            .collect(),
    ];
    sides.iter_mut().for_each(|side| {
        side.sort_by_key(|&(owner, name)| (owner, pairing.is_loose(owner).then_some(name)))
    });
    if sides[0] != sides[1] {
        let line = |(owner, name): (usize, &str)| {
            format!("{} (range {owner}) {name}\n", profiled.scopes[owner].name())
        };
        let [expected, got] = sides.map(|side| side.into_iter().map(line).collect());
        return Err(Failure::Waits { expected, got });
    }
    checks.note(Subject::Waits, !got.is_empty());
    got.iter()
        .try_for_each(|call| check_call(call, pairing, lines))?;
    check_ends(&got, pairing)
}

/// A call lies in its range, and has the line of the operator or the marker that made it.
fn check_call(call: &Range, pairing: &Pairing, lines: &Lines) -> Result<(), Failure> {
    let scopes = &pairing.profiled.scopes;
    let Some(outer) = pairing.scope_with(call.parent) else {
        return Ok(());
    };
    let range = scopes[outer].range;
    if call.thread != range.thread {
        return Err(Failure::field(
            call.name(),
            "thread",
            range.thread,
            call.thread,
        ));
    }
    if !(range.start <= call.start && call.start < call.end && call.end <= range.end) {
        let (expected, got) = ((range.start, range.end), (call.start, call.end));
        return Err(Failure::CallTime {
            call: call.name().to_owned(),
            expected,
            got,
        });
    }
    let mut outward = iter::successors(Some(outer), |&scope| scopes[scope].parent);
    let checked = match pairing.event_of[outer] {
        None => lines.check_at(call, range.extdata.text("user_source")),
        // Only an operator runs no Python between its start and its call.
        Some(event) if outward.any(|scope| scopes[scope].range.extdata.has("overload")) => {
            lines.check_event(call, event)
        }
        Some(_) => Ok(false),
    };
    checked.map(drop)
}

/// A wait for the device ends after all that was launched before it.
fn check_ends(calls: &[&Range], pairing: &Pairing) -> Result<(), Failure> {
    let waits: Vec<_> = calls
        .iter()
        .filter(|call| call.name() == DEVICE_WAIT)
        .collect();
    for placed in pairing
        .profiled
        .placed
        .iter()
        .filter(|it| it.activity.owner.is_some())
    {
        let next = waits.get(waits.partition_point(|wait| wait.start < placed.launcher.end));
        if let Some(wait) = next.filter(|wait| wait.end + GPU_SLACK_NS < placed.activity.end) {
            return Err(Failure::WorkTime {
                range: placed.launcher.name().to_owned(),
                expected: (placed.launcher.start, wait.end),
                got: (placed.activity.start, placed.activity.end),
            });
        }
    }
    Ok(())
}
