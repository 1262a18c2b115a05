//! Takes CUPTI's callbacks. Each launch is noted on the launching thread, in line with its operators.

use std::ffi::c_void;
use std::sync::atomic::Ordering::Relaxed;

use super::calls::Call;
use super::cubin;
use super::cupti::data::{CallData, ModuleData, NodeData, Resource, StateData};
use super::cupti::hub::Client;
use super::tracer::{Loss, Tracer};
use super::{activity, cupti, symbols};
use crate::protocol::records::Record;
use crate::{spool, window};

/// # Safety
/// `data` is CUPTI's, for a callback with this domain and id.
#[inline]
pub unsafe fn on_call(tracer: &Tracer, domain: u32, id: u32, data: *const c_void) {
    // SAFETY: the caller's promise. The domain and id decide the data's type.
    unsafe {
        match (domain, id) {
            (cupti::DRIVER_DOMAIN, _) => on_driver_call(tracer, id, &*data.cast()),
            (cupti::RUNTIME_DOMAIN, _) => on_runtime_call(&*data.cast()),
            (cupti::RESOURCE_DOMAIN, cupti::MODULE_UNLOADING) => drop(tracer.names.wake()),
            (cupti::RESOURCE_DOMAIN, cupti::MODULE_LOADED) => on_module(tracer, &*data.cast()),
            (cupti::RESOURCE_DOMAIN, _) => {
                if let Some(node) = (*data.cast::<Resource<NodeData>>()).get() {
                    tracer.graphs.on_node(id, node);
                }
            }
            (cupti::STATE_DOMAIN, _) => on_fatal_error(tracer, &*data.cast()),
            _ => {}
        }
    }
}

#[cold]
fn on_fatal_error(tracer: &Tracer, error: &StateData) {
    let message = String::from_utf8_lossy(error.message());
    let cause = format!("{} (status {})", message.trim(), error.status);
    tracer.lose(Loss::Shutdown, &cause);
}

#[cold]
fn on_module(tracer: &Tracer, module: &Resource<ModuleData>) {
    let kernels = module
        .get()
        .and_then(|it| cubin::launching_kernels(it.cubin()));
    for kernel in kernels.into_iter().flatten() {
        tracer.launchers.wake().insert(symbols::keep(kernel), ());
    }
}

fn on_runtime_call(data: &CallData) {
    if data.outcome().is_some() {
        spool::record(|stream| stream.write(Record::Leave));
    } else if window::is_open() {
        spool::record(|stream| {
            let [name] = stream.names([data.function_name()])?;
            stream.write(Record::Enter(name))
        });
    }
}

/// # Safety
/// `data` is CUPTI's, for the driver's function with this id.
unsafe fn on_driver_call(tracer: &Tracer, id: u32, data: &CallData) {
    let Some(&Some(call)) = tracer.calls.get(id as usize) else {
        return;
    };
    let correlation = data.correlation;
    match (call, data.outcome()) {
        // Noted on the way in, as the work's record can arrive before the call returns.
        (Call::Kernel | Call::Transfer | Call::Replay | Call::Memory, None) => {
            tracer.last_launch.store(correlation, Relaxed);
            if call == Call::Replay {
                // SAFETY: the caller's promise. The first argument is the executable.
                on_replay(tracer, unsafe { data.argument(0) }, correlation);
            }
            if !window::is_open() {
                tracer.outside.wake().0.insert(correlation, ());
                return;
            }
            let due = call == Call::Kernel && !tracer.graphs.is_capturing();
            spool::record(
                #[inline(always)]
                |stream| stream.write(Record::Launch { correlation, due }),
            );
            if call == Call::Kernel
                && let Some(mut names) = tracer.names.get()
            {
                // SAFETY: the call is a kernel's launch.
                names.insert(correlation, unsafe { data.symbol_name() });
            }
        }
        (Call::Kernel, Some(false)) => {
            tracer.names.get().map(|mut names| names.take(correlation));
            spool::record(|stream| stream.write(Record::Cancel { correlation }));
        }
        (Call::BeginCapture, Some(true)) => tracer.graphs.count_capture(true),
        (Call::EndCapture, Some(_)) => tracer.graphs.count_capture(false),
        (Call::Graph(call), _) => {
            let after_unload = tracer.names.get().is_some();
            // SAFETY: the caller's promise.
            unsafe { tracer.graphs.on_call(call, data, after_unload) };
        }
        _ => {}
    }
}

#[inline(never)]
fn on_replay(tracer: &Tracer, executable: usize, correlation: u32) {
    tracer.graphs.on_replay(executable, correlation);
    if window::is_open() && (tracer.hub).wants_kind(Client::Program, activity::WHOLE_GRAPH) {
        tracer.lose(Loss::WholeGraphs, "");
    }
}
