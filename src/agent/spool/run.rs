//! The run that this process records for: the one in its environment, or one that it has joined late.

use std::env;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};

use crate::protocol::records::SPOOL_VARIABLE;
use crate::protocol::settings::{ATTACHED_UNTIL, RUN_FILE, allowance};
use crate::sys;
use crate::sys::sync::Leaked;

static LATE: Leaked<Run> = Leaked::none();
static JOINED: AtomicU32 = AtomicU32::new(0);

pub struct Run {
    pub spool: PathBuf,
    allowance: OnceLock<Option<&'static [AtomicU64]>>,
}

/// That of `optrace profile`. It is remembered, as a program may clear its environment and then fork.
pub fn inherited() -> Option<&'static Run> {
    static RUN: OnceLock<Option<Run>> = OnceLock::new();
    let find = || Some(Run::new(env::var_os(SPOOL_VARIABLE)?.as_ref()));
    RUN.get_or_init(find).as_ref()
}

pub fn current() -> Option<&'static Run> {
    LATE.get().or_else(inherited)
}

/// Whether this process was started without us.
pub fn is_late() -> bool {
    JOINED.load(Relaxed) > 0
}

/// Tells each run of this process from the others. It is never 0.
pub fn number() -> u32 {
    JOINED.load(Relaxed) + 1
}

/// `None` if the last one has not been left.
pub fn join(spool: &Path) -> Option<&'static Run> {
    JOINED.fetch_add(1, Relaxed);
    LATE.replace(None, Run::new(spool))
}

pub fn leave() {
    if let Some(run) = LATE.get() {
        LATE.clear();
        if let Some(Some(words)) = run.allowance.get() {
            sys::part_from_file(words);
        }
    }
}

impl Run {
    fn new(spool: &Path) -> Self {
        Self {
            spool: spool.to_owned(),
            allowance: OnceLock::new(),
        }
    }

    pub(super) fn allowance(&self) -> Option<&'static [AtomicU64]> {
        let map = || sys::map_for_life(&self.spool.join(allowance::FILE), allowance::WORDS).ok();
        *self.allowance.get_or_init(map)
    }

    /// Whether the time for which `optrace attach` has asked is still running. `None` if it asks no more.
    pub fn is_attached(&self) -> Option<bool> {
        let until = fs::read_link(self.spool.join(ATTACHED_UNTIL)).ok()?;
        Some(sys::now() < until.to_str()?.parse().ok()?)
    }

    pub fn collector_is_gone(&self) -> bool {
        File::open(self.spool.join(RUN_FILE)).is_ok_and(|file| file.try_lock_shared().is_ok())
    }
}

/// What a process does once in each run.
#[derive(Default)]
pub struct OncePerRun(AtomicU32);

impl OncePerRun {
    pub const fn new() -> Self {
        Self(AtomicU32::new(0))
    }

    pub fn call(&self, act: impl FnOnce()) {
        let run = number();
        if self.0.swap(run, Relaxed) != run {
            act();
        }
    }

    /// In this run or in an earlier one.
    pub fn was_called(&self) -> bool {
        self.0.load(Relaxed) != 0
    }
}
