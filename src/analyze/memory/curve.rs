//! Memory over a stretch of time, by kind, in few enough points to draw.

use super::history::History;
use super::kinds::{ByKind, Kind};
use crate::trace::Time;

const POINTS: u128 = 400;

/// What is allocated after the event with this index.
type Sample = (u64, usize, ByKind);

pub struct Point {
    pub time: u64,
    pub kinds: ByKind,
    pub reserved: Option<u64>,
}

pub struct Curve {
    pub step: Option<usize>,
    pub time: Time,
    /// Each holds until the next. Of events that are too close, the highest and the last stay.
    pub points: Vec<Point>,
}

pub fn of(history: &History, kinds: &[Kind], time: Time, step: Option<usize>) -> Curve {
    let mut changes = Vec::new();
    for (block, &kind) in history.blocks.iter().zip(kinds) {
        let bytes = i128::from(block.bytes);
        changes.push((block.from, kind, bytes));
        changes.extend(block.freed.map(|freed| (freed, kind, -bytes)));
    }
    changes.sort_unstable_by_key(|it| it.0);
    let (mut changes, mut held) = (changes.into_iter().peekable(), [0_i128; Kind::ALL.len()]);
    let width = u128::from(time.ns().unwrap_or(0)) + 1;
    let column = |at: u64| (at > time.start).then(|| u128::from(at - time.start) * POINTS / width);
    let mut columns: Vec<(Option<u128>, [Sample; 2])> = Vec::new();
    for (index, event) in history
        .events
        .iter()
        .enumerate()
        .take_while(|it| it.1.time <= time.end)
    {
        while let Some((_, kind, bytes)) = changes.next_if(|it| it.0 <= index) {
            held[kind as usize] += bytes;
        }
        let level = history.levels[index].allocated;
        let mut kinds = held.map(|it| it as u64);
        kinds[Kind::Earlier as usize] +=
            (i128::from(level) - held.iter().sum::<i128>()).max(0) as u64;
        let (now, column) = ((level, index, kinds), column(event.time));
        match columns.last_mut() {
            // Another thread's clock may be a little behind.
            Some((same, [highest, last])) if *same >= column => {
                *last = now;
                if column.is_none() || level > highest.0 {
                    *highest = now;
                }
            }
            _ => columns.push((column, [now; 2])),
        }
    }
    let mut kept: Vec<_> = columns.into_iter().flat_map(|it| it.1).collect();
    kept.dedup_by_key(|it| it.1);
    let points = kept.into_iter().map(|(_, index, kinds)| Point {
        time: history.events[index].time.max(time.start),
        kinds,
        reserved: history.levels[index].reserved,
    });
    Curve {
        step,
        time,
        points: points.collect(),
    }
}
