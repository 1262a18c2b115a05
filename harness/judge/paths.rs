//! Checks the frames that the comparison of trees leaves out: each marker's whole path.

use std::iter;

use super::pairing::{ENGINE_RECORD, Pairing};
use super::profiled::{Profiled, Scope, Source};
use super::python_tier::TRITON;
use crate::evidence::Frame;
use crate::model::{Failure, Promises, Sentinel};

const BACKWARD_CALLS: [&str; 3] = [
    "torch.Tensor.backward",
    "torch.autograd.backward",
    "torch.autograd.grad",
];

/// Every marker must spell out the frames around it, and agree with its parent id. Without a promise
/// of links, only the frames on its own thread are checked.
pub fn check(pairing: &Pairing, promises: Promises) -> Result<(), Failure> {
    check_all(pairing, promises, &[])
}

/// The same for a program whose backward pass hands jobs to other threads, as DDP does to gloo's.
pub fn check_with_jobs(pairing: &Pairing, promises: Promises) -> Result<(), Failure> {
    let scopes = pairing.profiled.scopes.iter();
    let calls: Vec<_> = scopes
        .filter(|it| it.is_python() && BACKWARD_CALLS.contains(&it.name()))
        .collect();
    check_all(pairing, promises, &calls)
}

/// The frames that a range at the top of its thread has from an earlier one of `calls` on another.
fn inherited<'a>(scope: &'a Scope, calls: &[&Scope]) -> &'a [Frame] {
    let (range, around) = (scope.range, scope.marker().around());
    let is_its_origin = |call: &&Scope| {
        call.range.thread != range.thread
            && call.range.start <= range.start
            && call.marker().frames == around
    };
    match calls.iter().any(is_its_origin) {
        true => around,
        false => &[],
    }
}

fn check_all(pairing: &Pairing, promises: Promises, calls: &[&Scope]) -> Result<(), Failure> {
    let profiled = pairing.profiled;
    if !promises.sentinels {
        return Ok(());
    }
    if !promises.links {
        return check_own_threads(profiled, calls);
    }
    for (index, scope) in profiled.scopes.iter().enumerate() {
        let mut expected = match pairing.outer(index) {
            Some(outer) => profiled.scopes[outer].marker().frames.clone(),
            None if scope.name().starts_with(ENGINE_RECORD) => {
                let range = scope.name().to_owned();
                return Err(Failure::NoBackwardCall { range });
            }
            None => inherited(scope, calls).to_vec(),
        };
        if let Some(&forward) = pairing.forward.get(&index) {
            let forward = &profiled.scopes[forward].marker().frames;
            let common = iter::zip(&expected, forward)
                .take_while(|(a, b)| a == b)
                .count();
            expected.extend_from_slice(&forward[common..]);
        }
        check_marker(scope, &expected)?;
        check_backend(scope)?;
        let expected = scope
            .parent
            .map_or(0, |parent| profiled.scopes[parent].range.id);
        if scope.range.parent != expected {
            let (range, got) = (scope.name().to_owned(), scope.range.parent);
            return Err(Failure::ParentId {
                range,
                expected,
                got,
            });
        }
    }
    for scope in &profiled.asynchronous {
        let around = |outer: &&Scope| {
            outer.range.thread == scope.range.thread && outer.range.holds(scope.range.start)
        };
        check_marker(
            scope,
            profiled
                .scopes
                .iter()
                .rfind(around)
                .map_or(inherited(scope, calls), |outer| &outer.marker().frames),
        )?;
        check_backend(scope)?;
    }
    Ok(())
}

/// A backward node, and the top range of an autograd worker, may have any further frames.
fn check_own_threads(profiled: &Profiled, calls: &[&Scope]) -> Result<(), Failure> {
    let scopes = &profiled.scopes;
    let is_a_frame = |scope: &&Scope| scope.source != Source::Workload;
    for scope in scopes.iter().filter(is_a_frame) {
        let outer = iter::successors(scope.parent, |&parent| scopes[parent].parent)
            .map(|index| &scopes[index])
            .find(is_a_frame);
        let around = outer.map_or(inherited(scope, calls), |outer| &outer.marker().frames);
        let before = scope.marker().around();
        let may_have_more = scope.marker().own().sentinel() == Some(Sentinel::Backward)
            || outer.is_none() && scope.name().starts_with(ENGINE_RECORD);
        let is_longer = may_have_more && before.starts_with(around);
        check_marker(scope, if is_longer { before } else { around })?;
    }
    Ok(())
}

fn check_marker(scope: &Scope, around: &[Frame]) -> Result<(), Failure> {
    let own = scope.marker().own();
    if scope.marker().around() != around {
        let spell = |frame: &Frame| format!("{}@{}", frame.name, frame.location);
        return Err(Failure::Path {
            range: own.name.clone(),
            expected: around.iter().map(spell).collect(),
            got: scope.marker().around().iter().map(spell).collect(),
        });
    }
    let wrong = if around.is_empty() {
        Sentinel::Nested
    } else {
        Sentinel::Top
    };
    if own.sentinel() == Some(wrong) {
        return Err(Failure::Sentinel {
            range: own.name.clone(),
            got: own.location.clone(),
            depth: around.len(),
        });
    }
    Ok(())
}

fn check_backend(scope: &Scope) -> Result<(), Failure> {
    let is_launch = scope.is_python() && scope.name().starts_with(TRITON);
    let (expected, got) = (
        if is_launch { "triton" } else { "torch" },
        scope.marker().backend,
    );
    if got != Some(expected) {
        return Err(Failure::Backend {
            range: scope.name().to_owned(),
            expected: expected.to_owned(),
            got: got.map(str::to_owned),
        });
    }
    Ok(())
}
