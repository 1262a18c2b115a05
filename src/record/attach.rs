//! Has a job in standby record for a while.

use std::ffi::OsStr;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{fs, io, thread};

use anyhow::{Context, Result, bail, ensure};
use procfs::ProcError;
use rustix::io::Errno;

use super::collector::{self, run};
use super::processes;
use super::signals::Interruption;
use crate::protocol::records::SPOOL_VARIABLE;
use crate::protocol::settings::{ATTACHED_UNTIL, allowance};
use crate::support::terminal::{say, warn};

const POLL_PERIOD: Duration = Duration::from_millis(20);
/// The job is asked for this long at a time, so it goes back to standby even if we are killed.
const LEASE: Duration = Duration::from_secs(5);
const OWNER_ONLY: &str = "only a job's own user can attach to it";

pub fn attach(pid: u32, duration: Duration) -> Result<()> {
    let spool = find_spool(pid)?;
    let facts = fs::metadata(&spool).context("the job's `optrace profile` has ended")?;
    ensure!(
        facts.uid() == rustix::process::geteuid().as_raw(),
        "process {pid} is another user's: {OWNER_ONLY}"
    );
    ensure!(
        run::describe(&spool)?.standby,
        "process {pid} is not in standby; start its job with `optrace profile --standby`"
    );
    let is_stopped = || allowance::read(&spool, allowance::STOPPED).is_some();
    let stopped = allowance::reached("their size limit");
    ensure!(!is_stopped(), "the job records no more: {stopped}");
    let lock = fs::File::create(spool.join("attach.lock"))?;
    if let Err(fs::TryLockError::WouldBlock) = lock.try_lock() {
        bail!("another `optrace attach` is recording this job");
    }
    let interruption = Interruption::catch()?;

    let (began, mut since, mut most) = (Instant::now(), None, 0);
    while !interruption.has_come() && !is_stopped() && ask(&spool).is_ok() {
        most = most.max(run::open_windows(&spool));
        if most > 0 {
            since.get_or_insert_with(Instant::now);
        }
        if since.map_or(began.elapsed() >= LEASE, |it| it.elapsed() >= duration) {
            break;
        }
        thread::sleep(POLL_PERIOD);
    }
    let _ = fs::remove_file(spool.join(ATTACHED_UNTIL));
    let ended = Instant::now();
    while run::open_windows(&spool) > 0 && ended.elapsed() < LEASE {
        thread::sleep(POLL_PERIOD);
    }
    if is_stopped() {
        warn(&stopped);
    }
    ensure!(
        most > 0 || is_stopped(),
        "no process of the job answered: none has imported torch yet, or they are stopped"
    );
    say(&format!(
        "optrace: recorded {most} of the job's processes for {:.1} s. Next: optrace analyze {}",
        since.map_or(0.0, |since| (ended - since).as_secs_f64()),
        shell_words::quote(&spool.parent().unwrap_or(&spool).to_string_lossy())
    ));
    Ok(())
}

/// Fails once the job has ended, and its spool is gone.
fn ask(spool: &Path) -> io::Result<()> {
    let draft = spool.join("attached-until.draft");
    let _ = fs::remove_file(&draft);
    let until = collector::now() + LEASE.as_nanos() as u64;
    symlink(until.to_string(), &draft)?;
    fs::rename(draft, spool.join(ATTACHED_UNTIL))
}

/// The launcher and each recorded process keep a file of the spool open. The job's other processes
/// have its path in their environment.
fn find_spool(pid: u32) -> Result<PathBuf> {
    let cannot_look = || format!("cannot look into process {pid}: {OWNER_ONLY}");
    let environment = match processes::environment(pid) {
        Err(ProcError::NotFound(_)) => bail!("there is no process {pid}"),
        Err(ProcError::PermissionDenied(_)) => bail!("{}: {}", cannot_look(), Errno::ACCESS),
        other => other.with_context(cannot_look)?,
    };
    let open_file = processes::open_files(pid)
        .find_map(|file| Some(file.ancestors().find(|it| run::is_spool(it))?.to_owned()));
    let inherited = || environment.get(OsStr::new(SPOOL_VARIABLE)).map(Into::into);
    open_file.or_else(inherited).with_context(|| {
        format!("process {pid} does not run under optrace; start its job with `optrace profile --standby`")
    })
}
