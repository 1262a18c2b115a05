//! One stream's clock: `CLOCK_BOOTTIME`, read a few thousand times a second and carried forward in
//! between by the processor's cycle counter.
//!
//! `clock_gettime` waits for every load in flight, which in the middle of PyTorch's dispatch costs
//! more than the rest of a record. Readings strictly increase, and stay within about a microsecond
//! of the real clock.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicU64};

use crate::sys;

/// For how many cycles a reading is carried forward.
const SPAN: u64 = 1 << 20;
/// A reading that took longer than this was interrupted, and says little about the counter.
const SLOWEST_READING: u64 = 2000;
/// The counter's rate is measured over at least this many nanoseconds.
const BASELINE: u64 = 10_000_000;

/// So many nanoseconds between two readings are a pause. It is longer than [`SPAN`].
pub const PAUSE: u64 = 1_000_000;

static PULSE: AtomicU64 = AtomicU64::new(0);

#[derive(Clone, Copy, Default)]
struct Reading {
    cycles: u64,
    time: u64,
}

#[derive(Default)]
pub struct Clock {
    anchor: Reading,
    /// [`SPAN`], or 0 while the anchor or the rate cannot be trusted.
    span: u64,
    /// Nanoseconds per 2^32 cycles.
    rate: u64,
    last: u64,
    /// A reading that follows a pause sets it to the reading before; otherwise it is 0.
    pub paused_at: u64,
    has_pulse: bool,
    baseline: Reading,
    /// The last two measurements of the rate agreed. One that spans a suspend does not.
    steady: bool,
}

/// When the one clock that has a pulse was last read, to within [`SPAN`].
pub fn pulse() -> u64 {
    PULSE.load(Relaxed)
}

impl Clock {
    pub fn start_pulse(&mut self) {
        self.has_pulse = true;
        PULSE.store(self.last, Relaxed);
    }

    #[inline(always)]
    pub fn now(&mut self) -> u64 {
        let elapsed = sys::cycles().wrapping_sub(self.anchor.cycles);
        let time = if elapsed < self.span {
            self.anchor.time + ((elapsed * self.rate) >> 32)
        } else {
            self.read_and_notice_pause()
        };
        self.last = time.max(self.last + 1);
        self.last
    }

    #[inline(never)]
    fn read_and_notice_pause(&mut self) -> u64 {
        let time = self.read();
        if time > self.last + PAUSE {
            self.paused_at = self.last;
        }
        if self.has_pulse {
            PULSE.store(time, Relaxed);
        }
        time
    }

    fn read(&mut self) -> u64 {
        if !counter_is_sound() {
            return sys::now();
        }
        let (before, time, cycles) = (sys::cycles(), sys::now(), sys::cycles());
        self.span = 0;
        if cycles.wrapping_sub(before) <= SLOWEST_READING {
            self.anchor_at(Reading { cycles, time });
        }
        time
    }

    fn anchor_at(&mut self, reading: Reading) {
        let elapsed = reading.time - self.baseline.time;
        if elapsed >= BASELINE {
            let cycles = reading.cycles.wrapping_sub(self.baseline.cycles).max(1);
            let rate = ((u128::from(elapsed) << 32) / u128::from(cycles)) as u64;
            self.steady = rate.abs_diff(self.rate) < rate / 2000;
            (self.rate, self.baseline) = (rate, reading);
        }
        self.anchor = reading;
        self.span = if self.steady { SPAN } else { 0 };
    }
}

/// The kernel offers the counter as a clock only if it runs evenly, and alike on all processors.
fn counter_is_sound() -> bool {
    // Not a `OnceLock`, which a fork could catch locked.
    static ANSWER: AtomicU8 = AtomicU8::new(0);
    if ANSWER.load(Relaxed) == 0 {
        let path = "/sys/devices/system/clocksource/clocksource0/available_clocksource";
        let sound = cfg!(target_arch = "x86_64")
            && std::fs::read_to_string(path)
                .is_ok_and(|names| names.split_whitespace().any(|name| name == "tsc"));
        ANSWER.store(1 + u8::from(sound), Relaxed);
    }
    ANSWER.load(Relaxed) == 2
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn readings_increase_and_follow_the_real_clock() {
        let (mut clock, began, mut last) = (Clock::default(), sys::now(), 0);
        while last < began + 10 * BASELINE {
            let (before, time, after) = (sys::now(), clock.now(), sys::now());
            assert!(time > last && (before - 5000..after + 5000).contains(&time));
            last = time;
        }
    }

    #[test]
    fn a_rate_measured_across_a_suspend_is_not_used() {
        let mut clock = Clock::default();
        let spans = [(1, 1), (2, 2), (3, 900), (4, 901), (5, 902)].map(|(cycles, time)| {
            clock.anchor_at(Reading {
                cycles: 3 * cycles * BASELINE,
                time: time * BASELINE,
            });
            clock.span
        });
        assert_eq!(spans, [0, SPAN, 0, 0, SPAN]);
    }
}
