//! The agent: the library inside the profiled process, which writes events to the spool.
//!
//! This file is its C interface, called by the C++ shim, the Python tier and the CUDA driver.
//! It has no dependencies, so that `build.rs` can compile it with one `rustc` call.

mod cuda;
mod emit;
mod locks;
#[allow(dead_code, reason = "the collector and the readers use the rest")]
#[path = "../protocol/mod.rs"]
mod protocol;
mod python;
mod spool;
mod sys;
mod termination;
mod torch;
mod window;

use std::ffi::{c_char, c_int, c_void};

use crate::protocol::records::{Attribute, Operator, PythonFrame, Record};
use crate::protocol::settings::{Detail, Window};
use python::place;
use python::thread_state;
use spool::tasks;
use torch::scripts;

/// An `at::RecordFunction` that is starting; see `Range` in `shim.cpp`.
#[repr(C)]
pub struct Range {
    name: *const c_char,
    record: *const c_void,
    /// Gives the record's overload name as a C string, or null if it is no operator.
    overload: unsafe extern "C" fn(*const c_void) -> *const c_char,
    sequence: i64,
    sequence_thread: u32,
    origin: u32,
    backward: bool,
    asynchronous: bool,
}

/// The functions that the C++ tier calls; see `Agent` in `shim.cpp`.
#[repr(C)]
pub struct Interface {
    begin: unsafe extern "C" fn(&Range),
    end: extern "C" fn(*const c_void, bool),
    push: python::Push,
    pop: python::Pop,
    shapes: Option<unsafe extern "C" fn(*const c_char, *const c_char)>,
    source: Option<extern "C" fn()>,
    fault: extern "C" fn(),
    announce_script: extern "C" fn(*const c_void, scripts::IsInterpreting),
    check_scripts: extern "C" fn(),
    task: extern "C" fn() -> u64,
}

/// Starts the C++ tier, given its two entry points. Returns whether torch took the callback.
#[unsafe(no_mangle)]
pub extern "C" fn optrace_install(
    install: extern "C" fn(&Interface) -> bool,
    switch: extern "C" fn(bool),
) -> bool {
    let installed = install(&Interface {
        begin,
        end,
        push: optrace_push,
        pop: optrace_pop,
        shapes: Detail::Shapes.is_wanted().then_some(shapes),
        source: Detail::Lines.is_wanted().then_some(source),
        fault: optrace_fault,
        announce_script: scripts::announce,
        check_scripts: scripts::check,
        task: tasks::identity,
    });
    if installed {
        window::control_operators(switch);
    }
    installed
}

/// # Safety
/// The range's name is null or a C string, and its record is alive.
unsafe extern "C" fn begin(range: &Range) {
    scripts::check();
    // SAFETY: the caller's promise.
    let name = unsafe { sys::Text::new(range.name) };
    // SAFETY: the caller's promise. The result lasts until this thread asks again.
    let overload = || unsafe {
        let text = (range.overload)(range.record);
        (!text.is_null()).then(|| sys::bytes(text))
    };
    spool::record(
        #[inline(always)]
        |stream| {
            let name = stream.range_name(name, overload)?;
            stream.write(Record::Begin(Operator {
                name,
                token: range.record.addr() as u64,
                backward: range.backward,
                asynchronous: range.asynchronous,
                sequence: range.sequence,
                sequence_thread: range.sequence_thread,
                origin: range.origin,
            }))
        },
    );
}

/// It may be called on any thread.
extern "C" fn end(record: *const c_void, made_node: bool) {
    let token = record.addr() as u64;
    scripts::end(token);
    spool::record(
        #[inline(always)]
        |stream| stream.write(Record::End { token, made_node }),
    );
}

/// A future will end this task's innermost `record_function` range with that name.
///
/// # Safety
/// `name` is null or a C string.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn optrace_hand_over(name: *const c_char) {
    spool::record(|stream| {
        // SAFETY: the caller's promise.
        let [name] = stream.names([unsafe { sys::bytes(name) }])?;
        stream.write(Record::HandOver(name))
    });
}

