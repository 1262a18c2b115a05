//! Reads from CPython's state of the calling thread which greenlet and which task it runs.
//!
//! Operators run without the GIL, and taking it could stall or deadlock the program. But only its
//! own thread changes what is read here, and that thread is in our call.
//!
//! An address alone would pass from a dead task, which may have left a range open, to a new one. So
//! a key also has a serial number, kept in bytes that CPython does not use.

use std::ffi::{c_int, c_void};
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicPtr, AtomicU32, AtomicU64};
use std::{iter, mem, ptr};

use super::{Gil, Object, Owned, exported, with_gil};
use crate::sys::Text;

/// One of CPython's structures, which we read word by word.
type Memory = *mut c_void;

/// Places in CPython's structures, in words. Those in objects count from the end of the header.
#[derive(Clone, Copy)]
struct Offsets {
    /// In the thread state. The counter of its changes follows it.
    context: usize,
    /// The list that has a link inside each running generator and coroutine.
    exc_info: usize,
    previous_item: usize,
    item_in_coroutine: usize,
    frames: Frames,
}

/// Each greenlet has its own.
#[derive(Clone, Copy)]
enum Frames {
    /// A list of frame objects.
    Objects(usize),
    /// A list of chunks of memory. The first lasts as long as the greenlet.
    Chunks(usize),
}

const FRAME_BACK: usize = 1;
/// An `int`, the flag `f_trace_lines`, another flag, and two spare bytes.
const FRAME_FLAGS: usize = 8;
/// The first slot for frames, which CPython leaves out in the first chunk.
const CHUNK_SPARE: usize = 3;
const CONTEXT_WORDS: usize = 4;
/// An `int`, with four spare bytes after it.
const CONTEXT_ENTERED: usize = 3;
const TYPE_SIZE: usize = 2;
const TYPE_DEALLOC: usize = 4;
/// The top byte of a serial number, which tells it from what the memory held before.
const SIGNATURE: u32 = 0xA7;

impl Offsets {
    fn of(version: &str) -> Option<Self> {
        let minor = version.strip_prefix("3.")?.split('.').next()?;
        let (context, exc_info, previous_item, item_in_coroutine, frames) = match minor {
            "10" => (30, 18, 3, 5, Frames::Objects(3)),
            "11" => (28, 15, 1, 4, Frames::Chunks(37)),
            "12" => (26, 13, 1, 3, Frames::Chunks(29)),
            "13" | "14" => (26, 15, 1, 3, Frames::Chunks(29)),
            _ => return None,
        };
        Some(Self {
            context,
            exc_info,
            previous_item,
            item_in_coroutine,
            frames,
        })
    }
}

c_functions! {
    struct Functions;
    fn is_running() -> c_int = c"Py_IsInitialized";
    fn own_state() -> Memory = c"PyGILState_GetThisThreadState";
    fn holds_gil() -> c_int = c"PyGILState_Check";
    fn version() -> Text<'static> = c"Py_GetVersion";
    /// This and the rest need the GIL.
    fn new_context() -> Option<Owned> = c"PyContext_New";
    fn copy_context() -> Option<Owned> = c"PyContext_CopyCurrent";
    fn enter(context: &Object) -> c_int = c"PyContext_Enter";
    fn exit(context: &Object) -> c_int = c"PyContext_Exit";
    fn disable_gc() -> c_int = c"PyGC_Disable";
    fn enable_gc() -> c_int = c"PyGC_Enable";
}

struct Python {
    offsets: Offsets,
    /// The words of an object's header, whose last is its type. A build without a GIL has more.
    header: usize,
    coroutine_type: usize,
    free_context: extern "C" fn(Memory),
    functions: Functions,
}

static PYTHON: OnceLock<Option<Python>> = OnceLock::new();

/// # Safety
/// That many words after `start` is a pointer that no other thread changes.
unsafe fn word(start: Memory, index: usize) -> Memory {
    // SAFETY: the caller's promise.
    unsafe { *start.cast::<Memory>().add(index) }
}

/// A list that ends in null.
///
/// # Safety
/// Each of its members is alive for as long as the result, and has the next at `next`.
unsafe fn list(first: Memory, next: usize) -> impl Iterator<Item = Memory> {
    let present = |link: Memory| (!link.is_null()).then_some(link);
    // SAFETY: the caller's promise.
    let follow = move |&link: &Memory| present(unsafe { word(link, next) });
    iter::successors(present(first), follow)
}

/// Finds out whether this Python is laid out as we know it. The Python tier calls it.
pub fn start(warn: fn(&str)) {
    PYTHON.get_or_init(|| {
        let python = with_gil(Python::find);
        if python.is_none() {
            warn(
                "this Python is unknown to optrace, so the asyncio tasks and greenlets of a thread \
                 share one stack of ranges",
            );
        }
        python
    });
}

