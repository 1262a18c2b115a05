//! Runs one process under time limits, and follows the results that it writes.

use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};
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
const SIGNAL_DELAY: Duration = Duration::from_millis(200);

pub struct Job {
    pub command: duct::Expression,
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
    let percent = bar.position() * 100 / bar.length().unwrap_or(0).max(1);
    let (stage, seconds) = (bar.message(), bar.elapsed().as_secs());
    format!("optrace-coverage: {stage}: {percent}% after {seconds} s")
}

/// Returns how the job went wrong, unless it exited with 0. `bar` moves with each line of results.
/// An error means that the job could not be started, or that the run was interrupted.
pub fn run(job: &Job, bar: &ProgressBar) -> Result<Option<String>> {
    interrupt::check()?;
    let command = job
        .command
        .stdin_null()
        .stderr_to_stdout()
        .stdout_path(&job.output)
        .unchecked();
    let running = Running(
        command
            .start()
            .with_context(|| format!("cannot start {:?}", job.command))?,
    );
    let (began, mut last_line) = (Instant::now(), Instant::now());
    let (mut results, mut lines) = (None, 0);
    loop {
        let status = running
            .0
            .wait_timeout(POLL_PERIOD)?
            .map(|ended| ended.status);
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

/// Kills the job, if it still runs, when it is dropped.
struct Running(duct::Handle);

impl Drop for Running {
    fn drop(&mut self) {
        if matches!(self.0.try_wait(), Ok(None)) {
            kill_trees(self.0.pids().into_iter().map(|pid| pid as i32).collect());
            let _ = self.0.wait();
        }
    }
}

/// Jobs stay in our process group, so that Ctrl-C reaches them. Their descendants are therefore
/// found through `/proc`, each generation once its parents are stopped.
fn kill_trees(generation: Vec<i32>) {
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
        let job = Job {
            command: duct::cmd!("sh", "-c", script).dir(folder.path()),
            output: folder.path().join("output"),
            results: folder.path().join("results"),
            limit: Duration::from_millis(limit),
            case_limit: Some(Duration::from_millis(case_limit)),
        };
        (
            run(&job, &ProgressBar::hidden()).unwrap(),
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
