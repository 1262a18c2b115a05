//! Safe wrappers for the few C library calls that the agent makes. 64-bit Linux only.

#![expect(unsafe_code, reason = "it wraps the C library")]

pub mod loader;
pub mod sigterm;
pub mod sync;
mod text;

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::fs::{self, File};
use std::os::fd::{AsRawFd, IntoRawFd};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::atomic::AtomicU64;
use std::{io, ptr, slice, thread};

pub use text::{Text, bytes};

const CLOCK_BOOTTIME: c_int = 7;
const PROT_READ_WRITE: c_int = 3;
const MAP_SHARED: c_int = 1;
const MADV_DONTFORK: c_int = 10;
const MADV_POPULATE_WRITE: c_int = 23;
const RTLD_LAZY: c_int = 1;
const EINTR: c_int = 4;

/// `sigset_t`.
type Signals = [u64; 16];

unsafe extern "C" {
    safe fn clock_gettime(clock: c_int, time: &mut [i64; 2]) -> c_int;
    safe fn posix_fallocate(fd: c_int, offset: i64, length: i64) -> c_int;
    safe fn lockf(fd: c_int, command: c_int, length: i64) -> c_int;
    safe fn atexit(handler: extern "C" fn()) -> c_int;
    safe fn pthread_atfork(
        before: Option<extern "C" fn()>,
        parent: Option<extern "C" fn()>,
        child: Option<extern "C" fn()>,
    ) -> c_int;
    safe fn pthread_sigmask(how: c_int, set: &Signals, before: &mut Signals) -> c_int;
    safe fn sigfillset(set: &mut Signals) -> c_int;
    /// The message lasts until this thread's next call into the loader.
    safe fn dlerror() -> Option<Text<'static>>;
    fn syscall(number: i64, ...) -> i64;
    fn mmap(
        at: *mut c_void,
        length: usize,
        protection: c_int,
        flags: c_int,
        fd: c_int,
        offset: i64,
    ) -> *mut c_void;
    /// Each array is a `struct iovec`.
    fn process_vm_readv(
        pid: c_int,
        to: &[usize; 2],
        count: u64,
        from: &[usize; 2],
        from_count: u64,
        flags: u64,
    ) -> isize;
    fn munmap(at: *mut c_void, length: usize) -> c_int;
    fn madvise(at: *mut c_void, length: usize, advice: c_int) -> c_int;
    pub fn dlopen(path: *const c_char, flags: c_int) -> *mut c_void;
    fn dlsym(library: *mut c_void, name: *const c_char) -> *mut c_void;
    fn free(text: Option<Text>);
}

/// Nanoseconds on `CLOCK_BOOTTIME`, rocpd's clock. Served by the vDSO, without a system call.
#[inline]
pub extern "C" fn now() -> u64 {
    let mut time = [0; 2];
    clock_gettime(CLOCK_BOOTTIME, &mut time);
    time[0] as u64 * 1_000_000_000 + time[1] as u64
}

/// The processor's cycle counter, read without waiting for anything; 0 where we know of none.
#[inline(always)]
pub fn cycles() -> u64 {
    // SAFETY: every x86-64 has the instruction, and it touches no memory.
    #[cfg(target_arch = "x86_64")]
    return unsafe { std::arch::x86_64::_rdtsc() };
    #[cfg(not(target_arch = "x86_64"))]
    0
}

pub fn thread_id() -> u64 {
    // glibc has had a `gettid` function only since 2.30.
    const GETTID: i64 = if cfg!(target_arch = "x86_64") {
        186
    } else {
        178
    };
    // SAFETY: gettid takes no arguments and cannot fail.
    unsafe { syscall(GETTID) as u64 }
}

/// Locks the file until this process exits, execs or closes a descriptor of it. A forked child
/// does not inherit the lock. Returns false on a file system that has none.
pub fn lock_for_life(path: &Path) -> bool {
    const F_TLOCK: c_int = 2;
    File::options()
        .write(true)
        .open(path)
        .is_ok_and(|file| lockf(file.into_raw_fd(), F_TLOCK, 0) == 0)
}

