//! Each signal reaches the program once, and the launcher lives on to finish the databases.
//!
//! A signal sent to the launcher alone must be passed on. One sent to the whole process group or
//! job (Ctrl-C, `kill %1`, a scheduler) must not: a second SIGINT would break into the program's
//! clean-up. The signal does not say which it was, so an idle witness process stands by. If the
//! signal kills the witness too, the program has had it.

use std::io::{self, PipeWriter};
use std::os::unix::process::ExitStatusExt;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use duct::unix::HandleExt;
use signal_hook::consts::{SIGALRM, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGXFSZ};
use signal_hook::iterator::Signals;

/// How long the witness gets to die.
const PATIENCE: Duration = Duration::from_millis(200);

pub struct Relay {
    signals: Signals,
    /// It ends when its pipe closes, so it never outlives us.
    witness: Option<(duct::Handle, PipeWriter)>,
}

impl Relay {
    /// Call this after the program has started, so that it inherits ignored signals (`nohup`).
    pub fn install() -> io::Result<Self> {
        let signals = Signals::new([SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM])?;
        // A database that outgrows `ulimit -f` is then an error like a full disk, and not our death.
        signal_hook::flag::register(SIGXFSZ, Arc::new(AtomicBool::new(false)))?;
        Ok(Self {
            signals,
            witness: witness().ok(),
        })
    }

    pub fn forward_to(&mut self, program: &duct::Handle) {
        let pending: Vec<_> = self.signals.pending().collect();
        if pending.is_empty() {
            return;
        }
        let ended = self
            .witness
            .as_ref()
            .and_then(|(handle, _)| Some(handle.wait_timeout(PATIENCE).ok()??.status));
        for signal in pending
            .into_iter()
            .filter(|&signal| ended.and_then(|status| status.signal()) != Some(signal))
        {
            let _ = program.send_signal(signal);
        }
        if ended.is_some() {
            self.witness = witness().ok();
        }
    }
}

fn witness() -> io::Result<(duct::Handle, PipeWriter)> {
    let (reader, writer) = io::pipe()?;
    let command = duct::cmd!("/bin/sh", "-c", "ulimit -c 0; exec cat").env("PATH", "/usr/bin:/bin");
    Ok((
        command
            .stdin_file(reader)
            .stdout_null()
            .stderr_null()
            .unchecked()
            .start()?,
        writer,
    ))
}
