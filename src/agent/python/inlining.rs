//! Keeps CPython 3.11 from passing over a hook. No other version needs this.
//!
//! When Python code calls an object whose type is exactly `function`, 3.11 ignores its vectorcall
//! pointer, unless an evaluator of frames (PEP 523) is installed. An evaluator of our own would slow
//! every call. So a hooked function gets a subtype of `function` that adds nothing. Dynamo's guards
//! accept only the exact type, but dynamo is an evaluator: while there is one, the functions have
//! their plain type again.

use std::cell::{Cell, RefCell};
use std::ffi::{c_int, c_void};
use std::sync::OnceLock;

use super::interpreter::{Interpreter, Object, referent, type_slot};
use crate::sys::Library;

type Evaluator = unsafe extern "C" fn(*mut c_void, *mut c_void, c_int) -> Object;

/// Places among the words of a type, and more words than any type has.
const NAME_WORD: usize = 3;
const BASE_WORD: usize = 32;
const DICT_WORD: usize = 33;
const TYPE_WORDS: usize = 128;

struct State {
    plain_type: Object,
    subtype: Object,
    interpreter: unsafe extern "C" fn() -> *mut c_void,
    evaluator: unsafe extern "C" fn(*mut c_void) -> Evaluator,
    set_evaluator: unsafe extern "C" fn(*mut c_void, Evaluator),
    default_evaluator: Evaluator,
    /// Our weak references to the hooked functions.
    functions: RefCell<Vec<Object>>,
    /// The type that they have now.
    current_type: Cell<Object>,
    /// The calls of [`with_plain_functions`] that are open.
    holds: Cell<usize>,
}

// SAFETY: all of it is used only with the GIL, which every 3.11 has.
unsafe impl Send for State {}
// SAFETY: as above.
unsafe impl Sync for State {}

static STATE: OnceLock<State> = OnceLock::new();

/// Makes the subtype, given its metaclass and its dict. Returns 0 on failure.
///
/// # Safety
/// The caller holds the GIL of CPython 3.11, and has hooked nothing yet.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn optrace_prevent_inlining(metaclass: Object, dict: Object) -> c_int {
    // SAFETY: the caller's promise.
    let start = || unsafe { State::new(metaclass, dict) }.map(|state| STATE.set(state));
    c_int::from(STATE.get().is_some() || start().is_some())
}

/// # Safety
/// The caller holds the GIL, and gives a weak reference to a Python function.
pub unsafe fn prevent(python: &Interpreter, reference: Object) {
    let Some(state) = STATE.get() else { return };
    let mut functions = state.functions.borrow_mut();
    // SAFETY: the caller's promise. Our references have no callbacks, so no Python code runs.
    unsafe {
        functions.retain(|&known| {
            let is_alive = (python.is_none)(referent(known)) == 0;
            if !is_alive {
                (python.release)(known);
            }
            is_alive
        });
        (python.retain)(reference);
        functions.push(reference);
        *type_slot(referent(reference)) = state.current_type.get();
    }
}

/// Gives the functions the type that the current evaluator needs.
///
/// # Safety
/// The caller holds the GIL.
pub unsafe fn follow_evaluator() {
    let Some(state) = STATE.get() else { return };
    let is = |one: Evaluator, other: Evaluator| std::ptr::fn_addr_eq(one, other);
    // SAFETY: the caller's promise. Both types are static, and have one layout. The referent of a
    // dead reference is `None`.
    unsafe {
        let (interpreter, default) = ((state.interpreter)(), state.default_evaluator);
        let mut evaluator = (state.evaluator)(interpreter);
        if is(evaluator, default) || is(evaluator, pass_on) {
            let is_held = state.holds.get() > 0;
            evaluator = if is_held { pass_on } else { default };
            (state.set_evaluator)(interpreter, evaluator);
        }
        let is_inlining = is(evaluator, default);
        let new = if is_inlining {
            state.subtype
        } else {
            state.plain_type
        };
        let old = state.current_type.replace(new);
        if old != new {
            for &reference in &*state.functions.borrow() {
                let slot = type_slot(referent(reference));
                if *slot == old {
                    *slot = new;
                }
            }
        }
    }
}

/// For export and ahead-of-time compilation, in which dynamo works without being the evaluator.
///
/// # Safety
/// The caller holds the GIL.
pub unsafe fn with_plain_functions(action: &dyn Fn() -> Object) -> Object {
    let Some(state) = STATE.get() else {
        return action();
    };
    let hold = |change| {
        state
            .holds
            .set(state.holds.get().wrapping_add_signed(change));
        // SAFETY: the caller's promise.
        unsafe { follow_evaluator() };
    };
    hold(1);
    let result = action();
    hold(-1);
    result
}

/// # Safety
/// CPython calls this as its evaluator.
unsafe extern "C" fn pass_on(thread: *mut c_void, frame: *mut c_void, throws: c_int) -> Object {
    let Some(state) = STATE.get() else {
        unreachable!("only the state installs this");
    };
    // SAFETY: the caller's promise.
    unsafe { (state.default_evaluator)(thread, frame, throws) }
}

impl State {
    /// # Safety
    /// As for [`optrace_prevent_inlining`].
    unsafe fn new(metaclass: Object, dict: Object) -> Option<Self> {
        let (python, program) = (Interpreter::start()?, Library::program());
        // SAFETY: the caller's promise. The types and the words match 3.11's Python.h, and a static
        // type inherits every slot that it leaves empty.
        unsafe {
            let ready: unsafe extern "C" fn(Object) -> c_int =
                program.function(c"PyType_Ready").ok()?;
            let plain_type: Object = program.function(c"PyFunction_Type").ok()?;
            let words = Box::leak(Box::new([std::ptr::null_mut::<c_void>(); TYPE_WORDS]));
            words[NAME_WORD] = c"function".as_ptr().cast_mut().cast();
            (words[BASE_WORD], words[DICT_WORD]) = (plain_type, dict);
            let subtype: Object = words.as_mut_ptr().cast();
            *type_slot(subtype) = metaclass;
            for object in [subtype, metaclass, dict] {
                (python.retain)(object);
            }
            (ready(subtype) == 0).then_some(())?;
            Some(Self {
                plain_type,
                subtype,
                interpreter: program.function(c"PyInterpreterState_Get").ok()?,
                evaluator: program
                    .function(c"_PyInterpreterState_GetEvalFrameFunc")
                    .ok()?,
                set_evaluator: program
                    .function(c"_PyInterpreterState_SetEvalFrameFunc")
                    .ok()?,
                default_evaluator: program.function(c"_PyEval_EvalFrameDefault").ok()?,
                functions: RefCell::default(),
                current_type: Cell::new(subtype),
                holds: Cell::new(0),
            })
        }
    }
}
