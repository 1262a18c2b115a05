//! A Python-tier scope: its label, its place in the user's code, and its two ends.

use std::cell::Cell;
use std::mem;

use super::call_site::{CallSite, Finder, Sites};
use super::stalls;
use crate::cpython::frames::Frame;
use crate::cpython::{Gil, Object, Owned};
use crate::protocol::records::{PythonFrame, Record};
use crate::spool::{self, names::Memo};
use crate::sys::Text;

/// See `_Scope` in `_optrace/agent.py`. A memo is always used with the same text.
#[repr(C)]
pub struct Scope<'a> {
    name: Option<Text<'a>>,
    file: Option<Text<'a>>,
    backend: Option<Text<'a>>,
    layer: Option<Text<'a>>,
    call: u32,
    line: u32,
    /// Those of a label.
    flags: u64,
    /// Those of the name, the backend and the layer.
    memos: Option<&'a [Memo; 3]>,
    file_memo: Option<&'a Memo>,
    user: Option<&'a CallSite<'a>>,
}

impl<'a> Scope<'a> {
    /// `texts` are its name, backend and layer.
    #[inline(always)]
    fn at(sites: &'a Sites, texts: [Option<Text<'a>>; 3], call: u32, flags: u64) -> Self {
        let ([name, backend, layer], site) = (texts, sites.innermost);
        Self {
            name,
            file: Some(site.map_or(c"python.dispatch".into(), |site| site.file)),
            backend,
            layer,
            call,
            line: site.map_or(0, |site| site.line),
            flags,
            memos: None,
            file_memo: site.and_then(|site| site.file_memo),
            user: sites.user.as_ref(),
        }
    }

    #[inline(always)]
    pub fn record(&self, hand_off: u32) {
        // Without a line of the user's, any known name will do for its file.
        let (user_file, user_memo, user_line) = (self.user)
            .map_or((self.file, self.file_memo, 0), |site| {
                (Some(site.file), site.file_memo, site.line)
            });
        let texts = [self.name, self.backend, self.layer, self.file, user_file]
            .map(Option::unwrap_or_default);
        let memo = |index: usize| self.memos.map(|memos| &memos[index]);
        let memos = [memo(0), memo(1), memo(2), self.file_memo, user_memo];
        let mut paused_at = 0;
        spool::record(
            #[inline(always)]
            |stream| {
                let [name, backend, layer, file, user_file] =
                    stream.remembered_names(texts, memos)?;
                stream.write(Record::Push(PythonFrame {
                    name,
                    file,
                    line: self.line,
                    user_file,
                    user_line,
                    backend,
                    layer,
                    autotuning: self.flags & AUTOTUNING != 0,
                    annotation: self.flags & ANNOTATION != 0,
                    is_loose: self.flags & LOOSE != 0,
                    call: self.call,
                    hand_off,
                }))?;
                paused_at = stream.take_pause();
                Ok(())
            },
        );
        if paused_at != 0 {
            stalls::note(paused_at, false);
        }
    }
}

/// Opens a scope for a range that the program has pushed. It can end inside another call.
pub fn annotate(gil: &Gil, name: Option<Text>, push: Push) {
    let (sites, texts) = (Caller::find(gil).sites, [name, Some(c"torch".into()), None]);
    push(&Scope::at(&sites, texts, 1, ANNOTATION | LOOSE), 0);
}

/// The second argument is nonzero if other threads can work for the scope.
pub type Push = extern "C" fn(&Scope, u32);
pub type Pop = extern "C" fn();

/// Where scopes go: to the agent, or through the C++ tier.
#[derive(Clone, Copy)]
pub struct Sink {
    pub push: Push,
    pub pop: Pop,
}

/// Flags of a label; see `_optrace/scopes.py`.
const HANDS_OFF: u64 = 1;
const ANY_LINE: u64 = 2;
const AUTOTUNING: u64 = 4;
const ANNOTATION: u64 = 8;
/// No label has this one.
const LOOSE: u64 = 16;

