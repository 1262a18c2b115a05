//! Opens the Python tier's scopes around calls, each as one native step.
//!
//! Python runs signal handlers only between bytecodes. Done here, no `KeyboardInterrupt` can fall
//! between the push and its pop, and the program's tools find no frame or wrapper of ours.

mod builtins;
pub mod functions;
mod helpers;
mod hook;
mod inlining;
mod interpreter;
pub mod place;
mod repeats;
mod shortcut;
pub mod thread_state;

use std::cell::Cell;
use std::ffi::c_char;
use std::ptr;

use crate::python::interpreter::{Interpreter, Object};
use crate::python::place::{Finder, Place};
use crate::spool::names::Memo;

/// A Python-tier scope; see `_Scope` in `_optrace/agent.py`. Any pointer may be null.
#[repr(C)]
pub struct Scope {
    pub name: *const c_char,
    pub file: *const c_char,
    pub backend: *const c_char,
    pub layer: *const c_char,
    pub call: u32,
    pub line: u32,
    pub autotuning: bool,
    /// Those of the name, the backend and the layer.
    pub memos: *const [Memo; 3],
    pub file_memo: *const Memo,
}

/// The second argument is nonzero if other threads can work for the scope.
pub type Push = unsafe extern "C" fn(&Scope, u32);
pub type Pop = unsafe extern "C" fn();

/// Flags of a label; see `Label` in `_optrace/scopes.py`.
const HANDS_OFF: u64 = 1;
const ANY_LINE: u64 = 2;
const AUTOTUNING: u64 = 4;

#[derive(Clone, Copy)]
struct Call {
    /// The frame that made the call. A search for the user's place that comes to it need go no further.
    frame: Object,
    place: Option<Place>,
    /// Counts the calls on this thread that did not end innermost first, as greenlets' may.
    crossings: u32,
}

impl Call {
    const fn none(crossings: u32) -> Self {
        Self {
            frame: ptr::null_mut(),
            place: None,
            crossings,
        }
    }
}

thread_local! {
    static INNERMOST: Cell<Call> = const { Cell::new(Call::none(0)) };
}

/// Says which folders hold no code of the user's.
///
/// # Safety
/// See [`Finder::start`].
#[unsafe(no_mangle)]
pub unsafe extern "C" fn optrace_follow_roots(roots: Object, has_gil: bool) {
    if let Some(python) = Interpreter::start() {
        // SAFETY: the caller's promise.
        unsafe { Finder::start(python, roots, has_gil) };
    }
}

/// A `Label` of `_optrace/scopes.py`, which must outlive this. What every call reads comes first.
#[repr(C)]
pub struct Label {
    memos: [Memo; 3],
    calls: Object,
    key: u64,
    flags: u64,
    /// Its name, backend and layer.
    texts: [*const c_char; 3],
}

impl Label {
    /// `None`, with Python's error set, if the object is no label.
    ///
    /// # Safety
    /// The caller holds the GIL, and the label has an `itertools.count`.
    pub unsafe fn read(python: &Interpreter, label: Object) -> Option<Self> {
        // SAFETY: the caller's promise. CPython checks the other types, and reports into `error`.
        unsafe {
            let fields = [0, 1, 2, 3, 4, 5].map(|index| (python.tuple_item)(label, index));
            if fields.contains(&ptr::null_mut()) {
                return None;
            }
            let label = Self {
                memos: Default::default(),
                texts: [0, 1, 5].map(|index| (python.bytes)(fields[index])),
                calls: fields[2],
                key: (python.integer)(fields[3]),
                flags: (python.integer)(fields[4]),
            };
            (python.error)().is_null().then_some(label)
        }
    }
}

/// The frame that is making a call.
#[derive(Clone, Copy)]
pub struct Caller {
    frame: Object,
    place: Option<Place>,
    outer: Call,
}

#[derive(Clone, Copy)]
pub struct Opened {
    frame: Object,
    outer: Call,
}

impl Caller {
    /// Making the frames' objects can run the garbage collector.
    ///
    /// # Safety
    /// The caller holds the GIL.
    #[inline(always)]
    pub unsafe fn find(python: &Interpreter) -> Self {
        // SAFETY: the caller's promise.
        unsafe {
            let (frame, outer) = ((python.current_frame)(), INNERMOST.get());
            let known = (outer.frame, outer.place);
            Self {
                frame,
                place: Finder::get().and_then(|finder| finder.user_place(frame, known)),
                outer,
            }
        }
    }

    /// This runs no Python code, and no garbage collector.
    ///
    /// # Safety
    /// The caller holds the GIL, and is still in the frame that was found.
    #[inline(always)]
    pub unsafe fn open(self, python: &Interpreter, label: &Label, push: Push) -> Opened {
        let Self {
            frame,
            place,
            outer,
        } = self;
        INNERMOST.set(Call {
            frame,
            place,
            ..outer
        });
        let [name, backend, layer] = label.texts;
        // SAFETY: the caller's promise, and that made to `Label::read`.
        unsafe {
            let drawn = (python.next)(label.calls);
            let scope = Scope {
                name,
                file: place.map_or(c"python.dispatch".as_ptr(), |place| place.file),
                backend,
                layer,
                call: (python.integer)(drawn) as u32,
                line: place.map_or(0, |place| place.line),
                autotuning: label.flags & AUTOTUNING != 0,
                memos: &label.memos,
                file_memo: place.map_or(ptr::null(), |place| place.file_memo),
            };
            (python.release)(drawn);
            push(&scope, (label.flags & HANDS_OFF) as u32);
        }
        Opened { frame, outer }
    }
}

impl Opened {
    /// Runs the call, and closes its scope. This frame and its callers hold nothing with a
    /// destructor: at its exit, Python ends daemon threads by unwinding through them.
    ///
    /// # Safety
    /// `pop` belongs to the `push` that opened the scope.
    #[inline(always)]
    pub unsafe fn around(self, pop: Pop, run: impl FnOnce() -> Object) -> Object {
        let Self { frame, outer } = self;
        let result = run();
        // SAFETY: the caller's promise.
        unsafe { pop() };
        // After a crossing the outer call may have ended, and its frame with it.
        let last = INNERMOST.get();
        INNERMOST.set(
            if (last.frame, last.crossings) == (frame, outer.crossings) {
                outer
            } else {
                Call::none(last.crossings.wrapping_add(1))
            },
        );
        result
    }
}
