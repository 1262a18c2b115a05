//! Checks what each range's `extdata` adds to its marker.

use std::collections::HashMap;
use std::iter;

use serde_json::Value;

use super::pairing::{ENGINE_RECORD, Pairing};
use super::profiled::Scope;
use super::python_tier::Module;
use crate::evidence::{Evidence, Range};
use crate::model::{
    Called, CaseLog, Checks, Details, Event, Failure, NVTX_PREFIX, Sentinel, Subject,
};

const COMPILING: &str = "torch.compile.compiling";
const RECOMPILING: &str = "torch.compile.recompiling";
const AUTOTUNERS: [&str; 2] = ["torch.compile.autotuning", "triton.Autotuner."];

/// Which of its optional records a profiler must have throughout an attempt.
#[derive(Debug, Clone, Copy, Default)]
pub struct Recorded {
    pub shapes: bool,
    /// Strides and scalars, which come with the shapes but for release 0.1.0.
    pub arguments: bool,
    pub lines: bool,
    /// What release 0.1.0 did not record: the user's own lines, waits, payloads and replays' ranges.
    pub causes: bool,
}

impl Recorded {
    pub fn of(evidence: &Evidence) -> Self {
        let any = |has: &dyn Fn(&Range) -> bool| evidence.recording.ranges().any(has);
        match evidence.details {
            Details::IfPresent => Self {
                shapes: any(&|it| it.extdata.has("shapes") || it.extdata.has("dtypes")),
                arguments: any(&|it| it.extdata.has("scalars") || it.extdata.has("strides")),
                lines: any(&|it| it.extdata.has("overload") && it.extdata.has("source")),
                causes: any(&|it| it.extdata.has("user_source")),
            },
            details => Self {
                shapes: details == Details::On,
                arguments: details == Details::On,
                lines: details == Details::On,
                causes: evidence.is_whole(),
            },
        }
    }
}

/// `logged` is the reference's log of the case, and `threads` those of the profiler's process.
pub fn check(
    pairing: &Pairing,
    logged: &CaseLog,
    threads: &[u64],
    recorded: Recorded,
    checks: &mut Checks,
) -> Result<(), Failure> {
    let scopes = &pairing.profiled.scopes;
    let own = iter::zip(scopes, pairing.event_of.iter().copied());
    let asynchronous = pairing
        .asynchronous()
        .map(|(scope, event)| (scope, Some(event)));
    for (scope, event) in own.chain(asynchronous) {
        let range = scope.range;
        if logged.is_whole() && !threads.contains(&range.thread) {
            return Err(Failure::field(
                range.name(),
                "thread",
                "one of the process's",
                range.thread,
            ));
        }
        let is_a_trial = |name: &str| AUTOTUNERS.iter().any(|start| name.starts_with(start));
        let is_tuning = range
            .marker
            .frames
            .iter()
            .any(|frame| is_a_trial(&frame.name));
        expect_flag(range, "autotuning", is_tuning)?;
        expect_flag(range, "unknown_backend", false)?;
        expect_flag(range, "annotation", range.name().starts_with(NVTX_PREFIX))?;
        check_payload(range, Some(logged).filter(|_| recorded.causes))?;
        if logged.is_whole() {
            check_overload(range, event, checks)?;
        }
        if logged.has_shapes || !recorded.shapes {
            let may_be_nested = logged.case.contains("nested") || logged.case.contains("padded");
            check_inputs(range, event.filter(|_| recorded.shapes), may_be_nested)?;
            super::arguments::check(range, event.filter(|_| recorded.arguments))?;
            checks.note(Subject::Shapes, recorded.shapes);
        }
    }
    for (index, scope) in scopes.iter().enumerate() {
        let is_a_node = scope.marker().own().sentinel() == Some(Sentinel::Backward);
        expect_flag(
            scope.range,
            "unpaired",
            is_a_node && !pairing.forward.contains_key(&index),
        )?;
    }
    check_own_overload(scopes, &logged.case)?;
    if recorded.causes {
        check_compiles(scopes, logged)?;
    }
    if logged.is_whole() {
        check_objects(pairing)?;
        checks.note(Subject::Layers, true);
    }
    Ok(())
}

