//! Runs processes side by side, each under a time limit, with a progress bar on a terminal.

use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use indicatif::{ProgressBar, ProgressStyle};
use rustix::process::{Pid, Signal, kill_process};

const TAIL_LINES: usize = 15;

pub struct Job {
    pub command: duct::Expression,
    /// Gets its standard output and error.
    pub output: PathBuf,
    /// The file of results that it writes a line at a time, and how many lines that will have.
    pub results: (PathBuf, usize),
}

/// How a job went wrong; `None` if it exited with 0.
pub type Failure = Option<String>;

/// Returns one entry per job. An error means that one could not be started.
pub fn run(stage: &'static str, jobs: &[Job], limit: Duration) -> Result<Vec<Failure>> {
    let mut running = Running(Vec::new());
    for job in jobs {
        let command = job
            .command
            .stdin_null()
            .stderr_to_stdout()
            .stdout_path(&job.output)
            .unchecked();
        running.0.push(
            command
                .start()
                .with_context(|| format!("cannot start {:?}", job.command))?,
        );
    }
    let bar =
        ProgressBar::new(jobs.iter().map(|job| job.results.1 as u64).sum()).with_message(stage);
    bar.set_style(ProgressStyle::with_template(
        "{spinner} {msg:32} {wide_bar} {percent:>3}% {elapsed}",
    )?);
    let mut followed: Vec<Option<File>> = jobs.iter().map(|_| None).collect();
    let began = Instant::now();
    while began.elapsed() < limit
        && running
            .0
            .iter()
            .any(|handle| matches!(handle.try_wait(), Ok(None)))
    {
        thread::sleep(Duration::from_millis(20));
        for (job, file) in jobs.iter().zip(&mut followed) {
            bar.inc(new_lines(&job.results.0, file));
        }
    }
    bar.finish_and_clear();
    let failure = |handle: &duct::Handle| {
        Ok(match handle.try_wait()? {
            None => Some(format!(
                "was stopped at its time limit of {} s",
                limit.as_secs()
            )),
            Some(result) if result.status.success() => None,
            Some(result) => Some(format!("ended with {}", result.status)),
        })
    };
    running.0.iter().map(failure).collect()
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

/// Kills whatever still runs when it is dropped.
struct Running(Vec<duct::Handle>);

impl Drop for Running {
    fn drop(&mut self) {
        for handle in self
            .0
            .iter()
            .filter(|handle| matches!(handle.try_wait(), Ok(None)))
        {
            kill_trees(handle.pids().into_iter().map(|pid| pid as i32).collect());
            let _ = handle.wait();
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
    let children = fs::read_dir("/proc")
        .into_iter()
        .flatten()
        .flatten()
        .filter_map(|entry| {
            let stat = fs::read_to_string(entry.path().join("stat")).ok()?;
            let parent: i32 = stat.rsplit_once(") ")?.1.split(' ').nth(1)?.parse().ok()?;
            generation
                .contains(&parent)
                .then(|| entry.file_name().to_str()?.parse().ok())?
        });
    kill_trees(children.collect());
    send(Signal::KILL);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_job_past_its_limit_is_killed_with_its_children() {
        let folder = tempfile::tempdir().unwrap();
        let job = |name: &str, script: &str| Job {
            command: duct::cmd!("sh", "-c", script).dir(folder.path()),
            output: folder.path().join(name),
            results: (folder.path().join("none"), 0),
        };
        let jobs = [
            job("a", "sleep 60 & echo $!; wait"),
            job("b", "exit 3"),
            job("c", "true"),
        ];
        let failures = run("test", &jobs, Duration::from_secs(1)).unwrap();
        assert_eq!(
            failures,
            [
                Some("was stopped at its time limit of 1 s".into()),
                Some("ended with exit status: 3".into()),
                None
            ]
        );
        thread::sleep(Duration::from_millis(200));
        let stat = fs::read_to_string(format!("/proc/{}/stat", tail(&jobs[0].output).trim()));
        assert!(
            stat.is_err() || stat.unwrap().contains(") Z "),
            "the grandchild still runs"
        );
    }
}
