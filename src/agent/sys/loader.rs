//! The shared libraries in this process, and the tables through which they call each other.
//! 64-bit ELF only.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr::NonNull;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::{ptr, slice};

use super::Text;

const PT_LOAD: u32 = 1;
const PT_DYNAMIC: u32 = 2;
const PT_NOTE: u32 = 4;
const PT_GNU_RELRO: u32 = 0x6474_e552;
const DT_NEEDED: usize = 1;
const DT_PLTRELSZ: usize = 2;
const DT_HASH: usize = 4;
const DT_STRTAB: usize = 5;
const DT_SYMTAB: usize = 6;
const DT_RELA: usize = 7;
const DT_RELASZ: usize = 8;
const DT_JMPREL: usize = 23;
const DT_GNU_HASH: usize = 0x6fff_fef5;
const DT_RELACOUNT: usize = 0x6fff_fff9;
const STT_FUNC: u8 = 2;
/// The relocations that fill a slot with a function's address: `GLOB_DAT` and `JUMP_SLOT`.
const SLOTS: [u32; 2] = if cfg!(target_arch = "x86_64") {
    [6, 7]
} else {
    [1025, 1026]
};
const PROT_READ: c_int = 1;
const PROT_WRITE: c_int = 2;
const PROT_EXEC: c_int = 4;

unsafe extern "C" {
    fn dl_iterate_phdr(
        visit: unsafe extern "C" fn(&Object, usize, *mut c_void) -> c_int,
        state: *mut c_void,
    ) -> c_int;
    fn mprotect(at: usize, length: usize, protection: c_int) -> c_int;
    safe fn getpagesize() -> c_int;
}

/// `Elf64_Phdr`.
#[repr(C)]
struct Segment {
    kind: u32,
    flags: u32,
    _offset: usize,
    address: usize,
    _physical: usize,
    _file_size: usize,
    size: usize,
    _alignment: usize,
}

/// `Elf64_Sym`.
#[repr(C)]
struct Symbol {
    name: u32,
    kind: u8,
    _other: u8,
    section: u16,
    value: AtomicUsize,
    _size: usize,
}

/// `Elf64_Rela`, little-endian.
#[repr(C)]
struct Relocation {
    offset: usize,
    kind: u32,
    symbol: u32,
    _addend: usize,
}

/// A loaded library: the leading fields of `dl_phdr_info`. Only the loader makes one, so its
/// tables are sound for as long as it is borrowed.
#[repr(C)]
pub struct Object {
    base: usize,
    /// It is empty for the program itself.
    path: Option<Text<'static>>,
    segments: *const Segment,
    segment_count: u16,
}

/// The loader unloads nothing meanwhile. `visit` must not load anything.
pub fn each(mut visit: impl FnMut(&Object)) {
    unsafe extern "C" fn next(object: &Object, _: usize, state: *mut c_void) -> c_int {
        // SAFETY: `state` is the reference below.
        unsafe { (*state.cast::<&mut dyn FnMut(&Object)>())(object) };
        0
    }
    let mut visit: &mut dyn FnMut(&Object) = &mut visit;
    // SAFETY: `visit` outlives the call.
    unsafe { dl_iterate_phdr(next, ptr::from_mut(&mut visit).cast()) };
}

fn find(wanted: impl Fn(&Object) -> bool) -> Option<String> {
    let mut found = None;
    each(|object| {
        if found.is_none() && wanted(object) {
            found = Some(object.path().to_string_lossy().into_owned());
        }
    });
    found
}

/// The path of the first library whose file name starts so.
pub fn path_of(name: &str) -> Option<String> {
    find(|object| object.is_named(name))
}

/// The path of the library that holds this address.
pub fn path_at(address: usize) -> Option<String> {
    find(|object| object.holds(address))
}

/// The base of the library that holds this address, and the first eight bytes of its build id.
pub fn build_at(address: usize) -> Option<(usize, u64)> {
    let mut found = None;
    each(|object| {
        if object.holds(address) {
            found = object.build_id().map(|id| (object.base, id));
        }
    });
    found
}

/// The writable entry through which the library that defines a function calls it.
pub fn own_import(function: usize) -> Option<NonNull<AtomicUsize>> {
    let mut found = None;
    each(|object| {
        if object.holds(function) {
            let is_sealed = |address| object.segment_at(PT_GNU_RELRO, address).is_some();
            found = (object.relocations(DT_JMPREL, DT_PLTRELSZ).iter())
                .map(|relocation| object.slot(relocation))
                .find(|slot| !is_sealed(slot.as_ptr().addr()) && slot.load(Relaxed) == function)
                .map(NonNull::from);
        }
    });
    found
}