pub fn expect(range: &Range, key: &str, expected: Option<&str>) -> Result<(), Failure> {
    match range.extdata.text(key) {
        got if got == expected => Ok(()),
        got => Err(Failure::field(
            range.name(),
            key,
            expected.unwrap_or("none"),
            got.unwrap_or("none"),
        )),
    }
}

fn expect_flag(range: &Range, key: &str, expected: bool) -> Result<(), Failure> {
    match range.extdata.flag(key) {
        got if got == expected => Ok(()),
        got => Err(Failure::field(range.name(), key, expected, got)),
    }
}

/// The workload's collectives are in the default group, which has one rank.
fn check_payload(range: &Range, logged: Option<&CaseLog>) -> Result<(), Failure> {
    let logged = logged.filter(|_| range.name().starts_with("c10d::"));
    expect(range, "group", logged.and(Some("0")))?;
    let word = |number: Option<u64>| number.map_or("none".to_owned(), |it| it.to_string());
    for (key, expected) in [
        ("group_size", logged.and(Some(1))),
        ("bytes", logged.and_then(|it| it.payload)),
    ] {
        if range.extdata.number(key) != expected {
            return Err(Failure::field(
                range.name(),
                key,
                word(expected),
                word(range.extdata.number(key)),
            ));
        }
    }
    Ok(())
}

/// The compiler's first range names the function, and so may any later one, such as its backward's.
fn check_compiles(scopes: &[Scope], logged: &CaseLog) -> Result<(), Failure> {
    let (mut compiles, mut recompiles) = (0, 0);
    for Scope { range, .. } in scopes {
        let is_again = range.name() == RECOMPILING;
        let is_a_compile = is_again || range.name() == COMPILING;
        let is_named = is_again || is_a_compile && (compiles == 0 || range.extdata.has("compiled"));
        expect(
            range,
            "compiled",
            logged.compiled.as_deref().filter(|_| is_named),
        )?;
        // It is the part of dynamo's text that tells the guard.
        let (expected, got) = (
            logged.reason.as_deref().filter(|_| is_again),
            range.extdata.text("reason"),
        );
        if !expected
            .zip(got)
            .is_some_and(|(all, part)| !part.is_empty() && all.contains(part))
        {
            expect(range, "reason", expected)?;
        }
        (compiles, recompiles) = (
            compiles + usize::from(is_a_compile),
            recompiles + usize::from(is_again),
        );
    }
    let missing = match (compiles, recompiles) {
        (0, _) if logged.compiled.is_some() => COMPILING,
        (_, 0) if logged.reason.is_some() => RECOMPILING,
        _ => return Ok(()),
    };
    Err(Failure::MissingMarker {
        expected: missing.to_owned(),
    })
}

pub fn check_overload(
    range: &Range,
    event: Option<&Event>,
    checks: &mut Checks,
) -> Result<(), Failure> {
    match event.and_then(|event| event.overload.as_deref()) {
        Some("") if range.extdata.has("overload") => Ok(()),
        Some("") => expect(range, "overload", Some("some overload")),
        expected => {
            checks.note(Subject::Overloads, expected.is_some());
            expect(range, "overload", expected)
        }
    }
}

/// The case's name says which overload it calls, whatever torch.profiler tells.
fn check_own_overload(scopes: &[Scope], case: &str) -> Result<(), Failure> {
    let Some(called) = Called::by(case) else {
        return Ok(());
    };
    let (name, overload) = (called.range(), called.overload);
    let is_the_call = |scope: &&Scope| {
        scope.name() == name
            && scope
                .parent
                .is_some_and(|outer| scopes[outer].name().ends_with(case))
    };
    let call = scopes.iter().find(is_the_call);
    call.map_or(Ok(()), |call| {
        expect(call.range, "overload", Some(overload))
    })
}

