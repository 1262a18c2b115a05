//! Opens a ROCTX or NVTX range for each of ours, for another tool to record.

pub mod annotator;
mod selection;
mod turns;

use std::ffi::CString;
use std::sync::{Mutex, MutexGuard, OnceLock};
use std::{env, iter};

use crate::emit::annotator::{Annotator, Kind};
use crate::emit::selection::Selection;
use crate::emit::turns::Turns;
use crate::protocol::nesting::Nesting;
use crate::protocol::nesting::stack::Open;
use crate::protocol::records::{Event, Record, Turn};
use crate::protocol::settings::{Detail, SELECTION_VARIABLE};
use crate::sys::sync::{Leaked, lock};

static ANNOTATOR: OnceLock<Option<(Annotator, Option<Selection>)>> = OnceLock::new();
static SHARED: Leaked<Mutex<Shared>> = Leaked::none();

#[derive(Default)]
struct Shared {
    /// A backward node's marker needs what another thread saw.
    nesting: Nesting,
    /// How many threads are inside a selected range.
    selected: usize,
    turns: Turns,
}

// SAFETY: no `Rc` inside outlives the lock.
#[expect(unsafe_code)]
unsafe impl Send for Shared {}

/// Remembered, as a program may clear its environment.
fn kind() -> Option<Kind> {
    static KIND: OnceLock<Option<Kind>> = OnceLock::new();
    *KIND.get_or_init(|| {
        [(Detail::Roctx, Kind::Roctx), (Detail::Nvtx, Kind::Nvtx)]
            .into_iter()
            .find_map(|(detail, kind)| detail.is_wanted().then_some(kind))
    })
}

/// Remembered too.
fn takes_turns() -> bool {
    static IS_WANTED: OnceLock<bool> = OnceLock::new();
    *IS_WANTED.get_or_init(|| Detail::Turns.is_wanted())
}

/// Finds the library, once the framework has loaded its own.
pub fn start(warn: fn(&str)) {
    let Some(kind) = kind() else { return };
    let annotator = ANNOTATOR.get_or_init(|| {
        let selection = Selection::parse(&env::var(SELECTION_VARIABLE).unwrap_or_default());
        let annotator = Annotator::load(kind, takes_turns()).inspect_err(|text| warn(text));
        Some((annotator.ok()?, selection))
    });
    if let Some((annotator, Some(_))) = annotator {
        annotator.collect(false);
    }
}

pub fn is_live() -> bool {
    chosen().is_some()
}

pub fn end_window() {
    if let Some((annotator, Some(_))) = chosen() {
        annotator.mark_closed();
    }
}

fn chosen() -> Option<&'static (Annotator, Option<Selection>)> {
    ANNOTATOR.get()?.as_ref()
}

pub fn start_anew() {
    SHARED.clear();
}

fn shared() -> MutexGuard<'static, Shared> {
    lock(SHARED.get_or_default())
}

/// The live ranges that one stream has open, outermost first.
pub struct LiveRanges {
    stream: u32,
    thread: u64,
    open: Vec<LiveRange>,
    /// ncu has been told to pass over this thread's kernels.
    is_passed_over: bool,
}

struct LiveRange {
    id: u64,
    start: u64,
    text: CString,
    selected: bool,
    is_opened: bool,
}

impl LiveRanges {
    /// `None` unless the run wants live ranges.
    pub fn new(stream: u32, thread: u64) -> Option<Box<Self>> {
        kind().map(|_| {
            let open = Vec::new();
            Box::new(Self {
                stream,
                thread,
                open,
                is_passed_over: false,
            })
        })
    }

