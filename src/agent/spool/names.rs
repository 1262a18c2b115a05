//! The names that one stream has defined.

use std::ffi::CString;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};

use crate::protocol::nesting::hash::Map;
use crate::protocol::records::NameId;
use crate::sys::Text;

/// A program that names every range differently must not grow the table without end.
const MOST_NAMES: usize = 1 << 16;

const ATEN_SETS: usize = 1 << 8;
/// A slot holds an address above a name's id.
const ID_BITS: u32 = 16;

/// Kept beside a text, it holds the text's id in the table that was last asked for it, so that this
/// table need not read the text again.
#[derive(Default)]
pub struct Memo(AtomicU64);

#[repr(C)]
pub struct Names {
    /// Tells this table from all others, a forked parent's too. It is never 0.
    number: u32,
    /// ATen's own operators stay for good, so their address is enough, and a hit here touches one
    /// cache line of one page. Each set holds the latest two of `operators` to fall on it.
    aten: Box<[[usize; 2]; ATEN_SETS]>,
    by_content: Map<Box<[u8]>, NameId>,
    /// Each overload's schema holds its own copy of the operator's name, so the address tells them
    /// apart. The text is still compared: a library can be unloaded, and its memory used again.
    operators: Map<usize, (CString, NameId)>,
}

impl Default for Names {
    fn default() -> Self {
        static TABLES: AtomicU32 = AtomicU32::new(0);
        Self {
            number: TABLES.fetch_add(1, Relaxed).wrapping_add(1).max(1),
            aten: Box::new([[0; 2]; ATEN_SETS]),
            by_content: Map::default(),
            operators: Map::default(),
        }
    }
}

#[inline(always)]
fn set(name: Text) -> usize {
    name.address().wrapping_mul(0x9E37_79B9_7F4A_7C15) >> (usize::BITS - ATEN_SETS.ilog2())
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
    pub fn recall(&self, memo: Option<&Memo>) -> Option<NameId> {
        let word = memo?.0.load(Relaxed);
        ((word >> 32) as u32 == self.number).then_some(word as NameId)
    }

    pub fn remember(&self, memo: &Memo, id: NameId) {
        (memo.0).store(u64::from(self.number) << 32 | u64::from(id), Relaxed);
    }

    #[inline(always)]
    pub fn aten_operator(&self, name: Text) -> Option<NameId> {
        (self.aten[set(name)].into_iter())
            .find(|slot| slot >> ID_BITS == name.address())
            .map(|slot| (slot % (1 << ID_BITS)) as NameId)
    }

    pub fn operator(&self, name: Text) -> Option<NameId> {
        let (known, id) = self.operators.get(&name.address())?;
        name.equals(known).then_some(*id)
    }

    pub fn add_operator(&mut self, name: Text, id: NameId) {
        let fits = id >> ID_BITS == 0 && name.address().leading_zeros() >= ID_BITS;
        if fits && name.bytes().starts_with(b"aten::") {
            let set = &mut self.aten[set(name)];
            *set = [name.address() << ID_BITS | id as usize, set[0]];
        }
        self.operators
            .insert(name.address(), (name.as_c_str().into(), id));
    }
}
