//! Copies to the program's own buffers the records that it would get without us, on its own clock.

use std::cell::Cell;
use std::collections::VecDeque;
use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::{mem, ptr};

use super::timestamps::{Line, Reading, wall_clock};
use super::{Clock, OnComplete, OnRequest};
use crate::cuda::activity;
use crate::protocol::nesting::hash::Map;
use crate::sys::sync::lock;
use crate::sys::{self, loader};

/// Of one kind. The records of older ones have long since come.
const MOST_SPANS: usize = 1024;

/// A moment in the order of launches, and in time for the records that name no launch.
#[derive(Clone, Copy)]
pub struct Mark {
    /// The correlation id of the last launch before it, if that is known.
    pub launch: Option<u32>,
    pub time: u64,
}

impl Mark {
    /// `None` if the launch before this mark is unknown. Correlation ids wrap around.
    fn precedes(self, correlation: u32, time: u64) -> Option<bool> {
        if correlation == 0 {
            return Some(self.time <= time);
        }
        Some(correlation.wrapping_sub(self.launch?) as i32 > 0)
    }
}

/// While the program had a kind of record turned on.
struct Span {
    from: Mark,
    to: Option<Mark>,
}

impl Span {
    fn holds(&self, correlation: u32, time: u64) -> bool {
        let precedes = |mark: Mark| mark.precedes(correlation, time);
        precedes(self.from) != Some(false) && self.to.and_then(precedes) != Some(true)
    }
}

/// One of the program's buffers.
#[derive(Clone, Copy)]
struct Buffer {
    address: usize,
    size: usize,
    /// 0 for no limit.
    most_records: usize,
    complete: OnComplete,
}

#[derive(Default)]
struct State {
    buffers: Option<(OnRequest, OnComplete)>,
    /// The clock that the program gave, and the one that its records get, with a first reading.
    given_clock: Option<Clock>,
    clock: Option<(Clock, Reading)>,
    spans: Map<u32, VecDeque<Span>>,
    waiting: VecDeque<Box<[u8]>>,
    waiting_bytes: usize,
    /// Kineto does not flush unless CUPTI holds one of its buffers.
    held: Option<Buffer>,
}

#[derive(Default)]
pub struct Relay {
    /// Never held during a call into the program, which may call CUPTI from there.
    state: Mutex<State>,
    /// Held during those calls, so that a flush returns only once all is handed over.
    delivering: Mutex<()>,
    /// The program wants records at intervals, and not only when a buffer is full.
    pub periodic: AtomicBool,
    /// What CUPTI has dropped since the program last asked.
    pub dropped: AtomicUsize,
}

thread_local! {
    static DELIVERING: Cell<bool> = const { Cell::new(false) };
}

impl Relay {
    pub fn has_buffers(&self) -> bool {
        lock(&self.state).buffers.is_some()
    }

    pub fn set_buffers(&self, request: OnRequest, complete: OnComplete) {
        lock(&self.state).buffers = Some((request, complete));
        self.choose_clock();
    }

    pub fn set_clock(&self, clock: Clock) {
        lock(&self.state).given_clock = Some(clock);
        self.choose_clock();
    }

    pub fn clock(&self) -> Clock {
        lock(&self.state).clock.map_or(wall_clock, |clock| clock.0)
    }

    /// A clock serves only the library that gave it. Without us, Proton has a CUPTI of its own,
    /// which Kineto's clock never reaches.
    fn choose_clock(&self) {
        let state = lock(&self.state);
        let (given, buffers) = (state.given_clock, state.buffers);
        drop(state);
        let reader = buffers.and_then(|(_, complete)| loader::path_at(complete as usize));
        let serves = |clock: &Clock| {
            let giver = loader::path_at(*clock as usize);
            giver.is_none() || reader.is_none() || giver == reader
        };
        let clock = given.filter(serves).unwrap_or(wall_clock);
        let reading = Reading::of(clock);
        let chosen = &mut lock(&self.state).clock;
        if chosen.is_none_or(|(known, _)| !ptr::fn_addr_eq(known, clock)) {
            *chosen = Some((clock, reading));
        }
    }

    /// The program has turned a kind of record on or off. `launch` is as in [`Mark`].
    pub fn switch(&self, kind: u32, on: bool, launch: Option<u32>) {
        let (mut state, time) = (lock(&self.state), sys::now());
        let (spans, mark) = (state.spans.entry(kind).or_default(), Mark { launch, time });
        match spans.back_mut().filter(|span| span.to.is_none()) {
            Some(open) if !on => open.to = Some(mark),
            None if on => spans.push_back(Span {
                from: mark,
                to: None,
            }),
            _ => {}
        }
        if spans.len() > MOST_SPANS {
            spans.pop_front();
        }
    }

