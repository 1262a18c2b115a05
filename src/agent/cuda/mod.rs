//! Records GPU work. A driver callback notes each launch on the launching thread, in line with its
//! operators. CUPTI later reports the work under the same correlation id. A graph's nodes are
//! noted in the same way as they are captured, and its replays name them.

mod activity;
mod bodies;
mod callbacks;
mod calls;
mod cubin;
pub mod cupti;
mod driver;
mod executables;
mod graphs;
mod overhead;
mod records;
mod scratch;
mod symbols;
mod timers;
mod tracer;
mod waits;

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, Once, OnceLock};
use std::thread;
use std::time::{Duration, Instant};

use crate::cuda::cupti::{Refusal, handover, stand_ins};
use crate::protocol::note::Topic;
use crate::protocol::records::Record;
use crate::protocol::settings::{Detail, LEAVING_PATIENCE, Window};
use crate::spool::run::{self, OncePerRun};
use crate::sys::sync::lock;
use crate::{spool, sys, termination};
pub use graphs::ON_CAPTURE;
use tracer::{Loss, Tracer, report};

const FLUSH_PERIOD: Duration = Duration::from_millis(500);
/// How long the exit waits for work still on the GPU. A device sync could wait for ever.
const EXIT_PATIENCE: Duration = Duration::from_secs(10);
/// The same, for a worker that has been told to end.
const SIGNAL_PATIENCE: Duration = Duration::from_secs(1);

static CALLED: AtomicBool = AtomicBool::new(false);
static STARTED_LATE: OncePerRun = OncePerRun::new();
static TRACER: OnceLock<&Tracer> = OnceLock::new();
/// Whether the exit has begun. Held during a flush, so that the exit waits for it.
static EXITING: Mutex<bool> = Mutex::new(false);

fn is_wanted() -> bool {
    spool::root().is_some() && !Detail::OutsideTracer.is_wanted()
}

/// Takes over the program's calls of CUPTI, which can come before the driver starts.
pub fn prepare() {
    // A program that was started without us may be using CUPTI already.
    let is_untouched =
        || !run::is_late() || stand_ins::are_in_place() || driver::context().is_none();
    if is_wanted() && is_untouched() {
        stand_ins::take_over_if_present();
    }
}

pub fn driver_called() -> bool {
    CALLED.load(Relaxed)
}

pub fn start() {
    if !CALLED.swap(true, Relaxed) {
        report("GPU kernels", subscribe());
    }
}

/// Like [`start`] for each run that this process joins late, if the driver has started by now.
/// `has_profiler` says that the program's own profiler is at work.
pub fn start_late(has_profiler: bool) {
    if driver::context().is_none() {
        return prepare();
    }
    if !is_inherited() {
        STARTED_LATE.call(|| match tracer() {
            Some(tracer) => {
                spool::note(Topic::Tracer, &tracer.hub.cupti.path);
                tracer.recall_shutdown();
            }
            None => {
                let claimed = handover::claim(has_profiler);
                report("GPU kernels", claimed.and_then(|()| subscribe()));
            }
        });
    }
}

/// Whether CUPTI was started by a parent. A child that is forked after that cannot use CUDA.
fn is_inherited() -> bool {
    TRACER.get().is_some_and(|it| it.hub.is_inherited())
}

/// Only torch tells us that the driver has started.
pub fn check_late_start() {
    if spool::is_in_window() && !is_inherited() && driver::context().is_some_and(|it| it != 0) {
        STARTED_LATE.call(|| {
            spool::problem(
                "GPU kernels are not recorded: another library than torch started CUDA during the \
                 recording. Cure: call torch.cuda.init() first.",
            );
        });
    }
}

/// The tracer, unless it is a parent's.
fn tracer() -> Option<&'static Tracer> {
    TRACER.get().copied().filter(|it| !it.hub.is_inherited())
}

pub fn is_capturing() -> bool {
    tracer().is_some_and(|tracer| tracer.graphs.is_capturing())
}

