//! Stays beside the command until it has ended, whatever goes wrong on our side.

use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use super::budget::Budget;
use super::uninstrumented::{Uninstrumented, users_command};
use crate::protocol::records::SPOOL_VARIABLE;
use crate::record::collector::{Collector, contain};
use crate::record::processes;
use crate::record::signals::Relay;
use crate::record::tracers::{Exit, GRACE};
use crate::support::terminal::{say, warn};

const POLL_PERIOD: Duration = Duration::from_millis(50);
/// The collector rests one more period for this many processes, as it looks at each in every round.
const PROCESSES_PER_PERIOD: usize = 50;
/// It rests at least this many where records can wait. A round has a price of its own, and finds the
/// processor's caches cold.
const PATIENT_PERIODS: usize = 5;

struct Supervisor<'a> {
    running: &'a duct::Handle,
    collector: &'a mut Collector,
    budget: &'a mut Budget,
    relay: Option<Relay>,
    uninstrumented: Uninstrumented,
    has_failed: bool,
}

pub fn supervise(
    running: &duct::Handle,
    collector: &mut Collector,
    budget: &mut Budget,
    spool: &Path,
) -> Exit {
    let complain = |why: &_| warn(&format!("signals are not passed on to the command: {why}"));
    let supervisor = Supervisor {
        running,
        collector,
        budget,
        relay: Relay::install().inspect_err(complain).ok(),
        uninstrumented: Uninstrumented::new(),
        has_failed: false,
    };
    supervisor.until_the_end(spool)
}

/// Whether any process has outlived the command, though it may have recorded nothing yet.
fn has_survivors(spool: &Path) -> bool {
    processes::heirs_of(SPOOL_VARIABLE, spool).any(|pid| users_command(pid).is_some())
}

impl Supervisor<'_> {
    fn until_the_end(mut self, spool: &Path) -> Exit {
        let mut next_round = Instant::now();
        let status = loop {
            if Instant::now() >= next_round && !self.collect() {
                let least = if self.collector.can_wait() {
                    PATIENT_PERIODS
                } else {
                    1
                };
                let periods = least + self.collector.processes() / PROCESSES_PER_PERIOD;
                next_round = Instant::now() + POLL_PERIOD * periods as u32;
            }
            let pause = next_round.saturating_duration_since(Instant::now());
            if let Some(status) = self.wait(pause.min(POLL_PERIOD)) {
                break status;
            }
            if let Some(relay) = &mut self.relay {
                relay.forward_to(self.running);
            }
        };
        // The command's pid may be another process's from now on. Our handlers stay.
        self.relay = None;

        let ended = Instant::now();
        let lingers = loop {
            let lingers = self.collector.has_live_processes() || has_survivors(spool);
            if lingers && ended.elapsed() >= GRACE {
                break true;
            }
            match (self.collect(), lingers) {
                (true, _) => {}
                (false, true) => thread::sleep(POLL_PERIOD / 10),
                (false, false) => break false,
            }
        };
        Exit { status, lingers }
    }

    /// One round of all our duties. Returns whether more records are waiting.
    fn collect(&mut self) -> bool {
        if self.has_failed {
            return false;
        }
        let round = contain(|| {
            for (pid, problem) in self.uninstrumented.look() {
                warn(&problem);
                self.collector.add_lost_process(pid, problem);
            }
            self.budget.review(self.collector);
            Ok(self.collector.poll(|| {
                if let Some(relay) = &mut self.relay {
                    relay.forward_to(self.running);
                }
            }))
        });
        round.unwrap_or_else(|error| {
            warn(&format!(
                "the records stay in the spool until the command ends: {error}"
            ));
            self.has_failed = true;
            false
        })
    }

    /// The command's exit status, or 128+N after signal N, if it ends within `pause`.
    fn wait(&self, pause: Duration) -> Option<u8> {
        // Waiting needs file descriptors, and asking does not.
        let result = self.running.wait_timeout(pause).or_else(|_| {
            thread::sleep(pause);
            self.running.try_wait()
        });
        match result {
            Ok(output) => {
                let status = output?.status;
                let code = status.code().or(status.signal().map(|signal| 128 + signal));
                Some(code.unwrap_or(1) as u8)
            }
            Err(_) if (self.running.pids().iter()).any(|&pid| processes::stat(pid).is_ok()) => None,
            Err(error) => {
                say(&format!(
                    "optrace: error: the command's exit status is not known: {error}"
                ));
                Some(1)
            }
        }
    }
}
