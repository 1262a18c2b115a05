//! Lets a process that was started without us join a run and leave it, any number of times.
//!
//! The hooks stay in between, as they do in standby. The collector renews a lease in its spool, so a
//! process leaves by itself if that collector is killed.

use std::path::Path;
use std::sync::Mutex;
use std::{process, thread};

use crate::protocol::note::Topic;
use crate::protocol::settings::{Detail, Window};
use crate::spool::run::{self, Run};
use crate::sys::sync::{Leaked, lock};
use crate::window::{self, POLL_PERIOD};
use crate::{cuda, spool, sys, termination};

/// For how many periods the ends of open ranges are still written, unless the spool goes first.
const LINGERING: u32 = 200;
const ABANDONED: &str = "recording stopped early, as optrace's own process was ended or stopped";

static VISIT: Leaked<Visit> = Leaked::none();

#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Stage {
    /// The tiers are starting, and what they write is thrown away.
    Preparing,
    Recording,
    /// Only the ends of open ranges are written.
    Closed,
    Over,
}

/// One process's part in one run.
struct Visit {
    pid: u32,
    run: &'static Run,
    /// The program will call [`leave`], so any other end is too early.
    is_a_block: bool,
    stage: Mutex<Stage>,
}

fn own_visit() -> Option<&'static Visit> {
    VISIT.get().filter(|visit| visit.pid == process::id())
}

/// Joins the run with this spool, but records nothing until [`open`]. One thread at a time may call it.
pub fn join(spool: &Path, details: &str, is_a_block: bool) -> Result<(), String> {
    let folder = |run: &Run| run.spool.with_file_name("").display().to_string();
    if let Some(run) = run::inherited() {
        return Err(format!("`optrace profile` records it in {}", folder(run)));
    }
    follow_parent();
    if let Some(last) = own_visit() {
        let is_wanted = last.run.is_attached() == Some(true) && !last.run.collector_is_gone();
        if last.stage() < Stage::Closed && is_wanted {
            return Err(format!("it is being recorded in {}", folder(last.run)));
        }
        last.close(last.is_cut_short());
        last.release();
    }
    Detail::choose_late(details);
    spool::suspend();
    let run = run::join(spool).ok_or("another thread is starting to record it")?;
    window::switch_late(false);
    Visit::start(run, is_a_block, Stage::Preparing)
}

/// Returns false if the run has ended meanwhile. `has_profiler` is as for [`cuda::start_late`].
pub fn open(has_profiler: bool) -> bool {
    let Some(visit) = own_visit() else {
        return false;
    };
    let mut stage = lock(&visit.stage);
    if *stage != Stage::Preparing {
        return false;
    }
    spool::resume();
    spool::note(Topic::Window, &Window::Standby.to_string());
    termination::tell_of_worker();
    window::join(|| cuda::start_late(has_profiler));
    window::switch_late(true);
    *stage = Stage::Recording;
    true
}

/// torch has just started CUDA.
pub fn start_cuda(has_profiler: bool) {
    if let Some(stage) = own_visit().map(|visit| lock(&visit.stage))
        && *stage == Stage::Recording
    {
        window::join(|| cuda::start_late(has_profiler));
    }
}

/// Returns once all GPU work of the run is in the spool.
pub fn leave() {
    if let Some(visit) = own_visit() {
        cuda::check_late_start();
        visit.close(false);
    }
}

/// A forked child goes on in its parent's run, for as long as that lasts.
pub fn follow_parent() {
    if !run::is_late() || own_visit().is_some() {
        return;
    }
    let run = run::current().filter(|run| run.is_attached() == Some(true));
    if run.is_none_or(|run| Visit::start(run, false, Stage::Recording).is_err()) {
        run::leave();
        spool::suspend();
        window::switch_late(false);
    }
}

impl Visit {
    fn start(run: &'static Run, is_a_block: bool, stage: Stage) -> Result<(), String> {
        let visit = Self {
            pid: process::id(),
            run,
            is_a_block,
            stage: Mutex::new(stage),
        };
        let visit = VISIT.replace(VISIT.get(), visit);
        let visit = visit.ok_or("another thread is starting to record it")?;
        sys::spawn("optrace-lease", || visit.watch()).map_err(|error| {
            visit.close(false);
            format!("it cannot start a thread: {error}")
        })
    }

    fn stage(&self) -> Stage {
        *lock(&self.stage)
    }

    /// For a run that ends now, without a call of [`leave`].
    fn is_cut_short(&self) -> bool {
        self.is_a_block || self.run.is_attached().is_some()
    }

    fn watch(&self) {
        while self.stage() < Stage::Closed && self.run.is_attached() == Some(true) {
            thread::sleep(POLL_PERIOD);
        }
        self.close(self.is_cut_short());
        for _ in 0..LINGERING {
            if self.stage() == Stage::Closed && self.run.spool.exists() {
                thread::sleep(POLL_PERIOD);
            }
        }
        self.release();
    }

    fn close(&self, is_cut_short: bool) {
        let mut stage = lock(&self.stage);
        if *stage >= Stage::Closed {
            return;
        }
        window::switch_late(false);
        cuda::drain();
        if is_cut_short {
            spool::note(Topic::Problem, ABANDONED);
        }
        run::leave();
        spool::wind_down();
        *stage = Stage::Closed;
    }

    fn release(&self) {
        let mut stage = lock(&self.stage);
        if *stage == Stage::Closed {
            spool::suspend();
            *stage = Stage::Over;
        }
    }
}
