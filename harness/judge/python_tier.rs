//! Checks the Python tier's markers, which the reference does not have. The workload says where
//! they belong, with ranges of its own that both sides record.

use std::collections::HashSet;

use super::profiled::{Profiled, Scope};
use crate::model::{
    CALL_PREFIX, ExpectedMarker, Failure, Kind, MARKED_RANGE, MODULE_PREFIX, Markers, NVTX_PREFIX,
};

pub const TRITON: &str = "triton.";
/// torch calls these by itself, in any case. They hold no operators.
const LEAVES: [&str; 2] = ["torch.cuda.", TRITON];
/// How the names of the other markers start that a structural case can meet besides its own.
const NESTED: [&str; 6] = [
    "torch.Tensor.",
    "torch.autograd.",
    "torch.compile",
    "torch.jit.",
    "torch.distributed.",
    "ProcessGroup.",
];
/// The calls that torch makes by itself in the scenarios.
const IN_SCENARIOS: [&str; 5] = [
    "torch.autograd.Function.apply",
    "torch.autograd.backward",
    "torch.cuda.CUDAGraph.capture_begin",
    "torch.cuda.CUDAGraph.capture_end",
    "torch.cuda.CUDAGraph.replay",
];
const IN_PROBES: [&str; 2] = ["torch.autograd.Function.apply", "torch.Tensor.backward"];
/// What comes before a compiled function's measured call.
const COMPILER: [&str; 4] = [
    "torch.compile",
    "torch.compile.compiling",
    "torch.compile.recompiling",
    "torch.compile.autotuning",
];
/// AMD's tool also wraps tensor functions and methods, which any case may call.
const AMDS: [&str; 3] = ["torch.", "ProcessGroup.", NVTX_PREFIX];

/// What the workload's hook says of a module's call: `optrace.module MARKER LINE CALL Model:path`.
pub struct Module<'a> {
    pub call: u64,
    model: &'a str,
    pub path: &'a str,
}

impl<'a> Module<'a> {
    pub fn parse(range: &'a str) -> Option<Self> {
        let mut words = range.strip_prefix(MODULE_PREFIX)?.splitn(4, ' ').skip(2);
        let (call, (model, path)) = (words.next()?.parse().ok()?, words.next()?.split_once(':')?);
        Some(Self { call, model, path })
    }

    /// Where an earlier model has the same paths, the model's class comes first, and then a number.
    pub fn may_be_called(&self, layer: &str) -> bool {
        let (first, rest) = layer.split_once('.').unwrap_or((layer, ""));
        let (class, number) = first.split_once('#').unwrap_or((first, "2"));
        layer == self.path
            || (class, rest) == (self.model, self.path) && number.parse::<u32>().is_ok()
    }
}

pub fn check(
    profiled: &Profiled,
    kind: Kind,
    expected: Option<&ExpectedMarker>,
    promised: Markers,
) -> Result<(), Failure> {
    if promised == Markers::None {
        return Ok(());
    }
    let scopes = &profiled.scopes[..];
    let own = expected.filter(|it| promised.include(&it.name));
    if own.is_some() && scopes.iter().all(|scope| scope.name() != MARKED_RANGE) {
        return Err(Failure::NoCallRange);
    }
    // The markers that the workload asked for, by index.
    let mut asked_for = HashSet::new();
    for (index, scope) in scopes.iter().enumerate() {
        let asks = |prefix| {
            let mut words = scope.name().strip_prefix(prefix)?.split(' ');
            words
                .next()
                .zip(words.next())
                .filter(|(name, _)| promised.include(name))
        };
        if let Some(own) = own.filter(|_| scope.name() == MARKED_RANGE) {
            asked_for.insert(check_call(scopes, index, &own.name, &own.location)?);
        } else if let Some((name, location)) = asks(MODULE_PREFIX) {
            asked_for.insert(check_module(scopes, index, name, location)?);
        } else if let Some((name, location)) = asks(CALL_PREFIX) {
            asked_for.insert(check_call(scopes, index, name, location)?);
        }
    }
    // A range without a sentinel is in no tree, so one that nothing accounts for would go unseen.
    for (index, scope) in scopes.iter().enumerate() {
        let name = scope.name();
        let is_among = |families: &[&str]| families.iter().any(|start| name.starts_with(start));
        let is_doubled = scope
            .parent
            .is_some_and(|outer| is_marker(&scopes[outer], name));
        let may_be_nested = match kind {
            _ if promised == Markers::Amds => is_among(&AMDS) || is_a_modules_method(name),
            _ if COMPILER.contains(&name) => kind != Kind::Aten,
            Kind::Scenario => IN_SCENARIOS.contains(&name),
            Kind::Probe => IN_PROBES.contains(&name),
            // An operator that is written in Python gets its backward so.
            Kind::Aten if name == "torch.autograd.Function.apply" => {
                let outer = scope.parent.map_or("", |outer| scopes[outer].name());
                outer.contains("::") && !outer.starts_with("aten::")
            }
            _ => expected.is_some_and(|expected| name != expected.name) && is_among(&NESTED),
        };
        let is_a_leaf =
            is_among(&LEAVES) && children(scopes, index).all(|child| scopes[child].is_python());
        let is_accounted_for = !scope.is_python()
            || asked_for.contains(&index)
            || !is_doubled && (may_be_nested || is_a_leaf);
        if !is_accounted_for {
            return Err(Failure::UnexpectedMarker {
                got: name.to_owned(),
            });
        }
    }
    Ok(())
}

/// AMD's later releases wrap these too.
fn is_a_modules_method(name: &str) -> bool {
    let method = name
        .strip_prefix("nn.Module.")
        .and_then(|it| it.rsplit_once('.'));
    method.is_some_and(|(_, method)| ["__init__", "to", "cuda", "cpu"].contains(&method))
}

fn children(scopes: &[Scope], parent: usize) -> impl Iterator<Item = usize> {
    let end = scopes[parent].range.end;
    let inside = (parent..scopes.len()).take_while(move |&index| scopes[index].range.start <= end);
    inside.filter(move |&index| scopes[index].parent == Some(parent))
}

/// The call lies in a range of its own, whose only child must be the marker.
fn check_call(
    scopes: &[Scope],
    around: usize,
    name: &str,
    location: &str,
) -> Result<usize, Failure> {
    let own = children(scopes, around).find(|&child| is_marker(&scopes[child], name));
    check_marker(scopes, own, around, name, location)
}

/// A module's hooks put its work in a range of its own, which must be the marker's only child.
fn check_module(
    scopes: &[Scope],
    hooked: usize,
    name: &str,
    location: &str,
) -> Result<usize, Failure> {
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
) -> Result<usize, Failure> {
    let index = marker.ok_or_else(|| Failure::MissingMarker {
        expected: name.to_owned(),
    })?;
    let (marker, got) = (
        name.to_owned(),
        scopes[index].marker().own().location.clone(),
    );
    if children(scopes, outer).count() != 1 || scopes[outer].owns_work {
        return Err(Failure::MarkerExtent { marker });
    }
    if got != location {
        let expected = location.to_owned();
        return Err(Failure::MarkerLine {
            marker,
            expected,
            got,
        });
    }
    Ok(index)
}
