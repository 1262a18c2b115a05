//! Checks the Python tier's markers, which the reference does not have. The workload says where
//! they belong, with ranges of its own that both sides record.

use super::profiled::{Profiled, Scope};
use super::{MARKED_RANGE, MODULE_PREFIX};
use crate::harness::evidence::ExpectedMarker;

const MODULE: &str = "nn.Module.";
/// torch calls these by itself, in any case. They hold no operators.
const CUDA: &str = "torch.cuda.";
/// How the names of the other markers start that a structural case can meet besides its own.
const NESTED: [&str; 6] = [
    "torch.Tensor.",
    "torch.autograd.",
    "torch.compile",
    "torch.jit.",
    "torch.distributed.",
    "ProcessGroup.",
];

pub fn check(profiled: &Profiled, expected: Option<&ExpectedMarker>) -> Result<(), String> {
    let scopes = &profiled.scopes[..];
    let own = expected
        .map(|expected| own_marker(scopes, expected))
        .transpose()?;
    for (index, scope) in scopes.iter().enumerate() {
        let name = scope.name();
        if let Some((marker, location)) = name
            .strip_prefix(MODULE_PREFIX)
            .and_then(|rest| rest.split_once(' '))
        {
            check_module(scopes, index, marker, location)?;
        }
        // A range without a sentinel is in no tree, so one that nothing accounts for would go unseen.
        let is_accounted_for = match name {
            _ if !scope.is_python() || own == Some(index) => true,
            _ if name.starts_with(MODULE) => {
                children(scopes, index).any(|child| scopes[child].name().starts_with(MODULE_PREFIX))
            }
            _ if name.starts_with(CUDA) => {
                children(scopes, index).all(|child| scopes[child].is_python())
            }
            _ => expected.is_some_and(|expected| {
                name != expected.name && NESTED.iter().any(|family| name.starts_with(family))
            }),
        };
        if !is_accounted_for {
            return Err(format!(
                "{name} has no C++ sentinel, and is no marker that this case can have"
            ));
        }
    }
    Ok(())
}

fn children(scopes: &[Scope], parent: usize) -> impl Iterator<Item = usize> {
    (0..scopes.len()).filter(move |&index| scopes[index].parent == Some(parent))
}

/// A structural case's call lies in a range of its own, whose only child must be the marker.
fn own_marker(
    scopes: &[Scope],
    ExpectedMarker { name, location }: &ExpectedMarker,
) -> Result<usize, String> {
    let marked = scopes
        .iter()
        .position(|scope| scope.name() == MARKED_RANGE)
        .ok_or("the profiler did not record the range around the call")?;
    let own = children(scopes, marked).find(|&child| is_marker(&scopes[child], name));
    check_marker(scopes, own, marked, name, location)
}

/// A module's hooks put its work in a range of its own, which must be the marker's only child.
fn check_module(
    scopes: &[Scope],
    hooked: usize,
    name: &str,
    location: &str,
) -> Result<usize, String> {
    let marker = scopes[hooked]
        .parent
        .filter(|&parent| is_marker(&scopes[parent], name));
    check_marker(scopes, marker, marker.unwrap_or(hooked), name, location)
}

fn is_marker(scope: &Scope, name: &str) -> bool {
    scope.is_python() && scope.name() == name
}

/// `outer` is whichever of the marker and the workload's range must hold the other and no more.
fn check_marker(
    scopes: &[Scope],
    marker: Option<usize>,
    outer: usize,
    name: &str,
    location: &str,
) -> Result<usize, String> {
    let marker = marker.ok_or_else(|| format!("the marker {name} is missing"))?;
    if children(scopes, outer).count() != 1 {
        return Err(format!("the marker {name} does not hold exactly its call"));
    }
    match scopes[marker].marker.innermost().location {
        found if found == location => Ok(marker),
        found => Err(format!(
            "the marker {name} is at {found}, but the call is at {location}"
        )),
    }
}
