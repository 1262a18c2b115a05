//! Judges the facts. It does no I/O.

#[cfg(test)]
mod tests;
mod tracers;

use serde::Serialize;

use super::facts::{Facts, Found, Python, Torch, Trial};
use crate::support::terminal::count;
pub use tracers::TOOL_VARIABLES;

pub const HIDING_VARIABLES: [&str; 3] = [
    "CUDA_VISIBLE_DEVICES",
    "HIP_VISIBLE_DEVICES",
    "ROCR_VISIBLE_DEVICES",
];
const OLDEST_PYTHON: [u32; 2] = [3, 10];
const OLDEST_TORCH: [u32; 2] = [2, 6];
/// In the warning of the fallback tier, what stands before the cause.
const FALLBACK_CAUSE: &str = " Cause: ";
const CURE_PYTHON: &str = "install Python 3.10 or later, or name one with --python";
const CURE_CACHE: &str = "set OPTRACE_CACHE_DIR to a folder that only you can write";
const CURE_COMPILER: &str = "install g++, or set CXX";

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Ok,
    /// Not here, and a plain profile does not need it.
    Absent,
    /// An earlier problem prevents the check.
    Skipped,
    /// A profile runs, but something is lost or at risk.
    Warning,
    Problem,
}

#[derive(Debug, Serialize)]
pub struct Check {
    pub name: &'static str,
    pub status: Status,
    pub text: String,
    /// Every warning and problem has one.
    pub cure: Option<String>,
}

impl Check {
    fn plain(name: &'static str, status: Status, text: impl Into<String>) -> Self {
        Self {
            name,
            status,
            text: text.into(),
            cure: None,
        }
    }

    fn ok(name: &'static str, text: impl Into<String>) -> Self {
        Self::plain(name, Status::Ok, text)
    }

    fn absent(name: &'static str, text: impl Into<String>) -> Self {
        Self::plain(name, Status::Absent, text)
    }

    fn skipped(name: &'static str) -> Self {
        Self::plain(name, Status::Skipped, "not checked")
    }

    /// A cure that `text` ends in, as optrace's messages do, goes before the general `cure`.
    fn fault(name: &'static str, status: Status, text: &str, cure: &str) -> Self {
        let (text, cure) = text.rsplit_once(" Cure: ").unwrap_or((text, cure));
        Self {
            cure: Some(cure.trim_end_matches('.').to_owned()),
            ..Self::plain(name, status, text.trim_end_matches('.'))
        }
    }

    fn warning(name: &'static str, text: &str, cure: &str) -> Self {
        Self::fault(name, Status::Warning, text, cure)
    }

    fn problem(name: &'static str, text: &str, cure: &str) -> Self {
        Self::fault(name, Status::Problem, text, cure)
    }
}

pub fn checks(facts: &Facts) -> Vec<Check> {
    let cache = match &facts.cache {
        Found::Found(text) => Check::ok("cache", text),
        Found::Error(error) => Check::warning("cache", error, CURE_CACHE),
    };
    let mut checks = vec![
        python(facts.python.as_ref()),
        torch(facts.python.as_ref()),
        compiler(facts),
        cache,
        tier(facts.trial.as_ref()),
        gpu(facts),
    ];
    checks.extend(tracers::checks(facts));
    if let Some(trial) = &facts.trial {
        checks.extend(messages(trial, &checks));
    }
    checks.extend([operator(facts.trial.as_ref()), kernel(facts)]);
    checks
}

fn is_older(version: &str, oldest: [u32; 2]) -> bool {
    let numbers = version.split(|sign: char| !sign.is_ascii_digit());
    numbers.map(|number| number.parse().unwrap_or(0)).lt(oldest)
}

fn python(python: Option<&Python>) -> Check {
    let problem = |text: &str| Check::problem("python", text, CURE_PYTHON);
    let Some(python) = python else {
        return problem("neither python3 nor python is on PATH");
    };
    let path = &python.path;
    match &python.version {
        None => {
            let why = python.failure.as_deref().unwrap_or("it ran nothing");
            problem(&format!("{path} is no working Python: {why}"))
        }
        Some(version) if is_older(version, OLDEST_PYTHON) => {
            problem(&format!("{path} is {version}, which is too old"))
        }
        Some(version) => Check::ok("python", format!("{version}, {path}")),
    }
}

fn build(torch: &Torch) -> String {
    match (&torch.hip, &torch.cuda) {
        (Some(hip), _) => format!("ROCm (HIP {hip})"),
        (_, Some(cuda)) => format!("CUDA {cuda}"),
        _ => "the CPU".to_owned(),
    }
}

fn torch(python: Option<&Python>) -> Check {
    let Some(python) = python.filter(|python| python.version.is_some()) else {
        return Check::skipped("torch");
    };
    match &python.torch {
        None if python.has_torch => Check::problem(
            "torch",
            &format!("`import torch` fails without optrace: {}", why(python)),
            "repair or reinstall torch in this Python",
        ),
        None => Check::problem(
            "torch",
            &format!("{} has no torch", python.path),
            "activate the environment of your job, name its Python with --python, or `pip install torch`",
        ),
        Some(torch) if is_older(&torch.version, OLDEST_TORCH) => Check::problem(
            "torch",
            &format!("{} is too old", torch.version),
            "install torch 2.6 or later",
        ),
        Some(torch) => Check::ok(
            "torch",
            format!("{} for {}, {}", torch.version, build(torch), torch.folder),
        ),
    }
}