/// Follows the window. Work that was launched inside it is still reported afterwards.
pub fn switch(on: bool) {
    if let Some(tracer) = tracer() {
        report("GPU kernels", tracer.switch(on));
    }
}

fn subscribe() -> Result<(), Refusal> {
    let hub = stand_ins::take_over()?;
    hub.cupti.check_version()?;
    let tracer: &Tracer = Box::leak(Box::new(Tracer::new(hub)));
    hub.start(tracer)?;
    tracer.watch_lasting()?;
    let _ = TRACER.set(tracer);
    spool::note(Topic::Tracer, &hub.cupti.path);
    // Without this thread, records still arrive as buffers fill, and at the exit.
    let _ = sys::spawn("optrace-flush", || flush_periodically(tracer));
    termination::expect_collector();
    if Window::wanted().is_none() && !run::is_late() {
        switch(true);
    }
    Ok(())
}

pub fn finish() {
    if let Some(tracer) = tracer() {
        collect_all(tracer, EXIT_PATIENCE);
    }
}

/// Collects the work of a window that has closed, in a process that goes on.
pub fn drain() {
    let Some(tracer) = tracer() else { return };
    let (exiting, began) = (lock(&EXITING), Instant::now());
    if *exiting {
        return;
    }
    // The program's own profiler keeps buffers out, and a forced flush would spoil its records.
    let is_shared = tracer.watches_launches();
    let patience = if is_shared {
        EXIT_PATIENCE
    } else {
        Duration::from_secs(LEAVING_PATIENCE)
    };
    while flush(tracer, false) && began.elapsed() < patience {
        thread::sleep(Duration::from_millis(2));
    }
    flush(tracer, !is_shared);
    records::decide(tracer, true);
}

/// Only after [`finish`], and while the driver still works.
pub fn measure_overhead() {
    static MEASURED: Once = Once::new();
    if let Some(tracer) = tracer().filter(|_| !run::is_late()) {
        MEASURED.call_once(|| {
            if let Some(ns) = overhead::of_a_launch(tracer) {
                spool::note(Topic::Overhead, &format!("launch={ns}"));
            }
        });
    }
}

fn collect_all(tracer: &Tracer, patience: Duration) {
    let (mut exiting, began) = (lock(&EXITING), Instant::now());
    tracer.hub.mark_exit();
    // The C library's exit comes here again, when the driver may have gone.
    if !std::mem::replace(&mut *exiting, true) {
        tracer.check_health();
    }
    while flush(tracer, false) && began.elapsed() < patience {
        thread::sleep(Duration::from_millis(2));
    }
    flush(tracer, true);
    records::decide(tracer, true);
}

fn flush_periodically(tracer: &Tracer) {
    loop {
        termination::sleep(FLUSH_PERIOD, || collect_all(tracer, SIGNAL_PATIENCE));
        let exiting = lock(&EXITING);
        if !*exiting {
            tracer.check_health();
            flush(tracer, false);
            records::decide(tracer, false);
        }
    }
}

/// Returns whether CUPTI still holds records.
fn flush(tracer: &Tracer, forced: bool) -> bool {
    static NAMED_DEVICES: OncePerRun = OncePerRun::new();
    if !tracer.has_been_on.load(Relaxed) || tracer.has_lost(Loss::Shutdown) {
        return false;
    }
    if tracer.last_launch.load(Relaxed) != 0 && spool::is_open() {
        NAMED_DEVICES.call(|| {
            for (index, name) in (0..).zip(tracer.graphs.driver.device_names()) {
                spool::record_shared(|stream| stream.write_with_text(Record::Device(index), &name));
                if let Some(uuid) = tracer.graphs.driver.device_uuid(index) {
                    // The host is agent 0.
                    spool::note(Topic::Gpu, &format!("{} {uuid:032x}", index + 1));
                }
            }
        });
    }
    // The records of conditional bodies stay on the GPU until a flush fetches them.
    if tracer.hub.holds_records() || tracer.graphs.bodies.get().is_some() {
        tracer.hub.flush(forced);
    }
    tracer.hub.holds_records()
}
