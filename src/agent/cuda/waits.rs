//! Records the calls that wait for the GPU, with their lines, and on request all calls of the runtime.

use std::cell::Cell;

use super::cupti::data::CallData;
use crate::protocol::records::Record;
use crate::protocol::waits::is_waiting;
use crate::python::lines::Lines;
use crate::spool;

/// A `cudaMemcpyKind`, and its place among the arguments of `cudaMemcpyAsync`.
const DEVICE_TO_DEVICE: u32 = 3;
const KIND_ARGUMENT: usize = 3;

/// A function of the runtime that can wait.
#[derive(Clone, Copy, PartialEq)]
pub enum Wait {
    Always,
    /// `cudaMemcpyAsync`. Only its copy's record tells whether the memory was pageable.
    IfPageable,
}

#[derive(Clone, Copy, PartialEq)]
enum Inside {
    Nothing,
    Runtime { is_recorded: bool },
    Driver,
}

thread_local! {
    static INSIDE: Cell<Inside> = const { Cell::new(Inside::Nothing) };
}

impl Wait {
    pub fn named(function: &str) -> Option<Self> {
        match function.split('_').next() {
            Some("cudaMemcpyAsync") => Some(Self::IfPageable),
            _ => is_waiting(function).then_some(Self::Always),
        }
    }
}

/// With `all_calls`, each call is recorded, and owns what it launches.
///
/// # Safety
/// `data` is CUPTI's, for the function that `wait` describes.
#[expect(unsafe_code)]
pub unsafe fn on_runtime_call(data: &CallData, wait: Option<Wait>, all_calls: bool) {
    if data.outcome().is_some() {
        return leave(|inside| inside == Inside::Runtime { is_recorded: true });
    }
    let if_pageable = wait == Some(Wait::IfPageable);
    // SAFETY: the caller's promise.
    let is_on_gpu =
        if_pageable && unsafe { data.argument::<u32>(KIND_ARGUMENT) } == DEVICE_TO_DEVICE;
    let may_wait = wait.is_some() && !is_on_gpu;
    let is_recorded = (may_wait || all_calls) && spool::is_in_window();
    INSIDE.set(Inside::Runtime { is_recorded });
    if !is_recorded {
        return;
    }
    if may_wait {
        Lines::without_gil().announce();
    }
    spool::record_name(data.function_name(), |name| match all_calls {
        true => Record::Enter(name),
        false => Record::Wait { name, if_pageable },
    });
}

/// Such a call is recorded only if the program makes it, and not the runtime.
#[inline(never)]
pub fn on_driver_wait(data: &CallData) {
    match (INSIDE.get(), data.outcome()) {
        (Inside::Runtime { .. }, _) => {}
        (_, Some(_)) => leave(|inside| inside == Inside::Driver),
        (_, None) if spool::is_in_window() => {
            INSIDE.set(Inside::Driver);
            Lines::without_gil().announce();
            let if_pageable = false;
            spool::record_name(data.function_name(), |name| Record::Wait {
                name,
                if_pageable,
            });
        }
        _ => {}
    }
}

fn leave(is_recorded: impl Fn(Inside) -> bool) {
    if is_recorded(INSIDE.replace(Inside::Nothing)) {
        spool::record(|stream| stream.write(Record::Leave));
    }
}