fn describe_next_range(kind: Attribute, value: &[u8]) {
    spool::record(|stream| {
        let [value] = stream.names([value])?;
        stream.write(Record::Attribute(kind, value))
    });
}

/// # Safety
/// Each pointer is null or a C string.
unsafe extern "C" fn shapes(shapes: *const c_char, dtypes: *const c_char) {
    for (kind, text) in [(Attribute::Shapes, shapes), (Attribute::Dtypes, dtypes)] {
        // SAFETY: the caller's promise.
        describe_next_range(kind, unsafe { sys::bytes(text) });
    }
}

extern "C" fn source() {
    if let Some(line) = place::user_line() {
        describe_next_range(Attribute::Source, &line);
    }
}

/// A Python-tier scope opens.
///
/// # Safety
/// Each of the scope's pointers is null or valid, and a memo is always used with the same text.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn optrace_push(scope: &python::Scope, hand_off: u32) {
    scripts::check();
    let texts = [scope.name, scope.backend, scope.layer, scope.file];
    // SAFETY: the caller's promise.
    let (texts, label, file) = unsafe {
        let texts = texts.map(|text| sys::Text::new(text));
        (texts, scope.memos.as_ref(), scope.file_memo.as_ref())
    };
    let memo = |index: usize| label.map(|memos| &memos[index]);
    let memos = [memo(0), memo(1), memo(2), file];
    spool::record(
        #[inline(always)]
        |stream| {
            let [name, backend, layer, file] = stream.remembered_names(texts, memos)?;
            stream.write(Record::Push(PythonFrame {
                name,
                file,
                line: scope.line,
                backend,
                layer,
                autotuning: scope.autotuning,
                call: scope.call,
                hand_off,
            }))
        },
    );
}

/// This task's innermost Python-tier scope closes.
#[unsafe(no_mangle)]
pub extern "C" fn optrace_pop() {
    spool::record(
        #[inline(always)]
        |stream| stream.write(Record::Pop),
    );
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

/// Counts a fault in our hooks that was kept from the program.
#[unsafe(no_mangle)]
pub extern "C" fn optrace_fault() {
    spool::count_fault();
}

/// Starts the live ranges, and follows the run's window. A forked child must call it again.
#[unsafe(no_mangle)]
pub extern "C" fn optrace_start() {
    thread_state::start();
    emit::start();
    cuda::prepare();
    window::follow();
}

/// One byte that says whether the window is open, for Python to read without a call.
#[unsafe(no_mangle)]
pub extern "C" fn optrace_recording_flag() -> *const bool {
    window::OPEN.as_ptr()
}

/// Whether the window needs [`optrace_steps_finished`].
#[unsafe(no_mangle)]
pub extern "C" fn optrace_wants_steps() -> bool {
    matches!(Window::wanted(), Some(Window::Steps { .. }))
}

#[unsafe(no_mangle)]
pub extern "C" fn optrace_steps_finished(steps: u64) {
    window::steps_finished(steps);
}

/// Whether the CUDA driver has called [`InitializeInjection`], or another tool records the GPU.
#[unsafe(no_mangle)]
pub extern "C" fn optrace_has_tracer() -> bool {
    cuda::driver_called() || Detail::OutsideTracer.is_wanted()
}

/// Collects outstanding GPU records and marks an orderly exit. It may be called more than once.
#[unsafe(no_mangle)]
pub extern "C" fn optrace_finish() {
    cuda::finish();
    spool::mark_finished();
}

/// The CUDA driver calls this as it initialises, because `CUDA_INJECTION64_PATH` names us.
#[unsafe(no_mangle)]
#[allow(non_snake_case)]
pub extern "C" fn InitializeInjection() -> c_int {
    if std::env::var_os(protocol::records::SPOOL_VARIABLE).is_some()
        && !Detail::OutsideTracer.is_wanted()
    {
        window::join(cuda::start);
        sys::at_exit(optrace_finish);
    }
    1
}
