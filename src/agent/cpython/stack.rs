//! Reads the calling thread's Python frames without the GIL.
//!
//! A call that waits for the GPU may hold a lock of torch's, so taking the GIL there could deadlock
//! the program. But a thread's frames stand still while it is in our call, and they keep their code
//! alive. The functions that are used here only read, as they do for `faulthandler`.
//!
//! Another thread can only take a snapshot of them, through the kernel, which survives a stale pointer.

use std::ffi::c_int;
use std::iter;
use std::ops::ControlFlow;
use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use super::{Gil, exported};
use crate::sys::{self, Text};

/// The address of one of CPython's structures, which we read word by word.
type Address = usize;

/// In a Python with a GIL, the places of an object's type and length, and of a type's size.
const TYPE: usize = 1;
const LENGTH: usize = 2;
const TYPE_SIZE: usize = 4;
/// CPython 3.14 keeps flags in these bits of a frame's pointer to its code.
const TAGS: usize = 7;
/// A snapshot of a changing stack may have a cycle.
const MOST_FRAMES: usize = 128;

c_functions! {
    struct Functions;
    fn is_running() -> c_int = c"Py_IsInitialized";
    fn own_state() -> Address = c"PyGILState_GetThisThreadState";
    fn version() -> Text<'static> = c"Py_GetVersion";
    fn line(code: Address, offset: c_int) -> c_int = c"PyCode_Addr2Line";
    fn length(text: Address) -> isize = c"PyUnicode_GetLength";
    fn characters(text: Address, buffer: *mut u32, length: isize, with_nul: c_int) -> *mut u32
        = c"PyUnicode_AsUCS4";
}

/// Where a frame is, or was.
#[derive(Clone, Copy, PartialEq)]
pub struct Spot {
    code: Address,
    /// Its address, or in CPython 3.10 its number.
    instruction: usize,
}

/// A thread's state, which may have been freed.
#[derive(Clone, Copy)]
pub struct Thread(Address);

/// Places in CPython's structures, in words.
struct Reader {
    /// The way from the thread's state to its innermost frame.
    innermost: &'static [usize],
    /// In a frame: its caller, its code and its instruction.
    frame: [usize; 3],
    /// In the code.
    file_name: usize,
    code_type: Address,
    /// The bytes of a code object that come before its instructions. CPython 3.10 has those apart.
    code_fields: Option<usize>,
    functions: Functions,
}

static READER: OnceLock<Option<Reader>> = OnceLock::new();
static IS_STOPPED: AtomicBool = AtomicBool::new(false);

/// # Safety
/// That many words after `start` is a word that no other thread changes.
unsafe fn word(start: Address, index: usize) -> usize {
    // SAFETY: the caller's promise.
    unsafe { *(start as *const usize).add(index) }
}

/// Finds out whether this Python is laid out as we know it. It must have a GIL, and be running a frame.
pub fn start(gil: &Gil) {
    READER.get_or_init(|| Reader::find(gil));
}

/// Python is about to exit, and will free the frames of its daemon threads under them.
pub fn stop() {
    IS_STOPPED.store(true, Relaxed);
}

fn reader() -> Option<&'static Reader> {
    READER.get()?.as_ref().filter(|_| !IS_STOPPED.load(Relaxed))
}

impl Thread {
    pub fn own() -> Option<Self> {
        reader()?.own_thread()
    }

    /// Innermost first. Any thread may ask, and may get a torn answer.
    pub fn snapshot(self) -> Vec<Spot> {
        let spots = reader().into_iter().flat_map(|reader| {
            reader.spots(self, |start, index| {
                sys::peek(start.wrapping_add(8 * index))
            })
        });
        spots.take(MOST_FRAMES).collect()
    }
}

/// Gives `visit` each frame's path and a way to its line, innermost first, until it breaks. With a
/// snapshot, it visits those frames of it whose code this thread is still running.
/// The line is 0 at an instruction that has none, as some that the compiler adds.
pub fn walk(
    snapshot: Option<&[Spot]>,
    mut visit: impl FnMut(&[u8], &dyn Fn() -> u32) -> ControlFlow<()>,
) {
    let Some(reader) = reader() else { return };
    let (mut characters, mut path) = (Vec::new(), Vec::new());
    let visit = |spot: Spot| {
        reader.read_path(spot.code, &mut characters, &mut path);
        visit(&path, &|| reader.line(spot))
    };
    let is_alive = |spot: &Spot| reader.own_spots().any(|own| own.code == spot.code);
    let _ = match snapshot {
        Some(spots) => spots.iter().copied().filter(is_alive).try_for_each(visit),
        None => reader.own_spots().try_for_each(visit),
    };
}

