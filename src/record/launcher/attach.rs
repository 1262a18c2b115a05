//! `optrace attach`: has a job in standby record for a while.

use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};
use std::{fs, io, thread};

use anyhow::{Context, Result, bail, ensure};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

use super::processes;
use crate::protocol::settings::{ATTACHED_UNTIL, allowance};
use crate::record::collector::{self, run};
use crate::support::terminal::{say, warn};

const POLL_PERIOD: Duration = Duration::from_millis(20);
/// The job is asked for this long at a time, so it goes back to standby even if we are killed.
const LEASE: Duration = Duration::from_secs(5);
const OWNER_ONLY: &str = "only a job's own user can attach to it";

pub fn attach(pid: u32, duration: Duration) -> Result<u8> {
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
    let interrupted = Arc::new(AtomicBool::new(false));
    for signal in [SIGHUP, SIGINT, SIGTERM] {
        signal_hook::flag::register(signal, interrupted.clone())?;
    }

    let count_open = || {
        run::open_windows(&spool)
            .iter()
            .filter(|&&open| open)
            .count()
    };
    let (began, mut since, mut most) = (Instant::now(), None, 0);
    while !interrupted.load(Relaxed) && !is_stopped() && ask(&spool, LEASE).is_ok() {
        most = most.max(count_open());
        if most > 0 {
            since.get_or_insert_with(Instant::now);
        }
        if since.map_or(began.elapsed() >= LEASE, |since| {
            since.elapsed() >= duration
        }) {
            break;
        }
        thread::sleep(POLL_PERIOD);
    }
    let _ = fs::remove_file(spool.join(ATTACHED_UNTIL));
    let ended = Instant::now();
    while count_open() > 0 && ended.elapsed() < LEASE {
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
    Ok(0)
}

/// Fails once the job has ended, and its spool is gone.
fn ask(spool: &Path, lease: Duration) -> io::Result<()> {
    let draft = spool.join("attached-until.draft");
    let _ = fs::remove_file(&draft);
    symlink(
        (collector::now() + lease.as_nanos() as u64).to_string(),
        &draft,
    )?;
    fs::rename(draft, spool.join(ATTACHED_UNTIL))
}

/// The launcher and each recorded process keep a file of the spool open. The job's other processes
/// have its path in their environment.
fn find_spool(pid: u32) -> Result<PathBuf> {
    let process = PathBuf::from(format!("/proc/{pid}"));
    let environment = match fs::read(process.join("environ")) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => bail!("there is no process {pid}"),
        other => other.with_context(|| format!("cannot look into process {pid}: {OWNER_ONLY}"))?,
    };
    let is_spool = |path: &&Path| {
        let name = path.file_name().unwrap_or_default();
        name.as_bytes().starts_with(run::SPOOL_PREFIX.as_bytes())
    };
    let open_file = fs::read_dir(process.join("fd"))?
        .flatten()
        .find_map(|entry| {
            let target = fs::read_link(entry.path()).ok()?;
            Some(target.ancestors().find(is_spool)?.to_owned())
        });
    let inherited = || processes::spool_in(&environment).map(Path::to_owned);
    open_file.or_else(inherited).with_context(|| {
        format!("process {pid} does not run under optrace; start its job with `optrace profile --standby`")
    })
}
