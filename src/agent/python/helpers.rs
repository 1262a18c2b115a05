//! Runs a hook's helpers, our own Python code, where no debugger, profiler or coverage tool sees it.

use std::ffi::c_int;

use crate::cpython::calls::Arguments;
use crate::cpython::{Gil, Object, Owned};
use crate::protocol::records::control;
use crate::spool;

/// How many frames a helper may use beyond the program's recursion limit.
const HEADROOM: c_int = 200;

pub enum Outcome {
    /// There is no helper, or it cannot run.
    Skipped,
    Raised,
    Returned(Owned),
}

/// Calls `helper`, a Python function that is safe to repeat, with `first` and the arguments.
pub fn call(
    gil: &Gil,
    helper: Option<&Object>,
    first: Option<&Object>,
    arguments: Arguments,
) -> Outcome {
    // An interpreter that is shutting down may have emptied our modules.
    let Some(helper) = helper.filter(|_| gil.is_running()) else {
        return Outcome::Skipped;
    };
    let attempt = || gil.unobserved(&|| invoke(gil, helper, first, arguments));
    let mut result = attempt();
    if result.is_none() && gil.clear_recursion_error() {
        let limit = gil.recursion_limit();
        let raised = limit.saturating_add(HEADROOM);
        gil.set_recursion_limit(raised);
        result = attempt();
        if gil.recursion_limit() == raised {
            gil.set_recursion_limit(limit);
        }
        if result.is_none() && gil.clear_recursion_error() {
            spool::count(control::FAULTS, 1);
            return Outcome::Skipped;
        }
    }
    result.map_or(Outcome::Raised, Outcome::Returned)
}

fn invoke(gil: &Gil, helper: &Object, first: Option<&Object>, with: Arguments) -> Option<Owned> {
    let call = |callable: &Object| with.pass(gil.vectorcall(callable), callable);
    let Some(first) = first else {
        return call(helper);
    };
    let bound = gil.bind(helper, first)?;
    let result = call(&bound);
    gil.release(bound);
    result
}