/// The word at an address that need not be mapped. `None` if it is not, or if the kernel refuses.
pub fn peek(address: usize) -> Option<usize> {
    let (mut word, pid) = (0_usize, std::process::id() as c_int);
    let to = [(&raw mut word).expose_provenance(), 8];
    // SAFETY: the kernel writes only to `word`.
    (unsafe { process_vm_readv(pid, &to, 1, &[address, 8], 1, 0) } == 8).then_some(word)
}

/// Starts fetching memory that is about to be written.
#[inline(always)]
pub fn prefetch(_word: &AtomicU64) {
    // SAFETY: a prefetch changes nothing, and an x86-64 that lacks this one passes over it.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::asm!("prefetchw [{}]", in(reg) _word, options(nostack, preserves_flags, readonly));
    }
}

/// Starts a thread that takes no signal: Python can be slow to notice one that another thread took.
pub fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> io::Result<()> {
    without_signals(|| thread::Builder::new().name(name.into()).spawn(work)).map(drop)
}

/// A signal that comes meanwhile goes to another thread, or waits.
pub fn without_signals<T>(work: impl FnOnce() -> T) -> T {
    const SIG_SETMASK: c_int = 2;
    let (mut all, mut before) = ([0; 16], [0; 16]);
    sigfillset(&mut all);
    pthread_sigmask(SIG_SETMASK, &all, &mut before);
    let result = work();
    pthread_sigmask(SIG_SETMASK, &before, &mut all);
    result
}

pub fn at_exit(handler: extern "C" fn()) {
    atexit(handler);
}

pub fn in_forked_child(handler: extern "C" fn()) {
    pthread_atfork(None, None, Some(handler));
}

/// A new file of words, mapped into this process. A forked child does not get the mapping, and
/// must neither use nor drop its copy of this value.
pub struct Mapping {
    start: *mut c_void,
    words: usize,
}

// SAFETY: the memory is reached only as atomics, and belongs to no thread.
unsafe impl Send for Mapping {}
// SAFETY: as above.
unsafe impl Sync for Mapping {}

impl Mapping {
    /// Creates `path`, which appears only once `prepare` has run. Disk space is reserved first, so
    /// that a full disk is an error here and not a SIGBUS later.
    pub fn create(
        path: &Path,
        words: usize,
        prepare: impl FnOnce(&[AtomicU64]),
    ) -> io::Result<Self> {
        let draft = path.with_extension("draft");
        let mapping = File::options()
            .read(true)
            .write(true)
            .create_new(true)
            .mode(0o600)
            .open(&draft)
            .and_then(|file| {
                let mapping = Self::map(&file, words)?;
                prepare(mapping.words());
                fs::rename(&draft, path)?;
                Ok(mapping)
            });
        if mapping.is_err() {
            let _ = fs::remove_file(draft);
        }
        mapping
    }

    fn map(file: &File, words: usize) -> io::Result<Self> {
        let (fd, length) = (file.as_raw_fd(), words * 8);
        loop {
            match posix_fallocate(fd, 0, length as i64) {
                0 => break,
                EINTR => {}
                code => return Err(io::Error::from_raw_os_error(code)),
            }
        }
        let start = map_shared(fd, length)?;
        // Kernels before 5.14 refuse the second advice; pages then fault in one at a time.
        for advice in [MADV_DONTFORK, MADV_POPULATE_WRITE] {
            // SAFETY: the range is the mapping just made, and neither advice changes its contents.
            unsafe { madvise(start, length, advice) };
        }
        Ok(Self { start, words })
    }

    #[inline]
    pub fn words(&self) -> &[AtomicU64] {
        // SAFETY: the mapping is page-aligned, this long, and lives until `self` is dropped.
        unsafe { slice::from_raw_parts(self.start.cast(), self.words) }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: this is our own mapping, and no borrow of it outlives `self`.
        unsafe { munmap(self.start, self.words * 8) };
    }
}

fn map_shared(fd: c_int, length: usize) -> io::Result<*mut c_void> {
    // SAFETY: the kernel picks the address, so no existing memory is touched.
    let start = unsafe { mmap(ptr::null_mut(), length, PROT_READ_WRITE, MAP_SHARED, fd, 0) };
    if start as isize == -1 {
        return Err(io::Error::last_os_error());
    }
    Ok(start)
}

