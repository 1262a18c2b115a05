//! Has a job in standby record for a while.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Instant;
use std::{fs, thread};

use anyhow::{Context, Result, bail, ensure};

use super::lease::{Lease, TERM};
use super::settings::{OWNER_ONLY, POLL_PERIOD, Settings};
use crate::protocol::settings::{RUN_FILE, allowance};
use crate::record::collector::run;
use crate::record::signals::Interruption;
use crate::support::terminal::{say, warn};

pub fn attach(spool: &Path, settings: &Settings) -> Result<()> {
    let (pid, folder) = (settings.pid, spool.parent().unwrap_or(spool));
    let facts = fs::metadata(spool).context("the job's `optrace profile` has ended")?;
    ensure!(
        facts.uid() == rustix::process::geteuid().as_raw(),
        "process {pid} is another user's: {OWNER_ONLY}"
    );
    ensure!(
        run::describe(spool)?.standby,
        "process {pid} is not in standby; start its job with `optrace profile --standby`"
    );
    let is_elsewhere = |output| fs::canonicalize(output).ok() != fs::canonicalize(folder).ok();
    ensure!(
        !settings.output.as_ref().is_some_and(is_elsewhere)
            && settings.details.is_empty()
            && settings.max_size.is_none(),
        "process {pid} is in standby, so its `optrace profile` has chosen what is recorded, and the folder {}. Cure: give no flag but --duration",
        folder.display()
    );
    let is_stopped = || allowance::read(spool, allowance::STOPPED).is_some();
    let stopped = allowance::reached("their size limit");
    ensure!(!is_stopped(), "the job records no more: {stopped}");
    let lock = fs::File::create(spool.join("attach.lock"))?;
    if let Err(fs::TryLockError::WouldBlock) = lock.try_lock() {
        bail!("another `optrace attach` is recording this job");
    }
    let interruption = Interruption::catch()?;
    let lease = Lease::take(spool).context("cannot ask the job to record")?;

    let (began, mut since, mut most) = (Instant::now(), None, 0);
    while !interruption.has_come() && !is_stopped() && spool.join(RUN_FILE).exists() {
        most = most.max(run::open_windows(spool));
        if most > 0 {
            since.get_or_insert_with(Instant::now);
        }
        if since.map_or(began.elapsed() >= TERM, |it| {
            it.elapsed() >= settings.duration
        }) {
            break;
        }
        thread::sleep(POLL_PERIOD);
    }
    drop(lease);
    let ended = Instant::now();
    while run::open_windows(spool) > 0 && ended.elapsed() < TERM {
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
        shell_words::quote(&folder.to_string_lossy())
    ));
    Ok(())
}
