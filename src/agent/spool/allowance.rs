//! Pays for what this process writes from the allowance that all processes of the run share.
//!
//! The launcher only renews the allowance, so the size limit holds after the launcher has gone.

use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::run::{self, Run};
use crate::emit::annotator::{Annotator, Kind};
use crate::protocol::settings::allowance;
use crate::sys;

static STOP: OnceLock<fn()> = OnceLock::new();

fn word(index: usize) -> Option<&'static AtomicU64> {
    Some(&run::current()?.allowance()?[index])
}

fn get(index: usize) -> u64 {
    word(index).map_or(0, |word| word.load(Relaxed))
}

/// Whether the run has reached its size limit. It never records again.
pub fn is_spent() -> bool {
    get(allowance::STOPPED) != 0
}

/// Whether a step of `--every` may be recorded.
pub fn has_room() -> bool {
    get(allowance::LEFT).cast_signed() >= get(allowance::RESERVE).cast_signed()
}

/// Has each stream call `stop` as it finds that the allowance is spent.
pub fn when_spent(stop: fn()) {
    let _ = STOP.set(stop);
}

pub fn stop_if_spent() {
    if let Some(stop) = STOP.get().filter(|_| is_spent()) {
        stop();
    }
}

/// A larger file, made ahead of its records, would take too much of a small limit.
pub fn largest_file() -> u64 {
    word(allowance::LIMIT).map_or(u64::MAX, |limit| limit.load(Relaxed) / 64)
}

/// Pays for the room that this many bytes of records will take in a database.
pub fn pay_for_records(bytes: u64) {
    word(allowance::WRITTEN).map(|written| written.fetch_add(bytes, Relaxed));
    pay(bytes * get(allowance::GROWTH));
}

/// Pays for bytes on the disk.
pub fn pay(bytes: u64) {
    let Some((left, stopped)) = word(allowance::LEFT).zip(word(allowance::STOPPED)) else {
        return;
    };
    if (left.fetch_sub(bytes, Relaxed) as i64) < bytes as i64
        && (stopped.compare_exchange(0, sys::now(), Relaxed, Relaxed)).is_ok()
        && run::current().is_some_and(Run::collector_is_gone)
    {
        super::warn(&allowance::reached("their size limit"));
    }
}

/// Tells the tool that the launcher has started around us that recording has stopped.
pub fn stop_outside_tool() {
    let _ = match get(allowance::TOOL) {
        allowance::PAUSE_ROCPROFV3 => {
            Annotator::load(Kind::Roctx, false).map(|roctx| roctx.collect(false))
        }
        allowance::MARK_FOR_NCU => {
            Annotator::load(Kind::Nvtx, false).map(|nvtx| nvtx.mark_closed())
        }
        _ => Ok(()),
    };
}
