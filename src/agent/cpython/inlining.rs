//! Keeps CPython 3.11 from passing over a hook. No other version needs this.
//!
//! When Python code calls an object whose type is exactly `function`, 3.11 ignores its vectorcall
//! pointer, unless an evaluator of frames (PEP 523) is installed. An evaluator of our own would slow
//! every call. So a hooked function gets a subtype of `function` that adds nothing. Dynamo's guards
//! accept only the exact type, but dynamo is an evaluator: while there is one, the functions have
//! their plain type again.

use std::cell::{Cell, RefCell};
use std::ffi::{c_int, c_void};
use std::ptr;

use super::{Gil, Guarded, Object, Owned, WeakReference, exported};

type Evaluator = extern "C" fn(*mut c_void, *mut c_void, c_int) -> Option<Owned>;

/// Places among the words of a type, and more words than any type has.
const TYPE_WORD: usize = 1;
const NAME_WORD: usize = 3;
const BASE_WORD: usize = 32;
const DICT_WORD: usize = 33;
const TYPE_WORDS: usize = 128;

c_functions! {
    struct Functions;
    fn ready(kind: &Object) -> c_int = c"PyType_Ready";
    fn interpreter() -> *mut c_void = c"PyInterpreterState_Get";
    fn evaluator(of: *mut c_void) -> Evaluator = c"_PyInterpreterState_GetEvalFrameFunc";
    fn set_evaluator(of: *mut c_void, to: Evaluator) = c"_PyInterpreterState_SetEvalFrameFunc";
    fn evaluate(thread: *mut c_void, frame: *mut c_void, throws: c_int) -> Option<Owned>
        = c"_PyEval_EvalFrameDefault";
}

struct State {
    python: Functions,
    plain_type: &'static Object,
    subtype: &'static Object,
    hooked: RefCell<Vec<WeakReference>>,
    /// The type that the hooked functions have now.
    current_type: Cell<&'static Object>,
    /// The calls of [`with_plain_functions`] that are open.
    holds: Cell<usize>,
}

static STATE: Guarded<State> = Guarded::new();

/// Makes the subtype, given its metaclass and its dict. Returns whether there is one now.
///
/// # Safety
/// This is CPython 3.11, and nothing is hooked yet.
pub unsafe fn start(gil: &Gil, metaclass: &Object, dict: &Object) -> bool {
    let make = || {
        let (python, plain_type) = (Functions::find()?, exported(c"PyFunction_Type")?);
        let words = Box::leak(Box::new([ptr::null::<Object>(); TYPE_WORDS]));
        words[TYPE_WORD] = gil.retain(metaclass).0;
        words[NAME_WORD] = c"function".as_ptr().cast();
        (words[BASE_WORD], words[DICT_WORD]) = (plain_type, gil.retain(dict).0);
        // SAFETY: the words match 3.11's Python.h, and a static type inherits every empty slot.
        let subtype = gil.retain(unsafe { &*words.as_mut_ptr().cast() }).0;
        (python.ready(subtype) == 0).then(|| State {
            python,
            plain_type,
            subtype,
            hooked: RefCell::default(),
            current_type: Cell::new(subtype),
            holds: Cell::new(0),
        })
    };
    STATE.get(gil).is_some() || make().map(|state| STATE.set(gil, state)).is_some()
}

/// Takes a weak reference to a living Python function.
pub fn prevent(gil: &Gil, function: &WeakReference) {
    let Some(state) = STATE.get(gil) else { return };
    let mut hooked = state.hooked.borrow_mut();
    // SAFETY: a referent is alive, or `None`.
    let referent = |reference: &WeakReference| unsafe { &*gil.referent(reference) };
    // Our references have no callbacks, so no Python code runs.
    for dead in hooked.extract_if(.., |known| gil.is_none(Some(referent(known)))) {
        gil.release(dead.0);
    }
    hooked.push(WeakReference(gil.retain(&function.0)));
    // SAFETY: both types are static, and have one layout.
    unsafe { (*referent(function).header()).kind = state.current_type.get() };
    drop(hooked);
    // After a late start, dynamo may be at work already.
    follow_evaluator(gil);
}

/// Gives the functions the type that the current evaluator needs.
pub fn follow_evaluator(gil: &Gil) {
    let Some(state) = STATE.get(gil) else { return };
    let is = |one: Evaluator, other: Evaluator| ptr::fn_addr_eq(one, other);
    let (interpreter, default) = (state.python.interpreter(), state.python.evaluate);
    let mut evaluator = state.python.evaluator(interpreter);
    if is(evaluator, default) || is(evaluator, pass_on) {
        let is_held = state.holds.get() > 0;
        evaluator = if is_held { pass_on } else { default };
        state.python.set_evaluator(interpreter, evaluator);
    }
    let new = match is(evaluator, default) {
        true => state.subtype,
        false => state.plain_type,
    };
    let old = state.current_type.replace(new);
    if !ptr::eq(old, new) {
        for reference in &*state.hooked.borrow() {
            // SAFETY: as in `prevent`.
            let kind = unsafe { &mut (*(*gil.referent(reference)).header()).kind };
            if ptr::eq(*kind, old) {
                *kind = new;
            }
        }
    }
}

/// For export and ahead-of-time compilation, in which dynamo works without being the evaluator.
pub fn with_plain_functions(gil: &Gil, action: &dyn Fn() -> Option<Owned>) -> Option<Owned> {
    let Some(state) = STATE.get(gil) else {
        return action();
    };
    let hold = |change| {
        state.holds.update(|open| open.wrapping_add_signed(change));
        follow_evaluator(gil);
    };
    hold(1);
    let result = action();
    hold(-1);
    result
}

extern "C" fn pass_on(thread: *mut c_void, frame: *mut c_void, throws: c_int) -> Option<Owned> {
    // SAFETY: CPython calls this as its evaluator.
    let Some(state) = STATE.get(unsafe { Gil::held() }) else {
        unreachable!("only the state installs this");
    };
    state.python.evaluate(thread, frame, throws)
}
