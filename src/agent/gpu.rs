//! Records GPU work. A driver callback notes each launch on the launching thread, in line with its
//! operators. CUPTI later reports the work under the same correlation id. A graph's nodes are
//! noted in the same way as they are captured, and its replays name them.

use std::cell::Cell;
use std::ffi::c_void;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicIsize};
use std::sync::{Mutex, MutexGuard, Once, OnceLock, PoisonError};
use std::time::{Duration, Instant};
use std::{mem, process, ptr, slice, thread};

use crate::activity::{self, Activity};
use crate::buffers::{self, Buffers};
use crate::calls::Call;
use crate::cupti::{self, CallbackData, Cupti, NodeData, Refusal, Subscriber};
use crate::layout::settings::{Detail, Window};
use crate::layout::{Execution, Record};
use crate::symbols::{Source, Symbol, Symbols, Tables};
use crate::{spool, sys, window};

const FLUSH_PERIOD: Duration = Duration::from_millis(500);
/// How long the exit waits for work still on the GPU. A device sync could wait for ever.
const EXIT_PATIENCE: Duration = Duration::from_secs(10);
const DOUBTFUL_NAMES: &str = "kernels in a CUDA graph may have the names of unloaded ones: after a \
    module was unloaded, a graph was built node by node, edited, or captured outside the window";

static CALLED: AtomicBool = AtomicBool::new(false);
static LOADED: OnceLock<Loaded> = OnceLock::new();
static TRACER: OnceLock<Tracer> = OnceLock::new();

thread_local! {
    /// The correlation id of the kernel launch that this thread is in, if its name was noted.
    static LAUNCHING: Cell<Option<u32>> = const { Cell::new(None) };
}

/// CUPTI before we subscribe to it. From then on it is hooked into the driver, enabled or not, so a
/// job in standby stays at this stage until it is first attached to.
struct Loaded {
    cupti: Cupti,
    api_calls: bool,
    allocations: bool,
    /// CUPTI's own thread does not survive a fork, and a flush in the child never returns.
    pid: u32,
    /// Whether we may still subscribe. Held while we do, so that the exit waits for it.
    waiting: Mutex<bool>,
}

struct Tracer {
    loaded: &'static Loaded,
    subscriber: Subscriber,
    switched_on: AtomicBool,
    /// Indexed by driver callback id.
    calls: Vec<Option<Call>>,
    captures: AtomicIsize,
    symbols: Symbols,
    buffers: Buffers,
    buffers_out: AtomicIsize,
    /// Whether the exit has begun. Held during a flush, so that the exit waits for it.
    exiting: Mutex<bool>,
    named_devices: Once,
    doubted_names: Once,
}

pub fn prepare() {}

pub fn driver_called() -> bool {
    CALLED.load(Relaxed)
}

pub fn start() {
    if !CALLED.swap(true, Relaxed) {
        report("GPU kernels", load());
    }
}

fn report(what: &str, result: Result<(), Refusal>) {
    if let Err(Refusal { cause, cure }) = result {
        spool::problem(&format!("{what} are not recorded: {cause}. Cure: {cure}."));
    }
}

/// CUPTI, unless it is a parent's.
fn own_cupti() -> Option<&'static Loaded> {
    LOADED.get().filter(|loaded| loaded.pid == process::id())
}

/// Follows the window. Work that was launched inside it is still reported afterwards.
pub fn switch(on: bool) {
    let Some(loaded) = own_cupti() else { return };
    if on {
        report("GPU kernels", subscribe(loaded));
    }
    if let Some(tracer) = TRACER.get() {
        report("GPU kernels", tracer.switch(on));
    }
}

fn load() -> Result<(), Refusal> {
    let cupti = Cupti::load()?;
    let loaded = LOADED.get_or_init(|| Loaded {
        cupti,
        api_calls: Detail::ApiCalls.is_wanted(),
        allocations: Detail::Allocations.is_wanted(),
        pid: process::id(),
        waiting: Mutex::new(true),
    });
    match Window::wanted() {
        Some(Window::Standby) => {}
        Some(_) => subscribe(loaded)?,
        None => switch(true),
    }
    Ok(())
}

