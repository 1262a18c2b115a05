//! Reads a `RecordFunction`.

use std::mem::MaybeUninit;

use super::Reader;
use super::callbacks::RecordFunction;
use crate::sys::{Library, Text};

/// The index of a schema in `RecordFunction::fn_`.
const HOLDS_SCHEMA: u8 = 1;

impl RecordFunction {
    #[inline(always)]
    fn field<T: Copy>(&self, offset: usize) -> T {
        // SAFETY: the layout is that of this torch's headers. Only integers are read.
        unsafe { std::ptr::with_exposed_provenance::<T>(self.address() + offset).read_unaligned() }
    }
}

impl Reader {
    #[inline(always)]
    pub fn scope(&self, record: &RecordFunction) -> u8 {
        record.field(self.layout.scope)
    }

    #[inline(always)]
    pub fn sequence(&self, record: &RecordFunction) -> i64 {
        record.field(self.layout.sequence)
    }

    /// Torch's number for the thread that it runs on, or else for the one that made its node.
    #[inline(always)]
    pub fn thread(&self, record: &RecordFunction, of_forward: bool) -> u64 {
        record.field(match of_forward {
            true => self.layout.forward_thread,
            false => self.layout.thread,
        })
    }

    #[inline(always)]
    pub fn is_async(&self, record: &RecordFunction) -> bool {
        record.field::<u8>(self.layout.is_async) != 0
    }

    /// `None` if it is no operator's.
    pub fn overload<'a>(&self, record: &'a RecordFunction) -> Option<Text<'a>> {
        if record.field::<u8>(self.layout.function_kind) != HOLDS_SCHEMA {
            return None;
        }
        let schema: usize = record.field(self.layout.function);
        self.string(schema.wrapping_add(self.layout.overload))
    }
}

#[repr(C, align(16))]
struct Room(MaybeUninit<[u8; 2048]>);

/// Makes records that never begin, so that no callback hears of them.
pub struct Blanks {
    make: extern "C" fn(&mut Room, u8),
    destroy: extern "C" fn(&RecordFunction),
    pub set_async: extern "C" fn(&RecordFunction),
    pub own_thread: extern "C" fn() -> u64,
}

impl Blanks {
    pub fn load(torch: &Library) -> Result<Self, String> {
        // SAFETY: each type matches the declaration in ATen/record_function.h.
        unsafe {
            Ok(Self {
                make: torch.function(c"_ZN2at14RecordFunctionC1ENS_11RecordScopeE")?,
                destroy: torch.function(c"_ZN2at14RecordFunctionD1Ev")?,
                set_async: torch.function(c"_ZN2at14RecordFunction9_setAsyncEv")?,
                own_thread: torch.function(c"_ZN2at14RecordFunction15currentThreadIdEv")?,
            })
        }
    }

    /// Bytes that are no member's read as 0x55.
    pub fn lend<T>(&self, scope: u8, look: impl FnOnce(&RecordFunction) -> T) -> T {
        let mut room = Room(MaybeUninit::new([0x55; _]));
        (self.make)(&mut room, scope);
        // SAFETY: torch has just made one there.
        let record = unsafe { &*(&raw mut room).cast::<RecordFunction>() };
        let seen = look(record);
        (self.destroy)(record);
        seen
    }
}
