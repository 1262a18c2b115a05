//! Writes CUPTI's records of GPU work to the spool.

use std::mem;
use std::sync::atomic::Ordering::Relaxed;

use super::activity::{self, Activity};
use super::bodies::Launch;
use super::symbols::Symbol;
use super::tracer::Tracer;
use crate::protocol::records::{Execution, Record, Work, control};
use crate::spool;
use crate::sys::sync::lock;
use crate::sys::{self, Text};

/// How long work in a conditional body waits for the records that tell its launch, in nanoseconds.
const PATIENCE: u64 = 10_000_000_000;

/// Until the window has opened, all records are the program's own.
pub fn take(tracer: &Tracer, records: &[&[u8]], dropped: usize) {
    if !tracer.has_been_on.load(Relaxed) {
        return;
    }
    let mut lost = dropped as u64;
    for activity in records.iter().filter_map(|record| activity::parse(record)) {
        match activity {
            Activity::Memory(memory) => {
                if tracer.allocations && !is_outside(tracer, memory.correlation) {
                    spool::record_shared(|stream| stream.write(Record::Allocation(memory)));
                }
            }
            // It had not ended when its record was forced out.
            Activity::Work(run, _) if run.start == 0 || run.end < run.start => {
                let correlation = run.correlation;
                if !is_outside(tracer, correlation) {
                    lost += 1;
                    spool::record_shared(|stream| stream.write(Record::Cancel { correlation }));
                }
            }
            Activity::Work(run, work) if run.correlation == 0 => {
                lock(&tracer.undecided).push((run, work));
            }
            Activity::Work(run, work) => {
                if let Some(mut bodies) = tracer.graphs.bodies.get() {
                    bodies.observe(run);
                }
                write(tracer, run, work);
            }
        }
    }
    if lost > 0 {
        spool::count(control::DROPPED, lost);
    }
    decide(tracer, false);
}

/// Writes the work that names no launch, once that is certain. `at_end`, no more records will come.
pub fn decide(tracer: &Tracer, at_end: bool) {
    let (mut undecided, now) = (lock(&tracer.undecided), sys::now());
    for (run, work) in mem::take(&mut *undecided) {
        let bodies = tracer.graphs.bodies.get();
        let correlation = match bodies.map_or(Launch::Unknown, |bodies| bodies.launch_of(run)) {
            Launch::Likely(_) if !at_end && now < run.end + PATIENCE => {
                undecided.push((run, work));
                continue;
            }
            Launch::Known(correlation) | Launch::Likely(correlation) => correlation,
            Launch::Unknown => 0,
        };
        write(tracer, Execution { correlation, ..run }, work);
    }
}

fn is_outside(tracer: &Tracer, correlation: u32) -> bool {
    (tracer.outside.get()).is_some_and(|outside| outside.get(&correlation).is_some())
}

fn write(tracer: &Tracer, mut run: Execution, work: activity::Work) {
    if is_outside(tracer, run.correlation) {
        return;
    }
    let mut known_name = None;
    if run.node == 0 {
        known_name = (tracer.names.get()).and_then(|mut names| names.take(run.correlation));
    } else if let Some(mut executables) = tracer.graphs.executables.get() {
        let content = executables.content(run.node, run.correlation);
        (run.node, known_name) = (content.source, content.symbol);
    }
    // SAFETY: CUPTI keeps kernel names for as long as it runs.
    #[expect(unsafe_code)]
    let own_name = |address| sys::bytes(unsafe { Text::at(address) });
    let mut work = work.map_name(|address| known_name.unwrap_or_else(|| own_name(address)));
    if let Work::Kernel(symbol, shape) = &mut work {
        tell_of_launcher(tracer, symbol);
        shape.local_bytes = shape.local_bytes.max(tracer.scratch.of(run, symbol));
    }
    spool::record_shared(|stream| {
        let name = match work {
            Work::Kernel(symbol, _) => stream.symbol(symbol)?,
            _ => 0,
        };
        stream.write(Record::Work(run, work.map_name(|_| name)))
    });
}

fn tell_of_launcher(tracer: &Tracer, symbol: Symbol) {
    let tell = || {
        let name = sys::demangle(symbol).unwrap_or_else(|| symbol.to_vec());
        spool::problem(&format!(
            "the work that the kernel {:?} launches from the GPU is not recorded: CUPTI does not \
             report it",
            String::from_utf8_lossy(&name)
        ));
    };
    if let Some(all) = tracer.launchers.get() {
        all.get(symbol).inspect(|once| once.call(tell));
    }
}
