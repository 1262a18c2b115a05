//! What became of one case.

use serde::{Deserialize, Serialize};

use super::{
    Case, Checks, Details, Durations, Failure, Kind, Sentinels, Skip, SkipCategory, Varied, word,
};

/// The judge gives one for each attempt at a case, and a report holds the one that decides.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct CaseResult {
    pub name: String,
    pub kind: Kind,
    pub own_kernel: bool,
    #[serde(flatten)]
    pub verdict: Verdict,
    /// How many of each torch.profiler saw. Fills count as copies.
    pub operators: usize,
    pub kernels: usize,
    pub copies: usize,
    pub sentinels: Sentinels,
    /// How long it ran under torch.profiler.
    pub duration_ns: Option<u64>,
    /// The command that runs a failed case alone.
    pub rerun: Option<String>,
    /// It failed and then passed, and this side differed between the two.
    pub flaky: Option<Side>,
    /// Empty unless there were several.
    pub attempts: Vec<Verdict>,
    /// Of an overload, in a run with variants.
    pub variants: Option<Varied>,
    /// A report stores none of these.
    #[serde(skip)]
    pub labels: Vec<String>,
    #[serde(skip)]
    pub details: Details,
    #[serde(skip)]
    pub seen: Option<Seen>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "StoredVerdict", try_from = "StoredVerdict")]
pub enum Verdict {
    Pass,
    /// With at least one failure.
    Fail(Vec<Failure>),
    Skip(Skip),
}

/// The name of a verdict.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum Status {
    Pass,
    Fail,
    Skip,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Side {
    Reference,
    Profiler,
    Both,
}

/// What was compared.
#[derive(Debug, Clone, Default)]
pub struct Seen {
    pub operators: Vec<String>,
    pub reference_kernels: Vec<String>,
    pub profiled_kernels: Vec<String>,
    /// The reference's copies and fills.
    pub copies: usize,
    /// A hash of each side's tree with its GPU work, to tell which one varies between attempts.
    pub reference_shape: Option<u64>,
    pub profiled_shape: Option<u64>,
    pub checks: Checks,
    pub durations: Durations,
}

impl Status {
    pub const ALL: [Self; 3] = [Self::Pass, Self::Fail, Self::Skip];

    pub fn name(self) -> String {
        word(self)
    }
}

impl Verdict {
    pub fn status(&self) -> Status {
        match self {
            Self::Pass => Status::Pass,
            Self::Fail(_) => Status::Fail,
            Self::Skip(_) => Status::Skip,
        }
    }

    pub fn skip_category(&self) -> Option<SkipCategory> {
        match self {
            Self::Skip(skip) => Some(skip.category),
            _ => None,
        }
    }

    pub fn failures(&self) -> &[Failure] {
        match self {
            Self::Fail(failures) => failures,
            _ => &[],
        }
    }
}

impl From<Failure> for Verdict {
    fn from(failure: Failure) -> Self {
        Self::Fail(vec![failure])
    }
}

impl From<Skip> for Verdict {
    fn from(skip: Skip) -> Self {
        Self::Skip(skip)
    }
}

impl CaseResult {
    /// For a case of which nothing was compared yet.
    pub fn new(case: &Case, verdict: impl Into<Verdict>) -> Self {
        Self {
            name: case.name.clone(),
            kind: case.kind,
            own_kernel: case.own_kernel,
            verdict: verdict.into(),
            operators: 0,
            kernels: 0,
            copies: 0,
            sentinels: Sentinels::default(),
            duration_ns: None,
            rerun: None,
            flaky: None,
            attempts: Vec::new(),
            variants: None,
            labels: case.variants.clone(),
            details: Details::default(),
            seen: None,
        }
    }

    pub fn status(&self) -> Status {
        self.verdict.status()
    }

    pub fn skip_category(&self) -> Option<SkipCategory> {
        self.verdict.skip_category()
    }

    /// One line on why it did not pass.
    pub fn headline(&self) -> String {
        let reason = match (&self.verdict, self.verdict.failures()) {
            (Verdict::Skip(skip), _) => format!("{}: {}", skip.category.name(), skip.reason),
            (_, [place @ Failure::Variant { .. }, first, ..]) => {
                format!("{} {}", place.summary(), first.summary())
            }
            (_, all) => all.first().map(Failure::summary).unwrap_or_default(),
        };
        let line = reason.lines().next().unwrap_or_default();
        line.trim_end_matches(':').to_owned()
    }
}

/// A verdict's fields in JSON.
#[derive(Serialize, Deserialize)]
struct StoredVerdict {
    status: Status,
    skip_category: Option<SkipCategory>,
    reason: Option<String>,
    #[serde(default)]
    failures: Vec<Failure>,
}

impl From<Verdict> for StoredVerdict {
    fn from(verdict: Verdict) -> Self {
        let lines = verdict.failures().iter().flat_map(Failure::lines);
        let lines: Vec<_> = lines.map(|(_, line)| line).collect();
        Self {
            status: verdict.status(),
            skip_category: verdict.skip_category(),
            failures: verdict.failures().to_vec(),
            reason: match verdict {
                Verdict::Pass => None,
                Verdict::Fail(_) => Some(lines.join("\n")),
                Verdict::Skip(skip) => Some(skip.reason),
            },
        }
    }
}

impl TryFrom<StoredVerdict> for Verdict {
    type Error = &'static str;

    fn try_from(stored: StoredVerdict) -> Result<Self, Self::Error> {
        let reason = stored.reason.unwrap_or_default();
        match (stored.status, stored.skip_category, &stored.failures[..]) {
            (Status::Pass, None, []) => Ok(Self::Pass),
            (Status::Fail, None, []) => Ok(Failure::Stated { reason }.into()),
            (Status::Fail, None, _) => Ok(Self::Fail(stored.failures)),
            (Status::Skip, Some(category), []) => Ok(category.because(reason).into()),
            _ => Err("a case's status disagrees with its skip category or its failures"),
        }
    }
}
