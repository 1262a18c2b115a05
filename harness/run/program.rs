//! Takes a user's program through its runs: alone, twice under torch.profiler, and under the profiler.

use std::ffi::OsString;
use std::path::Path;
use std::time::Duration;
use std::{env, fs};

use anyhow::{Context, Result, anyhow};
use indicatif::ProgressBar;
use optrace::support::cache;
use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

use super::folder::{self, ProcessFailures};
use super::process::{self, Job};
use super::{Child, Heap, Leaving, Profiler, Session};
use crate::model::{Details, Device, Exit, OrStop, Setup, Stop, files};

/// Written last, so a run without it was cut short.
pub const RECORD: &str = "program.json";
pub const ALONE: &str = "alone";
pub const REFERENCES: [&str; 2] = ["reference1", "reference2"];
pub const PROFILED: &str = "profiled";
/// In the folder of each run.
pub const OUTPUT: &str = "output.log";

#[derive(Serialize, Deserialize)]
pub struct Record {
    pub details: Details,
    pub failures: ProcessFailures,
    /// The system's clock before and after the profiler's run.
    pub span: (u64, u64),
}

/// What a process says of itself, as `workloads/optrace_coverage/program/process.py` writes it.
#[derive(Deserialize)]
pub struct Member {
    pub pid: u64,
    /// The nearest ancestor that imported torch.
    pub parent: u64,
    /// In ticks of the system's clock.
    pub born: u64,
    pub rank: Option<u64>,
    pub is_forked: bool,
}

/// The processes of one run that imported torch, oldest first.
pub fn members(logs: &Path) -> Result<Vec<Member>> {
    let mut members = Vec::<Member>::new();
    for entry in fs::read_dir(logs).with_context(|| format!("cannot read {}", logs.display()))? {
        let file = entry?.path();
        if file.extension().is_some_and(|ending| ending == "process") {
            members.push(files::read_json(&file)?);
        }
    }
    members.sort_by_key(|member| (member.born, member.pid));
    Ok(members)
}

pub struct Program<'a> {
    pub session: &'a Session,
    pub profiler: &'a Profiler,
    pub setup: &'a Setup,
    pub words: &'a [String],
    /// It is a script of ours, whose runs without the profiler can be forked from a server.
    pub is_a_scenario: bool,
    /// Gets a folder for each run.
    pub folder: &'a Path,
    pub bar: &'a ProgressBar,
}

impl Program<'_> {
    pub fn run(&self) -> Result<(), Stop> {
        self.rehearse()?;
        self.observe().map(drop).or_stop(Exit::Inconclusive)
    }

    /// This also fills the program's caches, so that all observed runs do the same.
    fn rehearse(&self) -> Result<(), Stop> {
        let logs = self.folder.join(ALONE);
        let failure = self.alone().or_stop(Exit::Inconclusive)?;
        if let Ok(name) = fs::read_to_string(logs.join("profiler")) {
            let error = anyhow!(
                "the program runs a profiler of its own: {name}. The reference cannot run beside it, so turn it off"
            );
            return Err(error).or_stop(Exit::Usage);
        }
        let error = match failure {
            Some(failure) => anyhow!("the program fails with no profiler running: {failure}"),
            None if members(&logs).or_stop(Exit::Environment)?.is_empty() => anyhow!(
                "no process of the program imported torch, or its Python ignores PYTHONPATH, as with -E or -I"
            ),
            None => return Ok(()),
        };
        Err(error).or_stop(Exit::Inconclusive)
    }

    /// Returns how it went wrong.
    pub fn alone(&self) -> Result<Option<String>> {
        self.start(ALONE, ALONE, &[])
    }

    pub fn observe(&self) -> Result<Record> {
        let on_gpu = self.setup.device != Device::Cpu;
        let mut failures = ProcessFailures::default();
        for name in REFERENCES {
            let failure = self.start(name, if on_gpu { "cuda" } else { "cpu" }, &[])?;
            failures.reference = failures.reference.or(failure);
        }
        let (out, details) = (self.folder.join(folder::PROFILE), self.details());
        cache::create_private(&out)?;
        let began = now();
        let failure = self.start(PROFILED, PROFILED, &self.profiler.command(&out, details))?;
        let span = (began, now());
        failures.profiler = failure.or(self.profiler.complete(&out));
        let record = Record {
            details,
            failures,
            span,
        };
        let text = serde_json::to_string_pretty(&record)?;
        files::write_text(&self.folder.join(RECORD), &text)?;
        Ok(record)
    }

    fn details(&self) -> Details {
        match self.profiler.takes_details {
            true => self.session.limits.details.unwrap_or(Details::On),
            false => Details::IfPresent,
        }
    }

    /// Runs the program after the words of `launcher`, and returns how it went wrong.
    fn start(&self, name: &str, role: &str, launcher: &[OsString]) -> Result<Option<String>> {
        let (session, logs) = (self.session, self.folder.join(name));
        fs::create_dir(&logs)?;
        let own = self.words.iter().map(OsString::from);
        let words: Vec<_> = launcher.iter().cloned().chain(own).collect();
        let has_shapes = self.details() != Details::Off;
        // Dynamo would compile the tracer of lines.
        let has_lines = !self.folder.join(ALONE).join("compiles").exists();
        let site = with_first("PYTHONPATH", &session.path("program_site"))?;
        let mut variables: Vec<(_, OsString)> = vec![
            ("PYTHONPATH", site),
            ("OPTRACE_PROGRAM_LOGS", logs.clone().into()),
            ("OPTRACE_PROGRAM_ROLE", role.into()),
            ("OPTRACE_PROGRAM_SEED", self.setup.seed.to_string().into()),
            ("OPTRACE_PROGRAM_SHAPES", has_shapes.to_string().into()),
            ("OPTRACE_PROGRAM_LINES", has_lines.to_string().into()),
            // Sockets are made in the temporary folder, and their paths must be short.
            ("TMPDIR", env::temp_dir().into()),
            // How a pool of threads shares an operator's work is chance.
            ("OMP_NUM_THREADS", "1".into()),
            ("MKL_NUM_THREADS", "1".into()),
            ("TORCHINDUCTOR_COMPILE_THREADS", "1".into()),
        ];
        if let Some(folder) = session.python.parent().filter(|it| it.is_absolute()) {
            variables.push(("PATH", with_first("PATH", folder)?));
        }
        let job = Job {
            output: logs.join(OUTPUT),
            results: logs.join("results"),
            limit: session.limit(0),
            case_limit: None,
        };
        let failure = if self.is_a_scenario && name != PROFILED {
            let child = Child {
                words: &words[1..],
                variables: &variables,
                leaving: Leaving::AsUsual,
            };
            session.fork(Heap::Usual, &child, &job, self.bar)
        } else {
            let command = session.command_with(&words, env::temp_dir());
            let command = (variables.iter()).fold(command, |it, (name, value)| it.env(name, value));
            process::run(&command, &job, self.bar)
        };
        let failure = failure.with_context(|| format!("cannot run {}", self.words[0]))?;
        Ok(failure.map(|failure| format!("it {failure}{}", process::tail(&job.output))))
    }
}

/// On the clock of rocpd's times.
fn now() -> u64 {
    let time = Duration::try_from(clock_gettime(ClockId::Boottime));
    time.map_or(0, |it| it.as_nanos() as u64)
}

fn with_first(variable: &str, folder: &Path) -> Result<OsString> {
    let users = env::var_os(variable).filter(|path| !path.is_empty());
    let folders = users.iter().flat_map(env::split_paths);
    Ok(env::join_paths(
        [folder.to_owned()].into_iter().chain(folders),
    )?)
}
