//! Which of torch.profiler's events each of the profiler's ranges stands for, once their trees are equal.

use std::collections::HashMap;
use std::iter;

use super::profiled::{Profiled, Scope};
use super::reference::Reference;
use super::tree::Role;
use crate::model::Event;

/// Autograd's range around a node.
pub const ENGINE_RECORD: &str = "autograd::engine::evaluate_function";

pub struct Pairing<'a> {
    pub profiled: &'a Profiled<'a>,
    pub reference: &'a Reference<'a>,
    /// By the reference's node, its scope.
    pub scope_of: Vec<usize>,
    /// By scope; `None` for the Python tier's.
    pub event_of: Vec<Option<&'a Event>>,
    /// By a backward node's scope, that of the operator that made it.
    pub forward: HashMap<usize, usize>,
    scope_by_id: HashMap<u64, usize>,
}

impl<'a> Pairing<'a> {
    pub fn new(profiled: &'a Profiled<'a>, reference: &'a Reference<'a>) -> Self {
        let nodes = &reference.seen.nodes;
        let (mut scope_of, mut event_of) =
            (vec![0; nodes.len()], vec![None; profiled.scopes.len()]);
        let [ours, theirs] = [&reference.seen, &profiled.seen].map(|side| side.threads().concat());
        for (ours, theirs) in iter::zip(ours, theirs) {
            scope_of[ours] = profiled.seen.nodes[theirs].source;
            event_of[scope_of[ours]] = Some(reference.event(ours));
        }
        let forward = (0..nodes.len())
            .filter(|&node| nodes[node].role == Role::Backward)
            .filter_map(|node| Some((scope_of[node], scope_of[reference.forward_of(node)?])))
            .collect();
        Self {
            profiled,
            reference,
            scope_of,
            event_of,
            forward,
            scope_by_id: profiled
                .scopes
                .iter()
                .map(|it| it.range.id)
                .zip(0..)
                .collect(),
        }
    }

    pub fn scope_with(&self, id: u64) -> Option<usize> {
        self.scope_by_id.get(&id).copied()
    }

    /// The scope with this id if the reference has it too, else the nearest such around it, or the first.
    pub fn node_around(&self, id: u64) -> usize {
        let mut outward =
            iter::successors(self.scope_with(id), |&it| self.profiled.scopes[it].parent);
        outward
            .find(|&scope| self.event_of[scope].is_some())
            .unwrap_or(0)
    }

    /// The scope around one. For the top range of autograd's thread, that is the Python scope
    /// which started the backward pass.
    pub fn outer(&self, index: usize) -> Option<usize> {
        let scopes = &self.profiled.scopes;
        let Scope { range, parent, .. } = scopes[index];
        let is_its_caller = |caller: &Scope| {
            caller.is_python()
                && caller.range.thread != range.thread
                && caller.range.holds(range.start)
        };
        let caller = || scopes[..index].iter().rposition(is_its_caller);
        parent.or_else(|| range.name().starts_with(ENGINE_RECORD).then(caller)?)
    }

    /// The asynchronous records of both sides, each with the one of its name that has its turn.
    pub fn asynchronous(&self) -> impl Iterator<Item = (&'a Scope<'a>, &'a Event)> {
        let mut scopes: Vec<_> = self.profiled.asynchronous.iter().collect();
        let mut events = self.reference.asynchronous.clone();
        scopes.sort_by_key(|&scope| (scope.range.name(), scope.range.start));
        events.sort_by_key(|&event| (&event.name, event.start));
        iter::zip(scopes, events)
    }
}