/// A program can launch GPU work before it imports torch.
pub fn has_started() -> bool {
    PYTHON.get().is_some()
}

impl Python {
    fn find(gil: &Gil) -> Option<Self> {
        let functions = Functions::find()?;
        let offsets = Offsets::of(functions.version().as_c_str().to_str().ok()?)?;
        let class = |name| Some(exported(name)?.header().cast::<c_void>());
        let (context_type, type_type) = (class(c"PyContext_Type")?, class(c"PyType_Type")?);
        // SAFETY: a type object has the same beginning in every version, and each offset lies inside
        // the thread's state.
        unsafe {
            let header = (2..=4).find(|&words| word(context_type, words - 1) == type_type)?;
            let free = AtomicPtr::<c_void>::from_ptr(
                context_type.cast::<Memory>().add(header + TYPE_DEALLOC),
            );
            let python = Self {
                offsets,
                header,
                coroutine_type: class(c"PyCoro_Type")?.addr(),
                free_context: mem::transmute::<Memory, extern "C" fn(Memory)>(free.load(Relaxed)),
                functions,
            };
            let state = python.functions.own_state();
            let switches = || word(state, offsets.context + 1).addr();
            let (probe, before) = (python.functions.new_context(), switches());
            let Some(probe) = probe.filter(|probe| python.functions.enter(probe) == 0) else {
                gil.clear_error();
                return None;
            };
            let fits = word(context_type, header + TYPE_SIZE).addr()
                == 8 * (header + CONTEXT_WORDS)
                && word(state, offsets.context).addr() == probe.address()
                && switches() == before + 1
                && python.is_entered(probe.header().cast());
            python.functions.exit(&probe);
            gil.release(probe);
            fits.then(|| {
                free.store(free_context as Memory, Relaxed);
                python
            })
        }
    }

    /// # Safety
    /// The context is alive.
    unsafe fn is_entered(&self, context: Memory) -> bool {
        // SAFETY: the caller's promise.
        unsafe {
            *context
                .cast::<usize>()
                .add(self.header + CONTEXT_ENTERED)
                .cast::<c_int>()
                != 0
        }
    }

    /// # Safety
    /// The context outlives the result.
    unsafe fn serial_of<'a>(&self, context: Memory) -> &'a AtomicU32 {
        // SAFETY: the caller's promise.
        unsafe {
            let entered = context.cast::<usize>().add(self.header + CONTEXT_ENTERED);
            AtomicU32::from_ptr(entered.cast::<u32>().add(1))
        }
    }
}

/// Stands in for the deallocator of contexts, whose memory CPython hands out again as it is.
///
/// # Safety
/// CPython calls this as the type's `tp_dealloc`.
unsafe extern "C" fn free_context(context: Memory) {
    if let Some(python) = PYTHON.wait() {
        // SAFETY: the caller's promise.
        unsafe {
            python.serial_of(context).store(0, Relaxed);
            (python.free_context)(context);
        }
    }
}

fn is_serial(spare: &AtomicU32) -> bool {
    spare.load(Relaxed) >> 24 == SIGNATURE
}

fn new_serial() -> u32 {
    static SERIALS: AtomicU32 = AtomicU32::new(0);
    SIGNATURE << 24 | SERIALS.fetch_add(1, Relaxed) << 8 >> 8
}

fn join(address: Memory, serial: u32) -> u64 {
    (address.addr() as u64 >> 3) ^ u64::from(serial) << 44
}

/// The key of the thing at `address`, which gets a serial number if it has none.
fn key(address: Memory, spare: &AtomicU32) -> u64 {
    if !is_serial(spare) {
        spare.store(new_serial(), Relaxed);
    }
    join(address, spare.load(Relaxed))
}

/// Like [`key`]. CPython 3.10 uses a frame's memory again, but then sets a flag in it to 1, which
/// it only ever tells from 0. So a 2 there says that the serial number is this frame's.
///
/// # Safety
/// This thread is running the frame.
unsafe fn frame_key(frame: Memory, header: usize) -> u64 {
    // SAFETY: the caller's promise.
    unsafe {
        let flags = frame.cast::<usize>().add(header + FRAME_FLAGS);
        let (flag, spare) = (flags.cast::<u8>().add(4), flags.cast::<u16>().add(3));
        if *flag == 1 {
            (*flag, *spare) = (2, new_serial() as u16);
        }
        join(frame, (*spare).into())
    }
}

