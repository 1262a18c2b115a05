//! What happens around a call of a hooked function; see `_optrace/hooks.py`.

use super::helpers::{self, Outcome};
use super::reentry;
use super::scope::{Caller, Label, Sink};
use crate::cpython::calls::Arguments;
use crate::cpython::{Gil, Object, Owned, inlining};
use crate::spool;

/// No label has this key.
const STEPS: u64 = u64::MAX;

/// Calls the function as it was.
type Call<'a> = &'a dyn Fn() -> Option<Owned>;

#[repr(C)]
#[derive(Clone, Copy)]
#[allow(dead_code, reason = "the Python tier makes them")]
pub enum Role {
    Ordinary,
    /// A call inside another with this role is part of it, and has no `after`.
    Step,
    /// The function is ours, and no tracer may see it run.
    Unobserved,
    /// Dynamo looks at functions in it.
    Compiler,
    /// It installs or removes dynamo's evaluator of frames.
    EvaluatorSwitch,
}

pub struct Hook {
    /// The label of every call. Without one, `labeller` gives each call's.
    label: Option<Label>,
    sink: Option<Sink>,
    role: Role,
    labeller: Option<Owned>,
    after: Option<Owned>,
}

impl Hook {
    /// `parts` are a label, and the two helpers.
    pub fn new(gil: &Gil, role: Role, sink: Option<Sink>, parts: [Option<&Object>; 3]) -> Self {
        let [label, labeller, after] = parts.map(|part| Some(gil.retain(part?)));
        Self {
            label: label.and_then(|label| Label::read(gil, label)),
            sink,
            role,
            labeller,
            after,
        }
    }

    pub fn discard(self, gil: &Gil) {
        if let Some(label) = self.label {
            label.discard(gil);
        }
        gil.release(self.labeller);
        gil.release(self.after);
    }

    pub fn run(&self, arguments: Arguments, call: Call) -> Option<Owned> {
        let gil = arguments.gil();
        let marked = || self.marked(gil, arguments, call);
        let followed = || self.follow(gil, arguments, marked()?);
        match self.role {
            Role::Ordinary => followed(),
            Role::Step => {
                reentry::choose(gil, STEPS, gil.current_frame(), None, &followed, &marked)
            }
            Role::Unobserved => gil.unobserved(call),
            Role::Compiler => inlining::with_plain_functions(gil, &marked),
            Role::EvaluatorSwitch => {
                let result = call();
                inlining::follow_evaluator(gil);
                result
            }
        }
    }

    fn marked(&self, gil: &Gil, arguments: Arguments, call: Call) -> Option<Owned> {
        let Some(sink) = self
            .sink
            .filter(|_| spool::is_recording() || spool::is_rehearsing())
        else {
            return call();
        };
        if let Some(label) = &self.label {
            return in_scope(gil, label, sink, call);
        }
        match helpers::call(gil, self.labeller.as_deref(), None, arguments) {
            Outcome::Skipped => call(),
            Outcome::Raised => None,
            Outcome::Returned(made) if gil.is_none(Some(&made)) => {
                gil.release(made);
                call()
            }
            Outcome::Returned(made) => {
                let label = Label::read(gil, made)?;
                let result = in_scope(gil, &label, sink, call);
                label.discard(gil);
                result
            }
        }
    }

    /// Runs `after`, which may give another result. An exception from it is a signal handler's.
    fn follow(&self, gil: &Gil, arguments: Arguments, result: Owned) -> Option<Owned> {
        let (kept, spare) =
            match helpers::call(gil, self.after.as_deref(), Some(&result), arguments) {
                Outcome::Skipped => return Some(result),
                Outcome::Raised => (None, result),
                Outcome::Returned(other) if gil.is_none(Some(&other)) => (Some(result), other),
                Outcome::Returned(other) => (Some(other), result),
            };
        gil.release(spare);
        kept
    }
}

fn in_scope(gil: &Gil, label: &Label, sink: Sink, call: Call) -> Option<Owned> {
    let caller = Caller::find(gil);
    let scope = || caller.open(gil, label, sink.push).around(sink.pop, call);
    if label.key == 0 {
        return scope();
    }
    let site = caller.sites.innermost.filter(|_| !label.is_for_any_line());
    reentry::choose(gil, label.key, caller.frame, site, &scope, call)
}
