//! Finds the user's file and line on Python's stack.
//!
//! What is learnt about a code object is kept in that object's slot for tools, and dies with it.

use std::collections::BTreeSet;
use std::ffi::{CStr, CString, c_char, c_int};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicIsize, AtomicU64};
use std::sync::{Mutex, OnceLock, PoisonError};
use std::{ptr, slice};

use super::interpreter::{Interpreter, Object};
use crate::spool::names::Memo;
use crate::sys::{self, Library};

const LINE_SLOTS: usize = 32;

static FINDER: OnceLock<Finder> = OnceLock::new();

/// Where a call came from. Both pointers last as long as the frame.
#[derive(Clone, Copy)]
pub struct Place {
    /// The file's base name.
    pub file: *const c_char,
    /// It may be null.
    pub file_memo: *const Memo,
    pub line: u32,
}

impl PartialEq for Place {
    fn eq(&self, other: &Self) -> bool {
        (self.file, self.line) == (other.file, other.line)
    }
}

pub struct Finder {
    python: &'static Interpreter,
    /// The list `roots` of `_optrace/location.py`.
    roots: Object,
    co_filename: Object,
    slot: Option<Slot>,
}

// SAFETY: the objects are never released, and are used only by threads that run Python.
unsafe impl Send for Finder {}
// SAFETY: as above.
unsafe impl Sync for Finder {}

/// Our slot in every code object (PEP 523). These functions are outside the stable ABI.
struct Slot {
    index: isize,
    get: unsafe extern "C" fn(Object, isize, &mut *const Code) -> c_int,
    set: unsafe extern "C" fn(Object, isize, *const Code) -> c_int,
    /// The offset of a frame's instruction. CPython 3.10 has no such function.
    instruction: Option<unsafe extern "C" fn(Object) -> c_int>,
}

/// What we know of one code object.
#[repr(C)]
struct Code {
    /// Its file's base name.
    file: *const c_char,
    file_memo: Memo,
    /// How many roots it is known to lie outside of, or [`FOREIGN`].
    outside: AtomicIsize,
    /// Each is 0, or an instruction's offset plus 1 in its high half, and its line in the low one.
    lines: [AtomicU64; LINE_SLOTS],
    /// Our reference to the string that holds `file`: importlib can give the code another.
    path: Object,
}

impl Drop for Code {
    fn drop(&mut self) {
        if let Some(python) = Interpreter::get() {
            // SAFETY: the reference is ours, and a code object dies with the GIL held.
            unsafe { (python.release)(self.path) };
        }
    }
}

const FOREIGN: isize = -1;

impl Slot {
    /// # Safety
    /// The caller holds the GIL.
    unsafe fn request() -> Option<Self> {
        type Free = extern "C" fn(Option<Box<Code>>);
        extern "C" fn free(_: Option<Box<Code>>) {}
        /// CPython 3.12 renamed them.
        unsafe fn either<F: Copy>(names: [&CStr; 2]) -> Option<F> {
            // SAFETY: the caller gives the functions' type.
            (names.into_iter()).find_map(|name| unsafe { Library::program().function(name).ok() })
        }
        // SAFETY: the caller's promise. Each type matches the declaration in Python.h.
        unsafe {
            let request: unsafe extern "C" fn(Free) -> isize = either([
                c"PyUnstable_Eval_RequestCodeExtraIndex",
                c"_PyEval_RequestCodeExtraIndex",
            ])?;
            Some(Self {
                get: either([c"PyUnstable_Code_GetExtra", c"_PyCode_GetExtra"])?,
                set: either([c"PyUnstable_Code_SetExtra", c"_PyCode_SetExtra"])?,
                instruction: Library::program().function(c"PyFrame_GetLasti").ok(),
                index: Some(request(free)).filter(|&index| index >= 0)?,
            })
        }
    }
}

impl Finder {
    /// Only the first call does anything. A Python without a GIL does not guard the slots.
    ///
    /// # Safety
    /// The caller holds the GIL, and `roots` is a list of bytes that only grows.
    pub unsafe fn start(python: &'static Interpreter, roots: Object, has_gil: bool) {
        // SAFETY: the caller's promise.
        FINDER.get_or_init(|| unsafe {
            (python.retain)(roots);
            Self {
                python,
                roots,
                co_filename: (python.intern)(c"co_filename".as_ptr()),
                slot: has_gil.then(|| Slot::request()).flatten(),
            }
        });
    }