pub fn check_inputs(
    range: &Range,
    event: Option<&Event>,
    may_be_nested: bool,
) -> Result<(), Failure> {
    let Some(event) = event else {
        return expect(range, "shapes", None).and(expect(range, "dtypes", None));
    };
    for (key, expected) in [("shapes", &event.shapes), ("dtypes", &event.dtypes)] {
        let Err(failure) = expect(
            range,
            key,
            expected.as_ref().map(Value::to_string).as_deref(),
        ) else {
            continue;
        };
        let got = serde_json::from_str::<Vec<Value>>(range.extdata.text(key).unwrap_or("[]"));
        let is_excused = match (expected, got) {
            // Of a custom autograd function, only torch.profiler hears the inputs that are no tensors.
            (Some(Value::Array(all)), Ok(got))
                if event.overload.is_none() && all.iter().filter(|it| !it.is_null()).eq(&got) =>
            {
                true
            }
            // It tells nothing of a nested tensor.
            (Some(expected), Ok(got)) if key == "dtypes" => {
                may_be_nested && adds_only(expected, &got.into())
            }
            _ => false,
        };
        if !is_excused {
            return Err(failure);
        }
    }
    Ok(())
}

fn adds_only(expected: &Value, got: &Value) -> bool {
    match (expected, got) {
        (Value::Array(ours), Value::Array(theirs)) => {
            ours.len() == theirs.len() && iter::zip(ours, theirs).all(|(a, b)| adds_only(a, b))
        }
        _ => expected.is_null() || expected == got,
    }
}

/// The layers and call counts of modules, the call counts of optimizers, and the layer that a
/// backward node takes from its forward operator.
fn check_objects(pairing: &Pairing) -> Result<(), Failure> {
    let scopes = &pairing.profiled.scopes;
    let modules: HashMap<_, _> = (scopes.iter())
        .filter_map(|scope| Some((scope.parent?, Module::parse(scope.name())?)))
        .collect();
    let forwards = forwards(pairing);
    // By scope, the layer that it has, or else the one that it is in.
    let mut layers: Vec<Option<&str>> = Vec::new();
    let mut steps = HashMap::<&str, u64>::new();
    for (index, Scope { range, .. }) in scopes.iter().enumerate() {
        let (own, mut call) = (range.extdata.text("layer"), None);
        if let Some(module) = modules.get(&index) {
            if !module.may_be_called(own.unwrap_or_default()) {
                return Err(Failure::field(
                    range.name(),
                    "layer",
                    module.path,
                    own.unwrap_or("none"),
                ));
            }
            call = Some(module.call);
        } else {
            expect(
                range,
                "layer",
                forwards.get(&index).and_then(|&forward| layers[forward]),
            )?;
        }
        // A case has one optimizer.
        if range.name().starts_with("optimizer.") {
            call = Some(
                *steps
                    .entry(range.name())
                    .and_modify(|it| *it += 1)
                    .or_insert(1),
            );
        }
        if let Some(call) = call.filter(|&call| call != range.marker.own().call) {
            return Err(Failure::field(
                range.name(),
                "call count",
                call,
                range.marker.own().call,
            ));
        }
        let outer = pairing.outer(index).and_then(|outer| layers[outer]);
        layers.push(match forwards.get(&index) {
            None => own.or(outer),
            Some(_) if pairing.forward.contains_key(&index) => own,
            Some(_) => outer,
        });
    }
    Ok(())
}

/// By the scope of a backward node, and of the engine's range around it, its forward operator's.
pub fn forwards(pairing: &Pairing) -> HashMap<usize, usize> {
    let scopes = &pairing.profiled.scopes;
    let with_engine = |(&node, &forward): (&usize, &usize)| {
        let engine = scopes[node]
            .parent
            .filter(|&it| scopes[it].name().starts_with(ENGINE_RECORD));
        iter::once(node)
            .chain(engine)
            .map(move |scope| (scope, forward))
    };
    pairing.forward.iter().flat_map(with_engine).collect()
}
