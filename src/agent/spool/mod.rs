//! This process's spool folder, and which stream a record goes to.

pub mod allowance;
pub mod clock;
pub mod names;
pub mod run;
mod stream;
pub mod tasks;

use std::cell::{Cell, RefCell};
use std::fs::{DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::{Mutex, OnceLock};
use std::{mem, process, ptr};

use crate::emit;
use crate::protocol::note::{self, Topic};
use crate::protocol::records::{Attribute, MAGIC, NameId, Record, control};
use crate::protocol::settings;
use crate::spool::stream::Stream;
use crate::sys::sync::{Leaked, lock};
use crate::sys::{self, Mapping};

/// Whether the run's window is open. Only the module `window` changes it, and the next.
pub static IN_WINDOW: AtomicBool = AtomicBool::new(true);
/// Whether ranges are recorded: in the window, and while a graph is captured outside it.
pub static RECORDING: AtomicBool = AtomicBool::new(true);
/// All state that neither a forked child nor a later run must inherit.
static CURRENT: Leaked<OnceLock<Option<Process>>> = Leaked::none();
/// Those that lie between the process that loaded us and this one.
static FORKS: AtomicU32 = AtomicU32::new(0);

thread_local! {
    static WRITER: RefCell<Writer> = const { RefCell::new(Writer::NEW) };
    /// The thread's own writer, during a rehearsal.
    static SET_ASIDE: Cell<Option<Writer>> = const { Cell::new(None) };
    static IS_REHEARSING: Cell<bool> = const { Cell::new(false) };
}

struct Process {
    folder: PathBuf,
    control: Mapping,
    streams: AtomicU32,
    shared: Mutex<Writer>,
    warned: AtomicBool,
}

impl Process {
    /// `None` outside any run, if the folder cannot be made, or if the run had reached
    /// its size limit when this process first asked.
    fn current() -> Option<&'static Self> {
        CURRENT.get_or_default().get_or_init(Self::start).as_ref()
    }

    #[cold]
    fn start() -> Option<Self> {
        static HOOKED: AtomicBool = AtomicBool::new(false);
        extern "C" fn start_anew() {
            FORKS.fetch_add(1, Relaxed);
            CURRENT.clear();
            emit::start_anew();
        }
        if !HOOKED.swap(true, Relaxed) {
            sys::in_forked_child(start_anew);
        }
        let root = root().filter(|_| !allowance::is_spent())?;
        Self::create(root)
            .inspect_err(|error| report_unrecorded(root, error))
            .ok()
    }

    fn create(root: &Path) -> io::Result<Self> {
        let started = sys::now();
        let folder = root.join(format!("{}-{started}", process::id()));
        DirBuilder::new().mode(0o700).create(&folder)?;
        let control = Mapping::create(&folder.join(control::FILE), control::WORDS, |words| {
            words[0].store(MAGIC, Relaxed);
            words[control::PID].store(process::id().into(), Relaxed);
            words[control::PARENT_PID].store(std::os::unix::process::parent_id().into(), Relaxed);
            words[control::STARTED].store(started, Relaxed);
            words[control::LATE].store(run::is_late().into(), Relaxed);
        })?;
        // A process that outlives its runs must not keep a descriptor for each.
        let locked = !run::is_late() && sys::lock_for_life(&folder.join(control::FILE));
        control.words()[control::LOCKED].store(locked.into(), Release);
        let process = Self {
            folder,
            control,
            streams: AtomicU32::new(0),
            shared: Mutex::new(Writer::NEW),
            warned: AtomicBool::new(false),
        };
        let arguments = std::fs::read("/proc/self/cmdline").unwrap_or_default();
        // NULs stay between the words, so that the collector can tell a flag's value.
        let command = String::from_utf8_lossy(&arguments);
        let command = command.trim_end_matches('\0');
        let rank = settings::rank().map(|rank| note::encode(Topic::Rank, &rank.to_string()));
        let mut notes = rank
            .into_iter()
            .chain([note::encode(Topic::Command, command)]);
        // They get a stream of their own, as the process has no lasting address yet.
        if let Err(error) = process.new_stream().and_then(|mut stream| {
            notes.try_for_each(|text| stream.write_with_text(Record::Note, text.as_bytes()))
        }) {
            process.lose(Some(error));
        }
        Ok(process)
    }

    fn new_stream(&self) -> io::Result<Stream> {
        Stream::create(&self.folder, self.streams.fetch_add(1, Relaxed))
    }

    #[cold]
    fn lose(&self, cause: Option<io::Error>) {
        self.control.words()[control::DROPPED].fetch_add(1, Relaxed);
        if let Some(error) = cause {
            self.explain(&error);
        }
    }

    fn explain(&self, error: &io::Error) {
        if !self.warned.swap(true, Relaxed) {
            warn(&format!(
                "records are being dropped: cannot write to {}: {error}",
                self.folder.display()
            ));
        }
    }
}

