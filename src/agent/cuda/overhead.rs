//! Measures what tracing adds to a launch, with fills of a byte of our own.
//!
//! A kernel of our own would take far longer to load than to measure. It is done at the exit, when
//! the program has a context, and cannot notice.

use std::sync::atomic::Ordering::Relaxed;

use super::cupti::hub::Client;
use super::driver::Filler;
use super::tracer::{Loss, Tracer};
use super::{activity, cupti};
use crate::{spool, sys};

/// All of them fit into a stream's queue, so that none waits for the GPU.
const ROUNDS: usize = 6;
const FILLS: u64 = 16;

/// In nanoseconds. `None` if the program has launched nothing, or could be disturbed.
pub fn of_a_launch(tracer: &Tracer) -> Option<u64> {
    let is_idle = !tracer.hub.holds_records() && !tracer.graphs.is_capturing();
    let is_ours = !tracer.hub.wants_kind(Client::Program, activity::MEMSET)
        && !tracer.hub.has_retreated()
        && !tracer.has_lost(Loss::Shutdown);
    let has_traced = tracer.has_been_on.load(Relaxed) && tracer.last_launch.load(Relaxed) != 0;
    if !(is_idle && is_ours && has_traced && spool::begin_rehearsal()) {
        return None;
    }
    let times = Filler::new().map(|filler| {
        [true, false].map(|on| {
            trace_fills(tracer, on);
            (0..ROUNDS).map(|_| time(&filler)).min().flatten()
        })
    });
    trace_fills(tracer, tracer.is_on());
    spool::end_rehearsal();
    let [traced, bare] = times?;
    Some(traced?.saturating_sub(bare?) / FILLS)
}

fn time(filler: &Filler) -> Option<u64> {
    let start = sys::now();
    (0..FILLS)
        .all(|_| filler.fill())
        .then(|| sys::now() - start)
}

/// Kernels and copies are left as they are, as another thread may still launch some.
fn trace_fills(tracer: &Tracer, on: bool) {
    for (id, name) in tracer.hub.cupti.functions(cupti::DRIVER_DOMAIN) {
        if name.to_bytes().starts_with(b"cuMemsetD8") {
            let _ = tracer.switch_callback(cupti::DRIVER_DOMAIN, id, on);
        }
    }
    tracer.hub.switch_kind(activity::MEMSET, on);
}
