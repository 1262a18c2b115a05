//! Each kernel's local memory per thread. CUPTI's records leave out its stack frame, so the driver is asked.

use std::sync::Mutex;

use super::cupti::data::Handle;
use super::driver::Driver;
use super::symbols::{self, Symbol};
use crate::protocol::nesting::hash::Map;
use crate::protocol::nesting::recent::Recent;
use crate::protocol::records::Execution;
use crate::sys::sync::lock;

/// Of the launches with local memory whose records have not come.
const MOST_LAUNCHES: usize = 1 << 20;

#[derive(Default)]
pub struct Scratch(Mutex<Known>);

#[derive(Default)]
struct Known {
    by_function: Map<Handle, u32>,
    /// By correlation id. Kernels can share a name.
    by_launch: Recent<u32, u32, MOST_LAUNCHES>,
    /// For graphs, whose kernels were launched as they were captured.
    by_name: Map<Symbol, u32>,
}

impl Scratch {
    /// The driver has accepted this launch, and so has loaded its function.
    pub fn launched<'a>(
        &self,
        driver: &Driver,
        function: Handle,
        correlation: u32,
        name: impl FnOnce() -> &'a [u8],
    ) {
        let known = lock(&self.0).by_function.get(&function).copied();
        let bytes = known.unwrap_or_else(|| {
            let (bytes, name) = (driver.local_bytes(function).unwrap_or(0), name());
            let mut known = lock(&self.0);
            known.by_function.insert(function, bytes);
            match bytes {
                0 => known.by_name.remove(name),
                _ => known.by_name.insert(symbols::keep(name), bytes),
            };
            bytes
        });
        if bytes > 0 {
            lock(&self.0).by_launch.insert(correlation, bytes);
        }
    }

    /// The driver hands out an unloaded function's handle again.
    pub fn forget_functions(&self) {
        lock(&self.0).by_function.clear();
    }

    pub fn of(&self, run: Execution, name: &[u8]) -> u32 {
        let mut known = lock(&self.0);
        let bytes = match run.node {
            0 => known.by_launch.remove(&run.correlation),
            _ => known.by_name.get(name).copied(),
        };
        bytes.unwrap_or(0)
    }
}
