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
    /// By a scope of a job that could have swapped places with an earlier one, its like in the first such job.
    likes: HashMap<usize, usize>,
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
            likes: HashMap::new(),
            scope_by_id: profiled
                .scopes
                .iter()
                .map(|it| it.range.id)
                .zip(0..)
                .collect(),
        }
    }

    /// Which of two like jobs a program's workers finish first is chance, so no check may tell them
    /// apart. Autograd's jobs keep their order.
    pub fn with_loose_jobs(mut self) -> Self {
        let seen = &self.reference.seen;
        let mut jobs = seen.threads().split_off(1);
        jobs.retain(|job| {
            let top = &seen.nodes[job[0]];
            top.role == Role::Operator && !top.name.starts_with(ENGINE_RECORD)
        });
        let groups = jobs.chunk_by(|a, b| seen.lines(a, true) == seen.lines(b, true));
        for group in groups.filter(|it| it.len() > 1) {
            let pairs = group.iter().flat_map(|job| iter::zip(job, &group[0]));
            (self.likes)
                .extend(pairs.map(|(&own, &first)| (self.scope_of[own], self.scope_of[first])));
        }
        self
    }

    /// The scope that stands for this one as the owner of work or of a wait.
    pub fn owner(&self, scope: usize) -> usize {
        self.likes.get(&scope).copied().unwrap_or(scope)
    }

    pub fn is_loose(&self, scope: usize) -> bool {
        self.likes.contains_key(&scope)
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
