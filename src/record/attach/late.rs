//! Records processes that were started without us: a job for a while, or one block of a program.

use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{path, thread};

use anyhow::{Context, Error, Result, anyhow};

use super::lease::{Lease, TERM};
use super::listener::{self, CURE, Listener};
use super::settings::{POLL_PERIOD, Settings};
use super::targets;
use crate::protocol::settings::{Detail, LEAVING_PATIENCE, allowance};
use crate::record::collector::run::open_windows;
use crate::record::launcher::late::{LateRun, Runtime};
use crate::record::processes::is_running;
use crate::record::roofs;
use crate::record::signals::Interruption;
use crate::support::terminal::{count, say, warn};

/// How long a main thread gets to come back to Python. A DataLoader's idle worker does every 5 s.
const WAKING: Duration = Duration::from_secs(6);

/// The processes of a job that do as we ask, and the others.
#[derive(Default)]
struct Job {
    listeners: Vec<Listener>,
    lost: Vec<(u32, Error)>,
    /// They use no processor, as a launcher that waits for its ranks.
    idle: Vec<(u32, Error)>,
}

pub fn attach(settings: &Settings) -> Result<()> {
    let pids = targets::find(settings.pid)?;
    let (runtime, interruption) = (Runtime::unpack()?, Interruption::catch()?);
    let mut job = Job::reach(&pids, &runtime, &interruption).if_any()?;
    let mut run = create(settings)?;
    let lease = Lease::take(run.spool())?;
    // All are ready before any records, so that the ranks' windows agree.
    job.ask(&run.invitation(&runtime, &settings.details)?, &interruption);
    job.ask(b"go\0\0", &interruption);
    let job = job.if_any()?;
    let began = Instant::now();
    for (pid, why) in job.idle.iter().filter(|it| is_running(it.0.into())) {
        warn(&format!(
            "process {pid} is idle, and is not recorded: {why:#}"
        ));
    }
    for (pid, why) in job.lost.iter().filter(|it| is_running(it.0.into())) {
        (run.collector).add_lost_process(*pid, format!("process {pid} is not recorded: {why:#}"));
    }
    let pids: Vec<_> = job.listeners.into_iter().map(|it| it.pid).collect();
    let spool = run.spool().to_owned();
    collect_while(&mut run, |_| {
        began.elapsed() < settings.duration
            && !interruption.has_come()
            && allowance::read(&spool, allowance::STOPPED).is_none()
            && pids.iter().any(|&pid| is_running(pid.into()))
    });
    let seconds = began.elapsed().as_secs_f64();
    let databases = finish(run, lease, settings);
    if let Some(folder) = databases.first().and_then(|file| file.parent()) {
        say(&format!(
            "optrace: recorded {} of the job's processes for {seconds:.1} s, in {}. Next: optrace analyze {}",
            pids.len(),
            count(databases.len(), "database"),
            shell_words::quote(&folder.to_string_lossy())
        ));
    }
    Ok(())
}

/// Collects for `optrace.profile` in the process `settings.pid`, until a signal comes. It prints the
/// invitation at once, and the path of each database and a 0 at the end.
pub fn serve_block(settings: &Settings) -> Result<()> {
    let (runtime, interruption) = (Runtime::unpack()?, Interruption::catch()?);
    let mut run = create(settings)?;
    let lease = Lease::take(run.spool())?;
    let mut stdout = io::stdout();
    stdout.write_all(&run.invitation(&runtime, &settings.details)?)?;
    stdout.flush()?;
    collect_while(&mut run, |_| {
        !interruption.has_come() && is_running(settings.pid.into())
    });
    for database in finish(run, lease, settings) {
        stdout.write_all(&[path::absolute(database)?.as_os_str().as_bytes(), b"\0"].concat())?;
    }
    Ok(stdout.flush()?)
}

fn create(settings: &Settings) -> Result<LateRun> {
    let output = settings.output.as_deref();
    LateRun::create(
        output.unwrap_or(Path::new("optrace-out")),
        settings.max_size,
    )
}

fn collect_while(run: &mut LateRun, goes_on: impl Fn(&mut LateRun) -> bool) {
    while goes_on(run) {
        if !run.collect() {
            thread::sleep(POLL_PERIOD);
        }
    }
}

/// Has the processes leave, and waits for their last records. A stopped one never closes its window.
fn finish(mut run: LateRun, lease: Lease, settings: &Settings) -> Vec<PathBuf> {
    drop(lease);
    let began = Instant::now();
    collect_while(&mut run, |run| {
        let has_hope = began.elapsed() < TERM
            || began.elapsed() < TERM + Duration::from_secs(LEAVING_PATIENCE)
                && open_windows(run.spool()) < run.collector.processes();
        has_hope && run.collector.has_live_processes()
    });
    let databases = run.finish();
    if settings.details.contains(&Detail::Shapes) {
        roofs::copy_cached(&databases);
    }
    databases
}

impl Job {
    fn reach(pids: &[u32], runtime: &Runtime, interruption: &Interruption) -> Self {
        let (mut job, mut awaited) = (Self::default(), Vec::new());
        for &pid in pids {
            let reach = || match Listener::reach(pid) {
                None => listener::plant(pid, &runtime.listener()).map(|()| None),
                found => Ok(found),
            };
            match targets::check(pid).and_then(|()| reach()) {
                Ok(Some(listener)) => job.listeners.push(listener),
                Ok(None) => awaited.push((pid, targets::ticks(pid))),
                Err(error) => job.lost.push((pid, error)),
            }
        }
        let began = Instant::now();
        while !awaited.is_empty() && began.elapsed() < WAKING && !interruption.has_come() {
            thread::sleep(POLL_PERIOD);
            awaited.retain(|&(pid, _)| {
                let found = Listener::reach(pid).map(|listener| job.listeners.push(listener));
                found.is_none() && is_running(pid.into())
            });
        }
        for (pid, ticks) in awaited {
            let why = anyhow!("its main thread has run no Python since we asked. {CURE}");
            let is_idle = targets::ticks(pid) <= ticks + 2;
            if is_idle {
                &mut job.idle
            } else {
                &mut job.lost
            }
            .push((pid, why));
        }
        job
    }

    /// Keeps those that consent.
    fn ask(&mut self, message: &[u8], interruption: &Interruption) {
        let sent: Vec<_> = (self.listeners.drain(..))
            .map(|mut listener| (listener.send(message), listener))
            .collect();
        for (result, mut listener) in sent {
            match result.and_then(|()| listener.await_consent(interruption)) {
                Ok(()) => self.listeners.push(listener),
                Err(error) => self.lost.push((listener.pid, error)),
            }
        }
    }

    fn if_any(self) -> Result<Self> {
        if !self.listeners.is_empty() {
            return Ok(self);
        }
        let first = self.lost.into_iter().chain(self.idle).next();
        let (pid, why) = first.context("the job has ended")?;
        Err(why.context(format!("cannot attach to process {pid}")))
    }
}