    /// Forgets all that the program has set, as `cuptiFinalize` would.
    pub fn reset(&self) {
        *lock(&self.state) = State::default();
        self.periodic.store(false, Relaxed);
    }

    /// Keeps those records that are the program's. It did not ask for every record of a kind that
    /// `is_ours` too. Returns whether it is time to deliver.
    pub fn take(&self, records: &[&[u8]], is_ours: impl Fn(u32) -> bool) -> bool {
        let Some((clock, first)) = lock(&self.state).clock else {
            return false;
        };
        let line = Line(first, Reading::of(clock));
        let mut state = lock(&self.state);
        for &record in records {
            let kind = activity::kind(record);
            let was_asked_for = |(correlation, time)| {
                let mut spans = state.spans.get(&kind).into_iter().flatten().rev();
                spans.any(|span| span.holds(correlation, time))
            };
            let is_wanted = !is_ours(kind) || activity::origin(record).is_some_and(was_asked_for);
            if is_wanted && state.buffers.is_some() {
                let mut copy = Box::from(record);
                line.apply(kind, &mut copy);
                state.waiting_bytes += record.len();
                state.waiting.push_back(copy);
            }
        }
        let room = state.held.map_or(0, |buffer| buffer.size);
        state.waiting_bytes > room || self.periodic.load(Relaxed)
    }

    /// Hands over full buffers, or with `all` every record. With `more_to_come`, a buffer stays here.
    pub fn deliver(&self, all: bool, more_to_come: bool) {
        if DELIVERING.replace(true) {
            return;
        }
        let held = lock(&self.delivering);
        let all = all || self.periodic.load(Relaxed);
        loop {
            let mut state = lock(&self.state);
            let (is_empty, buffer) = (state.waiting.is_empty(), state.held);
            let Some(buffer) = buffer else {
                let request = state.buffers.filter(|_| more_to_come || !is_empty);
                drop(state);
                match request.map(|(request, complete)| self.borrow(request, complete)) {
                    Some(true) => continue,
                    _ => break,
                }
            };
            let is_due = !is_empty || !more_to_come;
            if !(all && is_due || state.waiting_bytes > buffer.size) {
                break;
            }
            state.held = None;
            let filled = self.fill(&mut state, buffer);
            drop(state);
            // SAFETY: the program lent this buffer, and gave this function to take it back.
            unsafe { (buffer.complete)(0, 0, buffer.address as *mut u8, buffer.size, filled) };
        }
        drop(held);
        DELIVERING.set(false);
    }

    /// A program that declines to lend a buffer loses the waiting records, as it would with CUPTI.
    fn borrow(&self, request: OnRequest, complete: OnComplete) -> bool {
        let (mut address, mut size, mut most_records) = (ptr::null_mut(), 0, 0);
        // SAFETY: the program gave this function for this.
        unsafe { request(&mut address, &mut size, &mut most_records) };
        let mut state = lock(&self.state);
        state.held = (!address.is_null() && size > 0).then_some(Buffer {
            address: address.expose_provenance(),
            size,
            most_records,
            complete,
        });
        if state.held.is_none() {
            state.waiting_bytes = 0;
            (self.dropped).fetch_add(mem::take(&mut state.waiting).len(), Relaxed);
        }
        state.held.is_some()
    }

    /// Returns the number of bytes filled.
    fn fill(&self, state: &mut State, buffer: Buffer) -> usize {
        let (mut filled, mut count) = (0, 0);
        while let Some(record) = state.waiting.pop_front() {
            if record.len() > buffer.size {
                self.dropped.fetch_add(1, Relaxed);
            } else if filled + record.len() > buffer.size
                || count > 0 && count == buffer.most_records
            {
                state.waiting.push_front(record);
                break;
            } else {
                let place = (buffer.address + filled) as *mut u8;
                // SAFETY: the buffer is lent to us, and has room.
                unsafe { place.copy_from_nonoverlapping(record.as_ptr(), record.len()) };
                (filled, count) = (filled + record.len(), count + 1);
            }
            state.waiting_bytes -= record.len();
        }
        filled
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_span_holds_what_was_launched_in_it_even_if_ids_wrap_around() {
        let mark = |launch, time| Mark { launch, time };
        let span = Span {
            from: mark(Some(u32::MAX - 1), 100),
            to: Some(mark(Some(2), 200)),
        };
        let held = [u32::MAX - 1, u32::MAX, 2, 3].map(|id| span.holds(id, 150));
        assert_eq!(held, [false, true, true, false]);
        assert_eq!(
            [99, 150, 201].map(|time| span.holds(0, time)),
            [false, true, false]
        );
        let unwatched = Span {
            from: mark(None, 100),
            to: Some(mark(None, 200)),
        };
        assert!(unwatched.holds(7, 0));
    }
}
