//! What happens around a call of a hooked function; see `_optrace/hooks.py`.
//!
//! No frame here holds anything with a destructor; see [`super::Opened::around`].

use std::ffi::c_int;
use std::ptr;

use super::helpers::{self, Arguments};
use super::interpreter::{Interpreter, Object};
use super::{ANY_LINE, Caller, Label, Pop, Push, builtins, functions, inlining, repeats};
use crate::window;

/// No label has this key.
const STEPS: u64 = u64::MAX;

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
    sink: Option<(Push, Pop)>,
    role: Role,
    /// Our references. Each may be null.
    label_owner: Object,
    labeller: Object,
    after: Object,
}

/// Hooks a function, unless it has a hook. `method_offset` is 0 for a Python function; for a
/// built-in one it is where the object points to its definition. Returns 0 on failure.
///
/// # Safety
/// The caller holds the GIL. `label` is null or as for [`Label::read`], `labeller` and `after` are
/// null or Python functions, and `pop` belongs to `push`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn optrace_hook(
    function: Object,
    method_offset: c_int,
    role: Role,
    label: Object,
    labeller: Object,
    after: Object,
    push: Option<Push>,
    pop: Option<Pop>,
) -> c_int {
    let Some(python) = Interpreter::start() else {
        return 0;
    };
    // SAFETY: the caller's promise.
    unsafe {
        let make = || {
            for object in [label, labeller, after] {
                (python.retain)(object);
            }
            Hook {
                label: label.as_mut().and_then(|it| Label::read(python, it)),
                sink: push.zip(pop),
                role,
                label_owner: label,
                labeller,
                after,
            }
        };
        c_int::from(match method_offset {
            0 => functions::add(python, function, make),
            _ => builtins::add(*function.byte_add(method_offset as usize).cast(), make),
        })
    }
}

impl Hook {
    /// # Safety
    /// The caller holds the GIL.
    pub unsafe fn discard(self, python: &Interpreter) {
        for object in [self.label_owner, self.labeller, self.after] {
            // SAFETY: the caller's promise. The reference is ours, or null.
            unsafe { (python.release)(object) };
        }
    }

    /// Gives the result of `call`, which calls the function as it was.
    ///
    /// # Safety
    /// The caller holds the GIL, and the arguments are borrowed for this whole call.
    pub unsafe fn run(&self, arguments: Arguments, call: &dyn Fn() -> Object) -> Object {
        let Some(python) = Interpreter::get() else {
            unreachable!("it is found before a hook is made");
        };
        // SAFETY: the caller's promise.
        unsafe {
            let marked = || self.marked(python, arguments, call);
            let followed = || self.follow(python, arguments, marked());
            match self.role {
                Role::Ordinary => followed(),
                Role::Step => {
                    let frame = (python.current_frame)();
                    repeats::choose(python, STEPS, frame, None, &followed, &marked)
                }
                Role::Unobserved => helpers::unobserved(python, call),
                Role::Compiler => inlining::with_plain_functions(call),
                Role::EvaluatorSwitch => {
                    let result = call();
                    inlining::follow_evaluator();
                    result
                }
            }
        }
    }

    /// # Safety
    /// As for [`Self::run`].
    unsafe fn marked(
        &self,
        python: &Interpreter,
        arguments: Arguments,
        call: &dyn Fn() -> Object,
    ) -> Object {
        let Some(sink) = self.sink.filter(|_| window::is_open()) else {
            return call();
        };
        // SAFETY: the caller's promise, and that made to `optrace_hook`.
        unsafe {
            if let Some(label) = &self.label {
                return in_scope(python, label, sink, call);
            }
            let Some(made) = helpers::call(python, self.labeller, ptr::null_mut(), arguments)
            else {
                return call();
            };
            let result = if made.is_null() {
                made
            } else if (python.is_none)(made) != 0 {
                call()
            } else {
                Label::read(python, made).map_or(ptr::null_mut(), |label| {
                    in_scope(python, &label, sink, call)
                })
            };
            (python.release)(made);
            result
        }
    }

    /// Runs `after` if the call succeeded. An exception from it is a signal handler's.
    ///
    /// # Safety
    /// As for [`Self::run`]. The result is null, or a reference that the caller gives away.
    unsafe fn follow(&self, python: &Interpreter, arguments: Arguments, result: Object) -> Object {
        if result.is_null() {
            return result;
        }
        // SAFETY: the caller's promise, and that made to `optrace_hook`.
        unsafe {
            match helpers::call(python, self.after, result, arguments) {
                Some(outcome) if outcome.is_null() => {
                    (python.release)(result);
                    return outcome;
                }
                Some(outcome) => (python.release)(outcome),
                None => {}
            }
        }
        result
    }
}

/// # Safety
/// The caller holds the GIL, and `pop` belongs to `push`.
unsafe fn in_scope(
    python: &Interpreter,
    label: &Label,
    (push, pop): (Push, Pop),
    call: &dyn Fn() -> Object,
) -> Object {
    // SAFETY: the caller's promise.
    unsafe {
        let caller = Caller::find(python);
        let scope = || caller.open(python, label, push).around(pop, call);
        if label.key == 0 {
            return scope();
        }
        let place = caller.place.filter(|_| label.flags & ANY_LINE == 0);
        repeats::choose(python, label.key, caller.frame, place, &scope, call)
    }
}
