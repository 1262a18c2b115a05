//! Records what a collective's operator was given.

use std::sync::Mutex;

use crate::protocol::nesting::hash::Map;
use crate::protocol::records::{Collective, Record};
use crate::spool;
use crate::sys::sync::{Leaked, lock};
use crate::sys::{self, Text};

/// Each process group's size, by its name. Torch exports no function that tells it.
static SIZES: Leaked<Mutex<Map<Vec<u8>, u32>>> = Leaked::none();

pub fn add_group(name: &[u8], size: u32) {
    lock(SIZES.get_or_default()).insert(name.to_vec(), size);
}

/// A forked child has none of its parent's groups.
pub fn start_anew() {
    SIZES.clear();
}

/// It is called inside the operator. `bytes` is negative for one that moves no data.
pub extern "C" fn describe(group: Option<Text>, bytes: i64) {
    if !spool::is_recording() {
        return;
    }
    let name = sys::bytes(group);
    let size = lock(SIZES.get_or_default()).get(name).copied();
    spool::record_name(name, |group| {
        Record::Collective(Collective {
            group,
            group_size: size.unwrap_or(0),
            bytes: bytes.try_into().ok(),
        })
    });
}
