//! Finds the user's file and line on Python's stack.
//!
//! What is learnt about a code object is kept in that object's slot for tools, and dies with it.

use std::ffi::{CStr, c_int};
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use super::files::{self, Author};
use crate::cpython::frames::{Code, Frame, Kept, Slot};
use crate::cpython::{Gil, Object, Owned, stack};
use crate::spool::names::Memo;
use crate::sys::Text;

const LINE_SLOTS: usize = 32;
/// No version of the roots.
const FOREIGN: usize = usize::MAX;

static FINDER: OnceLock<Finder> = OnceLock::new();

/// Where a call came from.
#[derive(Clone, Copy)]
pub struct CallSite<'a> {
    /// As [`files::identify`] names it.
    pub file: Text<'a>,
    pub file_memo: Option<&'a Memo>,
    pub line: u32,
}

#[derive(Clone, Copy, Default)]
pub struct Sites<'a> {
    /// Outside the frameworks.
    pub innermost: Option<CallSite<'a>>,
    /// In the user's own code.
    pub user: Option<CallSite<'a>>,
}

pub struct Finder {
    slot: Option<Slot<KnownCode>>,
}

#[repr(C)]
struct KnownCode {
    file: Text<'static>,
    file_memo: Memo,
    /// The last version of the roots under which it was no framework's, or [`FOREIGN`].
    checked: AtomicUsize,
    is_users: bool,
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
    /// Only the first call does anything. Only frameworks may get roots after it.
    pub fn start(gil: &Gil, has_gil: bool) {
        FINDER.get_or_init(|| Self {
            slot: has_gil.then(|| Slot::request(gil)).flatten(),
        });
        if has_gil {
            stack::start(gil);
        }
    }

    #[inline(always)]
    pub fn get() -> Option<&'static Self> {
        FINDER.get()
    }

    /// Searches from `next` outward. `known` is some frame's address with the answer for it. This
    /// runs no Python code, so no signal handler can raise in it.
    #[inline(always)]
    pub fn sites<'a>(
        &self,
        gil: &Gil,
        mut next: Option<Frame<'a>>,
        known: (usize, Sites<'a>),
    ) -> Sites<'a> {
        let (mut innermost, mut user) = (None, None);
        while let Some(frame) = next {
            if Frame::address(next) == known.0 {
                (innermost, user) = (innermost.or(known.1.innermost), known.1.user);
                break;
            }
            let code = gil.code(frame);
            let found = match self.known(gil, code) {
                Some(known) if innermost.is_some() && !known.is_users => None,
                Some(known) => self.remembered_site(gil, frame, code, known),
                None => fresh_site(gil, frame, code),
            };
            // Code without a table of lines is passed over.
            if let Some((site, is_users)) = found.filter(|(site, _)| site.line > 0) {
                innermost = innermost.or(Some(site));
                if is_users {
                    user = Some(site);
                    break;
                }
            }
            next = gil.caller(frame);
        }
        Sites { innermost, user }
    }

    #[inline(always)]
    fn known<'a>(&self, gil: &Gil, code: Code<'a>) -> Option<&'a KnownCode> {
        let slot = self.slot.as_ref()?;
        slot.get(code).or_else(|| learn(gil, slot, code))
    }

    /// With whether the code is the user's.
    #[inline(always)]
    fn remembered_site<'a>(
        &self,
        gil: &Gil,
        frame: Frame,
        code: Code,
        known: &'a KnownCode,
    ) -> Option<(CallSite<'a>, bool)> {
        let checked = known.checked.load(Relaxed);
        if checked == FOREIGN {
            return None;
        }
        let version = files::version();
        if checked != version {
            let file = identify(gil, gil.file_name(code));
            (known.checked).store(file.map_or(FOREIGN, |_| version), Relaxed);
            file?;
        }
        let line = match self.slot.as_ref().and_then(|slot| slot.instruction) {
            Some(instruction) => known.line(instruction(frame), || gil.line(frame)),
            None => gil.line(frame),
        };
        let site = CallSite {
            file: known.file,
            file_memo: Some(&known.file_memo),
            line,
        };
        Some((site, known.is_users))
    }
}

#[cold]
fn learn<'a>(gil: &Gil, slot: &Slot<KnownCode>, code: Code<'a>) -> Option<&'a KnownCode> {
    let (path, version) = (gil.retain(gil.file_name(code)?), files::version());
    // SAFETY: the name is kept with its string, and lent only for as long as the code lives.
    #[expect(unsafe_code)]
    let found = identify(gil, Some(unsafe { path.lend() }));
    let (file, is_users) = found.unwrap_or_default();
    let known = KnownCode {
        file,
        file_memo: Memo::default(),
        checked: AtomicUsize::new(found.map_or(FOREIGN, |_| version)),
        is_users,
        lines: Default::default(),
        path,
    };
    slot.fill(gil, code, known)
}

#[cold]
fn fresh_site<'a>(gil: &Gil, frame: Frame, code: Code<'a>) -> Option<(CallSite<'a>, bool)> {
    let (file, is_users) = identify(gil, gil.file_name(code))?;
    let site = CallSite {
        file,
        file_memo: None,
        line: gil.line(frame),
    };
    Some((site, is_users))
}

/// The name of a code's file, and whether it is the user's. `None` if it is a framework's.
#[cold]
fn identify<'a>(gil: &Gil, file_name: Option<&'a Object>) -> Option<(Text<'a>, bool)> {
    let (author, name) = files::identify(gil.path(file_name?)?);
    let name = CStr::from_bytes_until_nul(name).ok()?;
    (author != Author::Framework && !name.is_empty()).then(|| (name.into(), author == Author::User))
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
