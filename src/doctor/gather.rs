//! Looks at the machine, and runs the probe without optrace and under it.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fs};

use anyhow::{Context, Result, bail};
use rustix::fs::{Access, access};

use super::child::Runner;
use super::diagnose::{HIDING_VARIABLES, TOOL_VARIABLES};
use super::facts::{Device, Facts, Found, Python, Tool, Trial, Vendor};
use crate::formats::load;
use crate::record::cpp_tier;
use crate::record::tracers::find;
use crate::record::tracers::ncu::{self, Ncu};
use crate::record::tracers::rocprofv3::{self, Rocprofv3};
use crate::support::cache;
use crate::trace::{Owner, Region, Trace, WorkKind};

/// The operator that the probe calls.
const OPERATOR: &str = "aten::add";

struct Probe {
    scratch: PathBuf,
    script: PathBuf,
    runner: Runner,
}

pub fn facts(python: Option<&Path>, demanded: Option<Vendor>, limit: Duration) -> Result<Facts> {
    let scratch = tempfile::TempDir::with_prefix("optrace-doctor-")
        .context("cannot make a temporary folder; set TMPDIR")?;
    let probe = Probe {
        scratch: scratch.path().to_owned(),
        script: scratch.path().join("probe.py"),
        runner: Runner::new(scratch.path(), limit)?,
    };
    fs::write(&probe.script, include_str!("probe.py"))?;

    let (program, python) = probe.find_python(python)?.unzip();
    let mut facts = Facts {
        demanded,
        python,
        compiler: found(compiler(&probe.runner)),
        cache: found(cache::folder().map(|folder| text(&folder))),
        devices: devices(),
        variables: (HIDING_VARIABLES.into_iter().chain(TOOL_VARIABLES))
            .filter_map(|name| Some((name, env::var_os(name)?.to_string_lossy().into_owned())))
            .collect(),
        ..Facts::default()
    };
    let torch = (facts.torch()).and_then(|torch| find::Torch::at(torch.folder.as_ref()));
    facts.rocprofv3 = Rocprofv3::find(torch.as_ref()).map(|tool| Tool {
        path: text(&tool.path),
        trouble: torch.as_ref().and_then(|torch| tool.clash(torch)),
        version: tool.version,
    });
    facts.ncu = Ncu::find().map(|tool| Tool {
        path: text(&tool.path),
        trouble: (facts.needed() == Some(Vendor::Cuda))
            .then(|| tool.check(&[]).err())
            .flatten()
            .map(|error| format!("{error:#}")),
        version: tool.version,
    });
    if let (Some(program), Some(_)) = (program, facts.torch()) {
        facts.trial = Some(probe.try_profile(&program, demanded)?);
    }
    Ok(facts)
}

fn text(path: &Path) -> String {
    path.display().to_string()
}

fn found(result: Result<String>) -> Found {
    result.map_or_else(|error| Found::Error(format!("{error:#}")), Found::Found)
}

/// Its command, and the first line of its version.
fn compiler(runner: &Runner) -> Result<String> {
    let words = cpp_tier::compiler()?;
    let name = shell_words::join(&words);
    let flags = words[1..].iter().map(String::as_str).chain(["--version"]);
    let ended = runner.run(&duct::cmd(&words[0], flags))?;
    if let Some(failure) = ended.failure {
        bail!("`{name} --version` fails: {failure}");
    }
    let version = ended.output.lines().next().unwrap_or_default();
    Ok(format!("{name}: {version}"))
}

fn devices() -> Vec<Device> {
    [
        (Vendor::Cuda, ncu::DEVICE),
        (Vendor::Rocm, rocprofv3::DEVICE),
    ]
    .into_iter()
    .filter(|(_, path)| Path::new(path).exists())
    .map(|(vendor, path)| Device {
        vendor,
        path,
        accessible: access(path, Access::READ_OK | Access::WRITE_OK).is_ok(),
    })
    .collect()
}

impl Probe {
    /// The chosen one; else the first on `PATH` with torch; else the first on `PATH`.
    fn find_python(&self, chosen: Option<&Path>) -> Result<Option<(PathBuf, Python)>> {
        let candidates: Vec<PathBuf> = match chosen {
            Some(path) => vec![find::on_path(path.as_os_str()).unwrap_or_else(|| path.to_owned())],
            None => (["python3", "python"].iter())
                .filter_map(|name| find::on_path(name.as_ref()))
                .collect(),
        };
        let mut first = None;
        for program in candidates {
            let python = self.describe(&program)?;
            if python.has_torch {
                return Ok(Some((program, python)));
            }
            first.get_or_insert((program, python));
        }
        Ok(first)
    }

    fn describe(&self, program: &Path) -> Result<Python> {
        let answer = self.scratch.join("answer.json");
        fs::write(&answer, "{}")?;
        let command = duct::cmd!(program, &self.script, "describe", &answer);
        let failure = self.runner.run(&command)?.failure;
        // A probe that was killed as it wrote leaves no answer, and `failure` says so.
        let described = serde_json::from_slice(&fs::read(answer)?).unwrap_or_default();
        Ok(Python {
            path: text(program),
            failure,
            ..described
        })
    }

    fn try_profile(&self, python: &Path, demanded: Option<Vendor>) -> Result<Trial> {
        let out = self.scratch.join("out");
        let mut words: Vec<OsString> = vec!["profile".into(), "-o".into(), out.clone().into()];
        words.extend(demanded.map(|vendor| match vendor {
            Vendor::Cuda => "--gpu=cuda".into(),
            Vendor::Rocm => "--gpu=rocm".into(),
        }));
        words.extend([
            "--".into(),
            python.into(),
            self.script.clone().into(),
            "work".into(),
        ]);
        let ended = self.runner.run(&duct::cmd(env::current_exe()?, words))?;
        let messages = ended.output.lines().filter_map(|line| {
            let (_level, message) = line.strip_prefix("optrace: ")?.split_once(": ")?;
            Some(message.to_owned())
        });
        let mut trial = Trial {
            failure: ended.failure,
            messages: messages.collect(),
            ..Trial::default()
        };
        match load::read_databases(&out) {
            Ok(trace) => note_records(&trace, &mut trial),
            Err(error) => _ = trial.failure.get_or_insert(format!("{error:#}")),
        }
        Ok(trial)
    }
}

fn note_records(trace: &Trace, trial: &mut Trial) {
    let tables = &trace.tables;
    let is_ours = |region: &Region| tables.marker(tables.label(region)).name() == OPERATOR;
    for process in &trace.processes {
        let about = &process.about;
        trial.partial |= about.dropped > 0 || !about.problems.is_empty();
        for (tag, value) in &about.notes {
            match tag.as_str() {
                "tier" => trial.tier = Some(value.clone()),
                "tracer" => trial.tracer = Some(value.clone()),
                _ => {}
            }
        }
        trial.operators += process
            .regions
            .iter()
            .filter(|region| is_ours(region))
            .count();
        for work in &process.work {
            let activity = tables.activity(work);
            if activity.kind == WorkKind::Kernel
                && let Owner::Range(owner) = process.owner(work, tables)
                && is_ours(process.region(owner))
            {
                trial.kernels.push(tables.texts[activity.name].to_string());
            }
        }
    }
}
