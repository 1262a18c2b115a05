//! Runs one process under time limits, and follows the results that it writes.

use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use indicatif::{ProgressBar, ProgressStyle};
use optrace::support::terminal::say;
use rustix::process::{Pid, Signal, kill_process};

use super::interrupt;

const TAIL_LINES: usize = 15;
const LOG_PERIOD: Duration = Duration::from_secs(20);
const POLL_PERIOD: Duration = Duration::from_millis(20);
/// A signal to a whole job can reach a child a moment before it reaches us.
pub const SIGNAL_DELAY: Duration = Duration::from_millis(200);

pub struct Job {
    /// Gets its standard output and error.
    pub output: PathBuf,
    /// The file of results that it writes a line at a time.
    pub results: PathBuf,
    pub limit: Duration,
    /// The limit on each case, for a job that writes a line as one starts and another as it ends.
    pub case_limit: Option<Duration>,
}

/// Where no terminal shows the bar, as in a CI log, a plain line tells its state now and then.
pub fn progress_bar(stage: &'static str, lines: usize) -> ProgressBar {
    let style =
        ProgressStyle::with_template("{spinner} {msg:24} {wide_bar} {percent:>3}% {elapsed}");
    let bar = ProgressBar::new(lines as u64).with_finish(indicatif::ProgressFinish::AndClear);
    if bar.is_hidden() {
        let watched = bar.downgrade();
        thread::spawn(move || {
            thread::sleep(LOG_PERIOD);
            while let Some(line) = watched.upgrade().map(|bar| progress_line(&bar)) {
                say(&line);
                thread::sleep(LOG_PERIOD);
            }
        });
    }
    bar.with_message(stage)
        .with_style(style.expect("the template is valid"))
}

fn progress_line(bar: &ProgressBar) -> String {
    let percent = (bar.position() * 100 / bar.length().unwrap_or(0).max(1)).min(100);
    let (stage, seconds) = (bar.message(), bar.elapsed().as_secs());
    format!("optrace-coverage: {stage}: {percent}% after {seconds} s")
}

/// It is killed with its descendants, if it still runs, when it is dropped.
pub trait Process {
    /// `None` if it has not ended in that time.
    fn wait(&mut self, patience: Duration) -> Result<Option<ExitStatus>>;
}

/// Starts the command, and then does as [`watch`].
pub fn run(command: &duct::Expression, job: &Job, bar: &ProgressBar) -> Result<Option<String>> {
    watch(start(&command.stdin_null(), job)?, job, bar)
}

pub fn start(command: &duct::Expression, job: &Job) -> Result<Spawned> {
    interrupt::check()?;
    Spawned::of(command.stderr_to_stdout().stdout_path(&job.output))
}

/// Returns how the job went wrong, unless it exited with 0. Its limits count from now, and `bar`
/// moves with each line of results. An error means that the job could not be started, or that the
/// run was interrupted.
pub fn watch(mut process: impl Process, job: &Job, bar: &ProgressBar) -> Result<Option<String>> {
    let (began, mut last_line) = (Instant::now(), Instant::now());
    let (mut results, mut lines) = (None, 0);
    loop {
        let status = process.wait(POLL_PERIOD);
        let status = status.or_else(|error| interrupt::check().and(Err(error)))?;
        let new = new_lines(&job.results, &mut results);
        bar.inc(new);
        if new > 0 {
            (lines, last_line) = (lines + new, Instant::now());
        }
        if status.is_some_and(|status| !status.success()) {
            thread::sleep(SIGNAL_DELAY);
        }
        interrupt::check()?;
        if let Some(status) = status {
            return Ok((!status.success()).then(|| format!("ended with {status}")));
        }
        if began.elapsed() > job.limit {
            return Ok(Some(format!(
                "was stopped at its time limit of {} s",
                job.limit.as_secs_f64()
            )));
        }
        if let Some(limit) = job
            .case_limit
            .filter(|&limit| lines % 2 == 1 && last_line.elapsed() > limit)
        {
            return Ok(Some(format!("hung for {} s", limit.as_secs_f64())));
        }
    }
}

