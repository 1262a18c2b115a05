//! The agent: the library inside the profiled process, which writes events to the spool.
//!
//! This file is its C interface, called by the C++ shim, the Python tier and the CUDA driver.
//! It has no dependencies, so that `build.rs` can compile it with one `rustc` call.

mod activity;
mod cupti;
mod gpu;
mod layout;
mod python;
mod spool;
mod stream;
mod sys;

use std::ffi::{c_char, c_int};

use layout::{Operator, PythonFrame, Record};

/// An `at::RecordFunction` starts.
///
/// # Safety
/// `name` is null or a C string.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn optrace_begin(
    name: *const c_char,
    token: u64,
    scope: u8,
    asynchronous: bool,
    sequence: i64,
    sequence_thread: u32,
    origin: u64,
) {
    // SAFETY: the caller's promise.
    let name = unsafe { sys::bytes(name) };
    spool::record(|stream| {
        let [name] = stream.names([name])?;
        stream.write(Record::Begin(Operator {
            name,
            token,
            scope,
            asynchronous,
            sequence,
            sequence_thread,
            origin,
        }))
    });
}

/// The `at::RecordFunction` with this token ends, on any thread.
#[unsafe(no_mangle)]
pub extern "C" fn optrace_end(token: u64) {
    spool::record(|stream| stream.write(Record::End { token }));
}

/// A Python-tier scope opens.
///
/// # Safety
/// Each pointer is null or a C string.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn optrace_push(
    name: *const c_char,
    call: u32,
    file: *const c_char,
    line: u32,
    backend: *const c_char,
    hand_off: u32,
) {
    // SAFETY: the caller's promise.
    let texts = [name, file, backend].map(|text| unsafe { sys::bytes(text) });
    spool::record(|stream| {
        let [name, file, backend] = stream.names(texts)?;
        let (call, hand_off) = (call.into(), hand_off.into());
        stream.write(Record::Push(PythonFrame {
            name,
            file,
            line,
            backend,
            call,
            hand_off,
        }))
    });
}

/// This thread's innermost Python-tier scope closes.
#[unsafe(no_mangle)]
pub extern "C" fn optrace_pop() {
    spool::record(|stream| stream.write(Record::Pop));
}

/// Makes the Python function that runs a call between `push` and `pop`.
///
/// # Safety
/// See [`python::new_call`].
#[unsafe(no_mangle)]
pub unsafe extern "C" fn optrace_new_call(
    push: python::Push,
    pop: python::Pop,
    base_names: python::Object,
) -> python::Object {
    // SAFETY: the caller's promise.
    unsafe { python::new_call(push, pop, base_names) }
}

/// Stores a `key=value` fact about the process.
///
/// # Safety
/// `text` is null or a C string.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn optrace_note(text: *const c_char) {
    // SAFETY: the caller's promise.
    spool::note(unsafe { sys::bytes(text) });
}

/// Whether the CUDA driver has called [`InitializeInjection`].
#[unsafe(no_mangle)]
pub extern "C" fn optrace_driver_called() -> bool {
    gpu::driver_called()
}

/// Collects outstanding GPU records and marks an orderly exit. It may be called more than once.
#[unsafe(no_mangle)]
pub extern "C" fn optrace_finish() {
    gpu::finish();
    spool::mark_finished();
}

/// The CUDA driver calls this as it initialises, because `CUDA_INJECTION64_PATH` names us.
#[unsafe(no_mangle)]
#[allow(non_snake_case)]
pub extern "C" fn InitializeInjection() -> c_int {
    if std::env::var_os(layout::SPOOL_VARIABLE).is_some() {
        gpu::start();
        sys::at_exit(optrace_finish);
    }
    1
}