impl Object {
    fn path(&self) -> &CStr {
        self.path.unwrap_or_default().as_c_str()
    }

    pub fn is_named(&self, start: &str) -> bool {
        let mut parts = self.path().to_bytes().rsplit(|&byte| byte == b'/');
        (parts.next()).is_some_and(|name| name.starts_with(start.as_bytes()))
    }

    pub fn holds(&self, address: usize) -> bool {
        self.segment_at(PT_LOAD, address).is_some()
    }

    /// Whether it is linked against a library whose name starts so.
    pub fn needs(&self, start: &str) -> bool {
        let text = self.texts();
        (self.entries(DT_NEEDED)).any(|name| text(name as u32).starts_with(start.as_bytes()))
    }

    /// The name and address of each function that it offers.
    pub fn exports(&self) -> impl Iterator<Item = (&[u8], usize)> {
        let text = self.texts();
        let address = |symbol: &Symbol| self.base.wrapping_add(symbol.value.load(Relaxed));
        (self.functions()).map(move |symbol| (text(symbol.name), address(symbol)))
    }

    /// Gives other addresses to whoever looks its functions up from now on.
    ///
    /// # Safety
    /// Each new address is a function of the same type, which stays loaded.
    pub unsafe fn redirect_exports(&self, target: impl Fn(&[u8]) -> Option<usize>) {
        let text = self.texts();
        for symbol in self.functions() {
            if let Some(address) = target(text(symbol.name)) {
                self.overwrite(&symbol.value, address.wrapping_sub(self.base));
            }
        }
    }

    /// Sends its own calls of other libraries' functions to other addresses.
    ///
    /// # Safety
    /// As for [`Self::redirect_exports`].
    pub unsafe fn redirect_imports(&self, target: impl Fn(&[u8]) -> Option<usize>) {
        // SAFETY: the caller's promise.
        unsafe { self.redirect_calls(false, target) };
    }

    /// The same, or with `of_own` for the functions that it has itself. Returns how many entries
    /// now have the new addresses.
    ///
    /// # Safety
    /// As for [`Self::redirect_exports`].
    pub unsafe fn redirect_calls(
        &self,
        of_own: bool,
        target: impl Fn(&[u8]) -> Option<usize>,
    ) -> usize {
        let Some(symbols) = self.table::<Symbol>(DT_SYMTAB) else {
            return 0;
        };
        let (text, mut done) = (self.texts(), 0);
        let relative = self.entries(DT_RELACOUNT).next().unwrap_or(0);
        let others = self.relocations(DT_RELA, DT_RELASZ).iter().skip(relative);
        for relocation in others.chain(self.relocations(DT_JMPREL, DT_PLTRELSZ)) {
            // SAFETY: a relocation names one of the object's symbols.
            let symbol = unsafe { &*symbols.add(relocation.symbol as usize) };
            if SLOTS.contains(&relocation.kind)
                && (symbol.section != 0) == of_own
                && let Some(address) = target(text(symbol.name))
            {
                self.overwrite(self.slot(relocation), address);
                done += usize::from(self.slot(relocation).load(Relaxed) == address);
            }
        }
        done
    }

    fn slot(&self, relocation: &Relocation) -> &AtomicUsize {
        // SAFETY: a slot is an aligned word in the object.
        unsafe { &*((self.base + relocation.offset) as *const AtomicUsize) }
    }

    /// Does nothing if the system will not make the word's page writable.
    fn overwrite(&self, word: &AtomicUsize, value: usize) {
        let (address, size) = (word.as_ptr().addr(), getpagesize() as usize);
        let (page, Some(segment)) = (address & !(size - 1), self.segment_at(PT_LOAD, address))
        else {
            return;
        };
        if word.load(Relaxed) == value {
            return;
        }
        // The loader seals only the pages that end inside that segment.
        let is_sealed = self.segment_at(PT_GNU_RELRO, page + size - 1).is_some();
        let allows = |flag: u32, right: c_int| if segment.flags & flag != 0 { right } else { 0 };
        let rights = PROT_READ | allows(1, PROT_EXEC) | allows(2, PROT_WRITE * !is_sealed as c_int);
        // SAFETY: the page keeps all its rights throughout, and ends with those that it had.
        unsafe {
            if mprotect(page, size, rights | PROT_WRITE) == 0 {
                word.store(value, Relaxed);
                mprotect(page, size, rights);
            }
        }
    }

