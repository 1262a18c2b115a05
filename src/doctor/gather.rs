//! Looks at the machine, and runs the probe without optrace and under it.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fs};

use anyhow::{Result, bail};

use super::diagnose::{HIDING_VARIABLES, TOOL_VARIABLES};
use super::facts::{Device, Facts, Found, Python, Tool, Trial};
use super::runner::Runner;
use crate::formats::load;
use crate::protocol::note::Topic;
use crate::record::torch_layout;
use crate::record::tracers::ncu::Ncu;
use crate::record::tracers::rocprofv3::Rocprofv3;
use crate::record::tracers::{Vendor, find};
use crate::support::{cache, programs};
use crate::trace::{Owner, Region, Trace};

const PROBE: &str = "probe.py";
/// The operator that the probe calls.
const OPERATOR: &str = "aten::add";

pub fn facts(python: Option<&Path>, demanded: Option<Vendor>, limit: Duration) -> Result<Facts> {
    let runner = &Runner::new(limit)?;
    fs::write(runner.file(PROBE), include_str!("probe.py"))?;
    let (program, python) = find_python(runner, python)?.unzip();
    let mut facts = Facts {
        demanded,
        python,
        compiler: found(compiler(runner)),
        cache: found(cache::folder().map(|folder| text(&folder))),
        devices: [Vendor::Cuda, Vendor::Rocm]
            .into_iter()
            .filter_map(device)
            .collect(),
        variables: (HIDING_VARIABLES.into_iter().chain(TOOL_VARIABLES))
            .filter_map(|name| Some((name, env::var_os(name)?.to_string_lossy().into_owned())))
            .collect(),
        ..Facts::default()
    };
    let torch = (facts.torch()).and_then(|torch| find::Torch::at(torch.folder.as_ref()));
    facts.rocprofv3 = Rocprofv3::find(torch.as_ref()).map(|tool| Tool {
        path: text(&tool.path),
        trouble: tool.clash,
        version: tool.version,
    });
    facts.ncu = Ncu::find().map(|tool| Tool {
        path: text(&tool.path),
        trouble: (facts.needed() == Some(Vendor::Cuda))
            .then(|| tool.check().err())
            .flatten()
            .map(|error| format!("{error:#}")),
        version: tool.version,
    });
    if let (Some(program), Some(_)) = (program, facts.torch()) {
        facts.trial = Some(try_profile(runner, &program, demanded)?);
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
    let words = torch_layout::compiler()?;
    let name = shell_words::join(&words);
    let flags = words[1..].iter().map(String::as_str).chain(["--version"]);
    let ended = runner.run(&duct::cmd(&words[0], flags))?;
    if let Some(failure) = ended.failure {
        bail!("`{name} --version` fails: {failure}");
    }
    let version = ended.output.lines().next().unwrap_or_default();
    Ok(format!("{name}: {version}"))
}

fn device(vendor: Vendor) -> Option<Device> {
    let path = vendor.device();
    Path::new(path).exists().then(|| Device {
        vendor,
        path,
        accessible: find::may_open(path).is_ok(),
    })
}

/// The chosen one; else the first on `PATH` with torch; else the first on `PATH`.
fn find_python(runner: &Runner, chosen: Option<&Path>) -> Result<Option<(PathBuf, Python)>> {
    let candidates: Vec<PathBuf> = match chosen {
        Some(path) => vec![programs::find(path).unwrap_or_else(|| path.to_owned())],
        None => find::pythons().collect(),
    };
    let mut first = None;
    for program in candidates {
        let python = describe(runner, &program)?;
        if python.has_torch {
            return Ok(Some((program, python)));
        }
        first.get_or_insert((program, python));
    }
    Ok(first)
}

fn describe(runner: &Runner, program: &Path) -> Result<Python> {
    let answer = runner.file("answer.json");
    fs::write(&answer, "{}")?;
    let command = duct::cmd!(program, runner.file(PROBE), "describe", &answer);
    let failure = runner.run(&command)?.failure;
    // A probe that was killed as it wrote leaves no answer, and `failure` says so.
    let described = serde_json::from_slice(&fs::read(answer)?).unwrap_or_default();
    Ok(Python {
        path: text(program),
        failure,
        ..described
    })
}

fn try_profile(runner: &Runner, python: &Path, demanded: Option<Vendor>) -> Result<Trial> {
    let (out, probe) = (runner.file("out"), runner.file(PROBE));
    let mut words: Vec<OsString> = vec!["profile".into(), "-o".into(), out.clone().into()];
    words.extend(demanded.map(|it| format!("--gpu={}", it.platform().to_lowercase()).into()));
    words.extend(["--".into(), python.into(), probe.into(), "work".into()]);
    let ended = runner.run(&duct::cmd(env::current_exe()?, words))?;
    let messages = ended.output.lines().filter_map(|line| {
        let (_level, message) = line.strip_prefix("optrace: ")?.split_once(": ")?;
        Some(message.to_owned())
    });
    let mut trial = Trial {
        failure: ended.failure,
        messages: messages.collect(),
        ..Trial::default()
    };
    match load::read(&[out], &[]) {
        Ok(trace) => note_records(&trace, &mut trial),
        Err(error) => _ = trial.failure.get_or_insert(format!("{error:#}")),
    }
    Ok(trial)
}

fn note_records(trace: &Trace, trial: &mut Trial) {
    let tables = &trace.tables;
    let is_ours = |region: &Region| tables.marker(tables.label(region)).name() == OPERATOR;
    for process in &trace.processes {
        let about = &process.about;
        trial.partial |= about.dropped > 0 || !about.problems.is_empty();
        let note = |topic| about.note(topic).map(str::to_owned);
        trial.tier = note(Topic::Tier).or(trial.tier.take());
        trial.tracer = note(Topic::Tracer).or(trial.tracer.take());
        trial.operators += process.regions.iter().filter(|it| is_ours(it)).count();
        for (_, kernel) in process.kernels(tables) {
            if let Owner::Range(owner) = process.owner(kernel, tables)
                && is_ours(process.region(owner))
            {
                let name = &tables.texts[tables.activity(kernel).name];
                trial.kernels.push(name.to_string());
            }
        }
    }
}