/// The end of a job's output, indented for a message.
pub fn tail(output: &Path) -> String {
    let text = String::from_utf8_lossy(&fs::read(output).unwrap_or_default()).into_owned();
    let lines: Vec<_> = text.lines().collect();
    lines[lines.len().saturating_sub(TAIL_LINES)..]
        .iter()
        .flat_map(|line| ["\n    ", line])
        .collect()
}

fn new_lines(path: &Path, file: &mut Option<File>) -> u64 {
    if file.is_none() {
        *file = File::open(path).ok();
    }
    let mut bytes = Vec::new();
    let _ = file.as_mut().map(|file| file.read_to_end(&mut bytes));
    bytes.iter().filter(|&&byte| byte == b'\n').count() as u64
}

pub struct Spawned(duct::Handle);

impl Spawned {
    pub fn of(command: duct::Expression) -> Result<Self> {
        let handle = command.unchecked().start();
        Ok(Self(
            handle.with_context(|| format!("cannot start {command:?}"))?,
        ))
    }

    pub fn status(&self) -> Result<Option<ExitStatus>> {
        Ok(self.0.try_wait()?.map(|ended| ended.status))
    }
}

impl Process for Spawned {
    fn wait(&mut self, patience: Duration) -> Result<Option<ExitStatus>> {
        Ok(self.0.wait_timeout(patience)?.map(|ended| ended.status))
    }
}

impl Drop for Spawned {
    fn drop(&mut self) {
        if matches!(self.0.try_wait(), Ok(None)) {
            kill_trees(self.0.pids().into_iter().map(|pid| pid as i32).collect());
            let _ = self.0.wait();
        }
    }
}

/// Jobs stay in our process group, so that Ctrl-C reaches them. Their descendants are therefore
/// found through `/proc`, each generation once its parents are stopped.
pub fn kill_trees(generation: Vec<i32>) {
    if generation.is_empty() {
        return;
    }
    let send = |signal| {
        for pid in generation.iter().copied().filter_map(Pid::from_raw) {
            let _ = kill_process(pid, signal);
        }
    };
    send(Signal::STOP);
    let all = procfs::process::all_processes().into_iter().flatten();
    let stats = all.filter_map(|process| process.ok()?.stat().ok());
    let children = stats
        .filter(|stat| generation.contains(&stat.ppid))
        .map(|stat| stat.pid);
    kill_trees(children.collect());
    send(Signal::KILL);
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How the script ended, and its output. The limits are in milliseconds.
    fn shell(script: &str, limit: u64, case_limit: u64) -> (Option<String>, String) {
        let folder = tempfile::tempdir().unwrap();
        let command = duct::cmd!("sh", "-c", script).dir(folder.path());
        let job = Job {
            output: folder.path().join("output"),
            results: folder.path().join("results"),
            limit: Duration::from_millis(limit),
            case_limit: Some(Duration::from_millis(case_limit)),
        };
        (
            run(&command, &job, &ProgressBar::hidden()).unwrap(),
            tail(&job.output),
        )
    }

    #[test]
    fn a_job_past_its_limit_is_killed_with_its_children() {
        let (failure, output) = shell("sleep 60 & echo $!; wait", 300, 60_000);
        assert_eq!(failure.unwrap(), "was stopped at its time limit of 0.3 s");
        let runs = || {
            let stat = procfs::process::Process::new(output.trim().parse().unwrap())
                .and_then(|it| it.stat());
            thread::sleep(POLL_PERIOD);
            stat.is_ok_and(|stat| stat.state != 'Z')
        };
        assert!((0..500).any(|_| !runs()), "the grandchild still runs");
    }

    #[test]
    fn the_limit_on_a_case_counts_only_inside_one() {
        assert_eq!(
            shell("echo >results; sleep 60", 60_000, 100).0.unwrap(),
            "hung for 0.1 s"
        );
        assert_eq!(
            shell(r"printf '\n\n' >results; sleep 0.3", 60_000, 100).0,
            None
        );
        assert_eq!(
            shell("exit 3", 60_000, 100).0.unwrap(),
            "ended with exit status: 3"
        );
    }
}
