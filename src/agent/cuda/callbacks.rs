//! Takes CUPTI's callbacks. Each launch is noted on the launching thread, in line with its operators.

#![expect(
    unsafe_code,
    reason = "only a callback's id tells the types of its data"
)]

use std::ffi::c_void;
use std::sync::atomic::Ordering::Relaxed;

use super::calls::{Call, Content, GraphCall};
use super::cubin;
use super::cupti::data::{CallData, Handle, ModuleData, NodeData, NodeHandle, Resource, StateData};
use super::cupti::hub::{Client, Listener};
use super::driver::{NewContent, NodeParameters};
use super::executables::Change;
use super::tracer::{Loss, Tracer};
use super::{activity, cupti, records, symbols, waits};
use crate::protocol::records::Record;
use crate::spool;

impl Listener for Tracer {
    unsafe fn on_call(&self, domain: u32, id: u32, data: *const c_void) {
        // SAFETY: the caller's promise. The domain and id decide the data's type.
        unsafe {
            match (domain, id) {
                (cupti::DRIVER_DOMAIN, _) => on_driver_call(self, id, &*data.cast()),
                (cupti::RUNTIME_DOMAIN, _) => {
                    let wait = self.waits.get(id as usize).copied().flatten();
                    waits::on_runtime_call(&*data.cast(), wait, self.api_calls);
                }
                (cupti::RESOURCE_DOMAIN, cupti::MODULE_UNLOADING) => {
                    drop(self.names.wake());
                    self.scratch.forget_functions();
                }
                (cupti::RESOURCE_DOMAIN, cupti::MODULE_LOADED) => on_module(self, &*data.cast()),
                (cupti::RESOURCE_DOMAIN, _) => {
                    if let Some(node) = (*data.cast::<Resource<NodeData>>()).get() {
                        self.graphs.on_node(id, node);
                    }
                }
                (cupti::STATE_DOMAIN, _) => on_fatal_error(self, &*data.cast()),
                _ => {}
            }
        }
    }

    fn on_records(&self, records: &[&[u8]], dropped: usize) {
        records::take(self, records, dropped);
    }

    fn on_program_switch(&self) {
        self.follow_program();
    }

    fn last_launch(&self) -> Option<u32> {
        (self.watches_launches()).then(|| self.last_launch.load(Relaxed))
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
        (tracer.launchers.wake().entry(symbols::keep(kernel))).or_default();
    }
}

