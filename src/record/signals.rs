//! Each signal reaches the program once, and the launcher lives on to finish the databases.
//!
//! A signal sent to the launcher alone must be passed on. One sent to the whole process group or
//! job (Ctrl-C, `kill %1`, a scheduler) must not: a second SIGINT would break into the program's
//! clean-up. The signal does not say which it was, so an idle witness process stands by. If the
//! signal kills the witness too, the program has had it.

use std::io::{self, PipeWriter};
use std::os::unix::process::ExitStatusExt;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use duct::unix::HandleExt;
use rustix::process::{Pid, Signal, getpgid, getpgrp, kill_process_group};
use signal_hook::consts::{
    SIGABRT, SIGALRM, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGXFSZ,
};
use signal_hook::iterator::Signals;

use super::processes;

/// How long the witness gets to die.
const PATIENCE: Duration = Duration::from_millis(200);

static STOP: LazyLock<Arc<AtomicUsize>> = LazyLock::new(Arc::default);

pub struct Relay {
    signals: Signals,
    /// It ends when its pipe closes, so it never outlives us.
    witness: Option<(duct::Handle, PipeWriter)>,
}

impl Relay {
    /// Call this after the program has started, so that it inherits ignored signals (`nohup`).
    pub fn install() -> io::Result<Self> {
        let signals = Signals::new([
            SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM, SIGABRT,
        ])?;
        // A database that outgrows `ulimit -f` is then an error like a full disk, and not our death.
        signal_hook::flag::register(SIGXFSZ, Arc::new(AtomicBool::new(false)))?;
        for signal in [SIGINT, SIGQUIT, SIGTERM] {
            signal_hook::flag::register_usize(signal, Arc::clone(&STOP), signal as usize)?;
        }
        Ok(Self {
            signals,
            witness: witness().ok(),
        })
    }

    pub fn forward_to(&mut self, program: &duct::Handle) {
        let mut pending: Vec<_> = self.signals.pending().collect();
        if pending.is_empty() {
            return;
        }
        let ended = self
            .witness
            .as_ref()
            .and_then(|(handle, _)| Some(handle.wait_timeout(PATIENCE).ok()??.status));
        pending.extend(self.signals.pending());
        // Signals that come together have one sender, and only the first can kill the witness.
        let to_the_job = ended
            .and_then(|status| status.signal())
            .is_some_and(|signal| pending.contains(&signal));
        let other_group = other_group(program);
        for signal in pending {
            match (to_the_job, other_group.zip(Signal::from_named_raw(signal))) {
                (false, _) => drop(program.send_signal(signal)),
                (true, Some((group, signal))) => drop(kill_process_group(group, signal)),
                (true, None) => {}
            }
        }
        if ended.is_some() {
            self.witness = witness().ok();
        }
    }
}

/// For a command of ours that tidies up before it ends.
pub struct Interruption(Arc<AtomicBool>);

impl Interruption {
    pub fn catch() -> io::Result<Self> {
        let flag = Arc::default();
        for signal in [SIGHUP, SIGINT, SIGTERM] {
            signal_hook::flag::register(signal, Arc::clone(&flag))?;
        }
        Ok(Self(flag))
    }

    pub fn has_come(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }
}

/// The command has ended and its databases are whole, so a signal may end us again.
pub fn end_at_the_next() {
    for signal in [SIGINT, SIGQUIT, SIGTERM] {
        let _ = signal_hook::flag::register_conditional_default(signal, Arc::new(true.into()));
    }
}

/// The last signal that asked us to stop, since a relay was first installed.
pub fn stop_signal() -> Option<u8> {
    Some(STOP.load(Ordering::Relaxed) as u8).filter(|&signal| signal != 0)
}

pub fn ignores_hangups() -> bool {
    processes::own_stat().is_ok_and(|ours| ours.sigignore & 1 << (SIGHUP - 1) != 0)
}

/// The program's process group if it has left ours, as `timeout` does. The job's signals miss it.
fn other_group(program: &duct::Handle) -> Option<Pid> {
    let group = getpgid(Some(Pid::from_raw(*program.pids().first()? as i32)?)).ok()?;
    (group != getpgrp()).then_some(group)
}

fn witness() -> io::Result<(duct::Handle, PipeWriter)> {
    let (reader, writer) = io::pipe()?;
    let command = duct::cmd!("/bin/sh", "-c", "ulimit -c 0; exec cat").env("PATH", "/usr/bin:/bin");
    let silent = command.stdin_file(reader).stdout_null().stderr_null();
    Ok((silent.unchecked().start()?, writer))
}
