//! Checks the frames that the comparison of trees leaves out: each marker's whole path.

use std::collections::HashMap;
use std::iter;

use super::profiled::{Profiled, Scope, Source};
use super::python_tier::TRITON;
use super::reference::Reference;
use super::tree::Role;
use optrace::protocol::marker::Sentinel;
use optrace::trace::marker::Frame;

const ENGINE_RECORD: &str = "autograd::engine::evaluate_function";

fn names(frames: &[Frame]) -> String {
    frames
        .iter()
        .map(|frame| format!("{}@{}", frame.name, frame.location))
        .collect::<Vec<_>>()
        .join(" / ")
}

/// Every marker must spell out the frames around it, and agree with its parent id. The two sides'
/// trees must already be equal. Without `links`, only the frames on its own thread are checked.
pub fn check(profiled: &Profiled, reference: &Reference, links: bool) -> Result<(), String> {
    if !links {
        return check_own_threads(profiled);
    }
    let pairs: Vec<(usize, usize)> = iter::zip(
        reference.seen.threads().concat(),
        profiled.seen.threads().concat(),
    )
    .collect();
    let scope_of: HashMap<usize, usize> = pairs
        .iter()
        .map(|&(ours, theirs)| (ours, profiled.seen.nodes[theirs].source))
        .collect();
    let forward_scope: HashMap<usize, usize> = pairs
        .iter()
        .filter(|&&(node, _)| reference.seen.nodes[node].role == Role::Backward)
        .filter_map(|&(node, _)| Some((scope_of[&node], scope_of[&reference.forward_of(node)?])))
        .collect();

    for (index, scope) in profiled.scopes.iter().enumerate() {
        let mut expected = match scope.parent {
            Some(parent) => profiled.scopes[parent].marker.frames.clone(),
            None if index == 0 => Vec::new(),
            None => inherited(profiled, scope)?,
        };
        if let Some(&forward) = forward_scope.get(&index) {
            let forward = &profiled.scopes[forward].marker.frames;
            let common = iter::zip(&expected, forward)
                .take_while(|(a, b)| a == b)
                .count();
            expected.extend_from_slice(&forward[common..]);
        }
        check_marker(scope, &expected)?;
        check_backend(scope)?;
        if scope.range.parent
            != scope
                .parent
                .map_or(0, |parent| profiled.scopes[parent].range.id)
        {
            return Err(format!(
                "the parent id of {} is not that of the range around it",
                scope.name()
            ));
        }
    }
    for scope in &profiled.asynchronous {
        let around = |outer: &&Scope| {
            outer.range.thread == scope.range.thread
                && (outer.range.start..outer.range.end).contains(&scope.range.start)
        };
        check_marker(
            scope,
            profiled
                .scopes
                .iter()
                .rfind(around)
                .map_or(&[], |outer| &outer.marker.frames),
        )?;
        check_backend(scope)?;
    }
    Ok(())
}

/// A backward node, and the top range of an autograd worker, may have any further frames.
fn check_own_threads(profiled: &Profiled) -> Result<(), String> {
    let scopes = &profiled.scopes;
    let is_a_frame = |scope: &&Scope| scope.source != Source::Workload;
    for scope in scopes.iter().filter(is_a_frame) {
        let outer = iter::successors(scope.parent, |&parent| scopes[parent].parent)
            .map(|index| &scopes[index])
            .find(is_a_frame);
        let around = outer.map_or(&[][..], |outer| &outer.marker.frames);
        let frames = &scope.marker.frames;
        let before = &frames[..frames.len() - 1];
        let may_have_more = scope.marker.innermost().sentinel() == Some(Sentinel::Backward)
            || outer.is_none() && scope.name().starts_with(ENGINE_RECORD);
        let is_longer = may_have_more && before.starts_with(around);
        check_marker(scope, if is_longer { before } else { around })?;
    }
    Ok(())
}

/// The frames before the top range of another thread. Autograd's workers must carry the path of
/// the Python scope that started the backward pass; other threads carry none.
fn inherited<'a>(profiled: &Profiled<'a>, scope: &Scope) -> Result<Vec<Frame<'a>>, String> {
    if !scope.name().starts_with(ENGINE_RECORD) {
        return Ok(Vec::new());
    }
    let caller = profiled.scopes.iter().rfind(|caller| {
        caller.is_python()
            && caller.range.thread != scope.range.thread
            && (caller.range.start..caller.range.end).contains(&scope.range.start)
    });
    caller
        .map(|caller| caller.marker.frames.clone())
        .ok_or_else(|| {
            format!(
                "{} runs outside any marker of a backward call",
                scope.name()
            )
        })
}

fn check_marker(scope: &Scope, around: &[Frame]) -> Result<(), String> {
    let (own, before) = scope
        .marker
        .frames
        .split_last()
        .expect("a marker has a frame");
    if before != around {
        return Err(format!(
            "the marker of {} has the wrong frames around it:\n- {}\n+ {}",
            own.name,
            names(around),
            names(before)
        ));
    }
    let sentinel_is_right = match own.sentinel() {
        Some(Sentinel::Top) => around.is_empty(),
        Some(Sentinel::Nested) => !around.is_empty(),
        _ => true,
    };
    if !sentinel_is_right {
        return Err(format!(
            "{} has the sentinel {} with {} frames around it",
            own.name,
            own.location,
            around.len()
        ));
    }
    Ok(())
}

fn check_backend(scope: &Scope) -> Result<(), String> {
    let own = scope.marker.innermost();
    let is_launch = scope.is_python() && own.name.starts_with(TRITON);
    let backend = if is_launch { "triton" } else { "torch" };
    if scope.marker.backend != Some(backend) {
        return Err(format!(
            "the marker of {} does not end in |{backend}",
            own.name
        ));
    }
    Ok(())
}
