//! The baseline file: what each case did when a run was blessed, and the waivers.

mod bless;
mod compare;

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use anyhow::{Context, Result, bail, ensure};
use jiff::civil::Date;
use optrace::support::glob::Patterns;
use serde::de::value::StrDeserializer;
use serde::{Deserialize, Serialize};
use toml::Spanned;

use crate::model::{
    CaseResult, Device, Method, Outcome, Rule, Setup, SkipCategory, Spec, Tool, Verdict, files,
};
pub use bless::bless;
pub use compare::Comparison;

const SCHEMA: u32 = 1;

pub struct Baseline {
    path: PathBuf,
    text: String,
    /// What all its sections and waivers are about; `None` while it has neither.
    method: Option<Method>,
    waivers: Vec<Waiver>,
    /// By device and torch release.
    sections: Vec<((Device, String), Section)>,
}

struct Section {
    full_sweep: bool,
    marks: BTreeMap<String, Mark>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct WrittenBaseline {
    #[serde(rename = "schema")]
    _schema: u32,
    profiler: Option<String>,
    spec: Option<Spec>,
    verdict: Option<Rule>,
    #[serde(default)]
    waivers: Vec<Spanned<WrittenWaiver>>,
    #[serde(default)]
    cpu: BTreeMap<String, WrittenSection>,
    #[serde(default)]
    cuda: BTreeMap<String, WrittenSection>,
    #[serde(default)]
    rocm: BTreeMap<String, WrittenSection>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct WrittenSection {
    /// Describes the blessed run, for the reviewer.
    #[serde(default, rename = "blessed")]
    _blessed: String,
    full_sweep: bool,
    /// An array, because its closing bracket shows that the file was not cut short.
    cases: Vec<Spanned<String>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Mark {
    Pass {
        kernels: bool,
    },
    /// Under a waiver, or it could not have been blessed.
    Fail,
    Skip(SkipCategory),
}

/// Lets the cases that it matches fail, until the end of its last day in UTC.
#[derive(Clone, Serialize)]
pub struct Waiver {
    pub case: String,
    pub reason: String,
    pub expires: String,
    #[serde(skip)]
    last_day: Date,
    #[serde(skip)]
    pattern: Rc<Patterns>,
    #[serde(skip)]
    device: Option<Device>,
    #[serde(skip)]
    torch: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct WrittenWaiver {
    case: String,
    reason: String,
    expires: toml::Value,
    device: Option<Device>,
    torch: Option<String>,
}

impl Baseline {
    pub fn read(path: &Path) -> Result<Self> {
        Self::parse(files::read_text(path)?, path)
    }

    /// For `--bless`, which may be making the file.
    pub fn read_or_new(path: &Path) -> Result<Self> {
        if path.exists() {
            return Self::read(path);
        }
        Self::parse(format!("{}schema = {SCHEMA}\n", bless::HEADER), path)
    }

    pub(super) fn parse(text: String, path: &Path) -> Result<Self> {
        let written: WrittenBaseline = files::parse_toml(&text, path, SCHEMA)?;
        let at = |span: Range<usize>| files::damaged_at(path, &text, span.start);
        let mut waivers = Vec::new();
        for waiver in written.waivers {
            let span = waiver.span();
            waivers.push(Waiver::try_from(waiver.into_inner()).with_context(|| at(span))?);
        }
        let mut sections = Vec::new();
        for (device, by_torch) in [
            (Device::Cpu, written.cpu),
            (Device::Cuda, written.cuda),
            (Device::Rocm, written.rocm),
        ] {
            for (torch, section) in by_torch {
                let full_sweep = section.full_sweep;
                let mut marks = BTreeMap::new();
                for line in section.cases {
                    add_mark(&mut marks, line.get_ref()).with_context(|| at(line.span()))?;
                }
                sections.push(((device, torch), Section { full_sweep, marks }));
            }
        }
        let is_blank = sections.is_empty()
            && waivers.is_empty()
            && written.profiler.is_none()
            && written.spec.is_none()
            && written.verdict.is_none();
        let method = Method {
            tool: Tool::stored(written.profiler.as_deref(), written.spec)
                .with_context(|| format!("{} is damaged", path.display()))?,
            rule: written.verdict.unwrap_or_default(),
        };
        Ok(Self {
            method: (!is_blank).then_some(method),
            path: path.to_owned(),
            text,
            waivers,
            sections,
        })
    }

    pub fn check_method(&self, method: Method) -> Result<()> {
        match self.method.filter(|&own| own != method) {
            Some(own) => bail!(
                "{} is a baseline for {own}, and this run is of {method}; each needs a file of its own",
                self.path.display()
            ),
            None => Ok(()),
        }
    }

    fn section(&self, setup: &Setup) -> Option<&Section> {
        let key = (setup.device, setup.torch_release().to_owned());
        let found = self.sections.iter().find(|(own, _)| *own == key);
        found.map(|(_, section)| section)
    }

    fn waivers(&self, setup: &Setup) -> impl Iterator<Item = &Waiver> {
        self.waivers
            .iter()
            .filter(|waiver| waiver.is_for(setup.device, &setup.torch))
    }

    /// The waivers that match no case, either of this run or of any section.
    fn idle_waivers<'a>(&'a self, outcome: &'a Outcome) -> impl Iterator<Item = &'a Waiver> {
        self.waivers.iter().filter(|waiver| {
            let matches = |name: &String| waiver.pattern.match_any(&[name]);
            let Setup { device, torch, .. } = &outcome.setup;
            let is_of_the_run = waiver.is_for(*device, torch);
            // A section names only the release, and speaks for this run's build of it.
            let is_in = |((own, release), section): &((Device, String), Section)| {
                let is_the_runs = (own, &**release) == (device, outcome.setup.torch_release());
                let build = waiver
                    .torch
                    .as_deref()
                    .filter(|it| release_of(it) == release);
                let torch = if is_the_runs {
                    torch
                } else {
                    build.unwrap_or(release)
                };
                waiver.is_for(*own, torch) && section.marks.keys().any(matches)
            };
            !(is_of_the_run && outcome.cases.iter().any(|case| matches(&case.name))
                || self.sections.iter().any(is_in))
        })
    }
}

fn release_of(torch: &str) -> &str {
    torch.split('+').next().unwrap_or_default()
}

impl Waiver {
    /// Its `torch` is a release, or one build of it as the report prints that.
    fn is_for(&self, device: Device, torch: &str) -> bool {
        self.device.is_none_or(|own| own == device)
            && (self.torch.as_deref()).is_none_or(|own| own == torch || own == release_of(torch))
    }
}

impl Mark {
    fn of(case: &CaseResult) -> Self {
        match &case.verdict {
            Verdict::Pass => Self::Pass {
                kernels: case.kernels > 0,
            },
            Verdict::Fail(_) => Self::Fail,
            Verdict::Skip(skip) => Self::Skip(skip.category),
        }
    }
}

impl fmt::Display for Mark {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Pass { kernels: false } => write!(f, "PASS"),
            Self::Pass { kernels: true } => write!(f, "PASS kernels"),
            Self::Fail => write!(f, "FAIL"),
            Self::Skip(category) => write!(f, "SKIP {}", category.name()),
        }
    }
}

fn add_mark(marks: &mut BTreeMap<String, Mark>, line: &str) -> Result<()> {
    let words: Vec<_> = line.split_whitespace().collect();
    let (name, mark) = match words[..] {
        [ref name @ .., "PASS"] => (name, Mark::Pass { kernels: false }),
        [ref name @ .., "PASS", "kernels"] => (name, Mark::Pass { kernels: true }),
        [ref name @ .., "FAIL"] => (name, Mark::Fail),
        [ref name @ .., "SKIP", category] => {
            let category = StrDeserializer::<serde::de::value::Error>::new(category);
            (name, Mark::Skip(SkipCategory::deserialize(category)?))
        }
        _ => bail!("`{line}` does not end in PASS, PASS kernels, FAIL, or SKIP and a category"),
    };
    let name = name.join(" ");
    ensure!(!name.is_empty(), "`{line}` names no case");
    ensure!(
        marks.insert(name.clone(), mark).is_none(),
        "{name} is listed twice"
    );
    Ok(())
}

impl TryFrom<WrittenWaiver> for Waiver {
    type Error = anyhow::Error;

    fn try_from(written: WrittenWaiver) -> Result<Self> {
        let WrittenWaiver {
            case,
            reason,
            expires,
            device,
            torch,
        } = written;
        ensure!(
            !reason.trim().is_empty(),
            "the waiver of {case} gives no reason"
        );
        let day = match &expires {
            toml::Value::String(text) => text.clone(),
            toml::Value::Datetime(date) => date.to_string(),
            other => bail!(
                "the waiver of {case} expires on a {}, not a date",
                other.type_str()
            ),
        };
        let Ok(last_day) = day.parse::<Date>() else {
            bail!("the waiver of {case} expires on `{day}`, which is no date like 2030-01-31");
        };
        Ok(Self {
            pattern: Patterns::new(&[&case])?.into(),
            expires: last_day.to_string(),
            case,
            reason,
            last_day,
            device,
            torch,
        })
    }
}

impl fmt::Display for Waiver {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "waived until {}: {}", self.expires, self.reason)
    }
}