    fn segments(&self, kind: u32) -> impl Iterator<Item = &Segment> {
        // SAFETY: the loader gives this many.
        let all = unsafe { slice::from_raw_parts(self.segments, self.segment_count.into()) };
        all.iter().filter(move |segment| segment.kind == kind)
    }

    fn build_id(&self) -> Option<u64> {
        // The note's type, and its owner.
        const HEAD: &[u8] = b"\x03\0\0\0GNU\0";
        self.segments(PT_NOTE).find_map(|segment| {
            let start = (self.base + segment.address) as *const u8;
            // SAFETY: the notes lie inside a loaded segment.
            let notes = unsafe { slice::from_raw_parts(start, segment.size) };
            let id = notes.windows(16).find_map(|it| it.strip_prefix(HEAD))?;
            id.try_into().ok().map(u64::from_be_bytes)
        })
    }

    fn segment_at(&self, kind: u32, address: usize) -> Option<&Segment> {
        let offset = address.wrapping_sub(self.base);
        (self.segments(kind)).find(|segment| offset.wrapping_sub(segment.address) < segment.size)
    }

    /// The values that the dynamic section has under this tag.
    fn entries(&self, tag: usize) -> impl Iterator<Item = usize> {
        let all = self.segments(PT_DYNAMIC).flat_map(|segment| {
            let start = (self.base + segment.address) as *const [usize; 2];
            // SAFETY: that segment is mapped, and is an array of tags and values.
            unsafe { slice::from_raw_parts(start, segment.size / 16) }
        });
        (all.take_while(|entry| entry[0] != 0))
            .filter(move |entry| entry[0] == tag)
            .map(|entry| entry[1])
    }

    /// glibc adds the base to these addresses, unless the section is read-only.
    fn table<T>(&self, tag: usize) -> Option<*const T> {
        let address = self.entries(tag).next()?;
        let base = if address < self.base { self.base } else { 0 };
        Some((base + address) as *const T)
    }

    /// Gives the name at an offset in the string table.
    fn texts<'a>(&'a self) -> impl Fn(u32) -> &'a [u8] {
        let texts = self.table::<c_char>(DT_STRTAB);
        move |offset| {
            // SAFETY: offsets come from the object's own tables.
            let text = |texts: *const c_char| unsafe { CStr::from_ptr(texts.add(offset as usize)) };
            texts.map_or(&[], |texts| text(texts).to_bytes())
        }
    }

    fn relocations(&self, start: usize, size: usize) -> &[Relocation] {
        match (self.table(start), self.entries(size).next()) {
            // SAFETY: the dynamic section gives the table's place and size.
            (Some(start), Some(size)) => unsafe {
                slice::from_raw_parts(start, size / size_of::<Relocation>())
            },
            _ => &[],
        }
    }

    fn functions(&self) -> impl Iterator<Item = &Symbol> {
        let symbols: &[Symbol] = match (self.table(DT_SYMTAB), self.symbol_count()) {
            // SAFETY: the table has that many.
            (Some(start), Some(count)) => unsafe { slice::from_raw_parts(start, count) },
            _ => &[],
        };
        (symbols.iter()).filter(|symbol| symbol.section != 0 && symbol.kind & 15 == STT_FUNC)
    }

    /// Only the hash tables tell. GNU's has a bucket for each chain, whose last word is odd.
    fn symbol_count(&self) -> Option<usize> {
        // SAFETY: these are the layouts of the two tables.
        unsafe {
            if let Some(table) = self.table::<u32>(DT_HASH) {
                return Some(*table.add(1) as usize);
            }
            let table = self.table::<u32>(DT_GNU_HASH)?;
            let [buckets, first, filter] = (*table.cast::<[u32; 3]>()).map(|word| word as usize);
            let buckets = slice::from_raw_parts(table.add(4 + 2 * filter), buckets);
            let chains = buckets.as_ptr_range().end;
            let last = (*buckets.iter().max()? as usize).checked_sub(first)?;
            let end = (last..).find(|&index| *chains.add(index) & 1 == 1)?;
            Some(first + end + 1)
        }
    }
}