/// Only the first call does anything.
fn subscribe(loaded: &'static Loaded) -> Result<(), Refusal> {
    let mut waiting = lock(&loaded.waiting);
    if !mem::take(&mut *waiting) {
        return Ok(());
    }
    let (cupti, allocations) = (&loaded.cupti, loaded.allocations);
    let mut calls = Vec::new();
    for (id, name) in cupti.driver_functions() {
        calls.resize(id as usize, None);
        calls.push(Call::named(name).filter(|&call| allocations || call != Call::Memory));
    }
    let subscriber = cupti.subscribe(on_call)?;
    cupti.supply_buffers(on_buffer_request, on_buffer_complete)?;
    let tracer = TRACER.get_or_init(|| Tracer {
        loaded,
        subscriber,
        switched_on: AtomicBool::new(false),
        calls,
        captures: AtomicIsize::new(0),
        symbols: Symbols::default(),
        buffers: Buffers::default(),
        buffers_out: AtomicIsize::new(0),
        exiting: Mutex::new(false),
        named_devices: Once::new(),
        doubted_names: Once::new(),
    });
    tracer.switch_driver_calls(Call::is_lasting, true)?;
    let unloads = cupti.switch_callback(
        subscriber,
        cupti::RESOURCE_DOMAIN,
        cupti::MODULE_UNLOADING,
        true,
    );
    if unloads.is_err() {
        tracer.symbols.distrust_records();
    }
    spool::note(format!("tracer={}", tracer.loaded.cupti.path).as_bytes());
    // Without this thread, records still arrive as buffers fill, and at the exit.
    let _ = sys::spawn("optrace-flush", || tracer.flush_periodically());
    Ok(())
}

pub fn finish() {
    let Some(loaded) = own_cupti() else { return };
    *lock(&loaded.waiting) = false;
    let Some(tracer) = TRACER.get() else { return };
    let mut exiting = lock(&tracer.exiting);
    *exiting = true;
    let began = Instant::now();
    while tracer.flush(false) && began.elapsed() < EXIT_PATIENCE {
        thread::sleep(Duration::from_millis(2));
    }
    tracer.flush(true);
}

