//! Records what a collective's operator was given.
//!
//! Every collective passes one of the operators `c10d::*`, whatever its backend and its caller. A
//! RecordFunction callback could see their arguments only by having those of all operators copied.
//! So each gets a kernel at a dispatch key that it has no use for.

use std::sync::{Arc, Mutex};

use super::cxx::dispatcher::{self, Dispatcher};
use super::cxx::values::{List, Value};
use super::dtypes;
use super::library::TORCH;
use crate::protocol::nesting::hash::Map;
use crate::protocol::records::{Collective, Record};
use crate::spool;
use crate::sys::sync::{Leaked, lock};
use crate::sys::{Library, Text};

/// By the address of the `c10d::ProcessGroup`.
static GROUPS: Leaked<Mutex<Map<usize, Group>>> = Leaked::none();

#[derive(Clone)]
struct Group {
    name: Arc<[u8]>,
    size: u32,
}

pub fn add_group(address: usize, name: &[u8], size: u32) {
    let name = name.into();
    lock(GROUPS.get_or_default()).insert(address, Group { name, size });
}

/// Another may come to have its address.
pub fn remove_group(address: usize) {
    lock(GROUPS.get_or_default()).remove(&address);
}

/// A forked child has none of its parent's groups.
pub fn start_anew() {
    GROUPS.clear();
}

/// Comes after the C++ tier's start, with the same `path`, and before any [`watch`].
pub fn start(path: &str) -> Result<(), String> {
    let torch = TORCH.get().ok_or("the C++ tier has not started")?;
    Dispatcher::start(&Library::open(path)?, torch.values.clone())
}

/// `group` is the index of the process group among the operator's `arguments`.
pub fn watch(name: Text, overload: Text, arguments: usize, group: usize, moves_data: bool) {
    dispatcher::watch(name, overload, arguments, move |arguments| {
        if spool::is_recording() {
            let bytes = moves_data.then(|| largest(arguments)).flatten();
            record(arguments.iter().nth(group).and_then(Value::wrapped), bytes);
        }
    });
}

/// It is unknown if the first argument's is.
fn largest(arguments: List) -> Option<u64> {
    let mut sizes = arguments.iter().map(bytes_of);
    let first = sizes.next()??;
    Some(sizes.flatten().fold(first, u64::max))
}

/// Of a tensor, or of all in a list. It is unknown for a sparse or symbolic one.
fn bytes_of(value: Value) -> Option<u64> {
    match (value.tensor(), value.list()) {
        (Some(tensor), _) if tensor.is_sparse() || tensor.hides_sizes() => None,
        (Some(tensor), _) => tensor.elements()?.checked_mul(dtypes::of(tensor)?.bytes),
        (_, Some(list)) => list.iter().map(bytes_of).sum(),
        _ => Some(0),
    }
}

fn record(address: Option<usize>, bytes: Option<u64>) {
    let known = address.and_then(|address| lock(GROUPS.get_or_default()).get(&address).cloned());
    let (name, group_size) = (known.as_ref()).map_or((&[][..], 0), |it| (&*it.name, it.size));
    spool::record_name(name, |group| {
        Record::Collective(Collective {
            group,
            group_size,
            bytes,
        })
    });
}