/// Why the probe did not reach its end.
fn why(python: &Python) -> &str {
    python.failure.as_deref().unwrap_or("it ended early")
}

/// Only a torch that optrace does not know needs one.
fn compiler(facts: &Facts) -> Check {
    let tier = facts.trial.as_ref().and_then(|trial| trial.tier.as_deref());
    match &facts.compiler {
        Found::Found(text) => Check::ok("compiler", text),
        Found::Error(error) if tier == Some("python") => {
            Check::warning("compiler", error, CURE_COMPILER)
        }
        Found::Error(_) => Check::absent(
            "compiler",
            "none; only a torch that optrace does not know needs one",
        ),
    }
}

fn tier(trial: Option<&Trial>) -> Check {
    let Some((trial, tier)) = trial.and_then(|trial| Some((trial, trial.tier.as_ref()?))) else {
        return Check::skipped("tier");
    };
    if tier == "c++" {
        return Check::ok(
            "tier",
            "C++: every operator and autograd node, on every thread",
        );
    }
    let mut messages = trial.messages.iter();
    let warning = messages.find(|text| text.contains(FALLBACK_CAUSE));
    let text = warning.map_or("the C++ tier is unavailable", String::as_str);
    Check::warning("tier", text, CURE_COMPILER)
}

fn gpu(facts: &Facts) -> Check {
    let (Some(python), Some(torch)) = (&facts.python, facts.torch()) else {
        return Check::skipped("gpu");
    };
    let Some(gpus) = &python.gpus else {
        let text = format!(
            "torch fails to start the GPU without optrace: {}",
            why(python)
        );
        return Check::problem("gpu", &text, "install a driver that supports this torch");
    };
    let fitting = facts
        .devices
        .iter()
        .find(|device| Some(device.vendor) == torch.vendor());
    let present = fitting
        .or(facts.devices.first())
        .map(|device| device.vendor);
    let wanted = facts.needed().or(present);
    let Some(vendor) = wanted else {
        return Check::absent("gpu", "none, so only operators are recorded");
    };
    let platform = vendor.platform();
    let hiding: Vec<_> = (HIDING_VARIABLES.iter())
        .filter_map(|name| Some(format!("{name} is `{}`", facts.variables.get(name)?)))
        .collect();
    let unseen = |cause: &str, cure: &str| {
        let text = format!("torch sees no {platform} GPU: {cause}");
        match facts.demanded {
            Some(_) => Check::problem("gpu", &text, cure),
            None => Check::warning("gpu", &text, cure),
        }
    };
    if torch.vendor() != Some(vendor) {
        let cure = format!("install a torch that is built for {platform}");
        unseen(&format!("it is built for {}", build(torch)), &cure)
    } else if !gpus.is_empty() {
        let kinds = gpus.chunk_by(|a, b| a == b);
        let kinds: Vec<_> = kinds
            .map(|same| format!("{} x {}", same.len(), same[0]))
            .collect();
        Check::ok("gpu", kinds.join(", "))
    } else if let Some(device) = fitting.filter(|device| !device.accessible) {
        let cure = "join the group that owns it, mostly `render` or `video`, and log in again";
        unseen(&format!("you may not open {}", device.path), cure)
    } else if fitting.is_none() {
        let cure = "install the GPU's driver; in a container, pass the GPU's devices in";
        unseen("there is no driver's device in /dev", cure)
    } else if !hiding.is_empty() {
        unseen(&hiding.join(", "), "unset it, or name a GPU that exists")
    } else {
        let said = python.gpu_warnings.first();
        let cure = format!("install a driver that supports {}", build(torch));
        unseen(said.map_or("it gives no reason", String::as_str), &cure)
    }
}

/// What optrace said during the trial, unless one of `checks` says it already.
fn messages(trial: &Trial, checks: &[Check]) -> Vec<Check> {
    let faults = checks.iter().filter(|check| check.cure.is_some());
    let mut known: Vec<String> = faults.map(|check| check.text.clone()).collect();
    known.push(FALLBACK_CAUSE.to_owned());
    let mut warnings = Vec::new();
    for message in &trial.messages {
        if !known.iter().any(|text| message.contains(text)) {
            let warning = Check::warning("profile", message, "remove the cause that it names");
            known.push(warning.text.clone());
            warnings.push(warning);
        }
    }
    warnings
}

fn failed(name: &'static str, text: &str) -> Check {
    let cure =
        "deal with what is named above. If nothing is, report this output as a bug of optrace";
    Check::problem(name, text, cure)
}

fn operator(trial: Option<&Trial>) -> Check {
    let Some(trial) = trial else {
        return Check::skipped("operator");
    };
    let text = match &trial.failure {
        Some(failure) => format!("`optrace profile` fails: {failure}"),
        None if trial.operators != 1 => {
            format!(
                "one aten::add was recorded {}",
                count(trial.operators, "time")
            )
        }
        None if trial.partial => "aten::add was recorded, but the trace is partial".to_owned(),
        None => return Check::ok("operator", "recorded aten::add"),
    };
    failed("operator", &text)
}

fn kernel(facts: &Facts) -> Check {
    let Some(trial) = facts.trial.as_ref().filter(|trial| trial.failure.is_none()) else {
        return Check::skipped("kernel");
    };
    match (facts.needed(), trial.kernels.first()) {
        (None, _) => Check::absent("kernel", "none, as torch sees no GPU"),
        (_, None) => failed("kernel", "aten::add has no kernel in the trace"),
        (_, Some(name)) => Check::ok("kernel", format!("aten::add launched {name}")),
    }
}