fn lock(flag: &Mutex<bool>) -> MutexGuard<'_, bool> {
    flag.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Tracer {
    fn switch_driver_calls(&self, chosen: fn(Call) -> bool, on: bool) -> Result<(), Refusal> {
        (0..)
            .zip(&self.calls)
            .filter(|(_, call)| call.is_some_and(chosen))
            .try_for_each(|(id, _)| {
                self.loaded
                    .cupti
                    .switch_driver_function(self.subscriber, id, on)
            })
    }

    /// A refusal of anything optional is reported, and costs nothing else.
    fn switch(&self, on: bool) -> Result<(), Refusal> {
        if self.switched_on.swap(on, Relaxed) == on {
            return Ok(());
        }
        let (cupti, subscriber) = (&self.loaded.cupti, self.subscriber);
        self.switch_driver_calls(|call| !call.is_lasting(), on)?;
        for kind in [
            activity::CONCURRENT_KERNEL,
            activity::MEMCPY,
            activity::PEER_MEMCPY,
            activity::MEMSET,
        ] {
            cupti.switch_activity(kind, on)?;
        }
        let nodes = [cupti::NODE_CREATED, cupti::NODE_CLONED]
            .into_iter()
            .try_for_each(|id| cupti.switch_callback(subscriber, cupti::RESOURCE_DOMAIN, id, on));
        if let Err(Refusal { cause, .. }) = nodes {
            spool::note(
                format!("warning=a graph's kernels stay under its replay: {cause}").as_bytes(),
            );
        }
        if self.loaded.api_calls {
            report(
                "API calls",
                cupti.switch_domain(subscriber, cupti::RUNTIME_DOMAIN, on),
            );
        }
        if self.loaded.allocations {
            report("allocations", cupti.switch_activity(activity::MEMORY, on));
        }
        Ok(())
    }

    fn kernel_name(&self, run: Execution, recorded: Symbol) -> Symbol {
        match self
            .symbols
            .with(|tables| tables.settle(run.correlation, run.node))
        {
            Some(Source::Launch(symbol)) => return symbol,
            Some(Source::DoubtfulRecord) => {
                self.doubted_names
                    .call_once(|| spool::warning(DOUBTFUL_NAMES));
            }
            Some(Source::Record) | None => {}
        }
        recorded
    }

    fn flush_periodically(&self) {
        loop {
            thread::sleep(FLUSH_PERIOD);
            let exiting = lock(&self.exiting);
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
        self.loaded.cupti.flush(forced);
        self.buffers_out.load(Relaxed) > 0
    }
}

/// # Safety
/// CUPTI calls this, with the data of one of the callbacks that we enabled.
unsafe extern "C" fn on_call(_: *mut c_void, domain: u32, id: u32, data: *const c_void) {
    let Some(tracer) = TRACER.get() else { return };
    // SAFETY: the caller's promise. The domain and id decide the data's type.
    unsafe {
        match (domain, id) {
            (cupti::DRIVER_DOMAIN, _) => on_driver_call(tracer, id, &*data.cast()),
            (cupti::RUNTIME_DOMAIN, _) => on_runtime_call(&*data.cast()),
            (cupti::RESOURCE_DOMAIN, cupti::NODE_CREATED | cupti::NODE_CLONED) => {
                on_node(tracer, id, &*data.cast());
            }
            (cupti::RESOURCE_DOMAIN, cupti::MODULE_UNLOADING) => tracer.symbols.distrust_records(),
            _ => {}
        }
    }
}

fn on_runtime_call(data: &CallbackData) {
    if data.outcome().is_some() {
        spool::record(|stream| stream.write(Record::Leave));
    } else if window::is_open() {
        spool::record(|stream| {
            let [name] = stream.names([data.function_name()])?;
            stream.write(Record::Enter(name))
        });
    }
}

fn on_node(tracer: &Tracer, id: u32, data: &NodeData) {
    let node_id = |of_original| tracer.loaded.cupti.node_id(data, of_original);
    let record = if id == cupti::NODE_CLONED {
        let ids = node_id(false).zip(node_id(true));
        ids.map(|(node, original)| Record::NodeCopy { node, original })
    } else if tracer.captures.load(Relaxed) > 0 && window::is_open() {
        node_id(false).map(Record::Node)
    } else {
        None
    };
    let Some(record) = record else { return };
    spool::record(|stream| stream.write(record));
    tracer
        .symbols
        .with(|tables| match (record, LAUNCHING.get()) {
            (Record::NodeCopy { node, original }, _) => tables.copy(node, original),
            (Record::Node(node), Some(correlation)) => tables.capture(node, correlation),
            _ => {}
        });
}

fn on_driver_call(tracer: &Tracer, id: u32, data: &CallbackData) {
    let Some(&Some(call)) = tracer.calls.get(id as usize) else {
        return;
    };
    let correlation = data.correlation;
    match (call, data.outcome()) {
        // Noted on the way in, as the work's record can arrive before the call returns.
        (Call::Kernel | Call::OtherWork | Call::Memory, None) if window::is_open() => {
            let due = call == Call::Kernel && tracer.captures.load(Relaxed) == 0;
            spool::record(
                #[inline(always)]
                |stream| stream.write(Record::Launch { correlation, due }),
            );
            if call == Call::Kernel {
                tracer.symbols.with(|tables| {
                    // SAFETY: the call is a kernel's launch.
                    tables.launch(correlation, unsafe { data.symbol_name() });
                    LAUNCHING.set(Some(correlation));
                });
            }
        }
        (Call::Kernel, Some(true)) => LAUNCHING.set(None),
        (Call::Kernel, Some(false)) => {
            LAUNCHING.set(None);
            tracer.symbols.with(|tables| tables.settle(correlation, 0));
            spool::record(|stream| stream.write(Record::Cancel { correlation }))
        }
        (Call::EditGraph, None) => {
            tracer.symbols.with(Tables::forget_nodes);
        }
        (Call::ExtendGraph, None) => {
            tracer.symbols.with(Tables::doubt_unseen_nodes);
        }
        (Call::BeginCapture | Call::EndCapture, None) if !window::is_open() => {
            tracer.symbols.with(Tables::doubt_unseen_nodes);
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
    (*buffer, *size, *most_records) = (ptr::null_mut(), 0, 0);
    let Some(tracer) = TRACER.get() else { return };
    *buffer = tracer.buffers.lend();
    if !buffer.is_null() {
        *size = buffers::BYTES;
        tracer.buffers_out.fetch_add(1, Relaxed);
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
            tracer.loaded.cupti.take_dropped(context, stream),
        )
    };
    for activity in tracer
        .loaded
        .cupti
        .records(bytes)
        .filter_map(activity::parse)
    {
        match activity {
            Activity::Kernel { run, symbol, shape } => {
                // SAFETY: CUPTI keeps kernel names for as long as it runs.
                let symbol = tracer.kernel_name(run, unsafe { sys::bytes(symbol as *const _) });
                spool::record_shared(|stream| {
                    let name = stream.symbol(symbol)?;
                    stream.write(Record::Kernel(run, name, shape))
                });
            }
            Activity::Other(record) => spool::record_shared(|stream| stream.write(record)),
            Activity::Incomplete { correlation } => {
                lost += 1;
                spool::record_shared(|stream| stream.write(Record::Cancel { correlation }));
            }
        }
    }
    if lost > 0 {
        spool::count_dropped(lost as u64);
    }
    // SAFETY: we lent the buffer, and CUPTI is done with it.
    unsafe { tracer.buffers.take_back(buffer) };
    tracer.buffers_out.fetch_sub(1, Relaxed);
}
