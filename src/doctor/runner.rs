//! Runs a program that may crash or hang, as one does when two tracers clash.

use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, kill_process_group};
use tempfile::TempDir;

use crate::record::signals::Interruption;
use crate::support::text;

const POLL_PERIOD: Duration = Duration::from_millis(50);

pub struct Runner {
    scratch: TempDir,
    limit: Duration,
    interruption: Interruption,
}

pub struct Ended {
    /// How it failed, and its last words.
    pub failure: Option<String>,
    /// Both of its streams.
    pub output: String,
}

impl Runner {
    pub fn new(limit: Duration) -> Result<Self> {
        Ok(Self {
            scratch: TempDir::with_prefix("optrace-doctor-")
                .context("cannot make a temporary folder; set TMPDIR")?,
            limit,
            interruption: Interruption::catch()?,
        })
    }

    /// A place for a file, which lasts as long as the runner.
    pub fn file(&self, name: &str) -> PathBuf {
        self.scratch.path().join(name)
    }

    /// The program gets a process group of its own, so that all that it starts can be ended.
    pub fn run(&self, program: &duct::Expression) -> Result<Ended> {
        let started = (program.stdin_null().stderr_to_stdout())
            .stdout_file(File::create(self.file("log"))?)
            .before_spawn(|command| {
                command.process_group(0);
                Ok(())
            })
            .unchecked()
            .start();
        let ending = match started {
            Ok(running) => self.wait(&running)?,
            Err(error) => Some(format!("it cannot be run: {error}")),
        };
        ensure!(!self.interruption.has_come(), "interrupted");
        let output = text::decode(&fs::read(self.file("log"))?).into_owned();
        let mut lines = output.lines().map(str::trim);
        let last = lines.rfind(|line| !line.is_empty() && !line.starts_with("optrace: "));
        let failure = ending.map(|ending| match last {
            Some(line) => format!("{ending}, after `{line}`"),
            None => ending,
        });
        Ok(Ended { failure, output })
    }

    fn wait(&self, running: &duct::Handle) -> Result<Option<String>> {
        let start = Instant::now();
        while start.elapsed() < self.limit && !self.interruption.has_come() {
            if let Some(result) = running.wait_timeout(POLL_PERIOD)? {
                let status = result.status;
                return Ok((!status.success()).then(|| format!("it ended with {status}")));
            }
        }
        if let Some(group) = Pid::from_raw(running.pids()[0].try_into()?) {
            kill_process_group(group, Signal::KILL)?;
        }
        running.wait()?;
        let seconds = self.limit.as_secs();
        Ok(Some(format!(
            "it did not end within the --timeout of {seconds} s"
        )))
    }
}