    #[inline(always)]
    pub fn get() -> Option<&'static Self> {
        FINDER.get()
    }

    /// The innermost frame of the user's, from `frame` outward. `known` is some frame with the
    /// answer for it. This runs no Python code, so no signal handler can raise in it.
    ///
    /// # Safety
    /// The caller holds the GIL, and `frame` is null or running.
    #[inline(always)]
    pub unsafe fn user_place(
        &self,
        mut frame: Object,
        known: (Object, Option<Place>),
    ) -> Option<Place> {
        let python = self.python;
        // SAFETY: the caller's promise. A running frame keeps its callers, its code and that
        // code's file name alive, so the new references can be released at once.
        unsafe {
            while !frame.is_null() {
                if frame == known.0 {
                    return known.1;
                }
                let code = (python.frame_code)(frame);
                (python.release)(code);
                let place = match self.known(code) {
                    Some(known) => self.remembered_place(frame, code, known),
                    None => self.fresh_place(frame, code),
                };
                if place.is_some() {
                    return place;
                }
                frame = (python.caller_frame)(frame);
                (python.release)(frame);
            }
        }
        None
    }

    /// # Safety
    /// The caller holds the GIL, and `code` outlives `'a`.
    #[inline(always)]
    unsafe fn known<'a>(&self, code: Object) -> Option<&'a Code> {
        let (slot, mut known) = (self.slot.as_ref()?, ptr::null());
        // SAFETY: the caller's promise. Only `learn` fills our slot.
        unsafe {
            (slot.get)(code, slot.index, &mut known);
            known.as_ref().or_else(|| self.learn(slot, code))
        }
    }

    /// # Safety
    /// As for [`Self::known`].
    #[cold]
    unsafe fn learn<'a>(&self, slot: &Slot, code: Object) -> Option<&'a Code> {
        // SAFETY: the caller's promise. If CPython takes the box, it hands it to `free` in the end.
        unsafe {
            let file = self.users_file(code);
            let known = Box::into_raw(Box::new(Code {
                file: file.unwrap_or(ptr::null()),
                file_memo: Memo::default(),
                outside: AtomicIsize::new(file.map_or(FOREIGN, |_| self.root_count())),
                lines: Default::default(),
                path: (self.python.attribute)(code, self.co_filename),
            }));
            if (slot.set)(code, slot.index, known) != 0 {
                (self.python.clear_error)();
                drop(Box::from_raw(known));
                return None;
            }
            known.as_ref()
        }
    }

    /// # Safety
    /// The caller holds the GIL, `frame` is running `code`, and `known` is about that.
    #[inline(always)]
    unsafe fn remembered_place(&self, frame: Object, code: Object, known: &Code) -> Option<Place> {
        let outside = known.outside.load(Relaxed);
        if outside == FOREIGN {
            return None;
        }
        // SAFETY: the caller's promise.
        unsafe {
            let roots = self.root_count();
            if outside != roots {
                let file = self.users_file(code);
                known
                    .outside
                    .store(file.map_or(FOREIGN, |_| roots), Relaxed);
                file?;
            }
            let line = match self.slot.as_ref().and_then(|slot| slot.instruction) {
                Some(instruction) => known.line(instruction(frame), || self.line(frame)),
                None => self.line(frame),
            };
            Some(Place {
                file: known.file,
                file_memo: &known.file_memo,
                line,
            })
        }
    }

    /// # Safety
    /// The caller holds the GIL, and `frame` is running `code`.
    #[cold]
    unsafe fn fresh_place(&self, frame: Object, code: Object) -> Option<Place> {
        // SAFETY: the caller's promise.
        unsafe {
            Some(Place {
                file: self.users_file(code)?,
                file_memo: ptr::null(),
                line: self.line(frame),
            })
        }
    }

    /// CPython reads the code's whole table of lines up to this instruction.
    ///
    /// # Safety
    /// The caller holds the GIL, and `frame` is running.
    unsafe fn line(&self, frame: Object) -> u32 {
        // SAFETY: the caller's promise.
        unsafe { (self.python.frame_line)(frame).max(0) as u32 }
    }

    /// # Safety
    /// The caller holds the GIL.
    unsafe fn root_count(&self) -> isize {
        // SAFETY: the caller's promise, and that made to `start`.
        unsafe { (self.python.list_length)(self.roots) }
    }

    /// The base name of the code's file, unless the file is ours or a framework's.
    ///
    /// # Safety
    /// The caller holds the GIL, and `code` outlives the result.
    #[cold]
    unsafe fn users_file(&self, code: Object) -> Option<*const c_char> {
        let python = self.python;
        // SAFETY: the caller's promise, and that made to `start`. The code keeps the name alive.
        let (path, mut roots) = unsafe {
            let name = (python.attribute)(code, self.co_filename);
            (python.release)(name);
            let root = |index| sys::bytes((python.bytes)((python.list_item)(self.roots, index)));
            (self.path(name), (0..self.root_count()).map(root))
        };
        if roots.any(|root| path.starts_with(root)) {
            return None;
        }
        let name = path.rsplit(|&byte| byte == b'/').next()?;
        (!name.is_empty()).then_some(name.as_ptr().cast())
    }

    /// The bytes of a file's name, with a NUL after them.
    ///
    /// # Safety
    /// The caller holds the GIL, and `path` is a string that outlives `'a`.
    unsafe fn path<'a>(&self, path: Object) -> &'a [u8] {
        static NOT_UTF8: Mutex<BTreeSet<&CStr>> = Mutex::new(BTreeSet::new());
        let (python, mut length) = (self.python, 0);
        // SAFETY: the caller's promise. A string keeps its UTF-8 form for as long as it lives.
        let name = unsafe {
            let text = (python.utf8)(path, &mut length);
            if !text.is_null() {
                return slice::from_raw_parts(text.cast(), length as usize);
            }
            (python.clear_error)();
            let encoded = (python.path_bytes)(path);
            if encoded.is_null() {
                (python.clear_error)();
                return b"";
            }
            let name = CString::new(sys::bytes((python.bytes)(encoded))).unwrap_or_default();
            (python.release)(encoded);
            name
        };
        let mut kept = NOT_UTF8.lock().unwrap_or_else(PoisonError::into_inner);
        let name = kept
            .get(&*name)
            .copied()
            .unwrap_or_else(|| Box::leak(name.into()));
        kept.insert(name);
        name.to_bytes()
    }
}

