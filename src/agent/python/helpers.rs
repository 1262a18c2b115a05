//! Runs our own Python code where no debugger, profiler or coverage tool sees it.

use std::ffi::{c_int, c_void};
use std::sync::LazyLock;

use super::functions;
use super::interpreter::{Interpreter, Object};
use crate::spool;
use crate::sys::Library;

/// How many frames a helper may use beyond the program's recursion limit.
const HEADROOM: c_int = 200;
/// The offset of `tracing` in CPython 3.10's thread state. Later versions have functions for it.
const TRACING_OFFSET: usize = 44;

type Switch = unsafe extern "C" fn(*mut c_void);

static SUSPEND_AND_RESUME: LazyLock<Option<(Switch, Switch)>> = LazyLock::new(|| {
    // SAFETY: the type matches the declarations in Python.h.
    let find = |name| unsafe { Library::program().function(name).ok() };
    find(c"PyThreadState_EnterTracing").zip(find(c"PyThreadState_LeaveTracing"))
});

/// Those of a vectorcall.
#[derive(Clone, Copy)]
pub struct Arguments {
    pub values: *const Object,
    pub count: usize,
    pub keywords: Object,
}

/// Runs `action` as CPython runs a tracer's own code.
///
/// # Safety
/// The caller holds the GIL.
pub unsafe fn unobserved(python: &Interpreter, action: &dyn Fn() -> Object) -> Object {
    // SAFETY: the caller's promise.
    unsafe {
        let thread = (python.current_thread)();
        let depth = thread.byte_add(TRACING_OFFSET).cast::<c_int>();
        match *SUSPEND_AND_RESUME {
            Some((suspend, _)) => suspend(thread),
            None => *depth += 1,
        }
        let result = action();
        match *SUSPEND_AND_RESUME {
            Some((_, resume)) => resume(thread),
            None => *depth -= 1,
        }
        result
    }
}

/// Calls `helper` with `first`, unless that is null, and the arguments. Gives its result, which is
/// null if it raised; or `None` if there is no helper, or it cannot run.
///
/// # Safety
/// The caller holds the GIL. `helper` is null, or a Python function that is safe to repeat.
pub unsafe fn call(
    python: &Interpreter,
    helper: Object,
    first: Object,
    arguments: Arguments,
) -> Option<Object> {
    // SAFETY: the caller's promise.
    unsafe {
        // An interpreter that is shutting down may have emptied our modules.
        if helper.is_null() || (python.is_running)() == 0 {
            return None;
        }
        let attempt = || unobserved(python, &|| invoke(python, helper, first, arguments));
        let result = attempt();
        if !clear_recursion_error(python, result) {
            return Some(result);
        }
        let limit = (python.recursion_limit)();
        let raised = limit.saturating_add(HEADROOM);
        (python.set_recursion_limit)(raised);
        let result = attempt();
        if (python.recursion_limit)() == raised {
            (python.set_recursion_limit)(limit);
        }
        if clear_recursion_error(python, result) {
            spool::count_fault();
            return None;
        }
        Some(result)
    }
}

/// # Safety
/// As for [`call`], with a helper.
unsafe fn invoke(python: &Interpreter, helper: Object, first: Object, with: Arguments) -> Object {
    // SAFETY: the caller's promise. Functions and bound methods have a vectorcall.
    unsafe {
        let call = |it| functions::vectorcall(it)(it, with.values, with.count, with.keywords);
        if first.is_null() {
            return call(helper);
        }
        let bound = (python.bind)(helper, first);
        if bound.is_null() {
            return bound;
        }
        let result = call(bound);
        (python.release)(bound);
        result
    }
}

/// Returns whether the call that gave `result` raised one.
///
/// # Safety
/// The caller holds the GIL.
unsafe fn clear_recursion_error(python: &Interpreter, result: Object) -> bool {
    // SAFETY: the caller's promise. The symbol is a variable that points to the class.
    unsafe {
        let class = || Library::program().function::<&Object>(c"PyExc_RecursionError");
        let raised = result.is_null() && class().is_ok_and(|&it| (python.error_is)(it) != 0);
        if raised {
            (python.clear_error)();
        }
        raised
    }
}