#[repr(C)]
struct Writer {
    /// The address in [`CURRENT`] when the stream was made. It differs after a fork, and in a later run.
    owner: usize,
    /// `None` after a failure. A stream never resumes: a gap would misplace all that follows it.
    stream: Option<Stream>,
    /// [`FORKS`] when the stream was made.
    forks: u32,
}

impl Writer {
    const NEW: Self = Self {
        owner: usize::MAX,
        stream: None,
        forks: 0,
    };

    /// `owner` is the value of [`CURRENT`] that the stream is for.
    fn on(stream: Option<Stream>, owner: &OnceLock<Option<Process>>) -> Self {
        Self {
            owner: ptr::from_ref(owner).addr(),
            stream,
            forks: FORKS.load(Relaxed),
        }
    }

    #[inline(always)]
    fn is_ours(&self) -> bool {
        self.owner == CURRENT.address()
    }

    #[inline(always)]
    fn write(&mut self, write: impl FnOnce(&mut Stream) -> io::Result<()>) {
        if !self.is_ours() {
            self.adopt();
        }
        let Some(stream) = &mut self.stream else {
            return self.fail(None);
        };
        if let Err(error) = write(stream) {
            self.fail(Some(error));
        }
    }

    #[cold]
    fn fail(&mut self, cause: Option<io::Error>) {
        if let Some(stream) = self.stream.take() {
            stream.abandon();
        }
        if let Some(process) = Process::current() {
            process.lose(cause);
        }
    }

    #[cold]
    fn adopt(&mut self) {
        let owner = CURRENT.get_or_default();
        let process = owner.get_or_init(Process::start).as_ref();
        let stream = process.and_then(|process| {
            process
                .new_stream()
                .map_err(|error| process.explain(&error))
                .ok()
        });
        *self = Self::on(stream, owner);
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        // A parent's stream is not mapped in this process.
        if self.forks != FORKS.load(Relaxed) {
            mem::forget(self.stream.take());
        }
    }
}

/// The run's spool.
pub fn root() -> Option<&'static Path> {
    Some(&run::current()?.spool)
}

/// Whether records are kept.
pub fn is_open() -> bool {
    Process::current().is_some()
}

/// Lets go of this process's folder, and throws all records away until [`resume`].
pub fn suspend() {
    let old = CURRENT.get();
    if CURRENT.replace(old, OnceLock::from(None)).is_none() {
        return suspend();
    }
    if let Some(process) = old.and_then(|cell| cell.get()?.as_ref()) {
        *lock(&process.shared) = Writer::NEW;
        sys::part_from_file(process.control.words());
    }
}

/// The next record makes a folder in the current run.
pub fn resume() {
    CURRENT.clear();
}

/// Tells the collector that only the ends of open ranges can still come. It may then delete the folder.
pub fn wind_down() {
    if let Some(process) = CURRENT.get().and_then(|cell| cell.get()?.as_ref()) {
        process.warned.store(true, Relaxed);
    }
    mark_time(control::FINISHED);
}

