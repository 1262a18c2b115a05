//! Records GPU work. A driver callback notes each launch on the launching thread, in line with its
//! operators. CUPTI later reports the work under the same correlation id.

use std::alloc::{self, Layout};
use std::ffi::c_void;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicIsize};
use std::sync::{Mutex, MutexGuard, Once, OnceLock, PoisonError};
use std::time::{Duration, Instant};
use std::{process, slice, thread};

use crate::activity::{self, Activity};
use crate::cupti::{self, CallbackData, Cupti, Refusal};
use crate::layout::Record;
use crate::{spool, sys};

const BUFFER: Layout = Layout::new::<[u64; (1 << 20) / 8]>();
const FLUSH_PERIOD: Duration = Duration::from_millis(500);
/// How long the exit waits for work still on the GPU. A device sync could wait for ever.
const EXIT_PATIENCE: Duration = Duration::from_secs(10);

static CALLED: AtomicBool = AtomicBool::new(false);
static TRACER: OnceLock<Tracer> = OnceLock::new();

struct Tracer {
    cupti: Cupti,
    /// CUPTI's own thread does not survive a fork, and a flush in the child never returns.
    pid: u32,
    /// Indexed by driver callback id.
    calls: Vec<Option<Call>>,
    captures: AtomicIsize,
    buffers_out: AtomicIsize,
    /// Whether the exit has begun. Held during a flush, so that the exit waits for it.
    exiting: Mutex<bool>,
    named_devices: Once,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Call {
    /// Gives exactly one record, unless it is captured into a graph.
    Kernel,
    /// Gives any number of records: an empty copy gives none, a graph many.
    OtherWork,
    BeginCapture,
    EndCapture,
}

impl Call {
    fn named(function: &[u8]) -> Option<Self> {
        [
            ("cuLaunchKernel", Self::Kernel),
            ("cuLaunchCooperativeKernel", Self::Kernel),
            ("cuLaunchGrid", Self::Kernel),
            ("cuMemcpy", Self::OtherWork),
            ("cuMemset", Self::OtherWork),
            ("cuGraphLaunch", Self::OtherWork),
            ("cuStreamBeginCapture", Self::BeginCapture),
            ("cuStreamEndCapture", Self::EndCapture),
        ]
        .into_iter()
        .find_map(|(prefix, call)| function.starts_with(prefix.as_bytes()).then_some(call))
    }
}

pub fn driver_called() -> bool {
    CALLED.load(Relaxed)
}

pub fn start() {
    if !CALLED.swap(true, Relaxed)
        && let Err(Refusal { cause, cure }) = try_start()
    {
        spool::problem(&format!(
            "GPU kernels are not recorded: {cause}. Cure: {cure}."
        ));
    }
}

fn try_start() -> Result<(), Refusal> {
    let cupti = Cupti::load()?;
    let mut calls = Vec::new();
    for (id, name) in cupti.driver_functions() {
        calls.resize(id as usize, None);
        calls.push(Call::named(name));
    }
    let tracer = TRACER.get_or_init(|| Tracer {
        cupti,
        pid: process::id(),
        calls,
        captures: AtomicIsize::new(0),
        buffers_out: AtomicIsize::new(0),
        exiting: Mutex::new(false),
        named_devices: Once::new(),
    });
    let watched = (0..)
        .zip(&tracer.calls)
        .filter_map(|(id, call)| call.map(|_| id));
    tracer.cupti.watch_driver(watched, on_driver_call)?;
    let kinds = [
        activity::CONCURRENT_KERNEL,
        activity::MEMCPY,
        activity::PEER_MEMCPY,
        activity::MEMSET,
    ];
    tracer
        .cupti
        .record_activity(&kinds, on_buffer_request, on_buffer_complete)?;
    spool::note(format!("tracer={}", tracer.cupti.path).as_bytes());
    // Without this thread, records still arrive as buffers fill, and at the exit.
    let _ = thread::Builder::new()
        .name("optrace-flush".into())
        .spawn(|| tracer.flush_periodically());
    Ok(())
}

pub fn finish() {
    let Some(tracer) = TRACER.get().filter(|tracer| tracer.pid == process::id()) else {
        return;
    };
    let mut exiting = tracer.lock();
    *exiting = true;
    let began = Instant::now();
    while tracer.flush(false) && began.elapsed() < EXIT_PATIENCE {
        thread::sleep(Duration::from_millis(2));
    }
    tracer.flush(true);
}

impl Tracer {
    fn lock(&self) -> MutexGuard<'_, bool> {
        self.exiting.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn flush_periodically(&self) {
        loop {
            thread::sleep(FLUSH_PERIOD);
            let exiting = self.lock();
            if *exiting {
                return;
            }
            self.flush(false);
        }
    }

