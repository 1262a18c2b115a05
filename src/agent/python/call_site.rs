//! Finds the user's file and line on Python's stack.
//!
//! What is learnt about a code object is kept in that object's slot for tools, and dies with it.

use std::ffi::{CStr, c_int};
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicIsize, AtomicU64};

use crate::cpython::frames::{Code, Frame, Kept, Slot};
use crate::cpython::{self, Gil, Object, Owned};
use crate::spool::names::Memo;
use crate::sys::{self, Text};

const LINE_SLOTS: usize = 32;
const FOREIGN: isize = -1;

static FINDER: OnceLock<Finder> = OnceLock::new();

/// Where a call came from.
#[derive(Clone, Copy)]
pub struct CallSite<'a> {
    /// The file's base name.
    pub file: Text<'a>,
    pub file_memo: Option<&'a Memo>,
    pub line: u32,
}

pub struct Finder {
    /// The list `roots` of `_optrace/location.py`, which holds bytes and only grows.
    roots: Owned,
    slot: Option<Slot<KnownCode>>,
}

#[repr(C)]
struct KnownCode {
    /// Its file's base name.
    file: Text<'static>,
    file_memo: Memo,
    /// How many roots it is known to lie outside of, or [`FOREIGN`].
    outside: AtomicIsize,
    /// Each is 0, or an instruction's offset plus 1 in its high half, and its line in the low one.
    lines: [AtomicU64; LINE_SLOTS],
    /// The string that holds `file`: importlib can give the code another.
    path: Owned,
}

impl Kept for KnownCode {
    fn discard(self, gil: &Gil) {
        gil.release(self.path);
    }
}

impl Finder {
    /// Only the first call does anything.
    pub fn start(gil: &Gil, roots: &Object, has_gil: bool) {
        FINDER.get_or_init(|| Self {
            roots: gil.retain(roots),
            slot: has_gil.then(|| Slot::request(gil)).flatten(),
        });
    }

    #[inline(always)]
    pub fn get() -> Option<&'static Self> {
        FINDER.get()
    }

    /// The innermost frame of the user's, from `next` outward. `known` is some frame's address with
    /// the answer for it. This runs no Python code, so no signal handler can raise in it.
    #[inline(always)]
    pub fn user_site<'a>(
        &self,
        gil: &Gil,
        mut next: Option<Frame<'a>>,
        known: (usize, Option<CallSite<'a>>),
    ) -> Option<CallSite<'a>> {
        while let Some(frame) = next {
            if Frame::address(next) == known.0 {
                return known.1;
            }
            let code = gil.code(frame);
            let site = match self.known(gil, code) {
                Some(known) => self.remembered_site(gil, frame, code, known),
                None => self.fresh_site(gil, frame, code),
            };
            if site.is_some() {
                return site;
            }
            next = gil.caller(frame);
        }
        None
    }

    #[inline(always)]
    fn known<'a>(&self, gil: &Gil, code: Code<'a>) -> Option<&'a KnownCode> {
        let slot = self.slot.as_ref()?;
        slot.get(code).or_else(|| self.learn(gil, slot, code))
    }

    #[cold]
    fn learn<'a>(
        &self,
        gil: &Gil,
        slot: &Slot<KnownCode>,
        code: Code<'a>,
    ) -> Option<&'a KnownCode> {
        let path = gil.retain(gil.file_name(code)?);
        // SAFETY: the name is kept with its string, and lent only for as long as the code lives.
        #[expect(unsafe_code)]
        let file = self.users_file(gil, Some(unsafe { path.lend() }));
        let known = KnownCode {
            file: file.unwrap_or_default(),
            file_memo: Memo::default(),
            outside: AtomicIsize::new(file.map_or(FOREIGN, |_| gil.list_length(&self.roots))),
            lines: Default::default(),
            path,
        };
        slot.fill(gil, code, known)
    }

    #[inline(always)]
    fn remembered_site<'a>(
        &self,
        gil: &Gil,
        frame: Frame,
        code: Code,
        known: &'a KnownCode,
    ) -> Option<CallSite<'a>> {
        let outside = known.outside.load(Relaxed);
        if outside == FOREIGN {
            return None;
        }
        let roots = gil.list_length(&self.roots);
        if outside != roots {
            let file = self.users_file(gil, gil.file_name(code));
            (known.outside).store(file.map_or(FOREIGN, |_| roots), Relaxed);
            file?;
        }
        let line = match self.slot.as_ref().and_then(|slot| slot.instruction) {
            Some(instruction) => known.line(instruction(frame), || gil.line(frame)),
            None => gil.line(frame),
        };
        Some(CallSite {
            file: known.file,
            file_memo: Some(&known.file_memo),
            line,
        })
    }

    #[cold]
    fn fresh_site<'a>(&self, gil: &Gil, frame: Frame, code: Code<'a>) -> Option<CallSite<'a>> {
        Some(CallSite {
            file: self.users_file(gil, gil.file_name(code))?,
            file_memo: None,
            line: gil.line(frame),
        })
    }

    /// The base name of a code's file, unless the file is ours or a framework's.
    #[cold]
    fn users_file<'a>(&self, gil: &Gil, file_name: Option<&'a Object>) -> Option<Text<'a>> {
        let path = gil.path(file_name?)?;
        let root = |index| gil.bytes(gil.list_item(&self.roots, index)?);
        if (0..gil.list_length(&self.roots)).any(|at| path.starts_with(sys::bytes(root(at)))) {
            return None;
        }
        let name = CStr::from_bytes_until_nul(path.rsplit(|&byte| byte == b'/').next()?).ok()?;
        (!name.is_empty()).then(|| name.into())
    }
}

impl KnownCode {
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
    cpython::with_gil(|gil| {
        let site = finder.user_site(gil, gil.current_frame(), (0, None))?;
        Some([site.file.bytes(), format!(":{}", site.line).as_bytes()].concat())
    })
}
