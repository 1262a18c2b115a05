//! Keeps a number in torch's thread-local debug info, which torch copies to the threads that work
//! for this one. The slot is `TEST_INFO_2`, which torch itself uses only in its tests.

use std::mem::{MaybeUninit, offset_of};
use std::ptr;
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::AcqRel;

use crate::sys::Library;

/// A `c10::DebugInfoBase` behind the counts of its `std::shared_ptr`, as `make_shared` lays them out.
#[repr(C)]
struct Shared {
    counts_methods: &'static CountsMethods,
    owners: AtomicI32,
    watchers: AtomicI32,
    info: Info,
}

#[repr(C)]
struct Info {
    methods: *const [extern "C" fn(); 2],
    number: u32,
}

/// The virtual functions of `std::_Sp_counted_base`.
#[repr(C)]
struct CountsMethods {
    destructors: [extern "C" fn(); 2],
    dispose: extern "C" fn(),
    destroy: extern "C" fn(Box<Shared>),
    get_deleter: extern "C" fn() -> usize,
}

/// A virtual table, with which another tool that uses the slot can tell that this is not its own.
#[repr(C)]
struct InfoClass {
    offset: usize,
    type_info: usize,
    destructors: [extern "C" fn(); 2],
}

extern "C" fn nothing() {}

extern "C" fn destroy(_: Box<Shared>) {}

extern "C" fn no_deleter() -> usize {
    0
}

static COUNTS_METHODS: CountsMethods = CountsMethods {
    destructors: [nothing; 2],
    dispose: nothing,
    destroy,
    get_deleter: no_deleter,
};

/// A `std::shared_ptr`. C++ passes one by its address, and the caller destroys it.
#[repr(C)]
struct Pointer(*const Info, *mut Shared);

impl Drop for Pointer {
    fn drop(&mut self) {
        // SAFETY: unless torch has moved from it, it is one of the owners.
        unsafe {
            if !self.1.is_null() && (*self.1).owners.fetch_sub(1, AcqRel) == 1 {
                drop(Box::from_raw(self.1));
            }
        }
    }
}

type Room = MaybeUninit<[usize; 8]>;

/// A `c10::DebugInfoGuard`. A thread must drop its guards innermost first.
pub struct Guard {
    room: Box<Room>,
    end: extern "C" fn(&mut Room),
}

impl Drop for Guard {
    fn drop(&mut self) {
        (self.end)(&mut self.room);
    }
}

pub struct DebugInfo {
    slot: usize,
    class: &'static InfoClass,
    get: extern "C" fn(usize) -> *const Info,
    begin: extern "C" fn(&mut Room, usize, &mut Pointer),
    end: extern "C" fn(&mut Room),
}

impl DebugInfo {
    /// `slot` is the layout's `debug_slot`.
    pub fn load(torch: &Library, slot: usize) -> Result<Self, String> {
        // SAFETY: each type matches the declaration in c10/util/ThreadLocalDebugInfo.h.
        unsafe {
            Ok(Self {
                slot: match slot {
                    0 => *torch.function::<&usize>(c"_ZN3c1013DebugInfoKind11TEST_INFO_2E")?,
                    number => number,
                },
                class: Box::leak(Box::new(InfoClass {
                    offset: 0,
                    type_info: torch.function(c"_ZTIN3c1013DebugInfoBaseE")?,
                    destructors: [nothing; 2],
                })),
                get: torch.function(c"_ZN3c1020ThreadLocalDebugInfo3getENS_13DebugInfoKindE")?,
                begin: torch.function(
                    c"_ZN3c1014DebugInfoGuardC1ENS_13DebugInfoKindESt10shared_ptrINS_13DebugInfoBaseEE",
                )?,
                end: torch.function(c"_ZN3c1014DebugInfoGuardD1Ev")?,
            })
        }
    }

    pub fn set(&self, number: u32) -> Guard {
        let shared = Box::into_raw(Box::new(Shared {
            counts_methods: &COUNTS_METHODS,
            owners: AtomicI32::new(1),
            watchers: AtomicI32::new(1),
            info: Info {
                methods: &self.class.destructors,
                number,
            },
        }));
        let info = shared.wrapping_byte_add(offset_of!(Shared, info)).cast();
        let mut room = Box::new(Room::uninit());
        (self.begin)(&mut room, self.slot, &mut Pointer(info, shared));
        Guard {
            room,
            end: self.end,
        }
    }

    /// It is 0 if the slot is empty, or another tool's.
    pub fn get(&self) -> u32 {
        let info = (self.get)(self.slot);
        // SAFETY: every `DebugInfoBase` starts with its methods, and those tell that it is an `Info`.
        unsafe {
            let is_ours = !info.is_null() && ptr::eq((*info).methods, &self.class.destructors);
            if is_ours { (*info).number } else { 0 }
        }
    }
}