impl Reader {
    fn find(gil: &Gil) -> Option<Self> {
        let functions = Functions::find()?;
        let version = functions.version().as_c_str().to_str().ok()?;
        let minor = version.strip_prefix("3.")?.split('.').next()?;
        let (innermost, frame): (&[usize], _) = match minor {
            "10" => (&[3], [3, 4, 12]),
            "11" => (&[7, 1], [6, 4, 7]),
            "12" => (&[7, 0], [1, 0, 7]),
            "13" | "14" => (&[9], [1, 0, 7]),
            _ => return None,
        };
        let (running, code_type) = (gil.current_frame()?, exported(c"PyCode_Type")?.address());
        let code = gil.code(running);
        let (code, name) = (code.object().address(), gil.file_name(code)?.address());
        // SAFETY: every type has a size.
        let size = unsafe { word(code_type, TYPE_SIZE) };
        let reader = Self {
            innermost,
            frame,
            // SAFETY: a code object has that size.
            file_name: (0..size / 8).find(|&index| unsafe { word(code, index) } == name)?,
            code_type,
            code_fields: (minor != "10").then_some(size),
            functions,
        };
        let first = reader.own_spots().next()?;
        (first.code == code && reader.line(first) == gil.line(running)).then_some(reader)
    }

    fn own_thread(&self) -> Option<Thread> {
        let state = (self.functions.is_running() != 0).then(|| self.functions.own_state());
        state.filter(|&state| state != 0).map(Thread)
    }

    /// `read` is like [`word`].
    fn spots(
        &self,
        thread: Thread,
        read: impl Fn(Address, usize) -> Option<usize> + Copy,
    ) -> impl Iterator<Item = Spot> {
        let [caller, code, instruction] = self.frame;
        let follow = move |from, index| read(from, index).filter(|&to| to != 0);
        let first = self.innermost.iter().copied().try_fold(thread.0, follow);
        iter::successors(first, move |&frame| follow(frame, caller)).map_while(move |frame| {
            Some(Spot {
                code: read(frame, code)? & !TAGS,
                instruction: read(frame, instruction)?,
            })
        })
    }

    /// Their code is alive until this call into the agent ends.
    fn own_spots(&self) -> impl Iterator<Item = Spot> {
        // SAFETY: only this thread changes its state and its frames, and they hold their code.
        let read = |start, index| Some(unsafe { word(start, index) });
        (self.own_thread().into_iter())
            .flat_map(move |thread| self.spots(thread, read))
            // The frames that CPython puts between C and Python have no code.
            .filter(move |spot| spot.code != 0 && read(spot.code, TYPE) == Some(self.code_type))
    }

    /// Its code must be alive. An instruction outside that code gives the code's first line.
    fn line(&self, Spot { code, instruction }: Spot) -> u32 {
        let offset = match self.code_fields {
            None => (instruction as c_int).saturating_mul(2),
            Some(fields) => {
                let offset = instruction.wrapping_sub(code + fields);
                // SAFETY: a code object's length counts its instructions, of two bytes each.
                let is_inside = offset / 2 < unsafe { word(code, LENGTH) };
                if is_inside { offset as c_int } else { -1 }
            }
        };
        self.functions.line(code, offset).max(0) as u32
    }

    /// Asking for a string's UTF-8 form could allocate, which needs the GIL.
    fn read_path(&self, code: Address, characters: &mut Vec<u32>, path: &mut Vec<u8>) {
        // SAFETY: the code is alive, and `find` has seen a code's file name there.
        let name = unsafe { word(code, self.file_name) };
        let length = self.functions.length(name).max(0);
        characters.resize(length as usize + 1, 0);
        (self.functions).characters(name, characters.as_mut_ptr(), length + 1, 0);
        path.clear();
        for &character in &characters[..length as usize] {
            match char::from_u32(character).filter(|it| !it.is_ascii()) {
                Some(wide) => path.extend(wide.encode_utf8(&mut [0; 4]).bytes()),
                // Python keeps a byte that is not UTF-8 in the low half of a surrogate.
                None => path.push(character as u8),
            }
        }
    }
}
