//! Finds the line at which a thread has spent a long time without an operator.
//!
//! From the main thread's first such pause on, a helper thread takes snapshots of its stack whenever
//! it is silent. The helper needs no GIL, sends no signal, and never makes that thread wait.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;
use std::{mem, process, thread};

use super::lines::Lines;
use crate::cpython::stack::{Spot, Thread};
use crate::protocol::records::Attribute;
use crate::spool::{self, clock};
use crate::sys;
use crate::sys::sync::{Leaked, lock};

/// Nanoseconds between two looks. In a long silence, they grow to this share of it.
const PERIOD: u64 = 2_000_000;
const SHARE: u64 = 8;
const LONGEST_PERIOD: u64 = 100_000_000;
/// After a silence of so many nanoseconds the helper ends, until the next pause.
const PATIENCE: u64 = 5_000_000_000;

static WATCH: Leaked<Watch> = Leaked::none();

#[derive(Default)]
struct Watch {
    has_helper: AtomicBool,
    /// Those of the latest silence.
    samples: Mutex<Vec<Sample>>,
}

struct Sample {
    time: u64,
    /// The nanoseconds that it stands for.
    weight: u64,
    spots: Vec<Spot>,
}

/// A forked child has no helper.
pub fn start_anew() {
    WATCH.clear();
}

/// The window has just opened on this thread, perhaps right before a pause.
pub fn expect() {
    if is_main() {
        WATCH.get_or_default().line_since(u64::MAX);
    }
}

fn is_main() -> bool {
    sys::thread_id() == u64::from(process::id())
}

/// The range that has just begun ends a pause that began at `since`. Where that was not sampled, an
/// operator gets the line that called it. A scope has that line anyway.
#[cold]
#[inline(never)]
pub fn note(since: u64, is_operator: bool) {
    if spool::is_rehearsing() {
        return;
    }
    let sampled = is_main().then(|| WATCH.get_or_default().line_since(since));
    let own = || is_operator.then(Lines::without_gil)?.best();
    if let Some(line) = sampled.flatten().or_else(own) {
        spool::record_attribute(Attribute::StalledAt, &line);
    }
}

impl Watch {
    fn line_since(&'static self, since: u64) -> Option<Vec<u8>> {
        let thread = Thread::own()?;
        // The helper can outlast a run, and so the stream.
        spool::record(|stream| {
            stream.clock.start_pulse();
            Ok(())
        });
        if !self.has_helper.swap(true, Relaxed) {
            let _ = sys::spawn("optrace-stalls", move || self.follow(thread));
        }
        let samples = mem::take(&mut *self.samples.try_lock().ok()?);
        let mut weights = BTreeMap::<_, u64>::new();
        for same in samples.chunk_by(|a, b| a.spots == b.spots) {
            let recent = same.iter().filter(|sample| sample.time > since);
            let weight: u64 = recent.map(|sample| sample.weight).sum();
            if let Some(line) = (weight > 0)
                .then(|| Lines::of(Some(&same[0].spots)).best())
                .flatten()
            {
                *weights.entry(line).or_default() += weight;
            }
        }
        Some(weights.into_iter().max_by_key(|line| line.1)?.0)
    }

    fn follow(&self, thread: Thread) {
        let (mut silence, mut sampled_pulse) = (0, 0);
        while spool::is_in_window() && silence < PATIENCE {
            let weight = (silence / SHARE).clamp(PERIOD, LONGEST_PERIOD);
            thread::sleep(Duration::from_nanos(weight));
            let (pulse, time) = (clock::pulse(), sys::now());
            silence = time.saturating_sub(pulse);
            if silence < clock::PAUSE {
                continue;
            }
            let spots = thread.snapshot();
            let mut samples = lock(&self.samples);
            if mem::replace(&mut sampled_pulse, pulse) != pulse {
                samples.clear();
            }
            samples.push(Sample {
                time,
                weight,
                spots,
            });
        }
        self.has_helper.store(false, Relaxed);
    }
}
