//! Calls torch's C++ functions and reads its C++ objects, by a [`Layout`].
//!
//! No C++ exception may pass through Rust. So the functions that are called here either cannot throw
//! or catch their own, and a kernel is jumped to.

#![expect(unsafe_code, reason = "it calls C++, and reads C++ objects")]

pub mod callbacks;
pub mod debug_info;
pub mod dispatcher;
pub mod records;
pub mod state;
pub mod values;

use std::ffi::{c_int, c_void};
use std::io;
use std::os::fd::AsRawFd;
use std::ptr;

use super::layout::Layout;
use crate::sys::Text;

unsafe extern "C" {
    fn write(file: c_int, from: *const c_void, length: usize) -> isize;
}

/// Reads torch's objects.
#[derive(Clone)]
pub struct Reader {
    pub layout: Layout,
    /// The layout has yet to pass the probe, so an address may be wild. What is unmapped reads as 0.
    pub is_careful: bool,
}

impl Reader {
    fn read<T: Copy + Default>(&self, address: usize) -> T {
        if self.is_careful && !is_mapped(address, size_of::<T>()) {
            return T::default();
        }
        // SAFETY: the address is mapped, or comes from a layout that has passed the probe. Only
        // integers are read.
        unsafe { ptr::with_exposed_provenance::<T>(address).read_unaligned() }
    }

    /// A `std::string`. In both ABIs it starts with a pointer to a C string.
    fn string<'a>(&self, address: usize) -> Option<Text<'a>> {
        let text = self.read(address);
        if self.is_careful && !is_mapped(text, 1) {
            return None;
        }
        // SAFETY: callers use it only while the object that holds it lives.
        unsafe { Text::at(text) }
    }
}

/// Asks through a pipe, as a container may forbid `process_vm_readv`.
fn is_mapped(address: usize, length: usize) -> bool {
    io::pipe().is_ok_and(|(_reader, writer)| {
        let from = ptr::with_exposed_provenance(address);
        // SAFETY: the kernel checks the address.
        unsafe { write(writer.as_raw_fd(), from, length) == length as isize }
    })
}
