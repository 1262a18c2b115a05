//! A process as its Python code saw it: all but the insides of operators, in order and in phases.

use std::cmp::Reverse;

use super::kinds::Phase;
use super::roles::{Classes, Role, within};
use crate::trace::{Id, Process, Region, descend, sort_nearly_sorted};

pub struct Outline {
    /// The regions that are not inside an operator, by start.
    pub order: Vec<Id<Region>>,
    /// Of every region. A search by role reads these, which are far smaller than the regions.
    pub roles: Vec<Role>,
    /// Of every region.
    pub phases: Vec<Phase>,
}

/// What a region hides of those inside it.
#[derive(Clone, Copy, PartialEq)]
enum Cover {
    Nothing,
    Operators,
    All,
}

#[derive(Clone, Copy)]
struct State {
    phase: Option<Phase>,
    cover: Cover,
    is_seen: bool,
}

impl Outline {
    pub fn of(process: &Process, classes: &Classes) -> Self {
        let regions = &process.regions;
        let mut roles = vec![Role::Mark; regions.len()];
        let states = descend(regions, |outer, index| {
            roles[index] = classes.role(&regions[index]);
            state(outer, &regions[index], classes)
        });
        let mut states = states.expect("reading has checked the depth");
        let seen = (0..regions.len()).filter(|&index| states[index].is_some_and(|it| it.is_seen));
        let mut order: Vec<_> = seen.map(Id::new).collect();
        sort_nearly_sorted(&mut order, |&id| sort_key(process.region(id), classes));
        for (id, phase) in place_loose_operators(&roles, &order, &states) {
            if let Some(state) = &mut states[id.index()] {
                state.phase = Some(phase);
            }
        }
        let phases = descend(regions, |outer, index| match states[index] {
            Some(state) if state.is_seen => state.phase.unwrap_or(Phase::Other),
            _ => outer.unwrap_or(Phase::Other),
        });
        let phases = phases.expect("reading has checked the depth");
        if classes.have_capture_only() {
            order.retain(|&id| !classes.get(process.region(id)).is_capture_only);
        }
        Self {
            order,
            roles,
            phases: phases.into_iter().flatten().collect(),
        }
    }

    /// The regions with such a role, inside operators too.
    pub fn all(&self, is_wanted: impl Fn(Role) -> bool) -> impl Iterator<Item = Id<Region>> {
        let found = self
            .roles
            .iter()
            .enumerate()
            .filter(move |(_, role)| is_wanted(**role));
        found.map(|(index, _)| Id::new(index))
    }
}

/// Sorts by start, and outer before inner.
pub fn sort_key(region: &Region, classes: &Classes) -> impl Ord + use<> {
    let is_inner = !classes.role(region).holds_python();
    (region.time.start, Reverse(region.time.end), is_inner)
}

fn state(outer: Option<State>, region: &Region, classes: &Classes) -> State {
    let class = classes.get(region);
    let (phase, cover) = outer.map_or((None, Cover::Nothing), |it| (it.phase, it.cover));
    let is_seen = match (cover, class.role) {
        (Cover::All, _) | (_, Role::Mark) => false,
        (Cover::Nothing, _) => true,
        // What looks like an operator may be a range of the program's, such as `Trainer::step`.
        (Cover::Operators, role) => role != Role::Wrapper && !role.is_operator(),
    };
    State {
        phase: match class.role {
            Role::Compiled if phase == Some(Phase::Optimizer) => phase,
            _ => within(phase, class.phase),
        },
        cover: match class.role {
            _ if !is_seen => cover,
            Role::Node | Role::Loader | Role::Compile => Cover::All,
            role if role.holds_python() => Cover::Nothing,
            _ => Cover::Operators,
        },
        is_seen: is_seen && region.time.ns().is_some(),
    }
}

/// The operators between two ranges of input, backward or the optimizer.
#[derive(Default)]
struct Run {
    after: Option<Phase>,
    /// Each with its role, and whether it is inside an optimizer's step.
    operators: Vec<(Id<Region>, Role, bool)>,
    /// How many of them came before the first range of forward.
    before_forward: Option<usize>,
}

/// An operator outside any module has its phase from what comes before and after it.
fn place_loose_operators(
    roles: &[Role],
    order: &[Id<Region>],
    states: &[Option<State>],
) -> Vec<(Id<Region>, Phase)> {
    let phase_of = |id: Id<Region>| states[id.index()].and_then(|state| state.phase);
    let tells = |phase| order.iter().any(|&id| phase_of(id) == Some(phase));
    let is_all_forward = !tells(Phase::Forward) && !tells(Phase::Backward);
    let (mut placed, mut run) = (Vec::new(), Run::default());
    for &id in order {
        let role = roles[id.index()];
        match phase_of(id) {
            // A step with a closure runs the whole model.
            phase @ (None | Some(Phase::Optimizer)) if role.is_operator() => {
                run.operators.push((id, role, phase.is_some()));
            }
            Some(Phase::Optimizer) if role != Role::Optimizer => {}
            Some(Phase::Forward) => {
                run.before_forward.get_or_insert(run.operators.len());
            }
            Some(phase) => {
                run.place(Some(phase), is_all_forward, &mut placed);
                run.after = Some(phase);
            }
            None => {}
        }
    }
    run.place(None, is_all_forward, &mut placed);
    placed
}

impl Run {
    fn place(
        &mut self,
        next: Option<Phase>,
        is_all_forward: bool,
        placed: &mut Vec<(Id<Region>, Phase)>,
    ) {
        let has_model = self.before_forward.is_some();
        let computes = |it: &(_, Role, bool)| it.1 == Role::Operator && !it.2;
        let first = (self.before_forward.take()).or(self.operators.iter().position(computes));
        let is_forward = is_all_forward || next == Some(Phase::Backward);
        let is_update =
            !has_model && (self.after, next) == (Some(Phase::Backward), Some(Phase::Optimizer));
        for (index, (id, role, is_in_step)) in self.operators.drain(..).enumerate() {
            let has_begun = first.is_some_and(|first| index >= first);
            let phase = match role {
                Role::Readback | Role::Sync | Role::Collective => continue,
                _ if is_update => Phase::Optimizer,
                _ if has_begun && is_forward => Phase::Forward,
                Role::Transfer if !has_begun && !is_in_step && (has_model || is_forward) => {
                    Phase::Input
                }
                _ => continue,
            };
            placed.push((id, phase));
        }
    }
}