/// # Safety
/// `data` is CUPTI's, for the driver's function with this id.
unsafe fn on_driver_call(tracer: &Tracer, id: u32, data: &CallData) {
    let Some(&Some(call)) = tracer.calls.get(id as usize) else {
        return;
    };
    if let (Call::Replay | Call::Graph(_), Some(_)) = (call, data.outcome())
        && let Some(flag) = &tracer.hub.cupti.node_flag
    {
        flag.clear();
    }
    let correlation = data.correlation;
    match (call, data.outcome()) {
        // Noted on the way in, as the work's record can arrive before the call returns.
        (Call::Kernel | Call::Transfer | Call::Replay | Call::Memory, None) => {
            tracer.last_launch.store(correlation, Relaxed);
            let is_inside = spool::is_in_window() && !spool::is_rehearsing();
            // SAFETY: the caller's promise. A replay's first argument is the executable.
            let executable = || unsafe { data.argument(0) };
            if call == Call::Replay && !on_replay(tracer, executable(), correlation, is_inside) {
                return;
            }
            if !is_inside {
                tracer.outside.wake().insert(correlation, ());
                return;
            }
            // The ids wrap around in a long run.
            tracer
                .outside
                .get()
                .map(|mut outside| outside.remove(&correlation));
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
        // SAFETY: the caller's promise, and the call is a kernel's launch.
        (Call::Kernel, Some(true)) => unsafe { on_launched(tracer, data) },
        (Call::Kernel, Some(false)) => {
            tracer.names.get().map(|mut names| names.take(correlation));
            spool::record(|stream| stream.write(Record::Cancel { correlation }));
        }
        (Call::Replay, Some(_)) if tracer.timers.end_launch() => tracer.settle_fills(),
        (Call::Wait, _) => waits::on_driver_wait(data),
        (Call::BeginCapture, Some(true)) => tracer.graphs.count_capture(true),
        (Call::EndCapture, Some(_)) => tracer.graphs.count_capture(false),
        // SAFETY: the caller's promise.
        (Call::Graph(call), _) => unsafe { on_graph_call(tracer, call, data) },
        _ => {}
    }
}

/// # Safety
/// `data` is CUPTI's, for this call.
#[inline(never)]
unsafe fn on_graph_call(tracer: &Tracer, call: GraphCall, data: &CallData) {
    let (graphs, after_unload) = (&tracer.graphs, tracer.names.get().is_some());
    let change = |executable| Change {
        executable,
        correlation: data.correlation,
        after_unload,
    };
    // SAFETY: the caller's promise; see `GraphCall` for the arguments. The driver has accepted those
    // of a call that succeeded, and it checks a node's handle.
    unsafe {
        match (call, data.outcome()) {
            (GraphCall::Instantiate, None) => graphs.begin_instantiation(),
            (GraphCall::Instantiate, Some(succeeded)) => {
                let made = || (change(*data.argument::<&Handle>(0)), data.argument(1));
                graphs.end_instantiation(succeeded.then(made));
            }
            (GraphCall::Destroy, None) => {
                graphs.destroy(data.argument(0));
                tracer.timers.forget(data.argument(0));
            }
            (GraphCall::AddNode(index), Some(true)) => {
                graphs.added(
                    *data.argument::<&NodeHandle>(0),
                    data.argument::<&NodeParameters>(index),
                );
            }
            _ if !graphs.has_owners() && !after_unload => {}
            (GraphCall::Update, Some(true)) => {
                graphs.updated(change(data.argument(0)), None, data.argument(1));
            }
            (GraphCall::EditExecutable(content), Some(true)) => {
                let content = match content {
                    Content::KernelParameters => NewContent::Kernel(data.argument(2)),
                    Content::ChildGraph => NewContent::Child(data.argument(2)),
                    Content::NodeParameters => data.argument::<&NodeParameters>(2).content(),
                };
                graphs.edited(change(data.argument(0)), data.argument(1), content);
            }
            (GraphCall::Edit(_), None) => graphs.begin_edit(data.argument(0)),
            (GraphCall::Edit(_), Some(true)) => graphs.end_edit(data.argument(0)),
            _ => {}
        }
    }
}

/// # Safety
/// `data` is CUPTI's, for a kernel's launch.
unsafe fn on_launched(tracer: &Tracer, data: &CallData) {
    let index = match data.function_name() {
        name if name.starts_with(b"cuLaunchKernelEx") => 1,
        name if name.ends_with(b"MultiDevice") => return,
        _ => 0,
    };
    // SAFETY: the caller's promise. That argument is the function.
    let (function, name) = unsafe { (data.argument(index), || data.symbol_name()) };
    (tracer.scratch).launched(&tracer.graphs.driver, function, data.correlation, name);
}

/// Returns whether CUPTI may report any of its work.
#[inline(never)]
fn on_replay(tracer: &Tracer, executable: Handle, correlation: u32, is_inside: bool) -> bool {
    if is_inside {
        tracer.timers.launch_inside(executable);
        if (tracer.hub).wants_kind(Client::Program, activity::WHOLE_GRAPH) {
            tracer.lose(Loss::WholeGraphs, "");
        }
    } else if tracer.timers.launch_outside(executable) {
        tracer.settle_fills();
    }
    let may_report = tracer.watches_launches() || tracer.timers.are_being_cleared();
    if may_report {
        tracer.graphs.on_replay(executable, correlation);
    }
    may_report
}