/// It must not outlast the call into the agent in which it was made.
#[derive(Clone, Copy)]
pub struct ThreadState {
    python: &'static Python,
    state: Memory,
}

impl ThreadState {
    /// `None` on a thread that Python does not know, and once Python frees its threads' states.
    #[inline(always)]
    pub fn own() -> Option<Self> {
        let python = PYTHON.get()?.as_ref()?;
        let state = if python.functions.is_running() == 0 {
            ptr::null_mut()
        } else {
            python.functions.own_state()
        };
        (!state.is_null()).then_some(Self { python, state })
    }

    /// It grows whenever the thread changes its context or its greenlet.
    ///
    /// # Safety
    /// The state outlives the result.
    #[inline(always)]
    pub unsafe fn counter<'a>(self) -> &'a AtomicU64 {
        let index = self.python.offsets.context + 1;
        // SAFETY: the caller's promise, and `find` has seen the counter there.
        unsafe { AtomicU64::from_ptr(self.state.cast::<u64>().add(index)) }
    }

    #[inline(always)]
    pub fn switches(self) -> u64 {
        // SAFETY: the state outlives `self`.
        unsafe { self.counter() }.load(Relaxed)
    }

    /// Whether the thread has never switched.
    pub fn is_fresh(self) -> bool {
        self.switches() <= 1
    }

    pub fn has_frame(self) -> bool {
        let (Frames::Objects(index) | Frames::Chunks(index)) = self.python.offsets.frames;
        !self.field(index).is_null()
    }

    /// Their keys, innermost first.
    pub fn entered_contexts(self) -> impl Iterator<Item = u64> {
        let python = self.python;
        self.contexts()
            // SAFETY: the thread holds each of its contexts.
            .take_while(move |&context| unsafe { python.is_entered(context) })
            // SAFETY: as above.
            .map(move |context| key(context, unsafe { python.serial_of(context) }))
    }

    /// The addresses of those that are running.
    pub fn coroutines(self) -> impl Iterator<Item = u64> {
        let (offsets, wanted) = (self.python.offsets, self.python.coroutine_type);
        // SAFETY: the list holds only what this thread is running. Its last link is in the thread's
        // state. The others are in objects; Cython's are shorter, but follow a header of the GC.
        unsafe {
            list(self.field(offsets.exc_info), offsets.previous_item)
                .filter(move |&item| !word(item, offsets.previous_item).is_null())
                .filter(move |&item| {
                    *item.cast::<usize>().sub(offsets.item_in_coroutine + 1) == wanted
                })
                .map(|item| item.addr() as u64)
        }
    }

    /// The running greenlet's key, which is that of its outermost frame.
    ///
    /// One that was started on a module opens a scope before it has a frame. It gets the context
    /// that Python would make for it on demand, and is known by that from then on.
    pub fn greenlet(self, opens_scope: bool) -> Option<u64> {
        let python = self.python;
        let is_named_now = opens_scope && !self.has_frame() && python.functions.holds_gil() != 0;
        // SAFETY: the thread holds its contexts and its frames, and calls Python only with the GIL.
        unsafe {
            if is_named_now && self.contexts().next().is_none() {
                self.make_context(Gil::held());
            }
            let own = self.contexts().find(|&context| !python.is_entered(context));
            if let Some(context) =
                own.filter(|&own| is_named_now || is_serial(python.serial_of(own)))
            {
                return Some(key(context, python.serial_of(context)));
            }
            match python.offsets.frames {
                Frames::Objects(index) => {
                    let outermost = list(self.field(index), python.header + FRAME_BACK).last();
                    outermost.map(|frame| frame_key(frame, python.header))
                }
                Frames::Chunks(index) => list(self.field(index), 0).last().map(|chunk| {
                    let spare = chunk.cast::<usize>().add(CHUNK_SPARE);
                    key(chunk, AtomicU32::from_ptr(spare.cast()))
                }),
            }
        }
    }

    /// Runs no garbage collector, and so no Python code.
    fn make_context(self, gil: &Gil) {
        let functions = &self.python.functions;
        let was_enabled = functions.disable_gc() != 0;
        match functions.copy_context() {
            Some(copy) => gil.release(copy),
            None => gil.clear_error(),
        }
        if was_enabled {
            functions.enable_gc();
        }
    }

    /// The current one, and then the one from which each was entered.
    fn contexts(self) -> impl Iterator<Item = Memory> {
        // SAFETY: the thread holds the first, and each holds the next.
        unsafe { list(self.field(self.python.offsets.context), self.python.header) }
    }

    fn field(self, index: usize) -> Memory {
        // SAFETY: each of our offsets lies inside the state, which outlives `self`.
        unsafe { word(self.state, index) }
    }
}