/// A `Label` of `_optrace/scopes.py`. What every call reads comes first.
#[repr(C)]
pub struct Label {
    memos: [Memo; 3],
    calls: &'static Object,
    pub key: u64,
    flags: u64,
    /// Its name, backend and layer.
    texts: [Option<Text<'static>>; 3],
    /// It holds `calls` and the texts.
    tuple: Owned,
}

impl Label {
    /// `None`, with Python's error set, if the object is no label.
    pub fn read(gil: &Gil, tuple: Owned) -> Option<Self> {
        // SAFETY: the label keeps the tuple, and lends its parts only while it is borrowed.
        #[expect(unsafe_code)]
        let fields = [0, 1, 2, 3, 4, 5].map(|index| gil.tuple_item(unsafe { tuple.lend() }, index));
        let [
            Some(name),
            Some(backend),
            Some(calls),
            key,
            flags,
            Some(layer),
        ] = fields
        else {
            gil.release(tuple);
            return None;
        };
        let label = Self {
            memos: Default::default(),
            texts: [name, backend, layer].map(|text| gil.bytes(text)),
            calls,
            key: gil.integer(key),
            flags: gil.integer(flags),
            tuple,
        };
        if gil.error().is_some() {
            label.discard(gil);
            return None;
        }
        Some(label)
    }

    /// Whether the key alone decides that a call is a repeat.
    pub fn is_for_any_line(&self) -> bool {
        self.flags & ANY_LINE != 0
    }

    pub fn discard(self, gil: &Gil) {
        gil.release(self.tuple);
    }
}

#[derive(Clone, Copy)]
struct Call {
    /// The frame that made the call. A search for the user's line that comes to it need go no further.
    frame: usize,
    /// They last as long as that frame.
    sites: Sites<'static>,
    /// Counts the calls on this thread that did not end innermost first, as greenlets' may.
    crossings: u32,
}

impl Call {
    const fn none(crossings: u32) -> Self {
        Self {
            frame: 0,
            sites: Sites {
                innermost: None,
                user: None,
            },
            crossings,
        }
    }
}

thread_local! {
    static INNERMOST: Cell<Call> = const { Cell::new(Call::none(0)) };
}

/// The frame that is making a call.
#[derive(Clone, Copy)]
pub struct Caller<'a> {
    pub frame: Option<Frame<'a>>,
    pub sites: Sites<'a>,
    outer: Call,
}

#[derive(Clone, Copy)]
pub struct Opened {
    frame: usize,
    outer: Call,
}

impl<'a> Caller<'a> {
    /// Making the frames' objects can run the garbage collector.
    #[inline(always)]
    pub fn find(gil: &'a Gil) -> Self {
        let (frame, outer) = (gil.current_frame(), INNERMOST.get());
        let known = (outer.frame, outer.sites);
        Self {
            frame,
            sites: Finder::get()
                .map_or_else(Sites::default, |finder| finder.sites(gil, frame, known)),
            outer,
        }
    }

    /// This runs no Python code, and no garbage collector.
    #[inline(always)]
    pub fn open(self, gil: &Gil, label: &Label, push: Push) -> Opened {
        let (frame, Self { sites, outer, .. }) = (Frame::address(self.frame), self);
        INNERMOST.set(Call {
            frame,
            // SAFETY: it is read only while its frame is running, and `Opened::around` removes it.
            #[expect(unsafe_code)]
            sites: unsafe { mem::transmute::<Sites, Sites<'static>>(sites) },
            ..outer
        });
        let drawn = gil.next(label.calls);
        let call = gil.integer(drawn.as_deref()) as u32;
        let scope = Scope {
            memos: Some(&label.memos),
            ..Scope::at(&sites, label.texts, call, label.flags)
        };
        gil.release(drawn);
        push(&scope, (label.flags & HANDS_OFF) as u32);
        Opened { frame, outer }
    }
}

impl Opened {
    /// Runs the call, and closes its scope.
    #[inline(always)]
    pub fn around(self, pop: Pop, run: impl FnOnce() -> Option<Owned>) -> Option<Owned> {
        let Self { frame, outer } = self;
        let result = run();
        pop();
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