/// The first words of a file that other processes map too. A forked child gets the mapping.
pub fn map_for_life(path: &Path, words: usize) -> io::Result<&'static [AtomicU64]> {
    let file = File::options().read(true).write(true).open(path)?;
    if file.metadata()?.len() < words as u64 * 8 {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    let start = map_shared(file.as_raw_fd(), words * 8)?;
    // SAFETY: the mapping is page-aligned, this long, and never removed.
    Ok(unsafe { slice::from_raw_parts(start.cast(), words) })
}

/// Puts private zeros in the place of a mapped file, which can then leave the disk. Other threads
/// may still be using the words, which start a page.
pub fn part_from_file(words: &'static [AtomicU64]) {
    const PRIVATE_FIXED_ANONYMOUS: c_int = 0x32;
    let (start, length) = (words.as_ptr().cast_mut().cast(), size_of_val(words));
    // SAFETY: the pages are a mapping of our own. They stay valid, and are reached only as atomics.
    unsafe {
        mmap(
            start,
            length,
            PROT_READ_WRITE,
            PRIVATE_FIXED_ANONYMOUS,
            -1,
            0,
        )
    };
}

/// A shared library that stays loaded.
pub struct Library(*mut c_void);

impl Library {
    /// The running program and all that it loaded globally: `RTLD_DEFAULT`.
    pub fn program() -> Self {
        Self(ptr::null_mut())
    }

    pub fn open(path: &str) -> Result<Self, String> {
        let name = CString::new(path).map_err(|error| error.to_string())?;
        // SAFETY: `name` is a C string. We load only the GPU vendors' libraries and the C++ runtime.
        let handle = unsafe { dlopen(name.as_ptr(), RTLD_LAZY) };
        if handle.is_null() {
            return Err(String::from_utf8_lossy(bytes(dlerror())).into_owned());
        }
        Ok(Self(handle))
    }

    /// # Safety
    /// `F` is the function pointer type that matches the C declaration of `name`.
    pub unsafe fn function<F: Copy>(&self, name: &CStr) -> Result<F, String> {
        // SAFETY: the handle is null, or came from dlopen and is never closed.
        let address = unsafe { dlsym(self.0, name.as_ptr()) };
        if address.is_null() {
            return Err(format!("it has no function {}", name.to_string_lossy()));
        }
        // SAFETY: the caller's promise.
        Ok(unsafe { std::mem::transmute_copy(&address) })
    }

    /// The first of these that it has.
    ///
    /// # Safety
    /// As for [`Self::function`].
    pub unsafe fn either<F: Copy>(&self, names: [&CStr; 2]) -> Option<F> {
        // SAFETY: the caller's promise.
        (names.into_iter()).find_map(|name| unsafe { self.function(name).ok() })
    }
}

/// Demangles with the C++ runtime, so that names are spelled as torch.profiler spells them.
pub fn demangle(symbol: &[u8]) -> Option<Vec<u8>> {
    type Demangle =
        extern "C" fn(Text, *mut c_char, *mut usize, &mut c_int) -> Option<Text<'static>>;
    // The runtime also reads types, and would turn a kernel named `f` into `float`.
    if !symbol.starts_with(b"_Z") {
        return None;
    }
    let symbol = CString::new(symbol).ok()?;
    let runtime = Library::open("libstdc++.so.6").ok()?;
    // SAFETY: the type is the Itanium ABI's. The result is null or a C string from malloc.
    unsafe {
        let demangle: Demangle = runtime.function(c"__cxa_demangle").ok()?;
        let text = demangle(
            Text::from(&*symbol),
            ptr::null_mut(),
            ptr::null_mut(),
            &mut 0,
        );
        let name = text.map(|text| text.bytes().to_vec());
        free(text);
        name
    }
}

#[cfg(test)]
mod tests {
    use super::demangle;

    #[test]
    fn only_mangled_names_are_demangled() {
        assert_eq!(
            demangle(b"_Z4gemmPfm").unwrap(),
            b"gemm(float*, unsigned long)"
        );
        assert_eq!(demangle(b"f"), None);
        assert_eq!(demangle(b"_Z"), None);
    }
}
