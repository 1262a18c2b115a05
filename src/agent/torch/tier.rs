//! The C++ tier: listens to torch's RecordFunction, and reads each range by this torch's layout.

use std::cell::Cell;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use super::cxx::callbacks::{
    BACKWARD_FUNCTION, Callback, FUNCTION, Listener, RecordFunction, TORCHSCRIPT_FUNCTION,
    USER_SCOPE,
};
use super::layout::Layout;
use super::library::{TORCH, Torch};
use super::probe::{self, Specimens};
use super::ranges::{self, Range};
use super::shapes::{self, Description};
use super::{hand_offs, restore, torchscript};
use crate::protocol::records::{Attribute, control};
use crate::protocol::scalars;
use crate::protocol::settings::Detail;
use crate::python::lines::Lines;
use crate::spool;
use crate::sys::Library;

/// Each scope makes PyTorch's tables dearer to rebuild. Those left out occur only in mobile builds
/// and the static runtime.
const SCOPES: [u8; 4] = [
    FUNCTION,
    BACKWARD_FUNCTION,
    TORCHSCRIPT_FUNCTION,
    USER_SCOPE,
];

/// The callback's, or 0 while there is none.
static HANDLE: AtomicU64 = AtomicU64::new(0);
static MAY_PATCH: AtomicBool = AtomicBool::new(false);

thread_local! {
    /// Its token, or 0.
    static OUTERMOST_OPERATOR: Cell<u64> = const { Cell::new(0) };
}

/// Starts to listen, if the layout in `row` passes the probe. `path` names the `libtorch_cpu.so`
/// which the program has loaded.
pub fn start(path: &str, row: &str, specimens: Specimens, may_patch: bool) -> Result<(), String> {
    if TORCH.get().is_none() {
        let library = Library::open(path)?;
        let mut torch = Torch::load(&library, Layout::parse(row)?)?;
        probe::run(&library, &torch, specimens)?;
        torch.values.reader.is_careful = false;
        TORCH.get_or_init(|| torch);
    }
    MAY_PATCH.store(may_patch, Relaxed);
    switch(true);
    Ok(())
}

/// The callback is removed, as a disabled one still costs autograd time at every node. A range that
/// began before still gets its end. Only one call is made at a time.
pub extern "C" fn switch(on: bool) {
    let Some(torch) = TORCH.get() else { return };
    match (on, HANDLE.load(Relaxed)) {
        (true, 0) => HANDLE.store((torch.callbacks.add)(callback(torch)), Relaxed),
        (false, 1..) => (torch.callbacks.remove)(HANDLE.swap(0, Relaxed)),
        _ => return,
    }
    if MAY_PATCH.load(Relaxed) {
        restore::switch(torch, on);
    }
}

fn callback(torch: &Torch) -> Callback {
    let shapes = Detail::Shapes.is_wanted();
    let callback = match (shapes, Detail::Lines.is_wanted()) {
        (false, false) => Callback::of::<Plain>(&SCOPES),
        (false, true) => Callback::of::<WithLines<Plain>>(&SCOPES),
        (true, false) => Callback::of::<WithShapes>(&SCOPES),
        (true, true) => Callback::of::<WithLines<WithShapes>>(&SCOPES),
    };
    callback.needing_inputs(torch.reader().layout.needs_inputs, shapes)
}

struct Plain;

impl Listener for Plain {
    fn begin(record: &RecordFunction) {
        let Some(torch) = TORCH.get() else { return };
        let reader = torch.reader();
        let scope = reader.scope(record);
        if scope == TORCHSCRIPT_FUNCTION
            && let Some(is_interpreting) = torch.is_interpreting
        {
            torchscript::announce(record, is_interpreting);
        }
        let backward = scope == BACKWARD_FUNCTION;
        let range = Range {
            name: (torch.callbacks.name)(record),
            record,
            sequence: reader.sequence(record),
            sequence_thread: reader.thread(record, backward) as u32,
            origin: hand_offs::origin(torch),
            backward,
            asynchronous: reader.is_async(record),
            is_users: scope == USER_SCOPE,
        };
        ranges::begin(&range, || reader.overload(record));
    }

    fn end(record: &RecordFunction) {
        let Some(torch) = TORCH.get() else { return };
        let sequence = u64::try_from(torch.reader().sequence(record));
        let made_node = sequence.is_ok_and(|sequence| (torch.next_sequence)() > sequence);
        ranges::end(record, made_node);
    }
}

struct WithShapes;

impl Listener for WithShapes {
    fn begin(record: &RecordFunction) {
        let Some(torch) = TORCH.get() else { return };
        let inputs = torch.values.inputs(record);
        if inputs.iter().len() > 0 {
            let seen = Description::of(inputs);
            spool::record_attribute(Attribute::Shapes, seen.shapes.as_bytes());
            spool::record_attribute(Attribute::Dtypes, seen.dtypes.as_bytes());
            if let Some(strides) = shapes::strides(inputs) {
                spool::record_attribute(Attribute::Strides, strides.as_bytes());
            }
            let name = (torch.callbacks.name)(record).unwrap_or_default();
            if str::from_utf8(name.bytes()).is_ok_and(scalars::are_kept)
                && let Some(scalars) = shapes::scalars(inputs)
            {
                spool::record_attribute(Attribute::Scalars, scalars.as_bytes());
            }
            if seen.has_fault {
                spool::count(control::FAULTS, 1);
            }
        }
        Plain::begin(record);
    }

    fn end(record: &RecordFunction) {
        Plain::end(record);
    }
}

struct WithLines<Inner>(Inner);

impl<Inner: Listener> Listener for WithLines<Inner> {
    fn begin(record: &RecordFunction) {
        if OUTERMOST_OPERATOR.get() == 0
            && let Some(reader) = TORCH.get().map(Torch::reader)
            && !reader.is_async(record)
            && reader.overload(record).is_some()
        {
            OUTERMOST_OPERATOR.set(record.token());
            Lines::with_gil().announce();
        }
        Inner::begin(record);
    }

    fn end(record: &RecordFunction) {
        if OUTERMOST_OPERATOR.get() == record.token() {
            OUTERMOST_OPERATOR.set(0);
        }
        Inner::end(record);
    }
}