    /// Brings the live ranges into line with ours. They can only nest, so when ours cross, the
    /// inner ones close and open again. So do a task's, whenever another has run.
    ///
    /// Gives the turn of the range that `record` begins, if it has one.
    #[cold]
    #[inline(never)]
    pub fn follow(&mut self, time: u64, record: Record, text: &[u8]) -> Option<Turn> {
        let mut locked = shared();
        let Shared { nesting, turns, .. } = &mut *locked;
        let before = nesting.ranges.innermost(self.stream);
        let closed = nesting.apply(&Event {
            stream: self.stream,
            thread: self.thread,
            time,
            record,
            text: text.to_vec(),
        });
        closed.inspect(|range| turns.end(range.id));
        let (annotator, selection) = chosen()?;
        // The program has opened its own ranges itself.
        let around = nesting.ranges.around(self.stream);
        let ours: Vec<_> = around.filter(|open| !open.details().annotation).collect();
        let kept = iter::zip(&ours, &self.open)
            .take_while(|(ours, live)| ours.id == live.id)
            .count();
        let new: Vec<_> = (ours[kept..].iter())
            .map(|open| LiveRange::of(open, annotator, selection.as_ref()))
            .collect();
        // An asynchronous operator and a range of the program's own are not among ours.
        let innermost = nesting.ranges.innermost(self.stream);
        let begins = matches!(record, Record::Begin(_) | Record::Push(_)) && innermost != before;
        let turn = match (&ours[..], new.last()) {
            ([outer @ .., own], Some(live))
                if takes_turns() && begins && innermost == Some(own.id) =>
            {
                let is_selected = live.selected || selection.is_none();
                turns.begin(own, outer.last().map(|it| it.id), is_selected)
            }
            _ => None,
        };
        let is_passed_over = ours.last().is_some_and(|own| turns.is_passed_over(own.id));
        drop(locked);

        self.close_down_to(kept);
        for mut range in new {
            // Its marker lacks the selected frame if that range has ended around an open one.
            range.is_opened |= self.is_selected();
            if range.selected && !self.is_selected() {
                annotator.select(true);
                count_selected(annotator, true);
            }
            if range.is_opened {
                annotator.push(&range.text, range.start);
            }
            self.open.push(range);
        }
        self.pass_over(is_passed_over);
        turn
    }

    pub fn close_all(&mut self) {
        self.close_down_to(0);
        self.pass_over(false);
    }

    fn pass_over(&mut self, on: bool) {
        if let Some((annotator, _)) = chosen().filter(|_| on != self.is_passed_over) {
            self.is_passed_over = on;
            annotator.pass_over(on);
        }
    }

    /// Closes all but the outermost `kept`.
    fn close_down_to(&mut self, kept: usize) {
        while self.open.len() > kept
            && let Some(((annotator, _), range)) = chosen().zip(self.open.pop())
        {
            if range.is_opened {
                annotator.pop();
            }
            if range.selected && !self.is_selected() {
                annotator.select(false);
                count_selected(annotator, false);
            }
        }
    }

    fn is_selected(&self) -> bool {
        self.open.iter().any(|range| range.selected)
    }
}

impl Drop for LiveRanges {
    /// The thread is ending, and the library's own stack for it may have gone, so nothing is popped.
    fn drop(&mut self) {
        if let Some((annotator, _)) = chosen().filter(|_| self.is_selected()) {
            count_selected(annotator, false);
        }
        shared().nesting.forget(self.stream);
    }
}

impl LiveRange {
    fn of(open: &Open, annotator: &Annotator, selection: Option<&Selection>) -> Self {
        let is_selected = |selection: &Selection| {
            (open.path().frames().iter()).any(|frame| selection.holds(&frame.name))
        };
        let selected = selection.is_some_and(is_selected);
        Self {
            id: open.id,
            start: open.start,
            text: CString::new(open.marker()).unwrap_or_default(),
            selected,
            // rocprofv3 ignores a push while it is paused, and takes its pop for another range's.
            is_opened: selected || selection.is_none() || !annotator.can_pause(),
        }
    }
}

/// This thread enters or leaves the selection.
fn count_selected(annotator: &Annotator, entering: bool) {
    let mut locked = shared();
    let before = locked.selected;
    locked.selected = if entering { before + 1 } else { before - 1 };
    if before.min(locked.selected) == 0 {
        annotator.collect(entering);
    }
}
