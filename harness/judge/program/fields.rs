//! Checks the details and launch data of a program's process, whose tree equals both references'.

use std::collections::HashSet;
use std::iter;

use super::{modules, place};
use crate::evidence::Range;
use crate::judge::details::{self, Recorded};
use crate::judge::lines::Lines;
use crate::judge::pairing::{ENGINE_RECORD, Pairing};
use crate::judge::reference::USER_SCOPE;
use crate::judge::tree::{Node, Role};
use crate::judge::{arguments, launches, waits};
use crate::model::{CaseLog, Checks, Failure, Seen, Subject, Verdict};

const LOOSE_JOBS: &str = "the overloads, shapes and lines of what a DataLoader receives, and on threads other than the main one and autograd's";
const MIXED_INPUTS: &str =
    "the shapes of calls whose inputs made torch.profiler run operators of its own";

/// `logged` is the first reference's log.
pub fn check(
    case: &str,
    recorded: Recorded,
    pairings: &[Pairing; 2],
    logged: &CaseLog,
    checks: &mut Checks,
) -> Result<(), Verdict> {
    let pairing = &pairings[0];
    let nodes = &pairing.reference.seen.nodes;
    let is_loose = loose(nodes);
    let varying = varying_inputs(pairings, &is_loose);
    if recorded.shapes && !varying.is_empty() {
        checks.leave_out(
            "the shapes of operators whose inputs differ between two reference runs",
            Some(case),
        );
    }
    // By node: whether it is an operator or autograd's, or inside one. What those hold has no line.
    let mut is_covered = Vec::<bool>::new();
    for (index, node) in nodes.iter().enumerate() {
        let (scope, event) = (pairing.scope_of[index], pairing.reference.event(index));
        let range = pairing.profiled.scopes[scope].range;
        let is_inside = node.parent.is_some_and(|it| is_covered[it]);
        is_covered.push(is_inside || is_autograds(node) || event.overload.is_some());
        if is_loose[index] {
            checks.leave_out(LOOSE_JOBS, Some(case));
            continue;
        }
        let mut checked = details::check_overload(range, Some(event), checks);
        if event.has_wrong_inputs {
            checks.leave_out(MIXED_INPUTS, Some(case));
        } else if recorded.shapes && logged.has_shapes && !varying.contains(&*node.name) {
            checked = checked.and(details::check_inputs(range, Some(event), true));
            checked = checked.and(arguments::check(
                range,
                Some(event).filter(|_| recorded.arguments),
            ));
            checks.note(Subject::Shapes, event.shapes.is_some());
        }
        let subject = match event.overload {
            Some(_) => recorded.lines.then_some(Subject::OperatorLines),
            None => (recorded.causes && event.scope == USER_SCOPE).then_some(Subject::UserLines),
        };
        // Code that was compiled from a string has no file.
        let line = place::line_and_layer(logged, event)
            .0
            .filter(|it| !it.starts_with('<'));
        if let Some((subject, line)) = subject.zip(line).filter(|_| !is_inside) {
            checked = checked.and(check_line(range, line));
            checks.note(subject, true);
        }
        if event.overload.is_some() && !is_inside {
            let scopes = &pairing.profiled.scopes;
            checked = checked.and(modules::check(scopes, scope, logged, event, checks));
        }
        if let Err(failure) = checked {
            return Err(Verdict::Fail(vec![
                place::of_node(pairing.reference, logged, index),
                failure,
            ]));
        }
    }
    Ok(())
}

fn is_autograds(node: &Node) -> bool {
    node.role != Role::Operator || node.name.starts_with(ENGINE_RECORD)
}

/// By node, whether it is in a job that may have swapped places with a like one.
fn loose(nodes: &[Node]) -> Vec<bool> {
    let mut is_loose = Vec::<bool>::new();
    for node in nodes {
        let is_a_job = node.thread != nodes[0].thread && !is_autograds(node);
        is_loose.push(node.parent.map_or(is_a_job, |parent| is_loose[parent]));
    }
    is_loose
}

/// The names of the operators whose inputs differ between the references, at any of their calls.
fn varying_inputs<'a>([first, second]: &'a [Pairing; 2], is_loose: &[bool]) -> HashSet<&'a str> {
    let scopes = iter::zip(&first.scope_of, is_loose).filter(|(_, is_loose)| !**is_loose);
    let pairs = scopes.filter_map(|(&it, _)| first.event_of[it].zip(second.event_of[it]));
    let differing = pairs.filter(|(a, b)| {
        (&a.shapes, &a.dtypes, &a.strides, &a.scalars)
            != (&b.shapes, &b.dtypes, &b.strides, &b.scalars)
    });
    differing.map(|(event, _)| &*event.name).collect()
}

fn check_line(range: &Range, expected: &str) -> Result<(), Failure> {
    let got = range.extdata.text("user_source").unwrap_or("none");
    match got.rsplit('/').next() == Some(expected) {
        true => Ok(()),
        false => Err(Failure::field(range.name(), "user_source", expected, got)),
    }
}

pub fn check_gpu(
    case: &str,
    recorded: Recorded,
    pairings: &[Pairing; 2],
    seen: &mut Seen,
) -> Result<(), Failure> {
    against_either(
        "the launch data and streams",
        case,
        pairings,
        seen,
        |pairing, seen| {
            launches::check(
                pairing,
                recorded.causes,
                &mut seen.checks,
                &mut seen.durations,
            )
        },
    )?;
    if !recorded.causes {
        return Ok(());
    }
    let logged = &CaseLog::default();
    against_either(
        "the synchronising calls",
        case,
        pairings,
        seen,
        |pairing, seen| waits::check(pairing, &Lines { logged, recorded }, &mut seen.checks),
    )
}

/// If a check fails against the two references in different ways, they differ in what it compares.
fn against_either(
    what: &str,
    case: &str,
    [first, second]: &[Pairing; 2],
    seen: &mut Seen,
    check: impl Fn(&Pairing, &mut Seen) -> Result<(), Failure>,
) -> Result<(), Failure> {
    let Err(failure) = check(first, seen) else {
        return Ok(());
    };
    match check(second, seen) {
        Err(again) if again == failure => return Err(place::excerpt(failure)),
        Err(_) => {
            let what = format!("what differs between two reference runs: {what}");
            seen.checks.leave_out(&what, Some(case));
        }
        Ok(()) => {}
    }
    Ok(())
}