fn report_unrecorded(root: &Path, error: &io::Error) {
    const O_NONBLOCK: i32 = 0o4000;
    let pid = process::id();
    warn(&format!(
        "process {pid} is not recorded: cannot write to {}: {error}",
        root.display()
    ));
    // As a reader too, so that a collector that has gone is no SIGPIPE.
    let mut options = File::options();
    let _ = (options.read(true).write(true).custom_flags(O_NONBLOCK))
        .open(root.join(settings::UNRECORDED))
        .and_then(|mut pipe| pipe.write_all(format!("{pid} {error}\n").as_bytes()));
}

#[inline]
pub fn is_recording() -> bool {
    RECORDING.load(Relaxed)
}

#[inline]
pub fn is_in_window() -> bool {
    IN_WINDOW.load(Relaxed)
}

/// Whether this thread is only measuring what recording costs.
#[inline]
pub fn is_rehearsing() -> bool {
    IS_REHEARSING.get()
}

/// Until [`end_rehearsal`], this thread's records are thrown away. Returns false if they cannot be.
pub fn begin_rehearsal() -> bool {
    let own = Process::current().map(|process| &*process.folder);
    let folder = own.or(root().filter(|_| run::is_late()));
    let stream = folder.and_then(|folder| Stream::for_rehearsal(folder).ok());
    let is_ready = stream.is_some();
    if is_ready {
        let writer = Writer::on(stream, CURRENT.get_or_default());
        SET_ASIDE.set(Some(WRITER.replace(writer)));
        IS_REHEARSING.set(true);
    }
    is_ready
}

pub fn end_rehearsal() {
    if let Some(own) = SET_ASIDE.take() {
        WRITER.set(own);
        IS_REHEARSING.set(false);
    }
}

/// Writes to the calling thread's stream. This is the hot path: it takes no lock.
#[inline(always)]
pub fn record(write: impl FnOnce(&mut Stream) -> io::Result<()>) {
    let mut write = Some(write);
    let _ = WRITER.try_with(
        #[inline(always)]
        |writer| {
            if let Ok(mut writer) = writer.try_borrow_mut()
                && let Some(write) = write.take()
            {
                writer.write(write);
            }
        },
    );
    // Destructors can run operators after this thread's writer has gone.
    if let Some(write) = write {
        record_shared(write);
    }
}

/// Writes a record that has one name.
#[inline(always)]
pub fn record_name(name: &[u8], make: impl FnOnce(NameId) -> Record) {
    record(|stream| {
        let [name] = stream.names([name])?;
        stream.write(make(name))
    });
}

pub fn record_attribute(kind: Attribute, value: &[u8]) {
    record(|stream| stream.write_attribute(kind, value));
}

/// Writes to the stream for records that belong to no thread.
#[inline(never)]
pub fn record_shared(write: impl FnOnce(&mut Stream) -> io::Result<()>) {
    if let Some(process) = Process::current() {
        lock(&process.shared).write(write);
    }
}

pub fn note(topic: Topic, value: &str) {
    let text = note::encode(topic, value);
    record_shared(|stream| stream.write_with_text(Record::Note, text.as_bytes()));
}

/// Tells the user, and the trace, that data is being lost.
pub fn problem(text: &str) {
    warn(text);
    note(Topic::Problem, text);
}

/// Like [`problem`], for what costs the trace nothing.
pub fn warning(text: &str) {
    warn(text);
    note(Topic::Warning, text);
}

/// Adds to a word of the control file. Like the next, it makes the process's folder if need be.
pub fn count(word: usize, more: u64) {
    if let Some(process) = Process::current() {
        process.control.words()[word].fetch_add(more, Relaxed);
    }
}

pub fn set_fact(word: usize, value: u64) {
    if let Some(process) = Process::current() {
        process.control.words()[word].store(value, Release);
    }
}

/// Puts the time in a word of the control file, if there is one. A signal handler may call this.
pub fn mark_time(word: usize) {
    if let Some(process) = CURRENT.get().and_then(|cell| cell.get()?.as_ref()) {
        process.control.words()[word].store(sys::now(), Release);
    }
}

fn warn(text: &str) {
    // `eprintln!` would abort the program if it had closed its standard error.
    let _ = io::stderr().write_all(format!("optrace: warning: {text}\n").as_bytes());
}