    /// Returns whether CUPTI still holds records.
    fn flush(&self, forced: bool) -> bool {
        if self.buffers_out.load(Relaxed) <= 0 {
            return false;
        }
        self.named_devices.call_once(|| {
            for (index, name) in (0..).zip(cupti::device_names()) {
                spool::record_shared(|stream| stream.write_with_text(Record::Device(index), &name));
            }
        });
        self.cupti.flush(forced);
        self.buffers_out.load(Relaxed) > 0
    }
}

extern "C" fn on_driver_call(_: *mut c_void, _domain: u32, id: u32, data: &CallbackData) {
    let Some(tracer) = TRACER.get() else { return };
    let Some(&Some(call)) = tracer.calls.get(id as usize) else {
        return;
    };
    let correlation = data.correlation;
    match (call, data.outcome()) {
        // Noted on the way in, as the work's record can arrive before the call returns.
        (Call::Kernel | Call::OtherWork, None) => {
            let due = call == Call::Kernel && tracer.captures.load(Relaxed) == 0;
            spool::record(|stream| stream.write(Record::Launch { correlation, due }));
        }
        (Call::Kernel, Some(false)) => {
            spool::record(|stream| stream.write(Record::Cancel { correlation }))
        }
        (Call::BeginCapture, Some(true)) => {
            tracer.captures.fetch_add(1, Relaxed);
        }
        (Call::EndCapture, Some(_)) => {
            let _ = tracer
                .captures
                .fetch_update(Relaxed, Relaxed, |open| Some((open - 1).max(0)));
        }
        _ => {}
    }
}

extern "C" fn on_buffer_request(buffer: &mut *mut u8, size: &mut usize, most_records: &mut usize) {
    // SAFETY: the layout is not empty. On failure CUPTI gets null, and counts what it drops.
    *buffer = unsafe { alloc::alloc_zeroed(BUFFER) };
    *size = if buffer.is_null() { 0 } else { BUFFER.size() };
    *most_records = 0;
    if let Some(tracer) = TRACER.get() {
        tracer
            .buffers_out
            .fetch_add((!buffer.is_null()).into(), Relaxed);
    }
}

/// # Safety
/// CUPTI calls this to give back a buffer from [`on_buffer_request`], holding `filled` bytes.
unsafe extern "C" fn on_buffer_complete(
    context: *mut c_void,
    stream: u32,
    buffer: *mut u8,
    _size: usize,
    filled: usize,
) {
    let Some(tracer) = TRACER.get().filter(|_| !buffer.is_null()) else {
        return;
    };
    // SAFETY: the caller's promise.
    let (bytes, mut lost) = unsafe {
        (
            slice::from_raw_parts(buffer, filled),
            tracer.cupti.take_dropped(context, stream),
        )
    };
    for activity in tracer.cupti.records(bytes).filter_map(activity::parse) {
        match activity {
            Activity::Kernel { run, symbol, shape } => spool::record_shared(|stream| {
                // SAFETY: CUPTI keeps kernel names for as long as it runs.
                let name = stream.symbol(unsafe { sys::bytes(symbol as *const _) })?;
                stream.write(Record::Kernel(run, name, shape))
            }),
            Activity::Transfer(record) => spool::record_shared(|stream| stream.write(record)),
            Activity::Incomplete { correlation } => {
                lost += 1;
                spool::record_shared(|stream| stream.write(Record::Cancel { correlation }));
            }
        }
    }
    if lost > 0 {
        spool::count_dropped(lost as u64);
    }
    // SAFETY: we allocated the buffer with this layout, and CUPTI is done with it.
    unsafe { alloc::dealloc(buffer, BUFFER) };
    tracer.buffers_out.fetch_sub(1, Relaxed);
}

#[cfg(test)]
mod tests {
    use super::Call;

    #[test]
    fn driver_functions_are_told_apart_by_name() {
        assert_eq!(Call::named(b"cuLaunchKernelEx_ptsz"), Some(Call::Kernel));
        assert_eq!(Call::named(b"cuMemcpyBatchAsync_v2"), Some(Call::OtherWork));
        assert_eq!(
            Call::named(b"cuStreamBeginCapture_v2"),
            Some(Call::BeginCapture)
        );
        assert_eq!(Call::named(b"cuLaunchHostFunc"), None);
        assert_eq!(Call::named(b"cuGraphAddMemcpyNode"), None);
    }
}
