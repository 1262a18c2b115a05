//! Moves the times in a record from our clock, which CUPTI runs on, to the program's.

use std::time::{SystemTime, UNIX_EPOCH};

use super::Clock;
use crate::sys;

/// Where a kind of record has its times, as of CUPTI 12.0 to 13.2.
fn offsets(kind: u32, length: usize) -> &'static [usize] {
    match kind {
        3 | 10 => &[16, 24, 32, 120, 128],
        18 => &[8, 16, 96, 104, 112],
        1 | 2 | 22 | 25 | 47 | 52 => &[16, 24],
        4 | 5 | 38 | 48 | 51 | 53 => &[8, 16],
        12 | 19 | 20 | 57 => &[8],
        17 | 45 => &[24, 32],
        33..=35 => &[64, 72],
        // An event's record has had a time only since it grew.
        36 if length >= 48 => &[40],
        41..=44 => &[16],
        49 => &[32],
        50 => &[56],
        54 => &[48, 56],
        55 => &[24],
        56 => &[40, 48],
        58 => &[32, 40],
        _ => &[],
    }
}

/// The clock that CUPTI has unless it is given one.
pub extern "C" fn wall_clock() -> u64 {
    let since = SystemTime::now().duration_since(UNIX_EPOCH);
    since.map_or(0, |time| time.as_nanos() as u64)
}

/// One moment on both clocks.
#[derive(Clone, Copy)]
pub struct Reading {
    ours: u64,
    theirs: u64,
}

impl Reading {
    /// The quickest of a few tries, as the thread can be interrupted between the two clocks.
    pub fn of(clock: Clock) -> Self {
        let tries = [(); 5].map(|()| (sys::now(), clock(), sys::now()));
        let best = tries.into_iter().min_by_key(|times| times.2 - times.0);
        let (before, theirs, after) = best.unwrap_or_default();
        Self {
            ours: before.midpoint(after),
            theirs,
        }
    }
}

/// The straight line through two readings. The program's clock need not count nanoseconds.
pub struct Line(pub Reading, pub Reading);

impl Line {
    fn convert(&self, time: u64) -> u64 {
        let Self(first, last) = self;
        let since = |later: u64, earlier: u64| i128::from(later.wrapping_sub(earlier) as i64);
        let ticks = since(time, last.ours) * since(last.theirs, first.theirs)
            / since(last.ours, first.ours).max(1);
        last.theirs.wrapping_add(ticks as u64)
    }

    /// A time of 0 means that there is none.
    pub fn apply(&self, kind: u32, record: &mut [u8]) {
        for &at in offsets(kind, record.len()) {
            let word = record.get_mut(at..).and_then(<[u8]>::first_chunk_mut);
            if let Some(word) = word.filter(|word| **word != [0; 8]) {
                *word = self.convert(u64::from_ne_bytes(*word)).to_ne_bytes();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_follow_a_faster_clock_and_the_rest_stays() {
        let reading = |ours, theirs| Reading { ours, theirs };
        let line = Line(reading(1000, 50_000), reading(2000, 53_000));
        let words = |words: [u64; 5]| words.map(u64::to_ne_bytes).concat();
        let mut record = words([10, 1500, 900, 2100, 0]);
        line.apply(10, &mut record);
        assert_eq!(record, words([10, 1500, 49_700, 53_300, 0]));
    }
}
