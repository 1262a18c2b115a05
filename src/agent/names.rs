//! The names that one stream has defined.

use std::ffi::CString;

use crate::layout::NameId;
use crate::nesting::hash::Map;
use crate::sys::Text;

/// A program that names every range differently must not grow the table without end.
const MOST_NAMES: usize = 1 << 16;

const ATEN_SLOTS: usize = 1 << 10;

#[repr(C)]
pub struct Names {
    /// ATen's own operators stay for good, so their address is enough, and a hit here touches one
    /// cache line. Each slot holds the latest of `operators` to fall on it.
    aten: Box<[(usize, NameId); ATEN_SLOTS]>,
    by_content: Map<Box<[u8]>, NameId>,
    /// Each overload's schema holds its own copy of the operator's name, so the address tells them
    /// apart. The text is still compared: a library can be unloaded, and its memory used again.
    operators: Map<usize, (CString, NameId)>,
}

impl Default for Names {
    fn default() -> Self {
        Self {
            aten: Box::new([(0, 0); ATEN_SLOTS]),
            by_content: Map::default(),
            operators: Map::default(),
        }
    }
}

#[inline(always)]
fn slot(name: Text) -> usize {
    name.address().wrapping_mul(0x9E37_79B9_7F4A_7C15) >> (usize::BITS - ATEN_SLOTS.ilog2())
}

impl Names {
    /// Starts again from id 0 if the table is full.
    #[inline]
    pub fn make_room(&mut self) {
        if self.by_content.len().max(self.operators.len()) >= MOST_NAMES {
            *self = Self::default();
        }
    }

    #[inline]
    pub fn get(&self, text: &[u8]) -> Option<NameId> {
        self.by_content.get(text).copied()
    }

    pub fn add(&mut self, text: &[u8]) -> NameId {
        let id = self.by_content.len() as NameId;
        self.by_content.insert(text.into(), id);
        id
    }

    #[inline(always)]
    pub fn aten_operator(&self, name: Text) -> Option<NameId> {
        let (address, id) = self.aten[slot(name)];
        (address == name.address()).then_some(id)
    }

    pub fn operator(&self, name: Text) -> Option<NameId> {
        let (known, id) = self.operators.get(&name.address())?;
        name.equals(known).then_some(*id)
    }

    pub fn add_operator(&mut self, name: Text, id: NameId) {
        if name.as_c_str().to_bytes().starts_with(b"aten::") {
            self.aten[slot(name)] = (name.address(), id);
        }
        self.operators
            .insert(name.address(), (name.as_c_str().into(), id));
    }
}
