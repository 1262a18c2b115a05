//! The agent's C interface, called by the Python tier, the CUDA driver and NVTX.

#![expect(unsafe_code, reason = "it exports functions by name")]

mod late;
mod memory;
mod python;
mod torch;

use std::ffi::c_int;

use crate::cpython::{stack, thread_state};
use crate::cuda::cupti::stand_ins;
use crate::protocol::records::{SPOOL_VARIABLE, control};
use crate::protocol::settings::{Detail, Window};
use crate::python::stalls;
use crate::sys::{self, Text};
use crate::torch::collectives;
use crate::{cuda, emit, spool, termination, window};

/// Starts the live ranges, and follows the run's window. A forked child must call it again.
#[unsafe(no_mangle)]
extern "C" fn optrace_start() {
    crate::late::follow_parent();
    thread_state::start(spool::warning);
    emit::start(spool::warning);
    collectives::start_anew();
    stalls::start_anew();
    cuda::prepare();
    window::follow();
}

/// Stores a fact about the process.
#[unsafe(no_mangle)]
extern "C" fn optrace_note(topic: Option<Text>, value: Option<Text>) {
    let [topic, value] = [topic, value].map(|text| String::from_utf8_lossy(sys::bytes(text)));
    spool::note(topic.into_owned().into(), &value);
}

/// Counts a fault in our hooks that was kept from the program.
#[unsafe(no_mangle)]
extern "C" fn optrace_fault() {
    spool::count(control::FAULTS, 1);
}

/// One byte that says whether ranges are recorded, for Python to read without a call.
#[unsafe(no_mangle)]
extern "C" fn optrace_recording_flag() -> *const bool {
    spool::RECORDING.as_ptr()
}

/// See [`spool::begin_rehearsal`].
#[unsafe(no_mangle)]
extern "C" fn optrace_begin_rehearsal() -> bool {
    spool::begin_rehearsal()
}

#[unsafe(no_mangle)]
extern "C" fn optrace_end_rehearsal() {
    spool::end_rehearsal();
}

/// Whether the window needs [`optrace_steps_finished`].
#[unsafe(no_mangle)]
extern "C" fn optrace_wants_steps() -> bool {
    matches!(
        Window::wanted(),
        Some(Window::Steps { .. } | Window::Every(_))
    )
}

#[unsafe(no_mangle)]
extern "C" fn optrace_steps_finished(steps: u64) {
    window::steps_finished(steps);
}

/// Says that this process works for a parent, which may end it with SIGTERM once it is idle.
#[unsafe(no_mangle)]
extern "C" fn optrace_become_worker() {
    termination::become_worker();
}

/// Whether the CUDA driver has called [`InitializeInjection`], or another tool records the GPU.
#[unsafe(no_mangle)]
extern "C" fn optrace_has_tracer() -> bool {
    cuda::driver_called() || Detail::OutsideTracer.is_wanted()
}

/// The program has loaded a library that will use CUPTI.
#[unsafe(no_mangle)]
extern "C" fn optrace_share_cupti() {
    cuda::prepare();
}

/// Like [`optrace_finish`], as Python exits. The CUDA driver still works then.
#[unsafe(no_mangle)]
extern "C" fn optrace_finish_python() {
    stack::stop();
    optrace_finish();
    sys::without_signals(cuda::measure_overhead);
}

/// Collects outstanding GPU records and marks an orderly exit. It may be called more than once.
#[unsafe(no_mangle)]
extern "C" fn optrace_finish() {
    // A pool sends SIGTERM to workers that are already exiting.
    sys::sigterm::put_off(|| {
        sys::without_signals(|| {
            crate::late::leave();
            cuda::finish();
            spool::mark_time(control::FINISHED);
        });
    });
}

/// The CUDA driver calls this as it initialises, because `CUDA_INJECTION64_PATH` names us.
#[unsafe(no_mangle)]
extern "C" fn InitializeInjection() -> c_int {
    if std::env::var_os(SPOOL_VARIABLE).is_some() && !Detail::OutsideTracer.is_wanted() {
        window::join(cuda::start);
        sys::at_exit(optrace_finish);
    }
    1
}

/// Proton gives NVTX the path of whichever library holds `cuptiUnsubscribe`, which is now ours.
#[unsafe(no_mangle)]
extern "C" fn InitializeInjectionNvtx2(table: usize) -> c_int {
    // SAFETY: NVTX calls this, with its table of functions.
    unsafe { stand_ins::original("InitializeInjectionNvtx2", [table, 0, 0, 0, 0, 0]) }
}