impl Code {
    /// A frame that has not started has a negative offset.
    #[inline(always)]
    fn line(&self, offset: c_int, look_up: impl FnOnce() -> u32) -> u32 {
        let Ok(key) = u64::try_from(offset).map(|offset| offset + 1) else {
            return look_up();
        };
        let hash = key.wrapping_mul(0x9E37_79B9_7F4A_7C15);
        let slot = &self.lines[(hash >> (u64::BITS - LINE_SLOTS.ilog2())) as usize];
        let mut entry = slot.load(Relaxed);
        if entry >> 32 != key {
            entry = key << 32 | u64::from(look_up());
            slot.store(entry, Relaxed);
        }
        entry as u32
    }
}

/// The user's `file:line` on this thread, which need not hold the GIL.
pub fn user_line() -> Option<Vec<u8>> {
    let finder = Finder::get()?;
    let python = finder.python;
    // SAFETY: the first two calls need no GIL, and the rest are made with it. Nothing with a
    // destructor is alive while we wait for it: Python may end a daemon thread there.
    unsafe {
        if (python.is_running)() == 0 || (python.thread_state)().is_null() {
            return None;
        }
        let held = (python.take_gil)();
        let place = finder.user_place((python.current_frame)(), (ptr::null_mut(), None));
        let text = place.map(|place| {
            [
                sys::bytes(place.file),
                format!(":{}", place.line).as_bytes(),
            ]
            .concat()
        });
        (python.return_gil)(held);
        text
    }
}
