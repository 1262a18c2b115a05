//! Python's running frames, their code objects, and our slot in those. Nothing here runs Python code.

use std::collections::BTreeSet;
use std::ffi::{CStr, CString, c_int};
use std::slice;
use std::sync::{Mutex, OnceLock};

use super::{Gil, Object, Owned};
use crate::sys::sync::lock;
use crate::sys::{self, Library, Text};

/// A frame that this thread is running. It keeps its callers and its code alive.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Frame<'a>(&'a Object);

#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Code<'a>(&'a Object);

impl<'a> Frame<'a> {
    #[inline(always)]
    pub fn object(self) -> &'a Object {
        self.0
    }

    /// 0 for no frame.
    #[inline(always)]
    pub fn address(frame: Option<Self>) -> usize {
        frame.map_or(0, |frame| frame.0.address())
    }
}

impl<'a> Code<'a> {
    pub fn object(self) -> &'a Object {
        self.0
    }
}

impl Gil {
    /// Making a frame's object can run the garbage collector.
    #[inline(always)]
    pub fn current_frame(&self) -> Option<Frame<'_>> {
        self.running_frame().map(Frame)
    }

    /// Gives up a new reference to what another object keeps alive.
    #[inline(always)]
    fn borrow<'a>(&self, _keeper: &'a Object, reference: Option<Owned>) -> Option<&'a Object> {
        let object = reference.as_ref().map(|reference| reference.0);
        self.release(reference);
        object
    }

    #[inline(always)]
    pub fn caller<'a>(&self, frame: Frame<'a>) -> Option<Frame<'a>> {
        self.borrow(frame.0, self.frame_back(frame.0)).map(Frame)
    }

    #[inline(always)]
    pub fn code<'a>(&self, frame: Frame<'a>) -> Code<'a> {
        let code = self.frame_code(frame.0);
        let object = code.0;
        self.release(code);
        Code(object)
    }

    /// CPython reads the code's whole table of lines up to the frame's instruction.
    pub fn line(&self, frame: Frame) -> u32 {
        self.frame_line(frame.0).max(0) as u32
    }

    /// The string that names the code's file.
    pub fn file_name<'a>(&self, code: Code<'a>) -> Option<&'a Object> {
        static NAME: OnceLock<Option<Owned>> = OnceLock::new();
        let name = NAME.get_or_init(|| self.intern(Text::from(c"co_filename")));
        self.borrow(code.0, self.attribute(code.0, name.as_deref()?))
    }

    /// The bytes of a file's name, with a NUL after them.
    pub fn path<'a>(&self, name: &'a Object) -> Option<&'a [u8]> {
        static NOT_UTF8: Mutex<BTreeSet<&CStr>> = Mutex::new(BTreeSet::new());
        let mut length = 0;
        let text = self.utf8(name, &mut length);
        if !text.is_null() {
            // SAFETY: a string keeps its UTF-8 form, and the NUL, for as long as it lives.
            return Some(unsafe { slice::from_raw_parts(text, length as usize + 1) });
        }
        self.clear_error();
        let Some(encoded) = self.encode_path(name) else {
            self.clear_error();
            return None;
        };
        let path = CString::new(sys::bytes(self.bytes(&encoded))).unwrap_or_default();
        self.release(encoded);
        let mut kept = lock(&NOT_UTF8);
        let path = (kept.get(&*path).copied()).unwrap_or_else(|| Box::leak(path.into()));
        kept.insert(path);
        Some(path.to_bytes_with_nul())
    }
}

/// What is kept in a code object, and dies with it.
pub trait Kept {
    fn discard(self, gil: &Gil);
}

/// Our slot in every code object (PEP 523). These functions are outside the stable ABI.
pub struct Slot<T> {
    index: isize,
    get: for<'a> extern "C" fn(Code<'a>, isize, &mut Option<&'a T>) -> c_int,
    set: extern "C" fn(Code, isize, *const T) -> c_int,
    /// The offset of a frame's instruction. CPython 3.10 has no such function.
    pub instruction: Option<extern "C" fn(Frame) -> c_int>,
}

impl<T: Kept> Slot<T> {
    /// A Python without a GIL does not guard the slots, and must not ask.
    pub fn request(_: &Gil) -> Option<Self> {
        type Free<T> = extern "C" fn(Option<Box<T>>);
        extern "C" fn free<T: Kept>(kept: Option<Box<T>>) {
            if let Some(kept) = kept {
                // SAFETY: a code object dies with the GIL held.
                kept.discard(unsafe { Gil::held() });
            }
        }
        let program = Library::program();
        // SAFETY: each type matches the declaration in Python.h. CPython 3.12 renamed the functions.
        unsafe {
            let request: extern "C" fn(Free<T>) -> isize = program.either([
                c"PyUnstable_Eval_RequestCodeExtraIndex",
                c"_PyEval_RequestCodeExtraIndex",
            ])?;
            Some(Self {
                get: program.either([c"PyUnstable_Code_GetExtra", c"_PyCode_GetExtra"])?,
                set: program.either([c"PyUnstable_Code_SetExtra", c"_PyCode_SetExtra"])?,
                instruction: program.function(c"PyFrame_GetLasti").ok(),
                index: Some(request(free)).filter(|&index| index >= 0)?,
            })
        }
    }

    #[inline(always)]
    pub fn get<'a>(&self, code: Code<'a>) -> Option<&'a T> {
        let mut kept = None;
        (self.get)(code, self.index, &mut kept);
        kept
    }

    /// Fills a slot that is empty.
    pub fn fill<'a>(&self, gil: &Gil, code: Code<'a>, value: T) -> Option<&'a T> {
        let kept = Box::into_raw(Box::new(value));
        // SAFETY: if CPython takes the box, it hands it to `free` as the code dies.
        unsafe {
            if (self.set)(code, self.index, kept) == 0 {
                return Some(&*kept);
            }
            gil.clear_error();
            Box::from_raw(kept).discard(gil);
        }
        None
    }
}
